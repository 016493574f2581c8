"""In-graph extraction of words and n-grams."""

from typing import NamedTuple

import tensorflow as tf

from textrisk_tf.ops import strings
from textrisk_tf.ops.ragged import get_row_ids


class Words(NamedTuple):
    """The words of a batch of texts, in order.

    Attributes:
        unique_tokens: The strings that `token_ids` index. Case folding can make two of them equal.
        token_ids: `[words]`, each word's index in `unique_tokens`.
        row_ids: `[words]`, the index of each word's text.
        token_positions: `[words]`, each word's index among all tokens of the batch, punctuation included.
    """

    unique_tokens: tf.Tensor
    token_ids: tf.Tensor
    row_ids: tf.Tensor
    token_positions: tf.Tensor


def select_words(token_ids: tf.RaggedTensor, unique_tokens: tf.Tensor, paper: bool = False) -> Words:
    """Drop the punctuation from `token_ids` `[batch, (tokens)]`, and convert `unique_tokens` to lowercase."""
    is_word = tf.strings.regex_full_match(unique_tokens, "..+" if paper else r"[\p{L}\p{N}].*")
    token_positions = tf.where(tf.gather(is_word, token_ids.values))[:, 0]
    return Words(
        unique_tokens=tf.strings.lower(unique_tokens, "utf-8") if paper else strings.fold_case(unique_tokens),
        token_ids=tf.gather(token_ids.values, token_positions),
        row_ids=tf.gather(get_row_ids(token_ids.row_splits), token_positions),
        token_positions=token_positions,
    )


def split_words(text: tf.Tensor, paper: bool = False, characters: bool = True) -> Words:
    """Split strings into lowercase words.

    Args:
        text: The strings, `[batch]`.
        paper: Whether to use scikit-learn's token pattern: two or more letters, digits or underscores.
        characters: Whether each character of a script without spaces is a word.
    """

    def insert_spaces(lines: tf.Tensor) -> tf.Tensor:
        if paper:
            return tf.strings.regex_replace(strings.to_valid_utf8(lines), r"[^\p{L}\p{N}_ \n]+", " ")
        lines = strings.normalize_unicode(lines)
        return strings.mark_words(strings.mark_characters(lines) if characters else lines)

    token_ids, unique_tokens = strings.tokenize(text, insert_spaces)
    return select_words(token_ids, unique_tokens, paper)


def compute_ngram_keys(
    word_ids: tf.Tensor, row_ids: tf.Tensor, base: int, max_length: int
) -> tuple[tf.Tensor, tf.Tensor]:
    """Encode each n-gram of in-vocabulary words as one integer, whose digits in `base` are its word ids.

    Args:
        word_ids: `[words]`, counted from 1; 0 marks an out-of-vocabulary word.
        row_ids: `[words]`, the index of each word's text. An n-gram does not cross texts.
        base: An integer greater than every word id.
        max_length: The maximum number of words in an n-gram.

    Returns:
        The keys, and the index of each n-gram's first word.
    """
    keys = word_ids
    is_valid = word_ids > 0
    keys_by_length = []
    starts_by_length = []
    for offset in range(max_length):
        if offset:
            is_valid = is_valid[:-1] & (word_ids[offset:] > 0) & (row_ids[offset:] == row_ids[:-offset])
            keys = keys[:-1] * base + word_ids[offset:]
        starts = tf.where(is_valid)[:, 0]
        keys_by_length.append(tf.gather(keys, starts))
        starts_by_length.append(starts)
    return tf.concat(keys_by_length, 0), tf.concat(starts_by_length, 0)
