"""The term counter of format 3, which also counts character 4-grams."""

from collections.abc import Sequence

import tensorflow as tf

from textrisk_tf.layers.base import Vocabulary, build_lookup_table
from textrisk_tf.layers.term_counter import TermCounter
from textrisk_tf.ops.ngrams import Words
from textrisk_tf.ops.ragged import from_splits, get_positions_in_row, get_row_ids, to_row_splits

_SUBWORD_LENGTH = 4
_MAX_WORD_LENGTH = 32


def _extract_subwords(words: tf.Tensor) -> tf.RaggedTensor:
    """Return each word's character 4-grams, with boundary marks: "roof" gives "<roo", "roof" and "oof>"."""
    marked_words = "<" + tf.strings.substr(words, 0, _MAX_WORD_LENGTH, "UTF8_CHAR") + ">"
    subword_counts = tf.maximum(tf.strings.length(marked_words, "UTF8_CHAR") - _SUBWORD_LENGTH + 1, 0)
    row_splits = to_row_splits(tf.cast(subword_counts, tf.int64))
    starts = get_positions_in_row(row_splits)
    repeated_words = tf.gather(marked_words, get_row_ids(row_splits))
    subwords = tf.strings.substr(repeated_words, starts, starts * 0 + _SUBWORD_LENGTH, "UTF8_CHAR")
    return from_splits(subwords, row_splits)


class SubwordCounter(TermCounter):
    """Counts `terms` and `subwords`. The ids of the subwords follow those of the terms."""

    def __init__(self, terms: Sequence[str], subwords: Sequence[str]) -> None:
        super().__init__(terms)
        subwords = Vocabulary(subwords)
        self.packed_subwords = subwords.pack()
        self.first_subword_id = self.term_count
        self.term_count += len(subwords)
        self.term_lengths = tf.pad(self.term_lengths, [[0, len(subwords)]], constant_values=1).numpy()
        self.subword_table = build_lookup_table(list(subwords))

    def find_terms(self, words: Words) -> tuple[tf.Tensor, tf.Tensor]:
        """Return the id and the first word index of each occurrence of a term or a subword."""
        term_ids, word_starts = super().find_terms(words)
        if not self.packed_subwords:
            return term_ids, word_starts
        subwords = _extract_subwords(words.unique_tokens)
        ids = self.subword_table.lookup(subwords.values)
        ids_by_token = subwords.with_values(tf.where(ids < 0, ids, ids + self.first_subword_id))
        ids_by_word = tf.gather(ids_by_token, words.token_ids)
        return (
            tf.concat([term_ids, ids_by_word.values], 0),
            tf.concat([word_starts, get_row_ids(ids_by_word.row_splits)], 0),
        )
