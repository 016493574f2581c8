"""Empirical Bayes ridge strengths for each curve and each categorical column.

A block's coefficients have a zero-mean normal prior, whose variance is estimated by MacKay's fixed point (Bayesian
Interpolation, 1992). For a categorical column this gives each level its Bühlmann credibility. A few large claims would
inflate that variance, so it has a hyperprior.
"""

import numpy as np

from textrisk_tf.dataset.covariate_design import CovariateDesign
from textrisk_tf.dataset.splits import Splits
from textrisk_tf.ensemble.hyperparameters import CREDIBILITY
from textrisk_tf.ensemble.selection import BootstrapSelection
from textrisk_tf.families import Family, Response
from textrisk_tf.solvers.irls import GLMProblem, solve_symmetric

_INITIAL_STRENGTH = 30.0
_STRENGTH_BOUNDS = (0.03, 1e6)
# The fixed point iteration stops when no log strength changes by more than _TOL.
_MAX_ITER = 20
_TOL = 0.05


def estimate_ridge_strengths(design: CovariateDesign, family: Family, response: Response, splits: Splits) -> np.ndarray:
    """Return each design column's ridge strength in rows of information, estimated without the test rows.

    Empirical Bayes assumes independent rows, which the claims of one storm are not. The strengths are therefore
    increased as far as cross-validation supports.
    """
    row_indices = splits.non_test_indices if response.weight[splits.non_test_indices].any() else splits.fit_indices
    strengths = _fit_empirical_bayes(design, family, response, row_indices)
    is_shrunk = design.make_mask(*design.get_shrinkage_blocks())
    folds = splits.selection_folds
    can_train = all(response.weight[fold.train_indices].any() for fold in folds)
    if not (is_shrunk.any() and len(splits.selection_indices) and can_train):
        return strengths
    problems = [GLMProblem(design.matrix[indices], family, response.take(indices)) for indices, _ in folds]
    solutions = [problem.null_coefficients for problem in problems]
    selection = BootstrapSelection(splits)
    for multiplier in CREDIBILITY.multipliers:
        candidate = np.where(is_shrunk, multiplier * strengths, strengths)
        solutions = [
            problem.solve(problem.make_ridge_penalty(candidate), start, exact=False)
            for problem, start in zip(problems, solutions, strict=True)
        ]
        deviances = [
            family.compute_deviances(response.take(indices), design.matrix[indices] @ coefficients)
            for (_, indices), coefficients in zip(folds, solutions, strict=True)
        ]
        selection.add_candidate(np.concatenate(deviances))
        if not selection.weights[-1]:
            break
    log_multiplier = selection.weights @ np.log(CREDIBILITY.multipliers[: len(selection.weights)])
    return np.where(is_shrunk, np.exp(log_multiplier) * strengths, strengths)


def _fit_empirical_bayes(
    design: CovariateDesign, family: Family, response: Response, row_indices: np.ndarray
) -> np.ndarray:
    """Return the ridge strengths at MacKay's fixed point."""
    strengths = np.where(design.trend_mask, CREDIBILITY.trend_strength, CREDIBILITY.slope_strength)
    blocks = design.get_shrinkage_blocks()
    if not blocks:
        return strengths
    strengths[design.make_mask(*blocks)] = _INITIAL_STRENGTH
    problem = GLMProblem(design.matrix[row_indices], family, response.take(row_indices))
    coefficients = problem.null_coefficients
    row_count = np.count_nonzero(problem.response.weight)
    prior_scale = CREDIBILITY.prior_scale * family.compute_eta_scale(problem.response)
    prior_sum_of_squares = CREDIBILITY.prior_count * prior_scale**2
    for _ in range(_MAX_ITER):
        penalties = problem.make_ridge_penalty(strengths)
        coefficients = problem.solve(penalties, coefficients, exact=False)
        eta = problem.design @ coefficients
        degrees_of_freedom = _compute_degrees_of_freedom(problem, eta, penalties, design.credibility_mask)
        dispersion = family.compute_pearson_chi2(problem.response, eta) / max(row_count - degrees_of_freedom.sum(), 1)
        previous_strengths = strengths.copy()
        for block in blocks:
            # A trend's curve shrinks to zero without evidence, because forecasts start from its last value.
            prior_weight = 1e-9 if design.trend_curve_mask[block].any() else 1.0
            sum_of_squares = np.sum(coefficients[block] ** 2, axis=0).mean() + prior_weight * prior_sum_of_squares
            variance = sum_of_squares / (degrees_of_freedom[block].sum() + prior_weight * CREDIBILITY.prior_count)
            strengths[block] = np.clip(dispersion / (variance * problem.mean_row_information), *_STRENGTH_BOUNDS)
        if np.abs(np.log(strengths / previous_strengths)).max() < _TOL:
            break
    return strengths


def _compute_degrees_of_freedom(
    problem: GLMProblem, eta: np.ndarray, penalties: np.ndarray, credibility_mask: np.ndarray
) -> np.ndarray:
    """Return each coefficient's effective degrees of freedom, with a diagonal Hessian for `credibility_mask`."""
    _, information = problem.family.compute_score_and_information(problem.response, eta)
    # A multinomial family uses the mean over its classes.
    information = information.reshape(len(eta), -1).mean(axis=1)
    column_information = problem.design.T @ information
    degrees_of_freedom = np.divide(
        column_information, column_information + penalties, out=np.zeros(len(credibility_mask)), where=credibility_mask
    )
    is_dense = ~credibility_mask
    gram = problem.compute_gram(information, is_dense)
    degrees_of_freedom[is_dense] = np.diag(solve_symmetric(gram + np.diag(penalties[is_dense]), gram))
    return degrees_of_freedom
