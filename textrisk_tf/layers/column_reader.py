"""In-graph parsing of a model's raw inputs.

An invalid row is flagged and never raises an assertion, because a server batches the requests of several clients.
"""

from typing import Any

import keras
import tensorflow as tf

from textrisk_tf.layers.base import build_lookup_table
from textrisk_tf.ops.iso_dates import mask_sentinel_days, parse_iso_dates
from textrisk_tf.ops.strings import to_exact_level_key, to_loose_level_key
from textrisk_tf.schema.column_types import Date
from textrisk_tf.schema.level_digests import get_digest_functions
from textrisk_tf.schema.level_matching import build_loose_keys, get_exact_keys
from textrisk_tf.schema.model_schema import MAX_TEXT_BYTES, Schema
from textrisk_tf.schema.sentinel_dates import SENTINEL_TOLERANCE_DAYS


class ColumnReader(keras.layers.Layer):
    """Return the parsed columns by name, and a boolean mask `[batch]` of the valid rows.

    A quantity becomes float64, a category becomes its level's index or -1, and a text over `MAX_TEXT_BYTES` becomes "".
    A date may be given as an ISO string, or as days since 1970.
    """

    def __init__(self, schema: Schema, **kwargs: Any) -> None:
        super().__init__(autocast=False, **kwargs)
        self.supports_jit = False
        self.schema = schema
        with tf.init_scope():
            self.exact_tables = [build_lookup_table(get_exact_keys(column.levels)) for column in schema.categorical]
            self.loose_tables = [
                build_lookup_table(build_loose_keys(column.levels, column.exact_levels, self.to_loose_key))
                for column in schema.categorical
            ]

    def to_loose_key(self, levels: tf.Tensor) -> tf.Tensor:
        """Return the keys with which `levels` are looked up if they have no exact match."""
        return to_loose_level_key(levels)

    def encode_levels(self, inputs: dict[str, Any]) -> dict[str, tf.Tensor]:
        """Return the level indices `[batch]` of each categorical column, with -1 for an unseen level."""
        level_indices = {}
        for column, exact_table, loose_table in zip(
            self.schema.categorical, self.exact_tables, self.loose_tables, strict=True
        ):
            levels, inverse_indices = tf.unique(inputs[column.name])
            indices = exact_table.lookup(to_exact_level_key(levels))
            for digest_function in get_digest_functions(column.levels):
                indices = tf.where(indices >= 0, indices, exact_table.lookup(digest_function(levels)))
            indices = tf.where(indices >= 0, indices, loose_table.lookup(self.to_loose_key(levels)))
            level_indices[column.name] = tf.gather(indices, inverse_indices)
        return level_indices

    def call(self, inputs: dict[str, tf.Tensor]) -> tuple[dict[str, tf.Tensor], tf.Tensor]:
        schema = self.schema
        columns = self.encode_levels(inputs)
        valid_masks = [tf.ones(tf.shape(next(iter(inputs.values()))), tf.bool)]
        for name, quantity in schema.quantities.items():
            is_iso_string = isinstance(quantity, Date) and inputs[name].dtype == tf.string
            values = parse_iso_dates(inputs[name]) if is_iso_string else tf.cast(inputs[name], tf.float64)
            if isinstance(quantity, Date) and quantity.sentinel_days:
                columns[name] = mask_sentinel_days(values, quantity.sentinel_days, SENTINEL_TOLERANCE_DAYS)
            else:
                columns[name] = values
            is_required = name in (schema.exposure, schema.offset)
            valid_masks.append(tf.math.is_finite(values) if is_required else ~tf.math.is_inf(values))
        if schema.exposure:
            valid_masks.append(columns[schema.exposure] >= 0)
        for name, input_key in schema.text_keys.items():
            is_within_limit = tf.strings.length(inputs[input_key]) <= MAX_TEXT_BYTES
            valid_masks.append(is_within_limit)
            columns[name] = tf.where(is_within_limit, inputs[input_key], "")
        return columns, tf.reduce_all(tf.stack(valid_masks), 0)

    def compute_output_spec(self, inputs: dict[str, keras.KerasTensor]) -> tuple[Any, keras.KerasTensor]:
        dtypes = dict.fromkeys(self.schema.columns, "int64") | dict.fromkeys(self.schema.texts, "string")
        dtypes |= dict.fromkeys(self.schema.quantities, "float64")
        columns = {name: keras.KerasTensor((None,), dtype) for name, dtype in dtypes.items()}
        return columns, keras.KerasTensor((None,), "bool")
