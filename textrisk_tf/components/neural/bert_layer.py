"""The layer of the RiskBERT component, which encodes each text with a pretrained backbone."""

from typing import Any

import tensorflow as tf

from textrisk_tf.components.base import Attention
from textrisk_tf.components.neural.network import Network
from textrisk_tf.layers.base import register
from textrisk_tf.layers.batch import Batch
from textrisk_tf.ops.attention import from_attention_outputs


@register
class Bert(Network):
    """A `Network` whose text columns share one `BertEncoder`."""

    has_custom_tokenizer = True

    def _encode_text(self, batch: Batch, text: str) -> dict[str, Any]:
        """Return the encoder's outputs for the column `text`, cached in `batch`."""
        return batch.get_or_compute(
            (self.name, text), lambda: self.encoders[0](batch.get_texts(text).join_texts(), training=batch.training)
        )

    def compute_text_vector(self, batch: Batch, text: str) -> tf.Tensor:
        """Return the pooled vectors of the column `text`."""
        return self._encode_text(batch, text)["vector"]

    def compute_attention(self, batch: Batch, text: str) -> Attention:
        """Return the token and segment attention over the column `text`."""
        return Attention(*from_attention_outputs(self._encode_text(batch, text)))
