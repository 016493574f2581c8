"""Loading a model in a new process, under any Keras configuration, and the errors of a failed load."""

import multiprocessing
import runpy
import zipfile
from concurrent.futures import ProcessPoolExecutor

import keras
import numpy as np
import pandas as pd
import pytest

from tests.graph_optimization import reduce_first_call_cost
from tests.support import (
    NEWEST_STORED_FORMAT,
    STORED_MODELS_DIRECTORY,
    force_component_weights,
    run_command,
    run_python,
)
from textrisk_tf import InputError, TextRiskRegressor, embed, load
from textrisk_tf.layers import HiddenLayer
from textrisk_tf.layers import base as layer_base
from textrisk_tf.models import RiskModel

KINDS = ("glm", "han", "bert")


def score_with_load(model_path, rows_path, output_path):
    return load(model_path).predict(pd.read_csv(rows_path))


def score_with_keras(model_path, rows_path, output_path):
    return np.asarray(keras.models.load_model(model_path).predict(pd.read_csv(rows_path), verbose=0)["lambda"])[:, 0]


def score_with_command(model_path, rows_path, output_path):
    assert run_command("score", model_path, rows_path, "--out", output_path) == 0
    return pd.read_csv(output_path)["claims_pred"].to_numpy()


ROUTES = (score_with_load, score_with_keras, score_with_command)


def score_first_model(route, *paths):
    # Keras replaces the base class when the first instance is created.
    assert RiskModel.__bases__ == (keras.Model,)
    # The command, which each format and each kind meets, runs with TensorFlow's default options.
    if route is not score_with_command:
        reduce_first_call_cost()
    return route(*paths)


def get_paths(version, kind):
    return STORED_MODELS_DIRECTORY / str(version) / f"{kind}.keras", STORED_MODELS_DIRECTORY / str(version) / "rows.csv"


def assert_stored_scores(actual, version, kind):
    np.testing.assert_allclose(
        actual, pd.read_csv(STORED_MODELS_DIRECTORY / str(version) / f"{kind}.csv")["claims_pred"], rtol=1e-5
    )


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("version", range(1, NEWEST_STORED_FORMAT + 1))
def test_stored_model_loads_first_in_new_process(version, kind, tmp_path):
    """The routes rotate, so that each format and each kind meets each route. TensorFlow is imported only once."""
    route = ROUTES[(version + KINDS.index(kind)) % len(ROUTES)]
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["textrisk_cli.commands", __name__])
    with ProcessPoolExecutor(1, context) as executor:
        future = executor.submit(score_first_model, route, *get_paths(version, kind), tmp_path / "scores.csv")
        assert_stored_scores(future.result(), version, kind)


def test_command_scores_format_3_whatever_the_backend_variable(tmp_path, monkeypatch):
    monkeypatch.setenv("KERAS_BACKEND", "jax")
    run_python("-m", "textrisk_cli", "score", *get_paths(3, "han"), "--out", tmp_path / "scores.csv")
    assert_stored_scores(pd.read_csv(tmp_path / "scores.csv")["claims_pred"], 3, "han")


def test_import_rejects_another_backend(monkeypatch):
    monkeypatch.setattr(keras.config, "backend", lambda: "jax")
    with pytest.raises(ImportError, match=r"the backend is 'jax'.*KERAS_BACKEND=tensorflow"):
        runpy.run_path(layer_base.__file__)


@pytest.fixture
def set_global_dtypes():
    def set_dtypes(policy, floatx):
        keras.config.set_dtype_policy(policy)
        keras.config.set_floatx(floatx)

    yield set_dtypes
    set_dtypes("float32", "float32")


@pytest.mark.parametrize(
    ("version", "kind", "policy", "floatx"),
    [
        (3, "han", "mixed_float16", "float32"),
        (2, "bert", "float64", "float64"),
        (1, "glm", "bfloat16", "bfloat16"),
        (4, "han", "float16", "float16"),
        (4, "bert", "mixed_bfloat16", "float32"),
    ],
)
def test_stored_scores_ignore_global_dtypes(version, kind, policy, floatx, set_global_dtypes):
    set_global_dtypes(policy, floatx)
    assert_stored_scores(score_with_load(*get_paths(version, kind), None), version, kind)
    assert (keras.config.dtype_policy().name, keras.config.floatx()) == (policy, floatx)


def test_embeddings_ignore_global_dtypes(tiny_backbone, set_global_dtypes):
    expected = embed(["hail on the van"], tiny_backbone)
    set_global_dtypes("float16", "float16")
    np.testing.assert_array_equal(embed(["hail on the van"], tiny_backbone), expected)


@force_component_weights()
def test_fit_ignores_global_dtypes(claims, set_global_dtypes):
    def fit_and_predict():
        model = TextRiskRegressor(text="note", components=["han"], epochs=1, verbose=False)
        return model.fit(claims[:100], "claims").predict(claims[150:170])

    expected = fit_and_predict()
    set_global_dtypes("mixed_float16", "float32")
    np.testing.assert_allclose(fit_and_predict(), expected, rtol=1e-5)


def test_load_error_states_exception_inside_keras_wrapper(monkeypatch):
    def raise_type_error(self, *args, **kwargs):
        raise TypeError("unexpected argument 'gain'")

    monkeypatch.setattr(HiddenLayer, "__init__", raise_type_error)
    with pytest.raises(InputError, match=r"\(format 3, saved with Keras .*: TypeError: unexpected argument 'gain'$"):
        load(STORED_MODELS_DIRECTORY / "3" / "bert.keras")


def test_load_error_states_corrupt_weights(tmp_path):
    with (
        zipfile.ZipFile(STORED_MODELS_DIRECTORY / "4" / "glm.keras") as source,
        zipfile.ZipFile(tmp_path / "a.keras", "w") as target,
    ):
        for name in source.namelist():
            target.writestr(name, source.read(name)[:1000] if name.endswith(".h5") else source.read(name))
    with pytest.raises(InputError, match="OSError: .*truncated file"):
        load(tmp_path / "a.keras")
