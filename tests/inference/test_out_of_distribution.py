"""The bound on a text's effect, and the output `out_of_distribution`."""

import itertools
import string

import keras
import numpy as np
import pandas as pd
import pytest

from tests.support import STORED_MODELS_DIRECTORY
from textrisk_tf import DataWarning, GLMRegressor, InputError, TextRiskClassifier, load
from textrisk_tf.export.session import SessionModel
from textrisk_tf.inference.scorer import Scorer
from textrisk_tf.monitoring import monitor

pytestmark = pytest.mark.filterwarnings("ignore::textrisk_tf.DataWarning")

SEVERE_WORDS = ["fire", "flood", "collapse", "explosion", "fracture", "rollover", "surgery", "lightning"]
MINOR_WORDS = ["scratch", "dent", "chip", "scuff", "mirror", "bumper", "sticker", "wiper"]
SEVERE_NOTE = " ".join(SEVERE_WORDS)
MINOR_NOTE = " ".join(MINOR_WORDS)
FOREIGN_NOTE = "pojazd uderzył drzewo kierowca ranny"


def simulate_notes(row_count, seed):
    """Each severe word adds 0.7 to η and each minor one subtracts it. A note has two such words."""
    generator = np.random.default_rng(seed)
    effects = dict.fromkeys(SEVERE_WORDS, 0.7) | dict.fromkeys(MINOR_WORDS, -0.7)
    word_pairs = generator.choice(list(effects), (row_count, 2))
    fillers = generator.choice(["zq" + letter * 4 for letter in string.ascii_lowercase], (row_count, 2))
    eta = np.vectorize(effects.get)(word_pairs).sum(axis=1)
    return pd.DataFrame(
        {
            "note": [" ".join(words) for words in np.hstack([word_pairs, fillers])],
            "speed": generator.uniform(20.1, 80.1, row_count),
            "region": generator.choice(["city", "coast"], row_count),
            "year": generator.integers(2015, 2025, row_count),
            "claims": generator.poisson(np.exp(2 + eta)),
            "days": generator.normal(1000 * eta, 300),
        }
    )


@pytest.fixture(scope="module")
def training_rows():
    return simulate_notes(500, seed=0)


@pytest.fixture(scope="module")
def bounded_model(training_rows):
    return GLMRegressor(
        text="note", covariates=["speed", "region"], trend="year", family=["poisson", "gaussian"], verbose=False
    ).fit(training_rows, ["claims", "days"])


def make_rows(*overrides):
    row = {"note": "fire dent", "speed": 50.0, "region": "city", "year": 2020}
    return pd.DataFrame([row | override for override in overrides])


def test_text_effect_is_clipped_at_the_training_range_plus_a_margin(bounded_model, training_rows):
    usual = bounded_model.predict(make_rows(*({"note": note} for note in training_rows["note"])))
    highest, lowest = bounded_model.predict(make_rows({"note": SEVERE_NOTE}, {"note": MINOR_NOTE}))
    margin = np.log(1.5) * training_rows["days"].std(ddof=0)
    np.testing.assert_allclose(highest, [usual[:, 0].max() * 1.5, usual[:, 1].max() + margin], rtol=1e-4)
    np.testing.assert_allclose(lowest, [usual[:, 0].min() / 1.5, usual[:, 1].min() - margin], rtol=1e-4)


def test_reasons_of_a_clipped_row_are_scaled_and_reproduce_its_prediction(bounded_model):
    rows = make_rows({"note": SEVERE_NOTE}, {"note": MINOR_NOTE}, {})
    reasons = bounded_model.reasons(rows, top=20)
    claims, days = (reasons[reasons["target"] == target] for target in ("claims", "days"))
    predictions = bounded_model.predict(rows)
    np.testing.assert_allclose(claims.groupby("row")["factor"].prod(), predictions[:, 0], rtol=1e-5)
    np.testing.assert_allclose(days.groupby("row")["factor"].sum(), predictions[:, 1], rtol=1e-5)
    np.testing.assert_allclose(claims.query("kind == 'other'")["factor"], 1, rtol=1e-5)
    assert (claims.query("row == 0 and kind == 'term'")["factor"] > 1).sum() == len(SEVERE_WORDS)
    assert claims.query("name == 'speed'")["factor"].round(9).nunique() == 1


def test_each_cause_is_marked_by_every_interface(bounded_model, training_rows, tmp_path):
    long_note = " ".join(f"{first} {second}" for first, second in zip(SEVERE_WORDS, MINOR_WORDS, strict=True))
    unusual = [{"note": SEVERE_NOTE}, {"note": long_note}, {"note": FOREIGN_NOTE}, {"speed": 81}, {"region": "moon"}]
    usual = [{}, {"year": 2030}, {"speed": np.nan}, {"speed": np.inf}, {"note": ""}, {"note": "fire dent kierowca"}]
    rows = make_rows(*unusual, *usual)
    expected = [True] * len(unusual) + [False] * len(usual)
    with pytest.warns(DataWarning, match="out of distribution in 5 rows"):
        scored = bounded_model.predict_table(rows, diagnostics=True)
    assert scored["out_of_distribution"].tolist() == expected
    assert "out_of_distribution" not in bounded_model.predict_table(rows)
    assert not bounded_model.predict_table(training_rows, diagnostics=True)["out_of_distribution"].any()

    bounded_model.save(tmp_path / "model.keras")
    results = [keras.models.load_model(tmp_path / "model.keras").predict(rows, verbose=0)]
    inputs = {name: rows[name].to_numpy() for name in rows}
    with SessionModel(bounded_model.export(tmp_path / "export")) as session:
        results += [session.run(inputs, signature) for signature in ("serving_default", "score", "explain")]
    for outputs in results:
        assert outputs["out_of_distribution"].tolist() == expected
        np.testing.assert_allclose(outputs["lambda"], scored[["claims_pred", "days_pred"]], rtol=1e-5)


def test_monitor_flags_a_rising_share(bounded_model):
    feed = simulate_notes(300, seed=1)
    for outlier_count, is_flagged in [(0, False), (60, True)]:
        changed_feed = feed.assign(note=feed["note"].mask(feed.index < outlier_count, SEVERE_NOTE))
        check = monitor(bounded_model, changed_feed).drift.set_index("measure").loc["share of rows out of distribution"]
        assert check["flagged"] == is_flagged
        assert check["now"] == pytest.approx(outlier_count / 300, abs=0.015)


def test_export_without_the_output_scores_but_gives_no_diagnostics(bounded_model):
    def compute_older_outputs(inputs, reason_count):
        outputs = bounded_model.model_.compute_outputs(inputs)
        return {name: outputs[name] for name in ("lambda", "valid")}

    scorer = Scorer(bounded_model.schema_, bounded_model.model_.scoring_metadata, compute_older_outputs)
    rows = make_rows({}, {"speed": 99})
    pd.testing.assert_frame_equal(scorer.predict_table(rows), bounded_model.predict_table(rows))
    with pytest.raises(InputError, match="Export the model again"):
        scorer.predict_table(rows, diagnostics=True)


def test_classifier_reasons_reproduce_the_odds_of_a_clipped_row(training_rows):
    labels = pd.qcut(training_rows["days"], 3, ["low", "medium", "high"]).astype(str)
    model = TextRiskClassifier(text="note", components=["linear", "ngrams"], verbose=False).fit(training_rows, labels)
    rows = make_rows({"note": SEVERE_NOTE})
    assert model.predict_table(rows, diagnostics=True)["out_of_distribution"].all()
    *others, largest = np.sort(model.predict_proba(rows)[0])
    assert model.reasons(rows)["factor"].prod() == pytest.approx(largest / sum(others), rel=1e-4)


def test_pooled_levels_are_not_marked():
    garages = [*itertools.chain.from_iterable([f"g{index}"] * 8 for index in range(60)), *(f"r{i}" for i in range(90))]
    table = pd.DataFrame({"garage": garages, "claims": np.random.default_rng(0).poisson(2, len(garages))})
    model = GLMRegressor(covariates=["garage"], verbose=False).fit(table, "claims")
    assert "r0" not in model.schema_.categorical[0].levels
    assert not model.predict_table(table, diagnostics=True)["out_of_distribution"].any()


def test_stored_model_is_marked_by_its_covariates_alone():
    model = load(STORED_MODELS_DIRECTORY / "4" / "glm.keras")
    column = model.schema_.numeric[0]
    rows = pd.read_csv(STORED_MODELS_DIRECTORY / "4" / "rows.csv").iloc[[0, 0]]
    rows = rows.assign(**{model.schema_.first_text: FOREIGN_NOTE, column.name: [column.mean, column.bounds[1] + 1]})
    assert model.predict_table(rows, diagnostics=True)["out_of_distribution"].tolist() == [False, True]
