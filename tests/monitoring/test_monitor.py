import json
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from tests.support import STORED_MODELS_DIRECTORY, run_command
from textrisk_tf import GLMRegressor, InputError, TextRiskClassifier, load
from textrisk_tf.data import simulate_claims, table_reader
from textrisk_tf.evaluation import actual_vs_expected, drift, leakage
from textrisk_tf.evaluation.stated_outcomes import check_stated_outcomes, extract_numbers
from textrisk_tf.monitoring import monitor
from textrisk_tf.monitoring.experience import _PeriodTotal
from textrisk_tf.monitoring.significance import EffectiveSampleSizes, compute_homogeneity_p_value
from textrisk_tf.monitoring.text_drift import VocabularyDrift
from textrisk_tf.schema import Numeric, Schema
from textrisk_tf.serialization.column_profiles import describe_columns
from textrisk_tf.serialization.legacy.migrations import migrate_card
from textrisk_tf.text.pipeline import TextPipeline

SETTINGS = {"text": "note", "covariates": ["speed", "region"], "exposure": "years", "penalty": 1e-3, "verbose": False}


@pytest.fixture(scope="module")
def population():
    frame = simulate_claims(3500)
    return frame.assign(
        policy=frame.index // 2, day=pd.Timestamp("2024-01-01") + pd.to_timedelta(frame.index % 91, "D")
    )


@pytest.fixture(scope="module")
def deployed_model(population):
    return GLMRegressor(**SETTINGS).fit(population[:1500], "claims")


@pytest.fixture
def unseen_claims(population):
    return population[1500:2500].reset_index(drop=True)


def get_flagged_measures(result):
    return set(result.drift.query("flagged")["measure"])


def test_max_dislocation_sets_the_exit_status(deployed_model, unseen_claims, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    previous_model = load(STORED_MODELS_DIRECTORY / "4" / "glm.keras")
    frame = unseen_claims[:200].drop(columns="claims")
    share = np.mean(np.abs(deployed_model.predict(frame) / previous_model.predict(frame) - 1) > 0.1)
    result = monitor(deployed_model, frame, previous_model, max_dislocation=share)
    assert result.large_changes[["share", "flagged"]].to_numpy().tolist() == [[share, False]]
    assert not result.flagged
    assert deployed_model.fingerprint_ in str(result)

    deployed_model.save("model.keras")
    previous_model.save("previous.keras")
    frame.to_csv("new.csv", index=False)
    command = ["monitor", "model.keras", "new.csv", "--json", "--max-dislocation"]
    assert run_command(*command, share - 0.001, "--against", "previous.keras") == 3
    output = json.loads(capsys.readouterr().out)
    assert f"in {share:.1%} of rows, against a limit" in output["flags"][0]
    assert output["previous_fingerprint"] == previous_model.fingerprint_
    with pytest.raises(InputError, match="needs the previous model"):
        monitor(deployed_model, frame, max_dislocation=0.1)
    for invalid_share in (5, -0.1, np.nan):
        with pytest.raises(InputError, match="give 0.05"):
            monitor(deployed_model, frame, previous_model, max_dislocation=invalid_share)


def test_vocabulary_drift_runs_the_text_pipeline_once(deployed_model, unseen_claims):
    vocabulary_drift = VocabularyDrift(deployed_model.model_, "note")
    texts = (unseen_claims["note"][:100] + " Drone.").to_numpy(object)
    with mock.patch.object(TextPipeline, "tokenize", autospec=True, side_effect=TextPipeline.tokenize) as tokenize:
        vocabulary_drift.add(texts, None)
    assert tokenize.call_count == 1
    words = pd.Series(deployed_model.tokenize(texts)).explode()
    is_unknown = ~words.isin(deployed_model.text_coefficients().index)
    assert vocabulary_drift.batch_word_counts.sum(axis=0).tolist() == [is_unknown.sum(), len(words)]


def test_samples_of_the_training_population_are_not_flagged(deployed_model, population):
    for seed, row_count in enumerate([5, 200, 200, 200, 500, 2000]):
        assert monitor(deployed_model, population[1500:].sample(row_count, random_state=seed), time="day").flags == []


@pytest.mark.parametrize(
    ("column", "change", "measure"),
    [
        ("speed", lambda speed: speed * 1.609, "stability index of speed"),
        ("speed", lambda speed: speed * 1.609, "share out of range in speed"),
        ("years", lambda years: years * 12, "stability index of years"),
        ("speed", lambda _: np.nan, "share of missing values in speed"),
        ("speed", lambda _: 50, "stability index of speed"),
        ("years", lambda _: np.nan, "share of missing values in years"),
        ("years", lambda years: -years, "share of rows that cannot be scored"),
        ("region", lambda _: None, "share of missing values in region"),
        ("region", lambda _: "city", "stability index of region"),
        ("region", lambda region: region.replace("city", "urban"), "share of unseen levels in region"),
        ("note", lambda _: "see file", "stability index of λ of claims"),
        ("note", lambda _: "", "share of empty texts"),
        ("note", lambda _: "see file", "stability index of the length of note"),
        ("note", lambda _: "xyzzy plugh", "share of unknown words"),
        ("note", lambda note: note.str[:200], "stability index of the length of note"),
        ("note", lambda note: note.str.replace("e", "é"), "share of unknown words"),
        ("note", lambda note: note + " Drone.", "share of texts with the new word 'drone'"),
    ],
)
def test_shift_in_200_rows_flags_expected_measure(deployed_model, unseen_claims, column, change, measure):
    frame = unseen_claims[:200].assign(**{column: change(unseen_claims[column][:200])})
    result = monitor(deployed_model, frame)
    assert measure in get_flagged_measures(result)
    assert not [
        name
        for name in get_flagged_measures(result)
        for other in {"speed", "years", "region"} - {column}
        if other in name
    ]
    assert measure in str(result) and json.loads(result.to_json())["flagged"]


def test_stability_index_and_p_value_match_definitions(deployed_model, population, unseen_claims):
    frame = unseen_claims[(unseen_claims["region"] != "city") | (unseen_claims.index % 2 == 0)]
    training_counts = population[:1500]["region"].value_counts().sort_index()
    current_counts = frame["region"].value_counts().sort_index()
    shares = training_counts / training_counts.sum(), current_counts / current_counts.sum()
    table = drift(deployed_model, frame)
    index = table.set_index("measure")["now"]["stability index of region"]
    assert index == pytest.approx(((shares[1] - shares[0]) * np.log(shares[1] / shares[0])).sum(), rel=0.01)
    assert compute_homogeneity_p_value(
        *shares, EffectiveSampleSizes(training_counts.sum(), current_counts.sum())
    ) == pytest.approx(stats.chi2_contingency([training_counts, current_counts], lambda_="log-likelihood").pvalue)
    pd.testing.assert_frame_equal(table, monitor(deployed_model, frame).drift)


def test_actual_vs_expected_matches_groupby_and_flags_only_shifted_month(deployed_model, unseen_claims):
    frame = unseen_claims.assign(claims=unseen_claims["claims"] * np.where(unseen_claims["day"].dt.month == 3, 1.5, 1))
    frame.loc[:9, "claims"] = np.nan
    frame.loc[10:14, "years"] = np.nan
    frame.loc[15:19, "day"] = pd.NaT
    table = monitor(deployed_model, frame, time="day").actual_vs_expected.set_index("period")
    complete = frame[15:].assign(expected=deployed_model.predict(frame[15:]))
    totals = complete.groupby(complete["day"].dt.strftime("%Y-%m").fillna("(missing)"))[["claims", "expected"]].sum()
    np.testing.assert_allclose(table.loc[totals.index, ["actual", "expected"]], totals, rtol=1e-5)
    assert table["rows"]["all"] == 985
    assert list(table.drop("all").query("flagged").index) == ["2024-03"]


@pytest.mark.parametrize(
    ("times", "periods"),
    [
        (pd.date_range("2020-01-01", "2022-12-31", 50), ["2020Q1", "2022Q4"]),
        (pd.date_range("2000-01-01", "2022-12-31", 50).strftime("%d/%m/%Y"), ["2000", "2022"]),
        (["09", "10"] * 25, ["9", "10"]),
    ],
)
def test_period_frequency_depends_on_date_range(deployed_model, unseen_claims, times, periods):
    table = monitor(deployed_model, unseen_claims[:50].assign(when=times), time="when").actual_vs_expected
    assert list(table["period"].iloc[[1, -1]]) == periods


def test_rare_large_claims_are_not_flagged_but_currency_change_is():
    generator = np.random.default_rng(0)
    frame = pd.DataFrame({"size": generator.random(9000)})
    frame["cost"] = (generator.random(9000) < 0.05) * generator.lognormal(8 + frame["size"], 1.5)
    model = GLMRegressor(covariates=["size"], family="tweedie:1.5", verbose=False).fit(frame[:3000], "cost")
    test = frame[3000:].assign(batch=np.arange(6000) // 100)
    result = monitor(model, test, time="batch")
    assert result.actual_vs_expected["ratio"].min() < 0.1 and not result.flagged
    assert monitor(model, test.assign(cost=test["cost"] / 100)).flagged
    assert monitor(model, test.assign(cost=test["cost"] * 100)).flagged


def test_dislocation_matches_predictions_of_both_models(deployed_model, population, unseen_claims):
    previous = GLMRegressor(covariates=["speed"], exposure="years", verbose=False).fit(population[:1500], "claims")
    frame = unseen_claims.assign(region=unseen_claims["region"].mask(unseen_claims.index < 3, "Ms Quill's farm"))
    result = monitor(deployed_model, frame, against=previous)
    with pytest.warns(match="unseen level"):
        frame = frame.assign(now=deployed_model.predict(frame), previous=previous.predict(frame))
    change = frame["now"] / frame["previous"] - 1
    expected = np.histogram(change, [-1, -0.5, -0.25, -0.1, -0.05, 0.05, 0.1, 0.25, 0.5, np.inf])[0]
    assert list(result.dislocation["rows"]) == list(expected)
    segments = result.segments.query("variable == 'region'").set_index("segment")
    by_region = frame[3:].assign(up=change > 0.1).groupby("region")
    np.testing.assert_allclose(segments[["previous", "now"]], by_region[["previous", "now"]].sum(), rtol=1e-5)
    np.testing.assert_allclose(segments["share_up"], by_region["up"].mean())
    assert set(result.segments["variable"]) == {"region", "speed", "length of note"}
    assert "Quill" not in result.to_json()
    other = GLMRegressor(covariates=["speed"], verbose=False).fit(population[:200], "policy")
    with pytest.raises(InputError, match="share a target"):
        monitor(deployed_model, unseen_claims, against=other)


def test_streamed_command_matches_in_memory_result(deployed_model, unseen_claims, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    deployed_model.save("model.keras")
    frame = unseen_claims.assign(speed=unseen_claims["speed"] * 1.609)
    in_memory = json.loads(monitor(deployed_model, frame, deployed_model, "day").to_json())
    frame.to_csv("new.csv", sep=";", decimal=",", date_format="%d.%m.%Y", index=False)
    unseen_claims.drop(columns="claims").to_parquet("unchanged.parquet")
    monkeypatch.setattr(table_reader, "CHUNK_ROWS", 300)
    assert run_command(*"monitor model.keras new.csv --against model.keras --time day --json".split()) == 3
    streamed = json.loads(capsys.readouterr().out)
    for name in ("drift", "distributions", "actual_vs_expected", "dislocation", "segments"):
        # The prediction interval is estimated from a sample of each chunk.
        tables = (
            pd.DataFrame(result[name]).drop(columns=["low", "high"], errors="ignore")
            for result in (streamed, in_memory)
        )
        pd.testing.assert_frame_equal(*tables, rtol=1e-4, atol=1e-6)
    assert run_command("monitor", "model.keras", "unchanged.parquet") == 0
    assert "nothing is flagged.\nNo row has an outcome" in capsys.readouterr().out
    assert run_command("monitor", "model.keras", "new.csv", "--time", "note") == 1
    assert "--time" in capsys.readouterr().err


def test_new_word_is_listed_only_with_min_groups(population, unseen_claims, monkeypatch):
    model = GLMRegressor(**SETTINGS, group="policy").fit(population[:600], "claims")
    frame = unseen_claims[:200].assign(policy=np.where(np.arange(200) % 4, np.arange(200), -1 - np.arange(200) % 16))
    frame["note"] += np.where(frame["policy"] < 0, " Quillfeather.", " Drone.")
    monkeypatch.setattr(table_reader, "CHUNK_ROWS", 50)
    result_json = monitor(model, frame).to_json()
    assert "drone" in result_json and "quillfeather" not in result_json
    without_groups = monitor(model, frame.drop(columns="policy"))
    assert "drone" not in without_groups.to_json() and "needs the column 'policy'" in str(without_groups)


def test_profile_edges_disclose_no_value_and_bands_have_min_sources():
    values = np.random.default_rng(0).lognormal(10, 2, 200)
    source_ids = np.where(values > np.quantile(values, 0.8), -1, np.arange(200))
    schema = Schema(numeric=(Numeric("x"),))
    edges = describe_columns({"x": values}, schema, source_ids, min_sources=8)["x"]["edges"]
    assert len(edges) > 5 and not np.isclose(values[:, None], edges, rtol=1e-5).any()
    assert pd.Series(source_ids).groupby(np.digitize(values, edges)).nunique().min() >= 8
    assert describe_columns({"x": values}, schema, np.arange(200) % 4, 5)["x"]["edges"] == []


def test_profile_sample_is_unbiased_for_periodic_rows():
    texts = np.array(["one", "one two three", "one two three four five"] * 2000, object)
    assert describe_columns({"x": texts}, Schema(text="x"), np.arange(6000) // 3, 5)["x"]["median_words"] == 3


def test_later_dates_are_not_flagged(population, unseen_claims):
    model = GLMRegressor(covariates=["speed"], trend="day", exposure="years", verbose=False)
    result = monitor(
        model.fit(population[:1500], "claims"), unseen_claims.assign(day=unseen_claims["day"] + pd.Timedelta(days=91))
    )
    assert result.drift.set_index("measure")["now"]["share out of range in day"] == 1
    assert not get_flagged_measures(result)
    assert result.actual_vs_expected["period"][1] == "2024-04"


def simulate_inflating_costs(years, seed):
    generator = np.random.default_rng(seed)
    zones = generator.choice(["north", "south"], len(years))
    costs = generator.gamma(20, 50 * 1.15 ** (years - 2000) * np.where(zones == "north", 1.5, 1))
    dates = pd.Timestamp("2000-01-01") + pd.to_timedelta(np.round((years - 2000) * 365.25), "D")
    return pd.DataFrame({"year": np.floor(years), "date": dates, "zone": zones, "cost": costs})


@pytest.mark.parametrize("trend", ["year", "date"])
def test_a_trend_is_not_drift_but_changes_in_mix_and_outcomes_are(trend):
    training = simulate_inflating_costs(np.linspace(2000, 2005.99, 1500), seed=0)
    model = GLMRegressor(covariates=["zone"], trend=trend, family="gamma", verbose=False).fit(training, "cost")
    for years in (np.linspace(2000, 2005.99, 1000), np.full(1000, 2003.5), np.full(1000, 2025.5)):
        feed = simulate_inflating_costs(years, seed=1)
        result = monitor(model, feed.drop(columns="cost"))
        assert result.flags == [] and result.extreme_predictions is None
        assert result.drift.set_index("measure")["now"]["stability index of λ of cost"] < 0.03
    assert "stability index of λ of cost" in get_flagged_measures(monitor(model, feed.assign(zone="north")))
    assert monitor(model, feed.assign(cost=feed["cost"] / 2)).actual_vs_expected["flagged"].all()
    if trend == "year":
        assert "share of missing values in year" in get_flagged_measures(monitor(model, feed.assign(year=25)))


@pytest.fixture(scope="module")
def speed_model(population):
    return GLMRegressor(covariates=["speed"], exposure="years", verbose=False).fit(population[:1500], "claims")


@pytest.mark.parametrize(("column", "value"), [("speed", 500), ("speed", 999), ("speed", 4000), ("years", 365)])
@pytest.mark.filterwarnings("ignore::textrisk_tf.DataWarning")
def test_an_extreme_prediction_is_flagged_by_row_and_excluded_from_totals(
    speed_model, unseen_claims, monkeypatch, column, value
):
    monkeypatch.setattr(table_reader, "CHUNK_ROWS", 100)
    feed = unseen_claims[:300].assign(claims=2 * unseen_claims["claims"])
    feed.loc[211, column] = value
    predictions = speed_model.predict(feed)
    result = monitor(speed_model, feed)
    assert result.flags[0].endswith("in data row 212.")
    assert list(result.extreme_predictions["prediction"]) == pytest.approx([predictions[211]], rel=1e-4)
    totals = result.actual_vs_expected.iloc[0]
    assert totals["flagged"] and totals["expected"] == pytest.approx(np.delete(predictions, 211).sum(), rel=1e-5)
    assert json.loads(result.to_json())["extreme_predictions"][0]["row"] == 212
    for small_feed in (feed[211:213], feed[211:212], feed[211:213].drop(columns="claims")):
        assert monitor(speed_model, small_feed).flags[0].endswith("in data row 1.")


def test_card_without_max_prediction_detects_extremes(speed_model, unseen_claims, monkeypatch):
    monkeypatch.delitem(speed_model.card_["targets"]["claims"], "max_prediction")
    migrated_card = migrate_card(speed_model.card_, speed_model.schema_)
    monkeypatch.setitem(speed_model.card_["targets"], "claims", migrated_card["targets"]["claims"])
    feed = unseen_claims.assign(speed=unseen_claims["speed"].mask(unseen_claims.index == 7, 999))
    assert list(monitor(speed_model, feed).extreme_predictions["row"]) == [8]


def test_a_rare_expensive_level_from_training_is_not_extreme():
    generator = np.random.default_rng(0)
    table = pd.DataFrame({"injury": np.where(np.arange(2000) % 200 == 0, "fatal", "minor")})
    table["cost"] = generator.gamma(10, np.where(table["injury"] == "fatal", 1e4, 1e2))
    model = GLMRegressor(covariates=["injury"], family="gamma", verbose=False).fit(table, "cost")
    assert monitor(model, table[:50]).extreme_predictions is None


def test_levels_that_differ_only_in_case_have_separate_bands(population):
    table = population[:400].assign(zone=["a", "A", "A", "A"] * 100)
    model = GLMRegressor(covariates=["zone"], verbose=False).fit(table, "claims")
    bands = monitor(model, table).distributions.query("variable == 'zone'")
    assert dict(zip(bands["band"], bands["now"], strict=True)) == {"A": 0.75, "a": 0.25}


def test_very_large_count_totals_have_a_finite_range():
    total = _PeriodTotal(
        "claims", "all", False, 2, actual=0.0, expected=1e14, model_variance=1e14, empirical_variance=0.0
    )
    assert np.subtract(total.compute_interval(0.05), 1e14) == pytest.approx([-1.96e7, 1.96e7], rel=1e-3)


def test_errors_number_rows_from_the_start_of_the_table(monkeypatch, tmp_path):
    generator = np.random.default_rng(0)
    table = pd.DataFrame({"size": generator.random(120), "loss": 100 + generator.gamma(2, 500, 120)})
    table = table.assign(weight=1.0, deductible=100.0, limit=1e6, censored=0.0, month=1.0)
    roles = {name: name for name in ("weight", "deductible", "limit", "censored")}
    model = GLMRegressor(covariates=["size"], family="gamma", **roles, verbose=False).fit(table, "loss")
    monkeypatch.setattr(table_reader, "CHUNK_ROWS", 50)
    invalid_values = [("loss", -1), ("loss", 50), ("loss", 2e6), ("weight", -1), ("deductible", -1), ("limit", 50)]
    invalid_values += [("censored", 2), *((name, "abc") for name in ("size", "loss", "weight", "limit", "month"))]
    for column, value in invalid_values:
        feed = table.astype({column: object})
        feed.loc[107, column] = value
        feed.to_csv(tmp_path / "feed.csv", index=False)
        with pytest.raises(InputError, match=rf"'{column}'.* data row 108\b"):
            monitor(model, tmp_path / "feed.csv", time="month")
    with pytest.raises(InputError, match=r"data row 1\b"):
        actual_vs_expected([1, 1], [np.nan, 1])


def test_losses_above_deductible_are_compared_with_conditional_means():
    generator = np.random.default_rng(0)
    frame = pd.DataFrame({"size": generator.random(4000), "deductible": 1000.0, "limit": 20_000.0})
    frame["loss"] = np.minimum(generator.lognormal(7 + frame["size"], 1.2), 20_000)
    frame = frame[frame["loss"] > 1000]
    bounds = {"family": "lognormal", "deductible": "deductible", "limit": "limit"}
    model = GLMRegressor(covariates=["size"], **bounds, verbose=False).fit(frame[:1200], "loss")
    result = monitor(model, frame[1200:])
    assert not result.flagged and result.actual_vs_expected["ratio"][0] == pytest.approx(1, abs=0.08)
    assert monitor(model, frame[1200:].assign(loss=np.minimum(frame["loss"] * 1.5, 20_000))).flagged
    assert monitor(model, frame[["size"]]).actual_vs_expected is None


def test_a_classifier_is_monitored_class_by_class(population, unseen_claims):
    def add_labels(frame):
        return frame.assign(size=np.array(["none", "one", "many"])[np.minimum(frame["claims"], 2)])

    classifier, previous = (
        TextRiskClassifier(covariates=names, components=["linear"], verbose=False).fit(
            add_labels(population[:1500]), "size"
        )
        for names in (["speed", "years"], ["speed"])
    )
    frame = add_labels(unseen_claims)
    result = monitor(classifier, frame, previous)
    table = result.actual_vs_expected.set_index("target").loc[classifier.classes_]
    assert not result.flagged and list(table["actual"]) == list(frame["size"].value_counts()[classifier.classes_])
    np.testing.assert_allclose(table["expected"], classifier.predict_proba(frame).sum(axis=0), rtol=1e-5)
    assert result.dislocation["recoded"].sum() == (classifier.predict(frame) != previous.predict(frame)).sum() > 0
    renamed = monitor(classifier, frame.replace({"size": {"one": "single"}}))
    assert set(renamed.actual_vs_expected.query("flagged")["target"]) == {"one", "(other labels)"}
    without_labels = monitor(classifier, unseen_claims.assign(years=unseen_claims["years"] * 12))
    assert without_labels.actual_vs_expected is None and "stability index of λ of size" in get_flagged_measures(
        without_labels
    )


def test_monitor_uses_only_targets_present_in_table(model, new_claims):
    result = monitor(model, new_claims.drop(columns="claims"), against=model)
    assert result.flags == []
    assert list(result.actual_vs_expected["target"]) == ["cost"]
    assert list(result.dislocation.query("rows > 0")["change"]) == ["-5% to +5%"] * 2


@pytest.mark.parametrize(("version", "kind"), [(1, "glm"), (2, "han"), (3, "bert")])
def test_older_model_format_runs_supported_checks(version, kind, unseen_claims):
    model = load(STORED_MODELS_DIRECTORY / str(version) / f"{kind}.keras")
    frame = unseen_claims[:200]
    result = monitor(model, frame.assign(speed=frame["speed"] * 3.6, region=None, note=frame["note"].str[:60]), model)
    assert get_flagged_measures(result) >= {"mean of speed", "share of missing values in region", "median words a text"}
    assert "older format" in str(result)


@pytest.mark.parametrize(
    "text", ["Paid $10,450.00.", "10.450,00 €", "EUR10450", "10 450 kr", "CHF 10'450", "$10.45k", "損害額１０４５０円"]
)
def test_amount_is_extracted_in_every_number_format(text):
    assert 10_450 in extract_numbers(text)


def test_exact_amounts_are_flagged_despite_chance_matches_of_zeros():
    generator = np.random.default_rng(0)
    y = (generator.random(2000) < 0.1) * generator.gamma(2, 5000, 2000).round(2)
    numbers = [{float(generator.choice([0, 1, 500]))} for _ in y]
    assert not check_stated_outcomes(numbers, y)[2]
    for row_index in np.flatnonzero(y)[:4]:
        numbers[row_index].add(y[row_index])
    assert check_stated_outcomes(numbers, y)[:3] == (4 / 2000, 0, True)


def test_recurring_short_texts_are_not_flagged_but_copied_long_texts_are(population):
    generator = np.random.default_rng(0)
    frame = population[:1500].copy()
    is_short = generator.random(1500) < 0.4
    frame.loc[is_short, "note"] = generator.choice(
        ["hail damage", "lightning", "vandalism", "water leak"], is_short.sum()
    )
    model = GLMRegressor(**SETTINGS).fit(frame[:1000], "claims")
    test = frame[1000:].copy()
    shared = leakage(model, test).set_index("check").loc["texts shared with training"]
    assert not shared["flagged"] and shared["by_chance"] == pytest.approx(shared["share"], abs=0.03)
    test.iloc[:15, test.columns.get_loc("note")] = frame["note"][frame["note"].str.len() > 100][:15].to_numpy()
    assert list(leakage(model, test).query("flagged")["check"]) == ["texts shared with training"]
