"""Character n-grams, which give a word outside the vocabulary part of the effects of the words that it resembles."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from textrisk_tf.layers import TfidfEncoder
from textrisk_tf.layers.base import Vocabulary, build_lookup_table
from textrisk_tf.ops.ngrams import Words
from textrisk_tf.ops.ragged import from_splits, get_positions_in_row, get_row_ids, to_row_splits
from textrisk_tf.ops.strings import has_only_letters

_SUBWORD_LENGTH = 4
# Negated words, numbers and characters of scripts without spaces have no subwords.
_WORD_LENGTH_RANGE = (4, 32)


def split_subwords(words: tf.Tensor) -> tf.RaggedTensor:
    """Return each word's character 4-grams, with its ends marked: "roof" has "<roo", "roof" and "oof>"."""
    marked_words = "<" + words + ">"
    counts = tf.cast(tf.strings.length(marked_words, "UTF8_CHAR") - _SUBWORD_LENGTH + 1, tf.int64)
    row_splits = to_row_splits(counts * tf.cast(has_only_letters(words, *_WORD_LENGTH_RANGE), tf.int64))
    starts = get_positions_in_row(row_splits)
    lengths = tf.zeros_like(starts) + _SUBWORD_LENGTH
    subwords = tf.strings.substr(tf.gather(marked_words, get_row_ids(row_splits)), starts, lengths, "UTF8_CHAR")
    return from_splits(subwords, row_splits)


class UnknownWordEffects(NamedTuple):
    """For each occurrence of an unknown word: its index among the batch's words, and its η `[occurrences, targets]`."""

    word_indices: tf.Tensor
    effects: tf.Tensor


class SubwordEffects(keras.layers.Layer):
    """A coefficient for each subword and target. A known word's own coefficient already includes its subwords'.

    Args:
        subwords: The character n-grams, as from `split_subwords`.
        target_count: The number of targets.
    """

    def __init__(self, subwords: Sequence[str], target_count: int) -> None:
        super().__init__()
        subwords = Vocabulary(subwords)
        self.packed_subwords = subwords.pack()
        self.table = build_lookup_table(list(subwords))
        self.coefficients = self.add_weight((len(subwords), target_count), "zeros", name="coefficients")
        self.built = True

    def compute_effects(self, words: Words, is_unknown: tf.Tensor) -> UnknownWordEffects:
        """Return the effects of the words that `is_unknown` marks. A word's repeats count as 1 + log(count) in all."""
        word_indices = tf.where(is_unknown)[:, 0]
        unknown_tokens = tf.gather(words.unique_tokens, tf.gather(words.token_ids, word_indices))
        unique_words, inverse_indices = tf.unique(unknown_tokens, tf.int64)
        subwords = split_subwords(unique_words)
        subword_ids = self.table.lookup(subwords.values)
        # A negative segment id drops the entry.
        segment_ids = tf.where(subword_ids >= 0, get_row_ids(subwords.row_splits), subword_ids)
        coefficients = tf.gather(self.coefficients.value, tf.maximum(subword_ids, 0))
        sums = tf.math.unsorted_segment_sum(tf.cast(coefficients, tf.float64), segment_ids, tf.size(unique_words))

        keys = tf.gather(words.row_ids, word_indices) * tf.size(unique_words, tf.int64) + inverse_indices
        _, key_indices, counts = tf.unique_with_counts(keys)
        counts = tf.cast(tf.gather(counts, key_indices), tf.float64)[:, None]
        return UnknownWordEffects(word_indices, tf.gather(sums, inverse_indices) * (1 + tf.math.log(counts)) / counts)


def compute_unknown_word_scales(
    encoder: TfidfEncoder, row_ids: tf.Tensor, term_ids: tf.Tensor, counts: tf.Tensor, row_count: Any
) -> tf.Tensor:
    """Return the factor on each row's unknown words, from a sparse matrix of its known terms' float64 `counts`.

    Under TF-IDF, an unknown word is normalized as if it were the rarest term, but it does not dilute the known ones.
    """
    if not encoder.normalised:
        return tf.ones([row_count], tf.float64)
    values = (1 + tf.math.log(counts)) * tf.gather(encoder.idf.value, term_ids)
    max_idf = tf.maximum(tf.reduce_max(encoder.idf.value), 1.0)
    return tf.math.rsqrt(tf.math.unsorted_segment_sum(values * values, row_ids, row_count) + max_idf**2)
