"""Calibration of the overall level on out-of-fold η.

Flexible components partly memorize the largest claims. Those rows then take a larger share of the fitted total than
similar new rows would, so a level that balances the fitted rows is too low for new ones.
"""

import numpy as np

from textrisk_tf.dataset.training_data import Dataset
from textrisk_tf.ensemble.component_fit import Etas


def compute_out_of_fold_eta(dataset: Dataset, etas: Etas) -> np.ndarray:
    """Return the out-of-fold η at the level of the final η, once that is balanced on the fitted rows."""
    fit_indices = dataset.splits.fit_indices
    shifts = dataset.compute_balance_shifts(etas.final, fit_indices)
    information = np.column_stack(
        [
            family.compute_score_and_information(response.take(fit_indices), eta[fit_indices])[1]
            for family, response, eta in dataset.split_by_outcome(etas.final + shifts)
        ]
    )
    return etas.get_out_of_fold_eta(dataset.splits, information + np.finfo(float).tiny) + shifts


def compute_optimism_shifts(dataset: Dataset, balanced_eta: np.ndarray, out_of_fold_eta: np.ndarray) -> np.ndarray:
    """Return each target's shift that raises or lowers the out-of-fold total to that of `balanced_eta`.

    The shift is shrunk by its own standard error, so a gap that rests on one claim changes nothing.
    """
    splits = dataset.splits
    shifts = np.zeros(len(dataset.schema.targets))
    for index, (family, response, eta) in enumerate(dataset.split_by_outcome(balanced_eta)):
        row_indices = splits.selection_indices[response.weight[splits.selection_indices] > 0]
        response = response.take(row_indices)
        if family.has_classes or family.is_additive or len(row_indices) < 2 or family.is_uninformative(response):
            continue
        # The model's text effect is clipped to its training range.
        etas = eta[row_indices], np.minimum(out_of_fold_eta[row_indices, index], eta[splits.fit_indices].max())
        in_sample_means, out_of_fold_means = (family.compute_actual_and_expected(response, eta)[1] for eta in etas)
        gaps = response.weight * (in_sample_means - out_of_fold_means)
        if gaps.sum() ** 2 > gaps.var() * len(gaps):
            credibility = 1 - gaps.var() * len(gaps) / gaps.sum() ** 2
            in_sample_shift, out_of_fold_shift = (family.compute_balance_shift(response, eta) for eta in etas)
            shifts[index] = credibility * (out_of_fold_shift - in_sample_shift)
    return shifts
