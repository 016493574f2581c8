"""A bidirectional LSTM with sequence packing."""

from collections.abc import Callable
from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from textrisk_tf.layers.base import Shape, apply_affine, register
from textrisk_tf.ops import lstm, xla
from textrisk_tf.ops.ragged import get_row_ids, restore_padding, segment_sum_int64, unpad

# The packs of `BlockLSTM` and of XLA. The plain loop takes more, since each of its steps has more overhead.
_MAX_PACKS = 128
# Above this many gate values per step, TensorFlow shards the step's gather over threads, which is slower.
_MAX_LOOP_GATE_VALUES = 51_200
# Below this many tokens, the overhead of `tf.while_loop` outweighs its faster arithmetic.
_MIN_TOKENS_FOR_LOOP = 1500
_MIN_TOKENS_FOR_XLA = 10_000


def _pack_sequences(row_splits: tf.Tensor, max_packs: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Concatenate sequences into packs of nearly equal length, with a reset step after each sequence.

    Returns:
        Each token's index in the flattened `[steps, packs]` grid, the number of steps, and the number of packs.
    """
    lengths = row_splits[1:] - row_splits[:-1] + 1
    sequence_count = tf.size(lengths, tf.int64)
    max_length = tf.maximum(tf.reduce_max(lengths), 1)
    pack_count = tf.clip_by_value((tf.reduce_sum(lengths) + max_length - 1) // max_length, 1, max_packs)

    # Vectorized longest-first scheduling: each sequence gets the slot with the earliest estimated start. The estimate
    # uses the true length of each pack's first sequence, and the mean length for the later ones.
    sorted_lengths, order = tf.math.top_k(tf.cast(lengths, tf.float32), tf.size(lengths))
    first_lengths = tf.pad(sorted_lengths, [[0, 1]])[:pack_count]
    mean_length = tf.reduce_mean(tf.pad(sorted_lengths[pack_count:], [[0, 1]]))
    later_lengths = tf.fill([2 * (sequence_count // pack_count), pack_count], mean_length)
    estimated_starts = tf.cumsum(tf.concat([[first_lengths], later_lengths], 0), exclusive=True)
    earliest_slots = tf.math.top_k(-tf.reshape(estimated_starts, [-1]), tf.size(lengths)).indices
    slot_indices = segment_sum_int64(earliest_slots, order, sequence_count)

    pack_indices = slot_indices % pack_count
    slot_lengths = tf.reshape(segment_sum_int64(lengths, slot_indices, tf.size(estimated_starts)), [-1, pack_count])
    start_steps = tf.gather(tf.reshape(tf.cumsum(slot_lengths, exclusive=True), [-1]), slot_indices)
    step_count = tf.maximum(tf.reduce_max(tf.reduce_sum(slot_lengths, 0)), 1)
    sequence_offsets = (start_steps - row_splits[:-1]) * pack_count + pack_indices
    grid_indices = tf.gather(sequence_offsets, get_row_ids(row_splits)) + tf.range(row_splits[-1]) * pack_count
    return grid_indices, step_count, pack_count


def _reverse_steps(grid: tf.Tensor) -> tf.Tensor:
    # ReverseV2 has no GPU kernel for int64.
    return tf.gather(grid, tf.range(tf.shape(grid, tf.int64)[0] - 1, -1, -1))


@register
class BiLSTM(keras.layers.Layer):
    """A bidirectional LSTM that skips padding.

    It has the weights and outputs of `Bidirectional(LSTM(units, return_sequences=True))`. It uses sequence packing:
    sequences are concatenated into packs of nearly equal length, which run in parallel. A step between two sequences
    closes the input and forget gates, which resets the state. Its ops run on CPUs, on GPUs and in TF-Serving.

    Args:
        units: The size of each direction's state.

    Call arguments:
        inputs: A ragged tensor `[batch, (steps), width]`, or a padded one.
        table: Optional vectors `[entries, width]`. The inputs are then indices into it, and each entry is projected
            only once.
        mask: For padded inputs, which steps are not padding. Masked steps are skipped and give zeros.

    Returns:
        Both directions' states, `[batch, steps, 2 × units]`, ragged if the inputs are.
    """

    def __init__(self, units: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.supports_jit = False
        self.units = units
        self.supports_masking = True

    def build(self, inputs_shape: Shape, table_shape: Shape | None = None) -> None:
        gate_width = 4 * self.units
        bias = np.repeat([0.0, 1.0, 0.0, 0.0], self.units)
        width = (table_shape or inputs_shape)[-1]
        for direction in ("forward", "backward"):
            self.add_weight(shape=(width, gate_width), initializer="glorot_uniform", name=f"{direction}_kernel")
            self.add_weight(
                shape=(self.units, gate_width), initializer="orthogonal", name=f"{direction}_recurrent_kernel"
            )
            self.add_weight(shape=(gate_width,), initializer="zeros", name=f"{direction}_bias").assign(bias)

    def call(self, inputs: Any, table: Any = None, mask: tf.Tensor | None = None, training: bool = False) -> Any:
        if not isinstance(inputs, tf.RaggedTensor):
            sequences, indices = unpad(inputs, mask)
            return restore_padding(self.call(sequences, table, training=training).values, indices, inputs)
        row_splits = tf.cast(inputs.row_splits, tf.int64)
        token_count = row_splits[-1]
        if table is None:
            table = inputs.values
            table_indices = tf.range(token_count)
        else:
            table_indices = tf.cast(inputs.values, tf.int64)
        is_small = True if training else token_count < _MIN_TOKENS_FOR_LOOP
        use_xla = False if training else xla.should_compile(token_count >= _MIN_TOKENS_FOR_XLA)
        max_loop_packs = max(_MAX_LOOP_GATE_VALUES // (4 * self.units), _MAX_PACKS)
        max_packs = tf.where(is_small | use_xla, _MAX_PACKS, max_loop_packs)
        grid_indices, step_count, pack_count = _pack_sequences(row_splits, tf.cast(max_packs, tf.int64))
        grid_size = step_count * pack_count
        # The value 0 is reserved for the reset step.
        grid = tf.reshape(segment_sum_int64(table_indices + 1, grid_indices, grid_size), [step_count, pack_count])
        grids = (grid, _reverse_steps(grid))
        weights = [tf.convert_to_tensor(weight.value) for weight in self.weights]
        kernels, recurrent_kernels, biases = (weights[index::3] for index in range(3))

        def run_fused() -> list[tf.Tensor]:
            return list(map(partial(lstm.run_fused_lstm, table), grids, kernels, recurrent_kernels, biases))

        def run_projected(run_lstm: Callable[..., tf.Tensor]) -> list[tf.Tensor]:
            tables = map(partial(apply_affine, table), kernels, biases)
            return list(map(run_lstm, tables, grids, recurrent_kernels))

        forward_states, backward_states = xla.run_branch(
            use_xla,
            lambda: run_projected(partial(lstm.run_compiled_lstm, max_packs=_MAX_PACKS)),
            lambda: xla.run_branch(is_small, run_fused, lambda: run_projected(lstm.run_looped_lstm)),
        )
        reversal = tf.reshape(_reverse_steps(tf.reshape(tf.range(grid_size), [step_count, pack_count])), [-1])
        forward_states = tf.gather(tf.reshape(forward_states, [-1, self.units]), grid_indices)
        backward_states = tf.gather(tf.reshape(backward_states, [-1, self.units]), tf.gather(reversal, grid_indices))
        return inputs.with_values(tf.concat([forward_states, backward_states], 1))

    def compute_output_spec(self, inputs: Any, table: Any = None, mask: Any = None, training: bool = False) -> Any:
        return keras.KerasTensor((*inputs.shape[:2], 2 * self.units), ragged=inputs.ragged)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"units": self.units}
