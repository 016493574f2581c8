"""The model of formats 1 to 3, which has one head for all its features, as a model of one component."""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from textrisk_tf.components.base import Attention, Component, Contributions
from textrisk_tf.components.neural.network import compute_covariate_effects, format_whole_text_label
from textrisk_tf.layers import BertEncoder, ExponentialFamilyHead
from textrisk_tf.layers.batch import Batch
from textrisk_tf.layers.column_reader import ColumnReader
from textrisk_tf.layers.covariate_encoding import encode_covariates, make_average_covariates
from textrisk_tf.models.risk_model import RiskModel
from textrisk_tf.ops.attention import from_attention_outputs
from textrisk_tf.ops.strings import normalize_text, to_loose_level_key
from textrisk_tf.schema.model_schema import Schema
from textrisk_tf.serialization.legacy.registration import register_legacy

MERGED_COMPONENT_NAME = "merged"
# The regular expression and replacement that give a normalized level's key in these formats.
LEVEL_REWRITE = (r"^(-?\d+)[.,]0{1,2}$", r"\1")


class LegacyColumnReader(ColumnReader):
    """A column reader that keeps the levels of an old model distinct."""

    def to_loose_key(self, levels: tf.Tensor) -> tf.Tensor:
        """Apply the current rule, unless it would merge two of the model's levels, such as "1.1" and "1.10"."""
        with tf.init_scope():
            keys_by_column = [
                to_loose_level_key(tf.constant(column.levels, tf.string)).numpy() for column in self.schema.categorical
            ]
        if all(len(set(keys)) == len(keys) for keys in keys_by_column):
            return to_loose_level_key(levels)
        return tf.strings.regex_replace(normalize_text(levels), *LEVEL_REWRITE)


class Merged(Component):
    """An optional text encoder and the covariates, followed by an optional hidden layer and the head."""

    has_custom_tokenizer = True

    def __init__(self, schema: Schema, encoder: Any, hidden: Any) -> None:
        super().__init__(schema, name=MERGED_COMPONENT_NAME)
        self.encoder = encoder
        self.hidden = hidden
        self.head = ExponentialFamilyHead(list(schema.families))
        self.batch_bytes = encoder.batch_bytes if encoder else self.batch_bytes
        width = sum(column.width for column in self._get_covariates()) + (encoder.width if encoder else 0)
        self.head.build((None, hidden.kernel.shape[1] + width * hidden.keep_inputs if hidden else width))

    def _get_covariates(self) -> list[Any]:
        return [*self.schema.numeric, *self.schema.categorical]

    def get_encoder(self, text: str) -> Any:
        """Return the encoder of the model's only text, or None."""
        return self.encoder

    def get_learned_terms(self, text: str) -> Sequence[str]:
        """Return the encoder's vocabulary, unless it is pretrained."""
        return () if isinstance(self.encoder, BertEncoder) else self.encoder.get_vocabulary()

    def _encode_text(self, batch: Batch) -> dict[str, Any]:
        if self.encoder is None:
            return {"vector": tf.zeros([batch.row_count, 0])}
        texts = batch.columns[self.schema.texts[0]]
        return batch.get_or_compute(self.name, lambda: self.encoder(texts, training=batch.training))

    def _compute_head_eta(self, encoded: dict[str, Any], columns: dict[str, tf.Tensor]) -> tf.Tensor:
        features = tf.concat([encoded["vector"], *encode_covariates(self._get_covariates(), columns)], 1)
        ngram_eta = tf.cast(encoded.get("eta", 0.0), tf.float64)
        return self.head.compute_eta(self.hidden(features) if self.hidden else features) + ngram_eta

    def call(self, batch: Batch) -> tf.Tensor:
        return self._compute_head_eta(self._encode_text(batch), batch.columns)

    def compute_attention(self, batch: Batch, text: str) -> Attention:
        """Return the encoder's attention."""
        return Attention(*from_attention_outputs(self._encode_text(batch)))

    def compute_contributions(self, batch: Batch) -> Contributions:
        """Return the effect of each covariate, and one effect for the whole text."""
        covariates = self._get_covariates()
        text_only_eta, effects = compute_covariate_effects(
            covariates, batch, lambda columns: self._compute_head_eta(self._encode_text(batch), columns)
        )
        empty_text = {"vector": tf.zeros([1, self.encoder.width if self.encoder else 0])}
        base = self._compute_head_eta(empty_text, make_average_covariates(covariates, 1))[0]
        if self.encoder:
            effects = effects | {("term", format_whole_text_label(self.schema)): text_only_eta - base}
        return Contributions(base, effects)


@register_legacy
class MergedModel(RiskModel):
    """A `RiskModel` whose only component is `Merged`."""

    def __init__(self, schema: Schema, components: Sequence[Component], **kwargs: Any) -> None:
        super().__init__(schema, components, reader=LegacyColumnReader(schema, name="Columns"), **kwargs)

    @property
    def layers(self) -> list[keras.layers.Layer]:
        """The layers, starting with the encoder, the hidden layer and the head, whose weights a file stores here."""
        merged = self.component(MERGED_COMPONENT_NAME) if "predictor" in vars(self) else None
        sublayers = (merged.encoder, merged.hidden, merged.head) if merged else ()
        return [*filter(None, sublayers), *super().layers]

    def _get_architecture_config(self) -> dict[str, Any]:
        merged = self.component(MERGED_COMPONENT_NAME)
        return {
            "encoder": keras.saving.serialize_keras_object(merged.encoder),
            "hidden": keras.saving.serialize_keras_object(merged.hidden),
        }

    @classmethod
    def _deserialize_architecture(cls, config: dict[str, Any], schema: Schema) -> dict[str, Any]:
        encoder = _deserialize_built_layer(config["encoder"])
        hidden = _deserialize_built_layer(config["hidden"])
        return {
            "components": [Merged(schema, encoder, hidden)],
            "has_attention": bool(encoder and encoder.has_attention),
        }


def _deserialize_built_layer(config: dict[str, Any] | None) -> Any:
    """Deserialize and build a layer. Keras may defer `build`, but `Merged` needs the shapes of the weights."""
    layer = keras.saving.deserialize_keras_object(config)
    if config and "build_config" in config and not layer.built:
        layer.build_from_config(config["build_config"])
        layer.built = True
    return layer
