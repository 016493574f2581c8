"""The hidden layer between the features and the head."""

from typing import Any

import keras
import tensorflow as tf

from textrisk_tf.layers.base import Shape, apply_affine, register


@register
class HiddenLayer(keras.layers.Layer):
    """A dense layer, tanh(bias + features · kernel), in which the text and the covariates can interact.

    Args:
        units: The number of hidden units; by default the width of the input.
        keep_inputs: Whether the output is the concatenation of the input and the hidden units.

    Returns:
        From features `[batch, width]`, the hidden units `[batch, units]`; with `keep_inputs`, `[batch, width + units]`.
    """

    def __init__(self, units: int | None = None, keep_inputs: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.units = units
        self.keep_inputs = keep_inputs

    def build(self, features_shape: Shape) -> None:
        self.kernel = self.add_weight(shape=(features_shape[-1], self.units or features_shape[-1]), name="kernel")
        self.bias = self.add_weight(shape=self.kernel.shape[1:], initializer="zeros", name="bias")

    def call(self, features: tf.Tensor) -> tf.Tensor:
        hidden = tf.tanh(apply_affine(features, self.kernel.value, self.bias.value))
        return tf.concat([features, hidden], 1) if self.keep_inputs else hidden

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"units": self.units, "keep_inputs": self.keep_inputs}
