"""Triage metrics: AUC, and the precision, recall and cost share of the rows with the highest predictions."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from textrisk_tf.errors import InputError
from textrisk_tf.metrics.sample import (
    Sample,
    compute_percentile_interval,
    correct_proportion_interval,
    divide_or_nan,
    merge_near_ties,
)

TOP_SHARES = (0.01, 0.05, 0.1, 0.2)
_CURVE_POINT_COUNT = 201


def triage(
    observed: Any,
    predicted: Any,
    threshold: float | None = None,
    top: Sequence[float] = TOP_SHARES,
    weights: Any = None,
    groups: Any = None,
) -> pd.DataFrame:
    """Measure the precision, recall and cost share of a review of the rows with the highest predictions.

    Args:
        observed: Each row's outcome, as a total. Rows with NaN are excluded.
        predicted: Each row's expected outcome, exposure included.
        threshold: The outcome above which a row is a positive. Without one, outcomes are 0 or 1, or shares of `weights`
            trials, and have no cost.
        top: The shares of the rows that might be reviewed.
        weights: Each row's weight; by default 1.
        groups: Each row's group, to resample groups instead of rows.

    Returns:
        A table with the AUC and, for each `top` share, the precision, the recall and the share of cost. Each `value`
        has a 95% bootstrap interval from `low` to `high`. Tied predictions count as if in random order.
    """
    if not all(0 < share <= 1 for share in top):
        raise InputError(f"Each top share must lie above 0 and up to 1, such as 0.05, but top is {list(top)}.")
    sample = Sample(observed, weights)
    values, ranks = _rank_rows(sample, predicted, threshold)
    estimates = _compute_metrics(sample.compute_totals(values, ranks)[None], top)
    resampled = _compute_metrics(sample.bootstrap_totals(values, groups, sample.pool_ranks(ranks)), top)
    low, high = compute_percentile_interval(np.column_stack(list(resampled.values())))
    table = pd.DataFrame(list(estimates), columns=["measure", "top"])
    table = table.assign(value=np.concatenate(list(estimates.values())), low=low, high=high)
    precision = table[table["measure"] == "precision"]
    reviewed_counts = precision["top"] * len(ranks)
    interval = correct_proportion_interval(precision["value"], precision["low"], precision["high"], reviewed_counts)
    table.loc[precision.index, ["low", "high"]] = np.column_stack(interval)
    return table


def gains(observed: Any, predicted: Any, threshold: float | None = None, weights: Any = None) -> pd.DataFrame:
    """Compute the gains curve of a review that starts with the highest predictions.

    Args:
        observed: Each row's outcome, as a total. Rows with NaN are excluded.
        predicted: Each row's expected outcome, exposure included.
        threshold: The outcome above which a row is a positive. Without one, outcomes are 0 or 1, or shares of `weights`
            trials, and have no cost.
        weights: Each row's weight; by default 1.

    Returns:
        A table with the `recall` and the share of `cost` in each `top` share of the rows.
    """
    sample = Sample(observed, weights)
    top = np.linspace(0, 1, _CURVE_POINT_COUNT)
    values, ranks = _rank_rows(sample, predicted, threshold)
    curves = _interpolate_gains(sample.compute_totals(values, ranks), top)
    return pd.DataFrame({"top": top} | dict(zip(("recall", "cost"), curves, strict=False)))


def _rank_rows(sample: Sample, predicted: Any, threshold: float | None) -> tuple[np.ndarray, np.ndarray]:
    """Return columns of ones, positives and any cost, and each row's dense rank from 0 for the highest prediction."""
    if threshold is None:
        is_invalid = (sample.y < 0) | (sample.y > 1)
        sample.raise_for_invalid_rows(is_invalid, "observed", "must lie between 0 and 1 unless there is a threshold")
        columns = [sample.y]
    elif np.isfinite(threshold):
        columns = [sample.y > threshold]
        # A share of the total cost is undefined if some outcomes are negative.
        if sample.y.min() >= 0:
            columns.append(sample.y)
    else:
        raise InputError(f"The threshold must be a finite amount, not {threshold}.")
    _, ranks = np.unique(-merge_near_ties(sample.take_finite(predicted)), return_inverse=True)
    return np.column_stack([np.ones(len(ranks)), *columns]), ranks


def _interpolate_gains(totals: np.ndarray, top: Any) -> np.ndarray:
    """Return the shares of the positives and of any cost in each `top` share, from `totals` of `[columns, ranks]`."""
    cumulative_totals = np.pad(totals.cumsum(axis=1), [(0, 0), (1, 0)])
    row_shares, *curves = divide_or_nan(cumulative_totals, totals.sum(axis=1, keepdims=True))
    return np.array([np.interp(top, row_shares, curve) for curve in curves])


def _compute_metrics(totals: np.ndarray, top: Sequence[float]) -> dict[tuple[str, float], np.ndarray]:
    """Return each resample's metrics by name and top share, from `totals` of `[resamples, columns, ranks]`."""
    weights = totals[:, 0]
    positives = totals[:, 1]
    negatives = weights - positives
    prevalence = positives.sum(axis=1) / weights.sum(axis=1)
    concordant_pairs = negatives * (positives.cumsum(axis=1) - positives / 2)
    auc = divide_or_nan(concordant_pairs.sum(axis=1), positives.sum(axis=1) * negatives.sum(axis=1))
    metrics = {("auc", np.nan): auc}
    gains_by_share = np.array([_interpolate_gains(resample_totals, top) for resample_totals in totals]).T
    for share, (recall, *cost) in zip(top, gains_by_share, strict=True):
        metrics["precision", share] = np.where(prevalence == 0, 0.0, recall * prevalence / share)
        metrics["recall", share] = recall
        if cost:
            metrics["cost", share] = cost[0]
    return metrics
