"""Vectorized distributions parameterized by their mean. SciPy's lack partial means, and are slow to construct."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

_EPSILON = 1e-300


class Distribution:
    """The distribution of an outcome Y. Parameters, arguments and results have one entry for each row."""

    def sf(self, x: Any) -> np.ndarray:
        """Return the survival function P(Y > x)."""
        raise NotImplementedError

    def compute_partial_mean(self, x: Any) -> np.ndarray:
        """Return E[Y × 1(Y > x)], which is the mean at x = −∞."""
        raise NotImplementedError

    def quantile(self, level: Any) -> np.ndarray:
        """Return the smallest x with P(Y ≤ x) ≥ `level`."""
        raise NotImplementedError

    def log_density(self, y: np.ndarray) -> np.ndarray:
        """Return the log density at `y`, or the log probability for a discrete outcome."""
        raise NotImplementedError

    def compute_stop_loss(self, x: Any) -> np.ndarray:
        """Return E[max(Y − x, 0)]."""
        return np.maximum(self.compute_partial_mean(x) - x * self.sf(x), 0.0)

    def compute_layer_cost(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """Return E[min(max(Y − low, 0), high − low)]. `high` may be infinite."""
        is_finite = np.isfinite(high)
        cost_above = self.compute_stop_loss(np.where(is_finite, high, low)) * is_finite if is_finite.any() else 0.0
        return np.maximum(self.compute_stop_loss(low) - cost_above, 0.0)

    def compute_expected_payment(self, deductible: np.ndarray, limit: np.ndarray) -> np.ndarray:
        """Return the cost of the layer from `deductible` to `limit`, given that Y exceeds `deductible`."""
        return self.compute_layer_cost(deductible, limit) / np.maximum(self.sf(deductible), _EPSILON)


@dataclass
class Normal(Distribution):
    """The standard normal distribution."""

    def sf(self, x: Any) -> np.ndarray:
        return special.ndtr(-x)

    def compute_partial_mean(self, x: Any) -> np.ndarray:
        return np.exp(self.log_density(x))

    def quantile(self, level: Any) -> np.ndarray:
        return special.ndtri(level)

    def log_density(self, y: np.ndarray) -> np.ndarray:
        return -0.5 * (y**2 + np.log(2 * np.pi))


@dataclass
class Student(Distribution):
    """Student's t distribution. `df`, the degrees of freedom, must exceed 1 for the mean of 0 to exist."""

    df: float

    def sf(self, x: Any) -> np.ndarray:
        return special.stdtr(self.df, -x)

    def compute_partial_mean(self, x: Any) -> np.ndarray:
        return (self.df + x**2) / (self.df - 1) * np.exp(self.log_density(x))

    def quantile(self, level: Any) -> np.ndarray:
        return special.stdtrit(self.df, level)

    def log_density(self, y: np.ndarray) -> np.ndarray:
        log_normalizer = special.betaln(0.5, self.df / 2) + np.log(self.df) / 2
        return -(self.df + 1) / 2 * np.log1p(y**2 / self.df) - log_normalizer


@dataclass
class Gamma(Distribution):
    """The gamma distribution with mean 1."""

    variance: Any

    def sf(self, x: Any) -> np.ndarray:
        return special.gammaincc(1 / self.variance, np.maximum(x, 0) / self.variance)

    def compute_partial_mean(self, x: Any) -> np.ndarray:
        return special.gammaincc(1 / self.variance + 1, np.maximum(x, 0) / self.variance)

    def quantile(self, level: Any) -> np.ndarray:
        return special.gammaincinv(1 / self.variance, level) * self.variance

    def log_density(self, y: np.ndarray) -> np.ndarray:
        shape = 1 / self.variance
        return shape * (np.log(shape * y) - y) - special.gammaln(shape) - np.log(y)


@dataclass
class LogNormal(Distribution):
    """The log-normal distribution with mean 1."""

    variance: Any

    @property
    def _sigma(self) -> np.ndarray:
        return np.sqrt(np.log1p(self.variance))

    def _standardize(self, x: Any) -> np.ndarray:
        sigma = self._sigma
        return np.log(np.maximum(x, _EPSILON)) / sigma + sigma / 2

    def sf(self, x: Any) -> np.ndarray:
        return special.ndtr(-self._standardize(x))

    def compute_partial_mean(self, x: Any) -> np.ndarray:
        return special.ndtr(self._sigma - self._standardize(x))

    def quantile(self, level: Any) -> np.ndarray:
        sigma = self._sigma
        return np.exp(sigma * (special.ndtri(level) - sigma / 2))

    def log_density(self, y: np.ndarray) -> np.ndarray:
        return Normal().log_density(self._standardize(y)) - np.log(self._sigma * np.maximum(y, _EPSILON))


@dataclass
class InverseGaussian(Distribution):
    """The inverse Gaussian distribution with mean 1."""

    variance: Any

    def _compute_tail_terms(self, x: Any) -> tuple[np.ndarray, np.ndarray]:
        """Return two terms whose difference is the survival function and whose sum is the partial mean."""
        scale = np.sqrt(self.variance * np.maximum(x, 1e-100))
        return special.ndtr((1 - x) / scale), np.exp(2 / self.variance + special.log_ndtr(-(np.abs(x) + 1) / scale))

    def sf(self, x: Any) -> np.ndarray:
        return np.maximum(np.subtract(*self._compute_tail_terms(x)), 0.0)

    def compute_partial_mean(self, x: Any) -> np.ndarray:
        return np.add(*self._compute_tail_terms(x))

    def quantile(self, level: Any) -> np.ndarray:
        """Find the quantile by bisection on the log scale."""
        low = np.full_like(self.variance, -40.0)
        high = np.full_like(self.variance, 40.0)
        for _ in range(45):
            middle = (low + high) / 2
            is_below = self.sf(np.exp(middle)) > 1 - level
            low = np.where(is_below, middle, low)
            high = np.where(is_below, high, middle)
        return np.exp(high)

    def log_density(self, y: np.ndarray) -> np.ndarray:
        return -0.5 * ((y - 1) ** 2 / (self.variance * y) + np.log(2 * np.pi * self.variance * y**3))


class GeneralizedBeta(Distribution):
    """The generalized beta distribution of the second kind (McDonald, 1984), with mean 1.

    Each tail decays polynomially, at a rate set by `left_shape` or `right_shape`, and the mean always exists. As both
    shapes grow, the distribution tends to the log-normal with the given `variance`.
    """

    def __init__(self, variance: np.ndarray, left_shape: float, right_shape: float) -> None:
        logit_variance = special.polygamma(1, left_shape) + special.polygamma(1, right_shape)
        self.power = np.sqrt(np.log1p(variance) / logit_variance)
        self.p = left_shape
        self.q = right_shape + self.power
        self.log_scale = special.betaln(self.p, self.q) - special.betaln(self.p + self.power, right_shape)

    def _to_logit(self, x: Any) -> np.ndarray:
        return (np.log(np.maximum(x, _EPSILON)) - self.log_scale) / self.power

    def sf(self, x: Any) -> np.ndarray:
        return special.betainc(self.q, self.p, special.expit(-self._to_logit(x)))

    def compute_partial_mean(self, x: Any) -> np.ndarray:
        return special.betainc(self.q - self.power, self.p + self.power, special.expit(-self._to_logit(x)))

    def quantile(self, level: Any) -> np.ndarray:
        return np.exp(self.log_scale - self.power * special.logit(special.betaincinv(self.q, self.p, 1 - level)))

    def log_density(self, y: np.ndarray) -> np.ndarray:
        logit = self._to_logit(y)
        log_kernel = self.p * special.log_expit(logit) + self.q * special.log_expit(-logit)
        return log_kernel - special.betaln(self.p, self.q) - np.log(self.power * y)


@dataclass
class Beta(Distribution):
    """The beta distribution with variance mean × (1 − mean) / (1 + precision)."""

    mean: np.ndarray
    precision: np.ndarray

    @property
    def _shapes(self) -> tuple[np.ndarray, np.ndarray]:
        return self.mean * self.precision, (1 - self.mean) * self.precision

    def sf(self, x: Any) -> np.ndarray:
        return special.betaincc(*self._shapes, np.clip(x, 0, 1))

    def compute_partial_mean(self, x: Any) -> np.ndarray:
        a, b = self._shapes
        return self.mean * special.betaincc(a + 1, b, np.clip(x, 0, 1))

    def quantile(self, level: Any) -> np.ndarray:
        return special.betaincinv(*self._shapes, level)

    def log_density(self, y: np.ndarray) -> np.ndarray:
        a, b = self._shapes
        y = np.clip(y, 1e-3, 1 - 1e-3)
        return (a - 1) * np.log(y) + (b - 1) * np.log1p(-y) - special.betaln(a, b)


@dataclass
class Scaled(Distribution):
    """The distribution of loc + scale × X, where X has the distribution `base`."""

    base: Distribution
    scale: np.ndarray
    loc: Any = 0.0

    def _standardize(self, x: Any) -> np.ndarray:
        return (x - self.loc) / self.scale

    def sf(self, x: Any) -> np.ndarray:
        return self.base.sf(self._standardize(x))

    def compute_partial_mean(self, x: Any) -> np.ndarray:
        loc_term = self.loc * self.sf(x) if np.any(self.loc) else 0
        return self.scale * self.base.compute_partial_mean(self._standardize(x)) + loc_term

    def quantile(self, level: Any) -> np.ndarray:
        return self.loc + self.scale * self.base.quantile(level)

    def log_density(self, y: np.ndarray) -> np.ndarray:
        return self.base.log_density(self._standardize(y)) - np.log(self.scale)


@dataclass
class ZeroInflated(Distribution):
    """A mixture of a point mass at zero and, with `nonzero_probability`, the positive distribution `base`."""

    base: Distribution
    nonzero_probability: np.ndarray

    def sf(self, x: Any) -> np.ndarray:
        return np.where(x < 0, 1.0, self.nonzero_probability * self.base.sf(x))

    def compute_partial_mean(self, x: Any) -> np.ndarray:
        return self.nonzero_probability * self.base.compute_partial_mean(x)

    def quantile(self, level: Any) -> np.ndarray:
        base_level = 1 - (1 - level) / self.nonzero_probability
        return np.where(base_level > 0, self.base.quantile(np.where(base_level > 0, base_level, 1.0)), 0.0)

    def log_density(self, y: np.ndarray) -> np.ndarray:
        nonzero_log_density = np.log(self.nonzero_probability) + self.base.log_density(np.where(y > 0, y, 1.0))
        return np.where(y > 0, nonzero_log_density, np.log(1 - self.nonzero_probability + 1e-12))


def _round_down(x: Any) -> np.ndarray:
    """Return floor(x), with a tolerance for the rounding error of dividing and multiplying by a weight."""
    return np.floor(x + 1e-9 * np.abs(x))


class CountDistribution(Distribution):
    """A distribution on the non-negative integers."""

    mean: np.ndarray

    def quantile(self, level: Any) -> np.ndarray:
        """Find the quantile by bisection, with the upper bound from Markov's inequality."""
        low = np.full_like(self.mean, -1.0)
        high = np.ceil(self.mean / (1 - level))
        for _ in range(int(np.log2(np.nanmax(high, initial=0) + 1)) + 1):
            middle = (low + high) // 2
            is_below = self.sf(middle) > 1 - level
            low = np.where(is_below, middle, low)
            high = np.where(is_below, high, middle)
        return high


@dataclass
class NegativeBinomial(CountDistribution):
    """The negative binomial distribution with variance mean × (1 + excess_dispersion). At 0 it is the Poisson."""

    mean: np.ndarray
    excess_dispersion: Any

    @property
    def _size_and_probability(self) -> tuple[np.ndarray, np.ndarray]:
        excess = np.maximum(self.excess_dispersion, 1e-7)
        return self.mean / excess, excess / (1 + excess)

    def _compute_tail(self, x: Any, order: int) -> np.ndarray:
        """Return P(Y > x) for `order` 0, and the same under the size-biased distribution for `order` 1."""
        size, probability = self._size_and_probability
        count = _round_down(x) - order
        return np.where(count < 0, 1.0, special.betainc(np.maximum(count, 0) + 1, size + order, probability))

    def sf(self, x: Any) -> np.ndarray:
        return self._compute_tail(x, 0)

    def compute_partial_mean(self, x: Any) -> np.ndarray:
        return self.mean * self._compute_tail(x, 1)

    def log_density(self, y: np.ndarray) -> np.ndarray:
        size, probability = self._size_and_probability
        log_coefficient = -special.betaln(size, y + 1) - np.log(y + size)
        return log_coefficient + y * np.log(probability) + size * np.log1p(-probability)


class Binomial(CountDistribution):
    """The number of successes in `trials` independent trials with the given success `probability`."""

    def __init__(self, trials: np.ndarray, probability: Any) -> None:
        self.trials = trials
        self.probability = probability
        self.mean = trials * probability

    def _compute_tail(self, x: Any, order: int) -> np.ndarray:
        """Return P(Y > x) for `order` 0, and the same under the size-biased distribution for `order` 1."""
        count = _round_down(x) - order
        trials = self.trials - order
        tail = special.betainc(np.maximum(count, 0) + 1, np.maximum(trials - count, 1), self.probability)
        return np.where(count < 0, 1.0, np.where(count >= trials, 0.0, tail))

    def sf(self, x: Any) -> np.ndarray:
        return self._compute_tail(x, 0)

    def compute_partial_mean(self, x: Any) -> np.ndarray:
        return self.mean * self._compute_tail(x, 1)

    def log_density(self, y: np.ndarray) -> np.ndarray:
        failures = np.maximum(self.trials - y, 0)
        log_coefficient = -special.betaln(failures + 1, y + 1) - np.log1p(self.trials)
        log_pmf = log_coefficient + special.xlogy(y, self.probability) + special.xlog1py(failures, -self.probability)
        return np.where(y > self.trials, -np.inf, log_pmf)


class CountMixture(CountDistribution):
    """A mixture of count distributions, whose `weights` sum to 1."""

    def __init__(self, components: Sequence[CountDistribution], weights: Sequence[Any]) -> None:
        self.terms = list(zip(components, weights, strict=True))
        self.mean = np.sum([weight * component.mean for component, weight in self.terms], axis=0)

    def sf(self, x: Any) -> np.ndarray:
        return np.sum([weight * component.sf(x) for component, weight in self.terms], axis=0)

    def compute_partial_mean(self, x: Any) -> np.ndarray:
        return np.sum([weight * component.compute_partial_mean(x) for component, weight in self.terms], axis=0)

    def log_density(self, y: np.ndarray) -> np.ndarray:
        probabilities = [weight * np.exp(component.log_density(y)) for component, weight in self.terms]
        return np.log(np.sum(probabilities, axis=0) + _EPSILON)
