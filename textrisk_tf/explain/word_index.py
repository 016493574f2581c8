"""Indexes of the words and phrases in raw texts, which allow deleting them independently of a model's tokenizer."""

import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache

import numpy as np
import pandas as pd
import regex
from scipy import sparse

from textrisk_tf.ops import strings
from textrisk_tf.ops.strings import UNSPACED_SCRIPTS, build_word_pattern

_CHARACTER = rf"[{UNSPACED_SCRIPTS}]\p{{M}}*"
_WORD = regex.compile(f"{_CHARACTER}|" + build_word_pattern(f"--[{UNSPACED_SCRIPTS}]").replace("'", "['’]"), regex.V1)
_SPACE_BETWEEN_CHARACTERS = regex.compile(f"(?<={_CHARACTER}) (?={_CHARACTER})")
_CHARACTER_RUN = regex.compile(f"{_CHARACTER}(?: {_CHARACTER})*")
PHRASE_SEPARATOR = regex.compile(r"\s*|\s?-\s?")
_MAX_PHRASE_WORDS = 3
# The limit for unspaced scripts, in which each character is indexed as a word.
_MAX_RUN_CHARACTERS = 6


@lru_cache(maxsize=200_000)
def normalize_word(word: str) -> str:
    """Apply NFKC normalization and case folding, and straighten apostrophes."""
    return unicodedata.normalize("NFKC", word).casefold().replace("’", "'")


def extract_words(text: str) -> list[str]:
    """Return the normalized words of `text`."""
    return [normalize_word(word) for word in _WORD.findall(text)]


def format_term(term: str) -> str:
    """Spell out a negation, and remove the spaces that indexing inserted between characters of an unspaced script."""
    return _SPACE_BETWEEN_CHARACTERS.sub("", strings.format_term(term))


class WordIndex:
    """The words of `texts` in flat arrays. Text `i` has the words from `row_splits[i]` up to `row_splits[i + 1]`."""

    def __init__(self, texts: Sequence[str] | np.ndarray) -> None:
        self.texts = texts
        spans = []
        words = []
        continues_phrase = []
        word_counts = []
        for text in texts:
            matches = list(_WORD.finditer(text))
            previous_end = None
            for match in matches:
                separator = text[previous_end : match.start()] if previous_end is not None else "."
                continues_phrase.append(separator == " " or PHRASE_SEPARATOR.fullmatch(separator) is not None)
                spans.append(match.span())
                words.append(normalize_word(match[0]))
                previous_end = match.end()
            word_counts.append(len(matches))
        self.ids, self.vocabulary = pd.factorize(np.array(words, object))
        self.spans = np.array(spans, int).reshape(-1, 2)
        # True if no punctuation separates a word from the previous one.
        self.continues_phrase = np.array(continues_phrase, bool)
        self.row_splits = np.r_[0, np.cumsum(word_counts)].astype(int)
        self.row_ids = np.repeat(np.arange(len(texts)), word_counts)

    def list_segments(self, row_index: int) -> tuple[list[str], np.ndarray]:
        """Return the strings that hold a text's letters and digits, and the flat word index of each, or -1."""
        word_indices = np.arange(*self.row_splits[row_index : row_index + 2])
        return self.vocabulary[self.ids[word_indices]].tolist(), word_indices

    def _get_deleted_spans(self, row_index: int, word_indices: Iterable[int]) -> list[tuple[int, int]]:
        return [(start, end) for start, end in self.spans[sorted(set(word_indices))].tolist()]

    def delete_words(self, row_index: int, word_indices: Iterable[int]) -> str:
        """Return the text at `row_index` without the words at the flat `word_indices` and the space before each."""
        text = self.texts[row_index]
        fragments = []
        previous_end = 0
        for start, end in self._get_deleted_spans(row_index, word_indices):
            fragments.append(text[previous_end:start].removesuffix(" "))
            previous_end = end
        fragments.append(text[previous_end:])
        return "".join(
            f" {fragment}" if index and fragment[0].isalnum() else fragment
            for index, fragment in enumerate(filter(None, fragments))
        )


class TermIndex:
    """The words and phrases that occur in at least `min_sources` sources and, if given, in `allowed_terms`.

    Attributes:
        names: The terms, with their words separated by spaces.
        lengths: The number of words in each term.
        is_unspaced: Whether each term is a run of characters of an unspaced script.
        starts: A sparse `[terms, words]` indicator of the first word of each occurrence.
        presence: A sparse `[rows, terms]` indicator of the texts that contain each term.
    """

    def __init__(
        self, words: WordIndex, source_ids: np.ndarray, min_sources: int, allowed_terms: set[str] | None = None
    ) -> None:
        self.words = words
        self.names, term_ids, starts = _find_common_terms(words, source_ids, min_sources)
        if allowed_terms is not None:
            is_allowed = np.array([name in allowed_terms for name in self.names], bool)
            self.names = [name for name in self.names if name in allowed_terms]
            occurrence_mask = is_allowed[term_ids]
            term_ids = (np.cumsum(is_allowed) - 1)[term_ids[occurrence_mask]]
            starts = starts[occurrence_mask]
        self.lengths = np.array([name.count(" ") + 1 for name in self.names], int)
        self.is_unspaced = np.array([bool(_CHARACTER_RUN.fullmatch(name)) for name in self.names], bool)
        self.starts = sparse.csr_array(
            (np.ones(len(term_ids)), (term_ids, starts)), shape=(len(self.names), len(words.ids))
        )
        counts = sparse.csc_array(
            (np.ones(len(term_ids)), (words.row_ids[starts], term_ids)), shape=(len(words.texts), len(self.names))
        )
        self.presence = counts.sign()

    def get_row_indices(self, term_id: int) -> np.ndarray:
        """Return the indices of the texts that contain a term."""
        return self.presence.indices[self.presence.indptr[term_id] : self.presence.indptr[term_id + 1]]

    def delete_term(self, term_id: int, row_index: int) -> str:
        """Return the text at `row_index` without any occurrence of a term."""
        starts = self.starts.indices[self.starts.indptr[term_id] : self.starts.indptr[term_id + 1]]
        first, last = np.searchsorted(starts, self.words.row_splits[row_index : row_index + 2])
        word_indices = starts[first:last, None] + np.arange(self.lengths[term_id])
        return self.words.delete_words(row_index, word_indices.ravel())

    def compute_overlaps(self, term_ids: np.ndarray) -> np.ndarray:
        """Return a matrix whose entry (i, j) is the share of term i's occurrences that share a word with term j."""
        occurrences = self.starts[term_ids].tocoo()
        occurrence_count = occurrences.nnz
        lengths = self.lengths[term_ids][occurrences.row]
        # One entry for each word of each occurrence.
        occurrence_ids = np.repeat(np.arange(occurrence_count), lengths)
        word_offsets = np.arange(len(occurrence_ids)) - (np.cumsum(lengths) - lengths)[occurrence_ids]
        word_indices = occurrences.col[occurrence_ids] + word_offsets
        occurrence_words = sparse.csr_array(
            (np.ones(len(occurrence_ids)), (occurrence_ids, word_indices)), (occurrence_count, len(self.words.ids))
        )
        term_occurrences = sparse.csr_array(
            (np.ones(occurrence_count), (occurrences.row, np.arange(occurrence_count))),
            (len(term_ids), occurrence_count),
        )
        overlaps_term = (occurrence_words @ (term_occurrences @ occurrence_words).T).sign()
        return (term_occurrences @ overlaps_term).toarray() / term_occurrences.sum(axis=1)[:, None]

    def sum_word_values(self, word_values: np.ndarray) -> np.ndarray:
        """Return, for each term, the sum of `word_values` over all words of all its occurrences."""
        padded_values = np.pad(word_values, (0, _MAX_RUN_CHARACTERS))
        totals = np.zeros(len(self.names))
        for offset in range(self.lengths.max(initial=0)):
            totals += (self.starts @ padded_values[offset : offset + len(word_values)]) * (self.lengths > offset)
        return totals


def _find_common_terms(
    words: WordIndex, source_ids: np.ndarray, min_sources: int
) -> tuple[list[str], np.ndarray, np.ndarray]:
    """Return the names of the common terms, and the term id and first word index of each occurrence.

    As in the Apriori algorithm, each iteration extends only the terms that are common by one word.
    """
    names: list[str] = []
    term_id_blocks = []
    start_blocks = []
    starts = np.arange(len(words.ids))
    keys = words.ids.astype("int64")
    is_character = np.array([bool(_CHARACTER_RUN.fullmatch(word)) for word in words.vocabulary], bool)
    is_character = np.r_[is_character[words.ids], False]
    continues_phrase = np.r_[words.continues_phrase, False]
    is_run = is_character[:-1]
    for length in range(1, _MAX_RUN_CHARACTERS + 1):
        codes = pd.factorize(keys)[0]
        code_sources = pd.DataFrame({"code": codes, "source": source_ids[words.row_ids[starts]]}).drop_duplicates()
        is_common = (np.bincount(code_sources["code"]) >= min_sources)[codes]
        starts = starts[is_common]
        codes = pd.factorize(codes[is_common])[0]
        term_id_blocks.append(codes + len(names))
        start_blocks.append(starts)
        first_starts = starts[np.unique(codes, return_index=True)[1]]
        names += [" ".join(words.vocabulary[words.ids[start : start + length]]) for start in first_starts]
        is_run = is_run[is_common] & is_character[starts + length]
        can_extend = continues_phrase[starts + length] & (is_run | (length < _MAX_PHRASE_WORDS))
        starts = starts[can_extend]
        is_run = is_run[can_extend]
        keys = codes[can_extend] * len(words.vocabulary) + words.ids[starts + length]
    return names, np.concatenate(term_id_blocks), np.concatenate(start_blocks)
