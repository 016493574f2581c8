"""Marking the words that a negation covers, with a window as in NegEx (Chapman et al., 2001)."""

import numpy as np
import tensorflow as tf

from textrisk_tf.ops.ragged import find_indices
from textrisk_tf.ops.strings import NEGATION_PREFIX
from textrisk_tf.text.pipeline.token_stream import (
    STREAM_SPEC,
    Flag,
    TokenStream,
    has_flag,
    select_where,
    trace_once,
)

_MAX_SCOPE_WORDS = 4
_MAX_SCOPE_TOKENS = 10


@trace_once(STREAM_SPEC)
def mark_negations(stream: TokenStream) -> TokenStream:
    """Prefix the terms of negated words. A cue that negates a word stops being a word itself."""
    cue_indices = find_indices(stream.get_mask(Flag.NEGATION_CUE))
    indices, flags = stream.get_neighbors(cue_indices, list(range(-2, _MAX_SCOPE_TOKENS + 1)))
    is_content_word = has_flag(flags, Flag.ALPHABETIC) & ~has_flag(flags, Flag.FUNCTION_WORD | Flag.CLAUSE_END)
    is_content_word &= ~has_flag(flags, Flag.NEGATION_CUE)
    cue_flags = flags[:, 2]
    following_flags = flags[:, 3:]

    is_first = np.arange(_MAX_SCOPE_TOKENS) == 0
    ends_clause = has_flag(following_flags, Flag.CLAUSE_END | Flag.NEGATION_CUE)
    # A line may wrap directly after the cue.
    ends_clause |= has_flag(following_flags, Flag.LINE_BREAK) & ~is_first
    # "no-fault" and "NO 2 ENGINE" negate nothing.
    starts_compound = has_flag(following_flags, Flag.HYPHEN) | (
        has_flag(following_flags, Flag.WORD) & ~has_flag(following_flags, Flag.ALPHABETIC)
    )
    is_in_scope = tf.cumsum(tf.cast(ends_clause | (starts_compound & is_first), tf.int32), 1) == 0
    is_negated = is_in_scope & is_content_word[:, 3:]
    is_negated &= tf.cumsum(tf.cast(is_negated, tf.int32), 1) <= _MAX_SCOPE_WORDS

    # "funktioniert nicht" and "Injuries: none" negate the word before the cue.
    is_final = ends_clause[:, 0] | has_flag(following_flags[:, 0], Flag.LINE_BREAK)
    answers_label = is_final & has_flag(flags[:, 1], Flag.COLON) & is_content_word[:, 0]
    is_postposed = is_final & has_flag(cue_flags, Flag.POSTPOSED_CUE) & is_content_word[:, 1]
    is_negated &= ~(answers_label | is_postposed)[:, None]
    denies_finding = has_flag(cue_flags, Flag.VERB_CUE) & has_flag(following_flags[:, 0], Flag.FINDING)
    follows_auxiliary = denies_finding & has_flag(flags[:, 1], Flag.FUNCTION_WORD) & is_content_word[:, 0]
    follows_subject = denies_finding & is_content_word[:, 1]
    negates_previous = tf.stack([answers_label | follows_auxiliary, is_postposed | follows_subject], 1)
    is_used = tf.reduce_any(tf.concat([negates_previous, is_negated], 1), 1, keepdims=True)

    marked_indices = tf.unique(select_where(indices, tf.concat([negates_previous, is_used, is_negated], 1)))[0]
    marked_ids = tf.gather(stream.ids, marked_indices)
    marked_flags = tf.gather(stream.flags, marked_ids)
    is_cue = has_flag(marked_flags, Flag.NEGATION_CUE)
    terms = NEGATION_PREFIX + tf.where(is_cue, "", tf.gather(stream.terms, marked_ids))
    return stream.relabel(marked_indices, terms, tf.where(is_cue, np.int64(0), marked_flags))
