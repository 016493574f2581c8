"""Column types, their parsers, and the conversion of tables to model inputs."""

from textrisk_tf.schema.column_types import Categorical, Date, Duration, Numeric
from textrisk_tf.schema.model_schema import Schema

__all__ = ["Categorical", "Date", "Duration", "Numeric", "Schema"]
