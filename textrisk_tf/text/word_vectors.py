"""Pretrained word vectors from a spaCy pipeline or a GloVe file."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from textrisk_tf.errors import InputError

# Frozen vectors also apply to words that are not in the training data, so this many frequent words are included.
_FREQUENT_WORD_COUNT = 20_000


def load_vectors(source: str, words: Sequence[str], cased: bool) -> tuple[list[str], np.ndarray]:
    """Load the vectors of `words`, and of the most frequent words of `source`.

    Args:
        source: The path of a file in GloVe's text format, or the name of a spaCy pipeline.
        words: The training vocabulary. Words that `source` lacks are omitted.
        cased: Whether words are case-sensitive.

    Returns:
        The sorted vocabulary, and its vectors `[vocabulary, width]`.
    """
    requested_words = set(words)
    # A capitalized word falls back on its case-folded form.
    folded_words = {word.casefold() for word in requested_words}
    vectors: dict[str, np.ndarray] = {}
    entries = _iter_glove_entries(Path(source)) if Path(source).is_file() else _iter_spacy_entries(source)
    for rank, (word, vector) in enumerate(entries):
        key = word if cased else word.casefold()
        is_needed = rank < _FREQUENT_WORD_COUNT or key in requested_words or key in folded_words
        if is_needed and key.split() == [key] and (key not in vectors or key == word):
            vectors[key] = _parse_vector(vector, source, rank)
    missing_words = requested_words - vectors.keys()
    vectors |= {word: vectors[word.casefold()] for word in missing_words if word.casefold() in vectors}
    widths = {len(vector) for vector in vectors.values()}
    if len(widths) != 1 or not requested_words & vectors.keys():
        raise InputError(f"'{source}' must have vectors, all of one length, for some of the words in the texts.")
    vocabulary = sorted(vectors)
    return vocabulary, np.stack([vectors[word] for word in vocabulary])


def _parse_vector(vector: np.ndarray | str, source: str, rank: int) -> np.ndarray:
    try:
        return np.array(vector.split() if isinstance(vector, str) else vector, "float32")
    except ValueError as error:
        raise InputError(f"Entry {rank + 1} of '{source}' is not a word followed by numbers.") from error


def _iter_glove_entries(path: Path) -> Iterator[tuple[str, np.ndarray | str]]:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        width = 0
        for line in map(str.strip, file):
            # word2vec's and fastText's text files start with a line of two counts.
            if not line or (not width and line.replace(" ", "", 1).isdigit()):
                continue
            width = width or len(line.split()) - 1
            # A few GloVe entries have spaces in the word.
            word, *numbers = line.rsplit(None, width)
            yield word, " ".join(numbers)


def _iter_spacy_entries(name: str) -> Iterator[tuple[str, np.ndarray | str]]:
    import spacy

    try:
        vocab = spacy.load(name).vocab
    except OSError as error:
        raise InputError(
            f"'{name}' is neither a file of word vectors nor an installed spaCy pipeline. "
            f"To install a pipeline: python -m spacy download {name}"
        ) from error
    for key, row_index in sorted(vocab.vectors.key2row.items(), key=lambda entry: entry[1]):
        yield vocab.strings[key], vocab.vectors.data[row_index]
