import os
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from unittest import mock

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
# Spark's jobs end before the JVM's optimizing compiler or parallel garbage collector would pay off.
os.environ.setdefault("JAVA_TOOL_OPTIONS", "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC")
# A mirror may set a timeout of decades, which overflows in Hugging Face's HTTP client.
os.environ["HF_HUB_ETAG_TIMEOUT"] = str(min(int(os.environ.get("HF_HUB_ETAG_TIMEOUT", "10")), 86_400))

import joblib
import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from hypothesis import HealthCheck, settings

from tests.graph_optimization import enable_grappler, reduce_first_call_cost
from tests.support import (
    NEWEST_STORED_FORMAT,
    RATING_SETTINGS,
    STORED_MODELS_DIRECTORY,
    force_component_weights,
    keep_last_epoch,
    save_tiny_backbone,
)
from textrisk_tf import GLMRegressor, RiskBERTRegressor, TextRiskRegressor, load
from textrisk_tf.data import simulate_claims
from textrisk_tf.export import SessionModel
from textrisk_tf.losses import ExponentialFamilyLoss
from textrisk_tf.models import Numeric, Schema, build_han, learn_vocabulary

settings.register_profile(
    "quick", max_examples=30, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")
reduce_first_call_cost()
tf.random.set_seed(0)

# The files with one tuple's prefixes share a worker. The slowest start first, so that the workers finish together.
SLOW_GROUPS = (
    ("tests/test_docs.py",),
    ("tests/export/", "tests/inference/"),
    ("tests/components/test_components.py",),
    ("tests/text/test_backbones.py",),
    ("tests/estimators/test_classes.py",),
    ("tests/estimators/test_fitting.py",),
    ("tests/serialization/test_first_load.py",),
    ("tests/serialization/test_stored_models.py",),
    ("tests/test_spark.py",),
)


def get_group_rank(item):
    ranks = (rank for rank, prefixes in enumerate(SLOW_GROUPS) if item.nodeid.startswith(prefixes))
    return next(ranks, len(SLOW_GROUPS))


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(items):
    """Prepare for `--dist loadgroup`. Any file outside `SLOW_GROUPS` is a group of its own."""
    for item in items:
        rank = get_group_rank(item)
        item.add_marker(pytest.mark.xdist_group(f"slow-{rank}" if rank < len(SLOW_GROUPS) else item.path.stem))
    result = yield
    items.sort(key=get_group_rank)
    return result


@pytest.fixture
def grappler():
    """Run a test with TensorFlow's default graph optimization, which the other tests disable."""
    with enable_grappler():
        yield


@pytest.fixture(autouse=True)
def seed_keras():
    # `tf.random.set_seed` empties the kernel cache, so each test would compile every shared graph again.
    with mock.patch.object(tf.random, "set_seed"):
        keras.utils.set_random_seed(0)


@pytest.fixture(scope="session")
def data_directory():
    directory = Path(os.environ.get("TEXTRISK_DATA", "absent"))
    if not (directory / "nmvccs").is_dir():
        pytest.skip("set TEXTRISK_DATA to the directory of real data sets")
    return directory


@pytest.fixture(scope="session")
def claims():
    frame = simulate_claims(700, seed=1).rename(columns={"speed": "Vitesse (km/h)", "region": "Région"})
    generator = np.random.default_rng(0)
    return frame.assign(
        cost=generator.gamma(40.0, frame["true_rate"] / 4),
        tariff=generator.normal(0, 0.05, len(frame)),
        policy=frame.index // 3,
    )


@pytest.fixture(scope="session")
def tiny_backbone(tmp_path_factory, claims):
    return str(save_tiny_backbone(tmp_path_factory.mktemp("backbone"), claims["note"]))


@pytest.fixture(scope="session")
def get_fitted_model(claims, tiny_backbone):
    """Fit each kind of model once, on two targets and every kind of input. Other kinds are stored models."""
    settings = {"text": "note", "family": ["poisson", "gamma"], "offset": "tariff", "verbose": False, **RATING_SETTINGS}
    models = {
        "glm": GLMRegressor(**settings),
        "auto": TextRiskRegressor(**settings, epochs=6),
        "bert": RiskBERTRegressor(**settings, epochs=2, backbone=tiny_backbone, window=24),
    }

    def get(kind):
        if kind not in models:
            models[kind] = load(STORED_MODELS_DIRECTORY / str(NEWEST_STORED_FORMAT) / f"{kind}.keras")
        if not hasattr(models[kind], "model_"):
            # These models test the interfaces, so each component must run. test_components.py tests the weights.
            with force_component_weights(), keep_last_epoch():
                models[kind].fit(claims[:500], ["claims", "cost"])
            assert models[kind].card_.get("best_epoch") != 0, "a model that ignores the text would prove little"
        return models[kind]

    return get


@pytest.fixture(scope="session", params=["glm", "auto", "bert"])
def model(request, get_fitted_model):
    return get_fitted_model(request.param)


@pytest.fixture(scope="session")
def keras_han(claims):
    """The builder's HAN of docs/api.md, with a covariate, after Keras's `compile` and `fit`."""
    train = claims[:256].rename(columns={"Vitesse (km/h)": "speed"})
    schema = Schema(text="note", numeric=(Numeric("speed", 50, 20),), exposure="years", targets=("claims",))
    model = build_han(learn_vocabulary(train["note"]), schema, word_units=4, sentence_units=4)
    x = {"note": train["note"].to_numpy(object), "speed": train["speed"].to_numpy(), "years": train["years"].to_numpy()}
    model.adapt(x, train["claims"])
    model.compile(keras.optimizers.Adam(0.01), ExponentialFamilyLoss("poisson"))
    model.fit(x, train["claims"].to_numpy(), epochs=2, verbose=0)
    return model


@pytest.fixture(scope="session")
def get_export_directory(tmp_path_factory):
    """Export a model once for all of pytest's processes, and return its version's directory."""
    shared_directory = tmp_path_factory.getbasetemp()
    shared_directory = shared_directory.parent if "PYTEST_XDIST_WORKER" in os.environ else shared_directory

    def get(model):
        directory = shared_directory / joblib.hash([model.card_["fingerprint"], model.model_.get_weights()]) / "claims"
        # The files do not depend on Grappler, and `get_session` runs them with it.
        return directory / "1" if (directory / "1").exists() else model.export(directory)

    return get


@pytest.fixture(scope="session")
def get_session(get_export_directory):
    """Load a model's export once, with the server's graph optimization. Tests must not close the Session."""
    with ExitStack() as stack:

        @cache
        def get(model):
            with enable_grappler():
                return stack.enter_context(SessionModel(get_export_directory(model)))

        yield get


@pytest.fixture
def stored_rows():
    return pd.read_csv(STORED_MODELS_DIRECTORY / str(NEWEST_STORED_FORMAT) / "rows.csv")


@pytest.fixture
def new_claims(claims):
    return claims[500:].reset_index(drop=True)
