"""Every format version's models still load and keep their scores. Never rewrite a directory once it is released.

To add a version, run `python -m tests.serialization.test_stored_models DIRECTORY` on the oldest supported Keras.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import keras
import numpy as np
import pandas as pd
import pytest

from tests.support import (
    NEWEST_STORED_FORMAT,
    STORED_MODELS_DIRECTORY,
    STORED_PATHS,
    make_graph_inputs,
    save_tiny_backbone,
)
from textrisk_tf import GLMRegressor, HANRegressor, RiskBERTRegressor, TextRiskClassifier, TextRiskRegressor, load
from textrisk_tf.data import simulate_claims
from textrisk_tf.evaluation import evaluate
from textrisk_tf.explain import explain_record, risk_predictors
from textrisk_tf.export import SessionModel

KINDS = ("glm", "han", "bert")


def predict_distribution(model, frame):
    return model.predict_table(frame, [0.9], [3]).drop(columns=frame.columns)


def predict_with_reasons(model, frame):
    return model.predict_table(frame, reasons=1).drop(columns=frame.columns)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("version", range(1, NEWEST_STORED_FORMAT + 1))
def test_a_stored_model_keeps_its_scores(version, kind):
    directory = STORED_MODELS_DIRECTORY / str(version)
    model = load(directory / f"{kind}.keras")
    frame = pd.read_csv(directory / "rows.csv")
    np.testing.assert_allclose(
        predict_distribution(model, frame), pd.read_csv(directory / f"{kind}.csv"), rtol=1e-5, atol=1e-6
    )
    assert evaluate(model, frame).targets["claims"].verdict.word == "in-sample"
    keras_predictions = keras.models.load_model(directory / f"{kind}.keras").predict(frame, verbose=0)["lambda"][:, 0]
    np.testing.assert_allclose(keras_predictions, model.predict(frame), rtol=1e-5)


@pytest.mark.parametrize(
    ("version", "kind"),
    [(int(path.parent.name), path.stem) for path in STORED_PATHS if path.stem not in KINDS],
)
def test_a_stored_model_of_classes_or_amounts_keeps_its_scores(version, kind):
    directory = STORED_MODELS_DIRECTORY / str(version)
    model = load(directory / f"{kind}.keras")
    frame = pd.read_csv(directory / "rows.csv")
    expected = pd.read_csv(directory / f"{kind}.csv")
    pd.testing.assert_frame_equal(predict_with_reasons(model, frame), expected, check_dtype=False, rtol=1e-4)


@pytest.mark.parametrize(("version", "kind"), [(1, "glm"), (2, "han"), (3, "bert")])
def test_an_older_model_can_be_explained_saved_again_and_exported(version, kind, tmp_path):
    directory = STORED_MODELS_DIRECTORY / str(version)
    load(directory / f"{kind}.keras").save(tmp_path / "again.keras")
    model = load(tmp_path / "again.keras")
    frame = pd.read_csv(directory / "rows.csv")
    expected = pd.read_csv(directory / f"{kind}.csv")["claims_pred"]
    np.testing.assert_allclose(model.reasons(frame).groupby("row")["factor"].prod(), expected, rtol=1e-5)
    assert explain_record(model, frame[:1]).words["effect"].any()
    assert len(risk_predictors(model, simulate_claims(200, 1), terms=5, deletions=2))
    with SessionModel(model.export(tmp_path / "served")) as served:
        np.testing.assert_allclose(
            served.run(make_graph_inputs(model, frame, True))["lambda"][:, 0], expected, rtol=1e-5
        )


def test_a_stored_model_can_be_refitted():
    path = STORED_MODELS_DIRECTORY / "5" / "glm.keras"
    claims = simulate_stored_claims()
    refitted = GLMRegressor(verbose=False).fit(claims, init_model=path)
    assert refitted.card_["refit"]["new_rows"] == 0
    np.testing.assert_allclose(refitted.predict(claims), load(path).predict(claims), rtol=0.01)


def simulate_stored_claims():
    """Return claims on which every component earns a weight: with a threshold, an interaction and a word order."""
    claims = simulate_claims(1500)
    generator = np.random.default_rng(1)
    estimates = generator.integers(1, 100, len(claims))
    is_at_fault = generator.random(len(claims)) < 0.5
    claims["note"] += [f" Estimate {estimate} hours." for estimate in estimates]
    claims["note"] += np.where(is_at_fault, " We then hit then them.", " Them then hit then we.")
    claims["note"] += generator.choice([" Fire.", " No fire.", " Admitted by Mr Novak.", ""], len(claims))
    rates = claims["true_rate"] * np.where(estimates > 70, 3, 1) * np.where(is_at_fault, 2, 1)
    rates *= np.where(claims["note"].str.contains(" Fire"), np.where(claims["speed"] > 50, 3, 1.5), 1)
    # Even a backbone with random weights can learn something of this.
    claims["claims"] = generator.poisson(rates * (1 + claims["note"].str.count("damage")))
    claims["size"] = pd.qcut(claims["claims"], 3, labels=False)
    claims["loss"] = (100.0 + 90 * claims["claims"]).clip(0, 1500)
    return claims.assign(ded=50 * (claims.index % 2), lim=1500, sex=generator.choice(["f", "m"], len(claims)))


def write_stored_models(directory):
    claims = simulate_stored_claims()
    rows = claims[:10].copy()
    rows.loc[9, "note"] += " The ambulanec was for whiplashes, twenty-five days ago."
    class_settings = {
        "text": "note",
        "covariates": ["speed", "region"],
        "exclude_terms": ["admitted"],
        "verbose": False,
    }
    settings = class_settings | {"exposure": "years"}
    directory.mkdir(parents=True)
    rows.to_csv(directory / "rows.csv", index=False)
    with TemporaryDirectory() as backbone:
        save_tiny_backbone(Path(backbone), claims["note"])
        models = {
            "glm": GLMRegressor(**settings),
            "han": TextRiskRegressor(**settings),
            "bert": RiskBERTRegressor(**settings, components=["linear", "bert"], backbone=backbone, window=24),
            "recurrent": HANRegressor(**settings, protected="sex", embedding_width=8, word_units=8, sentence_units=8),
            "classes": TextRiskClassifier(**class_settings, components=["linear", "ngrams", "trees"]),
            "payments": GLMRegressor(**class_settings, family="lognormal", deductible="ded", limit="lim"),
            "large-losses": GLMRegressor(**class_settings, family="gamma", large_loss=1000),
        }
        targets = {"classes": "size", "payments": "loss", "large-losses": "loss"}
        for kind, model in models.items():
            model.fit(claims, targets.get(kind, "claims"))
            assert model.model_.predictor.component_weights.all(), f"{kind} has a component that never runs"
            model.save(directory / f"{kind}.keras")
            predict = predict_distribution if kind in KINDS else predict_with_reasons
            predict(model, rows).to_csv(directory / f"{kind}.csv", index=False)


if __name__ == "__main__":
    write_stored_models(Path(sys.argv[1]))
