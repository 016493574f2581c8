"""Untrained models, for plain Keras `compile` and `fit`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from textrisk_tf.components.linear.layer import Linear
from textrisk_tf.components.neural.bert_layer import Bert
from textrisk_tf.components.neural.han_layer import HAN, build_han_encoder
from textrisk_tf.components.ngrams.layer import NGrams
from textrisk_tf.errors import InputError
from textrisk_tf.layers import BertEncoder, HiddenLayer
from textrisk_tf.layers.batch import TokenizerConfig
from textrisk_tf.models.risk_model import RiskModel
from textrisk_tf.schema.model_schema import Schema
from textrisk_tf.text.backbones import DEFAULT_BACKBONE, Pretrained, load_encoder

TEXT_ONLY = Schema(text="text")


def build_han(
    vocabulary: Sequence[str],
    schema: Schema = TEXT_ONLY,
    vectors: np.ndarray | None = None,
    hidden_units: int = 0,
    **settings: Any,
) -> RiskModel:
    """Build a hierarchical attention network.

    Args:
        vocabulary: The words, as from `learn_vocabulary`.
        schema: The columns; by default one Poisson target from the input "text".
        vectors: Pretrained vectors, a row for each word of the vocabulary. Unknown words start at zero.
        hidden_units: The width of a layer in which text and covariates interact; 0 for none.
        **settings: Fields of `HANSettings`.

    Returns:
        An untrained Keras model.
    """
    _validate_schema(schema)
    encoders = [build_han_encoder(vocabulary, schema.segmented, settings, vectors) for _ in schema.texts]
    hidden = HiddenLayer(hidden_units, keep_inputs=True) if hidden_units else None
    return RiskModel(schema, [HAN(schema, encoders, hidden, name="han")], has_attention=True, name="han")


def build_glm(terms: Sequence[str] = (), schema: Schema = TEXT_ONLY, paper: bool = False) -> RiskModel:
    """Build a GLM on the covariates and, if the schema has a text, on the TF-IDF of some terms.

    Args:
        terms: The words and phrases, as from `learn_terms`.
        schema: The columns; by default one Poisson target from the input "text".
        paper: Whether words and frequencies are scikit-learn's, as in the HAN paper's GLM.

    Returns:
        An untrained Keras model.
    """
    _validate_schema(schema)
    encoders = [{"terms": terms, "targets": len(schema.targets), "paper": paper} for _ in schema.texts]
    components = [Linear(schema), *([NGrams(schema, encoders)] if encoders else [])]
    tokenizer_config = TokenizerConfig(scikit_learn=paper, sentences=False)
    return RiskModel(schema, components, tokeniser=tokenizer_config, name="glm")


def build_risk_bert(
    backbone: Pretrained = DEFAULT_BACKBONE,
    schema: Schema = TEXT_ONLY,
    hidden_units: int | None = None,
    keep_inputs: bool = False,
    tokenizer: Pretrained | None = None,
    **settings: Any,
) -> RiskModel:
    """Build RiskBERT on a pretrained backbone, which is frozen unless `trained_layers` is set.

    Args:
        backbone: A KerasNLP preset, an hf:// name, a directory or a `keras_nlp` backbone.
        schema: The columns; by default one Poisson target from the input "text".
        hidden_units: The width of the tanh layer: by default that of its input, and 0 for a linear head.
        keep_inputs: Whether the head also sees that layer's input.
        tokenizer: For a `keras_nlp` backbone, which holds none: a `keras_nlp` tokenizer or its preset.
        **settings: Fields of `BertSettings`. Pooling, window and prompt are the backbone's own unless given.

    Returns:
        A Keras model whose head is untrained.
    """
    _validate_schema(schema)
    hidden = None if hidden_units == 0 else HiddenLayer(hidden_units, keep_inputs)
    encoder = build_bert_encoder(backbone, tokenizer, **settings)
    return RiskModel(schema, [Bert(schema, [encoder], hidden, name="bert")], has_attention=True, name="risk_bert")


def build_bert_encoder(
    backbone: Pretrained = DEFAULT_BACKBONE, tokenizer: Pretrained | None = None, **settings: Any
) -> BertEncoder:
    """Load a pretrained backbone as a layer for a model of your own. It is frozen unless `trained_layers` is set.

    Args:
        backbone: A KerasNLP preset, an hf:// name, a directory or a `keras_nlp` backbone.
        tokenizer: For a `keras_nlp` backbone, which holds none: a `keras_nlp` tokenizer or its preset.
        **settings: Fields of `BertSettings`. Pooling, window and prompt are the backbone's own unless given.

    Returns:
        A `BertEncoder` with the backbone's weights.
    """
    return load_encoder(backbone, {"plain_text": True} | settings, tokenizer)


def _validate_schema(schema: Schema) -> None:
    if isinstance(schema.targets, str) or len(schema.targets) != len(schema.families):
        raise InputError(
            "The schema's targets and families must be tuples of one length, such as ('claims',) and ('poisson',), "
            f"not {schema.targets!r} and {schema.families!r}."
        )
