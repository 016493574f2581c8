"""Removing e-mail addresses, URLs, telephone numbers and people's names."""

import numpy as np
import tensorflow as tf

from textrisk_tf.ops.ragged import find_indices
from textrisk_tf.text.pipeline.token_stream import (
    STREAM_SPEC,
    Flag,
    TokenStream,
    has_flag,
    select_where,
    trace_once,
)

_EMAIL_ADDRESS = r"[\pL\pN._%+'-]+@[\pL\pN-]+(?:\.[\pL\pN-]+)*\.\pL{2,}"
_URL = r"(?i:\b(?:https?://|www\.))[!-~]*[\w/]"
_TELEPHONE_NUMBER = "|".join(
    [
        # International, North American, French, and national with a trunk zero.
        r"\+\d{1,3}(?:[ ./-]?\(?\d{1,5}\)?){1,2}(?:[ .-]?\d\d+){3,5}",
        r"(?:\b1[ .-])?(?:\(\d{3}\) ?|\b\d{3}[ .-])\d{3}[ .-]\d{4}\b",
        r"\b0\d(?:[ .]\d\d){4}\b",
        r"(?:\(0\d{1,4}\) ?|\b0\d{1,4}[ /-]?)\d{3,4}[ -]?\d{3,4}\b",
    ]
)
# The most tokens between a trigger and the end of its name.
_WINDOW = 11


def mask_addresses(texts: tf.Tensor) -> tf.Tensor:
    """Remove e-mail addresses and URLs."""
    return tf.strings.regex_replace(texts, f"{_EMAIL_ADDRESS}|{_URL}", " ")


def mask_telephone_numbers(texts: tf.Tensor) -> tf.Tensor:
    """Remove telephone numbers. They hold spaces, so this needs whole texts."""
    return tf.strings.regex_replace(texts, _TELEPHONE_NUMBER, " ")


@trace_once(STREAM_SPEC)
def mask_names(stream: TokenStream) -> TokenStream:
    """Remove sign-offs, names after a title, greeting or sign-off, those that start with a given name, and repeats."""
    triggers = Flag.TITLE | Flag.NAME_INTRODUCER | Flag.SIGN_OFF | Flag.GIVEN_NAME
    trigger_indices = find_indices(stream.get_mask(triggers))
    indices, flags = stream.get_neighbors(trigger_indices, list(range(-2, _WINDOW + 1)))
    is_prefix, is_name = _match_names(flags[:, 2:])
    name_indices = select_where(indices[:, 2:], is_name)

    # Without this, the words of a signature would be priced like those of the note.
    is_modifier = _accumulate_all(has_flag(flags[:, 1::-1], Flag.SIGN_OFF_MODIFIER))[:, ::-1]
    is_signature = has_flag(flags[:, 2], Flag.SIGN_OFF) & (tf.reduce_any(is_name, 1) | is_modifier[:, 1])
    sign_off_indices = select_where(indices, tf.concat([is_modifier, is_prefix], 1) & is_signature[:, None])
    return stream.drop(tf.concat([name_indices, sign_off_indices, _find_repeats(stream, name_indices)], 0))


def _match_names(flags: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Return which tokens of the windows `[triggers, 1 + _WINDOW]` introduce a name, and which belong to it."""
    trigger_flags = flags[:, :1]
    previous_flags = tf.roll(flags, 1, 1)
    next_flags = tf.roll(flags, -1, 1)
    is_trigger = np.arange(_WINDOW + 1) == 0
    follows_title = has_flag(trigger_flags, Flag.TITLE)
    has_introducer = has_flag(trigger_flags, Flag.TITLE | Flag.NAME_INTRODUCER | Flag.SIGN_OFF)

    is_candidate = has_flag(flags, Flag.ALPHABETIC) & ~has_flag(flags, Flag.TITLE | Flag.CLAUSE_END | Flag.NEGATION_CUE)
    is_title_case = has_flag(flags, Flag.TITLE_CASE)
    is_rare = ~has_flag(flags, Flag.COMMON | Flag.FUNCTION_WORD)
    is_initial = has_flag(flags, Flag.INITIAL)
    is_particle = has_flag(flags, Flag.NAME_PARTICLE) & has_flag(next_flags, Flag.TITLE_CASE | Flag.NAME_PARTICLE)
    is_capitalized = has_flag(flags, Flag.TITLE_CASE | Flag.UPPER_CASE)

    # Punctuation, and further titles as in "Herr Dr. Weber", may stand between the trigger and the name.
    gap_flags = tf.where(
        has_flag(trigger_flags, Flag.SIGN_OFF),
        np.int64(Flag.COMMA | Flag.LAYOUT),
        tf.where(
            follows_title,
            np.int64(Flag.PERIOD | Flag.LAYOUT | Flag.NAME_INTRODUCER),
            np.int64(Flag.PERIOD | Flag.SENTENCE_BREAK | Flag.COLON),
        ),
    )
    is_prefix = _accumulate_all(has_introducer & (is_trigger | (tf.bitwise.bitwise_and(flags, gap_flags) != 0)))
    is_first = ~is_prefix & (is_trigger | tf.roll(is_prefix, 1, 1))

    # "Mr reported" and "la señora sufrió" have no name, whereas "mr smith" has.
    is_cased_as_name = is_capitalized | (is_rare & ~has_flag(trigger_flags, Flag.TITLE_CASE))
    starts_introduced_name = tf.where(
        follows_title,
        is_cased_as_name & (is_title_case | ~has_flag(flags, Flag.FUNCTION_WORD)),
        is_rare & (is_title_case | (is_capitalized & ~has_flag(trigger_flags, Flag.ROLE))),
    )
    is_rare_title_case = is_title_case & is_rare
    starts_bare_name = is_rare_title_case & (tf.roll(is_rare_title_case | is_initial | is_particle, -1, 1))
    starts_name = tf.where(has_introducer, starts_introduced_name | is_particle | is_initial, starts_bare_name)

    # A common word is a surname only after an introduced given name, initial or particle, as in "Mr John Flood".
    expects_surname = has_introducer & has_flag(
        previous_flags, Flag.GIVEN_NAME | Flag.INITIAL | Flag.NAME_PARTICLE | Flag.HYPHEN
    )
    follows_initial = has_flag(previous_flags, Flag.INITIAL)
    is_connector = (has_flag(flags, Flag.HYPHEN) & has_flag(next_flags, Flag.TITLE_CASE)) | (
        follows_initial & has_flag(flags, Flag.PERIOD)
    )
    is_abbreviation_end = has_flag(flags, Flag.SENTENCE_BREAK) & tf.roll(is_connector, 1, 1)
    is_cased_alike = has_flag(flags, Flag.UPPER_CASE) & has_flag(previous_flags, Flag.UPPER_CASE)
    is_surname = is_rare_title_case | (expects_surname & (is_title_case | (is_rare & is_cased_alike)))
    continues_name = (is_candidate & is_surname) | is_initial | is_particle | is_connector | is_abbreviation_end

    is_match = tf.where(is_first, starts_name & (is_candidate | is_particle | is_initial), continues_name)
    return is_prefix, _accumulate_all(is_prefix | is_match) & ~is_prefix


def _accumulate_all(mask: tf.Tensor) -> tf.Tensor:
    return tf.cumsum(tf.cast(~mask, tf.int32), 1) == 0


def _find_repeats(stream: TokenStream, name_indices: tf.Tensor) -> tf.Tensor:
    """Return the indices of capitalized, uncommon words that the same text has used as a name."""
    is_proper = has_flag(stream.flags, Flag.TITLE_CASE | Flag.UPPER_CASE) & ~has_flag(
        stream.flags, Flag.COMMON | Flag.FUNCTION_WORD | Flag.INITIAL
    )
    proper_indices = find_indices(tf.gather(is_proper, stream.ids))
    indices = tf.concat([name_indices, proper_indices], 0)
    keys = tf.gather(stream.row_ids, indices) * tf.size(stream.flags, tf.int64) + tf.gather(stream.ids, indices)
    # Keys are numbered in order of first occurrence, so the names' keys get the lowest numbers.
    key_numbers = tf.unique(keys)[1]
    name_count = tf.size(name_indices)
    return select_where(proper_indices, key_numbers[name_count:] <= tf.reduce_max(key_numbers[:name_count]))
