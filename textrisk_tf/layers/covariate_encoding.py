"""Numeric encodings of the covariates that `ColumnReader` returns, shared by fitting and scoring."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from textrisk_tf.schema.column_types import Categorical, Numeric
from textrisk_tf.schema.model_schema import Schema


def mask_impossible_values(column: Numeric, values: tf.Tensor) -> tf.Tensor:
    """Replace values outside `column.valid_range` with NaN."""
    if not column.valid_range:
        return values
    low, high = column.valid_range
    return tf.where((values >= low) & (values <= high), values, np.float64(np.nan))


def compute_numeric_basis(column: Numeric, values: tf.Tensor) -> tf.Tensor:
    """Return the basis functions of a numeric covariate, `[batch, column.width]` in float64.

    They are the standardized value, a ramp between each two knots, and a missing-value indicator, as far as `column`
    has them. A value that is missing or outside `column.valid_range` is imputed with the training mean.
    """
    values = mask_impossible_values(column, values)
    is_missing = ~tf.math.is_finite(values)[:, None]
    imputed = tf.where(is_missing, np.float64(column.mean), values[:, None])
    features = [(imputed - column.mean) / column.scale] if column.has_slope else []
    if column.knots:
        knots = np.array(column.knots, "float64")
        features.append(tf.clip_by_value((imputed - knots[:-1]) / np.diff(knots), 0.0, 1.0) - 0.5)
    if column.flags_missing:
        features.append(tf.cast(is_missing, tf.float64))
    return tf.concat(features, 1)


def encode_covariates(covariates: Sequence[Numeric | Categorical], columns: dict[str, tf.Tensor]) -> list[tf.Tensor]:
    """Return a network's float32 features `[batch, column.width]` for each covariate.

    An unseen level is encoded as the training frequencies of the levels.
    """
    features = []
    for column in covariates:
        values = columns[column.name]
        if isinstance(column, Numeric):
            features.append(tf.cast(compute_numeric_basis(column, values), tf.float32))
        else:
            frequencies = tf.constant(column.shares[1:], tf.float32)
            features.append(tf.where(values[:, None] < 0, frequencies, tf.one_hot(values - 1, column.width)))
    return features


def make_average_covariates(covariates: Sequence[Numeric | Categorical], row_count: tf.Tensor) -> dict[str, tf.Tensor]:
    """Return constant columns: the training mean for a numeric covariate, and an unseen level for a categorical one."""
    return {
        column.name: tf.fill([row_count], np.float64(column.mean) if isinstance(column, Numeric) else np.int64(-1))
        for column in covariates
    }


def count_coefficients(schema: Schema) -> int:
    """Return the number of coefficients in the layout of `get_coefficient_slices`, including the intercept."""
    return max((block.stop for block in get_coefficient_slices(schema).values()), default=1)


def get_coefficient_slices(schema: Schema) -> dict[str, slice]:
    """Return each covariate's slice of the coefficients, of which the first is the intercept.

    The last coefficient of a categorical covariate is for all unlisted levels.
    """
    widths = [column.width for column in schema.numeric] + [len(column.levels) + 1 for column in schema.categorical]
    ends = 1 + np.cumsum(widths, dtype=int)
    return {
        name: slice(int(end - width), int(end))
        for name, width, end in zip(schema.covariates, widths, ends, strict=True)
    }
