"""The validated arrays from which every metric is computed, with bootstrap resampling and binning."""

from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd

from textrisk_tf.errors import InputError, raise_for_invalid_rows
from textrisk_tf.randomness import create_generator

MIN_ROWS_FOR_INTERVAL = 10
_RESAMPLE_COUNT = 2000
# More rows or groups than this are merged at random, which preserves the bootstrap's variance and bounds its cost.
_MAX_BOOTSTRAP_UNITS = 4000
_MAX_BOOTSTRAP_RANKS = 500
_MAX_CURVE_POINTS = 200
# Besides NaN and None: a blank field, and the id that `encode_groups` gives it.
_MISSING_GROUP_LABELS = ("", -1)


class Sample:
    """The rows that have an outcome, a positive weight and a positive exposure.

    Attributes:
        is_included: A mask of those rows among all the input rows.
        y: Their outcomes.
        weight: Their weights.
        exposure: Their exposures.
        volume: Their weight × exposure.
    """

    def __init__(self, observed: Any, weights: Any = None, exposure: Any = None) -> None:
        y = np.asarray(observed, float)
        y = y[:, 0] if y.shape[1:] == (1,) else y
        if y.ndim != 1:
            raise InputError(f"'observed' has the shape {y.shape}. Pass the outcomes of one target at a time.")
        # Weights and exposures are validated in every row, before any row is excluded.
        self.is_included = np.ones(len(y), bool)
        weights = np.ones(len(y)) if weights is None else self.take_finite(weights, "weights")
        exposure = np.ones(len(y)) if exposure is None else self.take_finite(exposure, "exposure")
        is_negative = (weights < 0) | (exposure < 0)
        raise_for_invalid_rows(is_negative, "weights or exposure", "must be zero or more", "Correct those rows.")
        self.is_included = ~np.isnan(y) & (weights > 0) & (exposure > 0)
        if not self.is_included.any():
            raise InputError("No row has an outcome with a positive weight and exposure.")
        self.y = y[self.is_included]
        self.weight = weights[self.is_included]
        self.exposure = exposure[self.is_included]
        self.volume = self.weight * self.exposure

    def take(self, values: Any, name: str) -> np.ndarray:
        """Return the entries of `values` for the included rows. `name` identifies the argument in errors."""
        array = np.asarray(values)
        if array.size != len(self.is_included):
            raise InputError(f"'{name}' has {array.size:,} values for {len(self.is_included):,} outcomes.")
        return array.reshape(-1)[self.is_included]

    def take_finite(self, values: Any, name: str = "predicted") -> np.ndarray:
        """Return the entries of `values` for the included rows as floats, and raise if any is not finite."""
        numbers = self.take(values, name).astype(float)
        self.raise_for_invalid_rows(~np.isfinite(numbers), name, "must be a finite number in every evaluated row")
        return numbers

    def raise_for_invalid_rows(self, invalid_mask: np.ndarray, name: str, constraint: str) -> None:
        """Raise if `invalid_mask` marks any included row, and report its number among all the input rows."""
        input_mask = np.zeros(len(self.is_included), bool)
        input_mask[self.is_included] = invalid_mask
        raise_for_invalid_rows(input_mask, name, constraint, "Correct or remove those rows.")

    def compute_totals(self, values: np.ndarray, bin_indices: np.ndarray) -> np.ndarray:
        """Return the weighted totals `[columns, bins]` of `values`, which is `[rows, columns]`."""
        return np.array([np.bincount(bin_indices, self.weight * column) for column in values.T])

    def bootstrap_totals(
        self, values: np.ndarray, groups: Any = None, bin_indices: np.ndarray | None = None
    ) -> np.ndarray:
        """Return the weighted totals `[resamples, columns, bins]` of `values` in each bootstrap resample.

        The resampled units are the `groups`, or else the rows. If there is only one unit, the totals are NaN.
        """
        labels = pd.Series(np.arange(len(values)) if groups is None else self.take(groups, "groups"))
        # Each row with a missing group is a separate unit.
        unit_ids = pd.factorize(labels.mask(labels.isin(_MISSING_GROUP_LABELS)))[0]
        unit_ids = np.where(unit_ids < 0, unit_ids.max() + np.cumsum(unit_ids < 0), unit_ids)
        unit_count = min(int(unit_ids.max()) + 1, _MAX_BOOTSTRAP_UNITS)
        unit_ids = create_generator("merged units").permutation(unit_ids.max() + 1)[unit_ids] % unit_count
        bin_indices = np.zeros(len(values), int) if bin_indices is None else bin_indices.astype(int)
        bin_count = int(bin_indices.max()) + 1
        flat_indices = unit_ids * bin_count + bin_indices
        unit_totals = [
            np.bincount(flat_indices, self.weight * column, unit_count * bin_count).reshape(unit_count, bin_count)
            for column in values.T
        ]
        resampled_totals = _draw_bootstrap_counts(unit_count) @ np.hstack(unit_totals)
        return resampled_totals.reshape(_RESAMPLE_COUNT, -1, bin_count) * (1.0 if unit_count > 1 else np.nan)

    def pool_ranks(self, ranks: np.ndarray) -> np.ndarray:
        """Return zero-based `ranks`, with adjacent ones merged if there are too many to use as bootstrap bins."""
        if ranks.max() < _MAX_BOOTSTRAP_RANKS:
            return ranks
        return self.assign_bins(ranks.astype(float), _MAX_BOOTSTRAP_RANKS) - 1

    def assign_bins(self, sort_keys: np.ndarray, bin_count: int) -> np.ndarray:
        """Return each row's bin, numbered from 1 by ascending `sort_keys`.

        The bins have approximately equal volumes, and tied rows share a bin.
        """
        _, ranks = np.unique(merge_near_ties(sort_keys), return_inverse=True)
        volumes = np.bincount(ranks, self.volume)
        midpoints = (np.cumsum(volumes) - volumes / 2) / volumes.sum()
        _, bin_by_rank = np.unique(np.minimum((midpoints * bin_count).astype(int), bin_count - 1), return_inverse=True)
        return bin_by_rank[ranks] + 1


@lru_cache(maxsize=1)
def _draw_bootstrap_counts(unit_count: int) -> np.ndarray:
    """Return `[resamples, units]`: the number of times that each unit occurs in each bootstrap resample."""
    generator = create_generator("bootstrap")
    counts = [
        np.bincount(generator.integers(unit_count, size=unit_count), minlength=unit_count)
        for _ in range(_RESAMPLE_COUNT)
    ]
    return np.array(counts, "uint8")


def merge_near_ties(values: np.ndarray) -> np.ndarray:
    """Return `values` with differences of float32 rounding size removed.

    Equal rates differ by that much after they are multiplied by exposure in float32 and divided again.
    """
    order = np.argsort(values, kind="stable")
    sorted_values = values[order]
    starts_run = np.r_[True, np.diff(sorted_values) > 2.5e-7 * np.abs(sorted_values[1:])]
    merged = np.empty(len(values))
    merged[order] = sorted_values[starts_run][np.cumsum(starts_run) - 1]
    return merged


def divide_or_nan(numerator: Any, denominator: Any) -> Any:
    """Return `numerator / denominator`, or NaN where the denominator is 0."""
    return np.asarray(numerator) / np.where(np.asarray(denominator) == 0, np.nan, denominator)


def compute_percentile_interval(resampled: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the 2.5th and 97.5th percentiles of each column of `resampled`, ignoring NaN."""
    low, high = pd.DataFrame(resampled).quantile([0.025, 0.975]).to_numpy()
    return low, high


def correct_proportion_interval(proportion: Any, low: Any, high: Any, row_count: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return a proportion's bootstrap interval, or the Clopper-Pearson one at 0 and 1, where all resamples agree."""
    exact_bound = 0.025 ** (1 / np.maximum(row_count, 1))
    low = np.where(np.isclose(proportion, 1), exact_bound, low)
    high = np.where(np.isclose(proportion, 0), 1 - exact_bound, np.minimum(high, 1))
    return low, high


def downsample_curve(curve: pd.DataFrame) -> pd.DataFrame:
    """Return at most 200 evenly spaced rows of `curve`, for plotting."""
    return curve.iloc[np.unique(np.linspace(0, len(curve) - 1, _MAX_CURVE_POINTS).astype(int))]
