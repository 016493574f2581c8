"""Families for claim severity, with left truncation by deductibles and right censoring by limits.

A loss below its deductible is never reported, so each row's likelihood is divided by P(loss > deductible). A censored
loss contributes P(loss > recorded amount). See Klugman, Panjer and Willmot, Loss Models. Without `Response.bounds`,
these families behave like any other.
"""

from abc import abstractmethod

import numpy as np
from scipy import optimize

from textrisk_tf.families.base import Bounds, Family, Response
from textrisk_tf.families.links import NUMPY, Array, ArrayOps
from textrisk_tf.families.outcome_distributions import Distribution, Scaled

# The lower bound on a row's curvature, as a fraction of its absolute score.
_MIN_RELATIVE_CURVATURE = 1e-2
_DISPERSION_BOUNDS = (1e-4, 20.0)
_MAX_ROWS_FOR_DISPERSION = 50_000
_MAX_BRACKET_STEP = 8.0
_SHIFT_MAX_ITER = 30
# The density of a loss at its deductible, over P(loss > deductible), is unbounded as η falls. This floor on that
# probability gives every learner a finite optimum, and leaves the likelihood of ordinary rows unchanged.
_MIN_REPORTING_PROBABILITY = 1e-10
# A fit has collapsed in a row whose P(loss > deductible) is below this fraction of the null model's.
_COLLAPSED_PROBABILITY_RATIO = 1e-5


class Severity(Family):
    """A scale family, defined by the distribution of T = log(Y / λ). Under bounds, weights are frequency weights."""

    dispersion: float

    @abstractmethod
    def with_dispersion(self, dispersion: float) -> "Severity":
        """Return a family of the same class with the given `dispersion`."""

    @abstractmethod
    def get_unit_distribution(self) -> Distribution:
        """Return the distribution of Y / λ, which has mean 1."""

    @abstractmethod
    def compute_log_survival(self, t: Array, ops: ArrayOps = NUMPY) -> Array:
        """Return log P(T > t)."""

    @abstractmethod
    def compute_log_peak_density(self) -> float:
        """Return the log density of T at its mode."""

    @abstractmethod
    def compute_density_derivatives(self, t: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the first and second derivatives of the negative log density of T."""

    def needs_shape_estimate(self, response: Response) -> bool:
        return self.has_free_shape or (response.bounds is not None and ":" not in self.name)

    def _compute_log_density(self, t: np.ndarray) -> np.ndarray:
        return self.compute_log_peak_density() - self.compute_half_deviance(1.0, -t) / self.dispersion

    def _compute_log_reporting_probability(self, t: Array, ops: ArrayOps = NUMPY) -> Array:
        """Return log P(T > t) at a deductible, with a smooth floor."""
        survival = ops.exp(self.compute_log_survival(t, ops))
        return ops.log(_MIN_REPORTING_PROBABILITY + (1 - _MIN_REPORTING_PROBABILITY) * survival)

    def compute_loss(self, y: Array, eta: Array, bounds: Bounds | None, ops: ArrayOps = NUMPY) -> Array:
        if bounds is None:
            return self.compute_half_deviance(y, eta, ops)
        is_truncated = bounds.deductible > 0
        is_uncensored = ops.where(bounds.is_censored, 0.0 * y, 1.0 + 0.0 * y)
        log_y = ops.log(y)
        log_deductible = ops.log(ops.where(is_truncated, bounds.deductible, y))

        # Just above a deductible, the truncated density can exceed the untruncated peak. Adding an approximation of
        # that excess, which does not depend on η, keeps the minimum of the loss near zero.
        gap = np.e * np.exp(self.compute_log_peak_density()) * (log_y - log_deductible + 0.01)
        saturated_term = ops.apply_where(is_truncated, lambda gap: ops.log(1.0 + 1.0 / gap), gap) * is_uncensored
        truncation_term = ops.apply_where(
            is_truncated, lambda t: self._compute_log_reporting_probability(t, ops), log_deductible - eta
        )
        censoring_term = ops.apply_where(bounds.is_censored, lambda t: self.compute_log_survival(t, ops), log_y - eta)
        adjustment = truncation_term - censoring_term + saturated_term
        return is_uncensored * self.compute_half_deviance(y, eta, ops) + self.dispersion * adjustment

    def compute_score_and_information(self, response: Response, eta: Array) -> tuple[np.ndarray, np.ndarray]:
        """Use the observed information, since the expected one would need a model of the censoring."""
        eta = eta + response.offset
        bounds = response.bounds
        score, curvature = self.compute_density_derivatives(np.log(response.y) - eta)
        if bounds is not None:
            is_censored = bounds.is_censored
            t = np.log(response.y[is_censored]) - eta[is_censored]
            score[is_censored], curvature[is_censored] = self._compute_hazard(t, self.compute_log_survival(t))

            is_truncated = bounds.deductible > 0
            t = np.log(bounds.deductible[is_truncated]) - eta[is_truncated]
            hazard, hazard_derivative = self._compute_hazard(t, self._compute_log_reporting_probability(t))
            score[is_truncated] -= hazard
            curvature[is_truncated] -= hazard_derivative
        weight = response.weight * self.dispersion
        return weight * score, weight * np.maximum(curvature, _MIN_RELATIVE_CURVATURE * np.abs(score))

    def _compute_hazard(self, t: np.ndarray, log_survival: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the hazard rate of T at `t`, and its derivative."""
        hazard = np.exp(self._compute_log_density(t) - log_survival)
        return hazard, hazard * (hazard - self.compute_density_derivatives(t)[0])

    def has_no_finite_fit(self, response: Response) -> np.ndarray:
        return np.zeros(len(response.y), bool) if response.bounds is None else response.bounds.is_censored

    def is_collapsed(self, response: Response, eta: Array, null_eta: Array) -> np.ndarray:
        if response.bounds is None:
            return super().is_collapsed(response, eta, null_eta)
        deductible = response.bounds.deductible
        is_truncated = deductible > 0
        log_deductible = np.log(np.where(is_truncated, deductible, 1.0)) - response.offset
        log_survival = self.compute_log_survival(log_deductible - eta)
        log_ratio = log_survival - self.compute_log_survival(log_deductible - null_eta)
        equals_deductible = (response.y <= deductible) & ~response.bounds.is_censored
        return equals_deductible | (is_truncated & (log_ratio < np.log(_COLLAPSED_PROBABILITY_RATIO)))

    def compute_pearson_chi2(self, response: Response, eta: Array) -> float:
        if response.bounds is None:
            return super().compute_pearson_chi2(response, eta)
        return self.dispersion * float(response.weight.sum())

    def compute_total_log_likelihood(self, response: Response, eta: Array, dispersion: float) -> float:
        log_y = np.log(response.y)
        bounds = response.bounds
        eta = eta + response.offset
        log_likelihoods = self._compute_log_density(log_y - eta) - log_y
        if bounds is not None:
            log_likelihoods[bounds.is_censored] = self.compute_log_survival((log_y - eta)[bounds.is_censored])
            is_truncated = bounds.deductible > 0
            t = np.log(bounds.deductible[is_truncated]) - eta[is_truncated]
            log_likelihoods[is_truncated] -= self._compute_log_reporting_probability(t)
        return float(response.weight @ log_likelihoods)

    def estimate_shape(self, response: Response, eta: np.ndarray) -> Family:
        """Estimate the dispersion jointly with a shift of η, since truncation makes the two strongly correlated."""
        if not self.needs_shape_estimate(response):
            return self
        row_indices = np.flatnonzero(response.weight > 0)
        row_indices = row_indices[:: len(row_indices) // _MAX_ROWS_FOR_DISPERSION + 1]
        response = response.take(row_indices)
        eta = eta[row_indices]

        def compute_objective(log_dispersion: float) -> float:
            family = self.with_dispersion(float(np.exp(log_dispersion)))
            shifted_eta = eta + family.compute_optimal_shift(response, eta)
            return -family.compute_total_log_likelihood(response, shifted_eta, family.dispersion)

        result = optimize.minimize_scalar(compute_objective, bounds=np.log(_DISPERSION_BOUNDS), options={"xatol": 1e-7})
        return self.with_dispersion(float(f"{np.exp(result.x):.6g}"))

    def compute_optimal_shift(self, response: Response, eta: Array = 0.0) -> float:
        if response.bounds is None:
            return super().compute_optimal_shift(response, eta)
        residuals = (np.log(response.y) - eta - response.offset)[response.weight > 0]
        initial_shift = float(np.median(residuals)) + min(self.dispersion / 3, 1.0) if len(residuals) else 0.0
        return self._refine_shift(response, eta, initial_shift, _SHIFT_MAX_ITER)

    def compute_reference_shift(self, response: Response, eta: Array = 0.0) -> float:
        if response.bounds is None:
            return super().compute_reference_shift(response, eta)
        return self.compute_optimal_shift(response, eta)

    def compute_limited_mean(self, mean: np.ndarray, floor: np.ndarray, limit: np.ndarray) -> np.ndarray:
        """Return E[min(Y, limit) | Y > floor], where E[Y] is `mean`."""
        return floor + Scaled(self.get_unit_distribution(), mean).compute_expected_payment(floor, limit)

    def compute_actual_and_expected(self, response: Response, eta: Array) -> tuple[np.ndarray, np.ndarray]:
        """Replace the amount of an open claim, which is censored below its limit, by its conditional mean."""
        y, mean = super().compute_actual_and_expected(response, eta)
        bounds = response.bounds
        if bounds is None:
            return y, mean
        y = y.copy()
        is_open = bounds.is_censored & (y < bounds.limit)
        y[is_open] = self.compute_limited_mean(mean[is_open], y[is_open], bounds.limit[is_open])
        return y, self.compute_limited_mean(mean, bounds.deductible, bounds.limit)

    def compute_balance_shift(self, response: Response, eta: Array = 0.0) -> float:
        """Under bounds, return the shift that makes the insurer's actual and expected payments equal."""
        if response.bounds is None:
            return super().compute_balance_shift(response, eta)
        initial_shift = self.compute_optimal_shift(response, eta)

        def compute_imbalance(shift: float) -> float:
            actual, expected = self.compute_totals(response, eta + shift)
            return actual - expected

        # Widen the bracket until the imbalance changes sign.
        step = 0.1 * np.sign(compute_imbalance(initial_shift))
        bracket_start = initial_shift
        while 0 < abs(step) < _MAX_BRACKET_STEP:
            bracket_end = initial_shift + step
            if compute_imbalance(bracket_end) * step < 0:
                return float(optimize.brentq(compute_imbalance, bracket_start, bracket_end, xtol=1e-7))
            bracket_start = bracket_end
            step = 4 * step
        return initial_shift
