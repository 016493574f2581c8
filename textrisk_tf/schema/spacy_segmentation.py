"""Splitting text with spaCy, for models that take `segmented_<column>`."""

from collections.abc import Iterable
from functools import cache
from typing import Any

import numpy as np

from textrisk_tf.schema.frames import require_text_sequence
from textrisk_tf.schema.model_schema import MAX_TEXT_BYTES


@cache
def _load_sentencizer() -> Any:
    import spacy

    pipeline = spacy.blank("en")
    pipeline.add_pipe("sentencizer")
    return pipeline


def segment_with_spacy(texts: Iterable[str]) -> np.ndarray:
    """Split English texts with spaCy, for a Keras model or server that was fitted with `splitter="spacy"`.

    Args:
        texts: The raw texts.

    Returns:
        An array of the texts, each with one sentence a line and spaces between its tokens.
    """
    require_text_sequence(texts)
    pipeline = _load_sentencizer()

    def segment_text(text: str) -> str:
        if len(text) > MAX_TEXT_BYTES:
            # The model marks an overlong text as invalid.
            return text
        sentences = pipeline(" ".join(text.split())).sents
        return "\n".join(" ".join([token.text for token in sentence]) for sentence in sentences)

    return np.array([segment_text(text) for text in texts], object)
