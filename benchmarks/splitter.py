"""How well the in-graph splitter agrees with spaCy on the NMVCCS test reports."""

from itertools import accumulate

import pandas as pd
import tensorflow as tf

from benchmarks.common import TASKS, print_table
from textrisk_tf import segment_with_spacy
from textrisk_tf.layers import Segmenter
from textrisk_tf.ops.strings import normalize_unicode


def find_boundaries(texts: list[str], segmented: bool) -> dict[str, set[tuple[int, int]]]:
    """Return the sentence and word boundaries as `(text_index, byte_offset)`, with offsets that exclude spaces."""
    boundaries: dict[str, set[tuple[int, int]]] = {"sentences": set(), "words": set()}
    for text_index, document in enumerate(Segmenter(segmented)(tf.constant(texts)).to_list()):
        lengths_by_level = {
            "sentences": [sum(map(len, words)) for words in document],
            "words": [len(word) for words in document for word in words],
        }
        for level, lengths in lengths_by_level.items():
            boundaries[level] |= {(text_index, end) for end in accumulate(lengths[:-1])}
    return boundaries


def main() -> None:
    texts = [
        text.decode().replace("\n", " ")
        for text in normalize_unicode(tf.constant(TASKS["nmvccs"].read_texts("test"))).numpy()
    ]
    actual = find_boundaries(texts, False)
    expected = find_boundaries(list(segment_with_spacy(texts)), True)
    match_counts = {level: len(actual[level] & expected[level]) for level in actual}
    table = {
        level: {
            "precision": match_counts[level] / len(actual[level]),
            "recall": match_counts[level] / len(expected[level]),
        }
        for level in actual
    }
    print_table("Boundaries against spaCy's", pd.DataFrame(table).T)


if __name__ == "__main__":
    main()
