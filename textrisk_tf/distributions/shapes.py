"""The parametric shapes of a predictive distribution, which map parameters and row means to distributions."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special

from textrisk_tf.families.base import Family
from textrisk_tf.families.outcome_distributions import (
    Beta,
    Binomial,
    CountMixture,
    Distribution,
    Gamma,
    GeneralizedBeta,
    InverseGaussian,
    LogNormal,
    NegativeBinomial,
    Normal,
    Scaled,
    Student,
    ZeroInflated,
)

_BETA_BIN_COUNT = 8
# Slope parameters are multiplied by this, which narrows their prior relative to that of the others.
_SLOPE_SCALE = 0.25


class ShapeInputs(NamedTuple):
    """What a shape depends on, apart from its parameters. Arrays are `[rows]`.

    Attributes:
        family: The target's family.
        mean: The predicted mean λ.
        exposure: The exposure.
        weight: The precision or number of trials.
        count_scale: The factor that converts an outcome to an integer count: the weight, or 1.
        centered_log_rate: The log rate minus its training mean. Under the identity link, the same for λ itself.
        reference_size: The median of exposure × weight in training.
        residual_scale: The standard deviation of the residuals in training.
    """

    family: Family
    mean: np.ndarray
    exposure: np.ndarray
    weight: np.ndarray
    count_scale: np.ndarray
    centered_log_rate: np.ndarray
    reference_size: float
    residual_scale: float


class Shape(NamedTuple):
    """A function that builds a distribution, and its number of parameters. BIC does not count the unused ones."""

    build: Callable[[np.ndarray, ShapeInputs], Distribution]
    parameter_count: int
    unused_parameter_count: int = 0


def _build_family_count(parameters: np.ndarray, inputs: ShapeInputs) -> Distribution:
    """Return the Poisson or negative binomial distribution with the family's variance function."""
    excess_dispersion = inputs.family.variance(inputs.mean) / inputs.mean - 1
    return Scaled(NegativeBinomial(inputs.mean * inputs.count_scale, excess_dispersion), 1 / inputs.count_scale)


def _build_overdispersed_count(parameters: np.ndarray, inputs: ShapeInputs) -> Distribution:
    """Return a negative binomial distribution with variance mean + α × mean ** power, for a power between 1 and 2."""
    log_alpha, logit_power = parameters
    mean_count = inputs.mean * inputs.count_scale
    excess_dispersion = np.exp(log_alpha) * mean_count ** special.expit(logit_power)
    return Scaled(NegativeBinomial(mean_count, excess_dispersion), 1 / inputs.count_scale)


def _build_underdispersed_count(parameters: np.ndarray, inputs: ShapeInputs) -> Distribution:
    """Return a mixture of two binomials with consecutive numbers of trials, and a Poisson component for outliers."""
    logit_probability, logit_poisson_weight, slope = parameters
    mean_count = inputs.mean * inputs.count_scale
    probability = special.expit(logit_probability + slope * inputs.centered_log_rate)
    fraction, trials = np.modf(mean_count / probability)
    poisson_weight = special.expit(logit_poisson_weight - 3)
    components = [Binomial(trials, probability), Binomial(trials + 1, probability), NegativeBinomial(mean_count, 0.0)]
    weights = [(1 - poisson_weight) * (1 - fraction), (1 - poisson_weight) * fraction, poisson_weight]
    return Scaled(CountMixture(components, weights), 1 / inputs.count_scale)


def _get_trials(inputs: ShapeInputs) -> np.ndarray:
    return np.maximum(np.round(inputs.count_scale), 1)


def _build_binomial(parameters: np.ndarray, inputs: ShapeInputs) -> Distribution:
    trials = _get_trials(inputs)
    return Scaled(Binomial(trials, inputs.mean), 1 / trials)


def _build_beta_binomial(parameters: np.ndarray, inputs: ShapeInputs) -> Distribution:
    """Return a mixture of binomials, whose probabilities are the means of equally likely bins of a beta."""
    trials = _get_trials(inputs)
    beta = Beta(inputs.mean, np.exp(3 - parameters[0]))
    bin_edges = [beta.quantile(index / _BETA_BIN_COUNT) for index in range(1, _BETA_BIN_COUNT)]
    partial_means = [inputs.mean, *map(beta.compute_partial_mean, bin_edges), 0 * trials]
    probabilities = np.clip(-np.diff(partial_means, axis=0) * _BETA_BIN_COUNT, 0, 1)
    # For extreme parameters the beta's quantiles underflow, and the bins no longer average to the mean.
    has_correct_mean = np.abs(probabilities.mean(axis=0) / inputs.mean - 1) < 1e-6
    probabilities = np.where(has_correct_mean, probabilities, inputs.mean)
    components = [Binomial(trials, probability) for probability in probabilities]
    return Scaled(CountMixture(components, [1 / _BETA_BIN_COUNT] * _BETA_BIN_COUNT), 1 / trials)


def _build_beta(parameters: np.ndarray, inputs: ShapeInputs) -> Distribution:
    return Beta(inputs.mean, np.exp(parameters[0]) * inputs.weight / inputs.reference_size)


def _compute_scale(parameters: np.ndarray, inputs: ShapeInputs) -> np.ndarray:
    """Return each row's scale for a Gaussian target. A second parameter makes it vary with the mean."""
    log_ratio: float | np.ndarray = 0.0
    if len(parameters) > 1:
        log_ratio = _SLOPE_SCALE * parameters[1] * inputs.centered_log_rate / inputs.residual_scale
    scale = inputs.residual_scale * np.exp(parameters[0] + np.clip(log_ratio, -5, 5))
    return scale * np.sqrt(inputs.reference_size / inputs.weight)


def _build_normal(parameters: np.ndarray, inputs: ShapeInputs) -> Distribution:
    return Scaled(Normal(), _compute_scale(parameters, inputs), inputs.mean)


def _build_student(parameters: np.ndarray, inputs: ShapeInputs) -> Distribution:
    return Scaled(Student(2 + np.exp(parameters[2] + 1)), _compute_scale(parameters, inputs), inputs.mean)


def _build_shifted_log_normal(parameters: np.ndarray, inputs: ShapeInputs) -> Distribution:
    variance = np.exp(parameters[2] - 3)
    scale = _compute_scale(parameters, inputs) / np.sqrt(variance)
    return Scaled(LogNormal(variance), scale, inputs.mean - scale)


def _build_amount(
    unit_distribution: Callable[..., Distribution], parameters: np.ndarray, inputs: ShapeInputs, has_slope: bool = True
) -> Distribution:
    """Return `unit_distribution` scaled to the mean, with a point mass at zero if the family allows zeros.

    `parameters` are the log squared coefficient of variation, its slope in the log rate, the log claim count, its
    slope, and the logs of any further arguments of `unit_distribution`. Without `has_slope`, the first slope is unused.
    """
    log_variance, variance_slope, log_claim_count, claim_count_slope, *log_tail_shapes = parameters
    variance_slope = has_slope * _SLOPE_SCALE * variance_slope
    tail_shapes = np.exp(log_tail_shapes)
    family = inputs.family
    log_rate = inputs.centered_log_rate
    relative_size = inputs.exposure * inputs.weight / inputs.reference_size
    power = getattr(family, "power", 2.0 if family.is_amount else 1.0)
    if not family.is_in_range(np.zeros(1))[0]:
        variance = np.exp(log_variance + (power - 2 + variance_slope) * log_rate) / relative_size
        return Scaled(unit_distribution(np.clip(variance, 1e-8, 1e8), *tail_shapes), inputs.mean)

    # The total is compound Poisson: more exposure means more claims, and so a lower relative variance.
    log_claim_counts = log_claim_count + (2 - power + _SLOPE_SCALE * claim_count_slope) * log_rate
    claim_counts = np.exp(np.minimum(log_claim_counts, 30)) * relative_size
    nonzero_probability = -np.expm1(-claim_counts)
    claim_variance = np.exp(log_variance + variance_slope * log_rate)
    variance = nonzero_probability * (1 + claim_variance) / claim_counts - (1 - nonzero_probability)
    nonzero_distribution = unit_distribution(np.clip(variance, 1e-8, 1e8), *tail_shapes)
    return ZeroInflated(Scaled(nonzero_distribution, inputs.mean / nonzero_probability), nonzero_probability)


# The keys are stored in model cards. "Uneven" means heteroscedastic, and "tight" means underdispersed.
SHAPES = {
    "family count": Shape(_build_family_count, 0),
    "negative binomial": Shape(_build_overdispersed_count, 2),
    "tight count": Shape(_build_underdispersed_count, 3),
    "binomial": Shape(_build_binomial, 0),
    "beta-binomial": Shape(_build_beta_binomial, 1),
    "beta": Shape(_build_beta, 1),
    "normal": Shape(_build_normal, 1),
    "uneven normal": Shape(_build_normal, 2),
    "skewed": Shape(_build_shifted_log_normal, 3),
    "Student": Shape(_build_student, 3),
    "gamma": Shape(partial(_build_amount, Gamma, has_slope=False), 4, unused_parameter_count=1),
    "inverse Gaussian": Shape(partial(_build_amount, InverseGaussian, has_slope=False), 4, unused_parameter_count=1),
    "uneven gamma": Shape(partial(_build_amount, Gamma), 4),
    "log-normal": Shape(partial(_build_amount, LogNormal), 4),
    "generalised beta": Shape(partial(_build_amount, GeneralizedBeta), 6),
}
