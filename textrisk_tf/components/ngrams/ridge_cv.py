"""The n-grams' ridge GLM, averaged over the penalties that cross-validate best."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from textrisk_tf.batching import map_in_threads
from textrisk_tf.components.linear.covariate_glm import CovariateGLM
from textrisk_tf.ensemble.hyperparameters import RIDGE
from textrisk_tf.ensemble.selection import BootstrapSelection
from textrisk_tf.solvers.irls import GLMProblem

# A tighter tolerance takes twice as long, and changes the validation deviance in its fourth digit.
_TOL = 2e-3
_EPSILON = 1e-300


class TextRidge:
    """One outcome's ridge GLM on the rows `row_indices` of a design whose first columns are the covariates.

    The other columns have been multiplied by `prior_scales`, `[terms]`.
    """

    def __init__(
        self, glm: CovariateGLM, design: sparse.csr_array, prior_scales: np.ndarray, row_indices: np.ndarray
    ) -> None:
        self.row_indices = glm.resolve_row_indices(row_indices)
        self.design = design
        self.family = glm.family
        self.response = glm.response.take(self.row_indices)
        self.prior_scales = prior_scales
        self.covariate_strengths = glm.ridge_strengths
        self.covariate_count = len(self.covariate_strengths)
        self.covariate_problem = GLMProblem(glm.design.matrix[self.row_indices], self.family, self.response)

    def _build_problem(self) -> GLMProblem:
        # Keeping every fold's copy of the design would take most of a large fit's memory.
        return GLMProblem(self.design[self.row_indices], self.family, self.response)

    @cached_property
    def baseline_coefficients(self) -> np.ndarray:
        """The coefficients of the fit on the covariates alone, with zeros for the terms."""
        problem = self.covariate_problem
        coefficients = problem.solve(problem.make_ridge_penalty(self.covariate_strengths), exact=False)
        return np.r_[coefficients, np.zeros((len(self.prior_scales), *coefficients.shape[1:]))]

    @cached_property
    def _term_relevance(self) -> np.ndarray:
        """The magnitude of each term's marginal log-count ratio given the covariates, normalized to a mean of 1.

        Penalizing relevant terms less follows Wang and Manning's NB-SVM (2012). For amounts it would favor the terms
        of large claims.
        """
        problem = self._build_problem()
        response = problem.response
        eta = problem.design @ self.baseline_coefficients
        has_term = (problem.design[:, self.covariate_count :] != 0).T
        log_ratios = np.zeros_like(problem.null_coefficients[self.covariate_count :])
        for sign, values in zip((1, -1), self.family.compute_actual_and_expected(response, eta), strict=True):
            weighted_values = (values.T * response.weight).T
            smoothing = RIDGE.relevance_smoothing * (response.weight @ response.y + 1e-9) / len(weighted_values)
            total_with_term = has_term @ weighted_values
            total_without_term = weighted_values.sum(axis=0) - total_with_term
            log_ratios += sign * np.log((total_with_term + smoothing) / (total_without_term + smoothing))
        relevance = np.sqrt(log_ratios**2 / (np.mean(log_ratios**2) + _EPSILON) + RIDGE.relevance_floor)
        return relevance / relevance.mean()

    def solve(self, strength: float, previous_pass: np.ndarray | None, start: np.ndarray) -> np.ndarray:
        """Return the coefficients under `strength`. Terms with large coefficients in `previous_pass` shrink less."""
        count = self.covariate_count
        strengths = np.full_like(start, strength)
        strengths.T[..., :count] = self.covariate_strengths
        if previous_pass is not None:
            # Without the division, each pass would move more of a word's effect from its subwords to the word.
            squares = (previous_pass[count:].T / self.prior_scales).T ** 2
            strengths[count:] /= RIDGE.reweighting_floor + squares / (np.mean(squares) + _EPSILON)
        elif self.family.is_bounded:
            strengths[count:] /= self._term_relevance
        problem = self._build_problem()
        return problem.solve(problem.make_ridge_penalty(strengths), start, exact=False, tol=_TOL)


class RidgePath:
    """One outcome's candidate fits, each in every fold and lastly on all rows.

    The first candidate has no text. The constructor adds a path of decreasing strengths.

    Attributes:
        selection: The candidates' weights.
    """

    def __init__(self, glm: CovariateGLM, design: sparse.csr_array, prior_scales: np.ndarray) -> None:
        splits = glm.dataset.splits
        self._family = glm.family
        self._ridges = [TextRidge(glm, design, prior_scales, row_indices) for row_indices in splits.training_sets]
        self._design = design
        self._validation_sets = [(glm.response.take(indices), indices) for _, indices in splits.selection_folds]
        self._candidates: dict[int, list[np.ndarray]] = {}
        self.selection = BootstrapSelection(splits)
        self._penalties: list[float] = []
        baseline = self._map_ridges(lambda index: self._ridges[index].baseline_coefficients)
        self._add_candidate(baseline, 0.0)
        self._add_path(baseline, is_reweighted=False)

    @property
    def best_penalty(self) -> float:
        """The penalty of the best candidate with a text, on the scale of scikit-learn's `alpha`."""
        return self._penalties[1 + int(np.argmin(self.selection.deviances[1:]))]

    def reweight(self) -> None:
        """Add the adaptive ridge's path, since one strength shrinks a few strong terms as much as many weak ones."""
        self._add_path(self.average_coefficients(), is_reweighted=True)

    def average_coefficients(self) -> list[np.ndarray]:
        """Return the weighted mean of the candidates' coefficients, for each fold and then for all rows."""
        weights = self.selection.weights
        return self._map_ridges(lambda i: sum(weights[key] * values[i] for key, values in self._candidates.items()))

    def _map_ridges(self, function: Callable[[int], Any]) -> list[np.ndarray]:
        return list(map_in_threads(function, range(len(self._ridges))))

    def _add_path(self, initial: list[np.ndarray], is_reweighted: bool) -> None:
        """Add candidates of decreasing strength, with warm starts, until the validation deviance rises."""
        coefficients = initial

        def solve(index: int) -> np.ndarray:
            return self._ridges[index].solve(strength, initial[index] if is_reweighted else None, coefficients[index])

        deviances = self.selection.deviances
        for step, strength in enumerate(RIDGE.strengths):
            coefficients = self._map_ridges(solve)
            self._add_candidate(coefficients, strength * self._ridges[-1].covariate_problem.mean_row_information)
            if step > 1 and deviances[-1] > deviances[-2]:
                return

    def _add_candidate(self, coefficients: list[np.ndarray], penalty: float) -> None:
        folds = zip(self._validation_sets, coefficients, strict=False)
        deviances = [
            self._family.compute_deviances(response, self._design[indices] @ values)
            for (response, indices), values in folds
        ]
        self.selection.add_candidate(np.concatenate(deviances))
        self._candidates[len(self._penalties)] = coefficients
        self._penalties.append(penalty)
        weights = self.selection.weights
        self._candidates = {key: values for key, values in self._candidates.items() if weights[key]}
