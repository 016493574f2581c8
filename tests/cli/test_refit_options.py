"""The estimator and the arguments that `fit --init-model` passes to the library."""

import shutil
from unittest import mock

import pytest

from tests.support import STORED_MODELS_DIRECTORY, run_command
from textrisk_tf import GLMRegressor, TextRiskClassifier, TextRiskRegressor
from textrisk_tf.errors import InputError


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(STORED_MODELS_DIRECTORY / "4" / "rows.csv", "rows.csv")
    shutil.copy(STORED_MODELS_DIRECTORY / "4" / "glm.keras", "previous.keras")


@pytest.mark.parametrize(
    ("previous_kind", "options", "estimator_class", "changed_arguments"),
    [
        ("GLMRegressor", "--text note --out new.keras", GLMRegressor, {"text": "note"}),
        ("GLMRegressor", "--model auto --out previous.keras", TextRiskRegressor, {}),
        ("TextRiskClassifier", "--out new.keras", TextRiskClassifier, {}),
    ],
)
def test_refit_follows_the_previous_model(previous_kind, options, estimator_class, changed_arguments):
    previous = mock.Mock(card_={"estimator": previous_kind}, schema_=mock.Mock(outcomes=("y",), columns=["note"]))
    fit = mock.Mock(side_effect=InputError("stop"))
    with (
        mock.patch("textrisk_cli.commands.modeling.load", return_value=previous),
        mock.patch.object(estimator_class, "fit", lambda *args, **kwargs: fit(*args, **kwargs)),
    ):
        run_command("fit", "rows.csv", "--init-model", "previous.keras", *options.split())
    estimator, _, targets = fit.call_args.args
    assert estimator.get_params() == estimator_class(**changed_arguments).get_params()
    assert targets == ["y"]
    assert fit.call_args.kwargs["init_model"] == "previous.keras"


def test_alias_of_the_previous_model_is_not_overwritten(tmp_path, capsys):
    (tmp_path / "latest.keras").symlink_to("previous.keras")
    assert run_command(*"fit rows.csv --init-model previous.keras --out latest.keras".split()) == 1
    assert "would change the input" in capsys.readouterr().err


def test_target_is_required_without_a_previous_model(capsys):
    assert run_command(*"fit rows.csv --text note --out new.keras".split()) == 1
    assert "--target is required" in capsys.readouterr().err
