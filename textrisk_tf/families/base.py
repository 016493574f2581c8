"""The base class of the exponential families, and the response data that its methods take."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
from scipy import optimize

from textrisk_tf.families.links import NUMPY, Array, ArrayOps, Link, LogLink

_SHIFT_MAX_ITER = 8
_SHIFT_TOL = 1e-4


class Bounds(NamedTuple):
    """The truncation and censoring of each claim.

    Attributes:
        deductible: The left truncation point, or 0 for none.
        limit: The policy limit, or inf for none.
        is_censored: Whether the recorded amount is only a lower bound.
    """

    deductible: Array
    limit: Array
    is_censored: Array

    def take(self, row_indices: np.ndarray) -> "Bounds":
        """Return the bounds of the selected rows."""
        return Bounds(*(field[row_indices] for field in self))


class Response(NamedTuple):
    """One target in the form in which it is fitted; see `Family.make_response`.

    Attributes:
        y: The outcomes, `[rows]` or `[rows, classes]`. Amounts are divided by exposure.
        offset: The offset of η. For counts it includes the log exposure.
        weight: The weight in the likelihood, or 0 for an excluded row. For amounts it includes the exposure.
        prior_weight: The weight without exposure.
        bounds: The deductibles, limits and censoring flags, if any.
    """

    y: np.ndarray
    offset: np.ndarray
    weight: np.ndarray
    prior_weight: np.ndarray
    bounds: Bounds | None = None

    def take(self, row_indices: np.ndarray) -> "Response":
        """Return the response of the selected rows."""
        return Response(
            self.y[row_indices],
            self.offset[row_indices],
            self.weight[row_indices],
            self.prior_weight[row_indices],
            None if self.bounds is None else self.bounds.take(row_indices),
        )


class Family(ABC):
    """An outcome distribution with its link function.

    In methods that take a `Response`, `eta` is the linear predictor η without the response's offset.

    Attributes:
        name: The name that `get_family` accepts, with any shape parameter after a colon.
        range_rule: The constraint on outcomes, worded for an error message.
        link: The link function.
        is_count: Whether outcomes are counts, for which exposure is an offset.
        has_fixed_dispersion: Whether the dispersion is 1 by definition.
        has_free_shape: Whether the family has a shape parameter whose value was not given.
        has_classes: Whether outcomes and η have a column for each class.
    """

    name: str
    range_rule: str
    link: Link = LogLink()
    is_count = False
    has_fixed_dispersion = False
    has_free_shape = False
    has_classes = False

    @abstractmethod
    def compute_half_deviance(self, y: Array, eta: Array, ops: ArrayOps = NUMPY) -> Array:
        """Return each row's negative log-likelihood at `eta`, minus that of the saturated model."""

    @abstractmethod
    def variance(self, mean: np.ndarray) -> np.ndarray:
        """Return the variance function at `mean`."""

    @abstractmethod
    def is_in_range(self, y: np.ndarray) -> np.ndarray:
        """Return a mask of the outcomes that lie in the family's support."""

    @abstractmethod
    def log_likelihood(self, y: np.ndarray, mean: np.ndarray, weight: np.ndarray, dispersion: float) -> np.ndarray:
        """Return each row's log-likelihood, with weights as precisions."""

    def __repr__(self) -> str:
        return f"get_family({self.name!r})"

    @property
    def takes_exposure(self) -> bool:
        """Whether the mean is proportional to exposure."""
        return self.link.name == "log"

    @property
    def is_amount(self) -> bool:
        """Whether outcomes are non-negative amounts, as opposed to counts."""
        return self.link.name == "log" and not self.is_count

    @property
    def is_additive(self) -> bool:
        """Whether effects add to the mean. Otherwise they multiply the mean or its odds."""
        return not self.link.boundary_means

    @property
    def is_bounded(self) -> bool:
        """Whether outcomes lie between 0 and 1."""
        return len(self.link.boundary_means) == 2

    def is_on_boundary(self, y: np.ndarray) -> np.ndarray:
        """Return a mask of the outcomes that are not the mean of any finite η."""
        return np.isin(y, self.link.boundary_means)

    def has_no_finite_fit(self, response: Response) -> np.ndarray:
        """Return a mask of the rows whose individual likelihood has no maximum at a finite η."""
        return self.is_on_boundary(response.y)

    def is_collapsed(self, response: Response, eta: Array, null_eta: Array) -> np.ndarray:
        """Return a mask of the truncated rows that pull η toward minus infinity. `null_eta` is the null model's."""
        return np.zeros(len(response.y), bool)

    def needs_balance_shift(self, response: Response) -> bool:
        """Return whether even an unpenalized fit needs a balance shift, because its totals depend on the shape."""
        return response.bounds is not None

    def is_uninformative(self, response: Response) -> bool:
        """Return whether all rows with a positive weight have the same outcome, and no finite η fits it."""
        has_weight = response.weight > 0
        if not self.has_no_finite_fit(response)[has_weight].all():
            return False
        return not np.ptp(response.y[has_weight], axis=0).any()

    def needs_shape_estimate(self, response: Response) -> bool:
        """Return whether fitting `response` involves a shape parameter that has not been estimated yet."""
        return self.has_free_shape

    def estimate_shape(self, response: Response, eta: np.ndarray) -> "Family":
        """Return this family with its free shape parameter, if any, estimated at `eta`."""
        return self

    def make_response(
        self,
        y: np.ndarray,
        weight: np.ndarray | None = None,
        exposure: np.ndarray | None = None,
        offset: np.ndarray | None = None,
        bounds: Bounds | None = None,
    ) -> Response:
        """Return a response with exposure in the offset for counts, and in the outcome and weight for amounts.

        A row with a NaN outcome or without exposure gets weight 0.
        """
        exposure = np.ones(len(y)) if exposure is None else exposure
        offset = np.zeros(len(y)) if offset is None else offset
        is_included = ~np.isnan(y) & (exposure > 0)
        weight = np.where(is_included, 1.0 if weight is None else weight, 0.0)
        y = np.where(is_included, y, 1.0)
        exposure = np.where(is_included, exposure, 1.0)
        if self.is_count:
            return Response(y, offset + np.log(exposure), weight, weight)
        return Response(y / exposure, offset, weight * exposure, weight, bounds)

    def compute_eta_from_mean(self, mean: np.ndarray, exposure: np.ndarray) -> np.ndarray:
        """Return η plus the user's offset, given a `mean` that includes `exposure`."""
        has_exposure = exposure > 0
        return self.link.link(np.where(has_exposure, mean, 1.0) / np.where(has_exposure, exposure, 1.0))

    def compute_effect(self, mean: Array, reference: Array) -> Array:
        """Return the log ratio of `mean` to `reference`, or their difference under the identity link."""
        if self.link.name == "identity":
            return mean - reference
        return LogLink().link(mean) - LogLink().link(reference)

    def as_multiplier(self, effect: Array) -> Array:
        """Convert an effect to a multiplier. Under the identity link it remains a difference."""
        with np.errstate(over="ignore"):
            return effect if self.link.name == "identity" else np.exp(effect)

    def compute_loss(self, y: Array, eta: Array, bounds: Bounds | None, ops: ArrayOps = NUMPY) -> Array:
        """Return each row's half deviance, adjusted for any truncation and censoring."""
        return self.compute_half_deviance(y, eta, ops)

    def compute_total_log_likelihood(self, response: Response, eta: Array, dispersion: float) -> float:
        """Return the sum of the rows' log-likelihoods."""
        mean = self.link.inverse(eta + response.offset)
        return float(self.log_likelihood(response.y, mean, response.weight, dispersion).sum())

    def compute_deviances(self, response: Response, eta: Array) -> np.ndarray:
        """Return each row's weighted deviance."""
        loss = self.compute_loss(response.y, eta + response.offset, response.bounds)
        return 2.0 * response.weight * (loss if response.bounds else np.maximum(loss, 0.0))

    def mean_deviance(self, response: Response, eta: Array) -> float:
        """Return the total deviance divided by the total prior weight."""
        return float(self.compute_deviances(response, eta).sum() / response.prior_weight.sum())

    def compute_score_and_information(self, response: Response, eta: Array) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's derivative of the log-likelihood with respect to η, and its Fisher information."""
        mean = self.link.inverse(eta + response.offset)
        mean_derivative = self.link.inverse_derivative(mean)
        factor = response.weight * mean_derivative / np.maximum(self.variance(mean), 1e-300)
        return factor * (response.y - mean), factor * mean_derivative

    def compute_class_coupling(self, response: Response, eta: Array) -> np.ndarray | None:
        """Return a vector c per row such that the off-diagonal information is −c cᵀ, or None if η is a scalar."""
        return None

    def compute_gradient_and_hessian(self, response: Response, eta: Array) -> tuple[np.ndarray, np.ndarray]:
        """Return the first and second derivatives of each row's half deviance with respect to η, for boosting."""
        score, information = self.compute_score_and_information(response, eta)
        return -score, information

    def compute_optimal_shift(self, response: Response, eta: Array = 0.0) -> float:
        """Return the shift of η that minimizes the deviance. Under a canonical link it equals the balance shift."""
        return self._refine_shift(response, eta, self.compute_balance_shift(response, eta), _SHIFT_MAX_ITER)

    def _refine_shift(self, response: Response, eta: Array, shift: float, max_iter: int) -> float:
        """Return `shift` after Fisher scoring steps, each clipped to [−1, 1]."""
        for _ in range(max_iter):
            score, information = self.compute_score_and_information(response, eta + shift)
            step = float(np.clip(score.sum() / max(information.sum(), 1e-300), -1, 1))
            shift += step
            if abs(step) < _SHIFT_TOL:
                break
        return shift

    def compute_reference_shift(self, response: Response, eta: Array = 0.0) -> float:
        """Return the shift of η at which candidate models are compared and solvers start."""
        return self.compute_balance_shift(response, eta)

    def compute_pearson_chi2(self, response: Response, eta: Array) -> float:
        """Return Pearson's χ² statistic."""
        mean = self.link.inverse(eta + response.offset)
        return float(np.sum(response.weight * (response.y - mean) ** 2 / np.maximum(self.variance(mean), 1e-300)))

    def compute_eta_scale(self, response: Response) -> float:
        """Return the natural unit of η: the outcomes' standard deviation under the identity link, and otherwise 1."""
        if not self.is_additive:
            return 1.0
        chi2 = self.compute_pearson_chi2(response, self.compute_balance_shift(response))
        return float(np.sqrt(chi2 / response.weight.sum())) or 1.0

    def compute_actual_and_expected(self, response: Response, eta: Array) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's outcome and its expected value, both subject to the same deductible and limit."""
        return response.y, self.link.inverse(eta + response.offset)

    def compute_totals(self, response: Response, eta: Array) -> tuple[float, float]:
        """Return the weighted actual and expected totals."""
        actual, expected = self.compute_actual_and_expected(response, eta)
        return float(response.weight @ actual), float(response.weight @ expected)

    def compute_balance_shift(self, response: Response, eta: Array = 0.0) -> float:
        """Return the shift of η that makes the weighted actual and expected totals equal."""
        actual, expected = self.compute_totals(response, eta)
        if self.link.name == "log":
            return float(np.log(max(actual, 1e-300) / expected))
        if self.link.name == "identity":
            return (actual - expected) / float(response.weight.sum())

        def compute_imbalance(shift: float) -> float:
            return self.compute_totals(response, eta + shift)[1] - actual

        # In float64 the sigmoid is exactly 0 or 1 beyond ±750, so this interval brackets the root.
        max_shift = float(np.abs(eta + response.offset).max()) + 750.0
        return float(optimize.brentq(compute_imbalance, -max_shift, max_shift))
