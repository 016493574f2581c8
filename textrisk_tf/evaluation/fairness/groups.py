"""The groups of a protected column, their predictions and outcomes, and the gaps between them."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from textrisk_tf.errors import InputError
from textrisk_tf.evaluation.breakdowns import encode_row_sources, parse_segment_values
from textrisk_tf.explain.predictors import compute_finite_eta, get_effect_families
from textrisk_tf.inference.scored_table import ScoredTable
from textrisk_tf.metrics.binning import OTHERS, assign_levels
from textrisk_tf.metrics.calibration import actual_vs_expected
from textrisk_tf.metrics.sample import MIN_ROWS_FOR_INTERVAL, Sample, compute_percentile_interval, divide_or_nan
from textrisk_tf.schema.frames import as_names, find_header, get_column
from textrisk_tf.schema.grouping import MIN_SOURCES

Protected = str | Sequence[str] | None
GROUP_COLUMNS = "target attribute group rows exposure mean mean_low mean_high actual expected ratio low high".split()
GAP_COLUMNS = "target attribute group reference gap low high text_gap text_low text_high text_share".split()
_BAND_COUNT = 5
_EFFECT_QUANTILE_COUNT = 100
# Numbers with at most this many values are codes, and are not banded.
_MAX_NUMERIC_CODES = 12


def get_min_group_size(scored: ScoredTable) -> int:
    """Return the number of sources below which nothing is reported about a protected group."""
    return max(scored.model.card_["min_sources"], MIN_SOURCES)


def parse_protected_groups(scored: ScoredTable, protected: Protected) -> dict[str, pd.Categorical]:
    """Return each row's group by protected column. None selects those of the model's that the table has."""
    names = as_names(protected)
    if protected is None:
        names = as_names(scored.settings.get("protected"))
        names = [name for name in names if find_header(scored.frame.columns, name) is not None]
    return {name: _assign_groups(scored, name) for name in names}


def _assign_groups(scored: ScoredTable, name: str) -> pd.Categorical:
    """Band numbers and pool small levels. The group is NaN for the rows of a pool that is itself too small."""
    if find_header([*scored.schema.texts, *scored.schema.outcomes], name) is not None:
        raise InputError(
            f"Column '{name}' is a text or a target of the model. Give --protected (protected=) an attribute of the "
            "person, such as sex or age."
        )
    get_column(scored.frame, name, " for --protected (protected=)")
    values = parse_segment_values(scored, name)
    band_count = _BAND_COUNT if pd.Series(values).nunique() > _MAX_NUMERIC_CODES else _MAX_NUMERIC_CODES
    groups = assign_levels(Sample(np.zeros(len(scored))), values, band_count)
    return _pool_small_groups(scored, groups, np.ones(len(scored), bool))


def _pool_small_groups(scored: ScoredTable, groups: pd.Categorical, row_mask: np.ndarray) -> pd.Categorical:
    """Apply the privacy threshold to the rows in `row_mask`. The group of every other row becomes NaN."""
    source_ids = pd.Series(encode_row_sources(scored))
    labels = pd.Series(groups, dtype=object).where(row_mask)
    for replacement in (OTHERS, None):
        is_small = source_ids.groupby(labels).transform("nunique") < get_min_group_size(scored)
        labels = labels.mask(is_small, replacement)
    level_order = list(dict.fromkeys([*groups.categories, OTHERS]))
    return pd.Categorical(labels, level_order, ordered=True).remove_unused_categories()


def iter_group_tables(
    scored: ScoredTable, target_index: int, protected_groups: dict[str, pd.Categorical], blank_rates: np.ndarray
) -> Iterator[tuple[pd.DataFrame, pd.DataFrame]]:
    """Yield a table of `GROUP_COLUMNS` and one of `GAP_COLUMNS` for each protected column that has a group to show.

    `blank_rates` is `scored.rates` with every text empty.
    """
    outcomes = scored.outcomes
    y = scored.observed[:, target_index]
    is_evaluated = Sample(y, outcomes.weight, outcomes.exposure).is_included
    text_free_rates = _equalize_texts(scored, target_index, blank_rates[:, target_index])
    rates = np.column_stack([scored.rates[:, target_index], text_free_rates, np.ones(len(scored))])
    for attribute, all_groups in protected_groups.items():
        groups = _pool_small_groups(scored, all_groups, is_evaluated)
        if groups.categories.empty:
            continue
        grouped_y = np.where(groups.isna(), np.nan, y)
        table = actual_vs_expected(
            grouped_y, scored.means[:, target_index], outcomes.weight, outcomes.exposure, groups, groups=scored.groups
        ).rename(columns={"level": "group"})

        sample = Sample(grouped_y, outcomes.weight, outcomes.exposure)
        values = rates[sample.is_included] * sample.exposure[:, None]
        codes = groups.codes[sample.is_included]
        # `[1 + resamples, 2, groups]`: the means with the actual and with equalized texts, first of the table itself.
        totals = np.concatenate(
            [sample.compute_totals(values, codes)[None], sample.bootstrap_totals(values, scored.groups, codes)]
        )
        means = divide_or_nan(totals[:, :2], totals[:, 2:])
        has_interval = table["rows"].to_numpy() >= MIN_ROWS_FOR_INTERVAL
        table["mean"], table["mean_low"], table["mean_high"] = _summarize_resamples(means[:, 0], has_interval)
        table = table.assign(target=scored.schema.targets[target_index], attribute=attribute)
        yield table[GROUP_COLUMNS], _tabulate_gaps(scored, target_index, table, means, has_interval)


def _equalize_texts(scored: ScoredTable, target_index: int, blank_rates: np.ndarray) -> np.ndarray:
    """Return one target's rates if every row had the table's mix of text effects, up to a constant that gaps cancel."""
    family = get_effect_families(scored)[target_index]
    if not family.is_bounded:
        return blank_rates
    # A probability saturates, so the ratio between two groups depends on the level and the spread of the effects.
    blank_eta = compute_finite_eta(family, blank_rates)
    text_effects = compute_finite_eta(family, scored.rates[:, target_index]) - blank_eta
    quantiles = np.quantile(text_effects, (np.arange(_EFFECT_QUANTILE_COUNT) + 0.5) / _EFFECT_QUANTILE_COUNT)
    totals: Any = sum(family.link.inverse(blank_eta + effect) for effect in quantiles)
    return totals / _EFFECT_QUANTILE_COUNT


def _tabulate_gaps(
    scored: ScoredTable, target_index: int, table: pd.DataFrame, means: np.ndarray, has_interval: np.ndarray
) -> pd.DataFrame:
    """Compare each group with the largest. The text's part of a gap is what equal texts remove from it."""
    family = scored.families[target_index]
    reference_index = int(table["exposure"].argmax())
    effects, text_free_effects = family.compute_effect(means, means[:, :, [reference_index]]).swapaxes(0, 1)
    gap, low, high = _summarize_resamples(effects, has_interval)
    text_gap, text_low, text_high = _summarize_resamples(effects - text_free_effects, has_interval)
    estimates = {
        "gap": gap,
        "low": low,
        "high": high,
        "text_gap": text_gap,
        "text_low": text_low,
        "text_high": text_high,
    }
    gaps = table[["target", "attribute", "group"]].assign(
        reference=table["group"][reference_index],
        **{name: family.as_multiplier(values) for name, values in estimates.items()},
        # A share of a gap that could be zero has no bounds.
        text_share=np.where(low * high > 0, divide_or_nan(text_gap, gap), np.nan),
    )
    return gaps.drop(index=reference_index)


def _summarize_resamples(values: np.ndarray, has_interval: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the estimates in the first row of `values`, and their interval from the resamples in the other rows."""
    low, high = np.where(has_interval, compute_percentile_interval(values[1:]), np.nan)
    return values[0], low, high
