"""The layer of the linear and trend components."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from textrisk_tf.components.base import Component, Contributions
from textrisk_tf.layers.base import register
from textrisk_tf.layers.batch import Batch
from textrisk_tf.layers.covariate_encoding import (
    compute_numeric_basis,
    count_coefficients,
    get_coefficient_slices,
    mask_impossible_values,
)
from textrisk_tf.schema.column_types import Numeric
from textrisk_tf.schema.model_schema import Schema


@register
class Linear(Component):
    """An intercept plus each covariate's effect. `get_coefficient_slices` gives the layout of `coefficients`.

    Args:
        schema: The model's schema.
        name: The component's name.
        only_trends: Whether to evaluate only the trend columns.
        forecast_rates: Pairs of a column name and each target's yearly change in η after the training range. The
            effect of such a column is constant before that range.
    """

    def __init__(
        self,
        schema: Schema,
        name: str = "linear",
        only_trends: bool = False,
        forecast_rates: Sequence[tuple[str, Sequence[float]]] = (),
    ) -> None:
        super().__init__(schema, name=name)
        self.only_trends = only_trends
        self.forecast_rates = tuple((column_name, tuple(rates)) for column_name, rates in forecast_rates)
        coefficient_count = count_coefficients(schema)
        options: dict[str, Any] = {"initializer": "zeros", "dtype": "float64", "autocast": False}
        self.coefficients = self.add_weight((coefficient_count, len(schema.targets)), name="coefficients", **options)
        # Each covariate's mean effect in training, which is the baseline of its contributions.
        self.averages = self.add_weight(
            (len(schema.covariates), len(schema.targets)), trainable=False, name="averages", **options
        )

    def _compute_effects(self, batch: Batch) -> dict[str, tf.Tensor]:
        """Return each covariate's term of η, `[batch, targets]`."""
        blocks = get_coefficient_slices(self.schema)
        coefficients = self.coefficients.value
        effects = {}
        for numeric in self.schema.numeric:
            if self.only_trends and not numeric.trend:
                continue
            values, forecast = self._split_off_forecast(numeric, batch.columns[numeric.name])
            basis = compute_numeric_basis(numeric, values)
            effects[numeric.name] = basis @ coefficients[blocks[numeric.name]] + forecast
        for category in () if self.only_trends else self.schema.categorical:
            indices = blocks[category.name].start + batch.columns[category.name] % (len(category.levels) + 1)
            effects[category.name] = tf.gather(coefficients, indices)
        return effects

    def _split_off_forecast(self, column: Numeric, values: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor | float]:
        """Return the values that the coefficients apply to, and the η of the time after the training range."""
        rates = dict(self.forecast_rates).get(column.name)
        if rates is None:
            return values, 0.0
        values = mask_impossible_values(column, values)
        is_finite = tf.math.is_finite(values)
        low, high = column.bounds
        years_ahead = tf.where(is_finite, tf.nn.relu(values - high), np.float64(0)) / column.units_per_year
        return tf.where(is_finite, tf.clip_by_value(values, low, high), values), years_ahead[:, None] * np.array(rates)

    def call(self, batch: Batch) -> tf.Tensor:
        """Return the intercept plus the covariates' effects."""
        intercept = tf.tile(self.coefficients.value[:1], [batch.row_count, 1])
        return tf.add_n([intercept, *self._compute_effects(batch).values()])

    def compute_contributions(self, batch: Batch) -> Contributions:
        """Return each covariate's effect relative to its training mean."""
        averages = self.averages.value
        named = {
            ("covariate", name): effects - averages[self.schema.covariates.index(name)]
            for name, effects in self._compute_effects(batch).items()
        }
        return Contributions(self.coefficients.value[0] + tf.reduce_sum(averages, 0), named)

    def get_config(self) -> dict[str, Any]:
        """Return the constructor arguments, without the schema."""
        return super().get_config() | {
            "only_trends": self.only_trends,
            "forecast_rates": [[column_name, list(rates)] for column_name, rates in self.forecast_rates],
        }
