"""A linear model of TF-IDF features, as a text encoder."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from textrisk_tf.layers.base import Shape, TextEncoder, Vocabulary, register
from textrisk_tf.layers.term_counter import TermCounter, TermCounts
from textrisk_tf.migration_hook import migrate_config
from textrisk_tf.ops.ngrams import Words, split_words


@register
class TfidfEncoder(TextEncoder):
    """Map raw strings `[batch]` to their contribution to a GLM's η: Σ frequency × `idf` × `coefficients` over terms.

    Args:
        terms: The words and phrases, with spaces between their words.
        targets: The number of targets.
        paper: Whether words and frequencies are scikit-learn's. Otherwise a frequency is 1 + log(count).
        normalised: Whether each text's values have unit L2 norm. If not, a term has the same effect in any text.
        characters: Whether each character of a script without spaces, such as Chinese or Thai, is a word.

    Returns:
        A dict whose `vector` is that contribution to η, `[batch, targets]`.
    """

    has_attention = False

    def __init__(
        self,
        terms: Sequence[str],
        targets: int = 1,
        paper: bool = False,
        normalised: bool = True,
        characters: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.counter = TermCounter(terms)
        self.term_count = self.counter.term_count
        self.width = targets
        self.paper = paper
        self.normalised = normalised
        self.characters = characters
        self.idf = self.add_weight(
            shape=(self.term_count,), initializer="ones", dtype="float64", trainable=False, autocast=False, name="idf"
        )
        self.coefficients = self.add_weight(
            shape=(self.term_count, self.width), initializer="zeros", name="coefficients"
        )

    def build(self, text_shape: Shape | None = None) -> None:
        self.built = True

    def compute_tfidf(self, row_ids: tf.Tensor, term_ids: tf.Tensor, counts: tf.Tensor, row_count: Any) -> tf.Tensor:
        """Return the TF-IDF value of each entry of a sparse matrix of float64 `counts`, in coordinate format."""
        frequencies = counts if self.paper else 1.0 + tf.math.log(counts)
        values = frequencies * tf.gather(self.idf.value, term_ids)
        if not self.normalised:
            return values
        squared_norms = tf.math.unsorted_segment_sum(values * values, row_ids, row_count)
        return values * tf.gather(tf.math.rsqrt(squared_norms), row_ids)

    def compute_effects(self, words: Words, row_count: tf.Tensor) -> tuple[TermCounts, tf.Tensor]:
        """Return the term counts, and the contribution to η of each of their entries, `[entries, targets]`."""
        term_counts = self.counter.count_terms(words)
        coefficients = tf.cast(tf.gather(self.coefficients.value, term_counts.term_ids), tf.float64)
        tfidf = self.compute_tfidf(term_counts.row_ids, term_counts.term_ids, term_counts.counts, row_count)
        return term_counts, tfidf[:, None] * coefficients

    def split_words(self, text: tf.Tensor) -> Words:
        """Split strings `[batch]` into words with this encoder's settings."""
        return split_words(tf.reshape(text, [-1]), self.paper, self.characters)

    def call(self, text: tf.Tensor, training: bool = False) -> dict[str, tf.Tensor]:
        row_count = tf.size(text)
        term_counts, effects = self.compute_effects(self.split_words(text), row_count)
        return {"vector": tf.cast(tf.math.unsorted_segment_sum(effects, term_counts.row_ids, row_count), tf.float32)}

    def flag_unknown_words(self, text: tf.Tensor) -> tf.Tensor:
        return self.counter.get_word_ids(self.split_words(text)) == 0

    def get_vocabulary(self) -> Sequence[str]:
        return Vocabulary(self.counter.packed_terms)

    def get_config(self) -> dict[str, Any]:
        settings = {name: getattr(self, name) for name in ("paper", "normalised", "characters")}
        return super().get_config() | {"terms": self.counter.packed_terms, "targets": self.width} | settings

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "TfidfEncoder":
        layer_class, config = migrate_config(cls, config)
        return layer_class(**config)
