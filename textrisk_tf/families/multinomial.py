"""The multinomial family, for classification."""

import numpy as np
from scipy import special

from textrisk_tf.families.base import Bounds, Family, Response
from textrisk_tf.families.exponential_families import Binomial
from textrisk_tf.families.links import NUMPY, Array, ArrayOps, SoftmaxLink

# The pseudocount of a class that is absent from the rows, which keeps its intercept finite.
_ABSENT_CLASS_PSEUDOCOUNT = 0.2
_BALANCE_MAX_ITER = 50
_BALANCE_TOL = 1e-6


class Multinomial(Family):
    """The family for one of several classes. Outcomes are one-hot, and both they and η are `[rows, classes]`."""

    name = "multinomial"
    range_rule = "must be a class"
    link = SoftmaxLink()
    has_fixed_dispersion = True
    has_classes = True

    def compute_half_deviance(self, y: Array, eta: Array, ops: ArrayOps = NUMPY) -> Array:
        """Return each row's log loss."""
        return -ops.sum(y * ops.log_softmax(eta), -1)

    def variance(self, mean: np.ndarray) -> np.ndarray:
        return mean * (1.0 - mean)

    def is_in_range(self, y: np.ndarray) -> np.ndarray:
        return (y == 0) | (y == 1)

    def log_likelihood(self, y: np.ndarray, mean: np.ndarray, weight: np.ndarray, dispersion: float) -> np.ndarray:
        return weight * special.xlogy(y, mean).sum(axis=1)

    def make_response(
        self,
        y: np.ndarray,
        weight: np.ndarray | None = None,
        exposure: np.ndarray | None = None,
        offset: np.ndarray | None = None,
        bounds: Bounds | None = None,
    ) -> Response:
        """Return a response in which rows with a missing or unknown label have weight 0."""
        is_labeled = y.sum(axis=1) == 1
        weight = np.where(is_labeled, 1.0 if weight is None else weight, 0.0)
        y = np.where(is_labeled[:, None], y, 1 / y.shape[1])
        return Response(y, np.broadcast_to(0.0, y.shape), weight, weight)

    def has_no_finite_fit(self, response: Response) -> np.ndarray:
        return np.ones(len(response.y), bool)

    def compute_score_and_information(self, response: Response, eta: Array) -> tuple[np.ndarray, np.ndarray]:
        """Return the score and the diagonal of each row's information; `compute_class_coupling` gives the rest."""
        mean = self.link.inverse(eta + response.offset)
        weight = response.weight[:, None]
        return weight * (response.y - mean), weight * self.variance(mean)

    def compute_class_coupling(self, response: Response, eta: Array) -> np.ndarray:
        return np.sqrt(response.weight)[:, None] * self.link.inverse(eta + response.offset)

    def compute_pearson_chi2(self, response: Response, eta: Array) -> float:
        """Return the statistic's expected value for one class, since rare classes make the observed one too noisy."""
        return float(response.weight.sum())

    def compute_balance_shift(self, response: Response, eta: Array = 0.0) -> Array:
        """Return a shift for each class, found by Newton's method."""
        weight = response.weight / response.weight.sum()
        actual = np.maximum(weight @ response.y, _ABSENT_CLASS_PSEUDOCOUNT / np.count_nonzero(weight))
        actual = actual / actual.sum()
        eta = eta + response.offset
        shift = np.log(actual / (weight @ self.link.inverse(eta) + 1e-300))
        for _ in range(_BALANCE_MAX_ITER):
            mean = self.link.inverse(eta + shift)
            expected = weight @ mean
            if np.abs(expected / actual - 1).max() < _BALANCE_TOL:
                break
            hessian = np.diag(expected + 1e-6 * actual) - (mean.T * weight) @ mean
            step = np.linalg.solve(hessian, actual - expected)
            shift += np.clip(step - actual @ step, -1, 1)
        return shift - shift.mean()

    def compute_optimal_shift(self, response: Response, eta: Array = 0.0) -> Array:
        return self.compute_balance_shift(response, eta)

    def make_one_vs_rest(self, response: Response, eta: np.ndarray, class_index: int) -> tuple[Family, Response]:
        """Return the binomial family and response for one class, with its log odds under `eta` as the offset."""
        other_classes_eta = special.logsumexp(np.delete(eta, class_index, axis=1), axis=1)
        log_odds = eta[:, class_index] - other_classes_eta
        return Binomial(), response._replace(y=response.y[:, class_index], offset=log_odds)
