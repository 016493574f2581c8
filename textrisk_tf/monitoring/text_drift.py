"""Drift in the length and the vocabulary of a text column."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
import tensorflow as tf
from scipy import stats

from textrisk_tf.batching import make_text_batches
from textrisk_tf.inference.scoring_counts import ScoringCounts
from textrisk_tf.layers import TfidfEncoder
from textrisk_tf.models import RiskModel
from textrisk_tf.monitoring.bands import Histogram, format_band_labels
from textrisk_tf.monitoring.significance import (
    Check,
    EffectiveSampleSizes,
    check_share,
    compute_share_p_value,
    is_materially_above,
)
from textrisk_tf.ops.strings import format_term
from textrisk_tf.schema.grouping import MIN_SOURCES, encode_text_sources
from textrisk_tf.schema.model_schema import Schema
from textrisk_tf.schema.table_parser import to_model_inputs
from textrisk_tf.serialization.column_profiles import (
    compute_text_lengths,
    count_per_band,
    count_words,
    sample_evenly,
    sample_row_indices,
)
from textrisk_tf.text.encoder_inputs import read_encoder_words
from textrisk_tf.text.vocabulary import BATCH_BYTES, IndexedWords

_MIN_LISTED_SHARE = 0.01
_MIN_FLAGGED_SHARE = 0.05
_MAX_LISTED_WORDS = 10
_MAX_TRACKED_WORDS = 10_000
# Unknown words are counted in this many batches of consecutive words, whose variance gives the standard error.
_BATCH_COUNT = 20


def _format_column_suffix(schema: Schema, text: str) -> str:
    return f" in {text}" if len(schema.texts) > 1 else ""


class LengthDrift:
    """Accumulates the lengths of the texts in the column `text`."""

    def __init__(self, model: RiskModel, text: str) -> None:
        self.text = text
        self.column_suffix = _format_column_suffix(model.schema, text)
        profile = model.card["profiles"][text]
        self.training_empty_share = profile["missing"]
        self.training_median_words = profile["median_words"]
        self.edges = profile["edges"]
        self.histogram = None
        if self.edges:
            self.histogram = Histogram(f"the length of {text}", format_band_labels(self.edges), profile["shares"])
        self.word_count_frequencies = Counter[int]()

    def add(self, texts: np.ndarray) -> None:
        """Record a chunk's texts."""
        self.word_count_frequencies.update(count_words(texts))
        if self.histogram:
            self.histogram.counts += count_per_band(compute_text_lengths(texts), self.edges)

    def iter_checks(self, counts: ScoringCounts, sizes: EffectiveSampleSizes) -> Iterator[Check]:
        """Yield the checks of the empty share, the median word count and the length distribution."""
        empty_share = counts.missing[self.text] / counts.row_count
        measure = f"share of empty texts{self.column_suffix}"
        yield check_share(measure, self.training_empty_share, empty_share, sizes, is_two_sided=True)
        yield self._check_median(sizes)
        if self.histogram:
            yield self.histogram.check(sizes.scale(1 - self.training_empty_share, 1 - empty_share))

    def _check_median(self, sizes: EffectiveSampleSizes) -> Check:
        """Apply Mood's test: at most half of the texts should lie on either side of the training median."""
        word_counts, frequencies = np.array(sorted(self.word_count_frequencies.items())).T
        text_count = frequencies.sum()
        training_median = self.training_median_words
        current_median = word_counts[np.searchsorted(frequencies.cumsum(), text_count / 2)]
        share_below = frequencies[word_counts < training_median].sum() / text_count
        share_above = frequencies[word_counts > training_median].sum() / text_count
        p_value = compute_share_p_value(0.5, max(share_below, share_above, 0.5), sizes)
        is_material = max(training_median, current_median) > 1.3 * min(training_median, current_median) + 1
        return Check(f"median words a text{self.column_suffix}", training_median, current_median, p_value, is_material)


class VocabularyDrift:
    """Accumulates the unknown words in a sample of each chunk. It lists a word only if the privacy rule allows."""

    def __init__(self, model: RiskModel, text: str) -> None:
        self.text = text
        self.schema = model.schema
        self.card = model.card
        self.tokenizer = model.predictor.tokenizer
        self.encoder = model.encoder_of(text)
        self.min_sources = max(model.card["min_sources"], MIN_SOURCES)
        # Only the n-gram vocabulary consists of exactly the words that were common in training.
        self.has_training_vocabulary = isinstance(self.encoder, TfidfEncoder)
        self.row_count = 0
        self.sampled_row_count = 0
        # For each batch, the numbers of unknown words and of all words, scaled up from the sample.
        self.batch_word_counts = np.zeros((_BATCH_COUNT, 2))
        self.document_frequencies = Counter[str]()
        self.disclosable_words: set[str] = set()

    def add(self, texts: np.ndarray, groups: np.ndarray | None) -> None:
        """Record a chunk's texts. `groups` has each row's group code, if the table has the group column."""
        row_indices = sample_row_indices(len(texts))
        # Interleaving spreads each batch over the chunk, whose rows may be sorted.
        row_indices = np.concatenate([row_indices[start::_BATCH_COUNT] for start in range(_BATCH_COUNT)])
        sample = to_model_inputs({self.text: texts[row_indices]}, self.schema)[self.schema.text_keys[self.text]]
        sampling_weight = len(texts) / len(row_indices)
        words, is_unknown = self._read_words(sample, encode_text_sources(texts, groups)[row_indices])
        for batch_index, mask in enumerate(np.array_split(is_unknown, min(_BATCH_COUNT, len(sample)))):
            self.batch_word_counts[batch_index] += sampling_weight * np.array([mask.sum(), len(mask)])
        self.row_count += len(texts)
        self.sampled_row_count += len(row_indices)
        # Without the groups, all the texts that contain a name may belong to one claimant.
        if groups is not None or not self.card["has_groups"]:
            self._count_new_words(words, sampling_weight)

    def _read_words(self, texts: np.ndarray, source_ids: np.ndarray) -> tuple[IndexedWords, np.ndarray]:
        """Return the words of `texts` and the flat mask of the unknown ones, from one pass of the text pipeline."""
        batches = []
        unknown_masks = []
        for row_slice in make_text_batches(texts, BATCH_BYTES):
            batch = tf.constant(texts[row_slice], tf.string)
            words, is_unknown = read_encoder_words(self.tokenizer, self.encoder, batch)
            batches.append((words, len(batch)))
            unknown_masks.append(is_unknown)
        return IndexedWords(batches, source_ids), np.concatenate(unknown_masks)

    def _count_new_words(self, words: IndexedWords, sampling_weight: float) -> None:
        tokens = words.unique_tokens
        if not tokens:
            return
        counts = words.count_tokens()
        document_counts = np.bincount(counts.indices, minlength=len(tokens))
        vocabulary = set(self.encoder.get_vocabulary())
        # A token with a digit is usually a date, an amount or an identifier.
        is_new = np.array([token not in vocabulary and not any(map(str.isdigit, token)) for token in tokens])
        self.document_frequencies.update(
            {tokens[index]: sampling_weight * document_counts[index] for index in np.flatnonzero(is_new)}
        )
        self.document_frequencies = Counter(dict(self.document_frequencies.most_common(_MAX_TRACKED_WORDS)))
        # Sources are counted within one chunk, so that a source that recurs in a later chunk does not count twice.
        common_indices = words.find_common_columns(counts, np.arange(counts.shape[0]), self.min_sources)
        common_words = {tokens[index] for index in common_indices}
        self.disclosable_words = (self.disclosable_words | common_words) & self.document_frequencies.keys()

    def iter_checks(self, sizes: EffectiveSampleSizes, training_source_count: int) -> Iterator[Check]:
        """Yield the checks of the share of unknown words and of the most frequent new words."""
        suffix = _format_column_suffix(self.schema, self.text)
        sizes = EffectiveSampleSizes(sizes.training, min(sizes.current, self.sampled_row_count))
        if self.batch_word_counts.any():
            yield self._check_unknown_share(f"share of unknown words{suffix}", sizes, training_source_count)
        # Any word that was more frequent than this in training is in the vocabulary.
        max_training_share = min((self.card["min_sources"] - 1) / training_source_count, 1)
        word_shares = [
            (format_term(word), frequency / self.row_count)
            for word, frequency in self.document_frequencies.most_common()
            if word in self.disclosable_words
        ]
        for word, share in word_shares[:_MAX_LISTED_WORDS]:
            if share < _MIN_LISTED_SHARE:
                continue
            if self.has_training_vocabulary:
                # Bonferroni correction, since the word was selected as one of the most frequent.
                p_value = min(compute_share_p_value(max_training_share, share, sizes) * len(word_shares), 1)
                is_material = share >= _MIN_FLAGGED_SHARE and is_materially_above(share, max_training_share)
                yield Check(f"share of texts with the new word '{word}'{suffix}", 0.0, share, p_value, is_material)
            else:
                yield Check(f"share of texts with the unknown word '{word}'{suffix}", np.nan, share)

    def _check_unknown_share(self, measure: str, sizes: EffectiveSampleSizes, training_source_count: int) -> Check:
        profile = self.card["texts"][self.text]["profile"]
        unknown_counts, word_counts = self.batch_word_counts.T
        total_words = word_counts.sum()
        training_share = profile["unknown_words"]
        current_share = unknown_counts.sum() / total_words
        expected_share = training_share
        if self.has_training_vocabulary:
            # The training share omits the words at the minimum frequency. Zipf's law estimates their occurrences.
            borderline_count = sum(" " not in term for term in self.encoder.get_vocabulary())
            borderline_count *= self.card["min_sources"] / (self.card["min_sources"] + 1)
            words_per_text = max(total_words / self.row_count, profile["median_words"])
            expected_share += borderline_count / training_source_count / words_per_text
        # The training share was measured on a sample of the held-out rows, which by default are a tenth of the rows.
        target_card = next(iter(self.card["targets"].values()))
        holdout_row_count = target_card.get("held_out", {"rows": self.card["rows"] // 10 + 1})["rows"]
        reference_size = sizes.training * len(sample_evenly(np.arange(holdout_row_count))) / self.card["rows"]
        batch_count = np.count_nonzero(word_counts)
        degrees_of_freedom = max(batch_count - 1, 1)
        residuals = unknown_counts - current_share * word_counts
        variance = np.square(residuals).sum() / total_words**2 * batch_count / degrees_of_freedom
        inflation = self.sampled_row_count / sizes.current + self.sampled_row_count / reference_size
        standard_error = np.sqrt(max(variance, 0.25 / total_words) * inflation)
        p_value = stats.t.sf((current_share - expected_share) / standard_error, degrees_of_freedom)
        is_material = is_materially_above(current_share, min(expected_share, 1))
        return Check(measure, training_share, current_share, p_value, is_material)
