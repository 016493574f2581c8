"""In-graph counting of a fixed list of n-grams."""

from collections.abc import Sequence
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf

from textrisk_tf.layers.base import Vocabulary, build_lookup_table
from textrisk_tf.ops.ngrams import Words, compute_ngram_keys


class TermCounts(NamedTuple):
    """A sparse document-term matrix in coordinate format, with the occurrences that it counts.

    Attributes:
        row_ids: `[entries]`, the text of each nonzero entry.
        term_ids: `[entries]`, the term of each nonzero entry.
        counts: `[entries]`, in float64.
        entry_indices: `[occurrences]`, the entry that counts each occurrence.
        word_starts: `[occurrences]`, the index of each occurrence's first word.
    """

    row_ids: tf.Tensor
    term_ids: tf.Tensor
    counts: tf.Tensor
    entry_indices: tf.Tensor
    word_starts: tf.Tensor


class TermCounter(keras.layers.Layer):
    """Count `terms`, which are n-grams with spaces between their words."""

    def __init__(self, terms: Sequence[str]) -> None:
        super().__init__()
        terms = Vocabulary(terms)
        self.packed_terms = terms.pack()
        self.term_count = len(terms)
        self.term_lengths = np.array([term.count(" ") + 1 for term in terms], "int64")
        self.max_term_length = int(self.term_lengths.max(initial=1))

        # Each term's key is that of `compute_ngram_keys`: its word ids are the digits of an integer in `base`.
        words = " ".join(terms).split(" ") if terms else []
        word_ids = {word: word_id for word_id, word in enumerate(dict.fromkeys(words), 1)}
        self.base = len(word_ids) + 1
        term_ends = np.cumsum(self.term_lengths)
        exponents = np.repeat(term_ends - 1, self.term_lengths) - np.arange(len(words))
        digit_values = np.fromiter(map(word_ids.get, words), "int64") * self.base**exponents
        term_keys = np.add.reduceat(digit_values, term_ends - self.term_lengths)
        self.word_table = build_lookup_table(list(word_ids), first_index=1)
        self.term_table = build_lookup_table(term_keys, tf.int64)
        self.built = True

    def get_word_ids(self, words: Words) -> tf.Tensor:
        """Return the id of each word, or 0 for a word that is in no term."""
        return tf.gather(self.word_table.lookup(words.unique_tokens), words.token_ids)

    def find_terms(self, words: Words) -> tuple[tf.Tensor, tf.Tensor]:
        """Return the term id or -1, and the index of the first word, of each n-gram of in-vocabulary words."""
        keys, word_starts = compute_ngram_keys(self.get_word_ids(words), words.row_ids, self.base, self.max_term_length)
        return self.term_table.lookup(keys), word_starts

    def count_terms(self, words: Words) -> TermCounts:
        """Count the occurrences of each term in each text."""
        term_ids, word_starts = self.find_terms(words)
        column_count = max(self.term_count, 1)
        match_indices = tf.where(term_ids >= 0)[:, 0]
        word_starts = tf.gather(word_starts, match_indices)
        flat_indices = tf.gather(words.row_ids, word_starts) * column_count + tf.gather(term_ids, match_indices)
        unique_flat_indices, entry_indices, counts = tf.unique_with_counts(flat_indices)
        row_ids = unique_flat_indices // column_count
        return TermCounts(
            row_ids=row_ids,
            term_ids=unique_flat_indices - row_ids * column_count,
            counts=tf.cast(counts, tf.float64),
            entry_indices=entry_indices,
            word_starts=word_starts,
        )

    def allocate_to_words(self, term_counts: TermCounts, effects: tf.Tensor, words: Words) -> tf.Tensor:
        """Convert the `effects` `[entries, targets]` of `term_counts` to effects `[words, targets]`.

        A term's effect is divided equally among its occurrences. A phrase's effect is divided among its words in
        proportion to their squared unigram effects, so that "the" does not receive half of "the ambulance".
        """
        word_count = tf.size(words.row_ids)
        lengths = tf.gather(tf.gather(self.term_lengths, term_counts.term_ids), term_counts.entry_indices)
        occurrence_effects = tf.gather(effects / term_counts.counts[:, None], term_counts.entry_indices)
        is_unigram = tf.cast(lengths == 1, occurrence_effects.dtype)[:, None]
        unigram_effects = tf.math.unsorted_segment_sum(
            occurrence_effects * is_unigram, term_counts.word_starts, word_count
        )
        word_weights = tf.square(unigram_effects) + 1e-12

        phrase_indices = tf.where(lengths > 1)[:, 0]
        phrase_effects = tf.gather(occurrence_effects, phrase_indices)
        phrase_lengths = tf.gather(lengths, phrase_indices)
        phrase_starts = tf.gather(term_counts.word_starts, phrase_indices)
        indices_by_offset = []
        weights_by_offset = []
        for offset in range(self.max_term_length):
            word_indices = phrase_starts + tf.minimum(phrase_lengths - 1, offset)
            is_in_phrase = tf.cast(phrase_lengths > offset, phrase_effects.dtype)[:, None]
            indices_by_offset.append(word_indices)
            weights_by_offset.append(tf.gather(word_weights, word_indices) * is_in_phrase)
        effects_per_weight = phrase_effects / tf.add_n(weights_by_offset)
        allocations = [
            tf.math.unsorted_segment_sum(effects_per_weight * weights, word_indices, word_count)
            for weights, word_indices in zip(weights_by_offset, indices_by_offset, strict=True)
        ]
        return unigram_effects + tf.add_n(allocations)
