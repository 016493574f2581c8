"""Operations on ragged tensors, whose cost is proportional to the number of values and not to a padded size.

All except `get_value_indices` use only ops with GPU kernels. There are none for ragged ops, nor for
`UnsortedSegmentSum`, `Pad` or `ReverseV2` on int64.
"""

import tensorflow as tf

from textrisk_tf.ops.xla import is_inside_kernel


def segment_sum_int64(values: tf.Tensor, segment_ids: tf.Tensor, segment_count: tf.Tensor) -> tf.Tensor:
    """Compute `unsorted_segment_sum` of integers in float64, which is exact below 2⁵³, and return int64."""
    return tf.cast(tf.math.unsorted_segment_sum(tf.cast(values, tf.float64), segment_ids, segment_count), tf.int64)


def find_indices(mask: tf.Tensor) -> tf.Tensor:
    """Return the int64 indices at which a 1-D `mask` is true."""
    return tf.reshape(tf.where(mask), [-1])


def get_row_ids(row_splits: tf.Tensor) -> tf.Tensor:
    """Return the row index of each value."""
    starts = row_splits[1:-1]
    return tf.cumsum(tf.scatter_nd(starts[:, None], tf.ones_like(starts), [row_splits[-1] + 1]))[:-1]


def get_positions_in_row(row_splits: tf.Tensor) -> tf.Tensor:
    """Return the index of each value within its row."""
    return tf.range(row_splits[-1]) - tf.gather(row_splits, get_row_ids(row_splits))


def to_row_splits(row_lengths: tf.Tensor) -> tf.Tensor:
    """Convert row lengths to row splits."""
    return _prepend_zero(tf.cumsum(row_lengths))


def _prepend_zero(row_limits: tf.Tensor) -> tf.Tensor:
    return tf.concat([tf.zeros([1], row_limits.dtype), row_limits], 0)


def from_splits(values: tf.Tensor | tf.RaggedTensor, row_splits: tf.Tensor) -> tf.RaggedTensor:
    """Create a ragged tensor without assertion ops."""
    return tf.RaggedTensor.from_row_splits(values, row_splits, validate=False)


def get_value_indices(row_splits: tf.Tensor, row_indices: tf.Tensor) -> tf.RaggedTensor:
    """Return the indices of the selected rows' values, `[len(row_indices), (values)]`, with one CPU-only op."""
    ranges = tf.raw_ops.RaggedRange(
        starts=tf.gather(row_splits, row_indices),
        limits=tf.gather(row_splits, row_indices + 1),
        deltas=tf.constant(1, row_splits.dtype),
    )
    return from_splits(ranges.rt_dense_values, ranges.rt_nested_splits)


def gather_rows(tensor: tf.RaggedTensor, row_indices: tf.Tensor) -> tf.RaggedTensor:
    """Compute `tf.gather(tensor, row_indices)` without copying `tensor` from a GPU to the host."""
    starts = tf.gather(tensor.row_splits, row_indices)
    row_splits = to_row_splits(tf.gather(tensor.row_splits, row_indices + 1) - starts)
    value_indices = tf.range(row_splits[-1]) + tf.gather(starts - row_splits[:-1], get_row_ids(row_splits))
    gather = gather_rows if isinstance(tensor.values, tf.RaggedTensor) else tf.gather
    return from_splits(gather(tensor.values, value_indices), row_splits)


def sum_by_row(values: tf.Tensor, row_ids: tf.Tensor, row_count: tf.Tensor) -> tf.Tensor:
    """Sum `values` `[values, width]` by sorted `row_ids`. XLA compiles only the op that is the slowest without it."""
    if is_inside_kernel():
        return tf.math.unsorted_segment_sum(values, row_ids, row_count)
    return _pad_rows(tf.sparse.segment_sum(values, tf.range(tf.size(row_ids, tf.int64)), row_ids), row_count)


def reduce_max_by_row(values: tf.Tensor, row_ids: tf.Tensor, row_count: tf.Tensor) -> tf.Tensor:
    """Return the maxima of `values` `[values, width]` by sorted `row_ids`, with 0 for an empty row."""
    if is_inside_kernel():
        maxima = tf.math.unsorted_segment_max(values, row_ids, row_count)
        return tf.where(maxima > maxima.dtype.min, maxima, 0.0)
    return _pad_rows(tf.math.segment_max(values, row_ids), row_count)


def _pad_rows(matrix: tf.Tensor, row_count: tf.Tensor) -> tf.Tensor:
    padded = tf.pad(matrix, [[0, row_count - tf.shape(matrix)[0]], [0, 0]])
    return tf.ensure_shape(padded, [None, matrix.shape[1]])


def sum_ragged_rows(tensor: tf.RaggedTensor) -> tf.Tensor:
    """Compute `tf.reduce_sum(tensor, axis=1)`."""
    return tf.math.unsorted_segment_sum(tensor.values, get_row_ids(tensor.row_splits), tf.size(tensor.row_splits) - 1)


def compute_row_softmax(scores: tf.Tensor, row_ids: tf.Tensor, row_count: tf.Tensor) -> tf.Tensor:
    """Compute the softmax of flat `scores` within each row."""
    max_scores = tf.stop_gradient(tf.math.unsorted_segment_max(scores, row_ids, row_count))
    return normalize_by_row(tf.exp(scores - tf.gather(max_scores, row_ids)), row_ids, row_count)


def normalize_by_row(values: tf.Tensor, row_ids: tf.Tensor, row_count: tf.Tensor) -> tf.Tensor:
    """Divide each value by its row's sum. The sum is in float64, so that a long row still adds up to 1."""
    totals = tf.math.unsorted_segment_sum(tf.cast(values, tf.float64), row_ids, row_count)
    return values / tf.gather(tf.cast(totals, values.dtype), row_ids)


def unpad(padded: tf.Tensor, mask: tf.Tensor | None) -> tuple[tf.RaggedTensor, tf.Tensor]:
    """Return the unmasked steps of `[batch, steps, ...]` as a ragged tensor, and their indices in `padded`."""
    mask = tf.ones(tf.shape(padded)[:2], tf.bool) if mask is None else tf.cast(mask, tf.bool)
    indices = tf.where(mask)
    row_lengths = tf.reduce_sum(tf.cast(mask, tf.int64), 1)
    return from_splits(tf.gather_nd(padded, indices), to_row_splits(row_lengths)), indices


def restore_padding(values: tf.Tensor, indices: tf.Tensor, padded: tf.Tensor) -> tf.Tensor:
    """Invert `unpad`: scatter flat `values` into zeros that have the first two dimensions of `padded`."""
    shape = tf.concat([tf.shape(padded, tf.int64)[:2], tf.shape(values, tf.int64)[1:]], 0)
    return tf.ensure_shape(tf.scatter_nd(indices, values, shape), padded.shape[:2].concatenate(values.shape[1:]))


def split_long_sentences(documents: tf.RaggedTensor, max_length: int) -> tf.RaggedTensor:
    """Split each sentence of `[batch, (sentences), (tokens)]` into equal chunks of at most `max_length` tokens.

    Empty sentences are dropped.
    """
    lengths = documents.values.row_lengths()
    chunk_counts = (lengths + max_length - 1) // max_length
    chunk_splits = to_row_splits(chunk_counts)
    sentence_ids = get_row_ids(chunk_splits)
    chunk_numbers = get_positions_in_row(chunk_splits) + 1
    chunk_ends = tf.gather(lengths, sentence_ids) * chunk_numbers // tf.gather(chunk_counts, sentence_ids)
    token_splits = _prepend_zero(tf.gather(documents.values.row_splits, sentence_ids) + chunk_ends)
    chunks = from_splits(documents.flat_values, token_splits)
    return from_splits(chunks, tf.gather(chunk_splits, documents.row_splits))


def merge_sentences(tokens: tf.RaggedTensor) -> tf.RaggedTensor:
    """Reshape `[batch, (sentences), (tokens)]` to `[batch, (tokens)]`."""
    return from_splits(tokens.flat_values, tf.gather(tokens.values.row_splits, tokens.row_splits))
