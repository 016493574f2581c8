"""An encoder that runs through KerasNLP's own forward pass."""

from typing import Any

import keras
import tensorflow as tf

from textrisk_tf.errors import InputError
from textrisk_tf.layers.transformer import TransformerShape

# The only KerasNLP classes that a model file can name, each with the first release of keras-nlp that we support it in.
ENCODER_CLASSES = {
    "AlbertBackbone": "0.26",
    "DebertaV3Backbone": "0.26",
    "ElectraBackbone": "0.26",
    "FNetBackbone": "0.26",
    "MobileBertBackbone": "0.34",
    "ModernBertBackbone": "0.33",
    "MPNetBackbone": "0.33",
    "RoformerV2Backbone": "0.26",
}
# Padding would change these models' states: FNet has no padding mask, MobileBERT's embedding reads the next token, and
# KerasNLP's RoFormer masks the queries instead of the keys.
_UNPADDED_CLASSES = ("FNetBackbone", "MobileBertBackbone", "RoformerV2Backbone")


def get_encoder_class(architecture: str) -> Any:
    """Return the KerasNLP class named `architecture`, which must be one of `ENCODER_CLASSES`."""
    if architecture not in ENCODER_CLASSES:
        raise InputError(f"The architecture must be one of {', '.join(ENCODER_CLASSES)}; got {architecture!r}.")
    import keras_nlp

    if not hasattr(keras_nlp.models, architecture):
        raise InputError(
            f"{architecture} needs keras-nlp {ENCODER_CLASSES[architecture]} or later, but {keras_nlp.__version__} is "
            f'installed. Run: pip install "keras-nlp~={ENCODER_CLASSES[architecture]}.0"'
        )
    return getattr(keras_nlp.models, architecture)


class KerasNLPTransformer(keras.layers.Layer):
    """A KerasNLP backbone with the interface of `Transformer`. It computes in float32, and returns no attention.

    Args:
        shape: The backbone's dimensions.
        architecture: One of `ENCODER_CLASSES`.
        arguments: That class's constructor arguments. Only scalars are accepted, since Keras would deserialize a dict
            in a model file as an object of any class.
    """

    def __init__(self, shape: TransformerShape, architecture: str, arguments: dict[str, Any], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        for name, value in arguments.items():
            if not isinstance(value, bool | int | float | str | None):
                raise InputError(f"The backbone's argument {name} must be a scalar; got a {type(value).__name__}.")
        self.shape = shape
        self.backbone = get_encoder_class(architecture)(**arguments)
        self.accepts_padding = architecture not in _UNPADDED_CLASSES
        self.has_shared_blocks = architecture == "AlbertBackbone"
        self.built = True

    def get_ordered_weights(self) -> list[keras.Variable]:
        """Return the weights in KerasNLP's order."""
        return self.backbone.weights

    def set_trained_layers(self, layer_count: int, uses_pooler: bool) -> None:
        """Make the top `layer_count` blocks trainable. If that is all of them, so is all else but the pooler."""
        trains_all = layer_count >= self.shape.layers
        top_blocks = self.backbone.transformer_layers[::-1][:layer_count]
        for layer in self.backbone.layers:
            layer.trainable = (trains_all or layer in top_blocks) and layer.name != "pooled_dense"

    def run(self, ids: tf.Tensor, mask: tf.Tensor, dtype: str = "float32") -> tuple[tf.Tensor, list[tf.Tensor]]:
        """Return the last states `[segments, steps, width]` and an empty list, given the arguments of `Transformer`."""
        ids = tf.cast(ids, tf.int32)
        int_mask = tf.cast(mask, tf.int32)
        if self.accepts_padding:
            return self._compute_states(ids, int_mask), []

        def compute_unpadded_states(index: tf.Tensor) -> tf.Tensor:
            length = tf.reduce_sum(int_mask[index])
            states = self._compute_states(ids[None, index, :length], int_mask[None, index, :length])[0]
            return tf.pad(states, [[0, tf.shape(ids)[1] - length], [0, 0]])

        state_spec = tf.TensorSpec([None, self.shape.width])
        # `map_fn` fails on zero segments.
        states = tf.cond(
            tf.size(ids) > 0,
            lambda: tf.map_fn(compute_unpadded_states, tf.range(tf.shape(ids)[0]), fn_output_signature=state_spec),
            lambda: tf.zeros([0, tf.shape(ids)[1], self.shape.width]),
        )
        return states, []

    @tf.autograph.experimental.do_not_convert
    def _compute_states(self, ids: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
        inputs = {"token_ids": ids, "padding_mask": mask, "segment_ids": tf.zeros_like(ids)}
        # Like `Transformer`, the backbone is fine-tuned without dropout.
        outputs = self.backbone({name: inputs[name] for name in self.backbone.input}, training=False)
        return outputs["sequence_output"] if isinstance(outputs, dict) else outputs
