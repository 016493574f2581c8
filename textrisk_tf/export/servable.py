"""The interface through which `export_model` traces, describes and verifies a model."""

from abc import ABC, abstractmethod
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from textrisk_tf.export.export_metadata import describe_model, generate_example_inputs
from textrisk_tf.models import RiskModel
from textrisk_tf.models.reasons import SERVED_REASON_COUNT
from textrisk_tf.schema.model_schema import Schema


class Servable(ABC):
    """A Keras model with the signatures under which it is served. Inputs are keyed as in `schema.input_dtypes`.

    Attributes:
        model: The model that holds the weights and the lookup tables.
        schema: The names and types of the inputs and the targets.
        description: The result of `build_description`, which lists the inputs' shapes and the signatures' outputs.
        ordinary_row_count: The number of leading rows of `generate_inputs` that the model must be able to score.
        failure_hint: What to check if it cannot.
    """

    model: keras.Model
    schema: Schema
    description: dict[str, Any]
    ordinary_row_count: int
    failure_hint: str

    @property
    def signatures(self) -> dict[str, tuple[str, ...]]:
        """The output names of each signature that predicts."""
        return {name: tuple(outputs) for name, outputs in self.description["signatures"].items() if name != "describe"}

    @abstractmethod
    def compute_outputs(self, inputs: dict[str, tf.Tensor], output_names: tuple[str, ...]) -> dict[str, Any]:
        """Return the named outputs of one batch, without padding."""

    @abstractmethod
    def call_model(self, inputs: dict[str, np.ndarray]) -> dict[str, Any]:
        """Return the outputs of an eager Keras call, which the export has to reproduce."""

    @abstractmethod
    def generate_inputs(self, row_count: int, with_learned_terms: bool = False) -> dict[str, np.ndarray]:
        """Return a batch for warm-up or verification."""


class RiskModelServable(Servable):
    """An estimator's or a builder's model."""

    model: RiskModel
    ordinary_row_count = 2
    failure_hint = "Its weights may not be finite."

    def __init__(self, model: RiskModel) -> None:
        self.model = model
        self.schema = model.schema
        self.description = describe_model(model)

    def compute_outputs(self, inputs: dict[str, tf.Tensor], output_names: tuple[str, ...]) -> dict[str, Any]:
        return self.model.compute_batch_outputs(inputs, output_names, SERVED_REASON_COUNT)

    def call_model(self, inputs: dict[str, np.ndarray]) -> dict[str, Any]:
        return self.model(inputs, training=False)

    def generate_inputs(self, row_count: int, with_learned_terms: bool = False) -> dict[str, np.ndarray]:
        texts = self.schema.texts if with_learned_terms else ()
        terms = sorted({term for text in texts for term in self.model.get_learned_terms(text)})
        return generate_example_inputs(self.schema, row_count, terms)
