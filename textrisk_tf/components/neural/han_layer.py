"""The layer of the hierarchical attention network (HAN) component."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from textrisk_tf.components.base import Attention
from textrisk_tf.components.neural.network import Network
from textrisk_tf.layers import HANEncoder
from textrisk_tf.layers.base import register
from textrisk_tf.layers.batch import Batch
from textrisk_tf.ops.ragged import split_long_sentences


@register
class HAN(Network):
    """A `Network` with a `HANEncoder` for each text column, or one for each member and text column."""

    def encode_tokens(self, text: str, token_ids: tf.RaggedTensor, tokens: Any, training: bool) -> tuple[Any, ...]:
        """Return the members' document vectors side by side, and their mean α and β."""
        encoders = self.encoders[self.schema.texts.index(text) :: len(self.schema.texts)]
        vectors, alphas, betas = zip(
            *(encoder.encode_tokens(token_ids, tokens, training) for encoder in encoders), strict=True
        )
        return tf.concat(vectors, 1), tf.add_n(alphas) / len(encoders), tf.add_n(betas) / len(encoders)

    def _encode_text(self, batch: Batch, text: str) -> tuple[Any, ...]:
        """Return the token ids with long sentences split, the document vectors, and flat α and β, cached in `batch`."""

        def encode() -> tuple[Any, ...]:
            encoder = self.get_encoder(text)
            token_ids, unique_tokens = batch.get_tokens(text)
            token_ids = split_long_sentences(token_ids, encoder.settings.longest_sentence)
            return token_ids, *self.encode_tokens(text, token_ids, unique_tokens, batch.training)

        return batch.get_or_compute((self.name, text), encode)

    def compute_text_vector(self, batch: Batch, text: str) -> tf.Tensor:
        """Return the document vectors of the column `text`."""
        return self._encode_text(batch, text)[1]

    def compute_attention(self, batch: Batch, text: str) -> Attention:
        """Return the word and sentence attention over the column `text`."""
        token_ids, _, alpha, beta = self._encode_text(batch, text)
        written_tokens = batch.get_texts(text).written_tokens
        return Attention(token_ids.with_flat_values(tf.gather(written_tokens, token_ids.flat_values)), alpha, beta)


def build_han_encoder(
    vocabulary: Sequence[str], segmented: bool, settings: dict[str, Any], vectors: np.ndarray | None
) -> HANEncoder:
    """Return an encoder, initialized from the pretrained `vectors`, `[vocabulary, width]`, if given.

    With pretrained vectors, the embedding of unknown words starts at zero.
    """
    if vectors is None:
        return HANEncoder(vocabulary, segmented, settings)
    encoder = HANEncoder(vocabulary, segmented, settings | {"embedding_width": vectors.shape[1]})
    encoder.build()
    encoder.embedding.embeddings.assign(np.pad(vectors, [(1, 0), (0, 0)]))
    return encoder
