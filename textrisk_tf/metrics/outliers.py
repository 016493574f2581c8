"""The most influential rows: those with the largest outcomes and the largest deviances."""

from typing import Any

import numpy as np
import pandas as pd

from textrisk_tf.families import Family, get_family
from textrisk_tf.metrics.deviance import make_response_and_eta
from textrisk_tf.metrics.sample import Sample, divide_or_nan

MAX_LISTED_ROWS = 10


def largest_claims(observed: Any, predicted: Any, weights: Any = None, exposure: Any = None) -> pd.DataFrame:
    """List the ten largest weighted outcomes, and their effect on actual over expected.

    Args:
        observed: Each row's outcome, as a total. Rows with NaN are excluded.
        predicted: Each row's expected outcome, exposure included.
        weights: Each row's weight; by default 1.
        exposure: Each row's exposure; by default 1.

    Returns:
        A table with each one's `row`, counted from 1, its `actual` and `expected` outcome and its `share` of the total.
        `ratio_without` is actual over expected without that row and the larger ones.
    """
    sample = Sample(observed, weights, exposure)
    mean = sample.take_finite(predicted)
    actual = sample.weight * sample.y
    expected = sample.weight * mean
    table, row_indices = _summarize_largest_rows(sample, mean, actual)
    remaining_actual = actual.sum() - actual[row_indices].cumsum()
    remaining_expected = expected.sum() - expected[row_indices].cumsum()
    has_remaining_rows = np.arange(len(row_indices)) + 1 < len(mean)
    ratios = divide_or_nan(remaining_actual, remaining_expected)
    return table.assign(ratio_without=np.where(has_remaining_rows, ratios, np.nan))


def largest_misses(
    observed: Any, predicted: Any, weights: Any = None, family: str | Family = "poisson", exposure: Any = None
) -> pd.DataFrame:
    """List the ten rows with the most deviance.

    Args:
        observed: Each row's outcome, as a total. Rows with NaN are excluded.
        predicted: Each row's expected outcome, exposure included.
        weights: Each row's weight; by default 1.
        family: The family whose deviance and variance are used.
        exposure: Each row's exposure; by default 1.

    Returns:
        A table with each one's `row`, counted from 1, its `actual` and `expected` outcome and its `share` of the total
        deviance.
    """
    family = get_family(family)
    sample = Sample(observed, weights, exposure)
    deviances = family.compute_deviances(*make_response_and_eta(sample, family, predicted))
    table, _ = _summarize_largest_rows(sample, sample.take_finite(predicted), deviances)
    return table


def find_largest_rows(sample: Sample, values: np.ndarray) -> tuple[pd.DataFrame, np.ndarray]:
    """Return a table of the data `row` and `share` of the largest positive `values`, and their sample indices."""
    row_count = min(MAX_LISTED_ROWS, np.count_nonzero(values > 0))
    row_indices = np.argsort(-values, kind="stable")[:row_count]
    row_numbers = np.flatnonzero(sample.is_included)[row_indices] + 1
    return pd.DataFrame({"row": row_numbers, "share": divide_or_nan(values[row_indices], values.sum())}), row_indices


def _summarize_largest_rows(sample: Sample, mean: np.ndarray, values: np.ndarray) -> tuple[pd.DataFrame, np.ndarray]:
    """Return the result of `find_largest_rows`, with each row's actual and expected outcome added."""
    table, row_indices = find_largest_rows(sample, values)
    table = table.assign(actual=sample.y[row_indices], expected=mean[row_indices])
    return table[["row", "actual", "expected", "share"]], row_indices
