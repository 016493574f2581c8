"""A batch's tokens as flat tensors, which each stage of the pipeline filters or relabels."""

from collections.abc import Callable
from enum import IntFlag, auto
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

# Tokens that stand for layout. They are control characters, which normalized text never holds.
SENTENCE_BREAK = "\x01"
LINE_BREAK = "\x02"


class Flag(IntFlag):
    """The classes of a token."""

    WORD = auto()
    ALPHABETIC = auto()
    TITLE_CASE = auto()
    UPPER_CASE = auto()
    INITIAL = auto()
    NUMBER = auto()
    # It is a later token of a number in words, whose first token stands for the whole.
    ABSORBED = auto()
    LAYOUT = auto()
    SENTENCE_BREAK = auto()
    LINE_BREAK = auto()
    QUOTE_MARK = auto()
    HYPHEN = auto()
    PERIOD = auto()
    COMMA = auto()
    COLON = auto()
    CLAUSE_END = auto()
    FUNCTION_WORD = auto()
    NEGATION_CUE = auto()
    POSTPOSED_CUE = auto()
    VERB_CUE = auto()
    FINDING = auto()
    TITLE = auto()
    NAME_INTRODUCER = auto()
    ROLE = auto()
    SIGN_OFF = auto()
    SIGN_OFF_MODIFIER = auto()
    NAME_PARTICLE = auto()
    GIVEN_NAME = auto()
    # It occurs in enough training sources; a common word does so in other than title case.
    KNOWN = auto()
    COMMON = auto()
    # It is in a dictionary, and so no typing error.
    REAL_WORD = auto()
    # Its term is the correction of a typing error.
    CORRECTED = auto()
    # White space precedes it. Only `TokenStream.token_flags` has this bit.
    FOLLOWS_SPACE = auto()


def has_flag(flags: tf.Tensor, flag: Flag) -> tf.Tensor:
    """Return where `flags` has any bit of `flag`."""
    return tf.not_equal(tf.bitwise.bitwise_and(flags, int(flag)), 0)


def select_where(values: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
    """Return `tf.boolean_mask(values, mask)` for tensors of one shape, in a fifth of the ops."""
    return tf.gather_nd(values, tf.where(mask))


class TokenStream(NamedTuple):
    """Tokens in reading order, as indices into the batch's unique tokens.

    Attributes:
        ids: `[tokens]`, indices into the three tensors of unique tokens.
        row_ids: `[tokens]`, ascending.
        token_flags: `[tokens]`, each token's `flags`. They are kept because a gather is the pipeline's costliest op.
        row_count: The number of texts, as an int64 scalar.
        unique_tokens: The tokens as written.
        terms: Their normalized forms, which the components read.
        flags: Their `Flag` bits, as int64.
    """

    ids: tf.Tensor
    row_ids: tf.Tensor
    token_flags: tf.Tensor
    row_count: tf.Tensor
    unique_tokens: tf.Tensor
    terms: tf.Tensor
    flags: tf.Tensor

    def get_mask(self, flag: Flag) -> tf.Tensor:
        """Return for each token whether it has any bit of `flag`."""
        return has_flag(self.token_flags, flag)

    def select(self, mask: tf.Tensor) -> "TokenStream":
        """Return the stream of the tokens where `mask` is true."""
        indices = tf.where(mask)
        ids, row_ids, token_flags = (
            tf.gather_nd(field, indices) for field in (self.ids, self.row_ids, self.token_flags)
        )
        return self._replace(ids=ids, row_ids=row_ids, token_flags=token_flags)

    def drop(self, indices: tf.Tensor) -> "TokenStream":
        """Return the stream without the tokens at `indices`."""
        keep_mask = tf.ones_like(self.ids, tf.bool)
        return self.select(tf.tensor_scatter_nd_update(keep_mask, indices[:, None], tf.zeros_like(indices, tf.bool)))

    def get_neighbors(self, indices: tf.Tensor, offsets: list[int]) -> tuple[tf.Tensor, tf.Tensor]:
        """Return the indices `[indices, offsets]` of nearby tokens and their flags. Beyond a text, a clause ends."""
        neighbor_indices = indices[:, None] + tf.constant(offsets, tf.int64)
        clipped = tf.clip_by_value(neighbor_indices, 0, tf.size(self.ids, tf.int64) - 1)
        is_in_row = tf.gather(self.row_ids, clipped) == tf.gather(self.row_ids, indices)[:, None]
        flags = tf.gather(self.token_flags, clipped)
        return clipped, tf.where(is_in_row & (clipped == neighbor_indices), flags, np.int64(Flag.CLAUSE_END))

    def relabel(self, indices: tf.Tensor, terms: tf.Tensor, flags: tf.Tensor) -> "TokenStream":
        """Give the tokens at `indices` other terms and flags. They stay as written."""
        new_ids = tf.size(self.terms, tf.int64) + tf.range(tf.size(indices, tf.int64))
        space_flags = tf.gather(self.token_flags, indices) & int(Flag.FOLLOWS_SPACE)
        written = tf.gather(self.unique_tokens, tf.gather(self.ids, indices))
        return self._replace(
            ids=tf.tensor_scatter_nd_update(self.ids, indices[:, None], new_ids),
            token_flags=tf.tensor_scatter_nd_update(self.token_flags, indices[:, None], flags | space_flags),
            unique_tokens=tf.concat([self.unique_tokens, written], 0),
            terms=tf.concat([self.terms, terms], 0),
            flags=tf.concat([self.flags, flags], 0),
        )


STRINGS_SPEC = tf.TensorSpec([None], tf.string)
_INDICES_SPEC = tf.TensorSpec([None], tf.int64)
STREAM_SPEC = TokenStream(
    _INDICES_SPEC,
    _INDICES_SPEC,
    _INDICES_SPEC,
    tf.TensorSpec([], tf.int64),
    STRINGS_SPEC,
    STRINGS_SPEC,
    _INDICES_SPEC,
)


def trace_once[Function: Callable[..., Any]](*input_specs: Any) -> Callable[[Function], Function]:
    """Decorate a function without state, so that all models and signatures of a process share one trace of it."""
    return tf.function(input_signature=input_specs, autograph=False)
