"""Estimation of a term's effect from the outcomes, conditional on the rest of the model."""

from typing import NamedTuple

import numpy as np
from scipy import optimize, sparse, stats

from textrisk_tf.families import Family, Response
from textrisk_tf.solvers.unpenalized import fit_unpenalized

_MIN_ROWS_WITHOUT_TERM = 5
# On a log or logit scale, a shift this large is effectively infinite.
_MAX_SHIFT = 20.0
_EPSILON = 1e-300


class TermEffect(NamedTuple):
    """A term's estimated effect on η, its confidence interval, and the p-value of no effect."""

    estimate: float = np.nan
    low: float = -np.inf
    high: float = np.inf
    p_value: float = 1.0


class OutcomeTest:
    """Quasi-likelihood ratio tests of terms against one target's outcomes.

    The text's contribution to η is first recalibrated to the outcomes. Otherwise an overfitted model's errors on other
    words would be attributed to each term. In-sample, recalibration cannot detect those errors, so the text's
    contribution is dropped.

    Args:
        family: The target's family.
        response: The target's outcomes.
        eta: The model's η.
        text_eta: The text's contribution to `eta`.
        source_ids: Each row's group or unique text, within which errors may be correlated.
        is_in_sample: Whether the model was fitted on these rows.
    """

    def __init__(
        self,
        family: Family,
        response: Response,
        eta: np.ndarray,
        text_eta: np.ndarray,
        source_ids: np.ndarray,
        is_in_sample: bool,
    ) -> None:
        self.family = family
        self.response = response
        self.source_ids = source_ids
        centered_text_eta = text_eta - text_eta.mean()
        design = sparse.csr_array(np.column_stack([np.ones(len(eta)), centered_text_eta * (not is_in_sample)]))
        intercept = self.slope = 0.0
        is_informative = not family.is_uninformative(response)
        if is_informative:
            offset_response = response._replace(offset=response.offset + eta - centered_text_eta)
            intercept, self.slope = fit_unpenalized(design, family, offset_response).coefficients
        self.eta = eta - centered_text_eta + intercept + self.slope * centered_text_eta
        self.score, self.information = family.compute_score_and_information(response, self.eta)
        self.information *= is_informative
        self.dispersion = self.score @ self.score / max(self.information.sum(), _EPSILON)
        self.source_scores = np.bincount(source_ids, self.score)

    def estimate_effect(self, row_indices: np.ndarray, model_effect: float, alpha: float) -> TermEffect:
        """Estimate the effect of the term in `row_indices`, with a 1 − `alpha` interval.

        `model_effect` is the shift in η that the model attributes to the term.
        """
        has_weight = self.response.weight > 0
        row_indices = row_indices[has_weight[row_indices]]
        term_information = self.information[row_indices].sum()
        other_information = self.information.sum() - term_information
        if (
            has_weight.sum() - len(row_indices) < _MIN_ROWS_WITHOUT_TERM
            or min(term_information, other_information) <= 0
        ):
            return TermEffect()
        # With and without the term, use the larger of the model-based variance and the cluster-robust variance.
        term_scores = np.bincount(self.source_ids[row_indices], self.score[row_indices], len(self.source_scores))
        subsets = (term_information, term_scores), (other_information, self.source_scores - term_scores)
        variance = _EPSILON + sum(
            max(self.dispersion / information, scores @ scores / information**2) for information, scores in subsets
        )
        response = self.response.take(row_indices)
        baseline_shift = (self.score.sum() - term_scores.sum()) / other_information
        eta_without_term = self.eta[row_indices] - self.slope * model_effect + baseline_shift

        def compute_objective(shift: float) -> float:
            return self.family.compute_deviances(response, eta_without_term + shift).sum() / (
                variance * term_information
            )

        max_shift = _MAX_SHIFT
        if self.family.is_additive:
            max_residual = np.abs(response.y - response.offset - eta_without_term).max()
            max_shift = 2 * max_residual + _MAX_SHIFT * np.sqrt(variance)
        optimum = optimize.minimize_scalar(
            compute_objective, bounds=(-max_shift, max_shift), options={"xatol": 1e-6 * max_shift}
        )
        critical_value = optimum.fun + stats.chi2.isf(alpha, 1)

        def find_interval_bound(search_limit: float) -> float:
            if compute_objective(search_limit) > critical_value:
                return optimize.brentq(lambda shift: compute_objective(shift) - critical_value, optimum.x, search_limit)
            return search_limit * np.inf

        estimate = optimum.x if abs(optimum.x) < 0.9 * max_shift else optimum.x * np.inf
        p_value = float(stats.chi2.sf(compute_objective(0.0) - optimum.fun, 1))
        return TermEffect(estimate, find_interval_bound(-max_shift), find_interval_bound(max_shift), p_value)
