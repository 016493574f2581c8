"""In-graph extraction of the numbers in a text, and of their context tokens."""

import numpy as np
import tensorflow as tf

from textrisk_tf.ops.ragged import get_row_ids

NUMBER_WORDS = "one two three four five six seven eight nine ten eleven twelve".split()
_DECIMAL_PATTERN = r"^(\d{1,15})(?:[.,](\d{1,9}))?(?s:.*)$"
# The positions of a number's context tokens, relative to the number.
_CONTEXT_OFFSETS = (-2, -1, 1, 2, 3)


def parse_numbers(tokens: tf.Tensor) -> tf.Tensor:
    """Return the number that each lowercase token starts with, as in "40,000", "62yo" or "three"; otherwise NaN."""
    values = tf.fill(tf.shape(tokens), np.float32(np.nan))
    number_indices = tf.where(tf.strings.regex_full_match(tokens, rf"(?s:\d.*)|{'|'.join(NUMBER_WORDS)}"))
    number_tokens = tf.gather_nd(tokens, number_indices)
    word_matches = number_tokens[:, None] == NUMBER_WORDS
    word_values = tf.reduce_sum(tf.where(word_matches, tf.range(1.0, len(NUMBER_WORDS) + 1), 0.0), 1)
    digits = tf.strings.regex_replace(tf.where(word_values > 0, "0", number_tokens), r",(\d{3})\b", r"\1")
    digit_values = tf.strings.to_number(tf.strings.regex_replace(digits, _DECIMAL_PATTERN, r"\1.\20"))
    return tf.tensor_scatter_nd_update(values, number_indices, word_values + digit_values)


def find_number_contexts(token_ids: tf.RaggedTensor, unique_tokens: tf.Tensor) -> tuple[tf.Tensor, ...]:
    """Find every pair of a number and a context token in `token_ids` `[batch, (tokens)]`.

    Returns:
        Five tensors `[pairs]`: the text's index, the number's value, the number's position in `token_ids.values`,
        the context token's index in `unique_tokens`, and 1 if that token follows the number or else 0.
    """
    values = tf.gather(parse_numbers(unique_tokens), token_ids.values)
    row_ids = get_row_ids(token_ids.row_splits)
    number_indices = tf.where(~tf.math.is_nan(values))
    candidate_positions = number_indices + np.array(_CONTEXT_OFFSETS)
    number_row_ids = tf.gather(row_ids, number_indices)
    row_starts = tf.gather(token_ids.row_splits, number_row_ids)
    row_limits = tf.gather(token_ids.row_splits, number_row_ids + 1)
    pair_indices = tf.where((candidate_positions >= row_starts) & (candidate_positions < row_limits))
    number_positions = tf.gather(number_indices[:, 0], pair_indices[:, 0])
    context_positions = tf.gather_nd(candidate_positions, pair_indices)
    return (
        tf.gather(row_ids, number_positions),
        tf.gather(values, number_positions),
        number_positions,
        tf.gather(token_ids.values, context_positions),
        tf.cast(context_positions > number_positions, tf.int64),
    )
