"""Compilation of the networks' kernels with XLA, for jobs that are large enough to repay it.

XLA compiles once for each shape, so callers pad a kernel's inputs. Exports never enable it: TF-Serving has no XLA.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
import tensorflow as tf

_switch = ContextVar[bool | tf.Tensor]("xla_switch", default=False)
_PADDED_SIZES = np.sort(np.outer([2, 3], 2 ** np.arange(9, 30)), axis=None)


def can_use_xla() -> bool:
    """Return whether TensorFlow has XLA and computes on the CPU. A GPU would also need parts of the CUDA toolkit."""
    return tf.test.is_built_with_xla() and not tf.config.list_logical_devices("GPU")


@contextmanager
def enable_xla(switch: bool | tf.Tensor) -> Iterator[None]:
    """Let the layers that are traced in this context compile their kernels, when the boolean `switch` is true."""
    token = _switch.set(switch)
    try:
        yield
    finally:
        _switch.reset(token)


def should_compile(is_large: bool | tf.Tensor) -> bool | tf.Tensor:
    """Return whether XLA is enabled and the input `is_large`. Outside `enable_xla`, that is the constant False."""
    switch = _switch.get()
    return False if switch is False else switch & is_large


def run_branch(condition: bool | tf.Tensor, true_branch: Callable[[], Any], false_branch: Callable[[], Any]) -> Any:
    """Compute `tf.cond`, but trace only one branch if `condition` is a constant."""
    if isinstance(condition, bool):
        return true_branch() if condition else false_branch()
    return tf.cond(condition, true_branch, false_branch)


def is_inside_kernel() -> bool:
    """Return whether the ops that are being traced will be compiled."""
    return tf.__internal__.get_enclosing_xla_context() is not None


def round_up_size(size: tf.Tensor) -> tf.Tensor:
    """Return the first of 1024, 1536, 2048, 3072, 4096 and so on that is at least the int64 scalar `size`."""
    return tf.reduce_min(tf.where(size <= _PADDED_SIZES, _PADDED_SIZES, _PADDED_SIZES[-1]))


def compile_kernel(kernel: Callable[..., Any]) -> Callable[..., Any]:
    """Return `kernel` as a compiled function, which all models of a process share."""
    return tf.function(kernel, jit_compile=True, autograph=False)
