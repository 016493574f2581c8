"""A search of the out-of-fold residuals for the few features whose effect a model clearly misses."""

from typing import Any

import numpy as np
from scipy import optimize, sparse

from textrisk_tf.dataset.training_data import Dataset
from textrisk_tf.ensemble.hyperparameters import REFIT
from textrisk_tf.families import Family, Response

# The limit of one step's typical change in η, which keeps a feature without any claims finite.
_MAX_EFFECT = 2.0
_EPSILON = 1e-300


def find_missed_effects(dataset: Dataset, design: sparse.csr_array, out_of_fold_eta: np.ndarray) -> np.ndarray:
    """Return sparse coefficients `[features, targets]` of `design` to add to η, by forward stagewise regression.

    Each step fits the feature with the largest score statistic z², and shrinks that estimate by a factor that rises
    from 0 at the universal threshold, 2 log(tests), toward 1. So noise gets nothing, and there is no jump.
    """
    row_indices = dataset.splits.selection_indices
    effects = np.zeros((design.shape[1], out_of_fold_eta.shape[1]))
    if not (effects.size and len(row_indices)):
        return effects
    design = design[row_indices]
    squared_design = design * design
    row_counts = np.maximum((design != 0).sum(axis=0), 1)
    unit_ids = np.unique(dataset.splits.unit_keys[row_indices], return_inverse=True)[1]
    threshold = 2 * np.log(max(effects.size, len(row_indices)))
    outcomes = zip(
        dataset.split_by_outcome(out_of_fold_eta[row_indices]), dataset.schema.split_by_outcome(effects), strict=True
    )
    for (family, response, eta), outcome_effects in outcomes:
        response = response.take(row_indices)
        if not response.weight.any() or family.is_uninformative(response):
            continue
        for _ in range(REFIT.max_correction_steps):
            balanced_eta = eta + family.compute_optimal_shift(response, eta)
            score, information = family.compute_score_and_information(response, balanced_eta)
            gradients = design.T @ score
            # The larger of the model's variance and the observed one, which allows for large claims and for groups.
            dispersion = family.compute_pearson_chi2(response, balanced_eta) / np.count_nonzero(response.weight)
            observed_variances = squared_design.T @ score**2 - (gradients.T**2 / row_counts).T
            variances = np.maximum(dispersion * (squared_design.T @ information), observed_variances)
            index: Any = np.unravel_index(np.argmax(gradients**2 / (variances + _EPSILON)), gradients.shape)
            values = design[:, [index[0]]].toarray()[:, 0]
            unit_scores = np.bincount(unit_ids, values * score[:, *index[1:]])[np.unique(unit_ids[values != 0])]
            # A single unit is no evidence of an effect in other units.
            unit_variance = len(unit_scores) * unit_scores.var(ddof=1) if len(unit_scores) > 1 else np.inf
            statistic = gradients[index] ** 2 / (max(variances[index], unit_variance) + _EPSILON)
            if statistic <= threshold:
                break
            step = (1 - (threshold / statistic) ** 2) * _fit_coefficient(
                family, response, balanced_eta, values, index[1:]
            )
            outcome_effects[index] += step
            eta[:, *index[1:]] += step * values
    return effects


def _fit_coefficient(
    family: Family, response: Response, eta: np.ndarray, values: np.ndarray, class_index: tuple[Any, ...]
) -> float:
    """Return the maximum-likelihood coefficient of the feature `values` on top of `eta`, in one class's η if any."""
    row_indices = np.flatnonzero(values)
    response = response.take(row_indices)
    direction = np.zeros_like(eta[row_indices])
    direction[:, *class_index] = values[row_indices]
    limit = _MAX_EFFECT * family.compute_eta_scale(response) / np.abs(values[row_indices]).mean()

    def compute_deviance(coefficient: float) -> float:
        return family.compute_deviances(response, eta[row_indices] + coefficient * direction).sum()

    return float(optimize.minimize_scalar(compute_deviance, bounds=(-limit, limit)).x)
