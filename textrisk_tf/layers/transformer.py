"""The forward pass that BERT, DistilBERT, RoBERTa and XLM-RoBERTa share.

KerasNLP's implementation is not used because it returns no attention weights, approximates BERT's GELU,
and has configs that older releases cannot load.
"""

import math
from dataclasses import dataclass
from typing import Any

import keras
import tensorflow as tf

from textrisk_tf.layers.base import Shape

# The feed-forward layer runs in this many slices of its units, so that the activations fit in the CPU cache.
_FEED_FORWARD_SLICES = 4


@dataclass(frozen=True)
class TransformerShape:
    """The dimensions of a `Transformer`. The field names are keys of saved configs.

    Args:
        vocabulary_size: The number of token embeddings.
        positions: The maximum sequence length.
        width: The size of a hidden state.
        layers: The number of blocks.
        heads: The number of attention heads.
        inner_width: The number of units in a feed-forward layer.
        epsilon: The epsilon of the layer normalizations. A `KerasNLPTransformer` does not use it.
        has_pooler: Whether there is a dense layer for the state of [CLS].
    """

    vocabulary_size: int
    positions: int
    width: int
    layers: int
    heads: int
    inner_width: int
    epsilon: float = 0.0
    has_pooler: bool = False

    def estimate_activation_bytes(self, sequence_length: int, trained_layers: int) -> int:
        """Estimate the activation memory per token in training. All frozen layers together count as one."""
        floats_per_layer = 20 * self.width + 6 * self.inner_width + 3 * self.heads * sequence_length
        return 4 * floats_per_layer * min(trained_layers + 1, self.layers)


def _apply_layer_norm(states: tf.Tensor, scale: keras.Variable, bias: keras.Variable, epsilon: float) -> tf.Tensor:
    float32_states = tf.cast(states, tf.float32)
    centered = float32_states - tf.reduce_mean(float32_states, -1, keepdims=True)
    normalized = centered * tf.math.rsqrt(tf.reduce_mean(tf.square(centered), -1, keepdims=True) + epsilon)
    return tf.cast(normalized * scale.value + bias.value, states.dtype)


def _apply_kernel(states: tf.Tensor, kernel: tf.Tensor, dtype: str) -> tf.Tensor:
    """Compute `states @ kernel` in `dtype`, and cast the result to the dtype of `states`."""
    return tf.cast(tf.matmul(tf.cast(states, dtype), tf.cast(kernel, dtype)), states.dtype)


def _apply_dense(states: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor, dtype: str) -> tf.Tensor:
    return tf.nn.bias_add(_apply_kernel(states, kernel, dtype), tf.cast(bias, states.dtype))


def _apply_gelu(values: tf.Tensor) -> tf.Tensor:
    # `tf.nn.gelu` uses erfc, which takes twice as long.
    return 0.5 * values * (1.0 + tf.math.erf(values * 2**-0.5))


class _TokenLayout:
    """Converts between the unpadded tokens, on which the dense layers run, and the padded heads of attention."""

    def __init__(self, mask: tf.Tensor, shape: TransformerShape) -> None:
        self.width = shape.width
        self.head_width = shape.width // shape.heads
        self.attention_bias = tf.where(mask, 0.0, -1e9)[:, None, None, :]
        segment_ids, self.position_ids = tf.unstack(tf.where(mask), 2, 1)
        # `[segments, steps]`. A padding step gets the index of the preceding token.
        self.token_indices = tf.reshape(tf.cumsum(tf.cast(tf.reshape(mask, [-1]), tf.int64)) - 1, tf.shape(mask))
        head_ids = tf.range(shape.heads, dtype=tf.int64)
        step_count = tf.shape(mask, tf.int64)[1]
        self._split_indices = self.token_indices[:, None, :] * shape.heads + head_ids[:, None]
        self._merge_indices = (segment_ids[:, None] * shape.heads + head_ids) * step_count + self.position_ids[:, None]

    def split_heads(self, values: tf.Tensor) -> tf.Tensor:
        """Convert `[tokens, width]` to `[segments, heads, steps, head_width]`."""
        return tf.gather(tf.reshape(values, [-1, self.head_width]), self._split_indices)

    def merge_heads(self, values: tf.Tensor) -> tf.Tensor:
        """Invert `split_heads`."""
        return tf.reshape(tf.gather(tf.reshape(values, [-1, self.head_width]), self._merge_indices), [-1, self.width])


class NamedWeights(keras.layers.Layer):
    """A container with one weight attribute for each entry of `shapes`, all zeros until pretrained values are set."""

    def __init__(self, shapes: dict[str, Shape], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        for name, shape in shapes.items():
            setattr(self, name, self.add_weight(shape=shape, initializer="zeros", name=name))
        self.built = True


class TransformerBlock(NamedWeights):
    """Self-attention and a feed-forward layer, each followed by a residual connection and layer normalization."""

    def __init__(self, shape: TransformerShape, **kwargs: Any) -> None:
        width = shape.width
        inner_width = shape.inner_width
        # Saved files identify these weights by their order.
        shapes: dict[str, Shape] = {}
        for name in ("query", "key", "value", "mix"):
            shapes |= {f"{name}_kernel": (width, width), f"{name}_bias": (width,)}
        shapes |= {
            "first_norm_scale": (width,),
            "first_norm_bias": (width,),
            "inner_kernel": (width, inner_width),
            "inner_bias": (inner_width,),
            "outer_kernel": (inner_width, width),
            "outer_bias": (width,),
            "last_norm_scale": (width,),
            "last_norm_bias": (width,),
        }
        super().__init__(shapes, **kwargs)
        self.epsilon = shape.epsilon
        self.slice_count = math.gcd(inner_width, _FEED_FORWARD_SLICES)

    def run(self, states: tf.Tensor, layout: _TokenLayout, dtype: str) -> tuple[tf.Tensor, tf.Tensor]:
        """Return the next states `[tokens, width]` and the attention weights `[segments, heads, steps, steps]`."""
        queries = _apply_dense(states, self.query_kernel.value, self.query_bias.value, dtype)
        queries = layout.split_heads(queries * layout.head_width**-0.5)
        keys = layout.split_heads(_apply_dense(states, self.key_kernel.value, self.key_bias.value, dtype))
        values = layout.split_heads(_apply_dense(states, self.value_kernel.value, self.value_bias.value, dtype))
        scores = tf.matmul(queries, keys, transpose_b=True)
        attention = tf.nn.softmax(tf.cast(scores, tf.float32) + layout.attention_bias)
        context = layout.merge_heads(tf.matmul(tf.cast(attention, states.dtype), values))
        states = states + _apply_dense(context, self.mix_kernel.value, self.mix_bias.value, dtype)
        states = _apply_layer_norm(states, self.first_norm_scale, self.first_norm_bias, self.epsilon)
        states = states + self._apply_feed_forward(states, dtype)
        states = _apply_layer_norm(states, self.last_norm_scale, self.last_norm_bias, self.epsilon)
        return states, attention

    def _apply_feed_forward(self, states: tf.Tensor, dtype: str) -> tf.Tensor:
        inner_kernels = tf.split(self.inner_kernel.value, self.slice_count, 1)
        inner_biases = tf.split(self.inner_bias.value, self.slice_count, 0)
        outer_kernels = tf.split(self.outer_kernel.value, self.slice_count, 0)
        outputs = []
        for inner_kernel, inner_bias, outer_kernel in zip(inner_kernels, inner_biases, outer_kernels, strict=True):
            activations = _apply_gelu(_apply_dense(states, inner_kernel, inner_bias, dtype))
            outputs.append(_apply_kernel(activations, outer_kernel, dtype))
        return tf.nn.bias_add(tf.add_n(outputs), tf.cast(self.outer_bias.value, states.dtype))


class Transformer(keras.layers.Layer):
    """A BERT-like encoder: embeddings, a stack of `TransformerBlock` and an optional pooler."""

    has_shared_blocks = False

    def __init__(self, shape: TransformerShape, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.shape = shape
        tables = {"tokens": (shape.vocabulary_size, shape.width), "positions": (shape.positions, shape.width)}
        self.embeddings = NamedWeights(tables | {"norm_scale": (shape.width,), "norm_bias": (shape.width,)})
        self.blocks = [TransformerBlock(shape) for _ in range(shape.layers)]
        self.pooler = NamedWeights(
            {"kernel": (shape.width, shape.width), "bias": (shape.width,)} if shape.has_pooler else {}
        )
        self.built = True

    def get_ordered_weights(self) -> list[keras.Variable]:
        """Return the weights from input to output, in an order that does not depend on which are trainable."""
        return [weight for layer in (self.embeddings, *self.blocks, self.pooler) for weight in layer.weights]

    def set_trained_layers(self, layer_count: int, uses_pooler: bool) -> None:
        """Make the top `layer_count` blocks trainable. If that is all of them, the embeddings are trainable too."""
        self.embeddings.trainable = layer_count >= len(self.blocks)
        self.pooler.trainable = layer_count > 0 and uses_pooler
        for depth, block in enumerate(reversed(self.blocks)):
            block.trainable = depth < layer_count

    def run(self, ids: tf.Tensor, mask: tf.Tensor, dtype: str = "float32") -> tuple[tf.Tensor, list[tf.Tensor]]:
        """Return the last states `[segments, steps, width]` and each block's attention weights.

        Args:
            ids: The padded token ids, `[segments, steps]`.
            mask: Which steps are not padding, `[segments, steps]`.
            dtype: The dtype of the dense layers' matrix products.
        """
        embeddings = self.embeddings
        layout = _TokenLayout(mask, self.shape)
        token_vectors = tf.gather(embeddings.tokens.value, ids[mask])
        states = token_vectors + tf.gather(embeddings.positions.value, layout.position_ids)
        states = _apply_layer_norm(states, embeddings.norm_scale, embeddings.norm_bias, self.shape.epsilon)
        # On a CPU, only matrix products are faster in bfloat16; all other ops are slower.
        states = tf.cast(states, "float32" if dtype == "bfloat16" else dtype)
        attentions = []
        for block in self.blocks:
            states, attention = block.run(states, layout, dtype)
            attentions.append(attention)
        return tf.gather(tf.cast(states, tf.float32), layout.token_indices), attentions

    def pool(self, cls_states: tf.Tensor) -> tf.Tensor:
        """Apply the pooler to the states of [CLS], `[segments, width]`."""
        return tf.tanh(_apply_dense(cls_states, self.pooler.kernel.value, self.pooler.bias.value, "float32"))
