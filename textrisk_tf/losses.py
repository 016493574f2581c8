"""The Keras loss for every family."""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from textrisk_tf.families import TENSORFLOW, Bounds, get_family

# A head attaches η to its output under this attribute, as Keras's activations attach their logits.
ETA_ATTRIBUTE = "_textrisk_eta"


@keras.saving.register_keras_serializable("textrisk_tf")
class ExponentialFamilyLoss(keras.losses.Loss):
    """Half the mean deviance, which is the negative log-likelihood up to a constant.

    Each target's loss is divided by its total weight, and the targets are averaged. NaN outcomes are excluded.
    Under "multinomial" the columns are the classes of one target, and outcomes are one-hot.

    Args:
        family: One family name for all targets, or one for each.
        from_link: Whether predictions are η. Otherwise they are means, and those that come straight from an
            `ExponentialFamilyHead` are traced back to their η.
        name: The loss's name in Keras's logs.

    Returns:
        One number, from outcomes and predictions `[batch, targets]` and any weights.
    """

    def __init__(
        self, family: str | Sequence[str] = "poisson", from_link: bool = False, name: str = "half_deviance"
    ) -> None:
        super().__init__(name=name)
        family_names = [family] if isinstance(family, str) else family
        self.families = [get_family(family_name) for family_name in family_names]
        self.from_link = from_link

    def __call__(self, y_true: tf.Tensor, y_pred: tf.Tensor, sample_weight: tf.Tensor | None = None) -> tf.Tensor:
        # Keras sums the replicas' gradients.
        replica_count = tf.distribute.get_strategy().num_replicas_in_sync
        return tf.cast(tf.reduce_mean(self.by_target(y_true, y_pred, sample_weight)) / replica_count, self.dtype)

    def by_target(
        self, y_true: tf.Tensor, y_pred: tf.Tensor, sample_weight: tf.Tensor | None = None, bounds: Bounds | None = None
    ) -> tf.Tensor:
        """Return each target's loss in float64, since for amounts of 1e9 the terms of a deviance cancel in float32."""
        is_eta = self.from_link or hasattr(y_pred, ETA_ATTRIBUTE)
        predicted = _as_columns(getattr(y_pred, ETA_ATTRIBUTE, y_pred))
        observed = _as_columns(y_true)
        target_count = predicted.shape[1]
        if observed.shape[1] not in (None, target_count) or len(self.families) not in (1, target_count):
            raise ValueError(
                f"The model predicts {target_count} targets, but there are {observed.shape[1]} columns of outcomes "
                f"and {len(self.families)} families."
            )
        is_missing = tf.math.is_nan(observed)
        weights = tf.cast(~is_missing, tf.float64) * (1.0 if sample_weight is None else _as_columns(sample_weight))
        observed = tf.where(is_missing, tf.ones_like(observed), observed)
        if self.families[0].has_classes:
            targets = [(self.families[0], observed, predicted)]
            weights = weights[:, :1]
        else:
            families = self.families * (target_count // len(self.families))
            targets = [(family, observed[:, index], predicted[:, index]) for index, family in enumerate(families)]
        losses = []
        for family, y, prediction in targets:
            eta = prediction if is_eta else family.link.link(prediction, TENSORFLOW)
            losses.append(family.compute_loss(y, eta, bounds, TENSORFLOW))
        return tf.math.divide_no_nan(tf.reduce_sum(weights * tf.stack(losses, 1), 0), tf.reduce_sum(weights, 0))

    def get_config(self) -> dict[str, Any]:
        return {"family": [family.name for family in self.families], "from_link": self.from_link, "name": self.name}


def _as_columns(values: tf.Tensor) -> tf.Tensor:
    values = tf.cast(tf.convert_to_tensor(values, dtype_hint=tf.float64), tf.float64)
    return values[:, None] if values.shape.rank == 1 else values
