"""Each covariate's modeled effect on λ, and the effect that the outcomes show."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from textrisk_tf.inference.fitted_model import FittedModel
from textrisk_tf.inference.scored_table import ScoredTable
from textrisk_tf.metrics.binning import MISSING
from textrisk_tf.metrics.sample import MIN_ROWS_FOR_INTERVAL, Sample, compute_percentile_interval, divide_or_nan
from textrisk_tf.randomness import create_generator
from textrisk_tf.schema.frames import find_header

_COLUMNS = ["target", "covariate", "level", "relativity", "rows", "exposure", "estimate", "low", "high"]
_SAMPLE_SIZE = 50
_MAX_LEVELS = 15
_QUANTILE_LEVELS = [0.05, 0.25, 0.5, 0.75, 0.95]


class _CovariateGrid(NamedTuple):
    """The `values` at which a covariate is evaluated, with the index into them of the base and of each row (or -1)."""

    values: list[Any]
    base_index: int
    value_indices: np.ndarray


def relativities(model: FittedModel, table: Any) -> pd.DataFrame:
    """Return the prediction at each level or quantile of a covariate, over that at its base level or median.

    This is a geometric mean over a sample of rows whose other inputs stay as they are. For a Gaussian target it is a
    mean difference. A classifier has no relativities.

    Args:
        model: A fitted estimator.
        table: The rows, with the model's columns.

    Returns:
        A table of `target`, `covariate`, `level` and `relativity`. If the rows have outcomes, it also gives each
        level's volume and an `estimate`, which is the relativity corrected by the level's actual over expected, with a
        95% interval from `low` to `high`. A row counts toward the nearest quantile.
    """
    scored = ScoredTable(model, table)
    has_outcomes = all(find_header(scored.frame.columns, name) is not None for name in scored.schema.targets)
    return compute_relativities(scored, has_outcomes)


def compute_relativities(scored: ScoredTable, has_outcomes: bool = True) -> pd.DataFrame:
    """Return the table of `relativities` for a `ScoredTable`."""
    if scored.schema.label:
        return pd.DataFrame(columns=_COLUMNS)
    row_indices = create_generator("relativities").permutation(len(scored))[:_SAMPLE_SIZE]
    tables = []
    for name, grid in _build_grids(scored).items():
        overrides = {name: np.repeat(np.array(grid.values, object), len(row_indices))}
        rates = scored.predict_rates(np.tile(row_indices, len(grid.values)), overrides)
        rates = rates.reshape(len(grid.values), len(row_indices), -1)
        labels = [
            (value or MISSING) if isinstance(value, str) else scored.schema.quantities[name].format_value(value)
            for value in grid.values
        ]
        for target_index, (target, family) in enumerate(zip(scored.schema.targets, scored.families, strict=True)):
            target_rates = rates[:, :, target_index]
            effects = family.compute_effect(target_rates, target_rates[grid.base_index])
            multipliers = family.as_multiplier(effects.mean(axis=1))
            table = pd.DataFrame({"target": target, "covariate": name, "level": labels, "relativity": multipliers})
            if has_outcomes:
                table = table.join(_estimate_from_outcomes(scored, target_index, multipliers, grid.value_indices))
            tables.append(table)
    return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(columns=_COLUMNS)


def _build_grids(scored: ScoredTable) -> dict[str, _CovariateGrid]:
    grids = {}
    for numeric in scored.schema.numeric:
        values = pd.Series(scored.columns[numeric.name])
        quantiles = (values if values.notna().any() else values.fillna(numeric.mean)).quantile(
            _QUANTILE_LEVELS, "lower"
        )
        points = np.unique(quantiles)
        midpoints = (points[1:] + points[:-1]) / 2
        value_indices = np.where(values.isna(), -1, np.searchsorted(midpoints, values))
        grids[numeric.name] = _CovariateGrid(
            points.tolist(), int(np.searchsorted(points, quantiles[0.5])), value_indices
        )
    for category in scored.schema.categorical:
        if not category.levels:
            continue
        base_level_index = int(np.argmax(category.shares)) if category.credibility else 0
        common_indices = sorted({base_level_index, *np.argsort(category.shares)[-_MAX_LEVELS:]})
        levels = [category.levels[index] for index in common_indices]
        level_indices = category.find_level_indices(scored.columns[category.name])
        value_indices = pd.Index(common_indices).get_indexer(level_indices)
        grids[category.name] = _CovariateGrid(levels, common_indices.index(base_level_index), value_indices)
    return grids


def _estimate_from_outcomes(
    scored: ScoredTable, target_index: int, multipliers: np.ndarray, value_indices: np.ndarray
) -> pd.DataFrame:
    """Return each level's volume, and its multiplier corrected by actual over expected, with an interval."""
    sample = Sample(scored.observed[:, target_index], scored.outcomes.weight, scored.outcomes.exposure)
    values = np.column_stack([sample.y, sample.take_finite(scored.means[:, target_index]), sample.exposure])
    present_indices, bin_indices = np.unique(sample.take(value_indices, "level"), return_inverse=True)
    relativity = multipliers[present_indices]

    def correct_relativity(totals: np.ndarray) -> np.ndarray:
        actual, expected, volume = totals.swapaxes(0, 1)
        total_actual, total_expected, total_volume = totals.sum(axis=2, keepdims=True).swapaxes(0, 1)
        if scored.families[target_index].is_additive:
            return (
                relativity + divide_or_nan(actual - expected, volume) - (total_actual - total_expected) / total_volume
            )
        return relativity * divide_or_nan(actual * total_expected, expected * total_actual)

    totals = sample.compute_totals(values, bin_indices)
    row_counts = np.bincount(bin_indices)
    resampled_totals = sample.bootstrap_totals(values, scored.groups, bin_indices)
    low, high = compute_percentile_interval(correct_relativity(resampled_totals))
    estimates = pd.DataFrame(
        {"estimate": correct_relativity(totals[None])[0], "low": low, "high": high}, present_indices
    )
    volumes = pd.DataFrame({"rows": row_counts, "exposure": totals[2]}, present_indices)
    volumes = volumes.reindex(range(len(multipliers)), fill_value=0)
    return volumes.join(estimates[(row_counts >= MIN_ROWS_FOR_INTERVAL) & (low < high)])
