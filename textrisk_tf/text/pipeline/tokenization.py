"""Splitting texts into tokens, with tokens for line and sentence breaks."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import tensorflow as tf

from textrisk_tf.ops import strings
from textrisk_tf.ops.ragged import find_indices, get_row_ids, get_value_indices
from textrisk_tf.text.pipeline.masking import mask_addresses
from textrisk_tf.text.pipeline.normalization import normalize_characters
from textrisk_tf.text.pipeline.token_stream import (
    LINE_BREAK,
    SENTENCE_BREAK,
    STRINGS_SPEC,
    Flag,
    TokenStream,
    trace_once,
)
from textrisk_tf.text.pipeline.word_lists import ELIDED_WORDS

_SPACE = "\x03"
# What stays whole although it holds punctuation, such as 1,250.50, 1.5k, w/o and didn't; or else any one symbol.
_PADDED_TOKEN = r"\pN+(?:[.,:']\pN+)+(?:[kK]\b)?|\b[wW]/[oO]\b|\pL[\pL\pM]*(?:'\pL[\pL\pM]*)+|[^\pL\pM\pN\s]"
_ELISION = rf" ((?i:{'|'.join(ELIDED_WORDS.split())})')(\pL)"


class RawTokens(NamedTuple):
    """The fields of a `TokenStream` that do not depend on a vocabulary."""

    ids: tf.Tensor
    row_ids: tf.Tensor
    token_flags: tf.Tensor
    row_count: tf.Tensor
    unique_tokens: tf.Tensor

    def to_stream(self, terms: tf.Tensor, flags: tf.Tensor) -> TokenStream:
        """Return the stream with these terms and flags of the unique tokens."""
        token_flags = self.token_flags | tf.gather(flags, self.ids)
        return TokenStream(*self._replace(token_flags=token_flags), terms, flags)


@cache
def get_tokenizer(segmented: bool, mask_personal_data: bool) -> Callable[[tf.Tensor], RawTokens]:
    """Return `_tokenize` with these options, as a function that is traced once."""
    return trace_once(STRINGS_SPEC)(lambda texts: _tokenize(texts, segmented, mask_personal_data))


def _tokenize(texts: tf.Tensor, segmented: bool, mask_personal_data: bool) -> RawTokens:
    """Split `[batch]` texts. With `segmented`, they already have one sentence a line and spaces between tokens.

    Regular expressions are slow, so they see only the distinct chunks between spaces, joined into one string.
    """
    chunks = strings.split_on_spaces(texts)
    unique_chunks, chunk_ids = tf.unique(chunks.values, tf.int64)
    unique_chunks = tf.strings.regex_replace(unique_chunks, "\r?\n", "\r")
    lines = normalize_characters(tf.strings.reduce_join(unique_chunks, keepdims=True, separator=" \n") + " ")
    if mask_personal_data:
        lines = mask_addresses(lines)
    lines = tf.strings.regex_replace(lines, " +([^ \n])", f" {_SPACE} \\1")
    lines = tf.strings.regex_replace(lines, "\r", f" {SENTENCE_BREAK if segmented else LINE_BREAK} {_SPACE} ")
    if segmented:
        lines = strings.mark_characters(lines)
    else:
        lines = strings.mark_characters(strings.mark_sentences(lines, SENTENCE_BREAK), SENTENCE_BREAK)
        lines = tf.strings.regex_replace(tf.strings.regex_replace(lines, _PADDED_TOKEN, r" \0 "), _ELISION, r" \1 \2")

    chunk_tokens = strings.split(strings.split(lines, "\n").values)
    chunk_indices = get_row_ids(chunk_tokens.row_splits)
    is_space = chunk_tokens.values == _SPACE
    starts_chunk = tf.range(tf.size(chunk_indices, tf.int64)) == tf.gather(chunk_tokens.row_splits, chunk_indices)
    kept_indices = find_indices(~is_space)
    follows_space = tf.gather(starts_chunk | tf.roll(is_space, 1, 0), kept_indices)
    unique_tokens, token_ids = tf.unique(tf.gather(chunk_tokens.values, kept_indices), tf.int64)

    indices = get_value_indices(tf.searchsorted(kept_indices, chunk_tokens.row_splits, out_type=tf.int64), chunk_ids)
    token_fields = tf.stack([token_ids, tf.cast(follows_space, tf.int64) * int(Flag.FOLLOWS_SPACE)], 1)
    ids, token_flags = tf.unstack(tf.gather(token_fields, indices.values), 2, 1)
    row_ids = get_row_ids(tf.gather(indices.row_splits, chunks.row_splits))
    return RawTokens(ids, row_ids, token_flags, tf.size(texts, tf.int64), unique_tokens)
