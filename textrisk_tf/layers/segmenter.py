"""In-graph sentence splitting and word tokenization."""

from typing import Any

import keras
import tensorflow as tf

from textrisk_tf.layers.base import make_ragged_spec, register
from textrisk_tf.migration_hook import migrate_config
from textrisk_tf.ops import strings
from textrisk_tf.ops.ragged import from_splits, split_long_sentences

# A control character, which `normalize_unicode` removes from the text.
_SENTENCE_SEPARATOR = "\x01"


@register
class Segmenter(keras.layers.Layer):
    """Split raw strings `[batch]` into sentences and tokens, dropping only whitespace.

    Args:
        segmented: Whether the text already has one sentence per line and spaces between its tokens.
        longest_sentence: A sentence with more tokens is split into equal chunks.
        characters: Whether each character of a script without spaces, such as Chinese or Thai, is a token.

    Returns:
        A ragged tensor of strings, `[batch, (sentences), (tokens)]`.
    """

    def __init__(
        self, segmented: bool = False, longest_sentence: int = 64, characters: bool = True, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.supports_jit = False
        self.segmented = segmented
        self.characters = characters
        self.longest_sentence = longest_sentence

    def call(self, text: tf.Tensor) -> tf.RaggedTensor:
        token_ids, unique_tokens = self.tokenize(text)
        return token_ids.with_flat_values(tf.gather(unique_tokens, token_ids.flat_values))

    def tokenize(self, text: tf.Tensor) -> tuple[tf.RaggedTensor, tf.Tensor]:
        """Return the token ids `[batch, (sentences), (tokens)]`, and the unique tokens that they index."""
        token_ids, unique_tokens = split_sentences(tf.reshape(text, [-1]), self.segmented, self.characters)
        return split_long_sentences(token_ids, self.longest_sentence), unique_tokens

    def compute_output_spec(self, text: keras.KerasTensor) -> keras.KerasTensor:
        return make_ragged_spec((text.shape[0], None, None), "string")

    def get_config(self) -> dict[str, Any]:
        settings = {name: getattr(self, name) for name in ("segmented", "longest_sentence", "characters")}
        return super().get_config() | settings

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "Segmenter":
        layer_class, config = migrate_config(cls, config)
        return layer_class(**config)


def split_sentences(text: tf.Tensor, segmented: bool, characters: bool) -> tuple[tf.RaggedTensor, tf.Tensor]:
    """Return the result of `Segmenter.tokenize`, but without splitting long sentences or dropping empty ones."""
    if segmented:
        sentences = strings.split(strings.to_valid_utf8(text), "\n")
        tokens = strings.split(strings.mark_characters(sentences.values) if characters else sentences.values)
        unique_tokens, token_ids = tf.unique(tokens.values, tf.int64)
        return sentences.with_values(tokens.with_values(token_ids)), unique_tokens

    def insert_spaces(lines: tf.Tensor) -> tf.Tensor:
        lines = strings.mark_sentences(strings.normalize_unicode(lines), _SENTENCE_SEPARATOR)
        return strings.mark_words(strings.mark_characters(lines, _SENTENCE_SEPARATOR) if characters else lines)

    token_ids, unique_tokens = strings.tokenize(text, insert_spaces)
    is_separator = tf.gather(unique_tokens == _SENTENCE_SEPARATOR, token_ids.values)
    return _split_on_separators(token_ids, is_separator), unique_tokens


def _split_on_separators(token_ids: tf.RaggedTensor, is_separator: tf.Tensor) -> tf.RaggedTensor:
    """Convert `[batch, (tokens)]` to `[batch, (sentences), (tokens)]`, and drop the separators."""
    separator_positions = tf.where(is_separator)[:, 0]
    separators_before_row = tf.searchsorted(separator_positions, token_ids.row_splits, out_type=tf.int64)
    inner_splits = separator_positions - tf.range(tf.size(separator_positions, tf.int64))
    outer_splits = token_ids.row_splits - separators_before_row
    token_splits = tf.sort(tf.concat([inner_splits, outer_splits], 0))
    sentences = from_splits(tf.gather(token_ids.values, tf.where(~is_separator)[:, 0]), token_splits)
    return from_splits(sentences, tf.range(tf.size(separators_before_row, tf.int64)) + separators_before_row)
