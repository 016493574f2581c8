"""Fits that must not reprice claims for no reason, and refits from `init_model`."""

import numpy as np
import pandas as pd
import pytest

from tests.support import STORED_MODELS_DIRECTORY, run_python
from textrisk_tf import (
    GLMRegressor,
    HANRegressor,
    InputError,
    RiskBERTRegressor,
    TextRiskClassifier,
    TextRiskRegressor,
    load,
)
from textrisk_tf.data import simulate_claims
from textrisk_tf.dataset.loading import load_dataset

pytestmark = pytest.mark.filterwarnings("ignore::textrisk_tf.DataWarning")
SETTINGS = {"text": "note", "covariates": ["speed", "region"], "exposure": "years", "verbose": False}


@pytest.fixture(scope="module")
def book():
    return simulate_claims(2000, seed=5)


@pytest.fixture(scope="module")
def previous(book):
    return TextRiskRegressor(**SETTINGS, epochs=2).fit(book[:1350], "claims")


def test_the_order_of_the_rows_changes_nothing(book, previous):
    shuffled = TextRiskRegressor(**SETTINGS, epochs=2).fit(book[:1350].sample(frac=1, random_state=1), "claims")
    assert shuffled.card_["best_epoch"] > 0
    assert shuffled.fingerprint_ == previous.fingerprint_


def test_a_refit_on_the_same_rows_gives_the_same_predictions(book, previous):
    refit = TextRiskRegressor(verbose=False).fit(book[:1350], init_model=previous)
    assert refit.card_["refit"]["new_rows"] == 0
    np.testing.assert_allclose(refit.predict(book[1500:]), previous.predict(book[1500:]), rtol=2e-3)


def test_a_refit_learns_a_new_word_and_level_and_leaves_other_prices_alone(book, previous, tmp_path, capsys):
    generator = np.random.default_rng(0)
    table = book[:1500].copy()
    table.loc[1350:1409, "note"] += " The battery ignited."
    table.loc[1410:1469, "region"] = "island"
    table.loc[1350:1469, "claims"] = generator.poisson(4 * table.loc[1350:1469, "true_rate"])
    previous.save(tmp_path / "previous.keras")
    refit = TextRiskRegressor().fit(table, init_model=tmp_path / "previous.keras")

    test = book[1500:]
    predictions = refit.predict(test)
    changes = predictions / previous.predict(test)
    assert np.median(changes) == pytest.approx(1, abs=0.1)
    assert np.mean(np.abs(changes / np.median(changes) - 1) < 0.1) > 0.95
    for changed in (test.assign(note=test["note"] + " The battery ignited."), test.assign(region="island")):
        assert 2.8 < np.median(refit.predict(changed) / predictions) < 5.5
    assert refit.card_["tree_counts"] == previous.card_["tree_counts"]
    assert "battery" in refit.model_.component("han").get_encoder("note").get_vocabulary()
    assert refit.card_["settings"] == previous.card_["settings"] | {"verbose": True}

    before, after = previous.predict(table), refit.predict(table)
    share = np.mean(np.abs(after / before * before.sum() / after.sum() - 1) > 0.1)
    assert refit.card_["refit"]["dislocation"]["claims"]["large_change_share"] == pytest.approx(share, abs=0.005)
    assert "dislocation from init_model, with 150 new rows" in capsys.readouterr().out


def test_a_refit_keeps_a_monotone_effect(book):
    settings = {"covariates": ["region"], "monotone": {"speed": 1}, "components": ["trees", "linear"], "verbose": False}
    is_new = book.index >= 1500
    rates = np.where(is_new, 9 - book["speed"] / 12, 1 + 4 * (book["speed"] > 50))
    table = book.assign(claims=np.random.default_rng(0).poisson(rates))
    previous_model = TextRiskRegressor(**settings).fit(table[~is_new], "claims")
    refit = TextRiskRegressor(verbose=False).fit(table, init_model=previous_model)
    curves = np.log([refit.predict(table[:20].assign(speed=speed)) for speed in range(10, 91, 4)])
    assert np.diff(curves, axis=0).min() > -1e-6
    assert np.ptp(curves, axis=0).min() > 0.2


def test_no_row_is_validated_on_a_fit_that_has_seen_it(book):
    table = book[:600].assign(policy=np.arange(600), day=np.arange(600))
    estimator = GLMRegressor(**SETTINGS, group="policy", time="day")
    previous_model = estimator.fit(table[:570], "claims").model_
    # Renumbering the policies moves most rows to another fold.
    datasets = [
        load_dataset(estimator, estimator.presets[None], rows, "claims", n_splits=5, init_model=model)
        for rows, model in ((table[:570], None), (table.assign(policy=table["policy"] + 1000), previous_model))
    ]
    for old_fold, new_fold in zip(*(dataset.splits.folds for dataset in datasets), strict=True):
        validated = set(datasets[1].row_indices[new_fold.validation_indices])
        assert validated and not validated & set(datasets[0].row_indices[old_fold.train_indices])


def test_an_unpenalized_refit_is_the_maximum_likelihood_fit_with_the_previous_base_level(book):
    settings = {"covariates": ["speed", "region"], "exposure": "years", "verbose": False}
    table = book.assign(region=book["region"].where(book.index < 1900, "abroad"))
    refit = GLMRegressor(verbose=False).fit(table, init_model=GLMRegressor(**settings).fit(table[:1800], "claims"))
    expected = GLMRegressor(**settings).fit(table, "claims")
    np.testing.assert_allclose(refit.predict(table), expected.predict(table), rtol=1e-5)
    assert refit.coefficients()["term"].iloc[-1] == "region[abroad]"


@pytest.mark.parametrize("kind", ["han", "bert", "classes"])
def test_each_kind_of_network_continues_from_its_weights(book, tiny_backbone, kind):
    settings = {"text": "note", "covariates": ["region"], "epochs": 2, "learning_rate": 0.01, "verbose": False}
    estimator = {
        "han": HANRegressor(**settings, components=["han"], n_splits=2, word_units=4, sentence_units=4),
        "bert": RiskBERTRegressor(**settings, components=["bert"], backbone=tiny_backbone),
        "classes": TextRiskClassifier(**settings, n_splits=2),
    }[kind]
    table = book[:400].assign(
        y=pd.qcut(book["true_rate"] / book["years"], 3, labels=False)[:400] + 1,
        region=book["region"].where(book.index < 390, "island")[:400],
    )
    score = "predict_proba" if kind == "classes" else "predict"
    expected = getattr(estimator.fit(table[:360], "y"), score)(book[1500:1600])
    refit = type(estimator)(verbose=False).fit(table, init_model=estimator)
    assert refit.history_["y_deviance"][0] < estimator.history_["y_deviance"][0]
    assert np.corrcoef(getattr(refit, score)(book[1500:1600]).ravel(), expected.ravel())[0, 1] > 0.98


@pytest.mark.parametrize(
    ("estimator", "row_count", "change", "message"),
    [
        (TextRiskRegressor(seed=1), 1500, {}, "fitted with seed=0, and a refit cannot change that to 1"),
        (TextRiskRegressor(exclude_terms=["van"]), 1500, {}, "exclude_terms=None"),
        (GLMRegressor(), 1500, {}, "is a TextRiskRegressor"),
        (TextRiskRegressor(), 150, {}, "needs the whole table"),
        (TextRiskRegressor(), 1500, {"speed": "fast"}, "other quantities"),
    ],
)
def test_an_incompatible_refit_is_refused(book, previous, estimator, row_count, change, message):
    with pytest.raises(InputError, match=message):
        estimator.fit(book[:row_count].assign(**change), "claims", init_model=previous)


def test_a_model_of_an_older_format_is_refused_with_the_reason(book):
    with pytest.raises(InputError, match="does not record which rows.*format 5"):
        GLMRegressor().fit(book, "claims", init_model=STORED_MODELS_DIRECTORY / "4" / "glm.keras")


def test_the_command_refits_in_a_new_process(book, tmp_path):
    GLMRegressor(**SETTINGS, n_splits=2).fit(book[:450], "claims").save(tmp_path / "old.keras")
    book[:500].to_csv(tmp_path / "claims.csv", index=False)
    arguments = ("fit", "claims.csv", "--init-model", "old.keras", "--out", "new.keras")
    assert "with 50 new rows" in run_python("-m", "textrisk_cli", *arguments, cwd=tmp_path).stdout
    assert load(tmp_path / "new.keras").schema_.columns == ["note", "speed", "region", "years"]
