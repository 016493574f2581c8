"""Reading an unknown word as the known word that is one typing error away.

Words are compared by polynomial hashes, from which the hash of every single edit follows by arithmetic. An edit never
touches the first letter, where typing errors are rare and different words are common.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from textrisk_tf.ops import strings
from textrisk_tf.text.pipeline.token_stream import STRINGS_SPEC, trace_once

_MIN_LETTERS = 4
_MAX_LETTERS = 24
# Two short words that differ in one letter are more often two words than one.
_MIN_LETTERS_TO_SUBSTITUTE = 5
# Random odd weights for the letter positions. Sums and products wrap around in int64.
_POSITION_WEIGHTS = np.cumprod(np.full(_MAX_LETTERS + 2, 0x2545F4914F6CDD1D, "int64"))
_DELETION_SALT = 0x1B873593


def is_correctable(words: tf.Tensor) -> tf.Tensor:
    """Return which words can be a typing error, or its correction."""
    return strings.has_only_letters(words, _MIN_LETTERS, _MAX_LETTERS)


class _EditHashes(NamedTuple):
    """`exact` is `[words, 1]`. The others are `[words, positions]`, with 0 where the edit does not apply."""

    exact: tf.Tensor
    deletions: tf.Tensor
    wildcards: tf.Tensor
    transpositions: tf.Tensor


def _hash_edits(words: tf.Tensor) -> _EditHashes:
    decoded = tf.raw_ops.UnicodeDecode(input=words, input_encoding="UTF-8")
    lengths = (decoded.row_splits[1:] - decoded.row_splits[:-1])[:, None]
    positions = tf.range(tf.reduce_max(tf.pad(lengths, [[0, 1], [0, 0]])))
    is_letter = positions < lengths
    indices = tf.where(is_letter, decoded.row_splits[:-1, None] + positions, np.int64(0))
    letters = tf.cast(tf.gather(decoded.char_values, indices), tf.int64) * tf.cast(is_letter, tf.int64)
    previous_weights, weights, next_weights = (tf.gather(_POSITION_WEIGHTS, positions + shift) for shift in range(3))

    exact = tf.reduce_sum(letters * weights, 1, keepdims=True)
    deletions = tf.cumsum(letters * weights, 1, exclusive=True) + tf.cumsum(letters * previous_weights, 1, True, True)
    transpositions = exact + (tf.roll(letters, -1, 1) - letters) * (weights - next_weights)
    is_editable = is_letter & (positions > 0)
    return _EditHashes(
        exact,
        deletions * tf.cast(is_editable, tf.int64),
        (exact - letters * weights + weights)
        * tf.cast(is_editable & (lengths >= _MIN_LETTERS_TO_SUBSTITUTE), tf.int64),
        transpositions * tf.cast(is_editable & (positions + 1 < lengths), tf.int64),
    )


@trace_once(STRINGS_SPEC)
def compute_query_keys(words: tf.Tensor) -> tf.Tensor:
    """Return `[words, keys]`. A word shares a key other than 0 with the index of each word that is one edit away."""
    hashes = _hash_edits(words)
    return tf.concat([hashes.exact + _DELETION_SALT, hashes.deletions, hashes.wildcards, hashes.transpositions], 1)


def build_index(words: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """Return the keys that lead to `words`, which are correctable, and the first word that has each key."""
    hashes = _hash_edits(tf.constant(words, tf.string))
    deletions = np.where(hashes.deletions, hashes.deletions + _DELETION_SALT, 0)
    all_keys = np.hstack([hashes.exact, deletions, hashes.wildcards])
    keys, first_indices = np.unique(all_keys, return_index=True)
    return keys[keys != 0], first_indices[keys != 0] // all_keys.shape[1]
