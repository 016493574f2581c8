"""Calibration metrics: actual against expected totals, reliability curves and dispersion."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.isotonic import IsotonicRegression

from textrisk_tf.families import Family, get_family
from textrisk_tf.metrics.binning import assign_levels
from textrisk_tf.metrics.deviance import make_response_and_eta
from textrisk_tf.metrics.sample import MIN_ROWS_FOR_INTERVAL, Sample, compute_percentile_interval, divide_or_nan


def actual_vs_expected(
    observed: Any,
    predicted: Any,
    weights: Any = None,
    exposure: Any = None,
    by: Any = None,
    bands: int = 10,
    groups: Any = None,
) -> pd.DataFrame:
    """Compare actual with expected totals, overall or for each level of a factor.

    Args:
        observed: Each row's outcome, as a total. Rows with NaN are excluded.
        predicted: Each row's expected outcome, exposure included.
        weights: Each row's weight; by default 1.
        exposure: Each row's exposure; by default 1.
        by: Each row's level, number or date. The 15 levels with the most exposure are kept and the rest are pooled. An
            ordered `pandas.Categorical` is used unchanged.
        bands: A numeric `by` with more values than this is cut into this many bands of equal exposure.
        groups: Each row's group, to resample groups instead of rows.

    Returns:
        A table with each `level`, its `rows` and `exposure`, the `actual` and `expected` totals, their `ratio`, and
        that ratio's 95% bootstrap interval from `low` to `high`.
    """
    sample = Sample(observed, weights, exposure)
    levels = pd.Categorical(["all"] * len(sample.y)) if by is None else assign_levels(sample, by, bands)
    values = np.column_stack([sample.y, sample.take_finite(predicted)])
    row_counts = np.bincount(levels.codes)
    actual, expected = sample.compute_totals(values, levels.codes)
    resampled_actual, resampled_expected = sample.bootstrap_totals(values, groups, levels.codes).swapaxes(0, 1)
    low, high = compute_percentile_interval(divide_or_nan(resampled_actual, resampled_expected))
    # The bootstrap understates the uncertainty of a level with few rows or without claims.
    is_unreliable = (by is not None) & ((row_counts < MIN_ROWS_FOR_INTERVAL) | (low == high))
    return pd.DataFrame(
        {
            "level": levels.categories,
            "rows": row_counts,
            "exposure": np.bincount(levels.codes, sample.volume),
            "actual": actual,
            "expected": expected,
            "ratio": divide_or_nan(actual, expected),
            "low": np.where(is_unreliable, np.nan, low),
            "high": np.where(is_unreliable, np.nan, high),
        }
    )


def compute_level_z_scores(sample: Sample, family: Family, predicted: Any, levels: pd.Categorical) -> np.ndarray:
    """Return the z-score of actual minus expected for each level, after balancing the overall totals.

    The variance is at least the family's, since the empirical one is too low for a level without large claims.
    """
    response, eta = make_response_and_eta(sample, family, predicted)
    mean = family.link.inverse(eta + family.compute_balance_shift(response, eta) + response.offset)
    residuals = response.weight * (response.y - mean)
    variances = response.weight * family.variance(mean)
    variances *= divide_or_nan(residuals @ residuals, variances.sum())
    level_residuals = np.bincount(levels.codes, residuals)
    model_variances = np.bincount(levels.codes, variances)
    empirical_variances = np.bincount(levels.codes, residuals**2)
    return divide_or_nan(level_residuals, np.sqrt(np.maximum(model_variances, empirical_variances)))


def reliability(observed: Any, predicted: Any, weights: Any = None, exposure: Any = None) -> pd.DataFrame:
    """Fit a non-decreasing curve of observed rates on predicted ones, by isotonic regression.

    Args:
        observed: Each row's outcome, as a total. Rows with NaN are excluded.
        predicted: Each row's expected outcome, exposure included.
        weights: Each row's weight; by default 1.
        exposure: Each row's exposure; by default 1.

    Returns:
        The curve's breakpoints, `predicted` and `observed`. For a calibrated model they lie on the diagonal.
    """
    sample = Sample(observed, weights, exposure)
    predicted_rates = sample.take_finite(predicted) / sample.exposure
    curve = IsotonicRegression().fit(predicted_rates, sample.y / sample.exposure, sample.volume)
    return pd.DataFrame({"predicted": curve.X_thresholds_, "observed": curve.y_thresholds_})


def dispersion(
    observed: Any, predicted: Any, weights: Any = None, family: str | Family = "poisson", exposure: Any = None
) -> float:
    """Estimate the dispersion of the outcomes around the predictions.

    Args:
        observed: Each row's outcome, as a total. Rows with NaN are excluded.
        predicted: Each row's expected outcome, exposure included.
        weights: Each row's weight; by default 1.
        family: The family whose deviance and variance are used.
        exposure: Each row's exposure; by default 1.

    Returns:
        Pearson's χ² over the number of rows. For counts, 1 means that the variance is the family's.
    """
    family = get_family(family)
    sample = Sample(observed, weights, exposure)
    return family.compute_pearson_chi2(*make_response_and_eta(sample, family, predicted)) / len(sample.y)
