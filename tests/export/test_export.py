import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf
from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog

from tests.export.conftest import KINDS
from tests.support import STORED_MODELS_DIRECTORY
from textrisk_tf import GLMRegressor
from textrisk_tf.components.linear.layer import Linear
from textrisk_tf.export import ExportError, SessionModel, export_model, saved_model
from textrisk_tf.export.op_check import find_unservable_ops
from textrisk_tf.layers.covariate_encoding import compute_numeric_basis
from textrisk_tf.models import Numeric, RiskModel, Schema, build_han

pytestmark = pytest.mark.usefixtures("grappler")

NUMERIC_SCHEMA = Schema(numeric=(Numeric("x"),))


def build_model_with(function):
    class CustomComponent(Linear):
        def call(self, batch):
            x = tf.cast(compute_numeric_basis(NUMERIC_SCHEMA.numeric[0], batch.columns["x"]), tf.float32)
            return tf.cast(tf.reshape(function(x), [-1, 1]), tf.float64)

    return RiskModel(NUMERIC_SCHEMA, [CustomComponent(NUMERIC_SCHEMA)])


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: tf.cond(tf.size(x) > 0, lambda: tf.numpy_function(np.sin, [x], tf.float32), lambda: x), "PyFunc"),
        (tf.function(lambda x: tf.sin(x), jit_compile=True), "XLA"),
        (lambda x: x + float(tf.executing_eagerly()), "differs between a Session and the Keras model"),
        (lambda x: x * np.nan, "cannot score ordinary rows"),
    ],
)
def test_a_model_that_would_fail_on_the_server_is_not_published(function, message, tmp_path):
    with pytest.raises(ExportError, match=message):
        export_model(build_model_with(function), tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("kind", KINDS)
def test_warmup_requests_run_on_every_scoring_signature(kind, get_fitted_model, get_export_directory, get_session):
    model = get_fitted_model(kind)
    path = get_export_directory(model) / "assets.extra" / "tf_serving_warmup_requests"
    signatures = set()
    for record in tf.data.TFRecordDataset(str(path)):
        request = PredictionLog.FromString(record.numpy()).predict_log.request
        inputs = {name: tf.make_ndarray(tensor) for name, tensor in request.inputs.items()}
        assert get_session(model).run(inputs, request.model_spec.signature_name)["valid"].any()
        signatures.add(request.model_spec.signature_name)
    assert signatures == {"serving_default", "score", "explain"}


def test_cudnn_and_unlinked_ops_are_found_inside_functions():
    graph = tf.compat.v1.GraphDef()
    function = graph.library.function.add()
    for op in ("CudnnRNNV3", "TFText>Utf8Binarize", "BlockLSTMV2", "NormalizeUTF8"):
        function.node_def.add(op=op)
    assert find_unservable_ops(graph) == ["CudnnRNNV3", "TFText>Utf8Binarize"]


def test_a_visible_gpu_changes_no_op(monkeypatch, tmp_path):
    monkeypatch.setattr(tf.config, "list_logical_devices", lambda kind=None: [tf.config.LogicalDevice("/GPU:0", "GPU")])
    graph = (export_model(build_han(["van"]), tmp_path) / "saved_model.pb").read_bytes()
    assert b"BlockLSTM" in graph
    assert b"Cudnn" not in graph


def test_irregular_column_names_get_distinct_signature_names(claims, tmp_path):
    names = ["Âge / ans", "age ans", "2nd", "車", "lambda", "Encoder"]
    frame = claims.assign(
        **{name: np.random.default_rng(seed).normal(size=len(claims)) for seed, name in enumerate(names)}
    )
    model = GLMRegressor(covariates=names, verbose=False).fit(frame, "claims")
    version = model.export(tmp_path)
    inputs = json.loads((version / "assets.extra" / "description.json").read_text())["inputs"]
    assert [entry["name"] for entry in inputs] == [
        "age_ans",
        "age_ans_2",
        "column_2nd",
        "column",
        "column_lambda",
        "encoder",
    ]
    with SessionModel(version) as served:
        means = served.run({entry["name"]: frame[entry["column"]] for entry in inputs})["lambda"]
    np.testing.assert_allclose(means[:, 0], model.predict(frame), rtol=1e-5)


def test_concurrent_exports_get_distinct_versions_after_the_highest(tmp_path):
    (tmp_path / "served" / "9").mkdir(parents=True)
    staging_directories = [tmp_path / f"staging{index}" for index in range(40)]
    for directory in staging_directories:
        (directory / "variables").mkdir(parents=True)
    with ThreadPoolExecutor(8) as pool:
        versions = pool.map(
            lambda directory: saved_model._publish_version(directory, tmp_path / "served"), staging_directories
        )
    assert sorted(int(version.name) for version in versions) == list(range(10, 50))


def test_a_killed_export_leaves_no_version_directory(tmp_path):
    # Format 1 has no text pipeline, so it is quick to trace.
    model_path = STORED_MODELS_DIRECTORY / "1" / "glm.keras"
    command = [sys.executable, "-m", "textrisk_cli", "export", model_path, tmp_path / "served"]
    with subprocess.Popen(command) as process:
        while process.poll() is None and not list(tmp_path.glob("served/*/*/variables")):
            time.sleep(0.01)
        process.kill()
    assert [path.name[:10] for path in (tmp_path / "served").iterdir()] == [".textrisk-"]
    assert export_model(build_model_with(tf.identity), tmp_path / "served").name == "1"
