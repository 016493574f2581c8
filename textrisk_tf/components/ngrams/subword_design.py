"""The subwords' columns of a design matrix, and the way from their coefficients to a layer's."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf
from scipy import sparse

from textrisk_tf.components.ngrams.design import compute_idf, get_term_counts
from textrisk_tf.components.ngrams.subwords import compute_unknown_word_scales, split_subwords
from textrisk_tf.dataset.training_data import Dataset
from textrisk_tf.ensemble.hyperparameters import RIDGE
from textrisk_tf.layers import TfidfEncoder
from textrisk_tf.text.vocabulary import build_count_matrix


class SubwordDesign(NamedTuple):
    """The subword features of one text column.

    Attributes:
        subwords: Those that satisfy the privacy rule and occur in no excluded word.
        matrix: Their values, `[rows, subwords]`, summed over known and unknown words.
        term_weights: `[terms, subwords]`, which turns fitted coefficients into additions to the known words' own.
        scales: `[subwords]`, which turns fitted coefficients into those for unknown words.
    """

    subwords: list[str]
    matrix: sparse.csr_array
    term_weights: sparse.csr_array
    scales: np.ndarray


def build_subword_design(
    dataset: Dataset, text: str, max_term_length: int, encoder: TfidfEncoder, term_matrix: sparse.csr_array
) -> SubwordDesign:
    """Return the subword features that go with the `encoder` of the column `text` and its `term_matrix`."""
    terms, term_counts = get_term_counts(dataset, text, max_term_length)
    words = dataset.features.get_indexed_words(text)
    word_counts = dataset.features.get_or_compute(("word counts", text), words.count_tokens)
    subwords, word_subwords, subword_idf = dataset.features.get_or_compute(
        ("subwords", text), lambda: _select_subwords(dataset, text, word_counts)
    )
    scales = RIDGE.subword_scale * (subword_idf if encoder.normalised else np.ones(len(subwords)))
    word_weights = word_subwords @ sparse.diags_array(scales)

    term_indices = dict(zip(terms, range(len(terms)), strict=True))
    word_term_indices = np.array([term_indices.get(word, -1) for word in words.unique_tokens], int)
    is_known = word_term_indices >= 0
    term_words = build_count_matrix(word_term_indices[is_known], np.flatnonzero(is_known), (len(terms), len(is_known)))
    term_weights = sparse.diags_array(1 / encoder.idf.numpy()) @ term_words @ word_weights

    unknown_counts = word_counts[:, ~is_known].astype("float64")
    unknown_counts.data = 1 + np.log(unknown_counts.data)
    entries = term_counts.tocoo()
    row_scales = compute_unknown_word_scales(encoder, entries.row, entries.col, entries.data, len(dataset))
    unknown_matrix = sparse.diags_array(row_scales.numpy()) @ unknown_counts @ word_weights[~is_known]
    return SubwordDesign(subwords, (term_matrix @ term_weights + unknown_matrix).tocsr(), term_weights, scales)


def _select_subwords(
    dataset: Dataset, text: str, word_counts: sparse.csr_array
) -> tuple[list[str], sparse.csr_array, np.ndarray]:
    """Return the admissible subwords in sorted order, their counts `[unique words, subwords]`, and their IDF."""
    words = dataset.features.get_indexed_words(text)
    found = split_subwords(tf.constant(words.unique_tokens, tf.string))
    candidates, candidate_indices = np.unique(found.values.numpy(), return_inverse=True)
    shape = len(words.unique_tokens), len(candidates)
    word_subwords = build_count_matrix(found.value_rowids().numpy(), candidate_indices, shape)
    row_counts = word_counts @ word_subwords
    selected = words.find_common_columns(row_counts, dataset.splits.fit_indices, dataset.min_sources)

    excluded_subwords = set(split_subwords(tf.constant(dataset.tokenizer.excluded_terms, tf.string)).values.numpy())
    selected = selected[[candidates[index] not in excluded_subwords for index in selected]]
    idf = compute_idf(row_counts[:, selected], dataset.splits.fit_indices)
    return [subword.decode() for subword in candidates[selected]], word_subwords[:, selected], idf
