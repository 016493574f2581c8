"""The base layer of the neural components, for any text encoder."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from textrisk_tf.components.base import Component, Contributions, sum_word_effects
from textrisk_tf.components.neural.member_heads import MemberHeads
from textrisk_tf.components.ngrams.layer import NGrams
from textrisk_tf.errors import InputError
from textrisk_tf.layers import ExponentialFamilyHead, HiddenLayer
from textrisk_tf.layers.base import TextEncoder
from textrisk_tf.layers.batch import Batch
from textrisk_tf.layers.covariate_encoding import encode_covariates, make_average_covariates
from textrisk_tf.schema.column_types import Categorical, Numeric
from textrisk_tf.schema.model_schema import Schema


def select_network_covariates(schema: Schema) -> list[Numeric | Categorical]:
    """Return the covariates without a trend, monotone constraint or credibility, which a network cannot enforce."""
    numeric = [column for column in schema.numeric if not (column.trend or column.monotone)]
    return [*numeric, *(column for column in schema.categorical if not column.credibility)]


class Network(Component):
    """Passes the text vectors and the covariates through an optional hidden layer into a linear head.

    A network's η is not a sum over words, so a linear surrogate model of that η attributes it to them.

    Args:
        schema: The model's schema.
        encoders: One encoder for each text column, or one that all share. An encoder without members is repeated.
        hidden: The hidden layer, if any.
        surrogate: The configs of the surrogate's `NGrams.encoders`.
        surrogate_base: The surrogate's intercept for each target.
        members: The number of networks, one for each fold, whose η is averaged. Several have `MemberHeads`, in place of
            `hidden` and one head.
        hidden_units: The size of each member's hidden layer, if there are several.
        **kwargs: Arguments of `keras.layers.Layer`.
    """

    def __init__(
        self,
        schema: Schema,
        encoders: Sequence[TextEncoder],
        hidden: HiddenLayer | None = None,
        surrogate: Sequence[dict[str, Any]] = (),
        surrogate_base: Sequence[float] = (),
        members: int = 1,
        hidden_units: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(schema, **kwargs)
        self.encoders = list(encoders)
        self.hidden = hidden
        self.members = members
        self.hidden_units = hidden_units
        if not encoders:
            raise InputError("A network needs a schema with a text column.")
        self.batch_bytes = encoders[0].batch_bytes
        self.text_width = sum(self.get_encoder(text).width for text in schema.texts)
        width = self.text_width + sum(column.width for column in select_network_covariates(schema))
        for encoder in self.encoders:
            if not encoder.built:
                encoder.build(None)
        if hidden is not None:
            if not hidden.built:
                hidden.build((None, width))
            width = hidden.kernel.shape[1] + width * hidden.keep_inputs
        if members > 1:
            self.head = MemberHeads(members, width, hidden_units, len(schema.targets))
        else:
            self.head = ExponentialFamilyHead(list(schema.families))
            self.head.build((None, width))
        self.set_surrogate(NGrams(schema, surrogate, "surrogate") if surrogate else None, surrogate_base)

    def set_surrogate(self, surrogate: NGrams | None, intercepts: Any) -> None:
        """Store the surrogate model, frozen, and its intercept for each target."""
        if surrogate is not None:
            surrogate.trainable = False
        self.surrogate = surrogate
        self.surrogate_base = np.array(intercepts, float)

    def get_encoder(self, text: str) -> Any:
        """Return the encoder of the column `text`."""
        return self.encoders[self.schema.texts.index(text) % len(self.encoders)]

    def get_learned_terms(self, text: str) -> Sequence[str]:
        """Return the surrogate's vocabulary for the column `text`."""
        return () if self.surrogate is None else self.surrogate.get_learned_terms(text)

    def compute_text_vector(self, batch: Batch, text: str) -> tf.Tensor:
        """Return the encoder's output for the column `text`, `[batch, members × width]`."""
        raise NotImplementedError

    def compute_member_etas(self, text_vectors: list[tf.Tensor], columns: dict[str, tf.Tensor]) -> tf.Tensor:
        """Return η, `[members, batch, targets]`, from each text column's vectors and the covariates in `columns`."""
        covariates = encode_covariates(select_network_covariates(self.schema), columns)
        if self.members == 1:
            features = tf.concat([*text_vectors, *covariates], 1)
            return self.head.compute_eta(features if self.hidden is None else self.hidden(features))[None]
        shapes = [(-1, self.members, vector.shape[1] // self.members) for vector in text_vectors]
        blocks = [tf.transpose(vector, [1, 0, 2]) for vector in map(tf.reshape, text_vectors, shapes)]
        blocks += [tf.tile(tf.concat(covariates, 1)[None], [self.members, 1, 1])] if covariates else []
        return self.head.compute_eta(tf.concat(blocks, 2))

    def compute_head_eta(self, text_vectors: list[tf.Tensor], columns: dict[str, tf.Tensor]) -> tf.Tensor:
        """Return the members' mean η, `[batch, targets]`."""
        return tf.reduce_mean(self.compute_member_etas(text_vectors, columns), 0)

    def call(self, batch: Batch) -> tf.Tensor:
        """Return the network's η."""
        text_vectors = [self.compute_text_vector(batch, text) for text in self.schema.texts]
        return self.compute_head_eta(text_vectors, batch.columns)

    def compute_contributions(self, batch: Batch) -> Contributions:
        """Return each covariate's effect, and the texts' effect by word if there is a surrogate."""
        text_vectors = [self.compute_text_vector(batch, text) for text in self.schema.texts]
        covariates = select_network_covariates(self.schema)
        text_eta, named = compute_covariate_effects(
            covariates, batch, lambda columns: self.compute_head_eta(text_vectors, columns)
        )
        if self.surrogate is None:
            zero_vectors = [tf.zeros([1, vector.shape[1]]) for vector in text_vectors]
            base = self.compute_head_eta(zero_vectors, make_average_covariates(covariates, 1))[0]
            return Contributions(base, named | {("term", format_whole_text_label(self.schema)): text_eta - base})
        words = self.surrogate.compute_contributions(batch).words
        base = tf.constant(self.surrogate_base)
        surrogate_total = sum(
            sum_word_effects(effects, batch.get_words(text), batch) for text, effects in words.items()
        )
        residuals = Contributions(base, words=words).allocate(text_eta - base - surrogate_total, batch).words
        return Contributions(base, named, {text: effects + residuals[text] for text, effects in words.items()})

    def get_config(self) -> dict[str, Any]:
        """Return the constructor arguments, without the schema."""
        return super().get_config() | {
            "encoders": [keras.saving.serialize_keras_object(encoder) for encoder in self.encoders],
            "hidden": keras.saving.serialize_keras_object(self.hidden),
            "surrogate": [] if self.surrogate is None else self.surrogate.get_config()["encoders"],
            "surrogate_base": self.surrogate_base.tolist(),
            "members": self.members,
            "hidden_units": self.hidden_units,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "Network":
        """Create the network from a config that includes the schema."""
        layers = {key: keras.saving.deserialize_keras_object(config[key]) for key in ("encoders", "hidden")}
        return cls(**config | layers)


def format_whole_text_label(schema: Schema) -> str:
    """Return the name of a text effect that cannot be split by word."""
    return f"all of {' and '.join(schema.texts)}"


def compute_covariate_effects(
    covariates: Sequence[Numeric | Categorical], batch: Batch, compute_eta: Callable[[dict[str, tf.Tensor]], tf.Tensor]
) -> tuple[tf.Tensor, dict[tuple[str, str], tf.Tensor]]:
    """Return η at the average covariates, and its change as each covariate in turn is set to the row's value."""
    columns = make_average_covariates(covariates, batch.row_count)
    baseline_eta = compute_eta(columns)
    previous_eta = baseline_eta
    effects = {}
    for column in covariates:
        columns = columns | {column.name: batch.columns[column.name]}
        eta = compute_eta(columns)
        effects["covariate", column.name] = eta - previous_eta
        previous_eta = eta
    return baseline_eta, effects
