"""Ranking metrics: lift tables, the Lorenz curve and the Gini index."""

from typing import Any

import numpy as np
import pandas as pd

from textrisk_tf.metrics.sample import Sample, divide_or_nan, merge_near_ties


def _compute_rates_by_bin(sample: Sample, sort_keys: np.ndarray, bin_count: int, **totals: np.ndarray) -> pd.DataFrame:
    """Return each bin's exposure, and the rate per unit of exposure of each array in `totals`."""
    columns = {"bin": sample.assign_bins(sort_keys, bin_count), "exposure": sample.volume}
    columns |= {name: sample.weight * values for name, values in totals.items()}
    table = pd.DataFrame(columns).groupby("bin").sum()
    return table.assign(**{name: table[name] / table["exposure"] for name in totals}).reset_index()


def lift(observed: Any, predicted: Any, weights: Any = None, exposure: Any = None, bins: int = 10) -> pd.DataFrame:
    """Compare observed and predicted rates, from the lowest predictions to the highest.

    Args:
        observed: Each row's outcome, as a total. Rows with NaN are excluded.
        predicted: Each row's expected outcome, exposure included.
        weights: Each row's weight; by default 1.
        exposure: Each row's exposure; by default 1.
        bins: The number of bins.

    Returns:
        A table of bins of equal `exposure`, with their `observed` and `predicted` rates.
    """
    sample = Sample(observed, weights, exposure)
    mean = sample.take_finite(predicted)
    return _compute_rates_by_bin(sample, mean / sample.exposure, bins, observed=sample.y, predicted=mean)


def double_lift(
    observed: Any, predicted: Any, rival: Any, weights: Any = None, exposure: Any = None, bins: int = 10
) -> pd.DataFrame:
    """Compare two models' rates with the observed rate, in bins of their disagreement.

    Args:
        observed: Each row's outcome, as a total. Rows with NaN are excluded.
        predicted: Each row's expected outcome, exposure included.
        rival: The baseline's predictions.
        weights: Each row's weight; by default 1.
        exposure: Each row's exposure; by default 1.
        bins: The number of bins.

    Returns:
        A table of bins of equal `exposure`, with their `observed` and `predicted` rates and the baseline's (`rival`).
        Rows are ordered by the ratio of the two predictions, or by their difference if some are not positive.
    """
    sample = Sample(observed, weights, exposure)
    mean = sample.take_finite(predicted)
    baseline_mean = sample.take_finite(rival, "rival")
    is_positive = min(mean.min(), baseline_mean.min()) > 0
    sort_keys = mean / baseline_mean if is_positive else (mean - baseline_mean) / sample.exposure
    return _compute_rates_by_bin(sample, sort_keys, bins, observed=sample.y, predicted=mean, rival=baseline_mean)


def lorenz(observed: Any, predicted: Any, weights: Any = None, exposure: Any = None) -> pd.DataFrame:
    """Compute the Lorenz curve, which shows how well the predictions rank the risks.

    Args:
        observed: Each row's outcome, as a total. Rows with NaN are excluded.
        predicted: Each row's expected outcome, exposure included.
        weights: Each row's weight; by default 1.
        exposure: Each row's exposure; by default 1.

    Returns:
        The cumulative shares of `exposure` and of `observed` outcomes, from the lowest predicted rate up. Tied
        predictions make one step.
    """
    sample = Sample(observed, weights, exposure)
    _, ranks = np.unique(merge_near_ties(sample.take_finite(predicted) / sample.exposure), return_inverse=True)
    totals = {"exposure": np.bincount(ranks, sample.volume), "observed": np.bincount(ranks, sample.weight * sample.y)}
    shares = {name: np.r_[0, divide_or_nan(np.cumsum(values), values.sum())] for name, values in totals.items()}
    return pd.DataFrame(shares)


def gini(observed: Any, predicted: Any, weights: Any = None, exposure: Any = None, normalised: bool = False) -> float:
    """Measure how well the predictions rank the risks. Higher is better, and 0 is chance.

    Args:
        observed: Each row's outcome, as a total. Rows with NaN are excluded.
        predicted: Each row's expected outcome, exposure included.
        weights: Each row's weight; by default 1.
        exposure: Each row's exposure; by default 1.
        normalised: Whether to divide by the index of a perfect ranking.

    Returns:
        Twice the area between the Lorenz curve and the diagonal.
    """
    curve = lorenz(observed, predicted, weights, exposure)
    index = 1 - 2 * float(np.trapezoid(curve["observed"], curve["exposure"]))
    return float(divide_or_nan(index, gini(observed, observed, weights, exposure))) if normalised else index
