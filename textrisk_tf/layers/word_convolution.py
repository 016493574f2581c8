"""The word level of `ConvHANEncoder`: a convolution within each sentence, and attention pooling of its states."""

from collections.abc import Callable

import tensorflow as tf

from textrisk_tf.layers.attention_pool import pool_rows
from textrisk_tf.ops import xla
from textrisk_tf.ops.ragged import get_row_ids

WINDOW_SIZE = 5
# The states of this many words stay in the processor's cache. A block ends with a whole sentence, and can be larger.
_BLOCK_SIZE = 4000
_PADDED_BLOCK_SIZE = 4096
_MIN_COMPILED_WORDS = 2 * _BLOCK_SIZE
# A padded block has one sentence for this many words, so a shorter sentence counts as this long.
_WORDS_PER_SENTENCE = 8


def encode_sentences(
    sentences: tf.RaggedTensor,
    table: tf.Tensor,
    project_words: Callable[[tf.Tensor], list[tf.Tensor]],
    pool_kernel: tf.Tensor,
    members: int,
    training: bool,
) -> tuple[tf.Tensor, tf.Tensor]:
    """Return each sentence's vector, and each word's attention weight.

    Args:
        sentences: `[sentences, (words)]`, indices into `table`.
        table: The distinct words' vectors.
        project_words: Multiplies vectors by each position's kernel. A word's state sums its neighbors' products.
        pool_kernel: The kernel of `pool_rows`.
        members: The number of networks that lie side by side.
        training: Whether to run all sentences as one block, since each block has a gradient as large as the products.
    """
    entry_count = tf.shape(table, tf.int64)[0] + 1
    use_xla = False if training else xla.should_compile(tf.size(sentences.values) >= _MIN_COMPILED_WORDS)
    padding = xla.run_branch(use_xla, lambda: xla.round_up_size(entry_count) - entry_count, lambda: 0 * entry_count)
    # Row 0 stands for the positions beyond a sentence's ends.
    products = project_words(tf.ensure_shape(tf.pad(table, [[1, padding], [0, 0]]), [None, table.shape[1]]))
    pool_kernel = tf.convert_to_tensor(pool_kernel)
    row_splits = sentences.row_splits
    sentence_ids = get_row_ids(row_splits)
    windows = _make_windows(sentences.values + 1, sentence_ids)
    if training:
        return pool_rows(_convolve(windows, products), pool_kernel, sentence_ids, tf.size(row_splits) - 1, members)

    block_splits = _split_blocks(row_splits)
    block_count = tf.size(block_splits) - 1

    def write_block(index: tf.Tensor, *arrays: tf.TensorArray) -> tuple[tf.Tensor | tf.TensorArray, ...]:
        start, stop = tf.unstack(tf.slice(block_splits, [index], [2]), 2)
        words = slice(*tf.unstack(tf.gather(row_splits, [start, stop]), 2))
        arguments = (windows[:, words], products, pool_kernel, sentence_ids[words] - start, stop - start, members)
        outputs = xla.run_branch(use_xla, lambda: _encode_padded_block(*arguments), lambda: _encode_block(*arguments))
        return index + 1, *(array.write(index, output) for array, output in zip(arrays, outputs, strict=True))

    shapes = ([None, 3 * pool_kernel.shape[0]], [None])
    arrays = [tf.TensorArray(tf.float32, block_count, infer_shape=False, element_shape=shape) for shape in shapes]
    _, vectors, alpha = tf.while_loop(
        lambda index, *_: index < block_count, write_block, (0, *arrays), parallel_iterations=1
    )
    return tf.ensure_shape(vectors.concat(), shapes[0]), alpha.concat()


def _make_windows(word_indices: tf.Tensor, sentence_ids: tf.Tensor) -> tf.Tensor:
    """Return `[WINDOW_SIZE, words]`: the indices of each word's neighbors, and 0 outside its sentence."""
    margin = tf.zeros([WINDOW_SIZE // 2], tf.int64)
    shape = tf.shape(word_indices)
    indices, ids = (
        tf.stack([tf.slice(padded, [offset], shape) for offset in range(WINDOW_SIZE)])
        for padded in (tf.concat([margin, values, margin], 0) for values in (word_indices, sentence_ids))
    )
    return indices * tf.cast(ids == sentence_ids, tf.int64)


def _split_blocks(row_splits: tf.Tensor) -> tf.Tensor:
    """Return the indices of the sentences at which blocks start, and the number of sentences."""
    cumulative_sizes = tf.cumsum(tf.maximum(row_splits[1:] - row_splits[:-1], _WORDS_PER_SENTENCE))
    total_size = tf.reduce_max(tf.concat([cumulative_sizes, [1]], 0))
    limits = tf.range(0, total_size + _BLOCK_SIZE, _BLOCK_SIZE, tf.int64)
    return tf.searchsorted(cumulative_sizes, limits, "right", tf.int64)


def _convolve(windows: tf.Tensor, products: list[tf.Tensor]) -> tf.Tensor:
    return tf.nn.relu(tf.add_n(list(map(tf.gather, products, tf.unstack(windows, WINDOW_SIZE)))))


def _encode_block(
    windows: tf.Tensor,
    products: list[tf.Tensor],
    pool_kernel: tf.Tensor,
    sentence_ids: tf.Tensor,
    sentence_count: tf.Tensor,
    members: int,
) -> tuple[tf.Tensor, tf.Tensor]:
    states = _convolve(windows, products)
    return pool_rows(states, pool_kernel, sentence_ids, tf.cast(sentence_count, tf.int32), members)


# In a single kernel, XLA would repeat the convolution for each of the pooling's sums.
_convolve_compiled = xla.compile_kernel(_convolve)


@xla.compile_kernel
def _pool_compiled(
    states: tf.Tensor, kernel: tf.Tensor, sentence_ids: tf.Tensor, members: int
) -> tuple[tf.Tensor, ...]:
    return pool_rows(states, kernel, sentence_ids, tf.size(sentence_ids) // _WORDS_PER_SENTENCE + 1, members)


def _encode_padded_block(
    windows: tf.Tensor,
    products: list[tf.Tensor],
    pool_kernel: tf.Tensor,
    sentence_ids: tf.Tensor,
    sentence_count: tf.Tensor,
    members: int,
) -> tuple[tf.Tensor, tf.Tensor]:
    """Compute `_encode_block` under XLA. The padding forms one more sentence."""
    word_count = tf.size(sentence_ids, tf.int64)
    padding = xla.round_up_size(tf.maximum(word_count, _PADDED_BLOCK_SIZE)) - word_count
    states = _convolve_compiled(tf.pad(windows, [[0, 0], [0, padding]]), products)
    padded_ids = tf.pad(sentence_ids, [[0, padding]], constant_values=sentence_count)
    vectors, alpha = _pool_compiled(states, pool_kernel, padded_ids, members)
    return vectors[:sentence_count], alpha[:word_count]
