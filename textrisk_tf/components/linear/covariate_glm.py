"""One outcome's GLM on the covariates, with optional penalty, credibility and monotone constraints."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from textrisk_tf.components.linear.credibility import estimate_ridge_strengths
from textrisk_tf.dataset.covariate_design import CovariateDesign
from textrisk_tf.dataset.training_data import Dataset
from textrisk_tf.families import Family, Response
from textrisk_tf.solvers.irls import GLMProblem, warn_unconverged
from textrisk_tf.solvers.unpenalized import fit_unpenalized

_MAX_COLUMNS_FOR_EXACT_SOLVE = 400
_TOL = 1e-8
_MAX_ACTIVE_SET_ITER = 50
_NEGLIGIBLE_STRENGTH = 1e-6


class Solution(NamedTuple):
    """A fitted `CovariateGLM`. Each array has one entry for each design column.

    Attributes:
        coefficients: The fitted coefficients.
        family: The family, with any estimated shape parameter.
        is_estimated: Whether the column is free and identifiable. None for a penalized fit.
        is_separated: Whether its maximum-likelihood estimate is infinite. None for a penalized fit.
        is_constrained: Whether a monotone constraint fixes its coefficient at zero.
    """

    coefficients: np.ndarray
    family: Family
    is_estimated: np.ndarray | None = None
    is_separated: np.ndarray | None = None
    is_constrained: np.ndarray | None = None


@dataclass
class CovariateGLM:
    """The GLM of one outcome on the covariates.

    Attributes:
        dataset: The training data.
        outcome_index: The outcome's index in `dataset.families`.
        penalty: scikit-learn's `alpha`, or None for empirical Bayes. High-cardinality columns always get credibility.
    """

    dataset: Dataset
    outcome_index: int
    penalty: float | None = None

    @property
    def family(self) -> Family:
        """The outcome's family."""
        return self.dataset.families[self.outcome_index]

    @property
    def response(self) -> Response:
        """The outcome's response for all rows."""
        return self.dataset.responses[self.outcome_index]

    @property
    def design(self) -> CovariateDesign:
        """The covariates' design for all rows."""
        return self.dataset.features.design

    @property
    def column_mask(self) -> np.ndarray:
        """The fitted design columns. Empirical Bayes shrinks all levels toward their mean, so it needs no base."""
        return np.ones(self.design.column_count, bool) if self.penalty is None else ~self.design.redundant_mask

    @property
    def ridge_strengths(self) -> np.ndarray:
        """Each design column's ridge strength by empirical Bayes, in rows of information."""
        if self.penalty is not None and not self.design.credibility_mask.any():
            return np.zeros(self.design.column_count)
        return self.dataset.features.get_or_compute(
            ("ridge_strengths", self.outcome_index, self.family.name),
            lambda: estimate_ridge_strengths(self.design, self.family, self.response, self.dataset.splits),
        )

    def resolve_row_indices(self, row_indices: np.ndarray) -> np.ndarray:
        """Return `row_indices`, or the indices of all fitted rows if none of those rows has an outcome."""
        return row_indices if self.response.weight[row_indices].any() else self.dataset.splits.fit_indices

    def compute_penalties(self, problem: GLMProblem) -> np.ndarray:
        """Return each design column's ridge penalty on the scale of `problem`."""
        penalties = problem.make_ridge_penalty(self.ridge_strengths)
        if self.penalty is not None:
            fixed_penalties = np.where(self.design.trend_mask, 0.0, self.penalty)
            penalties[1:] = np.where(self.design.credibility_mask, penalties, fixed_penalties)[1:]
        return penalties

    def solve(self, row_indices: np.ndarray, offset: np.ndarray | None = None) -> Solution:
        """Fit the GLM on `row_indices`. `offset` is the other components' η for all rows."""
        design = self.design
        row_indices = self.resolve_row_indices(row_indices)
        total_offset = self.response.offset + (0.0 if offset is None else offset)
        response = self.response._replace(offset=total_offset).take(row_indices)
        matrix = design.matrix[row_indices]
        is_active = self.column_mask
        coefficients = np.zeros(design.column_count)

        is_unpenalized = self.penalty == 0 and offset is None
        if not is_unpenalized or design.credibility_mask.any() or design.signs.any():
            coefficients, is_active = self._solve_penalized(matrix, response)
        solution = Solution(coefficients, self.family, is_constrained=self.column_mask & ~is_active)
        if is_unpenalized:
            # Levels with credibility keep their penalized estimates, as an offset.
            is_free = is_active & ~design.credibility_mask
            credibility_eta = matrix @ (coefficients * design.credibility_mask)
            fit = fit_unpenalized(
                matrix[:, is_free], self.family, response._replace(offset=response.offset + credibility_eta)
            )
            is_estimated, is_separated = np.zeros((2, design.column_count), bool)
            coefficients[is_free] = fit.coefficients
            is_estimated[is_free] = fit.is_identifiable
            is_separated[is_free] = fit.is_separated
            solution = solution._replace(family=fit.family, is_estimated=is_estimated, is_separated=is_separated)
        self._impute_absent_levels(coefficients, matrix, response)
        return solution

    def make_solution(self, fitted_coefficients: np.ndarray) -> Solution:
        """Return a solution from externally fitted coefficients of the columns in `column_mask`."""
        row_indices = self.dataset.splits.fit_indices
        coefficients = np.zeros(self.design.column_count)
        coefficients[self.column_mask] = fitted_coefficients
        self._impute_absent_levels(coefficients, self.design.matrix[row_indices], self.response.take(row_indices))
        return Solution(coefficients, self.family, is_constrained=np.zeros(len(coefficients), bool))

    def _solve_penalized(self, matrix: np.ndarray, response: Response) -> tuple[np.ndarray, np.ndarray]:
        """Return the coefficients, and the mask of the columns that no monotone constraint fixes at zero.

        The sign constraints are enforced by an active-set method.
        """
        full_problem = GLMProblem(matrix, self.family, response)
        signs = self.design.signs
        penalties = self.compute_penalties(full_problem)
        min_penalties = full_problem.make_ridge_penalty(np.full(len(penalties), _NEGLIGIBLE_STRENGTH))
        penalties = np.maximum(penalties, min_penalties * (not self.penalty))
        is_active = self.column_mask
        coefficients = full_problem.null_coefficients.copy()
        for _ in range(_MAX_ACTIVE_SET_ITER):
            problem = full_problem if is_active.all() else GLMProblem(matrix[:, is_active], self.family, response)
            start = coefficients[is_active]
            exact = is_active.sum() <= _MAX_COLUMNS_FOR_EXACT_SOLVE
            coefficients = np.zeros_like(coefficients)
            coefficients[is_active] = problem.solve(penalties[is_active], start, exact, _TOL)
            if not signs.any():
                return coefficients, is_active
            has_wrong_sign = signs * coefficients < 0
            if has_wrong_sign.any():
                is_active = is_active & ~has_wrong_sign
                continue
            eta = matrix @ coefficients
            score, information = self.family.compute_score_and_information(full_problem.response, eta)
            feasible_gradient = np.where(is_active, 0.0, signs * (matrix.T @ score))
            threshold = _TOL * information.sum() * self.family.compute_pearson_chi2(full_problem.response, eta)
            if feasible_gradient.max() ** 2 <= threshold:
                return coefficients, is_active
            is_active = is_active | (feasible_gradient == feasible_gradient.max())
        warn_unconverged("The search for monotone effects", _MAX_ACTIVE_SET_ITER)
        return np.where(signs * coefficients < 0, 0.0, coefficients), is_active

    def _impute_absent_levels(self, coefficients: np.ndarray, matrix: np.ndarray, response: Response) -> None:
        """Set the coefficient of each level without rows, in place, to the constant that keeps the expected total."""
        eta = matrix @ coefficients
        is_absent = matrix.T @ response.weight == 0
        expected_response = response._replace(y=self.family.link.inverse(eta + response.offset), bounds=None)
        for column in self.dataset.schema.categorical:
            is_level = self.design.make_mask(self.design.blocks[column.name])
            if (is_level & is_absent).any():
                eta_without_column = eta - matrix[:, is_level] @ coefficients[is_level]
                shift = self.family.compute_balance_shift(expected_response, eta_without_column)
                coefficients[is_level & is_absent] = shift
