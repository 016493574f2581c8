"""The output layers of several networks, side by side."""

from typing import Any

import keras
import tensorflow as tf


class MemberHeads(keras.layers.Layer):
    """For each member, a linear head on its features and on an optional tanh layer of them.

    It computes what a `HiddenLayer` with `keep_inputs` and an `ExponentialFamilyHead` do for one network.

    Args:
        members: The number of networks.
        width: The number of features of each.
        hidden_units: The size of each one's tanh layer, or 0 for none.
        target_count: The number of targets.
    """

    def __init__(self, members: int, width: int, hidden_units: int, target_count: int, **kwargs: Any) -> None:
        super().__init__(autocast=False, dtype="float32", **kwargs)
        self.hidden_units = hidden_units
        self.kernel = self.add_weight((members, width + hidden_units, target_count), "zeros", name="kernel")
        self.bias = self.add_weight((members, 1, target_count), "zeros", name="bias")
        self.scale = self.add_weight((target_count,), "ones", trainable=False, name="scale")
        if hidden_units:
            initializer = keras.initializers.RandomNormal(stddev=((width + hidden_units) / 2) ** -0.5)
            self.hidden_kernel = self.add_weight((members, width, hidden_units), initializer, name="hidden_kernel")
            self.hidden_bias = self.add_weight((members, 1, hidden_units), "zeros", name="hidden_bias")
        self.built = True

    def compute_eta(self, features: tf.Tensor) -> tf.Tensor:
        """Return η `[members, batch, targets]` from `features` `[members, batch, width]`, summed in float64."""
        if self.hidden_units:
            hidden = tf.tanh(tf.matmul(features, self.hidden_kernel.value) + self.hidden_bias.value)
            features = tf.concat([features, hidden], 2)
        kernel, bias, scale = (tf.cast(weight.value, tf.float64) for weight in (self.kernel, self.bias, self.scale))
        return bias + scale * tf.matmul(tf.cast(features, tf.float64), kernel)
