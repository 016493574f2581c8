"""Attention pooling over ragged or padded sequences."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from textrisk_tf.layers.base import Shape, register
from textrisk_tf.ops.ragged import (
    compute_row_softmax,
    get_row_ids,
    reduce_max_by_row,
    restore_padding,
    sum_by_row,
    unpad,
)


def pool_rows(
    states: tf.Tensor,
    kernel: tf.Tensor,
    row_ids: tf.Tensor,
    row_count: tf.Tensor,
    members: int,
    prior: tf.Tensor | None = None,
) -> tuple[tf.Tensor, tf.Tensor]:
    """Return the vectors and the flat weights of an `AttentionPool`. A second column of `kernel` means counting."""
    width, column_count = kernel.shape
    member_width = width // members
    is_owner = np.repeat(np.eye(members, dtype="float32"), member_width, 0)
    block_kernel = tf.reshape(kernel[:, :, None] * is_owner[:, None], [width, column_count * members])
    scores = tf.split(tf.matmul(states, block_kernel), column_count, 1)

    def sum_weighted_states(weights: tf.Tensor) -> tf.Tensor:
        products = tf.reshape(states, [-1, member_width]) * tf.reshape(weights, [-1, 1])
        return sum_by_row(tf.reshape(products, [-1, width]), row_ids, row_count)

    logits = scores[0] if prior is None else scores[0] + tf.math.log(prior)[:, None]
    alpha = compute_row_softmax(logits, row_ids, row_count)
    pooled = sum_weighted_states(alpha)
    if column_count > 1:
        gated_sums = sum_weighted_states(tf.sigmoid(scores[1] - 1.0))
        features = [pooled, reduce_max_by_row(states, row_ids, row_count), _compute_asinh(gated_sums)]
        by_member = [tf.reshape(values, [-1, member_width]) for values in features]
        pooled = tf.reshape(tf.concat(by_member, 1), [-1, 3 * width])
    return pooled, tf.reduce_mean(alpha, 1)


def _compute_asinh(values: tf.Tensor) -> tf.Tensor:
    # `tf.asinh` is not vectorized, and takes ten times as long.
    signs = 1.0 - 2.0 * tf.cast(values < 0, values.dtype)
    return signs * tf.math.log(signs * values + tf.sqrt(tf.square(values) + 1.0))


@register
class AttentionPool(keras.layers.Layer):
    """Pool each sequence of states h into one vector Σ αh, with attention weights α = softmax(h·w).

    Args:
        return_attention: Whether to return the weights too.
        counting: Whether to append each feature's maximum and the asinh of its gated sum, which triples the width.
            Unlike an average, these features depend on the number of mentions.
        members: The number of independent networks whose states lie side by side. Each is pooled with weights of its
            own, and the weights that are returned are their mean.

    Call arguments:
        inputs: A ragged tensor `[batch, (steps), width]`, or a padded one.
        mask: For padded inputs, which steps are not padding. Masked steps get a weight of 0.

    Returns:
        The vectors `[batch, width]`, with zeros for an empty sequence. With `return_attention`, a tuple of the
        vectors and the weights `[batch, steps]`, ragged if the inputs are.
    """

    def __init__(self, return_attention: bool = False, counting: bool = False, members: int = 1, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.supports_jit = False
        self.return_attention = return_attention
        self.counting = counting
        self.members = members
        self.supports_masking = True

    def build(self, inputs_shape: Shape) -> None:
        self.kernel = self.add_weight(shape=(inputs_shape[-1], 1 + self.counting), name="kernel")

    def call(self, inputs: Any, mask: tf.Tensor | None = None, prior: tf.Tensor | None = None) -> Any:
        """Pool `inputs`. `prior` has a positive factor for each unmasked step, applied to α before normalization."""
        is_ragged = isinstance(inputs, tf.RaggedTensor)
        sequences, indices = (inputs, None) if is_ragged else unpad(inputs, mask)
        row_splits = tf.cast(sequences.row_splits, tf.int64)
        pooled, alpha = pool_rows(
            sequences.values, self.kernel.value, get_row_ids(row_splits), tf.size(row_splits) - 1, self.members, prior
        )
        if not self.return_attention:
            return pooled
        attention = inputs.with_values(alpha) if is_ragged else restore_padding(alpha, indices, inputs)
        return pooled, attention

    def compute_mask(self, inputs: Any, mask: Any = None) -> None:
        return None

    def compute_output_spec(self, inputs: keras.KerasTensor, mask: Any = None) -> Any:
        pooled = keras.KerasTensor((inputs.shape[0], inputs.shape[-1] * (3 if self.counting else 1)))
        return (pooled, keras.KerasTensor(inputs.shape[:2], ragged=inputs.ragged)) if self.return_attention else pooled

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {
            name: getattr(self, name) for name in ("return_attention", "counting", "members")
        }
