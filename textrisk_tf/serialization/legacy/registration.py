"""Keras registration of the legacy classes."""

from typing import Any

from textrisk_tf.layers.base import register


def register_legacy(layer_class: Any) -> Any:
    """Register a class under the package name that an old model stores when it is saved again."""
    return register(layer_class, "textrisk_tf.legacy")
