"""Removing copies: a text pasted several times, a repeated passage, and a repeated or quoted line.

Only words are compared, so punctuation, quotation marks and line wrapping do not hide a copy.
"""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from textrisk_tf.ops.ragged import find_indices
from textrisk_tf.text.pipeline.processed_texts import get_words
from textrisk_tf.text.pipeline.token_stream import (
    STREAM_SPEC,
    Flag,
    TokenStream,
    select_where,
    trace_once,
)

# A shorter passage may rightly recur, as when a report says the same of each vehicle.
MIN_PASSAGE_WORDS = 12
_HASH_BUCKETS = 2**62
_HASH_MULTIPLIER = 0x2545F4914F6CDD1D


class _HashedWords(NamedTuple):
    """For each word: its token index, its row, a hash of it and its row, and the sum of the earlier pairs' hashes."""

    token_indices: tf.Tensor
    row_ids: tf.Tensor
    hashes: tf.Tensor
    pair_sums: tf.Tensor

    def hash_spans(self, first: tf.Tensor, last: tf.Tensor) -> tf.Tensor:
        """Return a hash of the row and the words from `first` to `last`, inclusive. Products wrap around in int64."""
        return tf.gather(self.pair_sums, last) - tf.gather(self.pair_sums, first) + tf.gather(self.hashes, first)


@trace_once(STREAM_SPEC)
def drop_copies(stream: TokenStream) -> TokenStream:
    """Return the stream without copies, sentences and lines without words, and the marks that quote a line."""
    _, word_ids, row_ids, token_indices = get_words(stream)
    hashes = tf.gather(tf.strings.to_hash_bucket_fast(stream.terms, _HASH_BUCKETS), word_ids)
    pair_sums = tf.cumsum((2 * hashes + 1) * tf.roll(tf.bitwise.right_shift(hashes, 2), -1, 0), exclusive=True)
    words = _HashedWords(token_indices, row_ids, hashes + row_ids * _HASH_MULTIPLIER, pair_sums)

    row_splits = tf.searchsorted(stream.row_ids, tf.range(stream.row_count + 1), out_type=tf.int64)
    line_splits = _split_after(stream, Flag.LINE_BREAK, row_splits)
    segment_splits = _split_after(stream, Flag.LINE_BREAK | Flag.SENTENCE_BREAK, row_splits)
    row_ends = _find_first_copy_ends(words, row_splits, line_splits)
    starts, ends = zip(
        (row_ends, row_splits[1:]),
        _find_repeated_passages(words, segment_splits, row_ends),
        _find_repeated_lines(stream, words, line_splits),
        strict=True,
    )
    starts = tf.concat(starts, 0)
    dropped = tf.raw_ops.RaggedRange(starts=starts, limits=tf.concat(ends, 0), deltas=np.int64(1)).rt_dense_values
    return stream.drop(dropped)


def _split_after(stream: TokenStream, flag: Flag, row_splits: tf.Tensor) -> tf.Tensor:
    """Return the sorted token indices at which a row starts or a token with `flag` has just ended."""
    return tf.sort(tf.unique(tf.concat([row_splits, find_indices(stream.get_mask(flag)) + 1], 0))[0])


def _is_duplicate(keys: tf.Tensor) -> tf.Tensor:
    unique_keys, inverse_indices = tf.unique(keys)
    indices = tf.range(tf.size(keys))
    first_indices = tf.math.unsorted_segment_min(indices, inverse_indices, tf.size(unique_keys))
    return tf.gather(first_indices, inverse_indices) < indices


def _find_first_copy_ends(words: _HashedWords, row_splits: tf.Tensor, line_splits: tf.Tensor) -> tf.Tensor:
    """Return the token index at which each text ends, or at which its first copy does if it consists of copies."""
    word_splits = tf.searchsorted(words.token_indices, row_splits, out_type=tf.int64)
    first_hashes = tf.gather(tf.pad(words.hashes, [[0, 1]]), word_splits)
    candidates = find_indices(words.hashes == tf.gather(first_hashes, words.row_ids))
    row_ids = tf.gather(words.row_ids, candidates)
    first = tf.gather(word_splits, row_ids)
    last = tf.gather(word_splits, row_ids + 1) - 1
    periods = candidates - first
    is_periodic = (periods > 0) & ((last + 1 - first) % tf.maximum(periods, 1) == 0)
    is_periodic &= words.hash_spans(first, last - periods) == words.hash_spans(candidates, last)

    # The shortest period of each row; a longer one would only repeat its range.
    periodic_rows, inverse_indices = tf.unique(select_where(row_ids, is_periodic))
    copy_starts = tf.math.segment_min(select_where(candidates, is_periodic), inverse_indices)
    starts = tf.gather(words.token_indices, copy_starts)
    line_starts = tf.gather(line_splits, tf.searchsorted(line_splits, starts, "right") - 1)
    starts_line = line_starts > tf.gather(words.token_indices, copy_starts - 1)
    return tf.tensor_scatter_nd_update(
        row_splits[1:], periodic_rows[:, None], tf.where(starts_line, line_starts, starts)
    )


def _find_repeated_passages(
    words: _HashedWords, segment_splits: tf.Tensor, row_ends: tf.Tensor
) -> tuple[tf.Tensor, ...]:
    """Return the token ranges of the sentences and lines that have no word outside repeated passages."""
    span = MIN_PASSAGE_WORDS - 1
    # The same as `hash_spans` of every passage.
    passage_hashes = words.pair_sums[span:] - words.pair_sums[:-span] + words.hashes[:-span]
    repeat_starts = find_indices(_is_duplicate(passage_hashes))
    # A passage must end within its text's first copy.
    passage_ends = tf.gather(words.token_indices, repeat_starts + span)
    repeat_starts = select_where(
        repeat_starts, passage_ends < tf.gather(row_ends, tf.gather(words.row_ids, repeat_starts))
    )
    repeated_words = tf.sort(tf.unique(tf.reshape(repeat_starts[:, None] + np.arange(span + 1), [-1]))[0])

    word_splits = tf.searchsorted(words.token_indices, segment_splits, out_type=tf.int64)
    repeated_splits = tf.searchsorted(repeated_words, word_splits, out_type=tf.int64)
    is_copy = word_splits[1:] - word_splits[:-1] == repeated_splits[1:] - repeated_splits[:-1]
    return select_where(segment_splits[:-1], is_copy), select_where(segment_splits[1:], is_copy)


def _find_repeated_lines(stream: TokenStream, words: _HashedWords, line_splits: tf.Tensor) -> tuple[tf.Tensor, ...]:
    """Return token ranges to drop from each line: all of it, the marks that quote it, or nothing.

    A short line that repeats an earlier one is a copy if it is quoted, starts a paragraph, or directly follows it.
    """
    starts = line_splits[:-1]
    word_splits = tf.searchsorted(words.token_indices, line_splits, out_type=tf.int64)
    line_indices = find_indices(word_splits[1:] > word_splits[:-1])
    first_words = tf.gather(word_splits, line_indices)
    line_hashes = words.hash_spans(first_words, tf.gather(word_splits, line_indices + 1) - 1)

    line_starts = tf.gather(starts, line_indices)
    is_quoted = tf.gather(stream.get_mask(Flag.QUOTE_MARK), line_starts)
    starts_paragraph = line_indices - tf.roll(line_indices, 1, 0) > 1
    follows_copy = line_hashes == tf.roll(line_hashes, 1, 0)
    is_copy = _is_duplicate(line_hashes) & (is_quoted | starts_paragraph | follows_copy)

    quote_ends = tf.where(is_quoted, tf.gather(words.token_indices, first_words), line_starts)
    line_ends = tf.where(is_copy, tf.gather(line_splits, line_indices + 1), quote_ends)
    return starts, tf.tensor_scatter_nd_update(line_splits[1:], line_indices[:, None], line_ends)
