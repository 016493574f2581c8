"""Conversion of a caller's values to the arrays that an export's signatures take."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from textrisk_tf.batching import to_flat_array
from textrisk_tf.errors import InputError, format_suggestion


def convert_input_arrays(inputs: Mapping[str, Any], entries: Sequence[Mapping[str, Any]]) -> dict[str, np.ndarray]:
    """Return an array for each of `entries`, which are a description's `inputs`. Other keys of `inputs` are ignored."""
    if not hasattr(inputs, "keys"):
        names = [entry["column"] for entry in entries]
        raise InputError(f"The inputs must be a dict or a frame with the keys {names}, not {type(inputs).__name__}.")
    arrays = {}
    for entry in entries:
        key = entry["column"]
        if key not in inputs:
            raise InputError(f"The model needs the input '{key}'.{format_suggestion(key, map(str, inputs))}")
        arrays[key] = _convert_array(inputs[key], key, entry["type"], entry.get("shape", [None])[1:])
    row_counts = sorted({len(array) for array in arrays.values()})
    if len(row_counts) > 1 or row_counts == [0]:
        raise InputError(f"The model's inputs must have one length above zero, not {row_counts}.")
    return arrays


def _convert_array(values: Any, key: str, dtype: str, row_shape: Sequence[int | None]) -> np.ndarray:
    try:
        if dtype == "string":
            array = to_flat_array(values, dtype).reshape(np.asarray(values, object).shape)
        else:
            with np.errstate(invalid="ignore"):
                array = np.asarray(values).astype(dtype)
    except (TypeError, ValueError):
        # NumPy's message would quote the value, which may be claim text.
        raise InputError(f"The input '{key}' must be a rectangular array of {dtype}.") from None
    if array.dtype.kind in "iub" and not np.array_equal(array, values):
        raise InputError(f"The input '{key}' has a value that is missing or that {dtype} cannot hold.")
    if not row_shape and array.shape[1:] == (1,):
        array = array[:, 0]
    lengths = zip(row_shape, array.shape[1:], strict=False)
    if array.ndim != len(row_shape) + 1 or any(expected not in (None, actual) for expected, actual in lengths):
        raise InputError(f"The input '{key}' must have the shape {[None, *row_shape]}, not {list(array.shape)}.")
    return array
