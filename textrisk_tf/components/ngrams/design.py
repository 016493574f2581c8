"""Term counts and n-gram design matrices of a dataset."""

import numpy as np
from scipy import sparse

from textrisk_tf.components.ngrams.layer import NGrams
from textrisk_tf.dataset.training_data import Dataset
from textrisk_tf.text.term_counts import count_terms


def get_term_counts(dataset: Dataset, text: str, max_term_length: int) -> tuple[list[str], sparse.csr_array]:
    """Return the n-grams of the column `text` that satisfy `min_sources`, and their counts `[rows, terms]`, cached."""

    def compute_counts() -> tuple[list[str], sparse.csr_array]:
        words = dataset.features.get_indexed_words(text)
        return count_terms(words, dataset.splits.fit_indices, dataset.min_sources, max_term_length)

    return dataset.features.get_or_compute(("terms", text, max_term_length), compute_counts)


def compute_idf(counts: sparse.csr_array, row_indices: np.ndarray) -> np.ndarray:
    """Return each column's smoothed inverse document frequency in these rows, as in scikit-learn."""
    document_frequencies = np.bincount(counts[row_indices].indices, minlength=counts.shape[1])
    return np.log((1 + len(row_indices)) / (1 + document_frequencies)) + 1


def build_ngram_design(
    dataset: Dataset, max_term_length: int, tfidf: bool = False, paper: bool = False, name: str = "ngrams"
) -> tuple[NGrams, sparse.csr_array]:
    """Return an unfitted component and its design matrix, `[rows, terms]`.

    Args:
        dataset: The training data.
        max_term_length: The maximum number of words in a term.
        tfidf: Whether the values are unit-length TF-IDF, and not 1 + log(count).
        paper: Whether to use scikit-learn's tokenization and TF-IDF.
        name: The component's name.
    """
    schema = dataset.schema
    fit_indices = dataset.splits.fit_indices
    term_counts = [get_term_counts(dataset, text, max_term_length) for text in schema.texts]
    settings = {"targets": len(schema.targets), "paper": paper, "normalised": tfidf}
    component = NGrams(schema, [{"terms": terms} | settings for terms, _ in term_counts], name)
    for encoder, (_, counts) in zip(component.encoders, term_counts, strict=True):
        if tfidf:
            encoder.idf.assign(compute_idf(counts, fit_indices))
    return component, compute_term_matrix(dataset, component)


def compute_term_matrix(dataset: Dataset, component: NGrams) -> sparse.csr_array:
    """Return the values `[rows, terms]` of the terms of a `component` that `build_ngram_design` made for `dataset`."""
    matrices = []
    for text, encoder in zip(dataset.schema.texts, component.encoders, strict=True):
        max_term_length = 1 + max((term.count(" ") for term in encoder.get_vocabulary()), default=0)
        _, counts = get_term_counts(dataset, text, max_term_length)
        row_ids = np.repeat(np.arange(len(dataset), dtype="int32"), np.diff(counts.indptr))
        values = encoder.compute_tfidf(row_ids, counts.indices, counts.data, len(dataset)).numpy()
        matrices.append(sparse.csr_array((values, counts.indices, counts.indptr), counts.shape))
    return sparse.hstack(matrices, format="csr")
