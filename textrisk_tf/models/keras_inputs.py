"""Conversion of the arguments of `RiskModel.__call__` and `RiskModel.predict` to model inputs.

Tables and arrays go through `TableParser`, as they do for an estimator. Tensors are converted with TensorFlow ops only.
"""

from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
import pandas as pd
import tensorflow as tf

from textrisk_tf.batching import to_flat_array
from textrisk_tf.errors import InputError, format_suggestion
from textrisk_tf.ops.iso_dates import parse_iso_dates
from textrisk_tf.schema.date_parser import round_to_iso_precision
from textrisk_tf.schema.frames import as_frame, find_header, has_column_names
from textrisk_tf.schema.model_schema import Schema
from textrisk_tf.schema.parse_options import ParseOptions
from textrisk_tf.schema.table_parser import TableParser, format_date_inputs


def prepare_call_inputs(inputs: Any, schema: Schema) -> dict[str, Any]:
    """Return the model's inputs as arrays or tensors of `schema.input_dtypes`, in which dates are ISO strings."""
    return format_date_inputs(_convert_inputs(inputs, schema), schema)


def prepare_predict_inputs(inputs: Any, schema: Schema) -> dict[str, Any]:
    """Return the model's inputs as arrays or tensors of `schema.parsed_dtypes`, in which dates are days since 1970."""
    columns = _convert_inputs(inputs, schema)
    for name in schema.date_columns:
        if tf.is_tensor(columns[name]):
            columns[name] = parse_iso_dates(columns[name])
    return columns


def _convert_inputs(inputs: Any, schema: Schema) -> dict[str, Any]:
    """Select and convert the model's inputs, ignoring other columns. A model's only input may come without a key."""
    dtypes = schema.input_dtypes
    keys = list(dtypes)
    if not isinstance(inputs, Mapping):
        if has_column_names(inputs):
            inputs = as_frame(inputs, keys[0])
        elif len(keys) == 1:
            inputs = {keys[0]: inputs}
        else:
            raise InputError(f"Pass the model a dict with the keys {keys}.")
    columns = {}
    for key, dtype in dtypes.items():
        values = _get_input(inputs, key)
        if isinstance(values, keras.KerasTensor):
            columns[key] = values
        elif tf.is_tensor(values):
            columns[key] = _cast_tensor(tf.reshape(values, [-1]), dtype)
        elif key in schema.text_keys.values():
            # Texts need no parsing. The graph accepts any bytes, as it does on a server.
            columns[key] = to_flat_array(values, dtype)
        else:
            columns[key] = _parse_column(values, key, schema)
    return columns


def _get_input(inputs: Any, key: str) -> Any:
    header = find_header(inputs, key)
    if header is not None:
        return inputs[header]
    if key.startswith("segmented_"):
        hint = " It takes text split by spaCy: see textrisk_tf.segment_with_spacy."
    else:
        hint = format_suggestion(key, map(str, inputs))
    raise InputError(f"The model needs the input '{key}'.{hint}")


def _parse_column(values: Any, name: str, schema: Schema) -> np.ndarray:
    if not isinstance(values, pd.Series):
        array = np.asarray(values, object if isinstance(values, list | tuple) else None)
        values = pd.Series(array.reshape(-1), name=name).infer_objects()
    # The columns of a dict may come from different frames, so the options are read for each column.
    parser = TableParser(ParseOptions.from_frame(values), schema.spellings)
    parsed_values = parser.parse_column(values, name, schema)
    if name in schema.date_columns:
        return round_to_iso_precision(parsed_values)
    return to_flat_array(parsed_values, schema.input_dtypes[name])


def _cast_tensor(values: tf.Tensor, dtype: str) -> tf.Tensor:
    """Cast `values` to `dtype`. As a string, NaN is empty and an integral float has no decimal point."""
    if dtype != "string":
        return tf.cast(values, dtype)
    if not values.dtype.is_floating:
        return values if values.dtype == tf.string else tf.strings.as_string(values)
    strings = tf.strings.as_string(values, precision=15 if values.dtype == tf.float64 else 7, shortest=True)
    strings = tf.where(values == tf.round(values), tf.strings.as_string(tf.cast(values, tf.int64)), strings)
    return tf.where(tf.math.is_nan(values), "", strings)
