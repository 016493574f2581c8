"""Alignment of a model's token attention with the words of a `WordIndex`."""

import unicodedata
from bisect import bisect_right
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from textrisk_tf.explain.word_index import WordIndex
from textrisk_tf.inference.scored_table import ScoredTable
from textrisk_tf.layers import HANEncoder
from textrisk_tf.layers.subword_tokenizers import BytePairTokenizer, get_byte_characters
from textrisk_tf.schema.table_parser import to_model_inputs

_BYTE_BY_CHARACTER = {character: byte for byte, character in enumerate(get_byte_characters())}
# The number of letters that alignment may skip, which belong to words that the tokenizer mapped to its unknown token.
_MAX_SKIPPED_LETTERS = 200


class WordAttention(NamedTuple):
    """For each word: α summed over its tokens, the index of its sentence, and that sentence's β."""

    alpha: np.ndarray
    sentence_indices: np.ndarray
    beta: np.ndarray

    @property
    def mass(self) -> np.ndarray:
        """Each word's share of its text's attention."""
        return self.alpha * self.beta


def has_attention(scored: ScoredTable) -> bool:
    """Return whether the model has attention outputs."""
    return "tokens" in scored.model.model_.all_outputs


def has_network_attention(scored: ScoredTable) -> bool:
    """Return whether a network with a nonzero weight supplies attention, which otherwise only restates word effects."""
    components = [component for component, _ in scored.model.model_.predictor.get_active_components()]
    encoders = [component.get_encoder(text) for component in components for text in scored.schema.texts]
    return has_attention(scored) and any(encoder is not None and encoder.has_attention for encoder in encoders)


def compute_word_attention(scored: ScoredTable, text: str, words: WordIndex) -> WordAttention:
    """Return the attention on the `words` of the column `text`, with the other text columns blanked."""
    model = scored.model.model_
    blank_texts = {name: np.full(len(scored), "", object) for name in scored.schema.texts if name != text}
    outputs = model.compute_outputs(to_model_inputs(scored.columns | blank_texts, scored.schema), model.all_outputs)
    tokens, token_sentences, token_alphas, sentence_betas = (
        outputs[name].values.numpy() for name in ("tokens", "sentence_index", "word_attention", "sentence_attention")
    )
    token_splits = outputs["tokens"].row_splits.numpy()
    sentence_splits = outputs["sentence_attention"].row_splits.numpy()
    encoders = [component.get_encoder(text) for component, _ in model.predictor.get_active_components()]
    tokenizer_types = [type(getattr(encoder, "tokenizer", None)) for encoder in encoders]
    has_han = any(isinstance(encoder, HANEncoder) for encoder in encoders)
    is_byte_level = BytePairTokenizer in tokenizer_types and not has_han

    word_indices = np.full(len(tokens), -1)
    for row_index in range(len(scored)):
        token_slice = slice(*token_splits[row_index : row_index + 2])
        token_letters = [_extract_token_letters(token, is_byte_level) for token in tokens[token_slice]]
        segments, segment_word_indices = words.list_segments(row_index)
        segment_indices = _align_tokens(token_letters, list(map(_extract_letters, segments)))
        # An unaligned token has the index -1, which selects the appended entry.
        word_indices[token_slice] = np.append(segment_word_indices, -1)[segment_indices]

    is_aligned = word_indices >= 0
    word_indices = word_indices[is_aligned]
    token_betas = sentence_betas[np.repeat(sentence_splits[:-1], np.diff(token_splits)) + token_sentences]
    sentence_indices = np.zeros(len(words.ids), int)
    sentence_indices[word_indices] = token_sentences[is_aligned]
    beta = np.zeros(len(words.ids))
    beta[word_indices] = token_betas[is_aligned]
    return WordAttention(np.bincount(word_indices, token_alphas[is_aligned], len(words.ids)), sentence_indices, beta)


@lru_cache(maxsize=200_000)
def _extract_letters(text: str) -> str:
    """Return the case-folded, unaccented letters and digits, which every tokenizer's normalization preserves."""
    return "".join(character for character in unicodedata.normalize("NFKD", text).casefold() if character.isalnum())


@lru_cache(maxsize=200_000)
def _extract_token_letters(token: bytes, is_byte_level: bool) -> str:
    if is_byte_level:
        token = bytes(_BYTE_BY_CHARACTER.get(character, ord(" ")) for character in token.decode())
    return "" if token in (b"[UNK]", b"<unk>") else _extract_letters(token.decode(errors="ignore"))


def _align_tokens(tokens: list[str], words: list[str]) -> np.ndarray:
    """Return the index of the word in which each token starts, or -1 for punctuation and unknown tokens."""
    letters = "".join(words)
    word_ends = list(accumulate(map(len, words)))
    word_indices = np.full(len(tokens), -1)
    position = 0
    for token_index, token in enumerate(tokens):
        start = letters.find(token, position, position + len(token) + _MAX_SKIPPED_LETTERS) if token else -1
        if start >= 0:
            word_indices[token_index] = bisect_right(word_ends, start)
            position = start + len(token)
    return word_indices
