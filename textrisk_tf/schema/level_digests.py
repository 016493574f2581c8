"""Labels that stand for rare category levels, so that a model recognizes a name without storing it."""

from collections.abc import Iterable

import tensorflow as tf

from textrisk_tf.ops.strings import to_exact_level_key, to_loose_level_key
from textrisk_tf.schema.string_conversion import KeyFunction

# Stored models depend on the prefix, the digit count and the hash function.
_LABEL_PREFIX = "(rare level "
_DIGIT_COUNT = 12


def _format_digest_label(keys: tf.Tensor) -> tf.Tensor:
    digests = tf.strings.to_hash_bucket_fast(keys, 10**_DIGIT_COUNT)
    return tf.strings.join([_LABEL_PREFIX, tf.strings.as_string(digests, width=_DIGIT_COUNT, fill="0"), ")"])


def to_loose_digest_label(levels: tf.Tensor) -> tf.Tensor:
    """Return labels that ignore letter case, spacing and number format."""
    return _format_digest_label(to_loose_level_key(levels))


def to_exact_digest_label(levels: tf.Tensor) -> tf.Tensor:
    """Return labels for levels that share a loose key. No loose key has a tab, so no loose label equals these."""
    return _format_digest_label(tf.strings.join(["\t", to_exact_level_key(levels)]))


def get_digest_functions(levels: Iterable[str]) -> tuple[KeyFunction, ...]:
    """Return the functions that map a value to its possible labels among `levels`, if these include digests."""
    has_digests = any(level.startswith(_LABEL_PREFIX) for level in levels)
    return (to_exact_digest_label, to_loose_digest_label) if has_digests else ()
