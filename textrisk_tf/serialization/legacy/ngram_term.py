"""The n-gram term of η inside the HAN encoder of formats 2 and 3."""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from textrisk_tf.ops.ngrams import select_words
from textrisk_tf.serialization.legacy.subword_counter import SubwordCounter


def _compute_smooth_abs(values: Any, center: Any, width: Any) -> tf.Tensor:
    """Return a smooth |values - center|, whose slope goes from -1 to 1 over about `width`."""
    return 2 * width * tf.math.softplus((values - center) / width) - (values - center)


class NGramTerm(keras.layers.Layer):
    """Computes Σ coefficient × (1 + log count) over a text's terms and subwords.

    If `is_bent`, a multiple of a smooth absolute value of that sum is added, so that evidence can saturate or compound.
    The weights, including `share`, this term's weight in the model, come from a solver and are not trainable.
    """

    def __init__(
        self, terms: Sequence[str], target_count: int, subwords: Sequence[str] = (), is_bent: bool = False
    ) -> None:
        super().__init__()
        self.counter = SubwordCounter(terms, subwords)
        self.coefficients = self._add_frozen_weight((self.counter.term_count, target_count), "coefficients")
        # Each term's squared coefficients, on one scale for all targets.
        self.strengths = self._add_frozen_weight((self.counter.term_count,), "strengths")
        self.share = self._add_frozen_weight((), "share")
        # The multiplier, center and log width of the smooth absolute value.
        self.bend = self._add_frozen_weight((3, target_count), "bend") if is_bent else None
        self.built = True

    def _add_frozen_weight(self, shape: tuple[int, ...], name: str) -> keras.Variable:
        return self.add_weight(shape=shape, initializer="zeros", trainable=False, name=name)

    def call(self, token_ids: tf.RaggedTensor, unique_tokens: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Return η and each token's share of the squared effects, from `token_ids` of shape `[batch, (tokens)]`."""
        words = select_words(token_ids, unique_tokens)
        matches = self.counter.count_terms(words)
        values = 1.0 + tf.math.log(matches.counts)
        effects = values[:, None] * tf.cast(tf.gather(self.coefficients.value, matches.term_ids), tf.float64)
        eta = tf.math.unsorted_segment_sum(effects, matches.row_ids, tf.size(token_ids.row_splits) - 1)
        if self.bend is not None:
            multiplier, center, log_width = tf.unstack(tf.cast(self.bend.value, tf.float64))
            eta += multiplier * _compute_smooth_abs(eta, center, tf.exp(log_width))

        strengths = tf.gather(self.strengths.value, matches.term_ids)
        occurrence_salience = tf.cast(values * values / matches.counts, tf.float32) * strengths
        # The first and the last word of an occurrence get half each.
        halves = tf.gather(occurrence_salience / 2, matches.entry_indices)
        occurrence_term_ids = tf.gather(matches.term_ids, matches.entry_indices)
        word_ends = matches.word_starts + tf.gather(self.counter.term_lengths - 1, occurrence_term_ids)
        positions = tf.gather(words.token_positions, tf.concat([matches.word_starts, word_ends], 0))
        salience = tf.math.unsorted_segment_sum(tf.concat([halves, halves], 0), positions, tf.size(token_ids.values))
        return tf.cast(eta, tf.float32), salience
