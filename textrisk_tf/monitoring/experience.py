"""Actual against expected, in total and by period, with a prediction interval for each total."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special, stats

from textrisk_tf.distributions.predictive import RowPredictions
from textrisk_tf.families import Family
from textrisk_tf.inference.fitted_model import FittedModel
from textrisk_tf.inference.scored_table import ScoredTable
from textrisk_tf.monitoring.periods import PeriodBinner
from textrisk_tf.monitoring.significance import FALSE_ALARM_RATE, TOTAL_TOLERANCE
from textrisk_tf.schema.frames import get_column
from textrisk_tf.schema.grouping import encode_sources
from textrisk_tf.schema.level_matching import get_exact_keys
from textrisk_tf.schema.string_conversion import to_strings
from textrisk_tf.serialization.column_profiles import compute_design_effect

# Rows, or whole groups, are assigned to this many batches, whose variance gives the standard error.
_BATCH_COUNT = 50
_VARIANCE_SAMPLE_SIZE = 200
_QUANTILE_LEVELS = special.expit(np.arange(-5.0, 9.0))
# SciPy's Poisson quantiles are NaN or take minutes for very large means, where the normal ones are accurate.
_MAX_POISSON_MEAN = 1e6
_OTHER_LABELS = "(other labels)"


class Experience:
    """Accumulates weighted actual and expected totals by target or class, over the rows with an outcome and a score."""

    def __init__(self, model: FittedModel, periods: PeriodBinner | None) -> None:
        self.model = model
        self.periods = periods
        self.targets = list(zip(model.schema_.targets, model.families_, strict=True))
        if model.schema_.label:
            self.targets.append((_OTHER_LABELS, model.families_[0]))
        # By period, `[4, batches, targets]`: the row count, the actual and expected totals, and the variance.
        self.totals: dict[float, np.ndarray] = {}

    def add(self, scored: ScoredTable, excluded_mask: np.ndarray | None = None) -> None:
        """Add a chunk to the totals, except the `[rows, targets]` entries in `excluded_mask`."""
        outcomes = scored.outcomes
        observed, means = self._get_observed_and_means(scored)
        included_mask = ~np.isnan(observed) & ~np.isnan(means) & (outcomes.weight * outcomes.exposure > 0)[:, None]
        if excluded_mask is not None:
            included_mask &= ~excluded_mask
        row_periods = self.periods.assign_periods(scored) if self.periods else np.zeros(len(scored))
        periods, period_indices = np.unique(row_periods, return_inverse=True)
        bin_indices = period_indices * _BATCH_COUNT + _assign_batches(scored)
        bin_count = len(periods) * _BATCH_COUNT
        totals = np.zeros((4, bin_count, len(self.targets)))
        limits = outcomes.bounds.limit if outcomes.bounds else np.full(len(scored), np.inf)
        design_effect = 1.0 if scored.groups is None else compute_design_effect(encode_sources(scored.groups))
        for target_index in np.flatnonzero(included_mask.any(axis=0)).tolist():
            row_mask = included_mask[:, target_index]
            target, family = self.targets[target_index]
            predictions = RowPredictions(means[:, target_index], outcomes.exposure, outcomes.weight).take(row_mask)
            actual = predictions.weight * observed[row_mask, target_index]
            expected = predictions.weight * predictions.mean
            variances = design_effect * self._compute_variances(target, family, predictions, limits[row_mask])
            totals[..., target_index] = [
                np.bincount(bin_indices[row_mask], values, bin_count) for values in (None, actual, expected, variances)
            ]
        for period, period_totals in zip(periods.tolist(), np.split(totals, len(periods), axis=1), strict=True):
            self.totals[period] = self.totals.get(period, 0) + period_totals

    def _get_observed_and_means(self, scored: ScoredTable) -> tuple[np.ndarray, np.ndarray]:
        """Return two `[rows, targets]` arrays. A classifier's have an extra column for labels unseen in training."""
        if not scored.schema.label:
            return scored.observed, scored.means
        # Good-Turing estimate: unseen labels are about as likely as the labels that occurred once in training.
        card = self.model.card_
        singleton_count = sum(target["mean_rate"] * card["rows"] < 2 for target in card["targets"].values())
        unseen_probability = np.where(np.isnan(scored.means[:, 0]), np.nan, (1 + singleton_count) / (card["rows"] + 2))
        observed = np.column_stack([scored.observed, 1 - scored.observed.sum(axis=1)])
        return observed, np.column_stack([scored.means, unseen_probability])

    def _compute_variances(
        self, target: str, family: Family, predictions: RowPredictions, limits: np.ndarray
    ) -> np.ndarray:
        """Return the model's variance of each weighted outcome. The empirical one is too low until a large claim."""
        min_variances = np.zeros(len(limits))
        if family.has_fixed_dispersion:
            min_variances = predictions.weight * family.variance(predictions.mean)
        sizes = predictions.weight if family.is_additive else predictions.weight * predictions.mean
        if "predictive" not in self.model.card_["targets"].get(target, {}) or not sizes.any():
            return min_variances
        # Quantiles are slow, so the variance per unit of size is estimated on a size-proportional sample.
        positions = (np.arange(_VARIANCE_SAMPLE_SIZE) + 0.5) / _VARIANCE_SAMPLE_SIZE * sizes.sum()
        sample_indices = np.searchsorted(sizes.cumsum(), positions)
        sample = predictions.take(sample_indices)
        predictive = self.model.scorer_.get_predictive(target)
        quantiles = np.minimum(
            [predictive.quantile(level, sample) for level in _QUANTILE_LEVELS], limits[sample_indices]
        )
        squared_errors = np.square(sample.weight * (quantiles - sample.mean)) / sizes[sample_indices]
        unit_variance = np.average(squared_errors.mean(axis=1), weights=_QUANTILE_LEVELS * (1 - _QUANTILE_LEVELS))
        return np.maximum(min_variances, sizes * unit_variance)

    def to_frame(self) -> pd.DataFrame | None:
        """Return the totals, their `ratio` and its prediction interval by target and period, or None if empty."""
        totals_by_label = self._sum_by_period_label()
        training_row_count = self.model.card_["rows"]
        records = [
            _PeriodTotal.from_batches(target, period, family.is_additive, totals[..., target_index], training_row_count)
            for target_index, (target, family) in enumerate(self.targets)
            for period, totals in totals_by_label.items()
            # Unseen labels are listed only if any occurred, and other targets if they have any rows.
            if totals[1 if target == _OTHER_LABELS else 0, :, target_index].any()
        ]
        if not records:
            return None
        table = pd.DataFrame(records).rename(columns={"row_count": "rows"})
        table = table[["target", "period", "rows", "actual", "expected"]]
        low, high = np.transpose([record.compute_interval(FALSE_ALARM_RATE / len(records)) for record in records])
        actual = table["actual"]
        expected = table["expected"]
        is_significant = (actual < low) | (actual > high)
        is_material = (actual - expected).abs() > TOTAL_TOLERANCE * expected.abs()
        # The ratio is undefined unless the expected total is positive.
        denominator = expected.where(expected > 0)
        return table.assign(
            ratio=actual / denominator,
            low=low / denominator,
            high=high / denominator,
            flagged=is_significant & is_material,
        )

    def _sum_by_period_label(self) -> dict[str, np.ndarray]:
        labels = self.periods.format_labels() if self.periods else {}
        totals_by_label: dict[str, np.ndarray] = {}
        for period, totals in sorted(self.totals.items()):
            for label in filter(None, ("all", labels.get(period))):
                totals_by_label[label] = totals_by_label.get(label, 0) + totals
        return totals_by_label


@dataclass(frozen=True)
class _PeriodTotal:
    """The totals of one target in one period, with two estimates of the variance of the actual total."""

    target: str
    period: str
    is_additive: bool
    row_count: int
    actual: float
    expected: float
    model_variance: float
    empirical_variance: float

    @classmethod
    def from_batches(
        cls, target: str, period: str, is_additive: bool, totals: np.ndarray, training_row_count: int
    ) -> "_PeriodTotal":
        """Aggregate the `[4, batches]` totals."""
        row_counts, actual, expected, variances = totals
        batch_count = np.count_nonzero(row_counts)
        residuals = actual - expected - (actual - expected).sum() * row_counts / row_counts.sum()
        # The model's overall level has sampling error too.
        inflation = 1 + row_counts.sum() / training_row_count
        return cls(
            target,
            period,
            is_additive,
            row_count=int(row_counts.sum()),
            actual=actual.sum(),
            expected=expected.sum(),
            model_variance=inflation * variances.sum(),
            empirical_variance=inflation * residuals @ residuals * batch_count / max(batch_count - 1, 1),
        )

    def compute_interval(self, alpha: float) -> tuple[float, float]:
        """Return the 1 − `alpha` prediction interval of the actual total, as overdispersed Poisson or Gaussian."""
        variance = max(self.model_variance, self.empirical_variance)
        if self.is_additive and variance:
            return stats.norm.interval(1 - alpha, self.expected, np.sqrt(variance))
        if not (variance and self.expected > 0):
            return -np.inf, np.inf
        dispersion = max(self.model_variance / self.expected, self.empirical_variance / max(self.actual, self.expected))
        if self.expected / dispersion > _MAX_POISSON_MEAN:
            return stats.norm.interval(1 - alpha, self.expected, np.sqrt(dispersion * self.expected))
        low, high = stats.poisson.interval(1 - alpha, self.expected / dispersion)
        # Continuity correction, since amounts are not multiples of the average claim.
        return max(low - 0.5, 0) * dispersion, (high + 0.5) * dispersion


def _assign_batches(scored: ScoredTable) -> np.ndarray:
    """Return each row's batch index. Groups are hashed, so that a group has the same batch in every chunk."""
    row_batches = np.arange(len(scored)) % _BATCH_COUNT
    if scored.groups is None:
        return row_batches
    group_keys = get_exact_keys(to_strings(get_column(scored.frame, scored.settings["group"])))
    group_batches = (pd.util.hash_array(group_keys) % _BATCH_COUNT).astype(int)
    return np.where(scored.groups < 0, row_batches, group_batches)
