"""Selection and counting of a model's n-grams, with a single tokenization of the texts."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf
from scipy import sparse

from textrisk_tf.batching import map_in_threads
from textrisk_tf.ops.ngrams import compute_ngram_keys, split_words
from textrisk_tf.schema.grouping import MIN_SOURCES
from textrisk_tf.text.vocabulary import IndexedBatch, IndexedWords, build_count_matrix


def count_terms(
    words: IndexedWords, train_indices: np.ndarray, min_sources: int, max_term_length: int
) -> tuple[list[str], sparse.csr_array]:
    """Select the n-grams that occur in at least `min_sources` sources of the rows `train_indices`.

    Returns:
        The sorted terms, and their float64 counts in all rows, `[rows, terms]`.
    """
    common_token_ids = words.find_common_columns(words.count_tokens(), train_indices, min_sources)
    base = len(common_token_ids) + 1
    word_ids = np.zeros(len(words.unique_tokens), np.int64)
    word_ids[common_token_ids] = np.arange(1, base)

    keys, counts = _count_ngrams(words.batches, word_ids, base, max_term_length)
    column_indices = words.find_common_columns(counts, train_indices, min_sources)

    # Decode each key's digits, most significant first. A shorter n-gram has leading zeros, which decode to "".
    words_by_id = np.array(["", *(words.unique_tokens[token_id] for token_id in common_token_ids)], object)
    words_by_position = [
        words_by_id[keys[column_indices] // base**exponent % base] for exponent in reversed(range(max_term_length))
    ]
    terms = [" ".join(term_words).lstrip(" ") for term_words in zip(*words_by_position, strict=True)]
    order = sorted(range(len(terms)), key=terms.__getitem__)
    return [terms[index] for index in order], counts[:, column_indices[order]].astype("float64")


def _count_ngrams(
    batches: list[IndexedBatch], word_ids: np.ndarray, base: int, max_term_length: int
) -> tuple[np.ndarray, sparse.csr_array]:
    """Return the sorted keys of all n-grams of words with a nonzero id, and their counts `[rows, keys]`."""

    def count_batch(batch: IndexedBatch) -> tuple[np.ndarray, sparse.csr_array]:
        keys, word_starts = compute_ngram_keys(
            tf.constant(word_ids[batch.token_ids]), tf.constant(batch.row_ids), base, max_term_length
        )
        unique_keys, column_ids = tf.unique(keys)
        shape = (batch.row_count, len(unique_keys))
        return unique_keys.numpy(), build_count_matrix(batch.row_ids[word_starts], column_ids.numpy(), shape)

    batch_keys, batch_counts = zip(*map_in_threads(count_batch, batches), strict=True)
    keys, inverse_indices = np.unique(np.concatenate(batch_keys), return_inverse=True)
    # For each batch, the map from its own column indices to those of `keys`.
    column_maps = np.split(inverse_indices.astype("int32"), np.cumsum(list(map(len, batch_keys)))[:-1])
    blocks = [
        sparse.csr_array((counts.data, column_map[counts.indices], counts.indptr), (counts.shape[0], len(keys)))
        for counts, column_map in zip(batch_counts, column_maps, strict=True)
    ]
    return keys, sparse.vstack(blocks, "csr")


def learn_terms(
    texts: Sequence[str] | np.ndarray,
    sources: np.ndarray | None = None,
    min_sources: int = MIN_SOURCES,
    longest: int = 2,
    paper: bool = False,
) -> list[str]:
    """Learn the vocabulary of words and phrases for a GLM.

    Args:
        texts: The training texts.
        sources: The group id of each text; by default each distinct text is a group.
        min_sources: The number of groups in which a term must occur. This excludes names and rare details.
        longest: The maximum number of words in a term.
        paper: Whether words are split as by scikit-learn, as in the HAN paper's GLM.

    Returns:
        A sorted list of terms, with spaces between their words.
    """
    words = IndexedWords.from_texts(texts, sources, lambda text: split_words(text, paper))
    return count_terms(words, np.arange(len(texts)), min_sources, longest)[0]
