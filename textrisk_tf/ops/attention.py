"""Conversions between the representations of hierarchical attention.

Throughout, `tokens` is `[batch, (sentences), (tokens)]`. `alpha` has a weight for each token and sums to 1 in each
sentence. `beta` has a weight for each sentence and sums to 1 in each text. Both are flat.
"""

import tensorflow as tf

from textrisk_tf.ops.ragged import (
    from_splits,
    get_positions_in_row,
    get_row_ids,
    merge_sentences,
    normalize_by_row,
    segment_sum_int64,
    to_row_splits,
)


def split_attention(tokens: tf.RaggedTensor, token_weights: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Return the `alpha` and `beta` whose product is `token_weights`, normalized within each text."""
    sentence_ids = get_row_ids(tokens.values.row_splits)
    sentence_count = tf.size(tokens.values.row_splits) - 1
    positive_weights = token_weights + 1e-30
    sentence_weights = tf.math.unsorted_segment_sum(positive_weights, sentence_ids, sentence_count)
    beta = normalize_by_row(sentence_weights, get_row_ids(tokens.row_splits), tf.size(tokens.row_splits) - 1)
    alpha = normalize_by_row(positive_weights, sentence_ids, sentence_count)
    return alpha, beta


def combine_attention(tokens: tf.RaggedTensor, alpha: tf.Tensor, beta: tf.Tensor) -> tf.Tensor:
    """Return each token's weight in its text, `alpha` × `beta`."""
    return alpha * tf.gather(beta, get_row_ids(tokens.values.row_splits))


def normalize_salience(tokens: tf.RaggedTensor, salience: tf.Tensor) -> tf.Tensor:
    """Normalize the tokens' `salience` within each text. A text whose salience is 0 gets uniform weights."""
    row_ids = get_row_ids(merge_sentences(tokens).row_splits)
    return normalize_by_row(salience + 1e-20, row_ids, tf.size(tokens.row_splits) - 1)


def to_sentence_index(tokens: tf.RaggedTensor) -> tf.RaggedTensor:
    """Return the index of each token's sentence in its text, `[batch, (tokens)]`."""
    sentence_positions = tf.cast(get_positions_in_row(tokens.row_splits), tf.int32)
    sentence_index = tf.gather(sentence_positions, get_row_ids(tokens.values.row_splits))
    return from_splits(sentence_index, merge_sentences(tokens).row_splits)


def to_attention_outputs(tokens: tf.RaggedTensor, alpha: tf.Tensor, beta: tf.Tensor) -> dict[str, tf.RaggedTensor]:
    """Return a model's four attention outputs, each with one ragged dimension."""
    sentence_index = to_sentence_index(tokens)
    token_splits = sentence_index.row_splits
    return {
        "tokens": from_splits(tokens.flat_values, token_splits),
        "sentence_index": sentence_index,
        "word_attention": from_splits(alpha, token_splits),
        "sentence_attention": from_splits(beta, tokens.row_splits),
    }


def from_attention_outputs(outputs: dict[str, tf.RaggedTensor]) -> tuple[tf.RaggedTensor, tf.Tensor, tf.Tensor]:
    """Invert `to_attention_outputs`: return `tokens`, `alpha` and `beta`."""
    tokens = outputs["tokens"]
    beta = outputs["sentence_attention"]
    first_sentence_ids = tf.gather(beta.row_splits, get_row_ids(tokens.row_splits))
    sentence_ids = first_sentence_ids + tf.cast(outputs["sentence_index"].values, tf.int64)
    sentence_lengths = segment_sum_int64(tf.ones_like(sentence_ids), sentence_ids, tf.size(beta.values))
    nested_tokens = from_splits(from_splits(tokens.values, to_row_splits(sentence_lengths)), beta.row_splits)
    return nested_tokens, outputs["word_attention"].values, beta.values
