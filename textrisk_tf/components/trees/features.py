"""The features of the trees, shared by fitting and scoring."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from textrisk_tf.components.trees.forest import Entries
from textrisk_tf.layers.base import Vocabulary, build_lookup_table
from textrisk_tf.layers.batch import Batch
from textrisk_tf.layers.term_counter import TermCounter, TermCounts
from textrisk_tf.ops.numeric_tokens import find_number_contexts
from textrisk_tf.ops.ragged import merge_sentences
from textrisk_tf.schema.model_schema import Schema


class ContextNumbers(NamedTuple):
    """The largest number in each row and context.

    Attributes:
        entries: The maxima, with feature ids relative to the text's context block.
        entry_indices: For each number token that attains a maximum, its index in `entries`.
        token_positions: For each such token, its position among the batch's tokens.
    """

    entries: Entries
    entry_indices: tf.Tensor
    token_positions: tf.Tensor


class TreeFeatures(keras.layers.Layer):
    """Computes the sparse features, which are grouped in `blocks` by kind and column name.

    The kinds are "number" for each numeric covariate other than a trend, and "level" for each categorical level. Each
    text column has "length" for its word count, "term" for its counts of `terms`, and "context" for the largest number
    just after and just before each of its `contexts`. The caller provides the last `extra_count` features, "extra".
    """

    def __init__(
        self, schema: Schema, terms: Sequence[Sequence[str]], contexts: Sequence[Sequence[str]], extra_count: int
    ) -> None:
        super().__init__(autocast=False)
        self.schema = schema
        self.counters = [TermCounter(text_terms) for text_terms in terms]
        vocabularies = [Vocabulary(text_contexts) for text_contexts in contexts]
        self.packed_contexts = [vocabulary.pack() for vocabulary in vocabularies]
        self.context_tables = [build_lookup_table(list(vocabulary)) for vocabulary in vocabularies]

        sizes = {("number", column.name): 1 for column in schema.numeric if not column.trend}
        sizes |= {("level", column.name): len(column.levels) for column in schema.categorical}
        for text, counter, vocabulary in zip(schema.texts, self.counters, vocabularies, strict=False):
            sizes["length", text] = 1
            sizes["term", text] = counter.term_count
            sizes["context", text] = 2 * len(vocabulary)
        sizes["extra", ""] = extra_count
        stops = np.cumsum(list(sizes.values())).tolist()
        self._blocks = tuple((*key, stop - size, stop) for (key, size), stop in zip(sizes.items(), stops, strict=True))
        self.feature_count = stops[-1]
        self.built = True

    @property
    def blocks(self) -> dict[tuple[str, str], slice]:
        """The slice of feature ids for each kind and column name."""
        return {(kind, name): slice(start, stop) for kind, name, start, stop in self._blocks}

    @property
    def texts(self) -> tuple[str, ...]:
        """The text columns that have features: all of the schema's, or none."""
        return self.schema.texts[: len(self.counters)]

    def get_counter(self, text: str) -> TermCounter:
        """Return the term counter of the column `text`."""
        return self.counters[self.texts.index(text)]

    def make_kind_mask(self, *kinds: str) -> np.ndarray:
        """Return for each feature whether its kind is in `kinds`."""
        return np.concatenate([np.full(stop - start, kind in kinds) for kind, _, start, stop in self._blocks])

    def count_terms(self, batch: Batch, text: str) -> TermCounts:
        """Return the term counts of the column `text`, cached in `batch`."""
        return batch.get_or_compute(
            (id(self), text, "terms"), lambda: self.get_counter(text).count_terms(batch.get_words(text))
        )

    def find_numbers(self, batch: Batch, text: str) -> ContextNumbers:
        """Return the largest number in each row and context of the column `text`, cached in `batch`."""
        return batch.get_or_compute((id(self), text, "numbers"), lambda: self._find_context_maxima(batch, text))

    def _find_context_maxima(self, batch: Batch, text: str) -> ContextNumbers:
        documents = merge_sentences(batch.get_tokens(text)[0])
        unique_tokens = batch.get_words(text).unique_tokens
        row_ids, values, positions, context_token_ids, is_after = find_number_contexts(documents, unique_tokens)
        context_table = self.context_tables[self.texts.index(text)]
        context_ids = tf.gather(context_table.lookup(unique_tokens), context_token_ids)
        matched_indices = tf.where(context_ids >= 0)[:, 0]
        row_ids, values, positions, feature_ids = (
            tf.gather(tensor, matched_indices) for tensor in (row_ids, values, positions, 2 * context_ids + is_after)
        )
        keys, entry_indices = tf.unique(row_ids * self.feature_count + feature_ids, tf.int64)
        maxima = tf.math.unsorted_segment_max(values, entry_indices, tf.size(keys))
        argmax_indices = tf.where(values == tf.gather(maxima, entry_indices))[:, 0]
        entries = Entries(keys // self.feature_count, keys % self.feature_count, maxima)
        return ContextNumbers(entries, tf.gather(entry_indices, argmax_indices), tf.gather(positions, argmax_indices))

    def compute_entries(self, batch: Batch, extra_features: tf.Tensor | None = None) -> Entries:
        """Return the batch's features, followed by `extra_features`, `[batch, extra_count]`, if given.

        Values are float32, and do not depend on whether an input was rounded to its signature's dtype.
        """
        all_row_ids = tf.range(tf.cast(batch.row_count, tf.int64))
        block_entries = []

        def add_entries(key: tuple[str, str], row_ids: tf.Tensor, offsets: Any, values: tf.Tensor) -> None:
            feature_ids = self.blocks[key].start + offsets + tf.zeros_like(row_ids)
            block_entries.append(Entries(row_ids, feature_ids, tf.cast(values, tf.float32)))

        for column in self.schema.numeric:
            if column.trend:
                continue
            values = batch.columns[column.name]
            if not column.flags_missing:
                values = tf.where(tf.math.is_nan(values), np.float64(column.mean), values)
            row_ids = tf.where(tf.math.is_finite(values))[:, 0]
            center = column.mean * (column.dtype != "float32")
            add_entries(("number", column.name), row_ids, 0, tf.gather(values, row_ids) - center)
        for category in self.schema.categorical:
            level_ids = batch.columns[category.name]
            row_ids = tf.where(level_ids >= 0)[:, 0]
            add_entries(("level", category.name), row_ids, tf.gather(level_ids, row_ids), tf.ones_like(row_ids))
        for text in self.texts:
            word_row_ids = batch.get_words(text).row_ids
            word_counts = tf.math.unsorted_segment_sum(tf.ones_like(word_row_ids), word_row_ids, batch.row_count)
            term_counts = self.count_terms(batch, text)
            add_entries(("length", text), all_row_ids, 0, word_counts)
            add_entries(("term", text), term_counts.row_ids, term_counts.term_ids, term_counts.counts)
            add_entries(("context", text), *self.find_numbers(batch, text).entries)
        if extra_features is not None:
            for index in range(extra_features.shape[1]):
                add_entries(("extra", ""), all_row_ids, index, extra_features[:, index])
        return Entries(*(tf.concat(tensors, 0) for tensors in zip(*block_entries, strict=True)))
