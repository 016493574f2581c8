"""The approximation of a model with trees or a network by one-way tables.

A ridge regression of the model's η on the tables' levels, bands and terms adjusts the model's own additive part.
It uses no outcomes.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse
from sklearn.linear_model import Ridge
from sklearn.metrics import r2_score
from sklearn.model_selection import KFold, cross_val_predict

from textrisk_tf.errors import InputError
from textrisk_tf.estimators.rating.additive_model import AdditiveModel, compute_covariate_eta
from textrisk_tf.estimators.rating.grids import Grid
from textrisk_tf.estimators.rating.portfolio import Portfolio
from textrisk_tf.families import Family
from textrisk_tf.metrics.dislocation import compute_dislocation
from textrisk_tf.models import RiskModel

_MIN_ROW_COUNT = 100
_FOLD_COUNT = 5
_PENALTY = 1.0
# The root mean square of a row's norm over the terms, which makes the penalty the same for counts and for TF-IDF.
_TERM_NORM = 1.5


class Fidelity(NamedTuple):
    """How closely tables follow their model on rows that they were not fitted on, for each target.

    Attributes:
        variation_kept: The share of the exposure-weighted variance of η that they reproduce.
        large_change_share: The share of rows whose prediction differs by over 10%.
    """

    variation_kept: np.ndarray
    large_change_share: np.ndarray


def fit_surrogate(
    model: RiskModel, families: Sequence[Family], grids: dict[str, Grid], initial: AdditiveModel, portfolio: Portfolio
) -> tuple[AdditiveModel, Fidelity]:
    """Return `initial` adjusted toward the model's η on `portfolio`, with the same total prediction."""
    exposed_count = np.count_nonzero(portfolio.exposure)
    if exposed_count < _MIN_ROW_COUNT:
        raise InputError(
            f"Approximate rating tables need at least {_MIN_ROW_COUNT} rows with exposure, not {exposed_count}. Give "
            "a larger table, such as the training rows."
        )
    weights = portfolio.exposure / portfolio.exposure.mean()
    blocks = {name: grid.encode(portfolio.covariates[name]) for name, grid in grids.items()}
    term_scales = {
        text: _TERM_NORM * np.sqrt(len(weights) / (values.power(2).sum() or 1.0))
        for text, values in portfolio.term_values.items()
    }
    blocks |= {text: values * term_scales[text] for text, values in portfolio.term_values.items()}
    initial_eta = compute_covariate_eta(model, portfolio.covariates, len(weights))
    initial_eta += initial.ngram_weights * portfolio.ngram_eta
    residuals = portfolio.eta - initial_eta

    solutions = []
    fidelities = []
    for target_index, family in enumerate(families):
        # The n-grams' η is a feature, so that their coefficients can be rescaled together.
        design = sparse.hstack([sparse.csr_array(portfolio.ngram_eta[:, [target_index]]), *blocks.values()], "csr")
        solution, fidelity = _fit_target(
            family, design, portfolio.eta[:, target_index], residuals[:, target_index], weights, portfolio.offset
        )
        solutions.append(solution)
        fidelities.append(fidelity)
    block_starts = 2 + np.cumsum([0, *(block.shape[1] for block in blocks.values())])[:-1]
    leading_rows, *block_coefficients = np.split(np.column_stack(solutions), block_starts)
    coefficients = dict(zip(blocks, block_coefficients, strict=True))

    intercept = initial.intercept + leading_rows[0]
    covariate_effects = {}
    for name, grid in grids.items():
        base_adjustment = (grid.encode(np.array([grid.base_value])) @ coefficients[name])[0]
        adjustments = grid.encode(grid.probes) @ coefficients[name] - base_adjustment
        covariate_effects[name] = initial.covariate_effects[name] + adjustments
        intercept += base_adjustment
    ngram_weights = initial.ngram_weights + leading_rows[1]
    term_adjustments = {text: scale * coefficients[text] for text, scale in term_scales.items()}
    text_eta = ngram_weights * portfolio.ngram_eta
    text_eta += sum(values @ term_adjustments[text] for text, values in portfolio.term_values.items())
    # The model's bounds also cover the trees' covariate effects, so the tables are bounded by these rows instead.
    text_range = np.array([text_eta.min(axis=0, initial=0.0), text_eta.max(axis=0, initial=0.0)])
    surrogate = AdditiveModel(intercept, covariate_effects, ngram_weights, term_adjustments, text_range)
    return surrogate, Fidelity(*np.transpose(fidelities))


def _fit_target(
    family: Family,
    design: sparse.csr_array,
    eta: np.ndarray,
    residuals: np.ndarray,
    weights: np.ndarray,
    offset: np.ndarray,
) -> tuple[np.ndarray, tuple[float, float]]:
    """Return the intercept and the coefficients that fit `residuals`, and the entries of `Fidelity`."""
    ridge = Ridge(_PENALTY, solver="lsqr", tol=1e-6)
    folds = KFold(_FOLD_COUNT, shuffle=True, random_state=0)
    initial_eta = eta - residuals
    held_out_eta = initial_eta + cross_val_predict(
        ridge, design, residuals, cv=folds, params={"sample_weight": weights}
    )
    rates = family.link.inverse(eta + offset)
    dislocation = compute_dislocation(rates, family.link.inverse(held_out_eta + offset))
    fidelity = (float(r2_score(eta, held_out_eta, sample_weight=weights)), dislocation.large_change_share)

    fitted_eta = initial_eta + ridge.fit(design, residuals, weights).predict(design)
    shift = family.compute_balance_shift(family.make_response(rates, weights, offset=offset), fitted_eta)
    return np.r_[ridge.intercept_ + shift, ridge.coef_], fidelity
