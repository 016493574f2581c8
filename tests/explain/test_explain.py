import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline

from textrisk_tf import DataWarning, GLMRegressor, HANRegressor
from textrisk_tf.data import simulate_claims
from textrisk_tf.data.simulation import PLANTED_TERMS
from textrisk_tf.explain import explain_record, faithfulness, risk_predictors, top_words, word_scores
from textrisk_tf.explain.candidates import count_term_words, merge_redundant_terms
from textrisk_tf.explain.term_effects import OutcomeTest
from textrisk_tf.explain.word_index import TermIndex, WordIndex, format_term
from textrisk_tf.families import get_family
from textrisk_tf.tariff import TermIndicators, TextScore

SETTINGS = {"text": "note", "covariates": ["speed", "region"], "exposure": "years", "verbose": False}


@pytest.fixture(scope="module")
def claims_split():
    frame = simulate_claims(12_000, seed=5)
    return frame[:10_000], frame[10_000:]


@pytest.mark.parametrize(
    ("estimator", "settings"),
    [(GLMRegressor, {}), (HANRegressor, {"epochs": 1, "word_units": 8, "embedding_width": 16})],
)
def test_planted_terms_rank_first_with_true_multipliers(claims_split, estimator, settings):
    train, test = claims_split
    model = estimator(**SETTINGS, **settings, n_splits=1).fit(train, "claims")
    table = risk_predictors(model, test)
    actual = table.head(10).set_index("term")
    expected = pd.Series(PLANTED_TERMS).sort_index()
    assert sorted(actual.index) == list(expected.index)
    assert actual["supported"].all()
    assert table["supported"].sum() <= 12
    np.testing.assert_allclose(actual["multiplier"][expected.index], expected, rtol=0.2)
    assert ((actual["low"] < actual["estimate"]) & (actual["estimate"] < actual["high"])).all()
    assert expected.between(actual["low"][expected.index], actual["high"][expected.index]).sum() >= 8
    if estimator is HANRegressor:
        assert faithfulness(model, test)["ratio"][0] > 2


def test_shuffled_targets_give_few_findings_even_from_an_overfitted_model(claims_split):
    train, test = (
        frame.assign(claims=frame["claims"].sample(frac=1, random_state=0).to_numpy()) for frame in claims_split
    )
    model = GLMRegressor(text="note", penalty=1e-4, verbose=False).fit(train, "claims")
    with pytest.warns(DataWarning, match="fitted on these rows"):
        in_sample = risk_predictors(model, train, deletions=10)
    for table in (risk_predictors(model, test, deletions=10), in_sample):
        assert len(table) > 80
        assert not table["supported"].any()
        assert ((table["low"] > 1) | (table["high"] < 1)).mean() <= 0.1


def test_multiplier_is_geometric_mean_of_deletion_ratios(model, new_claims):
    table = risk_predictors(model, new_claims, terms=30, deletions=200)
    row = table[(table["target"] == "cost") & table["term"].str.isalpha()].iloc[0]
    word = rf"(?i) ?\b{row['term']}\b"
    with_term = new_claims[new_claims["note"].str.contains(word)]
    without_term = with_term.assign(note=with_term["note"].str.replace(word, "", regex=True))
    assert row["documents"] == len(with_term)
    assert row["multiplier"] == pytest.approx(
        np.exp(np.log(model.predict(with_term) / model.predict(without_term))[:, 1].mean()), 1e-5
    )


def test_term_in_too_few_groups_is_not_listed(model, new_claims):
    frame = new_claims.assign(
        note=new_claims["note"]
        + np.where(new_claims["policy"].isin(new_claims["policy"].unique()[:3]), " Quill ambulance.", "")
    )
    assert "quill" in risk_predictors(model, frame, terms=2000, deletions=1).to_csv()
    assert "quill" not in risk_predictors(model, frame, terms=2000, deletions=1, group="policy").to_csv()


def test_s1_is_the_mean_of_tfidf_times_coefficient(claims):
    model = GLMRegressor(text="note", preset="paper", verbose=False).fit(claims, "claims")
    vectorizer = TfidfVectorizer(ngram_range=(1, 2))
    tfidf = pd.Series(
        np.asarray(vectorizer.fit_transform(claims["note"]).mean(axis=0))[0], vectorizer.get_feature_names_out()
    )
    scores = word_scores(model, claims)["claims"].drop("a")
    np.testing.assert_allclose(scores, (tfidf * model.text_coefficients()["claims"])[scores.index], rtol=1e-5)


@pytest.mark.parametrize("kind", ["auto", "bert"])
def test_s2_is_the_mean_of_beta_times_alpha(get_fitted_model, kind, new_claims):
    model = get_fitted_model(kind)
    outputs = [
        model.attention(new_claims)[name].to_list()
        for name in ("tokens", "sentence_index", "word_attention", "sentence_attention")
    ]
    total = sum(
        alpha * beta[sentence]
        for tokens, sentences, alphas, beta in zip(*outputs, strict=True)
        for token, sentence, alpha in zip(tokens, sentences, alphas, strict=True)
        if token.lower() == b"the"
    )
    assert word_scores(model, new_claims).loc["the", "claims"] == pytest.approx(total / len(new_claims), 1e-5)
    assert top_words(model, new_claims).groupby("target")["documents"].sum().tolist() == [len(new_claims)] * 2


def test_explanation_factors_multiply_to_prediction(model, new_claims):
    record = new_claims.iloc[0].to_dict() | {"note": "Zoë’s 車 <van> overturned. An ambulance came."}
    explanation = explain_record(model, record, "cost")
    expected = model.predict(pd.DataFrame([record]))[0, 1]
    assert list(explanation.parts) == ["base", "text", "covariates", "offset", "exposure"]
    assert (np.prod(list(explanation.parts.values())), explanation.prediction) == pytest.approx(
        (expected, expected), 1e-5
    )
    reasons = model.reasons(record, top=50).query("target == 'cost'").set_index("name")["factor"]
    assert explanation.words.set_index("word")["effect"]["ambulance"] == pytest.approx(np.log(reasons["ambulance"]))
    assert explanation.reasons["factor"].tolist() == pytest.approx(
        model.reasons(record, 8).query("target == 'cost'")["factor"].tolist()
    )
    assert "&lt;<span" in explanation._repr_html_()
    assert explain_record(model, record | {"note": ""}).words.empty


def test_phrases_end_at_punctuation_and_deletion_keeps_other_words():
    terms = TermIndex(WordIndex(["Rear-end hit, rear end. End hit", "rear"]), np.arange(2), min_sources=1)
    assert set(terms.names) == {"rear", "end", "hit", "rear end", "end hit", "rear end hit"}
    assert terms.delete_term(terms.names.index("rear end"), 0).split() == ["-", "hit,.", "End", "hit"]


def test_redundant_phrase_is_merged_into_word():
    texts = ["the ambulance", "an ambulance", "ambulance", "the road", "the end", "no damage", "damage", "damage", "no"]
    terms = TermIndex(WordIndex([*texts, "no", "hit run"]), np.arange(11), min_sources=1)
    effects = {"the ambulance": 1.1, "ambulance": 1, "damage": 0.5, "no damage": -1, "hit": 1, "run": 1, "hit run": 1}
    term_ids = np.array([terms.names.index(name) for name in effects])
    names = np.array(list(effects))
    groups = merge_redundant_terms(terms, count_term_words(terms), term_ids, np.array(list(effects.values())))
    assert {names[representative]: list(names[members]) for representative, members in groups.items()} == {
        "ambulance": ["the ambulance"],
        "damage": [],
        "no damage": [],
        "hit run": ["hit", "run"],
    }


def test_unspaced_script_yields_whole_runs_without_fragments():
    terms = TermIndex(WordIndex(["大型トラックが", "トラックから墜落", "墜落、トラック"]), np.arange(3), min_sources=2)
    assert {format_term(terms.names[term]) for term in np.flatnonzero(count_term_words(terms))} == {"トラック", "墜落"}


@pytest.mark.parametrize("name", ["Poisson", "Gamma", "Binomial", "Gaussian"])
def test_term_interval_matches_statsmodels(name):
    generator = np.random.default_rng(0)
    family = get_family(name.lower())
    has_term = generator.random(4000) < 0.2
    eta = generator.normal(0, 0.3, 4000)
    mean = family.link.inverse(eta + 0.4 * has_term)
    samplers = {"Poisson": generator.poisson, "Gamma": generator.exponential, "Gaussian": generator.normal}
    y = samplers.get(name, lambda probability: generator.binomial(1, probability))(mean).astype(float)
    # The model has approximately the true effect, and no other text effect.
    test = OutcomeTest(family, family.make_response(y), eta + 0.3 * has_term, 0.3 * has_term, np.arange(4000), False)
    effect = test.estimate_effect(np.flatnonzero(has_term), 0.3, 0.05)
    reference_family = getattr(sm.families, name)(*[sm.families.links.Log()] * (name == "Gamma"))
    fit = sm.GLM(y, sm.add_constant(has_term * 1.0), reference_family, offset=eta).fit()
    np.testing.assert_allclose(effect[:3], [fit.params[1], *fit.conf_int()[1]], atol=0.015)


def test_term_indicators_match_model_tokenization():
    notes = ["À l'école", "L’ÉCOLE", "écoles", "rear/end", "the driver's ｸﾞﾗｽ", None]
    terms = ["école", "l'école", "note: rear end", "driver", "グラス"]
    actual = TermIndicators("note", terms, append=False).fit_transform(pd.DataFrame({"note": notes}))
    assert [np.flatnonzero(actual[name]).tolist() for name in actual] == [[0, 1], [0, 1], [3], [4], [4]]


def test_mined_terms_become_tariff_columns(claims_split):
    train, _ = claims_split
    glm = GLMRegressor(covariates=["has_ambulance", "has_near_the"], exposure="years", verbose=False)
    pipeline = make_pipeline(TermIndicators("note", ["Ambulance", "near the", "never seen"]), glm).fit(
        train, train["claims"]
    )
    assert list(pipeline[0].transform(train)["has_near_the"]) == list(train["note"].str.contains("near the"))
    assert np.exp(glm.coefficients()["estimate"][1]) == pytest.approx(3, rel=0.15)


def test_the_text_score_is_cross_fitted(claims):
    score = TextScore(GLMRegressor(text="note", penalty=1e-4, n_splits=1, verbose=False), folds=3)
    noise = pd.Series(np.random.default_rng(0).poisson(2, len(claims)), name="y")
    assert abs(score.fit_transform(claims, noise)["y_text_score"].corr(noise)) < 0.12
    assert score.transform(claims)["y_text_score"].corr(noise) > 0.5
    score.set_params(estimator__penalty=None, estimator__exposure="years")
    assert (
        score.fit_transform(claims, "claims")["claims_text_score"].corr(np.log(claims["true_rate"] / claims["years"]))
        > 0.5
    )


def test_terms_are_tested_on_capped_amounts(claims):
    model = GLMRegressor(text="note", family="gamma", large_loss=60, verbose=False).fit(claims[:500], "cost")
    new_claims = claims[500:].reset_index(drop=True)
    capped, above_cap = (
        new_claims.assign(cost=new_claims["cost"].mask(new_claims.index == 0, amount)) for amount in (60, 1e6)
    )
    table = risk_predictors(model, above_cap, terms=20, deletions=5)
    pd.testing.assert_frame_equal(table, risk_predictors(model, capped, terms=20, deletions=5))
    assert table["supported"].any()
    assert explain_record(model, new_claims[:1]).parts["large-loss load"] == pytest.approx(model.schema_.loads[0])
