"""What the pipeline knows about a token on its own: its term and its classes."""

import base64
from collections import defaultdict
from collections.abc import Iterable, Sequence

import keras
import numpy as np
import tensorflow as tf

from textrisk_tf.layers.base import build_hash_table
from textrisk_tf.ops.ragged import find_indices
from textrisk_tf.text.pipeline import word_lists
from textrisk_tf.text.pipeline.normalization import fold_tokens
from textrisk_tf.text.pipeline.number_forms import NUMBER_TERM, normalize_digits
from textrisk_tf.text.pipeline.token_stream import (
    LINE_BREAK,
    SENTENCE_BREAK,
    STRINGS_SPEC,
    Flag,
    has_flag,
    select_where,
    trace_once,
)
from textrisk_tf.text.pipeline.typo_correction import build_index, compute_query_keys, is_correctable

_HASH_BUCKETS = 2**32
_PUNCTUATION_FLAGS = {
    SENTENCE_BREAK: Flag.LAYOUT | Flag.SENTENCE_BREAK | Flag.CLAUSE_END,
    LINE_BREAK: Flag.LAYOUT | Flag.LINE_BREAK,
    ">": Flag.QUOTE_MARK,
    "-": Flag.HYPHEN,
    ".": Flag.PERIOD | Flag.CLAUSE_END,
    ",": Flag.COMMA | Flag.CLAUSE_END,
    ":": Flag.COLON | Flag.CLAUSE_END,
} | dict.fromkeys(";!?()[]|#–—", Flag.CLAUSE_END)
# An elided article ends in an apostrophe, and is no word.
_PATTERN_FLAGS = {
    r"[\pL\pN](?:.*[^'])?": Flag.WORD,
    r"\pL(?:[\pL\pM']*[\pL\pM])?": Flag.ALPHABETIC,
    r"\p{Lu}'?\p{Lu}?\p{Ll}.*": Flag.TITLE_CASE,
    r"\p{Lu}[\p{Lu}\pM']+": Flag.UPPER_CASE,
    r"\p{Lu}": Flag.INITIAL,
    r"(?i:.+n't)": Flag.NEGATION_CUE | Flag.VERB_CUE,
    "M[sx]": Flag.TITLE,
}


def hash_terms(terms: tf.Tensor) -> tf.Tensor:
    """Return a 32-bit hash of each term, as int64."""
    return tf.strings.to_hash_bucket_fast(terms, _HASH_BUCKETS)


def pack_term_hashes(terms: Iterable[bytes]) -> str:
    """Return the terms' hashes as base64, so that a model can recognize words that it does not spell out."""
    hashes = np.unique(hash_terms(tf.constant(list(terms), tf.string)))
    return base64.b64encode(hashes.astype("<u4").tobytes()).decode()


def _unpack_term_hashes(packed: str) -> list[int]:
    return np.frombuffer(base64.b64decode(packed), "<u4").tolist()


def _get_closed_class_flags(language: str | None) -> dict[str, int]:
    flags = defaultdict[str, int](int, _PUNCTUATION_FLAGS)
    false_friends = word_lists.FALSE_FRIENDS.get(language or "", "").split()
    for flag, words in {
        Flag.FUNCTION_WORD: " ".join(word_lists.FUNCTION_WORDS.values()),
        Flag.NEGATION_CUE: word_lists.NEGATION_CUES,
        Flag.POSTPOSED_CUE: word_lists.POSTPOSED_CUES,
        Flag.VERB_CUE: word_lists.VERB_CUES,
        Flag.FINDING: word_lists.FINDINGS,
        Flag.CLAUSE_END: word_lists.CLAUSE_STARTERS,
        Flag.TITLE: word_lists.TITLES,
        Flag.NAME_INTRODUCER: f"{word_lists.NAME_INTRODUCERS} {word_lists.ROLES}",
        Flag.ROLE: word_lists.ROLES,
        Flag.SIGN_OFF: word_lists.SIGN_OFFS,
        Flag.SIGN_OFF_MODIFIER: word_lists.SIGN_OFF_MODIFIERS,
        Flag.NAME_PARTICLE: word_lists.NAME_PARTICLES,
    }.items():
        for word in words.split():
            flags[word] |= flag
    for word in false_friends:
        flags[word] &= Flag.NAME_PARTICLE
    return flags


@trace_once(STRINGS_SPEC)
def _classify_tokens(tokens: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Return each token's term, and the flags that follow from its characters."""
    terms = normalize_digits(fold_tokens(tokens))
    flags = tf.zeros_like(tokens, tf.int64)
    for pattern, flag in _PATTERN_FLAGS.items():
        flags |= tf.cast(tf.strings.regex_full_match(tokens, pattern), tf.int64) * int(flag)
    # A token of Arabic elongation marks alone has no letters left.
    return terms, flags * tf.cast(terms != "", tf.int64)


class Lexicon(keras.layers.Layer):
    """The lookup tables of a `TextPipeline`. See `PipelineConfig` for the arguments.

    Args:
        vocabulary: The known terms, in the order in which they are preferred as corrections.
    """

    def __init__(
        self,
        language: str | None,
        vocabulary: Sequence[str],
        proper_words: Sequence[str],
        given_name_hashes: str,
        real_word_hashes: str,
    ) -> None:
        super().__init__()
        term_flags = _get_closed_class_flags(language)
        for term in vocabulary:
            term_flags[term] |= Flag.KNOWN | Flag.COMMON
        for term in proper_words:
            term_flags[term] &= ~Flag.COMMON
        hash_flags = dict.fromkeys(_unpack_term_hashes(real_word_hashes), int(Flag.REAL_WORD))
        hash_flags |= dict.fromkeys(_unpack_term_hashes(given_name_hashes), int(Flag.REAL_WORD | Flag.GIVEN_NAME))

        with tf.init_scope():
            self.term_table = build_hash_table(list(term_flags), list(map(int, term_flags.values())), tf.string, 0)
            self.hash_table = build_hash_table(list(hash_flags), list(hash_flags.values()), tf.int64, 0)
            terms = tf.constant(vocabulary, tf.string)
            corrections = select_where(terms, is_correctable(terms))
            self.correction_count = len(corrections)
            self.correction_table = build_hash_table(*build_index(corrections), tf.int64, self.correction_count)
            self.corrections = corrections
        self.built = True

    def look_up(self, tokens: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Return each token's term and its `Flag` bits."""
        terms, flags = _classify_tokens(tokens)
        flags |= self.term_table.lookup(terms) | self.hash_table.lookup(hash_terms(terms))
        if self.correction_count:
            terms, flags = self._correct_typos(terms, flags)
        return terms, flags | tf.cast(tf.strings.regex_full_match(terms, NUMBER_TERM), tf.int64) * int(Flag.NUMBER)

    def _correct_typos(self, terms: tf.Tensor, flags: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        is_listed = has_flag(flags, Flag.KNOWN | Flag.REAL_WORD | Flag.NEGATION_CUE | Flag.CLAUSE_END | Flag.TITLE)
        indices = find_indices(has_flag(flags, Flag.ALPHABETIC) & ~is_listed)
        indices = select_where(indices, is_correctable(tf.gather(terms, indices)))
        ranks = tf.reduce_min(self.correction_table.lookup(compute_query_keys(tf.gather(terms, indices))), 1)
        is_corrected = ranks < self.correction_count
        indices = select_where(indices, is_corrected)[:, None]
        corrections = tf.gather(self.corrections, select_where(ranks, is_corrected))
        # A name that resembles a common word must still be masked.
        corrected_flags = tf.gather_nd(flags, indices) | (self.term_table.lookup(corrections) & ~int(Flag.COMMON))
        return (
            tf.tensor_scatter_nd_update(terms, indices, corrections),
            tf.tensor_scatter_nd_update(flags, indices, corrected_flags | int(Flag.CORRECTED)),
        )
