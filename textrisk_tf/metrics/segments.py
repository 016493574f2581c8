"""The main metrics for each value of a column, such as a claim's age."""

from typing import Any

import numpy as np
import pandas as pd

from textrisk_tf.families import Family, get_family
from textrisk_tf.metrics.binning import assign_levels, choose_segment_band_count
from textrisk_tf.metrics.calibration import actual_vs_expected
from textrisk_tf.metrics.deviance import make_response_and_eta
from textrisk_tf.metrics.ranking import gini
from textrisk_tf.metrics.sample import Sample, divide_or_nan


def by_segment(
    observed: Any,
    predicted: Any,
    by: Any,
    null: Any = None,
    weights: Any = None,
    family: str | Family = "poisson",
    exposure: Any = None,
    groups: Any = None,
) -> pd.DataFrame:
    """Compute the main metrics for each value of a column.

    Args:
        observed: Each row's outcome, as a total. Rows with NaN are excluded.
        predicted: Each row's expected outcome, exposure included.
        by: Each row's level, number or date. More than 30 numbers or dates are cut into ten bands of equal exposure.
        null: The null model's predictions; by default one rate, fitted to all these rows.
        weights: Each row's weight; by default 1.
        family: The family whose deviance and variance are used.
        exposure: Each row's exposure; by default 1.
        groups: Each row's group, to resample groups instead of rows.

    Returns:
        A table with each `level`, its deviance and the null model's, the share explained, the Gini index, and actual
        over expected with its 95% interval.
    """
    family = get_family(family)
    sample = Sample(observed, weights, exposure)
    mean = sample.take_finite(predicted)
    band_count = choose_segment_band_count(by)
    level_codes = assign_levels(sample, by, band_count).codes
    response, eta = make_response_and_eta(sample, family, predicted)
    if null is None:
        null_eta: Any = family.compute_balance_shift(response)
    else:
        _, null_eta = make_response_and_eta(sample, family, null, "null")
    level_weights = np.bincount(level_codes, sample.weight)
    deviance = np.bincount(level_codes, family.compute_deviances(response, eta)) / level_weights
    null_deviance = np.bincount(level_codes, family.compute_deviances(response, null_eta)) / level_weights
    level_masks = (level_codes == code for code in range(len(deviance)))
    totals = actual_vs_expected(observed, predicted, weights, exposure, by, band_count, groups)
    table = totals[["level", "rows"]].assign(
        deviance=deviance,
        null_deviance=null_deviance,
        explained=1 - divide_or_nan(deviance, null_deviance),
        gini=[gini(sample.y[mask], mean[mask], sample.weight[mask], sample.exposure[mask]) for mask in level_masks],
    )
    return table.join(totals[["actual", "expected", "ratio", "low", "high"]])
