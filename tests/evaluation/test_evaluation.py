import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import metrics
from sklearn.isotonic import isotonic_regression

from tests.support import RATING_SETTINGS
from textrisk_tf import GLMRegressor, InputError
from textrisk_tf import evaluation as ev
from textrisk_tf.data import simulate_claims
from textrisk_tf.data.simulation import REGION_EFFECTS

generator = np.random.default_rng(0)
MEAN = np.exp(generator.normal(0, 0.6, 2000)).round(1) + 0.1
WEIGHT, YEARS = generator.uniform(0.5, 2, (2, 2000))
Y = generator.poisson(MEAN).astype(float)


def test_deviance_and_explained_share_match_scikit_learn():
    assert ev.mean_deviance(Y, MEAN, WEIGHT) == pytest.approx(
        metrics.mean_poisson_deviance(Y, MEAN, sample_weight=WEIGHT)
    )
    assert ev.compare(Y, MEAN, weights=WEIGHT)["explained"][0] == pytest.approx(
        metrics.d2_tweedie_score(Y, MEAN, sample_weight=WEIGHT, power=1)
    )
    rates = metrics.mean_gamma_deviance((Y + 1) / YEARS, MEAN / YEARS, sample_weight=YEARS) * YEARS.mean()
    assert ev.mean_deviance(Y + 1, MEAN, family="gamma", exposure=YEARS) == pytest.approx(rates)
    assert ev.mean_deviance(np.r_[Y, np.nan], np.r_[MEAN, 1]) == ev.mean_deviance(Y, MEAN)
    assert ev.dispersion(Y, MEAN) == pytest.approx(stats.chisquare(Y, MEAN, sum_check=False).statistic / len(Y))


def test_paired_interval_matches_scipy_and_ignores_duplicates_within_groups():
    baseline = MEAN**0.7
    gains = 2 * (stats.poisson.logpmf(Y, MEAN) - stats.poisson.logpmf(Y, baseline))
    expected = stats.ttest_1samp(gains, 0).confidence_interval()
    for copies in (1, 5):
        y, mean, baseline_mean, groups = (np.tile(values, copies) for values in (Y, MEAN, baseline, np.arange(len(Y))))
        row = ev.compare(y, mean, {"baseline": baseline_mean}, groups=groups).iloc[1]
        np.testing.assert_allclose([row["low"], row["high"]], expected, atol=0.06 * np.ptp(expected))
        assert row["explained_low"] < row["explained"] < row["explained_high"]
    assert 0.99 < ev.compare(Y, Y + 0.001).iloc[0]["explained_high"] < 1


def test_weighted_gini_with_ties_equals_twice_auc_minus_one():
    auc = metrics.roc_auc_score(Y > 0, MEAN, sample_weight=WEIGHT)
    assert ev.gini(Y > 0, MEAN, WEIGHT, normalised=True) == pytest.approx(2 * auc - 1)
    assert ev.gini(Y, (0.3 * YEARS).astype("float32"), exposure=YEARS) == pytest.approx(0, abs=1e-12)


def test_lift_bins_have_equal_exposure_and_preserve_totals():
    mean = MEAN * YEARS * generator.uniform(0.9, 1.1, len(Y))
    for table in (ev.lift(Y, mean, WEIGHT, YEARS), ev.double_lift(Y, mean, MEAN, WEIGHT, YEARS)):
        np.testing.assert_allclose(table["exposure"], WEIGHT @ YEARS / 10, rtol=0.02)
        assert table["observed"] @ table["exposure"] == pytest.approx(WEIGHT @ Y)
    assert (table["predicted"] / table["rival"]).is_monotonic_increasing


def test_reliability_pinball_loss_and_seed_summary_match_references():
    distinct = MEAN + np.arange(len(Y)) * 1e-6
    curve = ev.reliability(Y, distinct, WEIGHT)
    order = np.argsort(distinct)
    expected = isotonic_regression(Y[order], sample_weight=WEIGHT[order])
    np.testing.assert_allclose(np.interp(distinct[order], curve["predicted"], curve["observed"]), expected)
    assert ev.pinball_loss(Y, MEAN, 0.9, WEIGHT) == pytest.approx(
        metrics.mean_pinball_loss(Y, MEAN, sample_weight=WEIGHT, alpha=0.9)
    )
    summary = ev.seed_summary([1.0, 2.0, 3.0], 4.0)
    assert (summary["spread"], summary["t"]) == pytest.approx((1, -2 * 3**0.5))


def test_actual_vs_expected_by_level_counts_every_row():
    for by in (np.where(MEAN > 2, np.nan, MEAN), generator.integers(0, 40, len(Y)).astype(str)):
        table = ev.actual_vs_expected(Y, MEAN, WEIGHT, by=by)
        assert (table["rows"].sum(), table["actual"].sum()) == pytest.approx((len(Y), WEIGHT @ Y))
        assert ((table["low"] < 1) & (table["high"] > 1)).mean() > 0.75


def test_invalid_predictions_raise():
    for predicted, message in ((-MEAN, "mean that the poisson"), (MEAN[1:], "1,999 values"), (MEAN * np.nan, "finite")):
        with pytest.raises(InputError, match=message):
            ev.mean_deviance(Y, predicted)


@pytest.fixture(scope="module")
def model_split():
    frame = simulate_claims(5000, seed=2)
    model = GLMRegressor(text="note", covariates=["speed", "region"], exposure="years", verbose=False)
    return model.fit(frame[:4000], "claims"), frame[:4000], frame[4000:]


def test_verdict_requires_significant_gain_balance_and_out_of_sample_rows(model_split):
    model, train, test = model_split
    balanced = test.assign(years=test["years"] * test["claims"].sum() / model.predict(test).sum())

    def get_verdict(frame, against=None):
        return ev.evaluate(model, frame, against).targets["claims"].verdict.word

    assert get_verdict(balanced) == "favourable"
    assert get_verdict(balanced, {"itself": model}) == "inconclusive"
    assert (
        get_verdict(balanced.assign(note=balanced["note"].str.replace("mbulance", "")), ["true_rate"]) == "unfavourable"
    )
    assert get_verdict(test.assign(years=test["years"] * 1.3)) == "unfavourable"
    assert get_verdict(train.sample(300, random_state=0).rename(columns=str.upper)) == "in-sample"
    assert get_verdict(pd.concat([train[:300], test])) == "in-sample"


def test_rows_that_repeat_by_chance_are_not_in_sample(model_split):
    _, train, test = model_split
    model = GLMRegressor(covariates=["region"], verbose=False).fit(train, "claims")
    assert ev.evaluate(model, test).targets["claims"].verdict.word != "in-sample"
    assert ev.evaluate(model, train[::-1]).targets["claims"].verdict.word == "in-sample"


def test_relativities_match_simulated_effects(model_split):
    model, _, test = model_split
    relativities = ev.relativities(model, test).query("covariate == 'region'").set_index("level")["relativity"]
    np.testing.assert_allclose(
        relativities, pd.Series(REGION_EFFECTS)[relativities.index] / REGION_EFFECTS["city"], rtol=0.08
    )


def test_relativity_interval_detects_missing_effect(model_split):
    model, _, test = model_split
    is_city = test["region"] == "city"
    changed = test.assign(claims=np.random.default_rng(0).poisson(model.predict(test) * np.where(is_city, 1.5, 1)))
    row = ev.relativities(model, changed).set_index("level").loc["city"]
    ratios = [changed["claims"][mask].sum() / model.predict(test[mask]).sum() for mask in (is_city, test.index >= 0)]
    assert (row["relativity"], row["exposure"]) == pytest.approx((1, test["years"][is_city].sum()))
    assert 1 < row["low"] < row["estimate"] == pytest.approx(ratios[0] / ratios[1])
    assert "region city" in " ".join(ev.evaluate(model, changed).cautions)
    assert list(ev.relativities(model, test.drop(columns="claims"))) == ["target", "covariate", "level", "relativity"]


def test_drift_and_leakage_flag_only_modified_inputs(model_split):
    model, train, test = model_split
    assert not ev.drift(model, test)["flagged"].any()
    assert not ev.leakage(model, test)["flagged"].any()
    drifted = test.assign(note=np.where(test.index % 5 == 0, "", "Ambulance xyzzy plugh"), region="moon")
    flagged = set(ev.drift(model, drifted).query("flagged")["measure"])
    assert {"share of unknown words", "share of empty texts", "share of unseen levels in region"} <= flagged
    assert not any("speed" in measure for measure in flagged)
    leaky = test.assign(note=test["note"] + " Total: " + test["claims"].astype(str))
    leaky.iloc[:50, 0] = train["note"][:50].str.upper().to_numpy()
    assert ev.leakage(model, leaky).query("flagged")["check"].tolist() == [
        "texts shared with training",
        "texts that write out claims",
    ]


def test_leakage_lists_the_leaking_rows(model_split):
    model, train, test = model_split
    leaky = test.reset_index(drop=True)
    leaky.iloc[[3, 9]] = train.iloc[:2].to_numpy()
    leaky.loc[20:27, "claims"] = np.arange(1230, 1238)
    leaky.loc[20:27, "note"] += leaky["claims"][20:28].map(" Total: {}".format)
    assert ev.leakage(model, leaky)["rows"].tolist() == [[4, 10], [4, 10], list(range(21, 29))]
    assert "of rows (21, 22, 23, 24, 25 and 3 more)." in " ".join(ev.evaluate(model, leaky).cautions)


def test_json_supports_baselines_for_a_subset_of_targets(model, new_claims, claims):
    baseline = GLMRegressor(**RATING_SETTINGS, verbose=False).fit(claims[:500], "claims")
    result = json.loads(
        ev.evaluate(model, new_claims, {"glm": baseline, "tariff": {"cost": "true_rate"}}, group="policy").to_json()
    )
    assert [[row["against"] for row in target["comparison"]] for target in result["targets"].values()] == [
        ["null", "glm"],
        ["null", "tariff"],
    ]
    assert result["resampled"] == "groups"
    with pytest.raises(InputError, match="claims=true_rate"):
        ev.evaluate(model, new_claims, ["true_rate"])


def test_segment_metrics_match_separate_evaluations(model_split):
    model, _, test = model_split
    frame = test.assign(age=np.resize(["30", "7", "180"], len(test)))
    evaluation = ev.evaluate(model, frame, by="Age")
    table = evaluation.targets["claims"].by_segment.set_index("level")
    assert list(table.index) == ["7", "30", "180"]
    for age, segment in frame.groupby("age"):
        reference = ev.evaluate(model, segment).targets["claims"]
        row = table.loc[age]
        assert row["deviance"] == pytest.approx(
            metrics.mean_poisson_deviance(segment["claims"], model.predict(segment))
        )
        assert (row["explained"], row["gini"], row["ratio"]) == pytest.approx(
            (reference.comparison["explained"][0], reference.gini, reference.overall["ratio"][0])
        )
    assert "null_deviance" in str(evaluation)


def test_segments_never_list_claim_text(model_split):
    model, _, test = model_split
    with pytest.raises(InputError, match="claim text"):
        ev.evaluate(model, test, by="note")
    copied = ev.evaluate(model, test.assign(copy=test["note"] + test.index.astype(str)), by="copy")
    assert copied.targets["claims"].by_segment["level"].tolist() == ["(others)"]


def test_in_sample_baseline_cannot_make_verdict_unfavorable(model_split):
    model, _, test = model_split
    balanced = test.assign(years=test["years"] * test["claims"].sum() / model.predict(test).sum())
    overfitted = GLMRegressor(text="note", exposure="years", penalty=1e-6, verbose=False).fit(balanced, "claims")
    evaluation = ev.evaluate(model, balanced, {"new": overfitted})
    target = evaluation.targets["claims"]
    assert target.comparison["high"][1] < 0
    assert target.verdict.word == "inconclusive"
    assert "new was fitted on these rows" in str(target.verdict)
    assert evaluation.in_sample_baselines == ["new"]
    assert target.baselines["new"].gini == ev.gini(
        test["claims"], overfitted.predict(balanced), None, balanced["years"]
    )


def test_stated_outcomes_prevent_favorable_verdict(model_split):
    model, _, test = model_split
    leaky = test.assign(note=test["note"] + " Total: " + test["claims"].astype(str))
    leaky["years"] *= test["claims"].sum() / model.predict(leaky).sum()
    verdict = ev.evaluate(model, leaky).targets["claims"].verdict
    assert verdict.word == "inconclusive"
    assert "the text states the outcome" in str(verdict)


def test_estimated_text_gain_is_close_to_exact_gain(model_split):
    model, train, test = model_split
    reference = GLMRegressor(covariates=["speed", "region"], exposure="years", verbose=False).fit(train, "claims")
    exact, estimated = (ev.evaluate(model, test, against).targets["claims"] for against in ({"alone": reference}, None))
    assert exact.text_gain["rival_deviance"][0] == pytest.approx(
        metrics.mean_poisson_deviance(test["claims"], reference.predict(test))
    )
    assert estimated.text_gain["gain"][0] == pytest.approx(exact.text_gain["gain"][0], rel=0.1)
    assert estimated.comparison["against"].tolist() == ["null"]


@pytest.mark.parametrize(("step_days", "first_period"), [(1, "2020-01"), (5, "2020Q1"), (20, "2020")])
def test_periods_use_finest_frequency_within_limit(model_split, step_days, first_period):
    model, _, test = model_split
    dates = pd.Series(pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(200) * step_days, "D"))
    frame = test[:200].assign(day=dates.dt.strftime("%d/%m/%Y").mask(dates.index == 199).to_numpy())
    evaluation = ev.evaluate(model, frame, time="day")
    table = evaluation.targets["claims"].by_period
    is_first = (dates.dt.to_period(pd.Period(first_period).freq) == first_period).to_numpy()
    assert (table["level"].iloc[0], table["level"].iloc[-1]) == (first_period, "(missing)")
    assert table["ratio"][0] == pytest.approx(frame["claims"][is_first].sum() / model.predict(frame[is_first]).sum())
    assert evaluation.period == f"2020-01-01 to {dates[198]:%Y-%m-%d}"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"time": "note"}, "'note' must hold dates"),
        ({"by": "age"}, "no column 'age'"),
        ({"threshold": {"cost": 1}}, "not 'cost'"),
    ],
)
def test_invalid_options_raise(model_split, options, message):
    model, _, test = model_split
    with pytest.raises(InputError, match=message):
        ev.evaluate(model, test, **options)


def test_largest_claims_and_misses_report_data_row_numbers():
    observed = np.array([np.nan, 5, 100, 1, 20])
    predicted = np.array([1, 5, 50, 30, 15])
    claims = ev.largest_claims(observed, predicted)
    assert claims["row"].tolist() == [3, 5, 2, 4]
    np.testing.assert_allclose(claims["ratio_without"], [26 / 50, 6 / 35, 1 / 30, np.nan])
    misses = ev.largest_misses(observed, predicted, family="gamma")
    deviances = [metrics.mean_gamma_deviance(observed[[row - 1]], predicted[[row - 1]]) for row in (4, 3, 5)]
    assert misses["row"].tolist()[:3] == [4, 3, 5]
    np.testing.assert_allclose(misses["share"][:3], deviances / np.sum(deviances))


def test_truncated_and_censored_losses_are_compared_with_recorded_means():
    generator = np.random.default_rng(0)
    frame = pd.DataFrame({"size": np.resize(["small", "large"], 6000), "lim": 5000})
    frame["ded"] = generator.choice([0, 500], len(frame))
    mean = np.where(frame["size"] == "large", 3000, 1000)
    frame["loss"] = np.minimum(mean * generator.lognormal(-0.5, 1, len(frame)), 5000)
    frame = frame[frame["loss"] > frame["ded"]].assign(open=0)
    settings = {"family": "lognormal", "deductible": "ded", "limit": "lim", "censored": "open", "verbose": False}
    model, constant_model = (
        GLMRegressor(covariates=[name], **settings).fit(frame[:3000], "loss") for name in ("size", "lim")
    )
    test = frame[3000:]
    target = ev.evaluate(model, test, {"flat": constant_model}).targets["loss"]
    assert target.verdict.word == "favourable"
    assert target.overall["actual"][0] == pytest.approx(test["loss"].sum())
    assert target.comparison["rival_deviance"][0] == pytest.approx(target.comparison["rival_deviance"][1], rel=0.02)
    np.testing.assert_allclose(target.coverage["below"][:4], [0.05, 0.25, 0.5, 0.75], atol=0.03)
    censored_evaluation = ev.evaluate(model, test.assign(open=test["loss"] < 600))
    assert "censored below its limit" in " ".join(censored_evaluation.cautions)
