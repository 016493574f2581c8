"""The layer of the n-gram component."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from textrisk_tf.components.base import Component, Contributions
from textrisk_tf.components.ngrams.subwords import SubwordEffects, UnknownWordEffects, compute_unknown_word_scales
from textrisk_tf.layers import TfidfEncoder
from textrisk_tf.layers.base import register
from textrisk_tf.layers.batch import Batch
from textrisk_tf.layers.term_counter import TermCounts
from textrisk_tf.schema.model_schema import Schema


@register
class NGrams(Component):
    """The sum of one `TfidfEncoder` for each text column, and of the subwords of the words that it does not know.

    Args:
        schema: The model's schema.
        encoders: The configs of the `TfidfEncoder` layers.
        name: The component's name.
        subwords: For each text column, its character n-grams; or nothing.
    """

    def __init__(
        self,
        schema: Schema,
        encoders: Sequence[dict[str, Any]],
        name: str = "ngrams",
        subwords: Sequence[Sequence[str]] = (),
    ) -> None:
        super().__init__(schema, name=name)
        self.encoders = [TfidfEncoder(**config) for config in encoders]
        self.set_subwords(subwords)

    def set_subwords(self, subwords: Sequence[Sequence[str]]) -> None:
        """Create the subwords' layers, with coefficients of zero."""
        self.subword_layers = [
            SubwordEffects(column_subwords, len(self.schema.targets)) for column_subwords in subwords
        ]

    def get_subword_layer(self, text: str) -> SubwordEffects | None:
        """Return the layer of the column `text`, if it has subwords."""
        layer = self.subword_layers[self.schema.texts.index(text)] if self.subword_layers else None
        return layer if layer is not None and layer.packed_subwords else None

    def get_encoder(self, text: str) -> TfidfEncoder:
        """Return the encoder of the column `text`."""
        return self.encoders[self.schema.texts.index(text)]

    def get_learned_terms(self, text: str) -> Sequence[str]:
        """Return the vocabulary of the column `text`."""
        return self.get_encoder(text).get_vocabulary()

    def uses_text(self, text: str) -> Any:
        """Return for each target whether any term of the column `text` has a nonzero coefficient."""
        return self.get_encoder(text).coefficients.numpy().any(axis=0)

    def _compute_term_effects(self, batch: Batch, text: str) -> tuple[TermCounts, tf.Tensor]:
        """Return the sparse term counts and each entry's effect, `[entries, targets]`, cached in `batch`."""
        encoder = self.get_encoder(text)
        return batch.get_or_compute(
            (self.name, text), lambda: encoder.compute_effects(batch.get_words(text), batch.row_count)
        )

    def _compute_unknown_word_effects(self, batch: Batch, text: str) -> UnknownWordEffects | None:
        """Return the effects that unknown words have through their subwords, cached in `batch`."""
        layer = self.get_subword_layer(text)
        if layer is None:
            return None

        def compute() -> UnknownWordEffects:
            encoder = self.get_encoder(text)
            words = batch.get_words(text)
            counts, _ = self._compute_term_effects(batch, text)
            scales = compute_unknown_word_scales(
                encoder, counts.row_ids, counts.term_ids, counts.counts, batch.row_count
            )
            word_indices, effects = layer.compute_effects(words, encoder.counter.get_word_ids(words) == 0)
            word_scales = tf.gather(scales, tf.gather(words.row_ids, word_indices))
            return UnknownWordEffects(word_indices, effects * word_scales[:, None])

        return batch.get_or_compute((self.name, text, "subwords"), compute)

    def call(self, batch: Batch) -> tf.Tensor:
        """Return the sum of the terms' and the unknown words' effects in each row."""
        row_sums = []
        for text in self.schema.texts:
            counts, effects = self._compute_term_effects(batch, text)
            row_sums.append(tf.math.unsorted_segment_sum(effects, counts.row_ids, batch.row_count))
            if (unknown := self._compute_unknown_word_effects(batch, text)) is not None:
                row_ids = tf.gather(batch.get_words(text).row_ids, unknown.word_indices)
                row_sums.append(tf.math.unsorted_segment_sum(unknown.effects, row_ids, batch.row_count))
        return tf.add_n(row_sums)

    def compute_word_effects(self, batch: Batch, text: str) -> tf.Tensor:
        """Return the effects allocated to whole words, `[words, targets]`, cached in `batch`."""

        def compute() -> tf.Tensor:
            counter = self.get_encoder(text).counter
            effects = counter.allocate_to_words(*self._compute_term_effects(batch, text), batch.get_words(text))
            unknown = self._compute_unknown_word_effects(batch, text)
            if unknown is None:
                return effects
            return tf.tensor_scatter_nd_add(effects, unknown.word_indices[:, None], unknown.effects)

        return batch.get_or_compute((self.name, text, "words"), compute)

    def compute_contributions(self, batch: Batch) -> Contributions:
        """Return each word's effect."""
        words = {text: self.compute_word_effects(batch, text) for text in self.schema.texts}
        return Contributions(tf.zeros([len(self.schema.targets)], tf.float64), words=words)

    def compute_salience(self, batch: Batch, text: str) -> tf.Tensor:
        """Return each word's squared effect."""
        return tf.square(self.compute_word_effects(batch, text))

    def assign_coefficients(self, coefficients: np.ndarray) -> None:
        """Set the encoders' coefficients from their concatenation, `[terms, targets]`."""
        boundaries = np.cumsum([encoder.term_count for encoder in self.encoders])[:-1]
        for encoder, encoder_coefficients in zip(self.encoders, np.split(coefficients, boundaries), strict=True):
            encoder.coefficients.assign(encoder_coefficients)

    def get_config(self) -> dict[str, Any]:
        """Return the constructor arguments, without the schema."""
        return super().get_config() | {
            "encoders": [encoder.get_config() for encoder in self.encoders],
            "subwords": [layer.packed_subwords for layer in self.subword_layers],
        }
