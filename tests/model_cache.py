"""Sharing of loaded models, so that commands on one model file trace its graph once."""

from pathlib import Path
from unittest import mock

from textrisk_tf import estimators
from textrisk_tf.serialization.model_file import load_model

_models_by_content = {}


def _load_cached_model(path):
    if not Path(path).is_file():
        return load_model(path)
    content = Path(path).read_bytes()
    if content not in _models_by_content:
        _models_by_content[content] = load_model(path)
    return _models_by_content[content]


def cache_loaded_models():
    """Return a context in which `load` gives files with equal content the same Keras model."""
    return mock.patch.object(estimators, "load_model", _load_cached_model)
