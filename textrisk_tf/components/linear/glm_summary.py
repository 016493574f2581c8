"""A GLM's coefficient table and fit statistics, on the covariates' original scales."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse, stats
from scipy.sparse.linalg import cg

from textrisk_tf.components.linear.covariate_glm import CovariateGLM, Solution
from textrisk_tf.families.severity import Severity
from textrisk_tf.layers.covariate_encoding import count_coefficients, get_coefficient_slices
from textrisk_tf.schema.model_schema import Schema
from textrisk_tf.solvers.irls import GLMProblem, solve_symmetric
from textrisk_tf.solvers.unpenalized import fit_unpenalized
from textrisk_tf.terminal import escape_control_characters

_NOTE_DESCRIPTIONS = {
    "aliased": "it is collinear with other terms, so it has no estimate",
    "separated": "the maximum-likelihood estimate is infinite, as for a level without claims or with losses only at "
    "the deductible; this one is finite because half an average observation was added",
    "at bound": "it is fixed at zero to keep the effect monotone",
}


def build_unstandardizing_transform(schema: Schema) -> tuple[list[str], np.ndarray, sparse.csr_array]:
    """Build the linear map from the design's coefficients to those of the coefficient table.

    Returns:
        The table's term names, each term's design column index, and the matrix `[terms, design columns]`.
    """
    blocks = get_coefficient_slices(schema)
    column_count = count_coefficients(schema)
    terms = {0: "intercept"}
    transform = sparse.lil_array(sparse.eye_array(column_count))
    for numeric in schema.numeric:
        block = blocks[numeric.name]
        terms[block.start] = numeric.name
        transform[block.start, block.start] = 1 / numeric.scale
        transform[0, block.start] = -numeric.mean / numeric.scale
        if numeric.flags_missing:
            terms[block.stop - 1] = f"{numeric.name}[missing]"
    for column in schema.categorical:
        base_index = blocks[column.name].start
        labels = [level or _make_unique_label("missing", column.levels) for level in column.levels]
        levels = dict(enumerate([*labels, _make_unique_label("other", column.levels)], base_index))
        if not column.credibility:
            # Treatment coding: the intercept absorbs the first level.
            del levels[base_index], levels[base_index + len(column.levels)]
            transform[list(levels), base_index] = -1
            transform[0, base_index] = 1
        terms |= {index: f"{column.name}[{level}]" for index, level in levels.items()}
    return list(terms.values()), np.array(list(terms)), transform.tocsr()[list(terms)]


def _make_unique_label(label: str, levels: tuple[str, ...]) -> str:
    while label in levels:
        label = f"({label})"
    return label


def describe_fit(glm: CovariateGLM, solution: Solution, eta: np.ndarray) -> dict[str, Any]:
    """Return the card's coefficient table and statistics. Only an unpenalized fit has standard errors.

    Args:
        glm: The GLM of one outcome.
        solution: Its solution on all fitted rows.
        eta: The whole model's η for all rows.
    """
    design = glm.design
    family = solution.family
    row_indices = glm.dataset.splits.fit_indices
    response = glm.response.take(row_indices)
    eta = eta[row_indices]
    matrix = design.matrix[row_indices]
    has_weight = response.weight > 0
    null_eta = fit_unpenalized(matrix[:, [0]], family, response).coefficients[0]
    if family.needs_balance_shift(response):
        # The statistics and the standard errors are those of the likelihood's maximum, before the balance shift.
        null_eta += family.compute_optimal_shift(response, null_eta)
        eta = eta + family.compute_optimal_shift(response, eta)

    terms, term_indices, transform = build_unstandardizing_transform(design.schema)
    estimates = transform @ solution.coefficients
    standard_errors = np.full(len(terms), np.nan)
    notes = _make_column_notes(solution, design.credibility_mask)[term_indices]
    problem = GLMProblem(matrix, family, response)
    statistics = {
        "family": family.name,
        "rows": int(has_weight.sum()),
        "penalty": problem.mean_row_information if glm.penalty is None else glm.penalty,
        "deviance": float(family.compute_deviances(response, eta).sum()),
        "null_deviance": float(family.compute_deviances(response, null_eta).sum()),
    }

    if solution.is_estimated is not None:
        is_estimated = solution.is_estimated
        has_credibility = design.credibility_mask
        _, information = family.compute_score_and_information(response, eta)
        penalties = glm.compute_penalties(problem) / problem.unit_weight
        level_information = (matrix.T @ information)[has_credibility]
        level_credibilities = level_information / (level_information + penalties[has_credibility])
        parameter_count = is_estimated.sum() + np.sum(level_credibilities)
        residual_df = round(has_weight.sum() - parameter_count)
        pearson_chi2 = family.compute_pearson_chi2(response, eta)
        if isinstance(family, Severity) and ":" in family.name:
            dispersion = family.dispersion
            parameter_count += 1
        elif family.has_fixed_dispersion:
            dispersion = 1.0
        else:
            dispersion = pearson_chi2 / residual_df if residual_df else np.nan

        gram = problem.compute_gram(information, is_estimated)
        gram = gram - _compute_absorbed_information(matrix, information, is_estimated, has_credibility, penalties)
        has_standard_error = notes == ""
        contrasts = transform[has_standard_error][:, is_estimated].toarray()
        unscaled_variances = np.sum(contrasts * solve_symmetric(gram, contrasts.T).T, axis=1)
        standard_errors[has_standard_error] = np.sqrt(dispersion * unscaled_variances)
        estimates[notes == "aliased"] = np.nan
        with np.errstate(all="ignore"):
            log_likelihood = family.compute_total_log_likelihood(response.take(has_weight), eta[has_weight], dispersion)
        statistics |= {
            "residual_df": residual_df,
            "pearson_chi2": pearson_chi2,
            "dispersion": dispersion,
            "log_likelihood": log_likelihood,
            "aic": float(2 * parameter_count - 2 * log_likelihood),
        }
    return {
        "terms": terms,
        "estimates": estimates.tolist(),
        "errors": standard_errors.tolist(),
        "notes": notes.tolist(),
        "statistics": statistics,
    }


def _make_column_notes(solution: Solution, credibility_mask: np.ndarray) -> np.ndarray:
    """Return for each design column the reason that it has no standard error, or an empty string."""
    notes = np.full(len(credibility_mask), "", object)
    notes[credibility_mask] = "credibility"
    notes[solution.is_constrained] = "at bound"
    if solution.is_estimated is not None:
        notes[~solution.is_estimated & (notes == "")] = "aliased"
        notes[solution.is_separated] = "separated"
    return notes


def _compute_absorbed_information(
    matrix: sparse.csr_array,
    information: np.ndarray,
    is_estimated: np.ndarray,
    has_credibility: np.ndarray,
    penalties: np.ndarray,
) -> np.ndarray | float:
    """Return the Schur complement's correction to the estimated columns' Gram matrix for the credibility levels."""
    if not has_credibility.any():
        return 0.0
    weighted_levels = (matrix[:, has_credibility] * information[:, None]).T.tocsr()
    level_gram = weighted_levels @ matrix[:, has_credibility] + sparse.diags_array(penalties[has_credibility])
    cross_gram = weighted_levels @ matrix[:, is_estimated]
    preconditioner = sparse.diags_array(1 / level_gram.diagonal())
    solutions = [cg(level_gram, column, rtol=1e-10, M=preconditioner)[0] for column in cross_gram.T.toarray()]
    return cross_gram.T @ np.column_stack(solutions)


def build_coefficient_table(fits: dict[str, dict[str, Any]]) -> pd.DataFrame:
    """Return the coefficients with Wald tests and 95% intervals. `fits` has each target's `describe_fit` result."""
    table = pd.concat(
        [
            pd.DataFrame({"target": target, "term": fit["terms"], "note": fit["notes"]}).assign(
                estimate=np.array(fit["estimates"], float), std_error=np.array(fit["errors"], float)
            )
            for target, fit in fits.items()
        ],
        ignore_index=True,
    )
    z_scores = table["estimate"] / table["std_error"]
    half_widths = stats.norm.ppf(0.975) * table["std_error"]
    notes = table.pop("note")
    return table.assign(
        z=z_scores,
        p_value=2 * stats.norm.sf(z_scores.abs()),
        low=table["estimate"] - half_widths,
        high=table["estimate"] + half_widths,
        note=notes,
    )


class Summary(str):
    """A string whose `repr` is its text, so that a notebook displays it unquoted."""

    def __repr__(self) -> str:
        return str(self)


def format_summary(fits: dict[str, dict[str, Any]], text_term_count: int, footer: list[str]) -> Summary:
    """Return each target's statistics and coefficient table as text, followed by the paragraphs in `footer`."""
    sections = [_format_target_summary(target, fit, text_term_count) for target, fit in fits.items()]
    return Summary(escape_control_characters("\n\n".join([*sections, *footer])))


def _format_target_summary(target: str, fit: dict[str, Any], text_term_count: int) -> str:
    coefficients = build_coefficient_table({target: fit})
    statistics = fit["statistics"]
    has_credibility = coefficients["note"] == "credibility"
    lines = [f"GLM for {target}"]
    for name, value in statistics.items():
        format_spec = ".8g" if isinstance(value, float) else ""
        lines.append(f"  {name:<16}{value:{format_spec}}")
    if len(coefficients):
        table = coefficients[~has_credibility].drop(columns="target").dropna(axis=1, how="all")
        if not table["note"].any():
            table = table.drop(columns="note")
        # A year or a date multiplies the rounding error of its slope by thousands.
        table["estimate"] = table["estimate"].map("{:.8g}".format, na_action="ignore")
        lines += ["", table.to_string(index=False, float_format="{:.5g}".format, na_rep="")]
    for note, description in _NOTE_DESCRIPTIONS.items():
        if any(note in term_note for term_note in coefficients["note"]):
            lines.append(f"{note}: {description}.")
    if has_credibility.any():
        lines.append(f"{has_credibility.sum():,} more levels have credibility; coefficients() lists them.")
    if statistics["penalty"] or text_term_count:
        lines.append(f"The fit is penalized, so it has no standard errors. It has {text_term_count:,} text terms.")
    return "\n".join(lines)
