"""Creation of a `BertEncoder` from a backbone's name or object."""

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import keras
import numpy as np

from textrisk_tf.errors import InputError, format_cause
from textrisk_tf.keras_config import use_float32_policy
from textrisk_tf.layers.bert_encoder import BertEncoder, BertSettings
from textrisk_tf.text.backbones import keras_nlp_encoders, preset_weights, safetensors_weights
from textrisk_tf.text.backbones.hub import pin_revision
from textrisk_tf.text.backbones.repository import fetch_file, read_json
from textrisk_tf.text.backbones.sentence_settings import add_sentence_settings
from textrisk_tf.text.backbones.tokenizers import load_tokenizer

# A KerasNLP preset, an hf:// name, a directory in the layout of either, or a `keras_nlp` object.
type Pretrained = str | Path | keras.layers.Layer
DEFAULT_BACKBONE = "hf://sentence-transformers/all-MiniLM-L6-v2"
PAPER_BACKBONE = "hf://google-bert/bert-base-uncased"


def load_encoder(
    backbone: Pretrained,
    settings: BertSettings | Mapping[str, Any] | None = None,
    tokenizer: Pretrained | None = None,
) -> BertEncoder:
    """Load a pretrained backbone as a `BertEncoder`. Its configuration is validated before its weights are downloaded.

    Args:
        backbone: A KerasNLP preset, an hf:// name, a directory or a `keras_nlp` backbone.
        settings: A complete `BertSettings`, or a mapping of the fields that override the backbone's defaults.
        tokenizer: The source of the tokenizer; by default `backbone`.
    """
    overrides = asdict(settings) if isinstance(settings, BertSettings) else dict(settings or {})
    # Validate the settings before any download.
    BertSettings(**overrides)
    try:
        with use_float32_policy():
            return _build_encoder(pin_revision(backbone), overrides, tokenizer)
    except InputError as error:
        raise InputError(f"The backbone '{backbone}' cannot be used. {error}") from error
    except Exception as error:
        # KerasNLP and Kaggle's client raise many unrelated exception types.
        raise InputError(
            f"The backbone '{backbone}' could not be loaded. Give a KerasNLP preset, an hf://OWNER/MODEL name or a "
            f"directory with the weights; the first two need network access on first use. {format_cause(error)}"
        ) from error


def _require_supported(config: dict[str, Any]) -> None:
    architecture = config.get("class_name") or config.get("model_type", "model of no type")
    if keras_nlp_encoders.is_keras_nlp_encoder(config):
        keras_nlp_encoders.require_supported(config)
    elif architecture in safetensors_weights.SUPPORTED_MODEL_TYPES:
        safetensors_weights.require_settings(config)
    elif architecture not in preset_weights.SUPPORTED_CLASSES:
        raise InputError(
            f"It is a {architecture}. RiskBERT takes BERT, DistilBERT, RoBERTa, XLM-RoBERTa, ALBERT, MobileBERT, "
            "ModernBERT and MPNet; and in KerasNLP's format also DeBERTa-v3, ELECTRA, FNet and RoFormer-v2."
        )


def _build_encoder(backbone: Pretrained, overrides: dict[str, Any], tokenizer_source: Pretrained | None) -> BertEncoder:
    is_object = isinstance(backbone, keras.layers.Layer)
    config = (
        {"class_name": type(backbone).__name__} if is_object else read_json(fetch_file(str(backbone), "config.json"))
    )
    is_checkpoint = "class_name" not in config
    _require_supported(config)
    if is_object and tokenizer_source is None:
        raise InputError("A keras_nlp backbone holds no tokenizer. Give that, or its preset's name, as `tokenizer`.")
    tokenizer = load_tokenizer(backbone if tokenizer_source is None else tokenizer_source)
    if is_checkpoint:
        overrides = add_sentence_settings(str(backbone), overrides, tokenizer)
    keras_nlp_config = None
    if keras_nlp_encoders.is_keras_nlp_encoder(config):
        shape, keras_nlp_config, weights = keras_nlp_encoders.read_weights(backbone, config)
    elif is_checkpoint:
        shape, weights = safetensors_weights.read_weights(str(backbone), config)
    else:
        shape, weights = preset_weights.read_weights(backbone)
    if len(tokenizer.vocabulary_tensor) > shape.vocabulary_size:
        raise InputError(
            f"The tokenizer has {len(tokenizer.vocabulary_tensor)} tokens, but the weights have only "
            f"{shape.vocabulary_size} embeddings. Use the tokenizer that the backbone was trained with."
        )
    encoder = BertEncoder(tokenizer, asdict(shape), overrides, keras_nlp_config, name="Encoder")
    for variable, value in zip(encoder.transformer.get_ordered_weights(), weights, strict=True):
        variable.assign(np.reshape(np.asarray(value, "float32"), variable.shape))
    return encoder
