"""Identification of the rows that share a source, such as a policy or a duplicated text.

The privacy threshold counts distinct sources, and the cross-validation splits keep each source in one fold.
"""

from collections.abc import Iterable
from functools import cache

import numpy as np
import pandas as pd

from textrisk_tf.schema.date_parser import MONTH_NUMBERS
from textrisk_tf.schema.level_matching import get_exact_keys
from textrisk_tf.schema.name_detection import (
    find_words,
    has_full_name,
    has_unknown_word,
    select_dictionary,
)

MIN_SOURCES = 5
_MAX_SHORT_TEXT_LENGTH = 100
# A preset text is an option of a drop-down list: short, and shared by unrelated claims.
_MIN_SOURCES_PER_PRESET_TEXT = 20
_MAX_PRESET_TEXTS = 200
_MIN_PRESET_ROW_SHARE = 0.2
# In a closed list, the options make up nearly all non-empty rows.
_MIN_CLOSED_LIST_SHARE = 0.9
_LANGUAGE_SAMPLE_SIZE = 500
# The words that a date or an e-mail client adds to a copy of a note.
_IGNORED_WORDS = frozenset(MONTH_NUMBERS).union(
    "monday tuesday wednesday thursday friday saturday sunday mon tue wed thu fri sat sun".split(),
    "am pm on at re fw fwd wrote".split(),
)


def encode_groups(labels: np.ndarray) -> np.ndarray:
    """Return an integer id for each row's group, or -1 for a blank label."""
    keys = get_exact_keys(labels)
    return np.where(keys == "", -1, pd.factorize(keys)[0])


def hash_texts(texts: Iterable[str]) -> np.ndarray:
    """Return a hash of each text that ignores letter case and spacing."""
    return pd.util.hash_array(np.array([" ".join(text.casefold().split()) for text in texts], object))


def encode_duplicates(texts: np.ndarray, hashes: np.ndarray, group_ids: np.ndarray) -> np.ndarray:
    """Return an id that the rows with equal texts share, or -1 for an empty text or a drop-down option."""
    text_ids, unique_hashes = pd.factorize(hashes)
    is_empty = unique_hashes == hash_texts([""])[0]
    pairs = pd.DataFrame({"text_id": text_ids, "source_id": encode_sources(group_ids)}).drop_duplicates()
    source_counts = np.bincount(pairs["text_id"])
    is_preset = (source_counts >= _MIN_SOURCES_PER_PRESET_TEXT) & ~is_empty
    first_indices = np.unique(text_ids, return_index=True)[1]
    is_preset[is_preset] = [len(text.strip()) <= _MAX_SHORT_TEXT_LENGTH for text in texts[first_indices[is_preset]]]
    # Without groups, a frequent text may be one claimant's, unless the column as a whole resembles a drop-down list.
    is_drop_down = 2 <= is_preset.sum() <= _MAX_PRESET_TEXTS and is_preset[text_ids].mean() >= _MIN_PRESET_ROW_SHARE
    is_preset &= is_drop_down or (group_ids >= 0).all()
    return np.where((is_empty | is_preset)[text_ids], -1, text_ids)


def link_duplicates(
    text_columns: list[np.ndarray], hash_columns: list[np.ndarray], group_ids: np.ndarray
) -> list[np.ndarray]:
    """Return labelings that link the rows whose texts are all equal, or that share a long text. -1 links nothing.

    A shared short text alone is no link, since such links would connect most rows.
    """
    duplicate_columns = [
        encode_duplicates(texts, hashes, group_ids) for texts, hashes in zip(text_columns, hash_columns, strict=True)
    ]
    if len(duplicate_columns) < 2:
        return duplicate_columns
    combination_ids = np.unique(np.column_stack(hash_columns), axis=0, return_inverse=True)[1].ravel()
    labelings = [np.where(np.max(duplicate_columns, axis=0) >= 0, combination_ids, -1)]
    for texts, duplicate_ids in zip(text_columns, duplicate_columns, strict=True):
        is_long = np.fromiter(map(len, texts), int) > _MAX_SHORT_TEXT_LENGTH
        labelings.append(np.where(is_long, duplicate_ids, -1))
    return labelings


def encode_sources(group_ids: np.ndarray, duplicate_ids: np.ndarray | None = None) -> np.ndarray:
    """Return each row's source id, from 0. The source is its group, or else its text, or else the row itself."""
    row_count = len(group_ids)
    ungrouped_ids = np.arange(row_count)
    if duplicate_ids is not None:
        ungrouped_ids = np.where(duplicate_ids >= 0, row_count + duplicate_ids, ungrouped_ids)
    return pd.factorize(np.where(group_ids >= 0, -1 - group_ids, ungrouped_ids))[0]


def encode_text_sources(
    texts: np.ndarray, group_ids: np.ndarray | None = None, hashes: np.ndarray | None = None
) -> np.ndarray:
    """Return each text's source id, counting duplicates outside any group as one source.

    Texts with the same words are one source too if they may contain a name, even if they resemble drop-down options.
    `hashes` is the result of `hash_texts`, if it is already computed.
    """
    if group_ids is None:
        group_ids = np.full(len(texts), -1)
    if hashes is None:
        hashes = hash_texts(texts)
    source_ids = encode_sources(group_ids, encode_duplicates(texts, hashes, group_ids))
    is_ungrouped = group_ids < 0
    if is_ungrouped.any():
        source_ids[is_ungrouped] = _merge_personal_notes(
            np.asarray(texts, object)[is_ungrouped], hashes[is_ungrouped], source_ids[is_ungrouped]
        )
    return pd.factorize(source_ids)[0]


def _merge_personal_notes(texts: np.ndarray, hashes: np.ndarray, source_ids: np.ndarray) -> np.ndarray:
    """Return `source_ids` with one id for all variants of a note that may contain a name.

    Variants have the same set of words, so they differ only in numbers, dates, punctuation, order or repetition.
    """
    text_ids = pd.factorize(hashes)[0]
    unique_texts = texts[np.unique(text_ids, return_index=True)[1]]
    # No word spans a space, so the slow patterns need to see each distinct chunk only once.
    find_chunk_words = cache(find_words)
    word_sets = (frozenset().union(*map(find_chunk_words, set(text.split()))) for text in unique_texts)
    word_set_hashes = np.array([hash(words - _IGNORED_WORDS) for words in word_sets])
    note_ids = pd.factorize(word_set_hashes[text_ids])[0]
    first_indices = np.unique(note_ids, return_index=True)[1]
    has_words = word_set_hashes[text_ids[first_indices]] != hash(frozenset())
    is_personal = has_words & (pd.Series(source_ids).groupby(note_ids).nunique().to_numpy() > 1)
    if not is_personal.any():
        return source_ids

    row_counts = np.bincount(note_ids)[has_words]
    option_row_count = row_counts[row_counts >= _MIN_SOURCES_PER_PRESET_TEXT].sum()
    is_closed_list = option_row_count >= _MIN_CLOSED_LIST_SHARE * row_counts.sum()
    dictionary = select_dictionary(texts[first_indices[:: len(first_indices) // _LANGUAGE_SAMPLE_SIZE + 1]])

    def may_contain_name(text: str) -> bool:
        words = [word for word in find_words(text) if word not in _IGNORED_WORDS]
        # A closed list's compounds, or its whole language, may be missing from the dictionaries.
        allows_unknown_words = is_closed_list and (len(words) == 1 or not dictionary)
        if not allows_unknown_words and has_unknown_word(words, dictionary):
            return True
        return has_full_name(find_words(text), dictionary)

    is_personal[is_personal] = [may_contain_name(text) for text in texts[first_indices[is_personal]]]
    return np.where(is_personal[note_ids], source_ids[first_indices][note_ids], source_ids)
