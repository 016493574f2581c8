"""Several convolutional hierarchical attention networks, side by side in one set of operations."""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from textrisk_tf.layers.attention_pool import AttentionPool
from textrisk_tf.layers.base import Shape, register
from textrisk_tf.layers.han_encoder import HANEncoder, HANSettings
from textrisk_tf.layers.word_convolution import WINDOW_SIZE, encode_sentences
from textrisk_tf.layers.word_embedding import WordCodes

CONVOLUTIONAL_HAN = HANSettings(embedding_width=32)


def _multiply_by_member(vectors: tf.Tensor, kernels: tf.Tensor) -> tf.Tensor:
    """Multiply `[rows, members × width]` by `[..., members, width, units]`. A batched product needs transposes."""
    member_vectors = tf.split(vectors, kernels.shape[-3], 1)
    return tf.concat(list(map(tf.matmul, member_vectors, tf.unstack(kernels, axis=-3))), -1)


@register
class ConvHANEncoder(HANEncoder):
    """A `HANEncoder` with a convolution over five words and a dense layer over each sentence, in place of the BiLSTMs.

    It takes the arguments of `HANEncoder`, and `members`: the number of networks, which share no weight. Their vectors
    lie side by side, `[batch, members × width]`, and their attention is averaged.
    """

    def __init__(
        self,
        vocabulary: Sequence[str],
        segmented: bool = False,
        settings: dict[str, Any] | None = None,
        members: int = 1,
        **kwargs: Any,
    ) -> None:
        self.members = members
        super().__init__(vocabulary, segmented, settings, **kwargs)

    def _create_sequence_layers(self) -> None:
        self.word_pool = AttentionPool(return_attention=True, counting=True, members=self.members)
        self.sentence_dropout = keras.layers.Dropout(self.settings.sentence_dropout)
        self.sentence_pool = AttentionPool(return_attention=True, counting=True, members=self.members)
        self.width = 3 * self.settings.sentence_units

    def build(self, text_shape: Shape | None = None) -> None:
        settings = self.settings
        self.embedding.build()
        self.word_pool.build((None, None, self.members * settings.word_units))
        self.sentence_pool.build((None, None, self.members * settings.sentence_units))
        self.word_kernel = self.add_weight(
            (WINDOW_SIZE, self.members, settings.embedding_width, settings.word_units),
            keras.initializers.RandomNormal(stddev=(WINDOW_SIZE * settings.embedding_width / 2) ** -0.5),
            name="word_kernel",
        )
        self.word_bias = self.add_weight((self.members * settings.word_units,), "zeros", name="word_bias")
        self.sentence_kernel = self.add_weight(
            (self.members, 3 * settings.word_units, settings.sentence_units),
            keras.initializers.RandomNormal(stddev=(3 * settings.word_units) ** -0.5),
            name="sentence_kernel",
        )
        self.sentence_bias = self.add_weight((self.members * settings.sentence_units,), "zeros", name="sentence_bias")

    def _project_words(self, table: tf.Tensor) -> list[tf.Tensor]:
        """Multiply the vectors `table` by the kernel of each position in the window. The first product has the bias."""
        first, *others = tf.unstack(_multiply_by_member(table, self.word_kernel.value))
        return [first + self.word_bias.value, *others]

    def encode_tokens(
        self, token_ids: tf.RaggedTensor, unique_tokens: tf.Tensor | WordCodes, training: bool = False
    ) -> tuple[tf.Tensor, ...]:
        if not isinstance(unique_tokens, WordCodes):
            unique_tokens, inverse_indices = self.embedding.encode_words(unique_tokens).deduplicate()
            token_ids = token_ids.with_flat_values(tf.gather(inverse_indices, token_ids.flat_values))
        table_indices, table = self.embedding(token_ids, unique_tokens, training=training)
        vectors, alpha = encode_sentences(
            table_indices.values, table, self._project_words, self.word_pool.kernel.value, self.members, training
        )
        vectors = self.sentence_dropout(vectors, training=training)
        states = _multiply_by_member(vectors, self.sentence_kernel.value)
        documents, beta = self.sentence_pool(token_ids.with_values(tf.tanh(states + self.sentence_bias.value)))
        return documents, alpha, beta.values

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"members": self.members}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "ConvHANEncoder":
        return cls(**config)
