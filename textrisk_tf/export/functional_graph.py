"""Inspection of a user's functional model: its inputs, its λ, its attention and its targets."""

import inspect
from collections.abc import Sequence
from typing import Any

import keras

from textrisk_tf.errors import InputError
from textrisk_tf.layers import ExponentialFamilyHead
from textrisk_tf.layers.base import ATTENTION_DTYPES, TextEncoder
from textrisk_tf.schema.column_types import Numeric
from textrisk_tf.schema.model_schema import Schema

type Tensors = dict[str, keras.KerasTensor]

# The family of a λ that does not come straight from an `ExponentialFamilyHead`.
_UNKNOWN_FAMILY = "unknown"


def get_functional(model: Any) -> keras.Model:
    """Return `model`, or the functional model inside a `Sequential`. Raise `InputError` if it has no layer graph."""
    functional = getattr(model, "_functional", model)
    if not (isinstance(functional, keras.Model) and isinstance(functional, keras.Function)):
        raise InputError(
            f"model must be a functional Keras model, not {type(model).__name__}. Call it on keras.Input tensors, and "
            "pass keras.Model(inputs, outputs). For an estimator, use its method export."
        )
    return functional


def get_named_inputs(model: keras.Model) -> Tensors:
    """Return the inputs by key if they are a flat dict, and otherwise by layer name."""
    is_flat_dict = isinstance(model.input, dict) and not any(map(keras.tree.is_nested, model.input.values()))
    inputs = (
        dict(model.input) if is_flat_dict else {_get_node(tensor).operation.name: tensor for tensor in model.inputs}
    )
    for name, tensor in inputs.items():
        if tensor.ragged or tensor.sparse:
            raise InputError(
                f"The input '{name}' is {'ragged' if tensor.ragged else 'sparse'}, and a server takes only dense "
                "tensors. Use raw strings and a Segmenter, or padded ids and a mask."
            )
    return inputs


def split_outputs(model: keras.Model) -> tuple[Tensors, Tensors]:
    """Return the outputs that make up λ, and the others, both by name.

    λ is the output "lambda", or else those that come straight from a head, or else the only output.
    """
    outputs = {_format_output_name(path): tensor for path, tensor in keras.tree.flatten_with_path(model.output)}
    names = [name for name, tensor in outputs.items() if _get_head(tensor)]
    if "lambda" in outputs:
        names = ["lambda"]
    elif len(outputs) == 1:
        names = list(outputs)
    elif not names:
        raise InputError(
            f"None of the outputs {list(outputs)} comes from an ExponentialFamilyHead. Make the model's outputs a "
            "dict, with the prediction under the key 'lambda'."
        )
    means = {name: outputs.pop(name) for name in names}
    for name, tensor in means.items():
        if tensor.ragged or len(tensor.shape) > 2 or None in tensor.shape[1:] or "float" not in tensor.dtype:
            raise InputError(
                f"The prediction '{name}' must be a float tensor [batch, targets], not {tensor.dtype} {tensor.shape}. "
                "Make the model's outputs a dict, with the prediction under the key 'lambda'."
            )
    return means, outputs


def find_encoder_attention(model: keras.Model, inputs: Tensors) -> list[Tensors]:
    """Return the attention outputs of each call of a text encoder, in the order of the `inputs` that they read."""
    nodes = [node for nodes in model._nodes_by_depth.values() for node in nodes]
    nodes = [node for node in nodes if isinstance(node.operation, TextEncoder) and node.operation.has_attention]
    input_indices = {id(tensor): index for index, tensor in enumerate(inputs.values())}
    nodes.sort(key=lambda node: input_indices.get(id(node.input_tensors[0]), len(inputs)))
    outputs = [
        keras.tree.pack_sequence_as(node.operation.compute_output_spec(node.input_tensors[0]), node.outputs)
        for node in nodes
    ]
    return [{name: tensors[name] for name in ATTENTION_DTYPES} for tensors in outputs]


def infer_schema(inputs: Tensors, means: Tensors, targets: Sequence[str] | None) -> Schema:
    """Return a schema in which each string input is a text. `means` is the first result of `split_outputs`."""
    families: list[str] = []
    default_targets: list[str] = []
    for name, tensor in means.items():
        head = _get_head(tensor)
        width = tensor.shape[1] if len(tensor.shape) == 2 else 1
        families += [family.name for family in head.families] if head else [_UNKNOWN_FAMILY] * width
        stem = "y" if name in ("lambda", "output") else name
        default_targets += [stem] if width == 1 else [f"{stem}{index}" for index in range(width)]
    is_classifier = len(means) == 1 and families[0] == "multinomial"
    if targets is None:
        targets = list(map(str, range(len(families)))) if is_classifier else default_targets
    elif not len(set(targets)) == len(targets) == len(families):
        raise InputError(f"targets must have a distinct name for each of λ's {len(families)} columns, not {targets}.")

    roles = {role: _find_head_input(inputs, means, role) for role in ("exposure", "offset")}
    return Schema(
        text=tuple(name for name, tensor in inputs.items() if tensor.dtype == "string"),
        numeric=tuple(Numeric(name, dtype=tensor.dtype) for name, tensor in inputs.items() if tensor.dtype != "string"),
        exposure=roles["exposure"],
        offset=roles["offset"],
        targets=tuple(targets),
        families=tuple(families),
        label="y" if is_classifier else None,
    )


def _find_head_input(inputs: Tensors, means: Tensors, argument: str) -> str | None:
    """Return the name of the first input that a head takes directly as its `argument`, or None."""
    head_nodes = [_get_node(tensor) for tensor in means.values() if _get_head(tensor)]
    values = [_get_call_arguments(node).get(argument) for node in head_nodes]
    return next((name for name, tensor in inputs.items() if any(tensor is value for value in values)), None)


def _get_call_arguments(node: Any) -> dict[str, Any]:
    """Return the positional and the keyword arguments of a layer call, by parameter name."""
    parameter_names = inspect.signature(node.operation.call).parameters
    return dict(zip(parameter_names, node.arguments.args, strict=False)) | node.arguments.kwargs


def _format_output_name(path: tuple[Any, ...]) -> str:
    is_keyed = bool(path) and isinstance(path[0], str)
    return "_".join(map(str, path if is_keyed else ("output", *path)))


def _get_node(tensor: keras.KerasTensor) -> Any:
    """Return the layer call that produced `tensor`."""
    operation, node_index, _ = tensor._keras_history
    return operation._inbound_nodes[node_index]


def _get_head(tensor: keras.KerasTensor) -> ExponentialFamilyHead | None:
    operation = _get_node(tensor).operation
    return operation if isinstance(operation, ExponentialFamilyHead) else None
