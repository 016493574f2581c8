"""Learning a pipeline's vocabulary and language from the training texts."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache

import numpy as np
import tensorflow as tf

from textrisk_tf.batching import make_text_batches, map_in_threads
from textrisk_tf.ops.ngrams import Words
from textrisk_tf.schema.name_detection import load_dictionary, load_names
from textrisk_tf.text.pipeline.layer import PipelineConfig, TextPipeline
from textrisk_tf.text.pipeline.lexicon import pack_term_hashes
from textrisk_tf.text.pipeline.normalization import fold_tokens
from textrisk_tf.text.pipeline.processed_texts import get_words
from textrisk_tf.text.pipeline.token_stream import Flag, has_flag, select_where
from textrisk_tf.text.pipeline.typo_correction import build_index, compute_query_keys, is_correctable
from textrisk_tf.text.pipeline.word_lists import FUNCTION_WORDS
from textrisk_tf.text.vocabulary import BATCH_BYTES, IndexedWords, build_count_matrix

# Rarer entries of a dictionary are less likely in a claim note than a typing error is.
_DICTIONARY_SIZE = 50_000
# A longer word that is one edit from another is nearly always a form of it, as "fractured" is of "fracture".
_MAX_CONFUSABLE_LETTERS = 8
_TITLE_CASE_PREFIX = "^"


def adapt_pipeline(
    config: PipelineConfig, text_columns: Sequence[tuple[np.ndarray, np.ndarray]], min_sources: int
) -> TextPipeline:
    """Return a pipeline that knows the words of the training texts.

    Args:
        config: The options. The fields that a pipeline learns are overwritten.
        text_columns: For each column, its texts and each text's source id.
        min_sources: The number of sources of one column in which a word must occur to be stored.
    """
    config = replace(config, given_name_hashes=_load_given_name_hashes() if config.mask_personal_data else "")
    # Without a vocabulary every candidate for a name is masked, so no masked word can enter the vocabulary.
    pipeline = TextPipeline(replace(config, mark_negation=False))
    word_counts = Counter[str]()
    common_words = set[str]()
    for texts, source_ids in text_columns:
        column_counts, column_common_words = _count_words(pipeline, texts, source_ids, min_sources)
        word_counts.update(column_counts)
        common_words |= column_common_words

    vocabulary = sorted(word_counts, key=lambda word: (-word_counts[word], word))
    language = _detect_language(word_counts)
    if language == "de":
        # German capitalizes every noun.
        common_words = set(vocabulary)
    config = replace(
        config,
        language=language,
        vocabulary="\n".join(vocabulary),
        proper_words="\n".join(word for word in vocabulary if word not in common_words),
        real_word_hashes=pack_term_hashes(_find_confusable_words([*vocabulary, *pipeline.excluded_terms], language)),
    )
    return TextPipeline(config)


def _count_words(
    pipeline: TextPipeline, texts: np.ndarray, source_ids: np.ndarray, min_sources: int
) -> tuple[dict[str, int], set[str]]:
    """Return the counts of the words that enough sources have, and those that they have in other than title case."""

    def read_cased_words(row_slice: slice) -> tuple[Words, int]:
        stream = pipeline.tokenize(tf.constant(texts[row_slice], tf.string)).stream
        prefixes = tf.where(has_flag(stream.flags, Flag.TITLE_CASE), _TITLE_CASE_PREFIX, "")
        return get_words(stream._replace(terms=prefixes + stream.terms)), int(stream.row_count)

    cased_words = IndexedWords(map_in_threads(read_cased_words, make_text_batches(texts, BATCH_BYTES)), source_ids)
    cased_counts = cased_words.count_tokens()
    words, word_ids = np.unique(
        np.array([word.removeprefix(_TITLE_CASE_PREFIX) for word in cased_words.unique_tokens], object),
        return_inverse=True,
    )
    counts = cased_counts @ build_count_matrix(np.arange(len(word_ids)), word_ids, (len(word_ids), len(words)))
    row_indices = np.arange(len(texts))
    known_ids = cased_words.find_common_columns(counts, row_indices, min_sources)
    common_ids = cased_words.find_common_columns(cased_counts, row_indices, min_sources)
    known_counts = dict(zip(words[known_ids], counts.sum(axis=0)[known_ids].astype(int), strict=True))
    return known_counts, {cased_words.unique_tokens[index] for index in common_ids}


def _detect_language(word_counts: Counter[str]) -> str:
    """Return the language whose function words are most frequent, or English if none occur."""
    return max(FUNCTION_WORDS, key=lambda code: sum(word_counts[word] for word in FUNCTION_WORDS[code].split()))


def _fold_words(words: Iterable[str]) -> tf.Tensor:
    return fold_tokens(tf.constant(sorted(set(words)), tf.string))


def _select_correctable(words: tf.Tensor) -> tf.Tensor:
    return select_where(words, is_correctable(words))


@cache
def _load_given_name_hashes() -> str:
    return pack_term_hashes(_fold_words(load_names("first_names")).numpy())


@cache
def _index_dictionary(language: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return a language's common words, all their query keys in ascending order, and each key's word index."""
    frequent_words = load_dictionary(language).most_common(_DICTIONARY_SIZE)
    words = _select_correctable(_fold_words(word for word, _ in frequent_words if len(word) <= _MAX_CONFUSABLE_LETTERS))
    keys = compute_query_keys(words).numpy()
    word_indices, key_indices = np.nonzero(keys)
    order = np.argsort(keys[word_indices, key_indices])
    return words.numpy(), keys[word_indices, key_indices][order], word_indices[order]


def _find_confusable_words(vocabulary: Sequence[str], language: str) -> set[bytes]:
    """Return the dictionary words that are one edit away from the vocabulary, such as "floor" for "flood"."""
    words, sorted_keys, word_indices = _index_dictionary(language)
    known_keys = build_index(_select_correctable(tf.constant(vocabulary, tf.string)))[0]
    starts, ends = (np.searchsorted(sorted_keys, known_keys, side) for side in ("left", "right"))
    return {
        word
        for start, end in zip(starts[ends > starts], ends[ends > starts], strict=True)
        for word in words[word_indices[start:end]]
    }
