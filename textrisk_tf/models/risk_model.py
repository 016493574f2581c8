"""The Keras model class, which maps raw columns to λ and attention."""

import json
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from tqdm.auto import tqdm

from textrisk_tf.batching import concatenate_batches, make_row_batches, make_text_batches, map_in_threads, to_flat_array
from textrisk_tf.components.base import Component
from textrisk_tf.errors import InputError
from textrisk_tf.layers.base import ATTENTION_DTYPES, register
from textrisk_tf.layers.batch import Tokenizer, TokenizerConfig
from textrisk_tf.layers.column_reader import ColumnReader
from textrisk_tf.migration_hook import migrate_config
from textrisk_tf.models.fingerprint import compute_fingerprint, drop_fit_results, hash_weights
from textrisk_tf.models.keras_inputs import prepare_call_inputs, prepare_predict_inputs
from textrisk_tf.models.metadata import (
    ScoringMetadata,
    extract_scoring_metadata,
    extract_training_metadata,
    is_estimator_card,
    merge_metadata,
)
from textrisk_tf.models.null_start import adapt_predictor
from textrisk_tf.models.predictor import Predictor
from textrisk_tf.models.reasons import REASON_OUTPUTS, compute_reasons
from textrisk_tf.models.training_range import TextBounds
from textrisk_tf.ops import xla
from textrisk_tf.schema.model_schema import Schema
from textrisk_tf.text.pipeline import PipelineConfig, TextPipeline

FORMAT_VERSION = 5
SCORE_OUTPUTS = ("lambda", "valid", "out_of_distribution")
EXPLAIN_OUTPUTS = SCORE_OUTPUTS + REASON_OUTPUTS
# With more targets than this, batches shrink in proportion, since a word's effects have a column for each.
_MAX_TARGETS_FOR_FULL_BATCH = 12
# Tracing a model takes about as long as the overhead of running this many batches eagerly.
_MAX_EAGER_BATCHES = 10
# On this much text, XLA saves its compilation time within a few calls.
_MIN_CHARACTERS_FOR_XLA = 2_000_000


class UntrackedState:
    """State that Keras must not traverse or wrap: the model card, and the traced functions by output names.

    Hashing the weights is too slow for every call that reads the card, so `may_be_trained` says when it is necessary.
    """

    def __init__(self, card: Any) -> None:
        self.card = card
        self.may_be_trained = False
        self.batch_counts = Counter[tuple[str, ...]]()
        self.traced_functions: dict[tuple[str, ...], Any] = {}


@register
class RiskModel(keras.Model):
    """A functional model that selects its inputs by key and ignores other columns.

    Args:
        schema: The columns that it reads and predicts.
        components: The additive terms of η.
        weights: For each component, a weight for each target; by default 1.
        intercept: For each target, what is added to the components; by default 0.
        tokeniser: How texts are split.
        has_attention: Whether the outputs include tokens and attention.
        card: Facts about the fit, saved with the model as JSON.
        name: The Keras model's name.
        reader: The layer that parses and validates the inputs; by default a `ColumnReader` for the schema.
        text_bounds: The limits of the texts and of their effect on η; by default there are none.

    Returns:
        A dict with `lambda`, `[batch, targets]`, and the booleans `valid` and `out_of_distribution`, `[batch]`. With
        attention it also has the ragged tensors `tokens`, `sentence_index`, `word_attention` and
        `sentence_attention`.
    """

    def __init__(
        self,
        schema: Schema,
        components: Sequence[Component],
        weights: Any = 1.0,
        intercept: Any = 0.0,
        tokeniser: Tokenizer | None = None,
        has_attention: bool = False,
        card: Any = None,
        name: str = "risk_model",
        reader: ColumnReader | None = None,
        text_bounds: TextBounds | None = None,
    ) -> None:
        if not schema.input_dtypes:
            raise InputError("The schema has no input columns. Name a text, a covariate, an exposure or an offset.")
        names = schema.signature_names
        inputs = {key: keras.Input((), dtype=dtype, name=names[key]) for key, dtype in schema.input_dtypes.items()}
        # Layer names are capitalized, so that they cannot collide with the lowercase input names.
        reader = reader or ColumnReader(schema, name="Columns")
        tokenizer = tokeniser or TokenizerConfig(schema.segmented)
        zeros = np.zeros((len(components), len(schema.targets)))
        predictor = Predictor(
            schema, components, zeros + weights, zeros[0] + intercept, tokenizer, has_attention, text_bounds
        )
        with warnings.catch_warnings():
            # Keras expects keys to equal the inputs' names, which allow fewer characters than column names.
            warnings.filterwarnings("ignore", "When providing `inputs` as a dict")
            super().__init__(inputs=inputs, outputs=predictor(*reader(inputs)), name=name)
        self.schema = schema
        self.reader = reader
        self.predictor = predictor
        self.untracked_state = UntrackedState(card or {})

    @property
    def card(self) -> Any:
        """The scoring and training metadata as one dict, without the fit's results if the weights have changed."""
        if self.untracked_state.may_be_trained:
            self.verify_card()
        return self.untracked_state.card

    def set_card(self, card: Any) -> None:
        """Replace the card, which describes the current weights. Keras would wrap a dict assigned to a property."""
        if card and is_estimator_card(card):
            card = card | {"weights_hash": hash_weights(self.predictor.weights)}
        self.untracked_state.card = card

    def verify_card(self) -> None:
        """Drop the fit's results from the card if the weights differ from those that it describes."""
        card = self.untracked_state.card
        if not (card and is_estimator_card(card)) or card.get("weights_changed"):
            return
        weights_hash = hash_weights(self.predictor.weights)
        # Formats 1 to 4 store no hash, so their cards describe the weights that were loaded.
        if card.setdefault("weights_hash", weights_hash) != weights_hash:
            self.untracked_state.card = drop_fit_results(card)

    def compute_fingerprint(self) -> str:
        """Return a hash of everything that determines the predictions. Keras would evaluate a property at each load."""
        self.verify_card()
        config = [self.schema.to_dict(), self._get_architecture_config(), self.scoring_metadata]
        return compute_fingerprint(config, hash_weights(self.predictor.weights))

    def _prepare_for_weight_change(self) -> None:
        if "weights_hash" not in (self.untracked_state.card or {}):
            self.verify_card()
        self.untracked_state.may_be_trained = True

    def adapt(self, x: Any, y: Any = None, sample_weight: Any = None) -> None:
        """Reset a builder's model to the null model, so that `fit` starts at the outcomes' level and in their units.

        Args:
            x: The training inputs, as for `fit`, or a finite `tf.data.Dataset` of batches of all three arguments.
            y: The outcomes, as for `fit`.
            sample_weight: Each row's weight.
        """
        if is_estimator_card(self.card):
            raise InputError("adapt would discard what the estimator fitted. Call it on a builder's model.")
        adapt_predictor(self.predictor, x, y, sample_weight)

    def set_weights(self, weights: Any) -> None:
        self._prepare_for_weight_change()
        super().set_weights(weights)

    def load_weights(self, *args: Any, **kwargs: Any) -> None:
        self._prepare_for_weight_change()
        super().load_weights(*args, **kwargs)

    @property
    def scoring_metadata(self) -> ScoringMetadata:
        """The entries of the card that scoring needs."""
        return extract_scoring_metadata(self.card, self.schema)

    @property
    def all_outputs(self) -> tuple[str, ...]:
        """The names of the outputs that calling the model returns."""
        return SCORE_OUTPUTS + (tuple(ATTENTION_DTYPES) if self.predictor.has_attention else ())

    # The names of this method and the next are public: the changelog gives them.
    def component(self, name: str) -> Any:
        """Return the component called `name`, or None."""
        return next((component for component in self.predictor.components if component.name == name), None)

    def encoder_of(self, text: str, encoder_class: type = object) -> Any:
        """Return the first component's instance of `encoder_class` that reads the column `text`, or None."""
        encoders = (component.get_encoder(text) for component in self.predictor.components)
        return next(
            (encoder for encoder in encoders if encoder is not None and isinstance(encoder, encoder_class)), None
        )

    def get_learned_terms(self, text: str) -> set[str]:
        """Return the words and phrases that the active components have learned from the column `text`."""
        active_components = self.predictor.get_active_components()
        return {term for component, _ in active_components for term in component.get_learned_terms(text)}

    def __call__(self, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("training"):
            self._prepare_for_weight_change()
        dtypes = self.schema.input_dtypes
        columns = {
            key: tf.constant(values, dtypes[key]) if isinstance(values, np.ndarray) else values
            for key, values in prepare_call_inputs(inputs, self.schema).items()
        }
        return super().__call__(columns, *args, **kwargs)

    def compute_batch_outputs(
        self, inputs: dict[str, tf.Tensor], output_names: Sequence[str], reason_count: tf.Tensor | int = 0
    ) -> dict[str, Any]:
        """Return the named outputs of one batch. Reason outputs list `reason_count` covariates and terms."""
        columns, valid = self.reader.call(inputs)
        if set(output_names) & set(ATTENTION_DTYPES):
            outputs = self.predictor.call(columns, valid)
        else:
            batch = self.predictor.make_batch(columns)
            outputs = self.predictor.compute_scores(batch, valid)
            if set(output_names) & set(REASON_OUTPUTS):
                outputs |= compute_reasons(self.predictor, batch, outputs["valid"], reason_count)
        return {name: outputs[name] for name in output_names}

    def predict(self, x: Any, batch_size: int | None = None, verbose: Any = "auto", **kwargs: Any) -> dict[str, Any]:
        """Return all outputs, with attention as unpadded ragged tensors. Values are parsed as by the estimator."""
        if kwargs or isinstance(x, tf.data.Dataset | keras.utils.PyDataset) or hasattr(x, "__next__"):
            return super().predict(x, batch_size, verbose, **kwargs)
        inputs = prepare_predict_inputs(x, self.schema)
        return self.compute_outputs(inputs, self.all_outputs, batch_size=batch_size, show_progress=bool(verbose))

    def compute_outputs(
        self,
        inputs: Mapping[str, Any],
        output_names: tuple[str, ...] = SCORE_OUTPUTS,
        reason_count: int = 0,
        batch_size: int | None = None,
        show_progress: bool = False,
    ) -> dict[str, Any]:
        """Return the named outputs for any number of parsed rows, in batches sized by text length."""
        dtypes = self.schema.parsed_dtypes
        columns = {key: to_flat_array(inputs[key], dtype) for key, dtype in dtypes.items()}
        lengths = set(map(len, columns.values()))
        if len(lengths) > 1:
            raise InputError(f"The model's inputs must have one length, not {sorted(lengths)}.")
        row_slices = self.make_batch_slices(columns, batch_size, with_reasons=REASON_OUTPUTS[0] in output_names)
        character_count = sum(sum(map(len, columns[key])) for key in self.schema.text_keys.values())
        use_xla = character_count >= _MIN_CHARACTERS_FOR_XLA
        function = self._get_batch_function(output_names, len(row_slices), use_xla)
        options = (tf.constant(reason_count), tf.constant(use_xla))

        def score_batch(row_slice: slice) -> dict[str, Any]:
            return function(*options, *(tf.constant(columns[key][row_slice], dtype) for key, dtype in dtypes.items()))

        results = map_in_threads(score_batch, row_slices)
        if show_progress:
            results = tqdm(results, "Scoring", len(row_slices), leave=False, delay=2, disable=None)
        batch_outputs = list(results)
        return {name: concatenate_batches(outputs[name] for outputs in batch_outputs) for name in output_names}

    def make_batch_slices(
        self, columns: dict[str, np.ndarray], max_rows: int | None = None, with_reasons: bool = False
    ) -> list[slice]:
        """Return row slices that respect every active component's batch limits. Reasons need more memory."""
        # The base class supplies the limits if no component is active.
        components: list[Any] = [Component, *(component for component, _ in self.predictor.get_active_components())]
        size_factor = min(_MAX_TARGETS_FOR_FULL_BATCH / len(self.schema.targets), 1.0)
        row_limit = min(component.max_batch_size for component in components) // (4 if with_reasons else 1)
        max_rows = max_rows or max(int(size_factor * row_limit), 1)
        if texts := [columns[key] for key in self.schema.text_keys.values()]:
            character_budget = int(size_factor * min(component.batch_bytes for component in components))
            return make_text_batches(texts, character_budget, max_rows)
        return make_row_batches(len(next(iter(columns.values()))), max_rows)

    def _get_batch_function(self, output_names: tuple[str, ...], batch_count: int, use_xla: bool) -> Any:
        """Return a function of the reason count, the XLA switch and the columns. The first few batches run eagerly."""
        state = self.untracked_state
        dtypes = self.schema.parsed_dtypes

        def run_batch(reason_count: tf.Tensor, xla_switch: tf.Tensor, *columns: tf.Tensor) -> dict[str, Any]:
            with xla.enable_xla(xla_switch if xla.can_use_xla() else False):
                return self.compute_batch_outputs(dict(zip(dtypes, columns, strict=True)), output_names, reason_count)

        if output_names not in state.traced_functions:
            state.batch_counts[output_names] += batch_count
            if state.batch_counts[output_names] <= _MAX_EAGER_BATCHES and not use_xla:
                return run_batch
            specs = [tf.TensorSpec([], dtype) for dtype in (tf.int32, tf.bool)]
            specs += [tf.TensorSpec([None], dtype) for dtype in dtypes.values()]
            state.traced_functions[output_names] = tf.function(run_batch, autograph=False).get_concrete_function(*specs)
        return state.traced_functions[output_names]

    def _maybe_symbolic_build(self, iterator: Any = None, data_batch: Any = None) -> None:
        # Under a strategy Keras averages the replicas' first batches, which fails on strings. One replica's suffices.
        if iterator is not None and self._distribute_strategy is not None:
            for *_, batches in iterator:
                data_batch = self.distribute_strategy.experimental_local_results(next(batches))[0]
                break
        super()._maybe_symbolic_build(data_batch=data_batch)

    def compute_loss(self, x: Any = None, y: Any = None, y_pred: Any = None, *args: Any, **kwargs: Any) -> Any:
        return super().compute_loss(x, *_select_supervised_outputs(y, y_pred), *args, **kwargs)

    def compute_metrics(self, x: Any, y: Any, y_pred: Any, sample_weight: Any = None) -> Any:
        return super().compute_metrics(x, *_select_supervised_outputs(y, y_pred), sample_weight)

    def get_config(self) -> dict[str, Any]:
        self.verify_card()
        return {
            "format_version": FORMAT_VERSION,
            "name": self.name,
            "schema": json.dumps(self.schema.to_dict()),
            **self._get_architecture_config(),
            **serialize_card(self.card, self.schema),
        }

    def _get_architecture_config(self) -> dict[str, Any]:
        predictor = self.predictor
        return {
            "components": [
                {"registered_name": keras.saving.get_registered_name(type(component)), "config": component.get_config()}
                for component in predictor.components
            ],
            "weights": predictor.component_weights.tolist(),
            "intercept": predictor.intercept.tolist(),
            **_serialize_tokenizer(predictor.tokenizer),
            "has_attention": predictor.has_attention,
            "text_bounds": asdict(predictor.text_bounds) if predictor.text_bounds else None,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> "RiskModel":
        validate_format_version(config["format_version"])
        model_class, config = migrate_config(RiskModel, config)
        if issubclass(cls, model_class):
            model_class = cls
        schema = Schema.from_dict(json.loads(config["schema"]))
        card = merge_metadata(json.loads(config["scoring_metadata"]), json.loads(config["training_metadata"]))
        return model_class(
            schema, **model_class._deserialize_architecture(config, schema), card=card, name=config["name"]
        )

    @classmethod
    def _deserialize_architecture(cls, config: dict[str, Any], schema: Schema) -> dict[str, Any]:
        """Return the constructor arguments that `_get_architecture_config` stored."""
        components = []
        for entry in config["components"]:
            component_class = keras.saving.get_registered_object(entry["registered_name"])
            components.append(component_class.from_config(entry["config"] | {"schema": schema}))
        return {
            "components": components,
            "weights": config["weights"],
            "intercept": config["intercept"],
            "tokeniser": _deserialize_tokenizer(config),
            "has_attention": config["has_attention"],
            "text_bounds": TextBounds(**config["text_bounds"]) if config.get("text_bounds") else None,
        }


def _serialize_tokenizer(tokenizer: Any) -> dict[str, Any]:
    if isinstance(tokenizer, TextPipeline):
        return {"text_pipeline": asdict(tokenizer.pipeline_config)}
    return {"tokeniser": asdict(tokenizer)}


def _deserialize_tokenizer(config: dict[str, Any]) -> Tokenizer:
    if "text_pipeline" in config:
        return TextPipeline(PipelineConfig(**config["text_pipeline"]))
    return TokenizerConfig(**config["tokeniser"])


def serialize_card(card: Mapping[str, Any], schema: Schema) -> dict[str, str]:
    """Return the two config entries that store `card`. They are JSON strings, which Keras does not traverse."""
    return {
        "scoring_metadata": json.dumps(extract_scoring_metadata(card, schema)),
        "training_metadata": json.dumps(extract_training_metadata(card)),
    }


def validate_format_version(version: int) -> None:
    """Raise an InputError if the format `version` is newer than this release reads."""
    if version > FORMAT_VERSION:
        raise InputError(
            f"The model has format {version}, and this release of textrisk_tf reads up to {FORMAT_VERSION}. "
            "Upgrade textrisk_tf."
        )


def _select_supervised_outputs(y: Any, outputs: dict[str, Any]) -> tuple[Any, Any]:
    """Return `y` and the outputs that it is compared with: those with its keys if it is a dict, otherwise `lambda`."""
    return (y, {name: outputs[name] for name in y}) if isinstance(y, dict) else (y, outputs["lambda"])
