"""The layer that sums a model's components into λ, and combines their attention."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from textrisk_tf.components.base import Attention, Component, Contributions
from textrisk_tf.families import get_family
from textrisk_tf.layers.base import ATTENTION_DTYPES, make_ragged_spec
from textrisk_tf.layers.batch import Batch, Tokenizer
from textrisk_tf.layers.heads import compute_expected_values
from textrisk_tf.losses import ETA_ATTRIBUTE
from textrisk_tf.models.training_range import TextBounds, flag_covariates
from textrisk_tf.ops import ragged
from textrisk_tf.ops.attention import combine_attention, normalize_salience, split_attention, to_attention_outputs
from textrisk_tf.schema.model_schema import Schema

_MAX_SENTENCE_LENGTH = 64


class Predictor(keras.layers.Layer):
    """Computes η = intercept + Σ weight × component. A component whose weights are all zero is never run.

    Args:
        schema: The model's schema.
        components: The additive terms of η.
        weights: The component weights, `[components, targets]`.
        intercept: The intercepts, `[targets]`.
        tokenizer: How texts are tokenized.
        has_attention: Whether the outputs include tokens and attention.
        text_bounds: The limits of the texts and of their effect on η, if any.
    """

    def __init__(
        self,
        schema: Schema,
        components: Sequence[Component],
        weights: np.ndarray,
        intercept: np.ndarray,
        tokenizer: Tokenizer,
        has_attention: bool,
        text_bounds: TextBounds | None = None,
    ) -> None:
        super().__init__(autocast=False, name="Predictor")
        self.supports_jit = False
        self.schema = schema
        self.components = list(components)
        self.tokenizer = tokenizer
        self.component_weights = weights
        self.intercept = intercept
        self.has_attention = has_attention
        self.text_bounds = text_bounds
        for component in components:
            component.built = True
        self.built = True

    def get_weights_by_name(self) -> dict[str, np.ndarray]:
        """Return each component's weight for each target, by component name."""
        return dict(zip((component.name for component in self.components), self.component_weights, strict=True))

    def get_active_components(self) -> list[tuple[Component, np.ndarray]]:
        """Return each component that has a nonzero weight, with its `[targets]` weights."""
        pairs = zip(self.components, self.component_weights, strict=True)
        return [(component, weights) for component, weights in pairs if weights.any()]

    def make_batch(self, columns: dict[str, tf.Tensor], training: bool = False) -> Batch:
        """Wrap the column reader's output in a `Batch`, which caches what the components share."""
        components_by_name = {component.name: component for component in self.components}
        return Batch(columns, self.tokenizer, components=components_by_name, training=training)

    def compute_eta(self, batch: Batch) -> tf.Tensor:
        """Return η, `[batch, targets]`, without the offset and the exposure."""
        terms = [weights * component.get_eta(batch) for component, weights in self._select_components(is_clipped=False)]
        if self.text_bounds:
            terms.append(self._get_text_eta(batch, self.text_bounds)[1])
        return tf.add_n([tf.tile(self.intercept[None], [batch.row_count, 1]), *terms])

    def _select_components(self, is_clipped: bool) -> list[tuple[Component, np.ndarray]]:
        """Return the active components whose sum `text_bounds` clips, or else the other active ones."""
        clipped_names = self.text_bounds.component_names if self.text_bounds else []
        return [pair for pair in self.get_active_components() if (pair[0].name in clipped_names) == is_clipped]

    def _get_text_eta(self, batch: Batch, bounds: TextBounds) -> tuple[tf.Tensor, tf.Tensor]:
        """Return the weighted sum of the clipped components before and after clipping, cached in `batch`."""

        def compute_text_eta() -> tuple[tf.Tensor, tf.Tensor]:
            components = self._select_components(is_clipped=True)
            eta = tf.add_n([weights * component.get_eta(batch) for component, weights in components])
            return eta, bounds.clip_eta(eta)

        return batch.get_or_compute("text eta", compute_text_eta)

    def compute_contributions(self, batch: Batch) -> Contributions:
        """Return the weighted sum of the components' contributions to η. Clipping shrinks a row's in proportion."""
        total = self._sum_contributions(batch, is_clipped=False)
        total.base += self.intercept
        if self.text_bounds:
            contributions = self._sum_contributions(batch, is_clipped=True)
            eta, clipped_eta = self._get_text_eta(batch, self.text_bounds)
            # A factor is outside [0, 1] only if the base is out of bounds. The remainder then belongs to no word.
            factors = tf.clip_by_value(1 + tf.math.divide_no_nan(clipped_eta - eta, eta - contributions.base), 0, 1)
            total.add(_scale_effects(contributions, factors, batch), 1.0)
        return total

    def _sum_contributions(self, batch: Batch, is_clipped: bool) -> Contributions:
        total = Contributions(tf.zeros([len(self.schema.targets)], tf.float64))
        for component, weights in self._select_components(is_clipped):
            total.add(component.compute_contributions(batch), weights)
        return total

    def _flag_out_of_distribution(self, batch: Batch, valid: tf.Tensor) -> tf.Tensor:
        """Return the mask `[batch]` of the valid rows whose covariates or texts are unlike the training rows'."""
        masks = flag_covariates(self.schema, batch)
        if self.text_bounds:
            eta, clipped_eta = self._get_text_eta(batch, self.text_bounds)
            masks += [tf.reduce_any(eta != clipped_eta, 1), *self.text_bounds.flag_texts(batch)]
        return valid & reduce(tf.logical_or, masks) if masks else tf.zeros_like(valid)

    def compute_scores(self, batch: Batch, valid: tf.Tensor) -> dict[str, tf.Tensor]:
        """Return `lambda`, `valid` and `out_of_distribution`. An invalid or overflowed row has NaN and False."""
        schema = self.schema
        exposure = batch.columns.get(schema.exposure) if schema.exposure else None
        offset = batch.columns.get(schema.offset) if schema.offset else None
        families = list(map(get_family, schema.families))
        mean = compute_expected_values(families, self.compute_eta(batch), exposure, offset)
        valid &= tf.reduce_all(tf.math.is_finite(mean), 1)
        masked_mean = tf.where(valid[:, None], mean, np.nan)
        setattr(masked_mean, ETA_ATTRIBUTE, getattr(mean, ETA_ATTRIBUTE))
        return {
            "lambda": masked_mean,
            "valid": valid,
            "out_of_distribution": self._flag_out_of_distribution(batch, valid),
        }

    def call(self, columns: dict[str, tf.Tensor], valid: tf.Tensor, training: bool = False) -> dict[str, Any]:
        batch = self.make_batch(columns, training)
        if not self.has_attention:
            return self.compute_scores(batch, valid)
        attention = concatenate_attention([self._compute_attention(batch, text) for text in self.schema.texts])
        return self.compute_scores(batch, valid) | to_attention_outputs(*attention)

    def _select_network_attention(self, batch: Batch, text: str) -> tuple[Any, float, Attention | None]:
        """Return a network that attends to `text`, its mean weight and its attention. Prefer the shared tokenizer."""
        candidates = [
            (component, weights.mean(), component.compute_attention(batch, text))
            for component, weights in self.get_active_components()
        ]
        candidates = [candidate for candidate in candidates if candidate[2]]
        return min(candidates, key=lambda candidate: candidate[0].has_custom_tokenizer, default=(None, 0.0, None))

    def _compute_attention(self, batch: Batch, text: str) -> Attention:
        """Return a network's attention if it alone reads `text`, and otherwise the components' weighted mixture."""
        network, network_weight, network_attention = self._select_network_attention(batch, text)
        if network_attention and network.has_custom_tokenizer:
            return network_attention
        saliences = [
            (weights, component.compute_salience(batch, text)) for component, weights in self.get_active_components()
        ]
        saliences = [(weights, salience) for weights, salience in saliences if salience is not None]
        if self.schema.label:
            saliences = [(weights[:1], tf.reduce_sum(salience, 1, True)) for weights, salience in saliences]
        if network_attention and not saliences:
            return network_attention

        token_ids, _ = batch.get_tokens(text)
        if network_attention:
            tokens = network_attention.tokens
            mass = network_weight * combine_attention(*network_attention)
        else:
            tokens = token_ids.with_flat_values(tf.gather(batch.get_texts(text).written_tokens, token_ids.flat_values))
            tokens = ragged.split_long_sentences(tokens, _MAX_SENTENCE_LENGTH)
            mass = tf.zeros(tf.shape(token_ids.flat_values))
        for weights, salience in saliences:
            token_salience = tf.math.unsorted_segment_sum(
                tf.cast(salience, tf.float32), batch.get_words(text).token_positions, tf.size(mass)
            )
            mass += sum(
                weight / len(weights) * normalize_salience(tokens, token_salience[:, target_index])
                for target_index, weight in enumerate(weights)
            )
        return Attention(tokens, *split_attention(tokens, mass))

    def compute_output_spec(self, columns: Any, valid: Any, training: bool = False) -> dict[str, keras.KerasTensor]:
        spec = {
            "lambda": keras.KerasTensor((None, len(self.schema.targets))),
            "valid": keras.KerasTensor((None,), "bool"),
            "out_of_distribution": keras.KerasTensor((None,), "bool"),
        }
        if self.has_attention:
            spec |= {name: make_ragged_spec((None, None), dtype) for name, dtype in ATTENTION_DTYPES.items()}
        return spec


def _scale_effects(contributions: Contributions, factors: tf.Tensor, batch: Batch) -> Contributions:
    """Multiply the effects of each row's covariates and words by its `factors`, `[batch, targets]`."""
    named = {key: effects * factors for key, effects in contributions.named.items()}
    words = {
        text: effects * tf.gather(factors, batch.get_words(text).row_ids)
        for text, effects in contributions.words.items()
    }
    return Contributions(contributions.base, named, words)


def concatenate_attention(texts: list[Attention]) -> Attention:
    """Concatenate the sentences of several text columns within each row. The non-empty texts share β equally."""
    if len(texts) == 1:
        return texts[0]
    row_ids = tf.concat([ragged.get_row_ids(text.tokens.row_splits) for text in texts], 0)
    sentence_order = tf.argsort(row_ids, stable=True)
    sentence_lengths = tf.concat([text.tokens.values.row_lengths() for text in texts], 0)
    token_indices = ragged.get_value_indices(ragged.to_row_splits(sentence_lengths), sentence_order)
    flat_tokens = tf.gather(tf.concat([text.tokens.flat_values for text in texts], 0), token_indices.values)
    row_splits = tf.add_n([text.tokens.row_splits for text in texts])
    beta = ragged.normalize_by_row(tf.concat([text.beta for text in texts], 0), row_ids, tf.size(row_splits) - 1)
    alpha = tf.gather(tf.concat([text.alpha for text in texts], 0), token_indices.values)
    tokens = ragged.from_splits(token_indices.with_values(flat_tokens), row_splits)
    return Attention(tokens, alpha, tf.gather(beta, sentence_order))
