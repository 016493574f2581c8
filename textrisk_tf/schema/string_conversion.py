"""Conversion of column values to strings and to the keys of categorical levels."""

from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import tensorflow as tf

from textrisk_tf.errors import raise_for_invalid_rows
from textrisk_tf.ops.strings import to_loose_level_key
from textrisk_tf.schema.arrow_views import cast_view_column

_CONTAINER_TYPES = (list, tuple, dict, set, np.ndarray)
_BINARY_TYPES = (bytes, bytearray)

type KeyFunction = Callable[[tf.Tensor], tf.Tensor]


def to_objects(values: pd.Series, row_offset: int = 0) -> np.ndarray:
    """Return `values` as Python objects, with "" for missing values and with bytes decoded.

    Raises:
        InputError: If a value is a container or invalid UTF-8. `row_offset` is added to the reported row number.
    """
    name = str(values.name)
    objects = cast_view_column(values).astype(object).to_numpy(object, na_value="")
    value_types = set(map(type, objects))
    if any(issubclass(value_type, _CONTAINER_TYPES) for value_type in value_types):
        is_container = np.fromiter((isinstance(value, _CONTAINER_TYPES) for value in objects), bool, len(objects))
        hint = "Join the list's items, or select one."
        raise_for_invalid_rows(is_container, name, "must hold one value per row, not a list", hint, row_offset)
    if any(issubclass(value_type, _BINARY_TYPES) for value_type in value_types):
        objects = np.fromiter(map(_decode_utf8, objects), object, len(objects))
        hint = 'Decode the column with its encoding, as in .str.decode("cp1252").'
        raise_for_invalid_rows(pd.isna(objects), name, "must hold text, or bytes in UTF-8", hint, row_offset)
    return objects


def _decode_utf8(value: Any) -> Any:
    """Return bytes as a string, or None if they are not UTF-8. Other values are returned unchanged."""
    try:
        return value.decode() if isinstance(value, _BINARY_TYPES) else value
    except UnicodeDecodeError:
        return None


def to_strings(values: pd.Series, row_offset: int = 0) -> np.ndarray:
    """Return `values` as strings, with "" for missing values and numbers in their shortest positional form."""
    if _get_value_dtype_name(values) in ("float32", "float"):
        # As a Python float, float32's 0.1 would be 0.10000000149.
        return np.array([_format_value(value) for value in values.to_numpy("float32", na_value=np.nan)], object)
    objects = to_objects(values, row_offset)
    if all(type(value) is str and value.isascii() for value in objects):
        return objects
    return np.array([_format_value(value) for value in objects], object)


def _get_value_dtype_name(values: pd.Series) -> str:
    dtype = values.dtype.categories.dtype if isinstance(values.dtype, pd.CategoricalDtype) else values.dtype
    return str(getattr(dtype, "pyarrow_dtype", dtype)).lower()


def _format_value(value: Any) -> str:
    if isinstance(value, str):
        # JSON can contain a lone surrogate, which UTF-8 cannot encode.
        return value if value.isascii() else value.encode(errors="replace").decode()
    if isinstance(value, float | np.floating):
        # Adding 0 converts -0.0 to 0.0.
        return "" if np.isnan(value) else np.format_float_positional(value + 0, trim="-")
    if isinstance(value, Decimal):
        digits = f"{value:f}"
        return digits.rstrip("0").rstrip(".") if "." in digits else digits
    return str(value)


def is_declared_categorical(values: pd.Series) -> bool:
    """Return whether the column is a pandas Categorical or an Arrow dictionary."""
    if isinstance(values.dtype, pd.ArrowDtype):
        return pa.types.is_dictionary(values.dtype.pyarrow_dtype)
    return isinstance(values.dtype, pd.CategoricalDtype)


def get_declared_levels(values: pd.Series) -> list[str] | None:
    """Return the levels in the order that a categorical dtype declares, or None for any other dtype.

    The list is empty for an unordered Arrow dictionary.
    """
    if not is_declared_categorical(values):
        return None
    if isinstance(values.dtype, pd.CategoricalDtype):
        return list(to_strings(values.cat.categories.to_series(name=values.name)))
    array = pa.chunked_array(pa.array(cast_view_column(values))).combine_chunks()
    return list(to_strings(array.dictionary.to_pandas().rename(values.name))) if array.type.ordered else []


def is_blank(texts: np.ndarray) -> np.ndarray:
    """Return a mask of the `texts` that are empty or contain only whitespace."""
    return np.fromiter((not text or text.isspace() for text in texts), bool, len(texts))


def compute_level_keys(
    levels: Sequence[str] | np.ndarray, key_function: KeyFunction = to_loose_level_key
) -> np.ndarray:
    """Apply the TensorFlow function `key_function` to `levels`, and return the keys as strings."""
    inverse_indices, unique_levels = pd.factorize(np.asarray(levels, object))
    unique_keys = key_function(tf.constant(unique_levels, tf.string)).numpy()
    return np.array([key.decode() for key in unique_keys], object)[inverse_indices]
