"""Vocabulary learning.

Claim notes contain names and health details, so a term is kept only if it occurs in enough distinct sources.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from scipy import sparse

from textrisk_tf.batching import make_text_batches, map_in_threads, to_flat_array
from textrisk_tf.layers.batch import Sentences, TokenizerConfig
from textrisk_tf.layers.word_embedding import get_digit_shape
from textrisk_tf.ops.ngrams import Words
from textrisk_tf.ops.ragged import get_row_ids, merge_sentences
from textrisk_tf.ops.strings import fold_case
from textrisk_tf.schema.frames import require_text_sequence
from textrisk_tf.schema.grouping import MIN_SOURCES, encode_text_sources

BATCH_BYTES = 1_000_000


def build_count_matrix(row_ids: np.ndarray, column_ids: np.ndarray, shape: tuple[int, int]) -> sparse.csr_array:
    """Return the float32 matrix that counts each pair of `row_ids` and `column_ids`."""
    coordinates = (row_ids.astype("int32"), column_ids.astype("int32"))
    return sparse.csr_array((np.ones(len(row_ids), "float32"), coordinates), shape)


class IndexedBatch(NamedTuple):
    """The words of consecutive rows, in order.

    Attributes:
        token_ids: `[words]`, each word's index in `IndexedWords.unique_tokens`.
        row_ids: `[words]`, each word's row within the batch.
        row_count: The number of rows, including those without words.
    """

    token_ids: np.ndarray
    row_ids: np.ndarray
    row_count: int


class IndexedWords:
    """The words of a corpus, as indices into one list of `unique_tokens`.

    Args:
        batches: The words and the row count of each batch of rows.
        sources: The group id of each row.
    """

    def __init__(self, batches: Iterable[tuple[Words, int]], sources: np.ndarray) -> None:
        self.sources = np.unique(sources, return_inverse=True)[1]
        self.batches: list[IndexedBatch] = []
        vocabulary: dict[bytes, int] = {}
        for words, row_count in batches:
            tokens = words.unique_tokens.numpy()
            corpus_ids = np.array([vocabulary.setdefault(token, len(vocabulary)) for token in tokens], "int32")
            row_ids = words.row_ids.numpy().astype("int32")
            self.batches.append(IndexedBatch(corpus_ids[words.token_ids.numpy()], row_ids, row_count))
        self.unique_tokens = [token.decode() for token in vocabulary]

    @classmethod
    def from_texts(
        cls, texts: Any, sources: np.ndarray | None, split_words: Callable[[tf.Tensor], Words]
    ) -> "IndexedWords":
        """Tokenize raw `texts` with `split_words`. If `sources` is None, each distinct text is a group."""
        require_text_sequence(texts)
        strings = to_flat_array(texts, "string")

        def iter_batches() -> Iterator[tuple[Words, int]]:
            for row_slice in make_text_batches(strings, BATCH_BYTES):
                yield split_words(tf.constant(strings[row_slice], tf.string)), row_slice.stop - row_slice.start

        return cls(iter_batches(), encode_text_sources(strings) if sources is None else sources)

    def count_tokens(self) -> sparse.csr_array:
        """Return the counts `[rows, unique_tokens]`."""

        def count_batch(batch: IndexedBatch) -> sparse.csr_array:
            return build_count_matrix(batch.row_ids, batch.token_ids, (batch.row_count, len(self.unique_tokens)))

        return sparse.vstack(list(map_in_threads(count_batch, self.batches)), "csr")

    def find_common_columns(self, counts: sparse.csr_array, row_indices: np.ndarray, min_sources: int) -> np.ndarray:
        """Return the indices of the columns of `counts` that occur in at least `min_sources` sources of these rows."""
        membership = build_count_matrix(self.sources[row_indices], row_indices, (len(self.sources), counts.shape[0]))
        counts_by_source = membership @ counts
        return np.flatnonzero(np.bincount(counts_by_source.indices) >= min_sources)


def to_words(sentences: Sentences, cased: bool) -> Words:
    """Convert `sentences` to `Words` that include the punctuation."""
    token_ids, unique_tokens = sentences
    row_ids = get_row_ids(merge_sentences(token_ids).row_splits)
    return Words(
        unique_tokens=unique_tokens if cased else fold_case(unique_tokens),
        token_ids=token_ids.flat_values,
        row_ids=row_ids,
        token_positions=tf.range(tf.size(row_ids)),
    )


def select_common_tokens(words: IndexedWords, train_indices: np.ndarray, min_sources: int) -> list[str]:
    """Return the sorted tokens and digit shapes that occur in at least `min_sources` sources of `train_indices`."""
    tokens = tf.constant(words.unique_tokens, tf.string)
    tokens_and_shapes = tf.stack([tokens, get_digit_shape(tokens)]).numpy()
    entries, entry_ids = np.unique(tokens_and_shapes.ravel(), return_inverse=True)
    token_ids = np.indices(tokens_and_shapes.shape)[1].ravel()
    entry_counts = words.count_tokens() @ build_count_matrix(token_ids, entry_ids, (len(tokens), len(entries)))
    common_entries = entries[words.find_common_columns(entry_counts, train_indices, min_sources)]
    return [entry.decode() for entry in common_entries if entry]


def learn_vocabulary(
    texts: Sequence[str] | np.ndarray,
    sources: np.ndarray | None = None,
    min_sources: int = MIN_SOURCES,
    cased: bool = False,
    segmented: bool = False,
) -> list[str]:
    """Learn the vocabulary for a HAN.

    Args:
        texts: The training texts.
        sources: The group id of each text; by default each distinct text is a group.
        min_sources: The number of groups in which a term must occur. This excludes names and rare details.
        cased: Whether words are case-sensitive.
        segmented: Whether the texts come from `segment_with_spacy`.

    Returns:
        A sorted list of words, and of the shapes that words with digits share, such as " v0" for V1 and V2.
    """
    tokenizer = TokenizerConfig(segmented)
    words = IndexedWords.from_texts(texts, sources, lambda text: to_words(tokenizer.tokenize(text).sentences, cased))
    return select_common_tokens(words, np.arange(len(texts)), min_sources)
