"""Each trend's yearly rate beyond the training data, with its interval.

A covariate that merely holds dates is no evidence of a lasting trend, so its rate gets a normal prior around zero. A
column named by `trend=` keeps its fitted rate.
"""

from typing import NamedTuple

import numpy as np
from scipy import stats

from textrisk_tf.components.linear.covariate_glm import CovariateGLM
from textrisk_tf.ensemble.hyperparameters import CREDIBILITY
from textrisk_tf.schema.column_types import Numeric
from textrisk_tf.solvers.irls import GLMProblem, solve_symmetric


class TrendEstimate(NamedTuple):
    """The yearly change in η, one value for each column of η, and the half-width of its 95% interval."""

    yearly_rate: np.ndarray
    half_width: float


def estimate_trends(glm: CovariateGLM, coefficients: np.ndarray, base_margin: np.ndarray) -> dict[str, TrendEstimate]:
    """Refit the GLM with each trend as a straight line, and return the estimates by column name.

    Args:
        glm: The GLM of one outcome.
        coefficients: Its fitted coefficients.
        base_margin: The other components' η for all rows.
    """
    design = glm.design
    row_indices = glm.dataset.splits.fit_indices
    trend_columns = [column for column in design.schema.numeric if column.trend]
    if not trend_columns:
        return {}

    matrix = design.matrix[row_indices]
    response = glm.response._replace(offset=glm.response.offset + base_margin).take(row_indices)
    has_credibility = design.credibility_mask
    degrees_of_freedom = max(np.count_nonzero(response.weight) - glm.column_mask.sum() + has_credibility.sum(), 1)
    dispersion = glm.family.compute_pearson_chi2(response, matrix @ coefficients) / degrees_of_freedom
    prior_scale = CREDIBILITY.yearly_rate_scale * glm.family.compute_eta_scale(response)

    # Levels with credibility stay fixed, which keeps the Hessian small.
    response = response._replace(offset=response.offset + matrix[:, has_credibility] @ coefficients[has_credibility])
    is_free = glm.column_mask & ~has_credibility & ~design.trend_curve_mask
    problem = GLMProblem(matrix[:, is_free], glm.family, response)
    # At least a negligible ridge, so that a level without claims keeps a finite estimate.
    min_penalties = problem.make_ridge_penalty(np.full(design.column_count, 1e-3))
    penalties = np.maximum(glm.compute_penalties(problem), min_penalties)
    for column in trend_columns:
        if column.is_inferred_trend:
            coefficient_variance = (prior_scale * _get_years_per_unit(column)) ** 2
            penalties[design.blocks[column.name].start] = dispersion * problem.unit_weight / coefficient_variance

    solution = problem.solve(penalties[is_free], exact=False, tol=1e-8)
    information = glm.family.compute_score_and_information(problem.response, problem.design @ solution)[1]
    information = information.reshape(len(row_indices), -1).mean(axis=1)
    hessian = problem.compute_gram(information) + np.diag(penalties[is_free])
    variances = dispersion * problem.unit_weight * np.diag(solve_symmetric(hessian, np.eye(len(hessian))))

    estimates = {}
    for column in trend_columns:
        design_index = design.blocks[column.name].start
        solution_index = int(is_free[:design_index].sum())
        slope = solution[solution_index] if column.is_inferred_trend else coefficients[design_index]
        slope = np.where(column.monotone * slope < 0, 0.0, slope)
        half_width = stats.norm.ppf(0.975) * np.sqrt(variances[solution_index])
        years_per_unit = _get_years_per_unit(column)
        estimates[column.name] = TrendEstimate(np.atleast_1d(slope / years_per_unit), half_width / years_per_unit)
    return estimates


def _get_years_per_unit(column: Numeric) -> float:
    """Return the number of years in one unit of the standardized column."""
    return column.scale / column.units_per_year
