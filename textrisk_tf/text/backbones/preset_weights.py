"""The weights of a KerasNLP backbone."""

from typing import Any

import keras

from textrisk_tf.errors import InputError
from textrisk_tf.layers.transformer import TransformerShape
from textrisk_tf.text.backbones.repository import locate_preset

_BACKBONE_FILES = ["*.json", "model*.weights.h5"]
SUPPORTED_CLASSES = ("BertBackbone", "DistilBertBackbone", "RobertaBackbone", "XLMRobertaBackbone")


def load_preset(preset: Any) -> Any:
    """Return the `keras_nlp` backbone that `preset` names, or `preset` itself. Reject a quantized one."""
    import keras_nlp

    backbone = preset
    if not isinstance(preset, keras.layers.Layer):
        backbone = keras_nlp.models.Backbone.from_preset(locate_preset(str(preset), _BACKBONE_FILES))
    if any(weight.dtype.startswith("int") for weight in backbone.weights):
        raise InputError("It is quantized, which is not supported.")
    return backbone


def read_weights(preset: Any) -> tuple[TransformerShape, list[Any]]:
    """Return the dimensions, and the weights in the order of `Transformer.get_ordered_weights`."""
    import keras_nlp

    backbone = load_preset(preset)
    is_bert = isinstance(backbone, keras_nlp.models.BertBackbone)
    shape = TransformerShape(
        vocabulary_size=backbone.vocabulary_size,
        positions=backbone.max_sequence_length,
        width=backbone.hidden_dim,
        layers=backbone.num_layers,
        heads=backbone.num_heads,
        inner_width=backbone.intermediate_dim,
        epsilon=backbone.embeddings_layer_norm.epsilon,
        has_pooler=is_bert,
    )
    if is_bert:
        # Every token is in segment 0, so that segment's embedding is added to the position embeddings.
        positions = backbone.position_embedding.weights[0].numpy() + backbone.segment_embedding.weights[0].numpy()[0]
    else:
        positions = backbone.embeddings.position_embedding.weights[0]
    sublayers = [backbone.embeddings_layer_norm]
    for layer in backbone.transformer_layers:
        attention = layer._self_attention_layer
        sublayers += [attention.query_dense, attention.key_dense, attention.value_dense, attention.output_dense]
        sublayers += [layer._self_attention_layer_norm, layer._feedforward_intermediate_dense]
        sublayers += [layer._feedforward_output_dense, layer._feedforward_layer_norm]
    sublayers += [backbone.pooled_dense] if is_bert else []
    weights = [weight for sublayer in sublayers for weight in sublayer.weights]
    return shape, [backbone.token_embedding.embeddings, positions, *weights]
