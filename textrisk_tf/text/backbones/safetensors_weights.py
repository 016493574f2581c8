"""The weights of a Hugging Face checkpoint, read directly from its safetensors.

KerasNLP's converters differ from release to release, and fail on some checkpoints.
"""

import re
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file

from textrisk_tf.errors import InputError
from textrisk_tf.layers.transformer import TransformerShape
from textrisk_tf.text.backbones.repository import fetch_file, find_file, read_json

SUPPORTED_MODEL_TYPES = ("bert", "distilbert", "roberta", "xlm-roberta")
# With other values of these settings, the same weights would compute a different function.
_REQUIRED_SETTINGS = {
    "hidden_act": "gelu",
    "activation": "gelu",
    "position_embedding_type": "absolute",
}
_COMMON_REQUIRED_SETTINGS = {"is_decoder": False, "auto_map": None, "quantization_config": None}
# From BERT's and RoBERTa's names to DistilBERT's, in the order of `TransformerBlock`'s weights.
_BLOCK_SUBLAYERS = {
    "attention.self.query": "attention.q_lin",
    "attention.self.key": "attention.k_lin",
    "attention.self.value": "attention.v_lin",
    "attention.output.dense": "attention.out_lin",
    "attention.output.LayerNorm": "sa_layer_norm",
    "intermediate.dense": "ffn.lin1",
    "output.dense": "ffn.lin2",
    "output.LayerNorm": "output_layer_norm",
}
_TASK_PREFIX = re.compile(r"^(bert|distilbert|roberta)\.")


def require_settings(config: dict[str, Any], settings: dict[str, Any] = _REQUIRED_SETTINGS) -> None:
    """Raise `InputError` unless `config` is a plain encoder's with `settings`, by default those of `Transformer`."""
    for setting, expected in (settings | _COMMON_REQUIRED_SETTINGS).items():
        if config.get(setting, expected) != expected:
            raise InputError(f"It has {setting}={config[setting]!r}; only {expected!r} is supported.")


def read_weights(name: str, config: dict[str, Any]) -> tuple[TransformerShape, list[np.ndarray]]:
    """Return the dimensions, and the weights in the order of `Transformer.get_ordered_weights`."""
    tensors = _load_tensors(name)
    tokens = tensors["embeddings.word_embeddings.weight"]
    positions = tensors["embeddings.position_embeddings.weight"]
    if config["model_type"] == "distilbert":
        layer_count = config["n_layers"]
        head_count = config["n_heads"]
        block_sublayers = [
            f"transformer.layer.{index}.{sublayer}"
            for index in range(layer_count)
            for sublayer in _BLOCK_SUBLAYERS.values()
        ]
    else:
        layer_count = config["num_hidden_layers"]
        head_count = config["num_attention_heads"]
        block_sublayers = [
            f"encoder.layer.{index}.{sublayer}" for index in range(layer_count) for sublayer in _BLOCK_SUBLAYERS
        ]
        # Every token is of type 0, so that type's embedding is added to the position embeddings.
        positions = positions + tensors["embeddings.token_type_embeddings.weight"][0]
    if config["model_type"].endswith("roberta"):
        # RoBERTa counts positions from after its padding id.
        positions = positions[config.get("pad_token_id", 1) + 1 :]
    pooler = ["pooler.dense"] if "pooler.dense.weight" in tensors else []
    shape = TransformerShape(
        vocabulary_size=len(tokens),
        positions=len(positions),
        width=tokens.shape[1],
        layers=layer_count,
        heads=head_count,
        inner_width=len(tensors[f"{block_sublayers[-3]}.bias"]),
        epsilon=config.get("layer_norm_eps", 1e-12),
        has_pooler=bool(pooler),
    )
    sublayers = ["embeddings.LayerNorm", *block_sublayers, *pooler]
    # PyTorch stores a kernel as [outputs, inputs].
    weights = [tensors[f"{sublayer}.{kind}"].T for sublayer in sublayers for kind in ("weight", "bias")]
    return shape, [tokens, positions, *weights]


def fetch_weight_files(name: str) -> list[Path]:
    """Return the local paths of the checkpoint's safetensors files."""
    if weights_path := find_file(name, "model.safetensors"):
        return [weights_path]
    if index_path := find_file(name, "model.safetensors.index.json"):
        return [fetch_file(name, shard) for shard in set(read_json(index_path)["weight_map"].values())]
    raise InputError(
        "It has no model.safetensors. To convert a pytorch_model.bin, load it "
        "with transformers, call save_pretrained on the model and its tokenizer, and give that directory."
    )


def _load_tensors(name: str) -> dict[str, np.ndarray]:
    """Load all tensors as float32, without task prefixes and with gamma and beta renamed to weight and bias."""
    return {
        _TASK_PREFIX.sub("", key).replace(".gamma", ".weight").replace(".beta", ".bias"): np.asarray(tensor, "float32")
        for path in fetch_weight_files(name)
        for key, tensor in load_file(path).items()
    }
