"""Drift in a numeric or categorical column."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy import stats

from textrisk_tf.inference.scoring_counts import ScoringCounts
from textrisk_tf.models.metadata import Card
from textrisk_tf.monitoring.bands import Histogram, format_band_labels, group_levels
from textrisk_tf.monitoring.significance import Check, EffectiveSampleSizes, check_share
from textrisk_tf.schema import Categorical, Date, Numeric
from textrisk_tf.serialization.column_profiles import count_per_band

# In training standard deviations. A normal variable that shifts this far has a stability index of 0.1.
_MIN_MEAN_SHIFT = 0.32


class QuantityDrift:
    """Accumulates a numeric covariate, the exposure or the offset. Without bands, a covariate's mean is tested."""

    def __init__(self, quantity: Numeric, card: Card, is_covariate: bool) -> None:
        self.quantity = quantity
        self.is_covariate = is_covariate
        profile = card["profiles"][quantity.name]
        self.edges = profile["edges"]
        self.histogram = None
        if self.edges:
            self.histogram = Histogram(quantity.name, format_band_labels(self.edges, quantity), profile["shares"])
        self.training_missing_share = profile["missing"]
        # The count, sum and sum of squares of the standardized values.
        self.moments = np.zeros(3)

    def add(self, values: np.ndarray) -> None:
        """Record a chunk's values."""
        standardized = (values[np.isfinite(values)] - self.quantity.mean) / self.quantity.scale
        self.moments += len(standardized), standardized.sum(), standardized @ standardized
        if self.histogram:
            self.histogram.counts += count_per_band(values, self.edges)

    def iter_checks(self, counts: ScoringCounts, sizes: EffectiveSampleSizes) -> Iterator[Check]:
        """Yield the checks of the missing share, the distribution and the range."""
        name = self.quantity.name
        missing_share = counts.missing[name] / counts.row_count
        yield check_share(
            f"share of missing values in {name}", self.training_missing_share, missing_share, sizes, is_two_sided=True
        )
        non_missing_sizes = sizes.scale(1 - self.training_missing_share, 1 - missing_share)
        # Calendar time always drifts, so it is reported but never flagged.
        is_time = self.quantity.trend or isinstance(self.quantity, Date)
        for check in self._iter_value_checks(counts, sizes, non_missing_sizes):
            yield replace(check, p_value=np.nan) if is_time else check

    def _iter_value_checks(
        self, counts: ScoringCounts, sizes: EffectiveSampleSizes, non_missing_sizes: EffectiveSampleSizes
    ) -> Iterator[Check]:
        name = self.quantity.name
        if self.histogram:
            yield self.histogram.check(non_missing_sizes)
        elif self.is_covariate and self.moments[0] and not isinstance(self.quantity, Date):
            yield self._check_mean(non_missing_sizes)
        if self.quantity.bounds:
            # The probability that a new draw from the training population is its minimum or maximum.
            expected_share = min(2 / (sizes.training + 1), 1)
            share = counts.out_of_range[name] / counts.row_count
            yield replace(check_share(f"share out of range in {name}", expected_share, share, sizes), training=0.0)

    def _check_mean(self, sizes: EffectiveSampleSizes) -> Check:
        shift, mean_square = self.moments[1:] / self.moments[0]
        standard_error = np.sqrt(1 / max(sizes.training, 1) + max(mean_square - shift**2, 1) / sizes.current)
        p_value = 2 * stats.norm.sf(abs(shift) / standard_error)
        current_mean = self.quantity.mean + shift * self.quantity.scale
        is_material = abs(shift) > _MIN_MEAN_SHIFT
        return Check(f"mean of {self.quantity.name}", self.quantity.mean, current_mean, p_value, is_material)


class CategoryDrift:
    """Accumulates the level counts of a categorical covariate."""

    def __init__(self, category: Categorical, card: Card) -> None:
        self.category = category
        self.bands = group_levels(category)
        shares = np.array(category.shares)
        labels = [
            category.levels[band[0]] + (f" and {len(band) - 1} more" if len(band) > 1 else "") for band in self.bands
        ]
        self.histogram = (
            Histogram(category.name, labels, [shares[band].sum() for band in self.bands]) if labels else None
        )
        is_missing = np.array([not level for level in category.levels], bool)
        self.training_missing_share = float(shares[is_missing].sum())
        self.training_pooled_share = max(round(1 - shares.sum(), 9), 0.0)
        # Good-Turing estimate: unseen levels are about as likely as the levels at the minimum frequency.
        source_count = card["profiles"][category.name]["sources"]
        is_borderline = shares * source_count < (card["min_sources"] if category.credibility else 1) + 0.5
        borderline_share = float(shares[is_borderline & ~is_missing].sum())
        self.expected_unseen_share = min(self.training_pooled_share + borderline_share, 1.0)

    def add(self, values: np.ndarray) -> None:
        """Record a chunk's values."""
        if self.histogram:
            level_indices = self.category.find_level_indices(values)
            level_counts = np.bincount(level_indices + 1, minlength=len(self.category.levels) + 1)[1:]
            self.histogram.counts += [level_counts[band].sum() for band in self.bands]

    def iter_checks(self, counts: ScoringCounts, sizes: EffectiveSampleSizes) -> Iterator[Check]:
        """Yield the checks of the missing share, the distribution and the unseen levels."""
        name = self.category.name
        missing_share = counts.missing[name] / counts.row_count
        unseen_share = counts.unseen[name] / counts.row_count
        yield check_share(
            f"share of missing values in {name}", self.training_missing_share, missing_share, sizes, is_two_sided=True
        )
        if self.histogram:
            training_fraction = 1 - self.training_missing_share - self.training_pooled_share
            yield self.histogram.check(sizes.scale(training_fraction, 1 - missing_share - unseen_share))
        check = check_share(f"share of unseen levels in {name}", self.expected_unseen_share, unseen_share, sizes)
        yield replace(check, training=self.training_pooled_share)
