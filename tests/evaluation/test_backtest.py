"""Backtests, against statsmodels fits on the same splits."""

from unittest import mock

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from sklearn.metrics import log_loss, mean_poisson_deviance

from tests.support import run_command
from textrisk_tf import GLMRegressor, InputError, TextRiskClassifier
from textrisk_tf.data import simulate_claims
from textrisk_tf.evaluation import backtest
from textrisk_tf.evaluation.time_splits import encode_row_links, parse_row_times, split_by_period
from textrisk_tf.report import plot_backtest


def record_fits(estimator_class):
    return mock.patch.object(estimator_class, "fit", autospec=True, side_effect=estimator_class.fit)


@pytest.fixture(scope="module")
def dated_claims():
    frame = simulate_claims(600, seed=2)
    # The rows are not in date order, and each of the first ten policies recurs in the next year.
    return frame.assign(
        year=2020 + frame.index % 3, policy=np.where(frame.index < 30, frame.index // 3, frame.index)
    ).set_axis(frame.index[::-1])


@pytest.fixture(scope="module")
def result(dated_claims):
    """The backtest's table, and each estimator that it fitted with its training rows."""
    estimator = GLMRegressor(
        text="note", covariates=["speed", "region"], exposure="years", group="policy", penalty=0.002, verbose=False
    )
    with record_fits(GLMRegressor) as fit:
        table = backtest(estimator, dated_claims, dated_claims["claims"].rename("count"), time="year", n_splits=2)
    assert not hasattr(estimator, "model_")
    return table, [call.args[:2] for call in fit.call_args_list]


def test_each_fit_sees_exactly_the_earlier_rows(result):
    table, fits = result
    assert [sorted(set(train["year"])) for _, train in fits] == [[2020]] * 2 + [[2020, 2021]] * 2
    expected_counts = [["2021", "count", 200, 190, 10], ["2022", "count", 400, 190, 10]]
    assert table[["period", "target", "train_rows", "rows", "excluded_rows"]].to_numpy().tolist() == expected_counts


def test_measures_match_independent_computations(result, dated_claims):
    table, fits = result
    previous_model, model = [estimator for estimator, _ in fits if estimator.text]
    train = dated_claims.query("year < 2022")
    test = dated_claims.query("year == 2022 and policy >= 30")
    glm = smf.glm("claims ~ speed + region", train, family=sm.families.Poisson(), exposure=train["years"]).fit()
    baseline_deviance = mean_poisson_deviance(test["claims"], glm.predict(test, exposure=test["years"]))
    predicted = model.predict(test)
    previous = previous_model.predict(test)
    quantiles = model.predict_table(test, quantiles=[0.05, 0.25, 0.75, 0.95])
    level = predicted.sum() / previous.sum()
    expected = {
        "baseline_deviance": baseline_deviance,
        "explained": 1 - mean_poisson_deviance(test["claims"], predicted) / baseline_deviance,
        "ratio": test["claims"].sum() / predicted.sum(),
        "coverage_50": test["claims"].between(quantiles["count_q0.25"], quantiles["count_q0.75"]).mean(),
        "coverage_90": test["claims"].between(quantiles["count_q0.05"], quantiles["count_q0.95"]).mean(),
        "above_q95": (test["claims"] > quantiles["count_q0.95"]).mean(),
        "level_change": level - 1,
        "large_change_share": (np.abs(predicted / previous / level - 1) > 0.1).mean(),
    }
    assert table.loc[1, list(expected)].to_dict() == pytest.approx(expected, rel=1e-4, abs=1e-6)
    assert table.loc[0, ["level_change", "large_change_share"]].isna().all()


def test_plot_draws_each_measure(result):
    table, _ = result
    lines = [line.get_ydata() for axes in plot_backtest(table).axes for line in axes.lines]
    for column in ("explained", "ratio", "coverage_50", "coverage_90", "level_change", "large_change_share"):
        assert any(np.array_equal(values, table[column], equal_nan=True) for values in lines), column
    with pytest.raises(InputError, match="target must be one of 'count'"):
        plot_backtest(table, "cost")


@pytest.mark.filterwarnings("ignore::textrisk_tf.DataWarning")
def test_command_backtests_a_classifier_with_a_new_class(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    generator = np.random.default_rng(0)
    frame = pd.DataFrame({"size": generator.normal(size=240), "year": np.repeat([2020, 2021, 2022], 80)})
    frame["peril"] = np.where(frame["size"] + generator.normal(size=240) > 0, "hail", "wind")
    frame.loc[80:99, "peril"] = "fire"
    frame.to_csv("claims.csv", index=False)
    command = (
        "backtest claims.csv --time year --n-splits 2 --target peril --family multinomial --covariate size "
        "--component linear --out periods.csv --plot periods.png"
    )
    with record_fits(TextRiskClassifier) as fit:
        assert run_command(*command.split()) == 0
    previous_model, _, model, _ = [call.args[0] for call in fit.call_args_list]
    test = frame[160:]
    last_period = pd.read_csv("periods.csv").iloc[-1]
    expected_log_loss = log_loss(test["peril"], model.predict_proba(test), labels=model.classes_)
    assert last_period["deviance"] == pytest.approx(2 * expected_log_loss, rel=1e-5)
    assert last_period["actual"] == (model.predict(test) == test["peril"]).sum()
    assert last_period["large_change_share"] == (model.predict(test) != previous_model.predict(test)).mean()
    assert "coverage_90" not in capsys.readouterr().out
    assert (tmp_path / "periods.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("seed", range(20))
def test_periods_are_consecutive_and_never_split_equal_times(seed):
    generator = np.random.default_rng(seed)
    times = np.r_[np.arange(6), generator.choice(6, 100, p=generator.dirichlet([0.3] * 6))].astype(float)
    n_splits = 1 + seed % 5
    splits = split_by_period(times, [], n_splits, "time")
    assert len(splits) == n_splits
    for split in splits:
        assert split.train_indices.tolist() == np.flatnonzero(times < times[split.test_indices].min()).tolist()
    all_indices = np.concatenate([splits[0].train_indices, *(split.test_indices for split in splits)])
    assert sorted(all_indices) == list(range(len(times)))


def test_dates_are_ordered_by_day_and_copied_texts_are_excluded():
    dates = ["13/01/2024 08:00", "02/02/2024 09:00", "13/01/2024 17:00", "02/02/2024 10:00", "01/03/2024 10:00"]
    frame = pd.DataFrame({"date": dates, "note": ["Roof leak", "roof  leak", "", "", "burst pipe"]})
    first, second = split_by_period(parse_row_times(frame, "date"), encode_row_links(frame, None, ["note"]), 2, "date")
    assert (first.period, first.train_indices.tolist(), first.test_indices.tolist()) == ("2024-02-02", [0, 2], [3])
    assert (second.period, second.excluded_count) == ("2024-03-01", 0)


@pytest.mark.parametrize(
    ("columns", "arguments", "message"),
    [
        ({}, {"time": None}, "needs a column of dates or years"),
        ({}, {"time": "date"}, "no column 'date'"),
        ({}, {"n_splits": 0}, "n_splits must be a positive integer"),
        ({}, {"n_splits": 3}, "3 distinct values, and 3 splits need 4"),
        ({"year": [2020.0, np.nan, 2022.0] * 200}, {}, "200 invalid rows, first data row 2"),
        ({"year": ["2020-01-01", "2021-01-01", "1900-01-01"] * 200}, {}, "sentinel date"),
        ({"policy": 1}, {}, "Every row of the period 2021 shares a group"),
        ({"claims": [0, 1, 2] * 200}, {}, "before the period 2021: Column 'claims' is 0 in every row"),
    ],
)
def test_invalid_input_names_its_cause(dated_claims, columns, arguments, message):
    estimator = GLMRegressor(covariates=["speed"], group="policy", verbose=False)
    with pytest.raises(InputError, match=message):
        backtest(estimator, dated_claims.assign(**columns), "claims", **{"time": "year", "n_splits": 2} | arguments)
