import json

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

from tests.support import STORED_MODELS_DIRECTORY, run_command
from textrisk_tf import GLMRegressor, InputError, load
from textrisk_tf.data import simulate_claims
from textrisk_tf.display import chart
from textrisk_tf.evaluation import evaluate
from textrisk_tf.report import write_report

SETTINGS = {"covariates": ["region"], "exposure": "years", "penalty": 1e-4, "ngrams": 1, "verbose": False}
TRAINING_ROW_COUNT = 1500
# By phrase, the term that looks like an attribute and its kind, or None.
PHRASES = {
    "He fell": ("he", "sex"),
    "An elderly tenant": ("elderly", "age"),
    "Seen: 78YOF": ("78yof", "age"),
    "A Polish driver": ("polish", "nationality"),
    "The claimant is Nigerian": ("nigerian", "nationality"),
    "Paid to Garcia": ("garcia", "name"),
    "The French doors broke": None,
    "A Canada goose": None,
    "Sold turkey": None,
    "A mark on the floor": None,
    "HIT BY CRANE": None,
    "An amber light": None,
    "Late in August": None,
}


@pytest.fixture(scope="module")
def population():
    """Women claim 1.6 times as often. "Salon" marks them, and "ladder" is a hazard."""
    generator = np.random.default_rng(0)
    frame = simulate_claims(2 * TRAINING_ROW_COUNT, seed=2)
    is_female = generator.random(len(frame)) < 0.4
    has_salon = generator.random(len(frame)) < np.where(is_female, 0.7, 0.05)
    has_ladder = generator.random(len(frame)) < 0.3
    notes = pd.Series(np.where(has_salon, "Salon. ", "")) + np.where(has_ladder, "Off a ladder. ", "")
    rates = np.where(is_female, 1.6, 1) * np.where(has_ladder, 2, 1) * np.where(frame["region"] == "city", 1.3, 1)
    return frame.assign(
        note=notes + frame.index.map("Claim {}.".format),
        sex=np.where(is_female, "F", "M"),
        region=frame["region"].mask(is_female & (frame.index % 3 == 0), "city"),
        age=generator.integers(18, 90, len(frame)),
        claims=generator.poisson(rates * frame["years"]),
    )


@pytest.fixture(scope="module")
def proxy_model(population):
    return GLMRegressor(text="note", **SETTINGS).fit(population[:TRAINING_ROW_COUNT], "claims")


@pytest.fixture(scope="module")
def holdout(population):
    return population[TRAINING_ROW_COUNT:].reset_index(drop=True)


@pytest.fixture(scope="module")
def result(proxy_model, holdout):
    return evaluate(proxy_model, holdout, protected=["sex", "age"]).targets["claims"]


@pytest.mark.filterwarnings("ignore:.note. is missing")
def test_group_means_and_gaps_match_pandas(proxy_model, holdout, result):
    frame = holdout.assign(expected=proxy_model.predict(holdout), blank=proxy_model.predict(holdout.assign(note="")))
    totals = frame.groupby("sex")[["claims", "expected", "blank", "years"]].sum()
    groups = result.fairness.groups.query("attribute == 'sex'")
    np.testing.assert_allclose(groups["mean"], totals["expected"] / totals["years"], rtol=1e-5)
    np.testing.assert_allclose(groups["ratio"], totals["claims"] / totals["expected"], rtol=1e-5)
    women = frame[frame["sex"] == "F"]
    expected_interval = stats.bootstrap(
        (women["expected"], women["years"]),
        lambda expected, years, axis: expected.sum(axis) / years.sum(axis),
        n_resamples=1000,
        paired=True,
        rng=0,
    ).confidence_interval
    np.testing.assert_allclose(groups.iloc[0][["mean_low", "mean_high"]].to_numpy(float), expected_interval, rtol=0.01)

    rates = totals.div(totals["years"], axis=0)
    ratios = rates.loc["F"] / rates.loc["M"]
    gap = result.fairness.gaps.iloc[0]
    assert (gap["group"], gap["reference"]) == ("F", "M")
    assert gap["low"] < gap["gap"] == pytest.approx(ratios["expected"], rel=1e-5)
    assert gap["text_high"] > gap["text_gap"] == pytest.approx(ratios["expected"] / ratios["blank"], rel=1e-5)
    assert gap["text_share"] == pytest.approx(1 - np.log(ratios["blank"]) / np.log(ratios["expected"]), rel=1e-4)


def test_text_that_is_alike_in_both_groups_explains_no_gap_in_a_probability():
    generator = np.random.default_rng(0)
    is_male, has_ladder = generator.random((2, 400)) < 0.5
    frame = pd.DataFrame({"note": np.where(has_ladder, "ladder", "hail"), "sex": np.where(is_male, "M", "F")})
    frame["large"] = generator.random(400) < special.expit(2 * is_male + 4 * has_ladder - 3)
    settings = {"family": "binomial", "penalty": 1e-4, "min_sources": 1, "verbose": False}
    model = GLMRegressor(text="note", covariates=["sex"], **settings).fit(frame, "large")
    balanced = frame.drop_duplicates(["note", "sex"]).loc[lambda rows: rows.index.repeat(25)]
    gap = evaluate(model, balanced, protected="sex").targets["large"].fairness.gaps.iloc[0]
    assert gap["gap"] > 1.2
    assert gap["text_gap"] == pytest.approx(1, abs=1e-3)


def test_only_the_proxy_is_listed_and_excluding_it_lifts_the_qualification(proxy_model, population, holdout, result):
    assert result.fairness.exclude_terms == ["salon"]
    proxy = result.fairness.proxies.iloc[0]
    assert (proxy["attribute"], proxy["group"]) == ("sex", "F")
    assert proxy["group_share"] == pytest.approx(holdout.query("sex == 'F'")["note"].str.contains("Salon").mean())
    assert result.verdict.word == "qualified"
    assert evaluate(proxy_model, holdout).targets["claims"].verdict.word == "favourable"

    refitted = GLMRegressor(text="note", exclude_terms=result.fairness.exclude_terms, **SETTINGS)
    refitted.fit(population[:TRAINING_ROW_COUNT], "claims")
    refitted_result = evaluate(refitted, holdout, protected="sex").targets["claims"]
    assert refitted_result.verdict.word == "favourable"
    assert refitted_result.fairness.gaps["text_low"][0] < 1 < refitted_result.fairness.gaps["text_high"][0]


def test_numbers_are_banded_and_an_unrelated_attribute_has_no_proxy(result, holdout):
    bands = result.fairness.groups.query("attribute == 'age'")
    assert bands["rows"].tolist() == [
        holdout["age"].between(*map(int, band.split(" to "))).sum() for band in bands["group"]
    ]
    assert len(bands) == 5
    assert "age" not in set(result.fairness.proxies["attribute"])


def test_small_groups_are_pooled_or_withheld(proxy_model, holdout):
    def list_groups(frame, **options):
        evaluation = evaluate(proxy_model, frame[:100], protected="code", **options)
        return evaluation.targets["claims"].fairness.groups["group"].tolist(), " ".join(evaluation.cautions)

    codes = np.r_[[7, 7, 7, 8, 8, 8], np.arange(len(holdout) - 6) % 2]
    assert list_groups(holdout.assign(code=codes))[0] == ["0", "1", "(others)"]
    # The rows of one policy are one source, and rows without an outcome do not count.
    assert list_groups(holdout.assign(code=codes, policy=holdout.index // 2), group="policy")[0] == ["0", "1"]
    assert list_groups(holdout.assign(code=codes, claims=holdout["claims"].mask(codes == 8)))[0] == ["0", "1"]
    for values in ("", "same", holdout.index.map("person{}x".format)):
        assert "fewer than two groups" in list_groups(holdout.assign(code=values))[1]


@pytest.mark.parametrize(("name", "message"), [("note", "a text or a target"), ("sexe", "for --protected")])
def test_invalid_protected_column_is_rejected(proxy_model, holdout, name, message):
    with pytest.raises(InputError, match=message):
        evaluate(proxy_model, holdout, protected=name)


def test_protected_columns_default_to_the_models(proxy_model, holdout, monkeypatch):
    monkeypatch.setitem(proxy_model.card_["settings"], "protected", ["sex", "absent"])
    assert evaluate(proxy_model, holdout[:50]).targets["claims"].fairness.attributes == ["sex"]
    assert evaluate(proxy_model, holdout[:50], protected=[]).targets["claims"].fairness is None


def test_commands_take_protected_columns(proxy_model, holdout, result, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(chart.Chart, "savefig", lambda *_, **__: None)
    proxy_model.save("model.keras")
    holdout.assign(sex=holdout["sex"] + "<i>").to_csv("new.csv", index=False)
    assert run_command("evaluate", "model.keras", "new.csv", "--protected", "sex", "--json") == 0
    gap = json.loads(capsys.readouterr().out)["targets"]["claims"]["fairness"]["gaps"][0]["gap"]
    assert gap == pytest.approx(result.fairness.gaps["gap"][0])
    assert run_command("report", "model.keras", "new.csv", "--protected", "sex", "--out", "report.html") == 0
    first_page, other_pages = (tmp_path / "report.html").read_text().split("<main>")
    assert f"For sex “F&lt;i&gt;”, the mean prediction is {gap:.2f}" in first_page
    assert "<h2>Fairness</h2>" in other_pages
    assert "F<i>" not in other_pages


def test_classifier_has_results_for_each_class(tmp_path, monkeypatch):
    monkeypatch.setattr(chart.Chart, "savefig", lambda *_, **__: None)
    model = load(STORED_MODELS_DIRECTORY / "4" / "classes.keras")
    frame = simulate_claims(80, seed=5)
    frame = frame.assign(size=frame.index % 3, sex=np.where(frame["note"].str.contains("damage"), "F", "M"))
    evaluation = write_report(model, frame, tmp_path / "report.html", protected="sex")
    fairness = evaluation.targets["size"].fairness
    expected = pd.DataFrame(model.predict_proba(frame)).groupby(frame["sex"]).mean()
    np.testing.assert_allclose(fairness.groups.pivot(index="group", columns="target", values="mean"), expected, 1e-5)
    assert "damage" in " ".join(fairness.exclude_terms)
    assert "by protected group" in str(evaluation)


def test_first_page_names_sensitive_terms_and_no_ordinary_word(tmp_path, monkeypatch):
    monkeypatch.setattr(chart.Chart, "savefig", lambda *_, **__: None)
    generator = np.random.default_rng(0)
    has_phrase = generator.random((1000, len(PHRASES))) < 0.15
    notes = [". ".join([*np.array(list(PHRASES))[mask], f"Claim {index}"]) for index, mask in enumerate(has_phrase)]
    # "She" is as frequent as the phrases, and has no effect.
    notes = pd.Series(notes) + np.where(generator.random(len(notes)) < 0.15, ". She", "")
    frame = pd.DataFrame({"note": notes, "cost": generator.gamma(100, 2.0 ** has_phrase.sum(axis=1))})
    model = GLMRegressor(text="note", family="gamma", penalty=1e-4, ngrams=1, mask_personal_data=False, verbose=False)
    model.fit(frame[:700], "cost")
    target = write_report(model, frame[700:], tmp_path / "report.html").targets["cost"]
    assert dict(target.sensitive_terms[["term", "kind"]].to_numpy()) == dict(filter(None, PHRASES.values()))
    assert "protected attribute" in str(target.verdict)
    assert "a name (“garcia”)" in (tmp_path / "report.html").read_text().split("<main>")[0]
