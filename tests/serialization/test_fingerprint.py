"""The model's fingerprint, and the removal of a fit's results once its weights change."""

import json
from unittest import mock

import keras
import numpy as np
import pytest

from tests.support import RATING_SETTINGS, STORED_MODELS_DIRECTORY, make_graph_inputs, run_command
from textrisk_tf import GLMRegressor, InputError, load
from textrisk_tf.export import ServingClient
from textrisk_tf.export.export_metadata import describe_model
from textrisk_tf.losses import ExponentialFamilyLoss
from textrisk_tf.monitoring import monitor
from textrisk_tf.report import write_report

# Signed reports quote fingerprints, so a stored model's must not change with the process or the release.
STORED_FINGERPRINTS = {
    "1/glm": "874e5fdc87bd6bc1919d32c707df00f4",
    "2/bert": "47d53de93ab5e7ea095d66b712c2b64a",
    "3/han": "585b896dfa33e512c559f685aa162104",
    "4/glm": "c19f5463bd47ceb3c08db7a88bb7174a",
    "4/han": "8e2ebc5906786689d1e47e365038bdd8",
    "5/han": "e74a24bf6e6798b1f47db96e6c39f4cc",
}


def reload_model(model, tmp_path):
    model.save(tmp_path / "model.keras")
    return load(tmp_path / "model.keras")


@pytest.mark.parametrize(("name", "expected"), STORED_FINGERPRINTS.items())
def test_stored_model_keeps_its_fingerprint(name, expected, tmp_path):
    model = load(STORED_MODELS_DIRECTORY / f"{name}.keras")
    assert model.fingerprint_ == reload_model(model, tmp_path).fingerprint_ == expected


def test_saving_preserves_the_fingerprint_and_the_results(model, tmp_path):
    reloaded = reload_model(model, tmp_path)
    assert reloaded.fingerprint_ == model.fingerprint_ == describe_model(reloaded.model_)["fingerprint"]
    assert json.dumps(reloaded.card_, sort_keys=True) == json.dumps(model.card_, sort_keys=True)
    assert "held_out" in reloaded.card_["targets"]["claims"]
    reloaded.model_.trainable = False
    assert reloaded.fingerprint_ == model.fingerprint_


def test_score_command_and_client_give_the_fingerprint(tmp_path, capsys):
    directory = STORED_MODELS_DIRECTORY / "4"
    assert run_command("score", directory / "glm.keras", directory / "rows.csv", "--out", tmp_path / "scores.csv") == 0
    assert capsys.readouterr().out.endswith(f"Model fingerprint: {STORED_FINGERPRINTS['4/glm']}\n")

    description = describe_model(load(directory / "glm.keras").model_)
    with mock.patch("textrisk_tf.export.client.RestTransport") as transport_class:
        transport_class.return_value.predict = lambda *_: {"description": [json.dumps(description)]}
        assert ServingClient("http://localhost:8501/v1/models/claims").fingerprint_ == STORED_FINGERPRINTS["4/glm"]
        del description["fingerprint"]
        assert ServingClient("http://localhost:8501/v1/models/claims").fingerprint_ is None


def test_fingerprint_depends_on_the_predictions_and_not_on_the_data_or_layer_names(claims):
    first, second, other = (
        GLMRegressor(text="note", penalty=penalty, verbose=False).fit(claims[:100], "claims")
        for penalty in (0.1, 0.1, 0.2)
    )
    assert first.card_["fingerprint"] == other.card_["fingerprint"]
    assert first.fingerprint_ == second.fingerprint_ != other.fingerprint_
    second.model_.predictor.intercept += 1e-9
    assert first.fingerprint_ != second.fingerprint_


def test_keras_training_drops_the_results_of_the_fit(claims, new_claims, tmp_path):
    model = GLMRegressor(**RATING_SETTINGS, verbose=False).fit(claims[:500], "claims")
    fingerprint = model.fingerprint_
    assert model.coefficients()["std_error"].notna().all()
    model.model_.compile(keras.optimizers.SGD(0.01), ExponentialFamilyLoss("poisson"))
    model.model_.fit(make_graph_inputs(model, new_claims), new_claims["claims"].to_numpy("float32"), verbose=0)
    for trained in (model, reload_model(model, tmp_path)):
        assert not trained.card_["targets"]["claims"].keys() & {"held_out", "predictive"}
        assert trained.coefficients()["std_error"].isna().all()
        assert trained.components_["deviance"].isna().all()
        assert "deviance" not in trained.summary()
        assert trained.fingerprint_ == model.fingerprint_ != fingerprint
        with pytest.raises(InputError, match="weights were changed after the fit"):
            trained.predict_table(new_claims, quantiles=[0.9])
    assert "weights were changed" in str(monitor(model, new_claims))
    write_report(model, new_claims, tmp_path / "report.html")
    assert "weights were changed" in (tmp_path / "report.html").read_text().split("<main>")[0]


@pytest.mark.parametrize("name", ["1/glm", "4/classes"])
def test_assigning_a_weight_of_an_older_model_drops_its_results_on_saving(name, tmp_path):
    model = load(STORED_MODELS_DIRECTORY / f"{name}.keras")
    model.model_.set_weights(model.model_.get_weights())
    assert "weights_changed" not in model.card_
    model = load(STORED_MODELS_DIRECTORY / f"{name}.keras")
    weight = model.model_.trainable_weights[-1]
    weight.assign(np.asarray(weight) + 0.1)
    card = reload_model(model, tmp_path).card_
    assert card["weights_changed"]
    assert not any(entry.get("held_out") for entry in [*card["targets"].values(), card.get("classes", {})])
