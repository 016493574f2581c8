"""A batch of parsed columns, with a cache that lets all components share one tokenization of each text."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Protocol

import tensorflow as tf

from textrisk_tf.layers.segmenter import split_sentences
from textrisk_tf.ops.ngrams import Words, select_words, split_words
from textrisk_tf.ops.ragged import merge_sentences

# Token ids `[batch, (sentences), (tokens)]`, and the unique tokens that they index.
Sentences = tuple[tf.RaggedTensor, tf.Tensor]


class ProcessedTexts(Protocol):
    """A batch of one column's texts, in the forms that the components read."""

    @property
    def sentences(self) -> Sentences:
        """The tokens by sentence, as indices into the unique terms."""

    @property
    def words(self) -> Words:
        """The words among those tokens."""

    @property
    def written_tokens(self) -> tf.Tensor:
        """Each unique term as it was written."""

    def get_labels(self) -> tf.Tensor:
        """Return each of `words.unique_tokens` as a reason quotes it."""

    def join_texts(self) -> tf.Tensor:
        """Return the strings `[batch]` for a component that has a tokenizer of its own."""


class Tokenizer(Protocol):
    """A `TextPipeline`, or the `TokenizerConfig` of a model that reads its texts as they are."""

    @property
    def excluded_terms(self) -> tuple[str, ...]:
        """The terms that it removes."""

    def tokenize(self, text: tf.Tensor) -> ProcessedTexts:
        """Process raw strings `[batch]`."""


@dataclass(frozen=True)
class TokenizerConfig:
    """The tokenization settings of a model without a text pipeline. The field names are keys of saved configs.

    Args:
        segmented: Whether the text already has one sentence per line and spaces between its tokens.
        characters: Whether each character of a script without spaces is a token.
        scikit_learn: Whether to use the token pattern of scikit-learn's vectorizers.
        sentences: Whether to detect sentence boundaries too. The words are the same, but it is slightly slower.
    """

    segmented: bool = False
    characters: bool = True
    scikit_learn: bool = False
    sentences: bool = True

    excluded_terms: ClassVar[tuple[str, ...]] = ()

    def tokenize(self, text: tf.Tensor) -> ProcessedTexts:
        """Split strings `[batch]`, and change nothing in them."""
        return _PlainTexts(self, text)


@dataclass(eq=False)
class _PlainTexts:
    config: TokenizerConfig
    texts: tf.Tensor

    @cached_property
    def sentences(self) -> Sentences:
        return split_sentences(self.texts, self.config.segmented, self.config.characters)

    @cached_property
    def words(self) -> Words:
        if not self.config.sentences:
            return split_words(self.texts, self.config.scikit_learn, self.config.characters)
        token_ids, unique_tokens = self.sentences
        return select_words(merge_sentences(token_ids), unique_tokens)

    @property
    def written_tokens(self) -> tf.Tensor:
        return self.sentences[1]

    def get_labels(self) -> tf.Tensor:
        return self.words.unique_tokens

    def join_texts(self) -> tf.Tensor:
        return self.texts


class Batch:
    """The columns that `ColumnReader` returns, and a cache of the tensors computed from them.

    Args:
        columns: The parsed columns by name, each `[batch]`.
        tokenizer: What splits the text columns.
        tokens: Precomputed results of `tokenizer.tokenize`, by column name.
        components: The model's components by name, for those that depend on another's output.
        training: Whether the layers run in training mode.
    """

    def __init__(
        self,
        columns: dict[str, tf.Tensor],
        tokenizer: Tokenizer,
        tokens: dict[str, Any] | None = None,
        components: Mapping[str, Any] | None = None,
        training: bool = False,
    ) -> None:
        self.columns = columns
        self.tokenizer = tokenizer
        self.components = components or {}
        self.training = training
        self.row_count = tf.size(next(iter(columns.values())))
        self._cache: dict[Hashable, Any] = {("tokens", name): value for name, value in (tokens or {}).items()}

    def get_or_compute(self, key: Hashable, compute: Callable[[], Any]) -> Any:
        """Return the cached value of `key`, calling `compute` on a cache miss."""
        if key not in self._cache:
            self._cache[key] = compute()
        return self._cache[key]

    def get_texts(self, column_name: str) -> ProcessedTexts:
        """Return the tokenizer's result for a text column."""
        return self.get_or_compute(("tokens", column_name), lambda: self.tokenizer.tokenize(self.columns[column_name]))

    def get_tokens(self, column_name: str) -> Sentences:
        """Return the tokens of a text column by sentence."""
        return self.get_texts(column_name).sentences

    def get_words(self, column_name: str) -> Words:
        """Return the lowercase words of a text column."""
        return self.get_texts(column_name).words
