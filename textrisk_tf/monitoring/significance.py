"""Tests for differences from training. A difference is flagged only if it is both material and significant."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special, stats

# The family-wise error rate of one table, which the Bonferroni correction divides among its rows.
FALSE_ALARM_RATE = 0.01
# The relative error in a total that is too small to flag.
TOTAL_TOLERANCE = 0.05
_MIN_STABILITY_INDEX = 0.1
_SHARE_SMOOTHING = 1e-3
_MIN_SHARE_DIFFERENCE = 0.02
_MIN_ODDS_RATIO = 1.3


class EffectiveSampleSizes(NamedTuple):
    """The equivalent numbers of independent rows in the training data and in the monitored table."""

    training: float
    current: float

    def scale(self, training_fraction: float, current_fraction: float) -> "EffectiveSampleSizes":
        """Return the sizes of subsets with these fractions of the rows."""
        return EffectiveSampleSizes(self.training * training_fraction, self.current * current_fraction)


@dataclass(frozen=True)
class Check:
    """One row of the drift table. If `p_value` is NaN, it is informational and never flagged."""

    measure: str
    training: float
    now: float
    p_value: float = np.nan
    is_material: bool = False


def compute_homogeneity_p_value(
    training_shares: np.ndarray, current_shares: np.ndarray, sizes: EffectiveSampleSizes, index_tolerance: float = 0.0
) -> float:
    """Return the G-test p-value of the hypothesis that the stability index of two samples is `index_tolerance`."""
    counts = np.array([training_shares * sizes.training, current_shares * sizes.current])
    counts = counts[:, counts.any(axis=0)]
    if counts.shape[1] < 2 or not min(sizes):
        return 1.0
    statistic = 2 * special.rel_entr(counts, stats.contingency.expected_freq(counts)).sum()
    noncentrality = index_tolerance / (1 / sizes.training + 1 / sizes.current)
    return float(stats.ncx2.sf(statistic, counts.shape[1] - 1, noncentrality))


def compute_share_p_value(training_share: float, current_share: float, sizes: EffectiveSampleSizes) -> float:
    """Return the G-test p-value of the hypothesis that two proportions are equal."""
    training_shares = np.array([training_share, 1 - training_share])
    current_shares = np.array([current_share, 1 - current_share])
    return compute_homogeneity_p_value(training_shares, current_shares, sizes)


def is_materially_above(share: float, reference: float) -> bool:
    """Return whether `share` exceeds `reference` by both the minimum difference and the minimum odds ratio."""
    return share > reference + _MIN_SHARE_DIFFERENCE and share * (1 - reference) > _MIN_ODDS_RATIO * reference * (
        1 - share
    )


def check_share(
    measure: str, training_share: float, current_share: float, sizes: EffectiveSampleSizes, is_two_sided: bool = False
) -> Check:
    """Test a proportion. A decrease is material only if `is_two_sided`."""
    is_material = is_materially_above(current_share, training_share) or (
        is_two_sided and is_materially_above(training_share, current_share)
    )
    p_value = compute_share_p_value(training_share, current_share, sizes)
    return Check(measure, training_share, current_share, p_value, is_material)


def check_stability(
    name: str, training_shares: np.ndarray, counts: np.ndarray, sizes: EffectiveSampleSizes, index_tolerance: float
) -> Check:
    """Test the population stability index of the band `counts` against the `training_shares`."""
    measure = f"stability index of {name}"
    if not counts.any():
        return Check(measure, 0.0, np.nan)
    current_shares = counts / counts.sum()
    log_ratios = np.log((current_shares + _SHARE_SMOOTHING) / (training_shares + _SHARE_SMOOTHING))
    stability_index = float((current_shares - training_shares) @ log_ratios)
    p_value = compute_homogeneity_p_value(training_shares, current_shares, sizes, index_tolerance)
    return Check(measure, 0.0, stability_index, p_value, stability_index > _MIN_STABILITY_INDEX)


def flag_checks(checks: Sequence[Check]) -> pd.DataFrame:
    """Return the drift table, which flags the material checks that are significant after the Bonferroni correction."""
    table = pd.DataFrame(checks)
    is_significant = table["p_value"] * table["p_value"].count() < FALSE_ALARM_RATE
    return table[["measure", "training", "now"]].assign(flagged=table["is_material"] & is_significant)
