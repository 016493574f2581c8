"""Where TensorFlow would run a graph's ops beside a GPU. Its kernel registry says so, with or without one."""

import functools

import tensorflow as tf
from tensorflow.python.framework import kernels, op_def_registry

_FUNCTION_CALLS = {"PartitionedCall", "StatefulPartitionedCall", "If", "StatelessIf", "While", "StatelessWhile"}
# Shapes, counts and random seeds have to reach the host, which launches the kernels.
_MAX_VALUES_COPIED = 8


@functools.cache
def _get_gpu_kernels(op_type):
    registered = kernels.get_registered_kernels_for_op(op_type).kernel
    return [kernel for device in ("GPU", "DEFAULT") for kernel in registered if kernel.device_type == device]


def _is_allowed(constraint, op):
    chosen = op.node_def.attr[constraint.name]
    return set(chosen.list.type or [chosen.type]) <= set(constraint.allowed_values.list.type)


def _find_gpu_kernel(op):
    return next(
        (kernel for kernel in _get_gpu_kernels(op.type) if all(_is_allowed(rule, op) for rule in kernel.constraint)),
        None,
    )


def _get_host_memory_flags(op, side):
    """Return for each input or output whether the op's GPU kernel keeps it on the host, as most do with int32."""
    kernel = _find_gpu_kernel(op)
    flags = []
    for argument in getattr(op_def_registry.get(op.type), side):
        count = op.get_attr(argument.number_attr) if argument.number_attr else 1
        count = len(op.get_attr(argument.type_list_attr)) if argument.type_list_attr else count
        flags += [kernel is None or argument.name in kernel.host_memory_arg] * count
    return flags


def _is_small(tensor):
    count = tensor.shape.num_elements()
    return tensor.dtype == tf.resource or (count is not None and count <= _MAX_VALUES_COPIED)


def find_host_operations(graph):
    """Return the ops without a GPU kernel, and the arrays that would be copied from the GPU to the host."""
    found = []
    for op in graph.get_operations():
        assert op.type not in _FUNCTION_CALLS, f"the ops inside {op.name} would go unchecked"
        if op.type == "Placeholder" or all(map(_is_small, [*op.inputs, *op.outputs])):
            continue
        if _find_gpu_kernel(op) is None:
            found.append(f"{op.type} has no GPU kernel: {op.name}")
            continue
        for tensor, is_needed_on_host in zip(op.inputs, _get_host_memory_flags(op, "input_arg"), strict=True):
            is_on_host = _get_host_memory_flags(tensor.op, "output_arg")[tensor.value_index]
            if is_needed_on_host and not is_on_host and not _is_small(tensor):
                found.append(f"{op.type} copies {tensor.name} to the host")
    return found
