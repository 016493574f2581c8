"""The index of the words that a text pipeline reads, located in the cleaned texts."""

import re
from collections.abc import Iterable
from itertools import pairwise

import numpy as np
import pandas as pd
import tensorflow as tf

from textrisk_tf.batching import make_text_batches
from textrisk_tf.explain.word_index import PHRASE_SEPARATOR, WordIndex
from textrisk_tf.layers.base import TextEncoder
from textrisk_tf.ops.strings import NEGATION_LABEL, NEGATION_PREFIX
from textrisk_tf.text.pipeline import TextPipeline
from textrisk_tf.text.pipeline.token_stream import Flag, has_flag
from textrisk_tf.text.pipeline.word_lists import TITLES

_TITLE = re.compile(rf"\b(?:{'|'.join(TITLES.split())})\.?(?=\s)", re.IGNORECASE)
_PLACEHOLDER_NAME = "Xqz"


class PipelineWordIndex(WordIndex):
    """A `WordIndex` whose `texts` are the cleaned ones, and whose `vocabulary` has the pipeline's terms."""

    def __init__(self, pipeline: TextPipeline, texts: np.ndarray) -> None:
        self.texts, tokens = _locate_tokens(pipeline, texts)
        self._masks_names = pipeline.pipeline_config.mask_personal_data
        flags = tokens["flags"]
        is_word = (flags & int(Flag.WORD)) > 0
        # A number in several words has its term on the first of them.
        tokens["end"] = tokens["end"].groupby((tokens["term"] != "").cumsum()).transform("max")
        # A colon may separate a cue from the word that it negates, as in "Injuries: none".
        ends_clause = ((flags & int(Flag.CLAUSE_END | Flag.LINE_BREAK)) > 0) & ((flags & int(Flag.COLON)) == 0)
        tokens["clause"] = (ends_clause | (tokens["row"].diff() != 0)).cumsum()

        words = tokens[is_word]
        self.ids, self.vocabulary = pd.factorize(words["term"].to_numpy(object))
        self.spans = words[["start", "end"]].to_numpy(int)
        self.row_ids = words["row"].to_numpy(int)
        self.row_splits = np.searchsorted(self.row_ids, np.arange(len(texts) + 1))
        is_negated = np.array([term.startswith(NEGATION_PREFIX) for term in self.vocabulary], bool)[self.ids]
        self.continues_phrase = self._flag_adjacent_words()
        if pipeline.pipeline_config.mark_negation:
            # A phrase's label has one meaning only if its "no" comes first and is a negation, unlike in "no-fault".
            is_bare_label = (self.vocabulary == NEGATION_LABEL.strip())[self.ids]
            self.continues_phrase[1:] &= ~is_bare_label[:-1] & (is_negated[:-1] | ~is_negated[1:])

        self._negated_clause_ids = np.where(is_negated, words["clause"], -1)
        self._cue_spans: dict[int, list[tuple[int, int]]] = {}
        cues = tokens[tokens["term"] == NEGATION_PREFIX]
        for clause_id, start, end in zip(cues["clause"], cues["start"], cues["end"], strict=True):
            self._cue_spans.setdefault(clause_id, []).append((start, end))

    def _flag_adjacent_words(self) -> np.ndarray:
        """Return whether only a space or a hyphen separates each word from the previous one."""
        is_adjacent = np.diff(self.row_ids, prepend=-1) == 0
        gaps = zip(self.row_ids[1:].tolist(), self.spans[:-1, 1].tolist(), self.spans[1:, 0].tolist(), strict=True)
        is_adjacent[1:] &= np.array(
            [
                PHRASE_SEPARATOR.fullmatch(self.texts[row_index][start:end]) is not None
                for row_index, start, end in gaps
            ],
            bool,
        )
        return is_adjacent

    def list_segments(self, row_index: int) -> tuple[list[str], np.ndarray]:
        """Return a text's words as written and the gaps around them, which may hold a cue or an elided article."""
        start, stop = self.row_splits[row_index : row_index + 2]
        text = self.texts[row_index]
        bounds = [0, *self.spans[start:stop].ravel().tolist(), len(text)]
        word_indices = np.full(len(bounds) - 1, -1)
        word_indices[1::2] = np.arange(start, stop)
        return [text[first:last] for first, last in pairwise(bounds)], word_indices

    def delete_words(self, row_index: int, word_indices: Iterable[int]) -> str:
        """Return a text that the pipeline reads as the one at `row_index` without the words at `word_indices`."""
        text = super().delete_words(row_index, word_indices)
        # A cleaned text has titles without names, so the pipeline would mask the next word: "MR CRASHED".
        return _TITLE.sub(rf"\g<0> {_PLACEHOLDER_NAME}", text) if self._masks_names else text

    def _get_deleted_spans(self, row_index: int, word_indices: Iterable[int]) -> list[tuple[int, int]]:
        """Include each cue that has nothing left to negate, which would otherwise be read as a word."""
        start, stop = self.row_splits[row_index : row_index + 2]
        deleted_indices = np.fromiter(word_indices, int)
        remaining_clause_ids = np.delete(self._negated_clause_ids[start:stop], deleted_indices - start)
        emptied_clause_ids = set(self._negated_clause_ids[deleted_indices].tolist()) - set(
            remaining_clause_ids.tolist()
        )
        cue_spans = [span for clause_id in emptied_clause_ids for span in self._cue_spans.get(clause_id, [])]
        return sorted(super()._get_deleted_spans(row_index, deleted_indices) + cue_spans)


def _locate_tokens(pipeline: TextPipeline, texts: np.ndarray) -> tuple[np.ndarray, pd.DataFrame]:
    """Return the cleaned texts, and each token's `row`, `term`, `flags`, and `start` and `end` in its cleaned text."""
    cleaned_texts: list[str] = []
    tables = []
    for row_slice in make_text_batches(texts, TextEncoder.batch_bytes):
        output = pipeline.tokenize(tf.constant(texts[row_slice], tf.string))
        stream = output.stream
        ids = stream.ids.numpy()
        row_ids = stream.row_ids.numpy() + len(cleaned_texts)
        cleaned_texts += _decode(output.join_texts()).tolist()
        written_tokens = _decode(tf.where(has_flag(stream.flags, Flag.LAYOUT), "", stream.unique_tokens))[ids]
        spans = []
        previous_row_index = end = -1
        for row_index, token in zip(row_ids.tolist(), written_tokens, strict=True):
            start = cleaned_texts[row_index].index(token, end if row_index == previous_row_index else 0)
            end = start + len(token)
            previous_row_index = row_index
            spans.append((start, end))
        terms = pd.Series(_decode(stream.terms)[ids], dtype=object)
        table = pd.DataFrame(np.array(spans, int).reshape(-1, 2), columns=["start", "end"])
        tables.append(table.assign(row=row_ids, term=terms, flags=stream.flags.numpy()[ids]))
    return np.array(cleaned_texts, object), pd.concat(tables, ignore_index=True)


def _decode(strings: tf.Tensor) -> np.ndarray:
    return np.array([string.decode() for string in strings.numpy()], object)
