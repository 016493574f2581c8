"""Word embeddings with features for numbers."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from textrisk_tf.layers.base import Shape, Vocabulary, build_lookup_table, make_ragged_spec, register
from textrisk_tf.migration_hook import migrate_config
from textrisk_tf.ops.ragged import find_indices
from textrisk_tf.ops.strings import fold_case

INITIAL_STDDEV = 0.1
_HAS_DIGIT_PATTERN = "(?s).*[0-9].*"
_MAGNITUDE_KNOTS = np.log1p([0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 12, 20, 35, 60, 100, 300, 1e3, 1e4, 1e5, 1e6]).astype(
    "float32"
)


def get_digit_shape(words: tf.Tensor) -> tf.Tensor:
    """Replace the digits of each word with 0, so that "v2" and "v7" both give " v0". A word without digits gives "".

    The leading space prevents a collision with a word in the vocabulary.
    """
    shapes = tf.strings.regex_replace(words, "[0-9]", "0")
    return tf.where(tf.strings.regex_full_match(words, _HAS_DIGIT_PATTERN), " " + shapes, "")


class WordCodes(NamedTuple):
    """The numeric form of the words that a `WordEmbedding` embeds. Unlike strings, it can be stored on a GPU.

    Attributes:
        embedding_ids: `[words]`, each word's index in the embedding matrix.
        number_indices: `[words]`, each word's index in the next two fields, or -1 if it has no digits.
        shape_ids: `[numbers]`, the index of each digit shape in the embedding matrix.
        magnitude_basis: `[numbers, basis functions]`, a piecewise linear basis of each magnitude.
    """

    embedding_ids: tf.Tensor
    number_indices: tf.Tensor
    shape_ids: tf.Tensor
    magnitude_basis: tf.Tensor

    def gather(self, word_indices: tf.Tensor) -> "WordCodes":
        """Return the codes of the words at `word_indices`."""
        number_indices = tf.gather(self.number_indices, word_indices)
        has_digit = number_indices >= 0
        selected_numbers = tf.gather(number_indices, find_indices(has_digit))
        return WordCodes(
            embedding_ids=tf.gather(self.embedding_ids, word_indices),
            number_indices=_rank_true_values(has_digit),
            shape_ids=tf.gather(self.shape_ids, selected_numbers),
            magnitude_basis=tf.gather(self.magnitude_basis, selected_numbers),
        )

    def deduplicate(self) -> tuple["WordCodes", tf.Tensor]:
        """Return the codes with all unknown words without digits merged, and each word's index in them."""
        keys = tf.where(self.number_indices < 0, self.embedding_ids, -1 - self.number_indices)
        unique_keys, inverse_indices = tf.unique(keys, tf.int64)
        first_indices = tf.math.unsorted_segment_min(tf.range(tf.size(keys)), inverse_indices, tf.size(unique_keys))
        return self.gather(first_indices), inverse_indices


def _rank_true_values(mask: tf.Tensor) -> tf.Tensor:
    """Return 0, 1, 2 and so on where `mask` is true, and -1 elsewhere."""
    indicators = tf.cast(mask, tf.int64)
    return tf.cumsum(indicators) * indicators - 1


def _compute_magnitude_basis(words: tf.Tensor) -> tf.Tensor:
    digits = tf.strings.regex_replace(tf.strings.regex_replace(words, ",", ""), r"(?s)^\D*(\d{0,9}).*$", r"0\1")
    magnitudes = tf.math.log1p(tf.strings.to_number("0" + digits))[:, None]
    ramps = tf.clip_by_value((magnitudes - _MAGNITUDE_KNOTS[:-1]) / np.diff(_MAGNITUDE_KNOTS), 0.0, 1.0)
    # A quantity (25 mph) and a label (V2) have separate basis functions.
    is_quantity = tf.cast(tf.strings.regex_full_match(words, "(?s)[0-9].*"), tf.float32)[:, None]
    return tf.concat([ramps * is_quantity, ramps * (1.0 - is_quantity)], 1)


@register
class WordEmbedding(keras.layers.Layer):
    """Embed a ragged tensor of string tokens, with one lookup for each unique token.

    Args:
        vocabulary: The words and digit shapes that get an embedding. Row 0 of `embeddings` is for all others.
        width: The size of a vector.
        cased: Whether words are case-sensitive.
        numbers: Whether a word with digits also gets vectors for its shape and its magnitude.
        word_dropout: The fraction of words that are replaced with the unknown word in training.
        dropout: The dropout rate of the vectors, rounded to a multiple of 1/256.

    Returns:
        A tuple `(indices, table)`. `indices` has the shape of the tokens, and a token's vector is `table[index]`.
        `BiLSTM` accepts the two as `inputs` and `table`.
    """

    def __init__(
        self,
        vocabulary: Sequence[str],
        width: int = 64,
        cased: bool = False,
        numbers: bool = True,
        word_dropout: float = 0.0,
        dropout: float = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.width = width
        self.cased = cased
        self.numbers = numbers
        self.word_dropout = word_dropout
        self.dropout = dropout
        words = Vocabulary(vocabulary)
        self.packed_vocabulary = words.pack()
        self.vocabulary_size = len(words) + 1
        self.table = build_lookup_table(list(words), first_index=1)
        self.seeds = keras.random.SeedGenerator()

    def build(self, tokens_shape: Shape | None = None) -> None:
        self.embeddings = self.add_weight(
            shape=(self.vocabulary_size, self.width),
            initializer=keras.initializers.RandomNormal(stddev=INITIAL_STDDEV),
            name="embeddings",
        )
        if self.numbers:
            self.magnitudes = self.add_weight(
                shape=(2 * (len(_MAGNITUDE_KNOTS) - 1), self.width),
                initializer=keras.initializers.RandomNormal(stddev=INITIAL_STDDEV),
                name="magnitudes",
            )

    def normalize_case(self, words: tf.Tensor) -> tf.Tensor:
        """Fold the case of `words` unless the layer is `cased`."""
        return words if self.cased else fold_case(words)

    def encode_words(self, words: tf.Tensor) -> WordCodes:
        """Run the string operations for `words` in advance. `call` accepts the result as `unique_tokens`."""
        return self._encode_normalized_words(self.normalize_case(words))

    def _encode_normalized_words(self, words: tf.Tensor) -> WordCodes:
        has_digit = tf.strings.regex_full_match(words, _HAS_DIGIT_PATTERN)
        numbers = tf.gather(words, find_indices(has_digit))
        return WordCodes(
            embedding_ids=self.table.lookup(words),
            number_indices=_rank_true_values(has_digit),
            shape_ids=self.table.lookup(get_digit_shape(numbers)),
            magnitude_basis=_compute_magnitude_basis(numbers),
        )

    def call(
        self, tokens: tf.RaggedTensor, unique_tokens: tf.Tensor | WordCodes | None = None, training: bool = False
    ) -> tuple[tf.RaggedTensor, tf.Tensor]:
        """Embed `tokens`, which are strings, or indices into `unique_tokens` if that is given."""
        if unique_tokens is None:
            words, indices = tf.unique(tokens.flat_values, tf.int64)
        else:
            words = unique_tokens
            indices = tokens.flat_values
        if isinstance(words, WordCodes):
            codes = words
            table = tf.gather(self.embeddings.value, codes.embedding_ids)
        else:
            words = self.normalize_case(words)
            codes = self._encode_normalized_words(words)
            table = self.embed_words(words)
        if self.numbers:
            magnitude_vectors = tf.matmul(codes.magnitude_basis, self.magnitudes.value)
            number_vectors = magnitude_vectors + self.embed_nonzero_ids(codes.shape_ids)
            table += tf.gather(tf.pad(number_vectors, [[1, 0], [0, 0]]), codes.number_indices + 1)
        if training and self.word_dropout:
            is_dropped = keras.random.uniform(tf.shape(indices), dtype="float32", seed=self.seeds) < self.word_dropout
            indices = tf.where(is_dropped, tf.size(codes.embedding_ids, tf.int64), indices)
            table = tf.concat([table, tf.gather(self.embeddings.value, [0])], 0)
        if training and self.dropout:
            table = self._gather_with_dropout(table, indices)
            indices = tf.range(tf.size(indices, tf.int64))
        return tokens.with_flat_values(indices), table

    def embed_words(self, words: tf.Tensor) -> tf.Tensor:
        """Return the embeddings `[words, width]` of case-normalized `words`."""
        return tf.gather(self.embeddings.value, self.table.lookup(words))

    def embed_nonzero_ids(self, ids: tf.Tensor) -> tf.Tensor:
        """Return the embeddings of `ids`, with zeros for the out-of-vocabulary id 0."""
        return tf.gather(self.embeddings.value, ids) * tf.cast(ids > 0, tf.float32)[..., None]

    def _gather_with_dropout(self, table: tf.Tensor, indices: tf.Tensor) -> tf.Tensor:
        # One random byte per value: with random floats, drawing the mask takes as long as the LSTM.
        threshold = min(round(self.dropout * 256), 255)
        random_words = tf.random.stateless_uniform(
            [tf.size(indices), (self.width + 3) // 4], tf.cast(self.seeds.next(), tf.int32), None, None, tf.uint32
        )
        random_bytes = tf.reshape(tf.bitcast(random_words, tf.uint8), [-1, random_words.shape[1] * 4])[:, : self.width]
        return tf.gather(table * (256 / (256 - threshold)), indices) * tf.cast(random_bytes >= threshold, tf.float32)

    def compute_output_spec(
        self, tokens: Any, unique_tokens: Any = None, training: bool = False
    ) -> tuple[keras.KerasTensor, ...]:
        return make_ragged_spec(tokens.shape, "int64"), keras.KerasTensor((None, self.width))

    def get_config(self) -> dict[str, Any]:
        settings = {name: getattr(self, name) for name in ("width", "cased", "numbers", "word_dropout", "dropout")}
        return super().get_config() | settings | {"vocabulary": self.packed_vocabulary}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "WordEmbedding":
        layer_class, config = migrate_config(cls, config)
        return layer_class(**config)
