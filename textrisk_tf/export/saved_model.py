"""Export of a SavedModel version, which is verified before a server can load it."""

import errno
import json
import math
import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from textrisk_tf.atomic_io import PathLike
from textrisk_tf.errors import InputError, TextRiskError
from textrisk_tf.export.functional_servable import FunctionalServable
from textrisk_tf.export.op_check import find_unservable_ops
from textrisk_tf.export.padding import pad_outputs
from textrisk_tf.export.servable import RiskModelServable, Servable
from textrisk_tf.export.session import SessionModel
from textrisk_tf.export.transports import build_predict_request
from textrisk_tf.layers import BertEncoder
from textrisk_tf.models import RiskModel

# Rounding over twelve layers exceeds 1e-5 in float32. An incorrect graph differs by far more than these tolerances.
_TOLERANCE = 2e-4
_BFLOAT16_TOLERANCE = 5e-2
_MAX_CONSTANT_SIZE = 25_000
_VERIFIED_ROW_COUNT = 8


class ExportError(TextRiskError):
    """The export could not be written or would not have worked on a server, so nothing was published."""


def export_model(
    model: keras.Model,
    folder: PathLike,
    targets: str | Sequence[str] | None = None,
    example_inputs: Mapping[str, Any] | None = None,
) -> Path:
    """Write a SavedModel version for TF-Serving, after checking it against the Keras model.

    A functional model of your own is served with its λ as `lambda`, with `valid`, with the attention of its text
    encoders, and with its other outputs. Ragged outputs are padded.

    Args:
        model: A Keras model from a builder, an estimator's `model_`, or a functional model of your own.
        folder: The directory that gets the subdirectory `1`, or the number after the highest there.
        targets: For a model of your own, a name for each column of λ, which the client uses. By default they are
            the keys of the model's outputs, or "y".
        example_inputs: For a model of your own that cannot score synthetic inputs, a few rows of each input by name.
            They verify the export, and are stored in it as warm-up requests.

    Returns:
        The new version's directory.
    """
    servable: Servable
    if not isinstance(model, RiskModel):
        servable = FunctionalServable(model, [targets] if isinstance(targets, str) else targets, example_inputs)
    elif targets is None and example_inputs is None:
        servable = RiskModelServable(model)
    else:
        raise InputError("A builder's or an estimator's model has a Schema. Leave out targets and example_inputs.")
    directory = Path(folder)
    directory.mkdir(parents=True, exist_ok=True)
    # A server loads any directory with a numeric name, even an incomplete one.
    with tempfile.TemporaryDirectory(dir=directory, prefix=".textrisk-") as temporary_directory:
        staging_directory = Path(temporary_directory) / "staging"
        try:
            _write_saved_model(servable, staging_directory)
        except tf.errors.OpError as error:
            # TensorFlow reports a file system error as an OpError, whose class depends on errno.
            raise ExportError(f"Nothing was exported: failed to write to '{directory}'. {error.message}") from error
        _verify_export(servable, staging_directory)
        for path in staging_directory.rglob("*"):
            if path.is_file():
                with path.open("rb+") as file:
                    os.fsync(file.fileno())
        return _publish_version(staging_directory, directory)


def _write_saved_model(servable: Servable, directory: Path) -> None:
    model = servable.model
    description = servable.description
    input_keys = [entry["column"] for entry in description["inputs"]]
    specs = [tf.TensorSpec(entry.get("shape", [None]), entry["type"], entry["name"]) for entry in description["inputs"]]
    # Ops on constants are folded when the model loads. Large weights stay variables, which are stored only once.
    constants = [(weight, weight.numpy()) for weight in model.weights if math.prod(weight.shape) <= _MAX_CONSTANT_SIZE]

    def trace_signature(output_names: tuple[str, ...]) -> Any:
        def serve(*columns: tf.Tensor) -> dict[str, tf.Tensor]:
            inputs = dict(zip(input_keys, columns, strict=True))
            with keras.StatelessScope(constants):
                return pad_outputs(servable.compute_outputs(inputs, output_names))

        return tf.function(serve, autograph=False).get_concrete_function(*specs)

    def serve_description(request: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"description": tf.fill(tf.shape(request), json.dumps(description))}

    signatures = {name: trace_signature(output_names) for name, output_names in servable.signatures.items()}
    signatures["describe"] = tf.function(serve_description, autograph=False).get_concrete_function(
        tf.TensorSpec([None], tf.string, "request")
    )
    # Tracking the Keras model itself would store each weight twice, and inactive components too.
    variables_by_id = {id(variable): variable for function in signatures.values() for variable in function.variables}
    captured_ids = {id(handle) for function in signatures.values() for handle in function.captured_inputs}
    root = tf.Module()
    root.weights = list(variables_by_id.values())
    root.tables = [table for table in _find_lookup_tables(model) if id(table.resource_handle) in captured_ids]
    tf.saved_model.save(root, str(directory), signatures)

    assets_directory = directory / "assets.extra"
    assets_directory.mkdir()
    (assets_directory / "description.json").write_text(json.dumps(description, indent=2, ensure_ascii=False), "utf-8")
    _write_warmup_requests(servable, assets_directory / "tf_serving_warmup_requests")


def _find_lookup_tables(model: keras.Model) -> list[tf.lookup.StaticHashTable]:
    """Return the layers' lookup tables, which a SavedModel has to track."""
    attributes = [value for layer in model._flatten_layers() for value in vars(layer).values()]
    items = [item for value in attributes for item in (value if isinstance(value, list) else [value])]
    return [item for item in items if isinstance(item, tf.lookup.StaticHashTable)]


def _write_warmup_requests(servable: Servable, path: Path) -> None:
    from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog

    input_names = servable.schema.signature_names
    with tf.io.TFRecordWriter(str(path)) as writer:
        for signature in servable.signatures:
            for row_count in (1, 8):
                columns = servable.generate_inputs(row_count)
                request = build_predict_request(
                    {input_names[key]: values for key, values in columns.items()}, signature
                )
                writer.write(PredictionLog(predict_log={"request": request}).SerializeToString())


def _verify_export(servable: Servable, directory: Path) -> None:
    """Raise an ExportError unless the SavedModel in `directory` is servable and reproduces the Keras model."""
    from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

    graph = SavedModel.FromString((directory / "saved_model.pb").read_bytes()).meta_graphs[0].graph_def
    if unservable_ops := find_unservable_ops(graph):
        raise ExportError(f"Nothing was exported: TF-Serving on a CPU cannot run {', '.join(unservable_ops)}.")
    columns = servable.generate_inputs(_VERIFIED_ROW_COUNT, with_learned_terms=True)
    try:
        # A GPU rounds differently from the server's CPU.
        with tf.device("CPU"):
            expected = pad_outputs(servable.call_model(columns))
    except tf.errors.OpError as error:
        raise ExportError(
            f"Nothing was exported: the model fails on ordinary rows. {servable.failure_hint} {error.message}"
        ) from error
    if not np.asarray(expected["valid"])[: servable.ordinary_row_count].all():
        raise ExportError(f"Nothing was exported: the model cannot score ordinary rows. {servable.failure_hint}")
    for name, values in expected.items():
        if values.shape[:1] != [_VERIFIED_ROW_COUNT]:
            raise ExportError(f"Nothing was exported: a server needs the batch as the first axis of '{name}'.")
    inputs = {servable.schema.signature_names[key]: values for key, values in columns.items()}
    try:
        with SessionModel(directory) as session_model:
            results = [session_model.run(inputs, signature) for signature in servable.signatures]
    except tf.errors.OpError as error:
        raise ExportError(f"Nothing was exported: the model fails in a Session. {error.message}") from error
    layers = servable.model._flatten_layers()
    tolerance = _BFLOAT16_TOLERANCE if any(map(_uses_half_precision, layers)) else _TOLERANCE
    for result in results:
        for name in result.keys() & expected.keys():
            if not _is_close(result[name], np.asarray(expected[name]), tolerance):
                raise ExportError(f"Nothing was exported: '{name}' differs between a Session and the Keras model.")


def _uses_half_precision(layer: keras.layers.Layer) -> bool:
    return layer.compute_dtype.endswith("float16") or (isinstance(layer, BertEncoder) and layer.settings.bfloat16)


def _is_close(actual: np.ndarray, expected: np.ndarray, tolerance: float) -> bool:
    if actual.dtype.kind != "f" or actual.shape != expected.shape:
        return np.array_equal(actual, expected)
    # Values near zero, such as a Gaussian mean, have no relative accuracy.
    finite_values = expected[np.isfinite(expected)]
    absolute_tolerance = tolerance * np.abs(finite_values).mean() if finite_values.size else 0.0
    return np.allclose(actual, expected, rtol=tolerance, atol=absolute_tolerance, equal_nan=True)


def _publish_version(staging_directory: Path, directory: Path) -> Path:
    """Rename `staging_directory` to the next version number in `directory`.

    Renaming onto a non-empty directory fails, so two concurrent exports cannot get the same number.
    """
    while True:
        versions = [int(path.name) for path in directory.iterdir() if path.name.isdecimal()]
        try:
            return staging_directory.rename(directory / str(max(versions, default=0) + 1))
        except OSError as error:
            if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
                raise
