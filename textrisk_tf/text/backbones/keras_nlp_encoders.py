"""Loading of the encoders that run through KerasNLP's own forward pass."""

from typing import Any

from textrisk_tf.layers.keras_nlp_transformer import ENCODER_CLASSES, get_encoder_class
from textrisk_tf.layers.transformer import TransformerShape
from textrisk_tf.text.backbones.preset_weights import load_preset
from textrisk_tf.text.backbones.repository import fetch_file
from textrisk_tf.text.backbones.safetensors_weights import fetch_weight_files, require_settings

# For each model type that KerasNLP converts: its class, and the settings that the converter assumes without a check.
_CONVERTED_MODEL_TYPES: dict[str, tuple[str, dict[str, Any]]] = {
    "albert": (
        "AlbertBackbone",
        {"hidden_act": "gelu_new", "layer_norm_eps": 1e-12, "position_embedding_type": "absolute"},
    ),
    "mobilebert": ("MobileBertBackbone", {}),
    "modernbert": (
        "ModernBertBackbone",
        {"hidden_activation": "gelu", "attention_bias": False, "mlp_bias": False, "norm_bias": False},
    ),
    "mpnet": ("MPNetBackbone", {"hidden_act": "gelu"}),
}
# KerasNLP holds the attention scores of all pairs of tokens. With 12 heads, one copy of them takes 0.2 GB at this
# length, and 3.2 GB at ModernBERT's own limit of 8,192.
_MAX_WINDOW = 2048


def is_keras_nlp_encoder(config: dict[str, Any]) -> bool:
    """Return whether `config`, a preset's or a Hugging Face checkpoint's, describes one of `ENCODER_CLASSES`."""
    return config.get("class_name") in ENCODER_CLASSES or config.get("model_type") in _CONVERTED_MODEL_TYPES


def require_supported(config: dict[str, Any]) -> None:
    """Raise `InputError` unless the installed KerasNLP computes the model that `config` describes."""
    if "class_name" in config:
        get_encoder_class(config["class_name"])
    else:
        architecture, settings = _CONVERTED_MODEL_TYPES[config["model_type"]]
        require_settings(config, settings)
        get_encoder_class(architecture)


def read_weights(source: Any, config: dict[str, Any]) -> tuple[TransformerShape, dict[str, Any], list[Any]]:
    """Return the dimensions, the other arguments of `KerasNLPTransformer`, and the weights in its order."""
    if "class_name" not in config:
        fetch_weight_files(str(source))
        source = fetch_file(str(source), "config.json").parent
    backbone = load_preset(source)
    arguments = {
        key: value for key, value in backbone.get_config().items() if key not in ("name", "trainable", "dtype")
    }
    shape = TransformerShape(
        vocabulary_size=backbone.token_embedding.input_dim,
        positions=min(arguments.get("max_sequence_length", _MAX_WINDOW), _MAX_WINDOW),
        width=backbone.hidden_dim,
        layers=backbone.num_layers,
        heads=arguments.get("num_heads", 0),
        inner_width=backbone.intermediate_dim,
    )
    return shape, {"architecture": type(backbone).__name__, "arguments": arguments}, backbone.weights
