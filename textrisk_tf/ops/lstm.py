"""Three kernels for an LSTM over packed sequences: `BlockLSTM`, a loop, and that loop under XLA.

Each takes a `grid` `[steps, packs]`, which holds 0 for a reset step and otherwise 1 plus an index into `table`, and
returns the states `[steps, packs, units]`.
"""

from typing import Any

import numpy as np
import tensorflow as tf

from textrisk_tf.ops import xla

_CLOSED_GATE_BIAS = -1e4


def _reorder_gates(weights: tf.Tensor) -> tf.Tensor:
    """Convert the last axis from Keras's gate order to that of `BlockLSTM`."""
    input_gate, forget_gate, candidate, output_gate = tf.split(weights, 4, -1)
    return tf.concat([input_gate, candidate, forget_gate, output_gate], -1)


def _make_reset_gates(units: int) -> np.ndarray:
    """Return the pre-activations `[1, 4 × units]` that close the input and forget gates."""
    return np.repeat([[_CLOSED_GATE_BIAS, _CLOSED_GATE_BIAS, 0.0, 0.0]], units, axis=1).astype("float32")


def run_fused_lstm(
    table: tf.Tensor, grid: tf.Tensor, kernel: tf.Tensor, recurrent_kernel: tf.Tensor, bias: tf.Tensor
) -> tf.Tensor:
    """Run `BlockLSTM`, which has the least overhead and a fast gradient. `table` holds the input vectors."""
    width = kernel.shape[0]
    units = recurrent_kernel.shape[0]
    if width > 4 * units:
        # Wide inputs are cheaper to project in one matrix product than step by step.
        table = tf.concat([_make_reset_gates(units), tf.matmul(table, kernel)], 0)
        kernels = [tf.eye(4 * units), recurrent_kernel]
    else:
        # Append an indicator of the reset step, and an unused feature if the width would be odd.
        extra_width = 2 - width % 2
        table = tf.concat([tf.one_hot([width], width + extra_width), tf.pad(table, [[0, 0], [0, extra_width]])], 0)
        kernels = [kernel, np.repeat(_make_reset_gates(units), extra_width, axis=0), recurrent_kernel]
    # BlockLSTM logs a warning on every call with an odd number of packs, unless both width and units are even.
    pack_count = tf.shape(grid)[1]
    if units % 2:
        grid = tf.concat([grid, grid[:, : pack_count % 2]], 1)
    initial_state = tf.zeros([tf.shape(grid)[1], units])
    peephole_weights = tf.zeros([units])
    # BlockLSTMV2 has Keras's gate order, but TensorFlow gives it this op's gradient, which is wrong for it.
    states = tf.raw_ops.BlockLSTM(
        seq_len_max=tf.shape(grid, tf.int64)[0],
        x=tf.gather(table, grid),
        cs_prev=initial_state,
        h_prev=initial_state,
        w=_reorder_gates(tf.concat(kernels, 0)),
        wci=peephole_weights,
        wcf=peephole_weights,
        wco=peephole_weights,
        b=_reorder_gates(bias),
        forget_bias=0.0,
        cell_clip=-1.0,
    ).h
    return states[:, :pack_count] if units % 2 else states


def run_looped_lstm(table: tf.Tensor, grid: tf.Tensor, recurrent_kernel: tf.Tensor) -> tf.Tensor:
    """Run a loop, which is faster than `BlockLSTM` for many packs. `table` holds the projected inputs."""
    return _run_steps(table, grid, recurrent_kernel, tf.shape(grid)[0])


def run_compiled_lstm(table: tf.Tensor, grid: tf.Tensor, recurrent_kernel: tf.Tensor, max_packs: int) -> tf.Tensor:
    """Compute `run_looped_lstm` under XLA, with the grid padded to `max_packs`. It has no gradient."""
    step_count, pack_count = tf.unstack(tf.shape(grid, tf.int64), 2)
    step_capacity = xla.round_up_size(step_count * max_packs) // max_packs
    grid = tf.pad(grid, [[0, step_capacity - step_count], [0, max_packs - pack_count]])
    entry_count = tf.shape(table, tf.int64)[0]
    table = tf.pad(table, [[0, xla.round_up_size(entry_count) - entry_count], [0, 0]])
    return _run_compiled_steps(table, grid, recurrent_kernel, tf.cast(step_count, tf.int32))[:step_count, :pack_count]


def _activate_gates(inputs: tf.Tensor, units: int) -> list[tf.Tensor]:
    """Return the sigmoids of the three gates and the tanh of the candidate, in Keras's order."""
    if xla.is_inside_kernel():
        # s × tanh(s × x) + 1 − s is a sigmoid for s = ½ and a tanh for s = 1. XLA computes it in one vectorized pass.
        scales = np.repeat(np.array([0.5, 0.5, 1.0, 0.5], "float32"), units)
        return tf.split(scales * tf.tanh(scales * inputs) + (1 - scales), 4, 1)
    input_gate, forget_gate, candidate, output_gate = tf.split(inputs, 4, 1)
    return [tf.sigmoid(input_gate), tf.sigmoid(forget_gate), tf.tanh(candidate), tf.sigmoid(output_gate)]


def _run_steps(table: tf.Tensor, grid: tf.Tensor, recurrent_kernel: tf.Tensor, step_count: tf.Tensor) -> tf.Tensor:
    units = recurrent_kernel.shape[0]
    table = tf.concat([_make_reset_gates(units), table], 0)

    def run_step(step: tf.Tensor, state: tf.Tensor, cell_state: tf.Tensor, states: tf.TensorArray) -> tuple[Any, ...]:
        inputs = tf.gather(table, tf.gather(grid, step)) + tf.matmul(state, recurrent_kernel)
        input_gate, forget_gate, candidate, output_gate = _activate_gates(inputs, units)
        cell_state = forget_gate * cell_state + input_gate * candidate
        state = output_gate * tf.tanh(cell_state)
        return step + 1, state, cell_state, states.write(step, state)

    initial_state = tf.zeros([tf.shape(grid)[1], units])
    loop_variables = (0, initial_state, initial_state, tf.TensorArray(tf.float32, tf.shape(grid)[0]))
    *_, states = tf.while_loop(lambda step, *_: step < step_count, run_step, loop_variables, parallel_iterations=1)
    return states.stack()


_run_compiled_steps = xla.compile_kernel(_run_steps)
