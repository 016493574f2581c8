"""The word embedding of format 2, which adds vectors for a word's prefix and suffix."""

from collections.abc import Sequence

import tensorflow as tf

from textrisk_tf.layers import WordEmbedding
from textrisk_tf.layers.base import Vocabulary
from textrisk_tf.serialization.legacy.registration import register_legacy

_AFFIX_LENGTH = 4
_AFFIX_WEIGHT = 0.7


def _extract_affixes(words: tf.Tensor) -> tf.Tensor:
    """Return the vocabulary entries, `[2, words]`, of each word's prefix and suffix. A short word gives ""."""
    lengths = tf.strings.length(words, "UTF8_CHAR")
    prefixes = tf.strings.substr(words, 0, _AFFIX_LENGTH, unit="UTF8_CHAR")
    suffix_starts = tf.maximum(lengths - _AFFIX_LENGTH, 0)
    suffixes = tf.strings.substr(words, suffix_starts, tf.fill(tf.shape(words), _AFFIX_LENGTH), unit="UTF8_CHAR")
    is_long_word = (lengths > _AFFIX_LENGTH) & tf.strings.regex_full_match(words, r"\pL+")
    return tf.where(is_long_word, tf.stack([" <" + prefixes, " >" + suffixes]), "")


def has_affixes(vocabulary: Sequence[str]) -> bool:
    """Return whether `vocabulary` has entries for prefixes or suffixes."""
    return any(word.startswith((" <", " >")) for word in Vocabulary(vocabulary) if word[2:].isalpha())


@register_legacy
class AffixEmbedding(WordEmbedding):
    """Adds the weighted vectors of a word's prefix and suffix to the word's vector."""

    def embed_words(self, words: tf.Tensor) -> tf.Tensor:
        """Return one vector for each of `words`."""
        affix_vectors = self.embed_nonzero_ids(self.table.lookup(_extract_affixes(words)))
        return super().embed_words(words) + _AFFIX_WEIGHT * tf.reduce_sum(affix_vectors, 0)
