"""Estimation of a family's free shape parameter, such as α or Tweedie's power, once for all components."""

import numpy as np

from textrisk_tf.components import LEARNERS, fit_components
from textrisk_tf.components.linear.covariate_glm import CovariateGLM
from textrisk_tf.dataset.training_data import Dataset
from textrisk_tf.ensemble.component_fit import sum_etas
from textrisk_tf.ensemble.level_calibration import compute_out_of_fold_eta
from textrisk_tf.families.severity import Severity


def estimate_family_shapes(dataset: Dataset, is_unpenalized: bool) -> Dataset:
    """Return `dataset` with each free shape parameter fixed at its estimate from a preliminary GLM."""
    if not any(family.needs_shape_estimate(response) for family, response in dataset.family_response_pairs):
        return dataset
    fit_indices = dataset.splits.fit_indices
    penalty = 0.0 if is_unpenalized else None
    solutions = [
        CovariateGLM(dataset, outcome_index, penalty).solve(fit_indices)
        for outcome_index in range(len(dataset.families))
    ]
    if is_unpenalized:
        return dataset.with_families([solution.family for solution in solutions])
    coefficients = np.column_stack([solution.coefficients for solution in solutions])
    initial_dataset = _estimate_shapes_from_eta(dataset, fit_indices, dataset.features.design.matrix @ coefficients)
    if not (dataset.schema.texts and len(dataset.splits.selection_indices)):
        return initial_dataset

    # The text explains some of the residual dispersion, so estimate again from a GLM that includes it.
    fits = fit_components(initial_dataset, {name: LEARNERS[name]() for name in ("ngrams", "linear")})
    eta = compute_out_of_fold_eta(initial_dataset, sum_etas(initial_dataset, fits))
    return _estimate_shapes_from_eta(dataset, dataset.splits.selection_indices, eta)


def refit_dispersion(dataset: Dataset, original_dataset: Dataset, out_of_fold_eta: np.ndarray) -> Dataset:
    """Return `dataset` with the dispersion of a truncated or censored severity estimated from the whole ensemble.

    The ground-up mean depends on the dispersion, which is smaller around the ensemble than around the preliminary GLM.

    Args:
        dataset: The dataset on which the components were fitted.
        original_dataset: The dataset from before `estimate_family_shapes`, whose shape parameters are still free.
        out_of_fold_eta: The ensemble's η.
    """
    row_indices = dataset.splits.selection_indices
    if not (dataset.outcomes.bounds and isinstance(original_dataset.families[0], Severity) and len(row_indices) > 1):
        return dataset
    return _estimate_shapes_from_eta(original_dataset, row_indices, out_of_fold_eta)


def _estimate_shapes_from_eta(dataset: Dataset, row_indices: np.ndarray, eta: np.ndarray) -> Dataset:
    families = [
        family.estimate_shape(response.take(row_indices), outcome_eta[row_indices])
        for family, response, outcome_eta in dataset.split_by_outcome(eta)
    ]
    return dataset.with_families(families)
