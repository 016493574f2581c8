"""Application of a layer to every sentence of a batch."""

from typing import Any

import keras
import tensorflow as tf

from textrisk_tf.layers.base import Shape, register
from textrisk_tf.ops.ragged import restore_padding, unpad


@register
class TimeDistributed(keras.layers.Layer):
    """Apply a layer or model to every sentence in one call, by folding the unmasked sentences into the batch axis.

    Args:
        layer: The layer or model to apply. It may have several outputs.

    Call arguments:
        inputs: A ragged tensor `[batch, (sentences), ...]`, or a padded one.
        mask: For padded inputs, `[batch, sentences]` or `[batch, sentences, words]`. A fully masked sentence is
            skipped and gives zeros.
        **arguments: Passed to the layer unchanged, such as the `table` of `WordEmbedding`.

    Returns:
        Each of the layer's outputs as `[batch, sentences, ...]`, ragged if the inputs are.
    """

    def __init__(self, layer: keras.layers.Layer, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.supports_jit = False
        self.layer = layer
        self.supports_masking = True

    def build(self, inputs_shape: Shape, table_shape: Shape | None = None) -> None:
        if not self.layer.built:
            self.layer.build((None, *inputs_shape[2:]), *([table_shape] if table_shape else []))
            self.layer.built = True

    def call(self, inputs: Any, table: Any = None, mask: Any = None, training: bool = False, **arguments: Any) -> Any:
        arguments |= {} if table is None else {"table": table}
        if isinstance(inputs, tf.RaggedTensor):
            return keras.tree.map_structure(inputs.with_values, self.layer(inputs.values, **arguments))
        sentences, indices = unpad(inputs, _reduce_to_sentence_mask(mask))
        folded = sentences.values
        if mask is not None and len(mask.shape) > 2:
            # Keras forwards an attached mask only to the layers that accept one.
            folded._keras_mask = tf.gather_nd(mask, indices)
        outputs = self.layer(folded, **arguments)
        return keras.tree.map_structure(lambda output: restore_padding(output, indices, inputs), outputs)

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        if mask is None or len(mask.shape) == 2:
            return mask
        folded = keras.KerasTensor((None, *inputs.shape[2:]), inputs.dtype)
        has_word_axis = len(keras.tree.flatten(self.layer.compute_output_spec(folded))[0].shape) > 2
        return mask if has_word_axis else _reduce_to_sentence_mask(mask)

    def compute_output_spec(self, inputs: Any, table: Any = None, mask: Any = None, training: bool = False) -> Any:
        folded = keras.KerasTensor((None, *inputs.shape[2:]), inputs.dtype, ragged=inputs.ragged)
        return keras.tree.map_structure(
            lambda spec: keras.KerasTensor((*inputs.shape[:2], *spec.shape[1:]), spec.dtype, ragged=inputs.ragged),
            self.layer.compute_output_spec(folded),
        )

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"layer": keras.saving.serialize_keras_object(self.layer)}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "TimeDistributed":
        return cls(**config | {"layer": keras.saving.deserialize_keras_object(config["layer"])})


def _reduce_to_sentence_mask(mask: Any) -> Any:
    return mask if mask is None or len(mask.shape) == 2 else keras.ops.any(mask, axis=2)
