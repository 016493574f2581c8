"""The learner of the n-gram component."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from textrisk_tf.batching import map_in_threads
from textrisk_tf.components.base import Learner
from textrisk_tf.components.linear.covariate_glm import CovariateGLM
from textrisk_tf.components.linear.learner import build_linear_fits
from textrisk_tf.components.ngrams.design import build_ngram_design
from textrisk_tf.components.ngrams.ridge_cv import RidgePath
from textrisk_tf.components.ngrams.subword_design import SubwordDesign, build_subword_design
from textrisk_tf.dataset.training_data import Dataset
from textrisk_tf.ensemble.component_fit import ComponentFit, Etas
from textrisk_tf.ensemble.hyperparameters import RIDGE
from textrisk_tf.errors import require_choice, require_non_negative
from textrisk_tf.solvers.irls import GLMProblem


class _JointDesign:
    """The design of the covariates and the terms, under one term weighting.

    Attributes:
        component: The unfitted layer.
        subword_designs: For each text column, its subword features; or nothing.
        term_scale: The factor that gives each row's terms about unit length.
        prior_scales: The prior size of each feature's effect, which `matrix` includes.
        matrix: The covariate columns, followed by the terms' and the subwords' values times `term_scale`.
    """

    def __init__(
        self,
        dataset: Dataset,
        max_term_length: int,
        covariate_mask: np.ndarray,
        tfidf: bool,
        paper: bool,
        use_subwords: bool,
    ) -> None:
        self.component, term_matrix = build_ngram_design(dataset, max_term_length, tfidf, paper)
        values = term_matrix.data
        self.term_scale = 1.0 if tfidf else np.sqrt(len(dataset) / max(values @ values, 1.0))
        term_count = term_matrix.shape[1]
        self.subword_designs: list[SubwordDesign] = []
        start = 0
        for text, encoder in zip(dataset.schema.texts if use_subwords else (), self.component.encoders, strict=False):
            column_matrix = term_matrix[:, start : start + encoder.term_count]
            self.subword_designs.append(build_subword_design(dataset, text, max_term_length, encoder, column_matrix))
            start += encoder.term_count
        matrices = [term_matrix, *(design.matrix for design in self.subword_designs)]
        # Only `matrix` keeps the values, since each copy of them is large.
        self.subword_designs = [design._replace(matrix=design.matrix[:0]) for design in self.subword_designs]
        feature_count = sum(matrix.shape[1] for matrix in matrices)
        self.prior_scales = np.where(np.arange(feature_count) < term_count, 1.0, RIDGE.subword_scale)
        covariate_matrix = dataset.features.design.matrix[:, covariate_mask]
        self.matrix = sparse.hstack([covariate_matrix, *(matrix * self.term_scale for matrix in matrices)], "csr")
        self.matrix.indices, self.matrix.indptr = sparse.safely_cast_index_arrays(self.matrix)

    def assign_coefficients(self, coefficients: np.ndarray) -> None:
        """Give the layer the terms' and the subwords' coefficients. Each known word absorbs those of its subwords."""
        component = self.component
        start = sum(encoder.term_count for encoder in component.encoders)
        component.assign_coefficients(coefficients[:start])
        component.set_subwords([design.subwords for design in self.subword_designs])
        for design, encoder, layer in zip(
            self.subword_designs, component.encoders, component.subword_layers, strict=False
        ):
            subword_coefficients = coefficients[start : start + len(design.subwords)]
            encoder.coefficients.assign_add(design.term_weights @ subword_coefficients)
            layer.coefficients.assign(design.scales[:, None] * subword_coefficients)
            start += len(design.subwords)


@dataclass(kw_only=True)
class NGramLearner(Learner):
    """Fits the terms jointly with the covariates, so that no term absorbs the effect of a covariate or the trend.

    Args:
        ngrams: The maximum number of words in a term.
        penalty: The ridge penalty on TF-IDF values, as scikit-learn's `alpha`. By default, cross-validation selects
            both the penalty and the term weighting.
        as_scikit_learn: Whether to use scikit-learn's TF-IDF and its solver's stopping rule. The linear component is
            then also this learner's, since it has to keep the coefficients at which that solver stopped.
    """

    ngrams: int = 2
    penalty: float | None = None
    as_scikit_learn: bool = False

    def __post_init__(self) -> None:
        require_choice("ngrams", self.ngrams, (1, 2, 3))
        require_non_negative(penalty=self.penalty)

    def fit(self, dataset: Dataset, base_fits: Mapping[str, ComponentFit]) -> dict[str, ComponentFit]:
        """Fit the n-gram component in each fold and on all fitted rows."""
        glms = [CovariateGLM(dataset, outcome_index, self.penalty) for outcome_index in range(len(dataset.families))]
        covariate_count = glms[0].column_mask.sum()
        if self.penalty is None:
            design, solutions, penalties = self._cross_validate(dataset, glms)
        else:
            # A stated penalty is scikit-learn's alpha, which has its meaning on the terms' TF-IDF alone.
            design = _JointDesign(dataset, self.ngrams, glms[0].column_mask, True, self.as_scikit_learn, False)
            solutions = [self._solve_with_fixed_penalty(glm, design.matrix) for glm in glms]
            penalties = [self.penalty] * len(glms)

        fold_solutions = list(zip(*solutions, strict=True))
        coefficients = np.array([np.column_stack(values) for values in fold_solutions])
        coefficients[:, :covariate_count] = 0
        design.assign_coefficients(design.term_scale * coefficients[-1, covariate_count:])
        etas = np.array([design.matrix @ values for values in coefficients])
        card = {"text_penalties": dict(zip(dataset.schema.outcomes, penalties, strict=True))}
        fits = {"ngrams": ComponentFit(design.component, Etas(etas[-1], etas[:-1]), card)}
        if self.as_scikit_learn:
            covariate_solutions = [
                [glm.make_solution(values[:covariate_count]) for glm, values in zip(glms, fold_values, strict=True)]
                for fold_values in fold_solutions
            ]
            fits |= build_linear_fits(glms, covariate_solutions, etas[-1], summarize=True)
        return fits

    def _solve_with_fixed_penalty(self, glm: CovariateGLM, matrix: sparse.csr_array) -> list[np.ndarray]:
        """Return the coefficients for each of `Splits.training_sets`."""

        def solve(row_indices: np.ndarray) -> np.ndarray:
            row_indices = glm.resolve_row_indices(row_indices)
            problem = GLMProblem(matrix[row_indices], glm.family, glm.response.take(row_indices))
            covariate_penalties = glm.compute_penalties(problem)[glm.column_mask]
            penalties = np.r_[covariate_penalties, np.full(matrix.shape[1] - len(covariate_penalties), self.penalty)]
            return problem.solve_lbfgs(penalties) if self.as_scikit_learn else problem.solve(penalties, exact=False)

        return list(map_in_threads(solve, glm.dataset.splits.training_sets))

    def _cross_validate(
        self, dataset: Dataset, glms: list[CovariateGLM]
    ) -> tuple[_JointDesign, list[list[np.ndarray]], list[float]]:
        """Return the design, and each outcome's coefficients for `Splits.training_sets` and its typical penalty.

        The design has log counts unless TF-IDF cross-validates better, or else the term weighting of a previous fit.
        """
        dataset.require_validation_rows()
        weightings = [False, True]
        if dataset.previous:
            weightings = [dataset.previous.model.component("ngrams").encoders[0].normalised]
        results = []
        for tfidf in weightings:
            design = _JointDesign(dataset, self.ngrams, glms[0].column_mask, tfidf, paper=False, use_subwords=True)
            if not len(design.prior_scales):
                zeros = np.zeros((design.matrix.shape[1], *glms[0].response.y.shape[1:]))
                return design, [[zeros] * len(dataset.splits.training_sets)] * len(glms), [0.0] * len(glms)
            paths = [RidgePath(glm, design.matrix, design.prior_scales) for glm in glms]
            log_deviances = sum(np.log(np.maximum(path.selection.best_resampled_deviances, 1e-300)) for path in paths)
            results.append((log_deviances, design, paths))
        is_last_better = np.mean(results[-1][0] < results[0][0]) > RIDGE.tfidf_confidence
        _, design, paths = results[-1 if is_last_better else 0]
        del results
        for path in paths:
            path.reweight()
        return design, [path.average_coefficients() for path in paths], [path.best_penalty for path in paths]
