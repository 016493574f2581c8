"""The predictive distribution of formats 1 to 3: a parametric shape with an empirical calibration of its CDF."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special, stats

from textrisk_tf.distributions.predictive import RowPredictions
from textrisk_tf.errors import InputError

_LEVELS = np.r_[0, 0.005, 0.01, 0.025, np.linspace(0.05, 0.95, 19), 0.975, 0.99, 0.995, 1]
_DISCRETE_SHAPES = ("negative_binomial", "rounded_logistic", "bernoulli")


@dataclass(frozen=True)
class CorrectedPredictive:
    """Quantiles and tail probabilities from a mean and a size (exposure times weight). The fields are card keys."""

    shape: str
    parameters: list[float]
    # The center, scale, minimum and maximum of the two predictors of dispersion: the linked mean and the log size.
    predictors: list[list[float]]
    # The quantiles, at `_LEVELS`, of the shape's CDF at the held-out outcomes.
    reached: list[float]
    has_zeros: bool = False
    unit: float = 1.0
    bounds: tuple[float, float] | None = None

    def quantile(self, level: float, predictions: RowPredictions) -> np.ndarray:
        """Return each row's quantile at `level`."""
        distribution, zero_probability = self._build_shape(predictions)
        probability = np.clip(np.interp(level, _LEVELS, self.reached), 1e-12, 1 - 1e-12)
        quantiles = distribution.ppf(np.maximum(probability - zero_probability, 0) / (1 - zero_probability))
        if self.shape == "rounded_logistic":
            quantiles = np.ceil(quantiles - 0.5)
        if self.shape != "normal":
            quantiles = np.where(predictions.mean == 0, 0.0, np.maximum(quantiles, 0.0))
        return np.clip(quantiles, *self.bounds) if self.bounds else quantiles

    def compute_exceedance(self, threshold: float, predictions: RowPredictions) -> np.ndarray:
        """Return each row's P(Y > threshold)."""
        mean = predictions.mean
        shape_cdf = self._compute_shape_cdf(np.full(len(mean), threshold), predictions)
        exceedance = 1.0 - np.interp(shape_cdf, self.reached, _LEVELS)
        return exceedance if self.shape == "normal" else np.where(mean == 0, float(threshold < 0), exceedance)

    def compute_layer_cost(self, low: float, high: float, predictions: RowPredictions) -> np.ndarray:
        """Raise an InputError, since this distribution does not support layers."""
        raise InputError("A model from before version 0.4.0 cannot give the cost of a layer. Fit it again.")

    def _build_shape(self, predictions: RowPredictions) -> tuple[Any, np.ndarray]:
        """Return the shape as a SciPy distribution, and the separate probability of a zero amount."""
        mean = predictions.mean
        positive_mean = np.maximum(mean, 1e-12)
        raw_predictors = (
            mean if self.shape == "normal" else np.log(positive_mean),
            np.log(np.maximum(predictions.exposure * predictions.weight, 1e-12)),
        )
        level, size = (
            (np.clip(values, low, high) - center) / scale
            for values, (center, scale, low, high) in zip(raw_predictors, self.predictors, strict=True)
        )
        theta = self.parameters
        dispersion = np.exp(np.clip(theta[0] + theta[1] * level + theta[2] * size, -12, 12))
        zero_probability = np.zeros(len(mean))
        if self.shape == "negative_binomial":
            return stats.nbinom(positive_mean / dispersion, 1 / (1 + dispersion)), zero_probability
        if self.shape == "rounded_logistic":
            return stats.logistic(mean, dispersion), zero_probability
        if self.shape == "normal":
            return stats.norm(mean, dispersion * self.unit), zero_probability
        if self.shape == "bernoulli":
            return stats.bernoulli(mean), zero_probability
        if self.has_zeros:
            zero_probability = np.clip(special.expit(theta[5] + theta[6] * level + theta[7] * size), 0, 1 - 1e-9)
        median = positive_mean / (1 - zero_probability) * np.exp(theta[3] + theta[4] * level)
        return stats.lognorm(dispersion, scale=median), zero_probability

    def _compute_shape_cdf(self, y: np.ndarray, predictions: RowPredictions) -> np.ndarray:
        distribution, zero_probability = self._build_shape(predictions)
        nonzero_cdf = distribution.cdf(np.floor(y) + 0.5 if self.shape in _DISCRETE_SHAPES else y)
        cdf = zero_probability + (1 - zero_probability) * nonzero_cdf
        low, high = self.bounds or (-np.inf if self.shape == "normal" else 0.0, np.inf)
        return np.where(y < low, 0.0, np.where(y >= high, 1.0, cdf))
