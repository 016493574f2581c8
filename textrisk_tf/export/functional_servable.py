"""The signatures of a functional model that a user built from layers."""

from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from textrisk_tf.components.base import Attention
from textrisk_tf.export.export_metadata import OUTPUT_DESCRIPTIONS, build_description, generate_example_inputs
from textrisk_tf.export.functional_graph import (
    find_encoder_attention,
    get_functional,
    get_named_inputs,
    infer_schema,
    split_outputs,
)
from textrisk_tf.export.input_arrays import convert_input_arrays
from textrisk_tf.export.servable import Servable
from textrisk_tf.layers.base import ATTENTION_DTYPES
from textrisk_tf.models.fingerprint import compute_fingerprint, hash_weights
from textrisk_tf.models.metadata import extract_scoring_metadata
from textrisk_tf.models.predictor import concatenate_attention
from textrisk_tf.ops.attention import from_attention_outputs, to_attention_outputs, to_sentence_index
from textrisk_tf.ops.ragged import merge_sentences
from textrisk_tf.randomness import create_generator

_SCORE_OUTPUTS = ("lambda", "valid")
# The length of an example input's axes that the model leaves undefined.
_EXAMPLE_AXIS_LENGTH = 8


class FunctionalServable(Servable):
    """Serves a functional model's λ as `lambda`, with `valid`, attention and its other outputs.

    The arguments are those of `export_model`.
    """

    ordinary_row_count = 1
    failure_hint = "Its weights may not be finite, or it needs realistic rows: pass those as example_inputs."

    def __init__(self, model: Any, targets: Sequence[str] | None, example_inputs: Mapping[str, Any] | None) -> None:
        model = get_functional(model)
        self.inputs = get_named_inputs(model)
        means, other_outputs = split_outputs(model)
        encoder_outputs = [] if other_outputs.keys() & ATTENTION_DTYPES else find_encoder_attention(model, self.inputs)
        self.model = keras.Model(list(self.inputs.values()), [list(means.values()), other_outputs, encoder_outputs])
        self.schema = infer_schema(self.inputs, means, targets)
        # An input with one value a row is served as `[batch]`, like a column of an estimator's model.
        self.row_shapes = {
            name: tensor.shape[1:] for name, tensor in self.inputs.items() if tensor.shape[1:] not in ((), (1,))
        }
        output_descriptions = self._describe_outputs(other_outputs, has_encoder=bool(encoder_outputs))
        self.description = build_description(
            self.schema,
            self._compute_fingerprint(model),
            extract_scoring_metadata({}, self.schema),
            {"serving_default": tuple(output_descriptions), "score": _SCORE_OUTPUTS},
            output_descriptions,
            self.row_shapes,
        )
        self.example_inputs = None
        if example_inputs is not None:
            self.example_inputs = convert_input_arrays(example_inputs, self.description["inputs"])

    def _describe_outputs(self, outputs: dict[str, keras.KerasTensor], has_encoder: bool) -> dict[str, str]:
        standard_names = _SCORE_OUTPUTS + (tuple(ATTENTION_DTYPES) if has_encoder else ())
        descriptions = {name: OUTPUT_DESCRIPTIONS[name] for name in standard_names}
        for name, tensor in outputs.items():
            if _is_nested_by_sentence(name, tensor):
                descriptions |= {key: OUTPUT_DESCRIPTIONS[key] for key in (name, "sentence_index")}
            elif name in ATTENTION_DTYPES and tensor.ragged:
                descriptions[name] = OUTPUT_DESCRIPTIONS[name]
            elif name not in descriptions:
                axes = ", ".join(["batch", *map(str, tensor.shape[1:])])
                descriptions[name] = f"[{axes}] {_get_served_dtype(tensor.dtype)}: an output of the Keras model"
        return descriptions

    def _compute_fingerprint(self, model: keras.Model) -> str | None:
        """Return None if a user's layer has no serializable config, without which no hash identifies the model."""
        try:
            config = [self.schema.to_dict(), keras.saving.serialize_keras_object(model)["config"]]
        except (NotImplementedError, TypeError):
            return None
        return compute_fingerprint(config, hash_weights(model.weights))

    def compute_outputs(self, inputs: dict[str, tf.Tensor], output_names: tuple[str, ...]) -> dict[str, Any]:
        tensors = [
            inputs[name] if name in self.row_shapes else tf.reshape(inputs[name], [-1, *tensor.shape[1:]])
            for name, tensor in self.inputs.items()
        ]
        means, other_outputs, encoder_outputs = self.model(tensors, training=False)
        outputs = _flatten_sentences(other_outputs)
        if encoder_outputs:
            attention = [Attention(*from_attention_outputs(encoded)) for encoded in encoder_outputs]
            outputs |= to_attention_outputs(*concatenate_attention(attention))

        columns = [values if values.shape.rank == 2 else values[:, None] for values in means]
        mean = tf.concat([tf.cast(values, tf.float32) for values in columns], 1)
        valid_masks = [tf.reduce_all(tf.math.is_finite(mean), 1)]
        if self.schema.exposure:
            valid_masks.append(inputs[self.schema.exposure] >= 0)
        if "valid" in outputs:
            valid_masks.append(tf.cast(tf.reshape(outputs["valid"], [-1]), tf.bool))
        valid = reduce(tf.logical_and, valid_masks)
        outputs |= {"lambda": tf.where(valid[:, None], mean, np.nan), "valid": valid}
        return {name: tf.cast(outputs[name], _get_served_dtype(outputs[name].dtype.name)) for name in output_names}

    def call_model(self, inputs: dict[str, np.ndarray]) -> dict[str, Any]:
        tensors = {name: tf.constant(inputs[name], dtype) for name, dtype in self.schema.input_dtypes.items()}
        return self.compute_outputs(tensors, self.signatures["serving_default"])

    def generate_inputs(self, row_count: int, with_learned_terms: bool = False) -> dict[str, np.ndarray]:
        if self.example_inputs is not None:
            return {
                name: np.resize(values, (row_count, *values.shape[1:])) for name, values in self.example_inputs.items()
            }
        inputs = generate_example_inputs(self.schema, row_count)
        generator = create_generator("made-up rows")
        for name, row_shape in self.row_shapes.items():
            shape = (row_count, *(length or _EXAMPLE_AXIS_LENGTH for length in row_shape))
            # 0 and 1 are valid as ids, as masks and as features.
            values = generator.integers(2, size=shape)
            dtype = self.inputs[name].dtype
            inputs[name] = values.astype(str).astype(object) if dtype == "string" else values.astype(dtype)
        return inputs


def _get_served_dtype(dtype: str) -> str:
    """Return float32 for the half-precision types, which the REST API cannot return."""
    return "float32" if dtype.endswith("float16") else dtype


def _is_nested_by_sentence(name: str, tensor: Any) -> bool:
    """Return whether an output is tokens or α as a ragged `[batch, (sentences), (tokens)]`."""
    is_ragged = isinstance(tensor, tf.RaggedTensor) or getattr(tensor, "ragged", False)
    return name in ("tokens", "word_attention") and is_ragged and len(tensor.shape) == 3


def _flatten_sentences(outputs: dict[str, Any]) -> dict[str, Any]:
    """Return `outputs` with nested tokens and α as `[batch, (tokens)]`, and with their `sentence_index`."""
    flattened = dict(outputs)
    for name, tensor in outputs.items():
        if _is_nested_by_sentence(name, tensor):
            flattened |= {name: merge_sentences(tensor), "sentence_index": to_sentence_index(tensor)}
    return flattened
