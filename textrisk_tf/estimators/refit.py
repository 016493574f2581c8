"""The checks before a refit from `init_model`, and its comparison with that model afterwards."""

from collections.abc import Mapping
from os import PathLike
from typing import Any

import numpy as np

from textrisk_tf.errors import InputError
from textrisk_tf.estimators.training import Ensemble
from textrisk_tf.inference.fitted_model import FittedModel
from textrisk_tf.metrics.dislocation import compute_dislocation
from textrisk_tf.models import RiskModel
from textrisk_tf.models.metadata import RefitMetadata
from textrisk_tf.schema.frames import as_names
from textrisk_tf.schema.table_parser import to_model_inputs
from textrisk_tf.serialization.model_file import load_model

# The arguments that describe one run, and are not taken from the previous model.
_RUN_SETTINGS = frozenset({"verbose", "checkpoint"})
# The arguments that may differ from the previous model's.
_CHANGEABLE_SETTINGS = frozenset(
    {"epochs", "batch_size", "learning_rate", "patience", "backbone_rate", "mixed_precision", "weight", "large_loss"}
)


def load_previous_model(init_model: Any, estimator_name: str) -> RiskModel:
    """Return the Keras model of `init_model`, or raise `InputError` with the reason why no refit can start from it."""
    if isinstance(init_model, str | PathLike):
        model = load_model(init_model)
    else:
        model = (
            init_model.model_ if isinstance(init_model, FittedModel) and hasattr(init_model, "model_") else init_model
        )
    if not isinstance(model, RiskModel):
        raise InputError(f"init_model must be a model file's path or a fitted estimator, not {type(model).__name__}.")
    if "row_record" not in model.card:
        raise InputError(
            "init_model does not record which rows each of its folds was trained on, so its rows would flatter the "
            "validation. Models saved before version 0.5.0 (format 5), or built or trained with Keras, lack that "
            "record. Fit once without init_model; `textrisk monitor --against` compares the result with the old one."
        )
    if model.card["estimator"] != estimator_name:
        raise InputError(f"init_model is a {model.card['estimator']}, so a {estimator_name} cannot start from it.")
    if model.card["settings"].get("preset"):
        raise InputError("A paper's preset is always fitted from scratch. Leave out init_model.")
    return model


def inherit_settings(
    previous: Mapping[str, Any], settings: Mapping[str, Any], defaults: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the previous model's value of each argument that is at its default. All three are JSON values by name.

    Raises:
        InputError: If another argument differs from the previous model's, and a refit cannot change it.
    """
    inherited = {}
    for name in settings.keys() - _RUN_SETTINGS:
        value = settings[name]
        previous_value = previous.get(name, defaults[name])
        if value == defaults[name] or _normalize(value) == _normalize(previous_value):
            inherited[name] = previous_value
        elif name not in _CHANGEABLE_SETTINGS:
            raise InputError(
                f"init_model was fitted with {name}={previous_value!r}, and a refit cannot change that to {value!r}. "
                "Leave the argument out to keep it, or fit without init_model."
            )
    return inherited


def _normalize(value: Any) -> Any:
    return as_names(value) if isinstance(value, str) else value


def describe_refit(ensemble: Ensemble) -> RefitMetadata | None:
    """Compare the predictions for the fitted rows with the previous model's, if there is one."""
    dataset = ensemble.dataset
    if dataset.previous is None:
        return None
    fit_indices = dataset.splits.fit_indices
    inputs = to_model_inputs({name: values[fit_indices] for name, values in dataset.columns.items()}, dataset.schema)
    previous = dataset.previous.model.compute_outputs(inputs)["lambda"]
    eta = ensemble.eta[fit_indices] + dataset.outcomes.offset[fit_indices, None]
    current = np.column_stack([family.link.inverse(values) for family, _, values in dataset.split_by_outcome(eta)])
    current *= dataset.outcomes.exposure[fit_indices, None]
    if dataset.schema.label:
        # As in `monitor`, a classifier is compared on the probability of the class that was predicted before.
        classes = previous.argmax(axis=1, keepdims=True)
        previous, current = (np.take_along_axis(values, classes, 1) for values in (previous, current))
    return RefitMetadata(
        new_rows=int(dataset.previous.is_new[fit_indices].sum()),
        dislocation={
            outcome: compute_dislocation(before, after)._asdict()
            for outcome, before, after in zip(dataset.schema.outcomes, previous.T, current.T, strict=True)
        },
    )
