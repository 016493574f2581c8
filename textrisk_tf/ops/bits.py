"""Bit-packed booleans: 32 rows share an int32, so one integer operation processes all of them."""

import tensorflow as tf

_BITS_PER_WORD = 32
# The (shift, mask) of the three delta swaps that transpose each 8 × 8 bit matrix.
_DELTA_SWAPS = ((4, 0x0F0F0F0F), (2, 0x33333333), (1, 0x55555555))


def pack_bits(flags: tf.Tensor) -> tf.Tensor:
    """Pack booleans `[conditions, rows]` into int32 words `[conditions, words]`.

    The rows are divided into eight contiguous blocks, and block `i` is stored in bit `i` of each byte.
    """
    condition_count, row_count = tf.unstack(tf.shape(flags), 2)
    word_count = tf.maximum(-(-row_count // _BITS_PER_WORD), 1)
    padded = tf.pad(tf.cast(flags, tf.uint8), [[0, 0], [0, word_count * _BITS_PER_WORD - row_count]])
    blocks = tf.bitcast(tf.reshape(padded, [condition_count, 8, word_count, 4]), tf.int32)
    return tf.add_n([tf.bitwise.left_shift(block, bit) for bit, block in enumerate(tf.unstack(blocks, 8, 1))])


def unpack_bytes(planes: tf.Tensor, row_count: tf.Tensor) -> tf.Tensor:
    """Convert packed bit planes `[8, groups, words]` to uint8 `[groups, row_count]`; plane `i` becomes bit `i`."""
    group_count = planes.shape[1]
    word_count = tf.shape(planes)[2]
    for shift, mask in _DELTA_SWAPS:
        low, high = tf.unstack(tf.reshape(planes, [4 // shift, 2, -1]), 2, 1)
        delta = tf.bitwise.bitwise_xor(tf.bitwise.right_shift(low, shift), high) & mask
        planes = tf.stack([low ^ tf.bitwise.left_shift(delta, shift), high ^ delta], 1)
    blocks = tf.transpose(tf.reshape(planes, [8, group_count, word_count]), [1, 0, 2])
    return tf.reshape(tf.bitcast(blocks, tf.uint8), [group_count, word_count * _BITS_PER_WORD])[:, :row_count]
