"""The HAN paper's word scores: s₁ for a GLM, and s₂ for a model with attention."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf

from textrisk_tf.batching import make_text_batches
from textrisk_tf.display.number_formatting import format_number
from textrisk_tf.errors import require_positive
from textrisk_tf.explain.corpus import Corpus, build_corpora
from textrisk_tf.explain.word_attention import has_attention
from textrisk_tf.inference.fitted_model import FittedModel
from textrisk_tf.inference.scored_table import ScoredTable
from textrisk_tf.layers import TfidfEncoder
from textrisk_tf.text.encoder_inputs import split_encoder_words

_MAX_DISTINCT_COUNTS = 12
_BAND_COUNT = 5


def word_scores(model: FittedModel, table: Any) -> pd.DataFrame:
    """Score each word as the HAN paper does.

    For a GLM the score is the word's value times its coefficient (s₁). For any other model it is the word's attention
    times its sentence's (s₂). Both are averaged over the rows.

    Args:
        model: A fitted estimator.
        table: The rows, with the model's columns.

    Returns:
        A table with a row for each word and a column for each target, the highest score first.
    """
    scored = ScoredTable(model, table)
    words, scores = _score_single_words(build_corpora(scored))
    score_table = pd.DataFrame(scores, pd.Index(words, name="word"), list(scored.schema.targets))
    return score_table.sort_values(score_table.columns[0], ascending=False)


def _score_single_words(corpora: list[Corpus], row_mask: np.ndarray | None = None) -> tuple[list[str], np.ndarray]:
    words = [corpus.format_label(name) for corpus in corpora for name in corpus.terms.names if " " not in name]
    return words, np.vstack([compute_term_scores(corpus, row_mask)[corpus.terms.lengths == 1] for corpus in corpora])


def compute_term_scores(corpus: Corpus, row_mask: np.ndarray | None = None) -> np.ndarray:
    """Return the `[terms, targets]` scores, averaged over `row_mask`. Attention scores are equal across targets."""
    scored = corpus.scored
    terms = corpus.terms
    if row_mask is None:
        row_mask = np.ones(len(scored), bool)
    if has_attention(scored):
        totals = terms.sum_word_values(corpus.attention.mass * row_mask[corpus.words.row_ids])
        return np.broadcast_to(totals[:, None] / row_mask.sum(), (len(totals), len(scored.families)))
    encoder = scored.model.model_.encoder_of(corpus.text, TfidfEncoder)
    if encoder is None:
        return np.zeros((len(terms.names), len(scored.families)))
    texts = corpus.input_texts[row_mask]
    totals = np.zeros(encoder.term_count)
    for row_slice in make_text_batches(texts, encoder.batch_bytes):
        words = split_encoder_words(corpus.tokenizer, encoder, tf.constant(texts[row_slice], tf.string))
        counts = encoder.counter.count_terms(words)
        tfidf = encoder.compute_tfidf(counts.row_ids, counts.term_ids, counts.counts, row_slice.stop - row_slice.start)
        totals += np.bincount(counts.term_ids, tfidf, encoder.term_count)
    coefficients = encoder.coefficients.numpy() * scored.model.model_.predictor.get_weights_by_name().get("ngrams", 1.0)
    scores = pd.DataFrame(totals[:, None] * coefficients, list(encoder.get_vocabulary()))
    return scores.reindex(terms.names, fill_value=0.0).to_numpy() / len(texts)


def top_words(model: FittedModel, table: Any, words: int = 3) -> pd.DataFrame:
    """List the best-scoring words at each level of the prediction, as the HAN paper does.

    Args:
        model: A fitted estimator.
        table: The rows, with the model's columns.
        words: How many words to list in each row.

    Returns:
        A row for each `predicted` count or class, or else for each fifth of the predictions, with its number of
        `documents` and its `words`.
    """
    require_positive(words=words)
    corpora = build_corpora(ScoredTable(model, table))
    scored = corpora[0].scored
    records = []
    for target_index, target in enumerate(scored.schema.targets):
        used_corpora = [corpus for corpus in corpora if corpus.is_used_for(target)]
        if not used_corpora:
            continue
        for label, row_mask in _iter_prediction_bands(scored, target_index):
            names, scores = _score_single_words(used_corpora, row_mask)
            target_scores = scores[:, target_index]
            best_words = [names[index] for index in np.argsort(-target_scores)[:words] if target_scores[index] > 0]
            records.append((scored.schema.label or target, label, int(row_mask.sum()), ", ".join(best_words)))
    return pd.DataFrame(records, columns=["target", "predicted", "documents", "words"])


def _iter_prediction_bands(scored: ScoredTable, target_index: int) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the label and row mask of each band of predictions. A class has one band: the rows that predict it."""
    if scored.schema.label:
        row_mask = scored.rates.argmax(axis=1) == target_index
        if row_mask.any():
            yield scored.schema.targets[target_index], row_mask
        return
    mean = scored.rates[:, target_index] * (scored.columns[scored.schema.exposure] if scored.schema.exposure else 1.0)
    if scored.families[target_index].is_count and 1 < len(np.unique(np.round(mean))) <= _MAX_DISTINCT_COUNTS:
        bands = np.round(mean)
    else:
        # The 0.5 distinguishes a quantile band, which is labeled by its range, from a rounded count.
        bands = np.searchsorted(np.quantile(mean, np.arange(1, _BAND_COUNT) / _BAND_COUNT), mean) + 0.5
    for band in np.unique(bands[~np.isnan(mean)]):
        row_mask = bands == band
        range_label = f"{format_number(mean[row_mask].min(), 3)} to {format_number(mean[row_mask].max(), 3)}"
        yield f"{band:g}" if band.is_integer() else range_label, row_mask
