"""The published tables reproduce `predict`."""

import re
from collections import Counter
from itertools import pairwise
from string import ascii_lowercase

import numpy as np
import pandas as pd
import pytest

from tests.support import STORED_MODELS_DIRECTORY, force_component_weights
from textrisk_tf import GLMRegressor, InputError, load


def simulate_losses(row_count=400):
    generator = np.random.default_rng(0)
    causes = generator.choice(["fire", "hail", "glass"], row_count)
    frame = pd.DataFrame(
        {
            "note": [
                " ".join([cause, *("w" + ascii_lowercase[index % base] for base in (23, 19, 7))])
                for index, cause in enumerate(causes)
            ],
            "speed": np.where(generator.random(row_count) < 0.1, np.nan, generator.normal(50, 10, row_count)),
            "region": generator.choice(["city", "coast", "rural"], row_count),
            "garage": ["other" if index % 9 == 0 else f"g{index % 130}" for index in range(row_count)],
            "year": generator.integers(2015, 2025, row_count),
        }
    )
    eta = 7 + 2.0 * (causes == "fire") + 0.5 * (frame["region"] == "coast") + 0.06 * (frame["year"] - 2020)
    return frame.assign(loss=generator.lognormal(eta, 1), cost=generator.gamma(2, np.exp(eta / 2)))


def compute_covariate_eta(table, frame):
    eta = np.zeros(len(frame))
    notes = dict(zip(table["term"], table["note"], strict=True))
    for term, estimate in zip(table["term"], table["estimate"].fillna(0), strict=True):
        name, level = re.fullmatch(r"(\w+)(?:\[(.*)\])?", term).groups()
        if term == "intercept":
            values = 1.0
        elif level is None:
            values = frame[name].fillna(float(notes.get(f"{name}[missing]", "nan").split()[-1]))
        elif level == "missing":
            values = frame[name].isna()
        elif level.startswith(("below ", "above ")):
            clip = np.minimum if level.startswith("below") else np.maximum
            values = clip(frame[name] - float(level.split()[1]), 0)
        elif level == "(other)":
            values = ~(name + "[" + frame[name] + "]").isin(table["term"])
        else:
            values = frame[name] == level
        eta += estimate * np.asarray(values, float)
    return eta


def compute_text_eta(model, target, texts):
    coefficients = model.text_coefficients()[target]
    idf = model.text_idf()
    subword_coefficients = model.subword_coefficients()[target]
    etas = []
    for words in model.tokenize(texts):
        pairs = [f'"no" {second}' if first == "no" else f"{first} {second}" for first, second in pairwise(words)]
        counts = pd.Series(Counter([*words, *pairs]), dtype=float)
        values = 1 + np.log(counts[counts.index.isin(coefficients.index)])
        unknown_eta = sum(
            (1 + np.log(counts[word])) * subword_coefficients.get(f"<{word}>"[start : start + 4], 0.0)
            for word in set(words) - set(coefficients.index)
            if word.isalpha() and 4 <= len(word) <= 32
            for start in range(len(word) - 1)
        )
        if idf is not None:
            values *= idf[values.index]
            unknown_eta /= np.hypot(np.linalg.norm(values), idf.max())
            values /= np.linalg.norm(values)
        etas.append(values @ coefficients[values.index] + unknown_eta)
    return np.array(etas)


def assert_tables_reproduce_predictions(model, frame):
    predictions = model.predict(frame).reshape(len(frame), -1)
    for target_index, (target, table) in enumerate(model.coefficients().groupby("target", sort=False)):
        eta = compute_covariate_eta(table, frame)
        if model.text:
            eta += compute_text_eta(model, target, frame[model.text])
        exposure = frame[model.exposure] if model.exposure else 1.0
        np.testing.assert_allclose(np.exp(eta) * exposure, predictions[:, target_index], rtol=2e-5)


@pytest.mark.filterwarnings("ignore::textrisk_tf.DataWarning")
@pytest.mark.parametrize(
    "settings",
    [
        {"text": "note"},
        {"text": "note", "penalty": 0.01, "large_loss": 20_000},
        {"penalty": 0.5, "family": "tweedie:1.5"},
        {"large_loss": 20_000, "family": "lognormal"},
        {"categorical": ["garage"]},
    ],
    ids=str,
)
def test_tables_reproduce_predictions(settings):
    frame = simulate_losses()
    defaults = {"covariates": ["speed", "region", "year"], "family": "gamma", "verbose": False}
    model = GLMRegressor(**defaults | settings).fit(frame, ["loss", "cost"])
    assert_tables_reproduce_predictions(model, frame[:40].assign(year=np.arange(40) % 20 + 2010))
    printed_intercept = float(re.search(r"intercept +(\S+)", model.summary())[1])
    assert printed_intercept == pytest.approx(model.coefficients()["estimate"][0], abs=1e-5)


@pytest.mark.filterwarnings("ignore::textrisk_tf.DataWarning")
@pytest.mark.parametrize("penalty", [None, 0.01])
def test_tables_reproduce_negated_mistyped_and_unknown_words(penalty):
    frame = simulate_losses()
    suffixes = np.resize([" no fault found", " no-fault", " fault found", " fires", " firearm"], len(frame))
    model = GLMRegressor(text="note", family="gamma", penalty=penalty, verbose=False)
    model.fit(frame.assign(note=frame["note"] + suffixes), "loss")
    terms = model.text_coefficients().index
    assert terms.is_unique
    assert {"fault", "no fault", '"no" fault', "no fault no found"} <= set(terms)
    notes = ["glass without fault found", "hail, no-fault", "glsas wa", "hail firefighter wb firefighter", "hail wb"]
    assert_tables_reproduce_predictions(model, pd.DataFrame({"note": notes}))
    assert penalty or model.subword_coefficients()["loss"]["fire"] != 0


@pytest.mark.parametrize("region", ["city", "rural"])
def test_table_includes_level_without_outcomes(region):
    frame = simulate_losses()
    model = GLMRegressor(covariates=["region"], family="gamma", verbose=False)
    model.fit(frame, "loss", sample_weight=(frame["region"] != region).astype(float))
    assert_tables_reproduce_predictions(model, frame)


def test_tables_apply_component_weights_and_reject_trees():
    frame = simulate_losses()
    components = ["linear", "ngrams", "trees"]
    model = GLMRegressor(text="note", covariates=["region"], family="gamma", components=components, verbose=False)
    with force_component_weights():
        model.fit(frame, "loss")
    for get_table in (model.coefficients, model.text_coefficients):
        with pytest.raises(InputError, match="also uses the components.*trees"):
            get_table()
    assert "intercept" not in model.summary()

    weights = {"linear": 0.8, "ngrams": 1.2}
    predictor = model.model_.predictor
    predictor.text_bounds = None
    predictor.component_weights = np.array([[weights.get(component.name, 0.0)] for component in predictor.components])
    assert_tables_reproduce_predictions(model, frame[:20])


@pytest.mark.parametrize("version", [1, 3, 4])
def test_stored_model_tables_reproduce_predictions(version):
    model = load(STORED_MODELS_DIRECTORY / str(version) / "glm.keras")
    frame = pd.DataFrame({"note": ["scuff", "the"], "speed": [30.0, 70.0], "region": ["city", "rural"], "years": 1.0})
    assert_tables_reproduce_predictions(model, frame)
