"""The library's requirements on the global Keras configuration."""

from collections.abc import Iterator
from contextlib import contextmanager

import keras


def require_tensorflow_backend() -> None:
    """Raise an ImportError unless the Keras backend is TensorFlow."""
    if (backend := keras.config.backend()) != "tensorflow":
        raise ImportError(
            f"textrisk_tf needs the Keras backend 'tensorflow', but the backend is '{backend}'. "
            "Set the environment variable KERAS_BACKEND=tensorflow before Keras is first imported."
        )


@contextmanager
def use_float32_policy() -> Iterator[None]:
    """Make float32 the default dtype policy of new layers in this thread, and restore the caller's afterwards."""
    previous_policy = keras.config.dtype_policy()
    keras.config.set_dtype_policy("float32")
    try:
        yield
    finally:
        keras.config.set_dtype_policy(previous_policy)
