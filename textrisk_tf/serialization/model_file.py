"""Reading and writing a model's `.keras` file."""

import json
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras

from textrisk_tf.atomic_io import PathLike, write_atomically
from textrisk_tf.errors import InputError, format_cause
from textrisk_tf.models import RiskModel
from textrisk_tf.models.risk_model import validate_format_version

_PACKAGE_PREFIXES = ("textrisk_tf>", "textrisk_tf.legacy>")


def validate_model_path(path: PathLike) -> None:
    """Raise an InputError unless `path` ends in `.keras`."""
    if Path(path).suffix != ".keras":
        raise InputError(f"A model's file name must end in .keras; got '{path}'.")


def save_model(model: RiskModel, path: PathLike) -> None:
    """Write `model` to `path` atomically."""
    validate_model_path(path)
    with write_atomically(path) as temporary_path:
        model.save(temporary_path)


def serialize_model(model: RiskModel) -> bytes:
    """Return the content of the file that `save_model` writes."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "model.keras"
        model.save(path)
        return path.read_bytes()


def deserialize_model(content: bytes) -> RiskModel:
    """Load a model from the result of `serialize_model`."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "model.keras"
        path.write_bytes(content)
        return load_model(path)


def _iter_class_names(config: Any) -> Iterator[str]:
    """Yield the registered names of a model and its layers. Dtype policies are Keras classes, and are skipped."""
    if isinstance(config, dict) and "registered_name" in config:
        yield str(config["registered_name"])
        config = [value for name, value in config["config"].items() if name != "dtype"]
    for child_config in config if isinstance(config, list) else ():
        yield from _iter_class_names(child_config)


def load_model(path: PathLike) -> RiskModel:
    """Load a model in Keras's safe mode, after checking that every class in its config belongs to this package."""
    path = Path(path)
    if not path.is_file():
        raise InputError(f"There is no model file '{path}'.")
    try:
        with zipfile.ZipFile(path) as archive:
            config = json.loads(archive.read("config.json"))
            saved_keras_version = json.loads(archive.read("metadata.json"))["keras_version"]
        is_textrisk_model = all(name.startswith(_PACKAGE_PREFIXES) for name in _iter_class_names(config))
        format_version = int(config["config"]["format_version"]) if is_textrisk_model else 0
    except (
        zipfile.BadZipFile,
        zlib.error,
        EOFError,
        NotImplementedError,
        RuntimeError,
        LookupError,
        TypeError,
        ValueError,
    ) as error:
        raise InputError(
            f"'{path}' is not a complete Keras model file. It may have been cut short in copying. "
            f"{_describe_root_cause(error)}"
        ) from error
    if not is_textrisk_model:
        raise InputError(
            f"'{path}' is a Keras model, but not one that textrisk_tf fitted or that one of its builders made. Open it "
            "with keras.models.load_model, and serve it with textrisk_tf.export.export_model."
        )
    validate_format_version(format_version)
    try:
        model = keras.models.load_model(path.absolute(), compile=False, safe_mode=True)
    except Exception as error:
        raise InputError(
            f"Failed to load '{path}' (format {format_version}, saved with Keras {saved_keras_version}) "
            f"with Keras {keras.__version__}: {_describe_root_cause(error)}"
        ) from error
    model.verify_card()
    return model


def _describe_root_cause(error: BaseException) -> str:
    """Describe the innermost exception. Keras wraps it in a TypeError that quotes the config and its vocabulary."""
    while isinstance(error, TypeError) and (cause := error.__cause__ or error.__context__):
        error = cause
    return format_cause(error)
