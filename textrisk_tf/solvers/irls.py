"""The ridge-penalized GLM objective and its solvers. Column 0 of a design matrix is the intercept."""

import warnings
from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy import linalg, optimize, sparse
from scipy.sparse.linalg import LinearOperator, cg
from sklearn.exceptions import ConvergenceWarning

from textrisk_tf.families import Family, Response

MAX_ITER = 200
# A smaller variance, relative to the squared mean, is indistinguishable from zero in float32.
_MIN_RELATIVE_VARIANCE = 1e-3
# The solver stops when the Newton decrement is below this fraction of the objective.
_EXACT_TOL = 1e-20
_APPROXIMATE_TOL = 1e-4
# After `MAX_ITER` iterations, a relative decrement above this causes a warning.
_WARNING_TOL = 1e-12
# The solver also stops when the objective is below this fraction of its initial value.
_PERFECT_FIT_TOL = 1e-25
_STEP_SIZES = 0.5 ** np.arange(40)
_SKLEARN_LBFGS_OPTIONS = {"maxiter": 100, "maxls": 50, "gtol": 1e-4, "ftol": 64 * np.finfo(float).eps}


class GLMProblem:
    """The minimization of half the weighted mean deviance plus Σ penalty × coefficient² / 2, as in scikit-learn.

    Coefficients are `[columns]` or `[columns, classes]`. Penalties have the same shape, or are `[columns]`.

    Attributes:
        design: The design matrix, `[rows, columns]`.
        family: The family of the outcome.
        response: The response, with its weights normalized to sum to 1.
        unit_weight: The normalized value of a weight of 1.
        null_coefficients: The coefficients of the intercept-only model.
    """

    def __init__(self, design: sparse.csr_array, family: Family, response: Response) -> None:
        self.design = design
        self.family = family
        self.unit_weight = 1 / response.weight.sum()
        self.response = response._replace(weight=response.weight * self.unit_weight)
        self.null_coefficients = np.zeros((design.shape[1], *response.y.shape[1:]))
        self.null_coefficients[0] = family.compute_reference_shift(response)

    def compute_objective(self, coefficients: np.ndarray, eta: np.ndarray, penalty: np.ndarray) -> float:
        """Return the objective at `coefficients`, given their linear predictor `eta`."""
        deviance = self.family.compute_deviances(self.response, eta).sum()
        return float(deviance + np.vdot(penalty, coefficients**2)) / 2

    @cached_property
    def mean_row_information(self) -> float:
        """The mean Fisher information of one row under the null model, which is the unit of ridge strengths."""
        _, information = self.family.compute_score_and_information(self.response, self.null_coefficients[0])
        return float(information.sum(axis=0).mean() / np.count_nonzero(self.response.weight))

    def make_ridge_penalty(self, strengths: np.ndarray) -> np.ndarray:
        """Return penalties for `strengths` in units of `mean_row_information`. The intercept is not penalized."""
        return np.r_[0.0 * strengths[:1], strengths[1:]] * self.mean_row_information

    def compute_gram(self, row_weights: np.ndarray, column_mask: np.ndarray | None = None) -> np.ndarray:
        """Return the dense matrix Xᵀ diag(row_weights) X, for the columns in `column_mask` or for all columns."""
        design = self.design if column_mask is None or column_mask.all() else self.design[:, column_mask]
        return (design.T @ (design * row_weights[:, None])).toarray()

    def find_identifiable_columns(self) -> np.ndarray:
        """Return a mask of the columns that are not linear combinations of earlier columns."""
        gram, _ = _scale_to_unit_diagonal(self.compute_gram((self.response.weight > 0).astype(float)))
        cholesky_factor = linalg.cholesky(gram + 1e-12 * np.eye(len(gram)), lower=True)
        return np.diag(cholesky_factor) ** 2 > 1e-9

    def solve(
        self,
        penalty: np.ndarray,
        start: np.ndarray | None = None,
        exact: bool = True,
        tol: float | None = None,
    ) -> np.ndarray:
        """Minimize the objective by iteratively reweighted least squares (McCullagh and Nelder), with step halving.

        Args:
            penalty: The ridge penalty of each coefficient or column.
            start: The initial coefficients; by default those of the null model.
            exact: Whether to compute each step by Cholesky factorization. Otherwise, and always for several classes,
                steps are approximated by conjugate gradients, which suits a large sparse design.
            tol: The Newton decrement, relative to the objective, at which to stop.

        Returns:
            The coefficients.
        """
        exact = exact and self.null_coefficients.ndim == 1
        tol = tol or (_EXACT_TOL if exact else _APPROXIMATE_TOL)
        penalty = np.broadcast_to(penalty.T, self.null_coefficients.T.shape).T.copy()
        coefficients = self.null_coefficients if start is None else start
        eta = self.design @ coefficients
        objective = initial_objective = self.compute_objective(coefficients, eta, penalty)
        for _ in range(MAX_ITER):
            score, information = self.family.compute_score_and_information(self.response, eta)
            negative_gradient = self.design.T @ score - penalty * coefficients
            if exact:
                step = solve_symmetric(self.compute_gram(information) + np.diag(penalty), negative_gradient)
            else:
                coupling = self.family.compute_class_coupling(self.response, eta)
                step_tol = max(tol, _APPROXIMATE_TOL)
                step = self._solve_step_by_cg(negative_gradient, information, coupling, penalty, step_tol)
            eta_step = self.design @ step
            for step_size in _STEP_SIZES:
                trial_coefficients = coefficients + step_size * step
                trial_eta = eta + step_size * eta_step
                trial_objective = self.compute_objective(trial_coefficients, trial_eta, penalty)
                if trial_objective <= objective * (1 + 1e-13):
                    break
            else:
                # No step size lowers the objective within float64 precision.
                return coefficients
            coefficients = trial_coefficients
            eta = trial_eta
            objective = trial_objective
            decrement = np.vdot(negative_gradient, step)
            if decrement <= tol * objective or objective < _PERFECT_FIT_TOL * initial_objective:
                return coefficients
        if decrement > _WARNING_TOL * objective:
            warn_unconverged("The GLM's solver", MAX_ITER)
        return coefficients

    @cached_property
    def _float32_designs(self) -> tuple[sparse.csr_array, sparse.csr_array]:
        """The design and its elementwise square in float32, which suffices for a search direction and is faster."""
        values = self.design.data.astype("float32")
        indices, indptr = sparse.safely_cast_index_arrays(self.design)
        return (
            sparse.csr_array((values, indices, indptr), self.design.shape),
            sparse.csr_array((values * values, indices, indptr), self.design.shape),
        )

    def _solve_step_by_cg(
        self,
        negative_gradient: np.ndarray,
        information: np.ndarray,
        coupling: np.ndarray | None,
        penalty: np.ndarray,
        tol: float,
    ) -> np.ndarray:
        """Return an approximate Newton step, computed by preconditioned conjugate gradients in float32."""
        design, squared_design = self._float32_designs
        transposed_design = design.T
        total_information = information.sum(axis=0) + 1e-300
        # Dividing by `scale` keeps the values within the range of float32.
        scale = np.max(total_information)
        row_diagonals = ((information if coupling is None else information + coupling**2) / scale).astype("float32")
        coupling = None if coupling is None else (coupling / np.sqrt(scale)).astype("float32")

        scaled_penalty = (penalty / scale).astype("float32")

        def apply_hessian(vector: np.ndarray) -> np.ndarray:
            eta_step = design @ vector
            weighted_step = row_diagonals * eta_step
            if coupling is not None:
                weighted_step -= coupling * np.einsum("ik,ik->i", coupling, eta_step)[:, None]
            return transposed_design @ weighted_step + scaled_penalty * vector

        # Frequent words are nearly collinear with the intercept, which slows convergence. The preconditioner is
        # therefore the Hessian's diagonal for centered columns.
        row_weights = (information / total_information).astype("float32")
        column_means = transposed_design @ row_weights
        column_means[0] = 0.0
        column_variances = np.maximum(
            squared_design.T @ row_weights - column_means**2, _MIN_RELATIVE_VARIANCE * column_means**2
        )
        clipped_information = np.maximum(total_information / scale, _MIN_RELATIVE_VARIANCE**2).astype("float32")
        hessian_diagonal = np.maximum(scaled_penalty + clipped_information * column_variances, 1e-30)

        def apply_preconditioner(residual: np.ndarray) -> np.ndarray:
            step = (residual - column_means * residual[0]) / hessian_diagonal
            step[0] -= np.einsum("i...,i...->...", column_means, step)
            return step

        shape = negative_gradient.shape

        def make_operator(matvec: Callable[[np.ndarray], np.ndarray]) -> LinearOperator:
            return LinearOperator(
                (negative_gradient.size,) * 2, lambda x: matvec(x.reshape(shape)).ravel(), dtype="float32"
            )

        hessian = make_operator(apply_hessian)
        preconditioner = make_operator(apply_preconditioner)
        gradient_scale = np.abs(negative_gradient).max() + 1e-300
        right_hand_side = (negative_gradient / gradient_scale).astype("float32").ravel()
        step, _ = cg(hessian, right_hand_side, rtol=3 * tol**0.5, maxiter=100, M=preconditioner)
        return step.reshape(shape).astype(float) * (gradient_scale / scale)

    def solve_lbfgs(self, penalty: np.ndarray) -> np.ndarray:
        """Return the coefficients found by L-BFGS with scikit-learn's stopping rule.

        With a negligible `penalty`, the stopping rule determines the model.
        """

        def compute_objective_and_gradient(coefficients: np.ndarray) -> tuple[float, np.ndarray]:
            eta = self.design @ coefficients
            score, _ = self.family.compute_score_and_information(self.response, eta)
            return self.compute_objective(coefficients, eta, penalty), penalty * coefficients - self.design.T @ score

        result = optimize.minimize(
            compute_objective_and_gradient,
            self.null_coefficients,
            method="L-BFGS-B",
            jac=True,
            options=_SKLEARN_LBFGS_OPTIONS,
        )
        if not result.success:
            warn_unconverged("L-BFGS with scikit-learn's stopping rule", result.nit)
        return result.x


def _scale_to_unit_diagonal(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return diag(scale) · matrix · diag(scale), whose nonzero diagonal entries are 1, and `scale`."""
    scale = 1 / np.sqrt(np.where(np.diag(matrix) > 0, np.diag(matrix), 1.0))
    return matrix * scale * scale[:, None], scale


def solve_symmetric(matrix: np.ndarray, right_hand_side: np.ndarray) -> np.ndarray:
    """Solve a positive semidefinite linear system, which may be nearly singular, as when a level has no claims."""
    scaled_matrix, scale = _scale_to_unit_diagonal(matrix)
    factor = linalg.cho_factor(scaled_matrix + 1e-14 * len(matrix) * np.eye(len(matrix)))
    return (linalg.cho_solve(factor, (right_hand_side.T * scale).T).T * scale).T


def warn_unconverged(solver_name: str, iteration_count: int) -> None:
    """Issue a `ConvergenceWarning` whose message starts with `solver_name`."""
    warnings.warn(
        f"{solver_name} had not converged after {iteration_count} steps, so the estimates may be inexact.",
        ConvergenceWarning,
        stacklevel=3,
    )
