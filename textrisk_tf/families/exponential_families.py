"""The families for counts, amounts and proportions."""

import numpy as np
from scipy import optimize, special

from textrisk_tf.families import outcome_distributions
from textrisk_tf.families.base import Family, Response
from textrisk_tf.families.gamma_tail import get_max_gamma_argument
from textrisk_tf.families.links import NUMPY, Array, ArrayOps, Link, LogitLink, compute_bounded_exp
from textrisk_tf.families.severity import Severity

_POWER_BOUNDS = (1.05, 1.95)
_MAX_ROWS_FOR_POWER = 5000
# Beyond this z-score the tail probability would underflow, so its log is extrapolated by the leading term.
_MAX_NORMAL_Z = 30.0


class Tweedie(Family):
    """The family with variance mean ** power. Poisson, gamma and inverse Gaussian have the powers 1, 2 and 3.

    If `power` is None, it is 1.5 until `estimate_shape` replaces it.
    """

    def __init__(self, power: float | None = None, name: str | None = None) -> None:
        self.has_free_shape = power is None
        self.power = power or 1.5
        self.name = name or ("tweedie" if power is None else f"tweedie:{power!r}")
        self.range_rule = "must be zero or more" if self.power < 2 else "must be above zero"

    def compute_half_deviance(self, y: Array, eta: Array, ops: ArrayOps = NUMPY) -> Array:
        one_minus_p = 1.0 - self.power
        two_minus_p = 2.0 - self.power
        return (
            y**two_minus_p / (one_minus_p * two_minus_p)
            - y * compute_bounded_exp(one_minus_p * eta, ops) / one_minus_p
            + compute_bounded_exp(two_minus_p * eta, ops) / two_minus_p
        )

    def variance(self, mean: np.ndarray) -> np.ndarray:
        return mean**self.power

    def compute_gradient_and_hessian(self, response: Response, eta: Array) -> tuple[np.ndarray, np.ndarray]:
        """Use the observed Hessian, which limits the step that one large claim causes. Powers above 2 use gamma's."""
        gradient, information = super().compute_gradient_and_hessian(response, eta)
        return gradient, np.maximum(information - min(self.power - 1, 1) * gradient, 1e-3 * information)

    def is_in_range(self, y: np.ndarray) -> np.ndarray:
        return y >= 0 if self.power < 2 else y > 0

    def log_likelihood(self, y: np.ndarray, mean: np.ndarray, weight: np.ndarray, dispersion: float) -> np.ndarray:
        if self.power > 2:
            return np.full(len(y), np.nan)
        one_minus_p = 1.0 - self.power
        two_minus_p = 2.0 - self.power
        scale = dispersion / weight
        positive_y = np.where(y > 0, y, 1.0)
        argument = (-one_minus_p * scale / positive_y) ** (two_minus_p / one_minus_p) / (two_minus_p * scale)
        log_series = special.log_wright_bessel(-two_minus_p / one_minus_p, 0.0, argument) - np.log(positive_y)
        exponent = (y * mean**one_minus_p / one_minus_p - mean**two_minus_p / two_minus_p) / scale
        return np.where(y > 0, log_series, 0.0) + exponent

    def estimate_shape(self, response: Response, eta: np.ndarray) -> Family:
        """Maximize the likelihood over the power and the dispersion, and round the power to two decimals."""
        if not self.has_free_shape:
            return self
        row_indices = np.flatnonzero(response.weight > 0)
        row_indices = row_indices[:: len(row_indices) // _MAX_ROWS_FOR_POWER + 1]
        response = response.take(row_indices)
        eta = eta[row_indices]

        def compute_objective(parameters: np.ndarray) -> float:
            power, log_relative_dispersion = parameters
            family = Tweedie(float(power))
            dispersion = np.exp(log_relative_dispersion) * family.compute_deviances(response, eta).mean()
            with np.errstate(all="ignore"):
                log_likelihood = family.compute_total_log_likelihood(response, eta, dispersion)
                return float(np.nan_to_num(-log_likelihood, nan=np.inf))

        options = {"xatol": 2e-3, "fatol": 1e-2, "initial_simplex": [[1.5, 0.0], [1.65, 0.0], [1.5, 0.5]]}
        result = optimize.minimize(
            compute_objective, [1.5, 0.0], method="Nelder-Mead", bounds=[_POWER_BOUNDS, (-8, 8)], options=options
        )
        return Tweedie(round(float(result.x[0]), 2))


class Poisson(Tweedie):
    """The family for counts whose variance equals their mean."""

    is_count = True
    has_fixed_dispersion = True

    def __init__(self) -> None:
        super().__init__(1.0, "poisson")

    def compute_half_deviance(self, y: Array, eta: Array, ops: ArrayOps = NUMPY) -> Array:
        return ops.xlogy(y, y) - y * eta - y + compute_bounded_exp(eta, ops)

    def log_likelihood(self, y: np.ndarray, mean: np.ndarray, weight: np.ndarray, dispersion: float) -> np.ndarray:
        return weight * (special.xlogy(y, mean) - mean - special.gammaln(y + 1))


class Gamma(Severity, Tweedie):
    """The family with variance dispersion × mean². The dispersion affects a fit only under bounds."""

    def __init__(self, dispersion: float | None = None) -> None:
        super().__init__(2.0, "gamma" if dispersion is None else f"gamma:{dispersion!r}")
        self.dispersion = dispersion or 1.0
        self.shape = 1 / self.dispersion

    def with_dispersion(self, dispersion: float) -> "Gamma":
        return Gamma(dispersion)

    def get_unit_distribution(self) -> outcome_distributions.Distribution:
        return outcome_distributions.Gamma(np.float64(self.dispersion))

    def compute_log_survival(self, t: Array, ops: ArrayOps = NUMPY) -> Array:
        x = self.shape * compute_bounded_exp(t, ops) + 1e-200
        clipped_x = ops.minimum(x, get_max_gamma_argument(self.shape))
        return ops.log_gamma_tail(self.shape, clipped_x) + (self.shape - 1) * ops.log(x / clipped_x) - (x - clipped_x)

    def compute_log_peak_density(self) -> float:
        return float(self.shape * (np.log(self.shape) - 1) - special.gammaln(self.shape))

    def compute_density_derivatives(self, t: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        x = self.shape * compute_bounded_exp(t, NUMPY)
        return x - self.shape, x

    def compute_score_and_information(self, response: Response, eta: Array) -> tuple[np.ndarray, np.ndarray]:
        if response.bounds:
            return Severity.compute_score_and_information(self, response, eta)
        return Tweedie.compute_score_and_information(self, response, eta)

    def compute_gradient_and_hessian(self, response: Response, eta: Array) -> tuple[np.ndarray, np.ndarray]:
        if response.bounds:
            return Family.compute_gradient_and_hessian(self, response, eta)
        return Tweedie.compute_gradient_and_hessian(self, response, eta)

    def compute_total_log_likelihood(self, response: Response, eta: Array, dispersion: float) -> float:
        if response.bounds:
            return Severity.compute_total_log_likelihood(self, response, eta, dispersion)
        return Tweedie.compute_total_log_likelihood(self, response, eta, dispersion)

    def compute_half_deviance(self, y: Array, eta: Array, ops: ArrayOps = NUMPY) -> Array:
        log_ratio = ops.log(y) - eta
        return compute_bounded_exp(log_ratio, ops) - log_ratio - 1.0

    def log_likelihood(self, y: np.ndarray, mean: np.ndarray, weight: np.ndarray, dispersion: float) -> np.ndarray:
        shape = weight / dispersion
        return shape * (np.log(shape * y / mean) - y / mean) - special.gammaln(shape) - np.log(y)


class LogNormal(Severity):
    """The family in which log Y is normal with variance σ², the dispersion, and mean η − σ² / 2, so that E[Y] = λ."""

    range_rule = "must be above zero"

    def __init__(self, dispersion: float | None = None) -> None:
        self.has_free_shape = dispersion is None
        self.dispersion = dispersion or 1.0
        self.name = "lognormal" if dispersion is None else f"lognormal:{dispersion!r}"

    def compute_half_deviance(self, y: Array, eta: Array, ops: ArrayOps = NUMPY) -> Array:
        return 0.5 * (ops.log(y) - eta + self.dispersion / 2) ** 2

    def variance(self, mean: np.ndarray) -> np.ndarray:
        return mean**2

    def is_in_range(self, y: np.ndarray) -> np.ndarray:
        return y > 0

    def log_likelihood(self, y: np.ndarray, mean: np.ndarray, weight: np.ndarray, dispersion: float) -> np.ndarray:
        return weight * outcome_distributions.Scaled(self.get_unit_distribution(), mean).log_density(y)

    def compute_pearson_chi2(self, response: Response, eta: Array) -> float:
        """Compute the statistic on the log scale, on which the model is fitted."""
        if response.bounds:
            return super().compute_pearson_chi2(response, eta)
        return float(self.compute_deviances(response, eta).sum())

    def compute_reference_shift(self, response: Response, eta: Array = 0.0) -> float:
        return self.compute_optimal_shift(response, eta)

    def needs_balance_shift(self, response: Response) -> bool:
        return True

    def with_dispersion(self, dispersion: float) -> "LogNormal":
        return LogNormal(dispersion)

    def get_unit_distribution(self) -> outcome_distributions.Distribution:
        return outcome_distributions.LogNormal(np.expm1(self.dispersion))

    def compute_log_survival(self, t: Array, ops: ArrayOps = NUMPY) -> Array:
        z = (t + self.dispersion / 2) / np.sqrt(self.dispersion)
        clipped_z = ops.minimum(z, _MAX_NORMAL_Z)
        extrapolation = (z**2 - clipped_z**2) / 2 + ops.log(1.0 + (z - clipped_z) / _MAX_NORMAL_Z)
        return ops.log(ops.erfc(clipped_z / np.sqrt(2)) / 2) - extrapolation

    def compute_log_peak_density(self) -> float:
        return -0.5 * float(np.log(2 * np.pi * self.dispersion))

    def compute_density_derivatives(self, t: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return t / self.dispersion + 0.5, np.full(len(t), 1 / self.dispersion)


class InverseGaussian(Tweedie):
    """The family with variance dispersion × mean³."""

    def __init__(self) -> None:
        super().__init__(3.0, "inverse_gaussian")

    def compute_half_deviance(self, y: Array, eta: Array, ops: ArrayOps = NUMPY) -> Array:
        squared_ratio = compute_bounded_exp(2.0 * (ops.log(y) - eta), ops)
        ratio = compute_bounded_exp(ops.log(y) - eta, ops)
        return (squared_ratio - 2.0 * ratio + 1.0) / (2.0 * y)

    def log_likelihood(self, y: np.ndarray, mean: np.ndarray, weight: np.ndarray, dispersion: float) -> np.ndarray:
        scale = dispersion / weight
        return -0.5 * ((y - mean) ** 2 / (scale * y * mean**2) + np.log(2 * np.pi * scale * y**3))


class NegativeBinomial(Family):
    """The family for counts with variance mean + α mean².

    If `alpha` is None, it is 1 until `estimate_shape` replaces it.
    """

    range_rule = "must be zero or more"
    is_count = True
    has_fixed_dispersion = True

    def __init__(self, alpha: float | None = None) -> None:
        self.has_free_shape = alpha is None
        self.alpha = 1.0 if alpha is None else alpha
        self.name = "negative_binomial" if alpha is None else f"negative_binomial:{alpha!r}"

    def compute_half_deviance(self, y: Array, eta: Array, ops: ArrayOps = NUMPY) -> Array:
        log_ratio = ops.log(1.0 + self.alpha * y) - ops.softplus(eta + float(np.log(self.alpha)))
        return ops.xlogy(y, y) - y * eta - (y + 1.0 / self.alpha) * log_ratio

    def variance(self, mean: np.ndarray) -> np.ndarray:
        return mean + self.alpha * mean**2

    def is_in_range(self, y: np.ndarray) -> np.ndarray:
        return y >= 0

    def log_likelihood(self, y: np.ndarray, mean: np.ndarray, weight: np.ndarray, dispersion: float) -> np.ndarray:
        size = 1.0 / self.alpha
        log_coefficient = -special.betaln(size, y + 1) - np.log(y + size)
        scaled_mean = self.alpha * mean
        return weight * (log_coefficient + special.xlogy(y, scaled_mean) - (y + size) * np.log1p(scaled_mean))

    def estimate_shape(self, response: Response, eta: np.ndarray) -> Family:
        if not self.has_free_shape:
            return self
        mean = self.link.inverse(eta + response.offset)

        def compute_objective(log_alpha: float) -> float:
            candidate = NegativeBinomial(float(np.exp(log_alpha)))
            return -float(candidate.log_likelihood(response.y, mean, response.weight, 1.0).sum())

        log_alpha_bounds = (np.log(1e-6), np.log(1e4))
        result = optimize.minimize_scalar(compute_objective, bounds=log_alpha_bounds, options={"xatol": 1e-10})
        return NegativeBinomial(float(np.exp(result.x)))


class Gaussian(Family):
    """The family with constant variance and the identity link."""

    name = "gaussian"
    range_rule = "must be finite"
    link = Link()

    def compute_half_deviance(self, y: Array, eta: Array, ops: ArrayOps = NUMPY) -> Array:
        return 0.5 * (y - eta) ** 2

    def variance(self, mean: np.ndarray) -> np.ndarray:
        return np.ones_like(mean)

    def is_in_range(self, y: np.ndarray) -> np.ndarray:
        return np.isfinite(y)

    def log_likelihood(self, y: np.ndarray, mean: np.ndarray, weight: np.ndarray, dispersion: float) -> np.ndarray:
        # Use the maximum-likelihood variance, as least squares does, instead of Pearson's `dispersion`.
        variance = np.mean(weight * (y - mean) ** 2) / weight
        return -0.5 * ((y - mean) ** 2 / variance + np.log(2 * np.pi * variance))


class Binomial(Family):
    """The family for outcomes of 0 or 1, or for proportions with the number of trials as the weight."""

    name = "binomial"
    range_rule = "must lie between 0 and 1"
    link = LogitLink()
    has_fixed_dispersion = True

    def compute_half_deviance(self, y: Array, eta: Array, ops: ArrayOps = NUMPY) -> Array:
        return ops.xlogy(y, y) + ops.xlogy(1.0 - y, 1.0 - y) + ops.softplus(eta) - y * eta

    def variance(self, mean: np.ndarray) -> np.ndarray:
        return mean * (1.0 - mean)

    def is_in_range(self, y: np.ndarray) -> np.ndarray:
        return (y >= 0) & (y <= 1)

    def log_likelihood(self, y: np.ndarray, mean: np.ndarray, weight: np.ndarray, dispersion: float) -> np.ndarray:
        log_coefficient = -special.gammaln(y + 1) - special.gammaln(2 - y)
        return weight * (log_coefficient + special.xlogy(y, mean) + special.xlog1py(1 - y, -mean))
