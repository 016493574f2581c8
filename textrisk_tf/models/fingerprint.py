"""Hashes that identify a model, and the removal of the card entries that hold only for the fitted weights."""

import copy
import hashlib
import json
import math
from collections.abc import Iterable, Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

_FINGERPRINT_LENGTH = 32
# Keras generates these entries. They vary with its version and with the layers that a process created earlier.
_KERAS_OBJECT_KEYS = ("module", "class_name", "build_config", "shared_object_id")
_KERAS_LAYER_KEYS = ("name", "trainable", "dtype")
_FIT_RESULT_KEYS = ("trends", "trend_half_widths", "history", "best_epoch", "refit", "row_record")
_TARGET_RESULT_KEYS = ("held_out", "predictive", "optimism_load", "bounds")
_GLM_SETTING_KEYS = ("family", "rows", "penalty")


def hash_weights(weights: Iterable[keras.Variable]) -> str:
    """Return a hash of the values of `weights`. It ignores their order, which freezing a layer changes."""
    # A training step reads the weights from inside a traced function.
    with tf.init_scope():
        digests = sorted(hashlib.sha256(np.ascontiguousarray(weight.numpy()).data).digest() for weight in weights)
    return hashlib.sha256(b"".join(digests)).hexdigest()


def compute_fingerprint(config: Any, weights_hash: str) -> str:
    """Return a hash of the JSON values in `config` and of `weights_hash`, as hexadecimal digits."""
    serialized_config = json.dumps(config, default=lambda array: array.tolist())
    canonical_config = json.loads(serialized_config, parse_int=float, object_hook=_select_significant_entries)
    payload = json.dumps([canonical_config, weights_hash], sort_keys=True)
    return hashlib.sha256(payload.encode()).hexdigest()[:_FINGERPRINT_LENGTH]


def _select_significant_entries(config: dict[str, Any]) -> dict[str, Any]:
    """Drop Keras's generated entries and the unset options, so that adding an option changes no older fingerprint."""
    ignored_keys = _KERAS_OBJECT_KEYS * ("registered_name" in config) + _KERAS_LAYER_KEYS * ("trainable" in config)
    return {key: value for key, value in config.items() if key not in ignored_keys and (value or type(value) is float)}


def drop_fit_results(fitted_card: Mapping[str, Any]) -> dict[str, Any]:
    """Return a copy of an estimator's card without the results that were measured on the fitted weights."""
    card = copy.deepcopy({key: value for key, value in fitted_card.items() if key not in _FIT_RESULT_KEYS})
    card["weights_changed"] = True
    for target in card["targets"].values():
        target["balance_shift"] = None
        for key in _TARGET_RESULT_KEYS:
            target.pop(key, None)
    if "classes" in card:
        card["classes"]["held_out"] = {}
    for text in card["texts"].values():
        text["unused_for"] = []
    for component in card["components"]:
        component.update(deviance=math.nan, deviance_without=math.nan)
    if all(component["component"] != "linear" for component in card["components"]):
        # Without that component, the estimates are read from the card and not from a layer.
        card.pop("glm", None)
    for fit in card.get("glm", {}).values():
        fit["estimates"] = fit["errors"] = [math.nan] * len(fit["errors"])
        fit["statistics"] = {key: value for key, value in fit["statistics"].items() if key in _GLM_SETTING_KEYS}
    return card
