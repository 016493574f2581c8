"""The maximum-likelihood GLM, with a correction that keeps separated coefficients finite."""

from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from textrisk_tf.families import Bounds, Family, Response
from textrisk_tf.solvers.irls import GLMProblem, solve_symmetric, warn_unconverged

_MAX_SHAPE_UPDATES = 50
# A boundary outcome with a smaller loss is being fitted with a mean of 0 or 1.
_SATURATED_LOSS = 1e-9
# Half an observation for each coefficient, as in Jeffreys' prior.
_PRIOR_WEIGHT = 0.5


class UnpenalizedFit(NamedTuple):
    """The result of `fit_unpenalized`.

    Attributes:
        coefficients: The coefficient of each column, or 0 if the column is not identifiable.
        family: The family, with its shape parameter estimated.
        is_identifiable: A mask of the columns that are not linear combinations of earlier columns.
        is_separated: A mask of the coefficients whose maximum-likelihood estimate is infinite.
    """

    coefficients: np.ndarray
    family: Family
    is_identifiable: np.ndarray
    is_separated: np.ndarray


def fit_unpenalized(design: sparse.csr_array, family: Family, response: Response) -> UnpenalizedFit:
    """Fit the coefficients and the family's shape in alternation. The intercept includes any balance shift."""
    is_identifiable = GLMProblem(design, family, response).find_identifiable_columns()
    design = design[:, is_identifiable]
    next_family = family
    solution = None
    for _ in range(_MAX_SHAPE_UPDATES):
        fitted_family = next_family
        problem = GLMProblem(design, fitted_family, response)
        solution = problem.solve(np.zeros(is_identifiable.sum()), solution)
        next_family = family.estimate_shape(response, design @ solution)
        if np.isclose(_get_shape_parameter(fitted_family), _get_shape_parameter(next_family), rtol=1e-7, atol=0):
            break
    else:
        warn_unconverged(f"The shape of the {family.name} family", _MAX_SHAPE_UPDATES)
    coefficients = np.zeros(len(is_identifiable))
    is_separated = np.zeros(len(is_identifiable), bool)
    coefficients[is_identifiable], is_separated[is_identifiable] = _correct_separation(problem, np.asarray(solution))
    if family.needs_balance_shift(response):
        coefficients[0] += fitted_family.compute_balance_shift(response, design @ coefficients[is_identifiable])
    return UnpenalizedFit(coefficients, fitted_family, is_identifiable, is_separated)


def _get_shape_parameter(family: Family) -> float:
    """Return the parameter in the family's name, or inf if there is none."""
    return float(family.name.partition(":")[2] or "inf")


def _correct_separation(problem: GLMProblem, solution: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return finite coefficients, and a mask of those that were separated.

    Only the directions in which the likelihood has no maximum are refitted, so every other estimate is unchanged. The
    rows that depend on those directions, such as a level without claims or with losses only at the deductible, have
    their outcomes shrunk toward the portfolio's mean with the credibility of half an observation.
    """
    design = problem.design
    family = problem.family
    response = problem.response
    null_eta = problem.null_coefficients[0]
    eta = design @ solution

    losses = family.compute_loss(response.y, eta + response.offset, response.bounds)
    has_weight = response.weight > 0
    is_saturated = family.has_no_finite_fit(response) & (losses < _SATURATED_LOSS)
    is_degenerate = is_saturated | family.is_collapsed(response, eta, null_eta) | ~has_weight
    if not (is_degenerate & has_weight).any():
        return solution, np.zeros(len(solution), bool)

    # A separated direction changes η only in degenerate rows.
    eigenvalues, eigenvectors = linalg.eigh(
        problem.compute_gram(~is_degenerate * 1.0), problem.compute_gram(has_weight * 1.0)
    )
    directions = eigenvectors[:, eigenvalues < 1e-10]
    if not directions.size:
        return solution, np.zeros(len(solution), bool)
    row_indices = np.flatnonzero(is_degenerate & has_weight)
    reduced_design = design[row_indices] @ directions
    is_affected = np.abs(reduced_design).max(axis=1) > 1e-7 * np.abs(reduced_design).max()
    row_indices = row_indices[is_affected]
    reduced_design = reduced_design[is_affected]

    # Restart the separated directions from the null model.
    excess_eta = design[row_indices] @ solution - null_eta
    base_solution = solution - directions @ np.linalg.lstsq(reduced_design, excess_eta, rcond=None)[0]
    affected_response = response.take(row_indices)
    shrunk_response = affected_response._replace(
        y=_shrink_outcomes(problem, row_indices, reduced_design),
        offset=affected_response.offset + design[row_indices] @ base_solution,
    )
    if (bounds := affected_response.bounds) is not None:
        # Where every claim is censored, impute the null model's mean loss above each recorded amount.
        unlimited_bounds = bounds._replace(limit=np.full(len(row_indices), np.inf))
        imputed_y, _ = family.compute_actual_and_expected(affected_response._replace(bounds=unlimited_bounds), null_eta)
        is_imputed = is_saturated[row_indices]
        shrunk_response = shrunk_response._replace(
            y=np.where(is_imputed, imputed_y, shrunk_response.y),
            bounds=Bounds(np.where(is_imputed, 0.0, bounds.deductible), bounds.limit, bounds.is_censored & ~is_imputed),
        )

    direction_count = reduced_design.shape[1]
    reduced_problem = GLMProblem(sparse.csr_array(reduced_design), family, shrunk_response)
    reduced_solution = reduced_problem.solve(np.zeros(direction_count), np.zeros(direction_count))
    is_separated = (np.abs(directions) > 1e-6 * np.abs(directions).max(axis=0)).any(axis=1)
    return base_solution + directions @ reduced_solution, is_separated


def _shrink_outcomes(problem: GLMProblem, row_indices: np.ndarray, reduced_design: np.ndarray) -> np.ndarray:
    """Return the outcomes at `row_indices`, shrunk toward the null model according to leverage in `reduced_design`."""
    family = problem.family
    response = problem.response
    null_eta = problem.null_coefficients[0]
    dispersion = problem.unit_weight
    if response.bounds:
        # Weights count claims here, and the observed information of these rows is almost zero.
        information = response.weight[row_indices]
    else:
        information = family.compute_score_and_information(response, null_eta)[1][row_indices]
        if not family.has_fixed_dispersion:
            dispersion = family.compute_pearson_chi2(response, null_eta) / (response.weight > 0).sum()
    gram = reduced_design.T @ (reduced_design * information[:, None])
    leverage = information * np.sum(reduced_design * solve_symmetric(gram, reduced_design.T).T, axis=1)
    shrinkage = _PRIOR_WEIGHT * leverage / (_PRIOR_WEIGHT * leverage + information / dispersion)
    _, null_mean = family.compute_actual_and_expected(response.take(row_indices), null_eta)
    return (1 - shrinkage) * response.y[row_indices] + shrinkage * null_mean
