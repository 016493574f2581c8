"""The guarantees of each component, and the stacking weights."""

import unicodedata

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.metrics import mean_poisson_deviance

from tests.support import force_component_weights
from textrisk_tf import DataWarning, GLMRegressor, HANRegressor, InputError, TextRiskRegressor, load
from textrisk_tf.data import simulate_claims
from textrisk_tf.dataset.loading import load_dataset
from textrisk_tf.estimators.training import fit_ensemble
from textrisk_tf.explain import explain_record, risk_predictors
from textrisk_tf.families import get_family
from textrisk_tf.ops.ngrams import split_words
from textrisk_tf.report import write_report
from textrisk_tf.solvers import irls
from textrisk_tf.text.term_counts import count_terms
from textrisk_tf.text.vocabulary import IndexedWords

pytestmark = pytest.mark.filterwarnings("ignore::textrisk_tf.DataWarning")
SMALL_HAN_SETTINGS = {"text": "note", "embedding_width": 8, "word_units": 4, "sentence_units": 4, "verbose": False}
NON_NEURAL_COMPONENTS = ["linear", "ngrams", "trees"]


def make_glm(**settings):
    return GLMRegressor(verbose=False, **settings)


@given(st.lists(st.text("abc. ", max_size=30), min_size=1, max_size=12), st.integers(1, 3), st.integers(1, 3))
def test_term_counts_match_scikit_learn(texts, max_term_length, min_sources):
    texts = [*texts, "a", "a", "a"]
    row_indices = np.arange(len(texts))
    words = IndexedWords.from_texts(texts, row_indices, split_words)
    terms, counts = count_terms(words, row_indices, min_sources, max_term_length)
    vectorizer = CountVectorizer(ngram_range=(1, max_term_length), min_df=min_sources, token_pattern=r"\w+")
    expected = vectorizer.fit_transform(texts).toarray()
    assert terms == list(vectorizer.get_feature_names_out())
    np.testing.assert_array_equal(counts.toarray(), expected)


def test_the_held_out_results_come_from_rows_that_select_nothing(claims):
    """Changing the outcomes of the test rows in one fold changes none of their predictions."""
    estimator = TextRiskRegressor(text="note", covariates=["Région"], components=NON_NEURAL_COMPONENTS, n_splits=1)
    preset = estimator._get_preset()
    etas = []
    for factor in (1, 3):
        dataset = load_dataset(estimator, preset, claims, "claims", n_splits=1)
        dataset.responses[0].y[dataset.splits.test_indices] *= factor
        ensemble = fit_ensemble(dataset, estimator._build_learners(preset, dataset), preset)
        etas.append(ensemble.test_eta - ensemble.optimism_shifts)
    assert etas[0].std() > 0.1
    np.testing.assert_allclose(*etas, atol=1e-4)


def test_an_uninformative_text_costs_almost_nothing():
    claims = simulate_claims(2300, seed=3)
    claims["note"] = np.random.default_rng(0).permutation(claims["note"])
    train, test = claims[:300], claims[300:]
    model = TextRiskRegressor(text="note", exposure="years", verbose=False).fit(train, "claims")
    null_predictions = test["years"] * train["claims"].sum() / train["years"].sum()
    deviances = [mean_poisson_deviance(test["claims"], means) for means in (model.predict(test), null_predictions)]
    assert deviances[0] < 1.03 * deviances[1]


def test_a_text_without_effect_is_unused_not_exported_and_reported(tmp_path, capsys):
    claims = simulate_claims(500, seed=3).assign(note=[f"note {index}" for index in range(500)], years=1.0, claims=2)
    train, test = claims[:300], claims[300:]
    model = TextRiskRegressor(text="note", exposure="years").fit(train, "claims")
    assert "'note' is not used" in capsys.readouterr().out
    np.testing.assert_allclose(
        model.predict(test), test["years"] * train["claims"].sum() / train["years"].sum(), rtol=1e-5
    )
    assert risk_predictors(model, test).empty
    write_report(model, test, tmp_path / "report.html")
    assert "is not used" in (tmp_path / "report.html").read_text()
    assert b"word_kernel" not in (model.export(tmp_path) / "saved_model.pb").read_bytes()
    assert model.attention(test[:1])["word_attention"].values.numpy().sum() > 0


def test_a_single_network_returns_its_encoders_attention(claims):
    model = HANRegressor(**SMALL_HAN_SETTINGS, epochs=1, components=["han"]).fit(claims, "claims")
    # The text pipeline leaves these notes as they are.
    notes = np.array(["The van overturned near the bridge. The driver was speeding.", "Damage to the door"], object)
    actual = model.attention(claims[:2].assign(note=notes))
    expected = model.model_.encoder_of("note")(notes)
    for name in ("word_attention", "sentence_attention"):
        np.testing.assert_allclose(actual[name].values, expected[name].values, rtol=1e-6)


@pytest.mark.parametrize("family", ["poisson", "tweedie:1.5", "binomial"])
def test_a_base_level_without_claims_is_finite_flagged_and_changes_no_other_level(family):
    generator = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"zone": generator.choice(list("abcd"), 800, p=[0.05, 0.35, 0.3, 0.3]), "x": generator.normal(size=800)}
    )
    frame["y"] = (generator.random(800) < 0.3) * (frame["zone"] != "a")
    model = make_glm(covariates=["zone", "x"], family=family).fit(frame, "y")
    other_zones = frame[frame["zone"] != "a"]
    reference = make_glm(covariates=["zone", "x"], family=family).fit(other_zones, "y")
    np.testing.assert_allclose(model.predict(other_zones), reference.predict(other_zones), rtol=1e-5)
    assert 1e-3 < model.predict(frame[frame["zone"] == "a"]).mean() < 0.05
    assert model.coefficients().set_index("term")["note"].ne("separated").to_dict()["x"]
    assert "separated: the maximum-likelihood estimate is infinite" in model.summary()


def test_complete_separation_gives_finite_odds_and_a_rare_level_without_claims_is_below_the_mean():
    x = np.linspace(-1, 1, 200)
    model = make_glm(covariates=["x"], family="binomial").fit({"x": x}, x > 0)
    assert 5 < model.coefficients()["estimate"][1] < 100
    frame = pd.DataFrame({"zone": ["a"] * 998 + ["b"] * 2, "y": [0] * 9 * 100 + [1] * 98 + [0] * 2})
    assert 0.05 < make_glm(covariates=["zone"]).fit(frame, "y").predict({"zone": "b"})[0] < frame["y"].mean()


def test_many_levels_get_the_credibility_of_a_mixed_model_and_rare_ones_are_not_stored(tmp_path):
    generator = np.random.default_rng(0)
    make_ids = np.r_[generator.integers(150, size=3000), [999] * 3]
    frame = pd.DataFrame(
        {"make": [f"m{make_id}x" for make_id in make_ids], "x": generator.normal(size=len(make_ids)) + make_ids % 3}
    )
    frame["y"] = generator.normal(0, 0.4, 1000)[make_ids] + 0.5 * frame["x"] + generator.normal(size=len(make_ids))
    model = make_glm(covariates=["make", "x"], family="gaussian").fit(frame, "y")
    is_common = make_ids < 999
    mixed_model = smf.mixedlm("y ~ x", frame, groups="make").fit()
    np.testing.assert_allclose(model.predict(frame)[is_common], mixed_model.fittedvalues[is_common], atol=0.05)
    assert model.coefficients()["std_error"][1] == pytest.approx(mixed_model.bse["x"], rel=0.03)
    model.save(tmp_path / "model.keras")
    assert b"m999x" not in (tmp_path / "model.keras").read_bytes()


def test_the_trend_is_extrapolated_although_the_texts_contain_the_year(capsys):
    generator = np.random.default_rng(0)
    frame = simulate_claims(2500)
    frame["day"] = pd.Timestamp("2005-01-01") + pd.to_timedelta(generator.integers(0, 5479, 2500), "D")
    frame["note"] += " Filed in " + frame["day"].dt.year.astype(str) + "."
    years = (frame["day"] - pd.Timestamp("2005-01-01")).dt.days / 365.25
    model = TextRiskRegressor(text="note", trend="day", family="gamma", components=NON_NEURAL_COMPONENTS, n_splits=2)
    model.fit(frame, generator.gamma(20, frame["true_rate"] / frame["years"] * 1.08**years))
    assert "a year" in capsys.readouterr().out
    ratios = model.predict(frame.assign(day="2030-01-01")) / model.predict(frame.assign(day="2020-01-01"))
    np.testing.assert_allclose(ratios, 1.08**10, rtol=0.03)


def test_monotone_effects_hold_on_every_row():
    generator = np.random.default_rng(0)
    frame = simulate_claims(1500)
    frame["age"] = generator.uniform(18, 80, 1500)
    y = generator.poisson(
        frame["true_rate"] * np.exp(np.sin(frame["speed"] / 6) * (frame["region"] == "city") + frame["age"] / 50)
    )
    signs = {"speed": 1, "age": -1}
    settings = {"text": "note", "covariates": ["region"], "monotone": signs, "n_splits": 2, "verbose": False}
    with force_component_weights():
        models = [TextRiskRegressor(**settings, epochs=1).fit(frame, y), GLMRegressor(**settings).fit(frame, y)]
    for model in models:
        for name, sign in signs.items():
            curves = np.log([model.predict(frame[:100].assign(**{name: value})) for value in range(0, 100, 3)])
            assert (sign * np.diff(curves, axis=0)).min() > -1e-6
            assert (np.ptp(curves, axis=0).min() > 0.2) == (name == "speed")


@pytest.mark.parametrize(
    "words", ["车辆 道路 司机 夜间 刮痕 翻车", "รถ ถนน ฝน คืน ขีด คว่ำ", "くるま 道路 ドライバー 夜間 接触 横転"]
)
def test_scripts_without_spaces_are_tokenized_and_explained(words):
    generator = np.random.default_rng(0)
    *filler, mild, severe = words.split()
    is_severe = generator.random(500) < 0.4
    notes = ["".join([*generator.choice(filler, 8), severe if flag else mild, "。"]) for flag in is_severe]
    frame = pd.DataFrame({"note": notes, "y": generator.poisson(np.where(is_severe, 6, 1))})
    model = make_glm(text="note").fit(frame, "y")
    assert model.score(frame) > 0.5
    reason = model.reasons(frame[is_severe][:1], top=1)["name"][1]
    assert len(reason) > 1 and set(reason) & set(unicodedata.normalize("NFKC", severe))
    assert risk_predictors(model, frame, terms=6, deletions=2)["term"][0] in unicodedata.normalize(
        "NFKC", mild + severe
    )


def test_each_text_column_has_separate_word_effects_in_every_component(tiny_backbone, tmp_path):
    generator = np.random.default_rng(0)
    is_fire_cause, is_fire_damage = generator.random((2, 700)) < 0.4
    texts = {"cause": is_fire_cause, "damage": is_fire_damage}
    frame = pd.DataFrame(
        {
            name: [" ".join([*generator.choice(list("abcdefgh"), 5), "fire" if flag else "dent"]) for flag in flags]
            for name, flags in texts.items()
        }
    ).assign(y=generator.poisson(4 * 3.0**is_fire_cause / 3.0**is_fire_damage))
    all_components = [*NON_NEURAL_COMPONENTS, "han", "bert"]
    with force_component_weights():
        model = TextRiskRegressor(
            text=list(texts),
            components=all_components,
            backbone=tiny_backbone,
            epochs=6,
            learning_rate=0.01,
            verbose=False,
        )
        model.fit(frame, "y").save(tmp_path / "model.keras")
    row = {"cause": "a b. c fire", "damage": "fire"}
    factors = load(tmp_path / "model.keras").reasons(row, top=9).set_index("name")["factor"]
    assert factors["cause: fire"] > 1.2 > 0.8 > factors["damage: fire"]
    assert factors.prod() == pytest.approx(model.predict(row)[0], rel=1e-5)
    attention = model.attention([row, row | {"cause": ""}])
    assert attention["sentence_index"].to_list() == [[0, 0, 0, 1, 1, 2], [0]]
    assert float(attention["sentence_attention"][0][2]) == pytest.approx(0.5)
    assert explain_record(model, row).words["effect"].iloc[-1] == pytest.approx(np.log(factors["damage: fire"]))


def test_a_fixed_set_of_texts_is_learned_but_one_claimants_duplicated_note_is_not():
    generator = np.random.default_rng(0)
    choice_frame = pd.DataFrame({"note": generator.choice(["hail", "theft of car", "fire"], 300)})
    y = generator.poisson(choice_frame["note"].str.len())
    assert make_glm(text="note").fit(choice_frame, y).score(choice_frame, y) > 0.5
    duplicate_frame = simulate_claims(300)
    duplicate_frame.loc[:59, "note"] = "Mrs Quill, hip"
    assert "quill" not in make_glm(text="note").fit(duplicate_frame, "claims").text_coefficients().index


def test_a_negative_binomial_model_has_one_alpha_estimated_with_the_text():
    frame = simulate_claims(3000)
    generator = np.random.default_rng(0)
    model = make_glm(text="note", covariates=["speed", "region"], exposure="years", family="negative_binomial")
    model.fit(frame, generator.poisson(generator.gamma(4, frame["true_rate"] / 4)))
    names = {model.schema_.families[0], model.statistics()["family"].iloc[0], model.card_["targets"]["y"]["family"]}
    assert len(names) == 1
    assert model.families_[0].alpha == pytest.approx(0.25, abs=0.08)


def test_fit_warns_when_outcomes_are_not_proportional_to_the_exposure(claims, recwarn):
    make_glm(covariates=["Région"], exposure="years").fit(claims, "claims")
    assert not [warning for warning in recwarn if "proportional" in str(warning.message)]
    with pytest.warns(DataWarning, match="not proportional.*as a covariate"):
        make_glm(exposure="size").fit(claims.assign(size=1 + claims.index % 50), "claims")


def test_an_unconverged_solver_warns(monkeypatch):
    monkeypatch.setattr(irls, "MAX_ITER", 1)
    x = np.linspace(0, 3, 50)
    family = get_family("poisson")
    with pytest.warns(ConvergenceWarning, match="had not converged"):
        irls.GLMProblem(sparse.csr_array(np.c_[x**0, x]), family, family.make_response(np.exp(x))).solve(np.zeros(2))


def test_the_network_gets_a_large_weight_if_the_signal_is_in_the_order_of_distant_words():
    generator = np.random.default_rng(0)
    is_lorry_first = generator.random(1500) < 0.5
    fillers = generator.choice(["then", "later", "soon", "and", "so", "near", "at", "once"], (1500, 3, 3))
    notes = [
        " ".join([*before, "lorry" if first else "cyclist", *between, "cyclist" if first else "lorry", *after])
        for first, (before, between, after) in zip(is_lorry_first, fillers, strict=True)
    ]
    rate = np.where(is_lorry_first, 4.0, 1.0)
    claims = pd.DataFrame({"note": notes, "claims": generator.poisson(rate)})
    model = HANRegressor(**SMALL_HAN_SETTINGS, epochs=8, learning_rate=0.02, n_splits=2).fit(claims[:1200], "claims")
    network = model.components_.set_index("component").loc["han"]
    assert network["weight"] > 0.8
    assert network["deviance_without"] > 1.5 * network["deviance"]
    assert np.median(np.abs(np.log(model.predict(claims[1200:]) / rate[1200:]))) < 0.15


def test_the_trees_learn_how_covariates_interact():
    claims = simulate_claims(3000, seed=2)
    generator = np.random.default_rng(0)
    rate = 2 * np.exp(np.where(claims["region"] == "city", 0.7, -0.3) * (claims["speed"] - 50) / 23)
    claims["claims"] = generator.poisson(rate)
    model = TextRiskRegressor(covariates=["speed", "region"], verbose=False).fit(claims[:2000], "claims")
    deviance = mean_poisson_deviance(claims["claims"][2000:], model.predict(claims[2000:]))
    oracle_deviance = mean_poisson_deviance(claims["claims"][2000:], rate[2000:])
    assert deviance < 1.08 * oracle_deviance
    trees = model.components_.set_index("component").loc["trees"]
    assert trees["deviance_without"] > 1.2 * trees["deviance"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"components": ["forest"]}, "must be one of"),
        ({"components": ["han"], "text": None, "covariates": ["years"]}, "needs a text"),
        ({"components": ["han"], "monotone": {"years": 1}}, "'linear'"),
        ({"monotone": {"Région": 1}}, "must hold numbers"),
    ],
)
def test_invalid_component_settings_are_rejected(claims, settings, message):
    with pytest.raises(InputError, match=message):
        TextRiskRegressor(**{"text": "note", "verbose": False} | settings).fit(claims, "claims")
