"""One term for each number, however it is written: "45,000", "45.000", "45k" or "forty-five thousand"."""

import numpy as np
import tensorflow as tf

from textrisk_tf.ops.numeric_tokens import NUMBER_WORDS
from textrisk_tf.ops.ragged import find_indices
from textrisk_tf.text.pipeline.token_stream import (
    STREAM_SPEC,
    Flag,
    TokenStream,
    select_where,
    trace_once,
)

_TEENS = "thirteen fourteen fifteen sixteen seventeen eighteen nineteen".split()
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety".split()
NUMBER_WORD_VALUES = (
    {word: value for value, word in enumerate([*NUMBER_WORDS, *_TEENS], 1)}
    | {word: 10 * value for value, word in enumerate(_TENS, 2)}
    | {"hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9}
)
_PLAIN_NUMBER = r"\d{1,12}(?:\.\d{1,9})?"
NUMBER_TERM = "|".join([_PLAIN_NUMBER, *NUMBER_WORD_VALUES])
_GROUPED_NUMBER = r"[1-9]\d{0,2}(?:[.,']\d{3})+(?:[.,]\d{1,2})?k?"


def normalize_digits(terms: tf.Tensor) -> tf.Tensor:
    """Remove thousands separators, write a decimal comma as a point, and expand the suffix "k"."""
    indices = find_indices(tf.strings.regex_full_match(terms, r"\d+(?:(?:[.,']\d+)+k?|k)"))
    numbers = tf.gather(terms, indices)
    is_grouped = tf.strings.regex_full_match(numbers, _GROUPED_NUMBER)
    numbers = tf.where(is_grouped, tf.strings.regex_replace(numbers, r"[.,'](\d{3})", r"\1"), numbers)
    numbers = tf.strings.regex_replace(numbers, r"^(\d+),(\d+k?)$", r"\1.\2")
    has_suffix = tf.strings.regex_full_match(numbers, f"{_PLAIN_NUMBER}k")
    thousands = tf.strings.to_number(tf.strings.regex_replace(tf.where(has_suffix, numbers, "0"), "k", ""), tf.float64)
    numbers = tf.where(has_suffix, _format_numbers(1000 * thousands), numbers)
    return tf.tensor_scatter_nd_update(terms, indices[:, None], numbers)


def _format_numbers(values: tf.Tensor) -> tf.Tensor:
    return tf.strings.as_string(values, precision=15, shortest=True)


@trace_once(STREAM_SPEC)
def merge_number_words(stream: TokenStream) -> TokenStream:
    """Give a number in English words the term of its digits. Its other tokens are marked as absorbed."""
    indices = find_indices(stream.get_mask(Flag.NUMBER))
    unique_ids, inverse_indices = tf.unique(tf.gather(stream.ids, indices))
    terms = tf.gather(stream.terms, unique_ids)
    word_values = tf.cast(terms[:, None] == list(NUMBER_WORD_VALUES), tf.float64) * np.array(
        list(NUMBER_WORD_VALUES.values())
    )
    word_values = tf.gather(tf.reduce_sum(word_values, 1), inverse_indices)
    digit_values = tf.strings.to_number(
        tf.where(tf.strings.regex_full_match(terms, _PLAIN_NUMBER), terms, "0"), tf.float64
    )
    values = word_values + tf.gather(digit_values, inverse_indices)

    continues = _find_continuations(stream, indices, word_values)
    number_indices = tf.cumsum(tf.cast(~continues, tf.int64)) - 1
    # "two hundred | fifty thousand | three": a word from "thousand" up closes a group, and multiplies it.
    is_multiplier = word_values >= 1000
    group_indices = tf.cumsum(tf.cast(~continues | tf.roll(is_multiplier, 1, 0), tf.int64)) - 1
    is_hundred_suffix = continues & (word_values == 100)
    addends = tf.where(is_multiplier | is_hundred_suffix, np.float64(0), values)
    addends *= tf.where(tf.roll(is_hundred_suffix, -1, 0), np.float64(100), np.float64(1))
    group_sums = tf.math.segment_sum(addends, group_indices)
    multipliers = tf.math.segment_max(tf.where(is_multiplier, values, np.float64(1)), group_indices)
    group_values = tf.where(group_sums > 0, group_sums, np.float64(1)) * multipliers
    totals = tf.math.segment_sum(group_values, tf.math.segment_max(number_indices, group_indices))

    # Numbers up to twelve stay words: "one" is also a pronoun, and "two vehicles" differs from "vehicle 2".
    is_converted = tf.math.segment_max(word_values, number_indices) > len(NUMBER_WORDS)
    converted = find_indices(tf.gather(is_converted, number_indices))
    is_first = ~tf.gather(continues, converted)
    digits = _format_numbers(tf.gather(totals, tf.gather(number_indices, converted)))
    converted_indices = tf.gather(indices, converted)
    connector_indices = converted_indices - 1
    connector_indices = select_where(
        connector_indices, ~is_first & (connector_indices != tf.roll(converted_indices, 1, 0))
    )
    padding = [[0, tf.size(connector_indices)]]
    return stream.relabel(
        tf.concat([converted_indices, connector_indices], 0),
        tf.pad(tf.where(is_first, digits, ""), padding, constant_values=""),
        tf.pad(
            tf.where(is_first, np.int64(Flag.WORD | Flag.KNOWN), np.int64(Flag.ABSORBED)),
            padding,
            constant_values=np.int64(Flag.ABSORBED),
        ),
    )


def _find_continuations(stream: TokenStream, indices: tf.Tensor, word_values: tf.Tensor) -> tf.Tensor:
    """Return for each number token whether it continues the number before it."""
    previous_values = tf.roll(word_values, 1, 0)
    gaps = indices - tf.roll(indices, 1, 0)
    separators = tf.gather(stream.terms, tf.gather(stream.ids, tf.maximum(indices - 1, 0)))
    is_connector = (separators == "-") | ((separators == "and") & (previous_values >= 100) & (word_values < 100))
    row_ids = tf.gather(stream.row_ids, indices)
    is_adjacent = ((gaps == 1) | ((gaps == 2) & is_connector)) & (row_ids == tf.roll(row_ids, 1, 0))
    is_word = word_values > 0
    is_compound = (previous_values >= 20) & is_word & (word_values < 10)
    return is_adjacent & ((word_values >= 100) | (is_word & (previous_values >= 100)) | is_compound)
