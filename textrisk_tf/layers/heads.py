"""Output layers that map features to the expected values of an exponential family."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from textrisk_tf.errors import InputError
from textrisk_tf.families import TENSORFLOW, Family, get_family
from textrisk_tf.layers.base import Shape, register
from textrisk_tf.losses import ETA_ATTRIBUTE
from textrisk_tf.solvers.null_model import fit_null_model, require_exposure_support


def compute_expected_values(families: Sequence[Family], eta: tf.Tensor, exposure: Any, offset: Any) -> tf.Tensor:
    """Return λ = g⁻¹(η + offset) × exposure in float32, from a float64 η `[batch, targets]`."""
    if offset is not None:
        eta += tf.reshape(tf.cast(offset, tf.float64), [-1, 1])
    if families[0].has_classes:
        mean = families[0].link.inverse(eta, TENSORFLOW)
    else:
        mean = tf.stack([family.link.inverse(eta[:, index], TENSORFLOW) for index, family in enumerate(families)], 1)
    if exposure is not None:
        exposure = tf.reshape(tf.cast(exposure, tf.float64), [-1, 1])
        mean = mean * exposure
        eta = eta + tf.math.log(exposure + 1e-300)
    mean = tf.cast(mean, tf.float32)
    setattr(mean, ETA_ATTRIBUTE, eta)
    return mean


@register
class ExponentialFamilyHead(keras.layers.Layer):
    """A GLM on its input features: λ = g⁻¹(η + offset) × exposure, with η = bias + scale × (features · kernel).

    Call it as `head(features, exposure=..., offset=...)`, where the last two are optional and have the shape `[batch]`.
    `scale` is not trained: it lets a Gaussian target in dollars learn as fast as one in thousands. `adapt` sets it.

    Args:
        family: One family name for all targets, or one for each.
        targets: The number of targets, if `family` is a single name.

    Returns:
        The expected values λ, `[batch, targets]`.
    """

    def __init__(self, family: str | Sequence[str] = "poisson", targets: int = 1, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.families = [get_family(name) for name in ([family] * targets if isinstance(family, str) else family)]

    def build(self, features_shape: Shape) -> None:
        target_count = len(self.families)
        self.kernel = self.add_weight(shape=(features_shape[-1], target_count), initializer="zeros", name="kernel")
        self.bias = self.add_weight(shape=(target_count,), initializer="zeros", name="bias")
        self.scale = self.add_weight(shape=(target_count,), initializer="ones", trainable=False, name="scale")

    def adapt(self, y: Any, exposure: Any = None, offset: Any = None, sample_weight: Any = None) -> None:
        """Reset the head to the null model, so that training starts at the outcomes' level and in their units.

        Args:
            y: The training outcomes, `[rows]` or `[rows, targets]`. Classes are one-hot, and NaN is left out.
            exposure: Each row's exposure, if the head is called with one.
            offset: Each row's offset, likewise.
            sample_weight: Each row's weight.
        """
        if not self.built:
            raise InputError("The head has no weights yet. Call it on its features, and then call adapt.")
        intercepts, scales = fit_null_model(self.families, y, exposure, offset, sample_weight)
        self.kernel.assign(np.zeros(self.kernel.shape))
        self.bias.assign(intercepts)
        self.scale.assign(scales)

    def compute_eta(self, features: tf.Tensor) -> tf.Tensor:
        """Return η without offset or exposure, summed in float64 so that it does not depend on the batch."""
        kernel, bias, scale = (tf.cast(weight.value, tf.float64) for weight in (self.kernel, self.bias, self.scale))
        return bias + scale * tf.matmul(tf.cast(features, tf.float64), kernel)

    def call(self, features: tf.Tensor, exposure: Any = None, offset: Any = None) -> tf.Tensor:
        return compute_expected_values(self.families, self.compute_eta(features), exposure, offset)

    def compute_output_spec(self, features: Any, exposure: Any = None, offset: Any = None) -> Any:
        for family in self.families:
            if exposure is not None:
                require_exposure_support(family)
        return keras.KerasTensor((features.shape[0], len(self.families)))

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"family": [family.name for family in self.families]}


@register
class PoissonHead(ExponentialFamilyHead):
    """The `ExponentialFamilyHead` for counts: λ = exposure × exp(bias + features · kernel + offset).

    Args:
        targets: The number of counts.

    Returns:
        The expected counts λ, `[batch, targets]`.
    """

    def __init__(self, targets: int = 1, **kwargs: Any) -> None:
        super().__init__("poisson", targets, **kwargs)

    def get_config(self) -> dict[str, Any]:
        return keras.layers.Layer.get_config(self) | {"targets": len(self.families)}
