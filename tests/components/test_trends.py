"""The estimation and extrapolation of trends."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

from textrisk_tf import GLMRegressor, TextRiskRegressor, load

START_DATE = pd.Timestamp("2012-01-01")


def simulate_losses(day_count, yearly_factor, row_count=3000, seed=0):
    generator = np.random.default_rng(seed)
    day_offsets = generator.integers(0, day_count, row_count)
    means = 1000 * yearly_factor ** (day_offsets / 365.25)
    return pd.DataFrame({"day": START_DATE + pd.to_timedelta(day_offsets, "D"), "loss": generator.gamma(2, means / 2)})


def fit_model(estimator_class, table, **settings):
    components = {"components": ["linear"]} if estimator_class is TextRiskRegressor else {}
    return estimator_class(family="gamma", verbose=False, **components, **settings).fit(table, "loss")


pytestmark = pytest.mark.filterwarnings("ignore::textrisk_tf.DataWarning")


@pytest.mark.parametrize("estimator_class", [GLMRegressor, TextRiskRegressor])
def test_two_months_of_noise_give_almost_no_trend(estimator_class):
    for seed in range(3):
        model = fit_model(estimator_class, simulate_losses(60, 1.0, 600, seed), covariates=["day"])
        assert model.predict({"day": "2013-03-01"})[0] == pytest.approx(1000, rel=0.2)


@pytest.mark.parametrize("estimator_class", [GLMRegressor, TextRiskRegressor])
def test_ten_years_of_inflation_are_forecast_five_years_ahead(estimator_class):
    for seed in range(3):
        model = fit_model(estimator_class, simulate_losses(3652, 1.06, seed=seed), covariates=["day"])
        assert model.predict({"day": "2027-01-01"})[0] == pytest.approx(1000 * 1.06**15, rel=0.1)


def test_a_stated_trend_has_the_interval_of_statsmodels(capsys):
    table = simulate_losses(1500, 1.1)
    model = GLMRegressor(trend="day", family="gamma").fit(table, "loss")
    years = sm.add_constant((table["day"] - START_DATE).dt.days.to_numpy() / 365.25)
    expected = sm.GLM(table["loss"], years, sm.families.Gamma(sm.families.links.Log())).fit()
    assert model.card_["trend_half_widths"]["day"]["loss"] == pytest.approx(1.96 * expected.bse.iloc[1], rel=1e-2)
    assert "95% interval" in capsys.readouterr().out


@pytest.mark.parametrize("settings", [{"covariates": ["year"]}, {"trend": "year"}])
def test_an_impossible_year_counts_as_missing_after_loading(settings, tmp_path):
    table = simulate_losses(3652, 1.06).assign(year=lambda table: table["day"].dt.year)
    fit_model(GLMRegressor, table, **settings).save(tmp_path / "model.keras")
    *impossible, missing, future = load(tmp_path / "model.keras").predict({"year": [0, 24, 9999, np.nan, 2026]})
    assert impossible == pytest.approx([missing] * 3)
    assert future == pytest.approx(1000 * 1.06**14.5, rel=0.1)


def test_only_a_stated_trend_is_extrapolated_backward_and_a_numeric_column_has_no_trend():
    table = simulate_losses(3652, 1.06).assign(year=lambda table: table["day"].dt.year)
    years = {"year": [1950, 2012, 2021, 2050]}
    inferred, stated, numeric = (
        fit_model(TextRiskRegressor, table, **settings).predict(years)
        for settings in ({"covariates": ["year"]}, {"trend": "year"}, {"numeric": ["year"]})
    )
    assert inferred[0] == pytest.approx(inferred[1])
    assert stated[0] < stated[1] / 10
    assert numeric[[0, 3]] == pytest.approx(numeric[[1, 2]])
