"""Binning of rows into the levels, bands and periods by which a metric is broken down."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from textrisk_tf.display.number_formatting import format_number
from textrisk_tf.metrics.sample import Sample

MISSING = "(missing)"
OTHERS = "(others)"
UNSEEN = "(unseen)"
MAX_PERIODS = 16
_TRAILING_LEVELS = (MISSING, UNSEEN, OTHERS)
_MAX_LEVELS = 15
_MAX_SEGMENTS = 30
_SEGMENT_BAND_COUNT = 10


def assign_levels(sample: Sample, by: Any, max_bands: int) -> pd.Categorical:
    """Return the level of each row of `sample`, given the values `by`.

    Numbers and dates with more than `max_bands` unique values are binned by equal exposure. Small levels are pooled.
    """
    values = pd.Series(sample.take(by, "by"))
    dtype = getattr(by, "dtype", None)
    if isinstance(dtype, pd.CategoricalDtype) and dtype.ordered:
        labels = values.astype(object).fillna(MISSING)
        level_order = [*dtype.categories, MISSING]
    elif _is_quantity(values):
        not_missing = values.notna()
        is_binned = values.nunique() > max_bands
        band_ids = values
        if is_binned:
            ranks = values.rank(method="dense", na_option="top").to_numpy()
            band_ids = pd.Series(sample.assign_bins(ranks, max_bands))
        bands = values[not_missing].groupby(band_ids[not_missing])
        band_labels = {band_id: format_range(band_values, is_binned) for band_id, band_values in bands}
        labels = band_ids.map(band_labels).where(not_missing, MISSING)
        level_order = [*band_labels.values(), MISSING]
    else:
        labels = values.fillna("").astype(str).replace("", MISSING)
        largest_levels = pd.Series(sample.volume).groupby(labels).sum().nlargest(max(_MAX_LEVELS, max_bands)).index
        labels = labels.where(labels.isin(largest_levels), OTHERS)
        level_order = [*sorted(set(largest_levels) - set(_TRAILING_LEVELS)), *_TRAILING_LEVELS]
    return pd.Categorical(labels, list(dict.fromkeys(level_order))).remove_unused_categories()


def choose_segment_band_count(by: Any) -> int:
    """Return a `max_bands` that keeps each value of `by` as a level, unless there are too many numbers or dates."""
    values = pd.Series(np.ravel(by))
    return _SEGMENT_BAND_COUNT if _is_quantity(values) and values.nunique() > _MAX_SEGMENTS else _MAX_SEGMENTS


def coarsen_periods(periods: pd.PeriodIndex, frequencies: Sequence[str], max_periods: int) -> pd.PeriodIndex:
    """Convert `periods` to the first of `frequencies` that gives at most `max_periods` values, or else to the last."""
    for frequency in frequencies:
        coarsened = periods.asfreq(frequency)
        if coarsened.nunique() <= max_periods:
            break
    return coarsened


def assign_periods(times: np.ndarray) -> Any:
    """Bin dates into at most `MAX_PERIODS` days, months, quarters or years. Numbers are returned unchanged."""
    if times.dtype.kind != "M":
        return times
    periods = coarsen_periods(pd.DatetimeIndex(times).to_period("D"), ("D", "M", "Q", "Y"), MAX_PERIODS)
    if periods.nunique() <= MAX_PERIODS:
        return pd.Categorical(periods, ordered=True).rename_categories(str)
    # As numbers, the years are binned further by `assign_levels`.
    return periods.year.to_series().where(periods.notna()).to_numpy()


def format_range(values: pd.Series, is_rounded: bool = False) -> str:
    """Format numbers or dates as "minimum to maximum", or as one value if the two are equal."""
    return " to ".join(dict.fromkeys(_format_bound(bound, is_rounded) for bound in (values.min(), values.max())))


def _is_quantity(values: pd.Series) -> bool:
    return values.dtype.kind in "fiuM"


def _format_bound(value: Any, is_rounded: bool) -> str:
    if isinstance(value, pd.Timestamp):
        return f"{value:%Y-%m-%d}"
    is_year = 1800 <= value <= 2100 and value % 1 == 0
    if is_year:
        return f"{value:.0f}"
    return format_number(value, 3) if is_rounded else f"{value:,.10g}"
