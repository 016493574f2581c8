"""Features that are derived from a dataset's columns on first use, and shared by all learners."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import tensorflow as tf

from textrisk_tf.batching import make_row_batches, make_text_batches, map_in_threads
from textrisk_tf.dataset.covariate_design import CovariateDesign
from textrisk_tf.layers.batch import Batch, Tokenizer
from textrisk_tf.layers.column_reader import ColumnReader
from textrisk_tf.schema.model_schema import Schema
from textrisk_tf.schema.table_parser import to_model_inputs
from textrisk_tf.text.encoder_inputs import join_and_decode
from textrisk_tf.text.vocabulary import BATCH_BYTES, IndexedWords

_MAX_BATCH_ROWS = 8192


class FeatureCache:
    """Lazily computed features of one table.

    No feature depends on the families or on a large-loss cap, so datasets that differ only in those share one cache.

    Args:
        schema: The columns' names and types.
        columns: The parsed columns by name, each `[rows]`.
        row_count: The number of rows.
        tokenizer: How the texts are tokenized.
        source_ids: By text column, each row's source, `[rows]`.
    """

    def __init__(
        self,
        schema: Schema,
        columns: dict[str, np.ndarray],
        row_count: int,
        tokenizer: Tokenizer,
        source_ids: dict[str, np.ndarray],
    ) -> None:
        self._schema = schema
        self._columns = columns
        self._row_count = row_count
        self._tokenizer = tokenizer
        self._source_ids = source_ids
        self._cache: dict[Hashable, Any] = {}

    def with_covariates(self, schema: Schema, added_columns: dict[str, np.ndarray]) -> "FeatureCache":
        """Return a cache for a `schema` that has further covariates, without tokenizing the texts again."""
        cache = FeatureCache(schema, self._columns | added_columns, self._row_count, self._tokenizer, self._source_ids)
        cache._token_batches = self._token_batches
        return cache

    def get_or_compute[Value](self, key: Hashable, compute: Callable[[], Value]) -> Value:
        """Return the value cached under `key`, calling `compute` if there is none."""
        if key not in self._cache:
            self._cache[key] = compute()
        return self._cache[key]

    @cached_property
    def typed_columns(self) -> dict[str, np.ndarray]:
        """The columns as `ColumnReader` passes them to the components, but without rounding to float32."""
        schema = self._schema
        levels = {column.name: tf.constant(self._columns[column.name], tf.string) for column in schema.categorical}
        level_codes = {name: codes.numpy() for name, codes in ColumnReader(schema).encode_levels(levels).items()}
        text_inputs = to_model_inputs({name: self._columns[name] for name in schema.texts}, schema)
        texts = {name: text_inputs[input_key] for name, input_key in schema.text_keys.items()}
        return self._columns | level_codes | texts

    @cached_property
    def design(self) -> CovariateDesign:
        """The design matrix of the covariates."""
        return CovariateDesign(self._schema, self.typed_columns, self._row_count)

    def iter_batches(self, components: Mapping[str, Any] | None = None) -> Iterator[Batch]:
        """Yield all rows in order, as batches whose texts are already tokenized."""
        for row_slice, tokens in self._token_batches:
            columns = {name: tf.constant(values[row_slice]) for name, values in self.typed_columns.items()}
            yield Batch(columns, self._tokenizer, tokens, components)

    def get_indexed_words(self, text_name: str) -> IndexedWords:
        """Return the words of the text column `text_name`, as indices into one vocabulary."""

        def index_words() -> IndexedWords:
            batches = map_in_threads(
                lambda batch: (batch.get_words(text_name), int(batch.row_count)), list(self.iter_batches())
            )
            return IndexedWords(batches, self._source_ids[text_name])

        return self.get_or_compute(("words", text_name), index_words)

    def get_cleaned_texts(self, text_name: str) -> np.ndarray:
        """Return the strings of the text column `text_name` as a backbone reads them."""

        def join_texts() -> np.ndarray:
            return join_and_decode(batch.get_texts(text_name) for batch in self.iter_batches())

        return self.get_or_compute(("cleaned texts", text_name), join_texts)

    @cached_property
    def _token_batches(self) -> list[tuple[slice, dict[str, Any]]]:
        """Each batch's row slice, and its tokens by text column."""
        texts = {name: self.typed_columns[name] for name in self._schema.texts}

        def tokenize_batch(row_slice: slice) -> tuple[slice, dict[str, Any]]:
            tokens = {
                name: self._tokenizer.tokenize(tf.constant(values[row_slice], tf.string))
                for name, values in texts.items()
            }
            return row_slice, tokens

        row_slices = (
            make_text_batches(list(texts.values()), BATCH_BYTES, _MAX_BATCH_ROWS)
            if texts
            else make_row_batches(self._row_count, _MAX_BATCH_ROWS)
        )
        return list(map_in_threads(tokenize_batch, row_slices))
