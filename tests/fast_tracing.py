"""Shortcuts for building TensorFlow graphs, which takes half of the tests' time. They change no result."""

import gc
from functools import partial
from unittest import mock

import tensorflow as tf
from tensorflow.python.framework import ops

_create_graph_constant = ops._create_graph_constant


def _is_integer_literal(value):
    return type(value) is int or (type(value) in (list, tuple) and all(type(item) is int for item in value))


def _can_share_constants(graph):
    # A strategy takes one tensor from all replicas for a value that is not distributed.
    return graph.building_function and not graph._control_dependencies_stack and not tf.distribute.has_strategy()


def _get_or_create_constant(value, dtype, shape, name, verify_shape, allow_broadcast):
    """Share a function's equal integer constants. Each axis and slice bound is otherwise an op of its own."""
    graph = ops.get_default_graph()
    if not (shape is None and _is_integer_literal(value) and _can_share_constants(graph)):
        return _create_graph_constant(value, dtype, shape, name, verify_shape, allow_broadcast)
    constants = graph.integer_constants = getattr(graph, "integer_constants", {})
    key = (repr(value), dtype)
    if key in constants:
        return constants[key]
    constant = _create_graph_constant(value, dtype, shape, name, verify_shape, allow_broadcast)
    # A gradient tape tells floating-point tensors apart by their identity.
    if constant.dtype.is_integer:
        constants[key] = constant
    return constant


def enable_fast_tracing():
    """Share integer constants, record no Python stack for each op, and make garbage collection rare."""
    mock.patch.object(ops, "_create_graph_constant", _get_or_create_constant).start()
    mock.patch.object(ops, "_create_c_op", partial(ops._create_c_op, extract_traceback=False)).start()
    # Traced graphs are millions of objects, which each full collection walks.
    gc.set_threshold(100_000)
    gc.freeze()
