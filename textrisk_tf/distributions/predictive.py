"""The distribution of an outcome around its predicted mean λ, fitted to out-of-fold predictions.

Every shape has exactly the mean λ. The family's default shape is used unless another has a lower BIC, as happens for
underdispersed or overdispersed counts and for heavy-tailed amounts.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize

from textrisk_tf.distributions.shapes import SHAPES, ShapeInputs
from textrisk_tf.families.base import Family
from textrisk_tf.families.exponential_families import LogNormal
from textrisk_tf.families.outcome_distributions import Distribution
from textrisk_tf.families.registry import get_family
from textrisk_tf.families.severity import Severity
from textrisk_tf.migration_hook import migrate_config

_MAX_FIT_ROWS = 20_000
# The standard deviation of a parameter's normal prior around 0.
_PRIOR_SCALE = 4.0


class RowPredictions(NamedTuple):
    """Each row's predicted mean λ, its exposure, and its weight, which is a precision or a number of trials."""

    mean: np.ndarray
    exposure: np.ndarray
    weight: np.ndarray

    def take(self, row_indices: np.ndarray) -> "RowPredictions":
        """Return the predictions of the selected rows."""
        return RowPredictions(*(field[row_indices] for field in self))


@dataclass(frozen=True)
class PredictiveDistribution:
    """A fitted shape, which maps predicted means to distributions. Its fields are stored as JSON in the model card.

    Attributes:
        family: The name of the target's family.
        shape: A key of `SHAPES`.
        parameters: The shape's unconstrained parameters.
        rates: The mean, minimum and maximum log rate in training. The dispersion varies with the rate in that range.
        size: The median of exposure × weight in training.
        weight_counts: Whether the count is weight × outcome, instead of the outcome itself.
        spread: For a Gaussian target, the standard deviation of the residuals.
        single_claims: Whether each row is one claim, regardless of its weight.
    """

    family: str
    shape: str
    parameters: list[float]
    rates: list[float]
    size: float
    weight_counts: bool = False
    spread: float = 1.0
    single_claims: bool = False

    def quantile(self, level: float, predictions: RowPredictions) -> np.ndarray:
        """Return each row's quantile at `level`."""
        return np.where(self._is_always_zero(predictions), 0.0, self.build_distribution(predictions).quantile(level))

    def compute_exceedance(self, threshold: float, predictions: RowPredictions) -> np.ndarray:
        """Return each row's P(Y > threshold)."""
        probabilities = self.build_distribution(predictions).sf(np.full(len(predictions.mean), threshold))
        return np.where(self._is_always_zero(predictions), float(threshold < 0), probabilities)

    def compute_layer_cost(self, low: float, high: float, predictions: RowPredictions) -> np.ndarray:
        """Return each row's E[min(max(Y − low, 0), high − low)]."""
        lows, highs = np.full((len(predictions.mean), 2), [low, high], float).T
        costs = self.build_distribution(predictions).compute_layer_cost(lows, highs)
        return np.where(self._is_always_zero(predictions), np.clip(0, low, high) - low, costs)

    def _is_always_zero(self, predictions: RowPredictions) -> np.ndarray:
        """Return a mask of the rows whose outcome is non-negative with mean 0."""
        return (predictions.mean == 0) & (not get_family(self.family).is_additive)

    def build_distribution(self, predictions: RowPredictions) -> Distribution:
        """Return the distribution of each row's outcome."""
        family = get_family(self.family)
        mean = np.nan_to_num(predictions.mean, nan=0.5)
        if not family.is_additive:
            mean = np.clip(mean, 1e-12, 1 - 1e-12 if family.is_bounded else np.inf)
        exposure = np.where((predictions.exposure > 0) & (not self.single_claims), predictions.exposure, 1.0)
        weight = np.where((predictions.weight > 0) & (not self.single_claims), predictions.weight, 1.0)
        mean_log_rate, min_log_rate, max_log_rate = self.rates
        log_rate = np.clip(_compute_log_rates(family, mean, exposure), min_log_rate, max_log_rate)
        inputs = ShapeInputs(
            family=family,
            mean=mean,
            exposure=exposure,
            weight=weight,
            count_scale=weight if self.weight_counts else np.ones(len(mean)),
            centered_log_rate=log_rate - mean_log_rate,
            reference_size=self.size,
            residual_scale=self.spread,
        )
        return SHAPES[self.shape].build(np.array(self.parameters), inputs)


def read_predictive(stored: dict[str, Any]) -> PredictiveDistribution:
    """Construct a predictive distribution from its fields in a model card."""
    predictive_class, fields = migrate_config(PredictiveDistribution, stored)
    return predictive_class(**fields)


def fit_predictive(family: Family, y: np.ndarray, predictions: RowPredictions) -> PredictiveDistribution:
    """Fit each candidate shape to `y` and out-of-fold `predictions`, and return the one with the lowest BIC."""
    shape_names, weight_counts = _select_candidate_shapes(family, y, predictions.weight)
    log_rates = _compute_log_rates(family, predictions.mean, predictions.exposure)
    template = PredictiveDistribution(
        family=family.name,
        shape=shape_names[0],
        parameters=[],
        rates=[float(log_rates.mean()), *np.quantile(log_rates, [0.01, 0.99]).tolist()],
        size=float(np.median(predictions.exposure * predictions.weight)),
        weight_counts=weight_counts,
        spread=float(np.std(y - predictions.mean)) or 1.0,
    )
    fits = []
    for shape_name in shape_names:
        initial = replace(template, shape=shape_name, parameters=[0.0] * SHAPES[shape_name].parameter_count)
        fits.append(_fit_parameters(initial, y, predictions))
    return min(fits, key=lambda fit: fit.bic).predictive


def make_family_predictive(family: Severity) -> PredictiveDistribution:
    """Return the severity family's distribution, unfitted.

    Under bounds, λ assumes the family's shape for unobserved losses, so the predictive distribution must do so too.
    """
    variance = family.get_unit_distribution().variance  # type: ignore[attr-defined]
    return PredictiveDistribution(
        family=family.name,
        shape="log-normal" if isinstance(family, LogNormal) else "gamma",
        parameters=[float(np.log(variance)), 0.0, 0.0, 0.0],
        rates=[0.0] * 3,
        size=1.0,
        single_claims=True,
    )


def _compute_log_rates(family: Family, mean: np.ndarray, exposure: np.ndarray) -> np.ndarray:
    """Return log(mean / exposure), or the mean itself under the identity link."""
    return mean if family.is_additive else np.log(np.maximum(mean / exposure, 1e-12))


def _is_nearly_integer(values: np.ndarray) -> bool:
    return bool((np.abs(values - np.round(values)) < 0.02).all())


def _select_candidate_shapes(family: Family, y: np.ndarray, weight: np.ndarray) -> tuple[list[str], bool]:
    """Return the names of the candidate shapes, with the family's default first, and the value of `weight_counts`."""
    is_integer = bool((y == np.round(y)).all())
    if family.is_additive:
        return ["normal", "uneven normal", "skewed", "Student"], False
    if family.is_bounded:
        # If every outcome is 0 or 1, weights above 1 are frequency weights instead of numbers of trials.
        has_frequency_weights = is_integer and weight.max() > 1
        has_trials = _is_nearly_integer(weight) and _is_nearly_integer(y * weight) and not has_frequency_weights
        if is_integer:
            return ["binomial"], has_trials
        return ["binomial", "beta-binomial"] if has_trials else ["beta"], has_trials
    if family.is_count and (is_integer or _is_nearly_integer(y * weight)):
        return ["family count", "negative binomial", "tight count"], not is_integer
    if isinstance(family, LogNormal):
        return ["log-normal", "uneven gamma", "generalised beta"], False
    default_shape = "inverse Gaussian" if getattr(family, "power", 1) == 3 else "gamma"
    return [default_shape, "uneven gamma", "log-normal", "generalised beta"], False


class _ShapeFit(NamedTuple):
    predictive: PredictiveDistribution
    bic: float


def _fit_parameters(initial: PredictiveDistribution, y: np.ndarray, predictions: RowPredictions) -> _ShapeFit:
    """Return the maximum a posteriori fit, under a normal prior centered on the parameters of `initial`."""
    row_indices = np.arange(len(y))[:: len(y) // _MAX_FIT_ROWS + 1]
    y = y[row_indices]
    predictions = predictions.take(row_indices)
    if initial.weight_counts:
        y = np.round(y * predictions.weight) / predictions.weight

    def compute_deviance(parameters: np.ndarray) -> float:
        candidate = replace(initial, parameters=parameters.tolist())
        with np.errstate(all="ignore"):
            log_densities = candidate.build_distribution(predictions).log_density(y)
        return -2 * float(np.nan_to_num(log_densities, nan=-1e3, neginf=-1e3).sum())

    def compute_objective(parameters: np.ndarray) -> float:
        prior_penalty = np.sum(((parameters - initial.parameters) / _PRIOR_SCALE) ** 2)
        return (compute_deviance(parameters) + prior_penalty) / len(y)

    parameters = np.array(initial.parameters)
    if len(parameters):
        bounds = [(-12, 12)] * len(parameters)
        parameters = optimize.minimize(compute_objective, parameters, method="L-BFGS-B", bounds=bounds, tol=1e-8).x
    shape = SHAPES[initial.shape]
    bic = compute_deviance(parameters) + (shape.parameter_count - shape.unused_parameter_count) * np.log(len(y))
    return _ShapeFit(replace(initial, parameters=parameters.tolist()), bic)
