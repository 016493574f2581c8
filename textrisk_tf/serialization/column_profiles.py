"""Profiles of the training columns, against which new rows are compared. A profile reveals no single row."""

from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf

from textrisk_tf.batching import make_text_batches
from textrisk_tf.layers.batch import Tokenizer
from textrisk_tf.models.metadata import ColumnProfile
from textrisk_tf.randomness import create_generator
from textrisk_tf.schema.grouping import MIN_SOURCES, hash_texts
from textrisk_tf.schema.model_schema import Schema
from textrisk_tf.schema.string_conversion import is_blank
from textrisk_tf.text.encoder_inputs import flag_unknown_words
from textrisk_tf.text.vocabulary import BATCH_BYTES

# The deciles, and a band at each end that a cap or a truncation would empty.
_QUANTILE_LEVELS = np.r_[0.05, np.linspace(0.1, 0.9, 9), 0.95]
_MIN_TIED_SHARE = 0.05
_RELATIVE_MARGIN = 1e-6
_MAX_SHORT_TEXT_LENGTH = 100
_RANDOM_SAMPLE_SIZE = 3000
_EVEN_SAMPLE_SIZE = 2000
# Beyond this many rows, copies of a text are a stock phrase, and a group's rows are no longer alike.
_MAX_SOURCE_SIZE = 20


def describe_columns(
    columns: dict[str, np.ndarray], schema: Schema, groups: np.ndarray, min_sources: int
) -> dict[str, ColumnProfile]:
    """Return the profile of each training column. Rows with the same code in `groups` count as one source."""
    min_sources = max(min_sources, MIN_SOURCES)
    common_entries = ColumnProfile(sources=len(set(groups)), design_effect=compute_design_effect(groups))
    profiles = {name: common_entries.copy() for name in schema.columns}
    for name in (*schema.quantities, *schema.texts):
        values = compute_text_lengths(columns[name]) if name in schema.texts else columns[name]
        not_missing = ~np.isnan(values)
        edges = _choose_band_edges(values[not_missing], groups[not_missing], min_sources)
        profiles[name]["missing"] = float(1 - not_missing.mean())
        profiles[name]["edges"] = edges
        profiles[name]["shares"] = (count_per_band(values, edges) / not_missing.sum()).tolist() if edges else []
    for name in schema.texts:
        texts = columns[name]
        profiles[name]["recurring"] = _compute_recurrence_rates(texts[~is_blank(texts)])
        profiles[name]["median_words"] = float(np.median(count_words(texts[sample_row_indices(len(texts))])))
    return profiles


def summarize_text(
    profile: ColumnProfile, encoder: Any, graph_texts: np.ndarray, tokenizer: Tokenizer
) -> dict[str, float]:
    """Return the card's summary of a text column.

    Args:
        profile: The column's result from `describe_columns`.
        encoder: The layer that reads the column, or None.
        graph_texts: The texts, as the graph takes them, on which to measure the share of unknown words.
        tokenizer: The model's tokenizer.

    Returns:
        The share of unknown words, the median word count and the share of empty texts.
    """
    sample = sample_evenly(graph_texts)
    batches = make_text_batches(sample, BATCH_BYTES) if encoder else []
    masks = [flag_unknown_words(tokenizer, encoder, tf.constant(sample[row_slice], tf.string)) for row_slice in batches]
    is_unknown = np.concatenate([[], *masks])
    return {
        "unknown_words": float(is_unknown.mean()) if len(is_unknown) else 0.0,
        "median_words": profile["median_words"],
        "empty_texts": profile["missing"],
    }


def compute_design_effect(sources: np.ndarray) -> float:
    """Return Kish's design effect: the number of rows per independent row, if the rows of a source are alike."""
    source_sizes = np.unique(sources, return_counts=True)[1]
    return float(source_sizes @ np.minimum(source_sizes, _MAX_SOURCE_SIZE) / source_sizes.sum())


def compute_text_lengths(texts: np.ndarray) -> np.ndarray:
    """Return each text's length in characters, since some scripts have no spaces. An empty text gives NaN."""
    return np.fromiter((len(text.strip()) or np.nan for text in texts), float, len(texts))


def count_words(texts: np.ndarray) -> list[int]:
    """Return the number of whitespace-separated words in each text."""
    return [len(text.split()) for text in texts]


def is_short(texts: np.ndarray) -> np.ndarray:
    """Return whether each text is so short that two different claims could share it."""
    return compute_text_lengths(texts) <= _MAX_SHORT_TEXT_LENGTH


def sample_row_indices(row_count: int) -> np.ndarray:
    """Return a sorted random sample of row indices. A fixed stride could alias with a period in the row order."""
    return np.sort(create_generator("profiles").permutation(row_count)[:_RANDOM_SAMPLE_SIZE])


def sample_evenly(values: np.ndarray) -> np.ndarray:
    """Return the subsample of `values`, at a fixed stride, on which unknown words are measured."""
    return values[:: max(len(values) // _EVEN_SAMPLE_SIZE, 1)]


def count_per_band(values: np.ndarray, edges: list[float] | np.ndarray) -> np.ndarray:
    """Return the number of non-missing `values` in each of the `len(edges) + 1` bands."""
    return np.bincount(np.searchsorted(edges, values[~np.isnan(values)]), minlength=len(edges) + 1)


def compute_band_shares(rates: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Return the share of `rates` in each of the `len(edges) + 1` bands."""
    return count_per_band(rates, edges) / len(rates)


def map_to_training_quantiles(values: np.ndarray, profile: ColumnProfile, training_mean: float) -> np.ndarray:
    """Replace each finite value with the training quantile of its rank, or `training_mean` if there are no bands.

    Keeping the ranks keeps the dependence on other columns. Ties are broken at random.
    """
    mapped = values.copy()
    row_indices = create_generator("quantile mapping").permutation(np.flatnonzero(np.isfinite(values)))
    row_indices = row_indices[np.argsort(values[row_indices], kind="stable")]
    levels = (np.arange(len(row_indices)) + 0.5) / len(row_indices)
    mapped[row_indices] = _compute_quantiles(profile, levels) if profile["edges"] else training_mean
    return mapped


def _compute_quantiles(profile: ColumnProfile, levels: np.ndarray) -> np.ndarray:
    """Interpolate linearly within each band. The two unbounded bands are collapsed to their finite edges."""
    edges = profile["edges"]
    bands = np.column_stack([[edges[0], *edges], [*edges, edges[-1]]])
    # A tied value must be exact, or its rate would fall on both sides of an edge of the rate bands.
    is_tied = np.isclose(bands[:, 0], bands[:, 1], rtol=3 * _RELATIVE_MARGIN, atol=0)
    bands[is_tied] = bands[is_tied].mean(axis=1, keepdims=True)
    cumulative_shares = np.cumsum([0, *profile["shares"]])
    return np.interp(levels, np.repeat(cumulative_shares, 2)[1:-1], bands.ravel())


def _choose_band_edges(values: np.ndarray, sources: np.ndarray, min_sources: int) -> list[float]:
    """Return edges near the quantiles.

    For privacy, each edge is a rounded mean over `min_sources` sources, and a non-empty band has at least that many.
    """
    sorted_values = np.sort(values[np.unique(sources, return_index=True)[1]])
    if len(sorted_values) < 2 * min_sources:
        return []
    candidates = set()
    for start in np.round(_QUANTILE_LEVELS * (len(sorted_values) - min_sources)).astype(int):
        window = sorted_values[start : start + min_sources]
        value_range = np.ptp(window)
        center = float(round(window.mean(), -int(np.floor(np.log10(value_range)))) if value_range else window[0])
        # Another file format may store the same value with different rounding.
        margin = max(_RELATIVE_MARGIN * abs(center), 1e-30)
        candidates.add(center + margin)
        if (values == center).mean() >= _MIN_TIED_SHARE:
            # A frequent value gets a separate band, so that a shift to either side of it is detected.
            candidates.add(center - margin)
    edges = sorted(candidates)
    while edges:
        source_counts = pd.Series(sources).groupby(np.searchsorted(edges, values)).nunique()
        if source_counts.min() >= min_sources:
            break
        del edges[min(source_counts.idxmin(), len(edges) - 1)]
    return edges


def _compute_recurrence_rates(texts: np.ndarray) -> list[float]:
    """Return the shares of long and of short texts that recur. A few copies of a long text count as one claim."""
    _, inverse_indices, counts = np.unique(hash_texts(texts), return_inverse=True, return_counts=True)
    short_mask = is_short(texts)
    is_recurring = counts[inverse_indices] >= np.where(short_mask, 2, _MAX_SOURCE_SIZE)
    return [float(is_recurring[mask].mean()) if mask.any() else 0.0 for mask in (~short_mask, short_mask)]
