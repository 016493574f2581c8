"""Support for formats 1 to 4. Importing this package registers its classes and migrations; nothing else uses it."""

from textrisk_tf.serialization.legacy import migrations

__all__ = ["migrations"]
