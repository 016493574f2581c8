"""Base classes and utilities for the layers."""

import inspect
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from textrisk_tf.keras_config import require_tensorflow_backend, use_float32_policy

require_tensorflow_backend()

# TF32 rounds matrix products to about three digits, so a GPU's results would differ from a CPU's.
tf.config.experimental.enable_tensor_float_32_execution(False)

Shape = Sequence[int | None]

ATTENTION_DTYPES = {
    "tokens": "string",
    "sentence_index": "int32",
    "word_attention": "float32",
    "sentence_attention": "float32",
}


def register(layer_class: Any, package: str = "textrisk_tf") -> Any:
    """Register a layer class with Keras, and make its constructor ignore the global dtype policy.

    The layers call TensorFlow ops on float32 tensors, so they and the sublayers that they create must be float32.
    """
    constructor: Any = use_float32_policy()(layer_class.__init__)
    # Keras reads the parameters with `getfullargspec`, which does not follow `__wrapped__`.
    constructor.__signature__ = inspect.signature(layer_class.__init__)
    layer_class.__init__ = constructor
    return keras.saving.register_keras_serializable(package)(layer_class)


def make_ragged_spec(shape: Shape, dtype: str = "float32") -> keras.KerasTensor:
    """Return a symbolic ragged tensor, for `compute_output_spec`."""
    return keras.KerasTensor(tuple(shape), dtype, ragged=True)


def apply_affine(inputs: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor) -> tf.Tensor:
    """Return `inputs @ kernel + bias` for `inputs` of shape `[batch, width]`."""
    # The extra axis prevents fusion into an op that retains memory for each distinct batch size.
    return tf.squeeze(tf.expand_dims(tf.matmul(inputs, kernel), 0) + bias, 0)


def build_hash_table(keys: Any, values: Any, key_dtype: tf.DType, default: int) -> tf.lookup.StaticHashTable:
    """Build a table from each key to its int64 value. Other keys map to `default`."""
    with tf.init_scope():
        if len(keys) == 0:
            # An empty table cannot be initialized.
            keys = tf.zeros([1], key_dtype)
            values = [default]
        initializer = tf.lookup.KeyValueTensorInitializer(keys, values, key_dtype, tf.int64)
        return tf.lookup.StaticHashTable(initializer, default)


def build_lookup_table(keys: Any, key_dtype: tf.DType = tf.string, first_index: int = 0) -> tf.lookup.StaticHashTable:
    """Build a table from each key to its index, counted from `first_index`. Other keys map to `first_index - 1`."""
    return build_hash_table(keys, np.arange(len(keys)) + first_index, key_dtype, first_index - 1)


class Vocabulary(tuple[str, ...]):
    """A tuple of words that is serialized as one string, because Keras is slow to traverse a long list in a config."""

    def __new__(cls, words: "Sequence[str] | str") -> "Vocabulary":
        """Accept a sequence of words, or the result of `pack`."""
        if isinstance(words, str):
            words = words.split("\n") if words else []
        return super().__new__(cls, words)

    def pack(self) -> str:
        """Join the words with line feeds."""
        return "\n".join(self)


class TextEncoder(keras.layers.Layer):
    """Base class of the layers that map raw strings `[batch]` to a dict whose `vector` is `[batch, width]`.

    Attributes:
        width: The size of `vector`.
        has_attention: Whether the dict also has the ragged tensors of `ATTENTION_DTYPES`.
        batch_bytes: The approximate amount of text to score in one call.
    """

    width: int
    has_attention = True
    batch_bytes = 500_000

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.supports_jit = False

    def flag_unknown_words(self, text: tf.Tensor) -> tf.Tensor:
        """Return whether each word of `text` `[batch]` is out of vocabulary, as one flat boolean tensor."""
        raise NotImplementedError

    def get_vocabulary(self) -> Sequence[str]:
        """Return the encoder's words, subwords or n-grams."""
        raise NotImplementedError

    def compute_output_spec(self, text: keras.KerasTensor, training: bool = False) -> dict[str, keras.KerasTensor]:
        spec = {"vector": keras.KerasTensor((None, self.width))}
        if self.has_attention:
            spec |= {name: make_ragged_spec((None, None), dtype) for name, dtype in ATTENTION_DTYPES.items()}
        return spec
