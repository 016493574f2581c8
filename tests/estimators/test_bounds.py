"""Deductibles, limits and censoring."""

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from lifelines import LogNormalAFTFitter
from scipy import integrate, optimize, stats
from sklearn.base import clone

from tests.support import force_component_weights, run_command
from textrisk_tf import DataWarning, GLMRegressor, InputError, TextRiskRegressor, load
from textrisk_tf.families import TENSORFLOW, Bounds, get_family
from textrisk_tf.families.gamma_tail import compute_log_gamma_tail

COVERAGE_SETTINGS = {"deductible": "ded", "limit": "lim", "censored": "open", "verbose": False}
DISTRIBUTIONS = {
    "lognormal": lambda mean, dispersion: stats.lognorm(np.sqrt(dispersion), scale=mean * np.exp(-dispersion / 2)),
    "gamma": lambda mean, dispersion: stats.gamma(1 / dispersion, scale=mean * dispersion),
}


def simulate_reported_claims(family, row_count=3000):
    """Return claims of which about a fifth are censored. About a fifth of all losses are below their deductible."""
    generator = np.random.default_rng(0)
    x = generator.normal(size=row_count)
    peril = generator.choice(["glass", "water", "fire"], row_count)
    mean = 5000 * np.exp(0.4 * x) * pd.Series(peril).map({"glass": 0.5, "water": 1, "fire": 2.5}).to_numpy()
    loss = DISTRIBUTIONS[family](mean, 0.8).rvs(random_state=generator)
    deductibles = generator.choice([0, 1000, 2500], row_count)
    limits = generator.choice([10_000, 20_000, np.nan], row_count)
    censoring_amounts = np.where(
        generator.random(row_count) < 0.15, deductibles + generator.exponential(5000, row_count), np.inf
    )
    recorded = np.minimum(np.fmin(loss, limits), censoring_amounts)
    notes = [f"{kind} damage in unit {index}" for index, kind in enumerate(peril)]
    columns = {"x": x, "peril": peril, "note": notes, "ded": deductibles, "lim": limits, "mean": mean, "loss": recorded}
    return pd.DataFrame(columns | {"open": recorded == censoring_amounts})[loss > deductibles].reset_index(drop=True)


def is_censored(claims):
    return claims["open"] | (claims["loss"] == claims["lim"])


@pytest.mark.parametrize("has_bounds", [True, False])
def test_lognormal_glm_matches_lifelines(has_bounds):
    claims = simulate_reported_claims("lognormal")
    model = GLMRegressor(covariates=["x"], family="lognormal", **COVERAGE_SETTINGS if has_bounds else {}).fit(
        claims, "loss"
    )
    table = claims[["x", "loss", "ded"]].assign(exact=~(is_censored(claims) & has_bounds), ded=claims.ded * has_bounds)
    reference_model = LogNormalAFTFitter().fit(table, "loss", "exact", entry_col="ded", fit_options={"ftol": 1e-14})
    variance = np.exp(2 * reference_model.params_["sigma_", "Intercept"])
    expected = reference_model.params_["mu_"][["Intercept", "x"]] + [variance / 2, 0]
    balance_shift = model.card_["targets"]["loss"]["balance_shift"]
    np.testing.assert_allclose(model.coefficients()["estimate"] - [balance_shift, 0], expected, atol=1e-4)
    assert model.coefficients()["std_error"][1] == pytest.approx(reference_model.standard_errors_["mu_", "x"], rel=0.05)
    statistics = model.statistics().iloc[0]
    assert statistics["dispersion"] == pytest.approx(variance, abs=1e-4)
    assert statistics["log_likelihood"] == pytest.approx(reference_model.log_likelihood_, abs=1e-2)


def test_gamma_glm_maximizes_scipy_likelihood():
    claims = simulate_reported_claims("gamma", 1000)

    def compute_objective(parameters):
        distribution = DISTRIBUTIONS["gamma"](
            np.exp(parameters[0] + parameters[1] * claims["x"]), np.exp(parameters[2])
        )
        log_likelihoods = np.where(
            is_censored(claims), distribution.logsf(claims["loss"]), distribution.logpdf(claims["loss"])
        )
        return np.sum(distribution.logsf(claims["ded"]) - log_likelihoods)

    expected_parameters = optimize.minimize(compute_objective, [8, 0, 0], method="Nelder-Mead", tol=1e-7).x
    model = GLMRegressor(covariates=["x"], family="gamma", **COVERAGE_SETTINGS).fit(claims, "loss")
    balance_shift = model.card_["targets"]["loss"]["balance_shift"]
    np.testing.assert_allclose(
        model.coefficients()["estimate"] - [balance_shift, 0], expected_parameters[:2], atol=1e-4
    )


@pytest.mark.parametrize("shape", [0.05, 0.7, 4, 1e4])
def test_log_gamma_tail_matches_scipy(shape):
    x = stats.gamma.isf(np.r_[1 - np.logspace(-9, -1, 50), np.logspace(-100, 0, 200, endpoint=False)], shape)
    np.testing.assert_allclose(compute_log_gamma_tail(shape, x), stats.gamma.logsf(x, shape), rtol=1e-8)


@pytest.mark.parametrize("name", ["gamma:3", "gamma:0.2", "lognormal:0.5", "lognormal:4"])
def test_network_loss_matches_solver_derivatives_and_is_finite_at_extreme_eta(name):
    generator = np.random.default_rng(0)
    family = get_family(name)
    y = generator.lognormal(0, 1, 200)
    eta = np.r_[generator.normal(0, 1, 196), -30, -12, 12, 30]
    bounds = Bounds(y * generator.choice([0, 0.3, 1], 200), np.full(200, np.inf), generator.random(200) < 0.4)
    variable = tf.Variable(eta)
    response = family.make_response(y, bounds=bounds)
    with tf.GradientTape() as tape:
        loss = family.compute_loss(tf.constant(y), variable, tf.nest.map_structure(tf.constant, bounds), TENSORFLOW)
    gradient = tape.gradient(loss, variable)
    score, information = family.compute_score_and_information(response, eta)
    assert np.isfinite([loss, gradient, score, information]).all()
    np.testing.assert_allclose(2 * loss[:196], family.compute_deviances(response, eta)[:196], atol=1e-8)
    np.testing.assert_allclose(gradient[:196], -score[:196], atol=1e-6)
    curvature = (score - family.compute_score_and_information(response, eta + 1e-6)[0]) / 1e-6
    np.testing.assert_allclose(
        information[:196], curvature[:196].clip(0.01 * np.abs(score[:196])), rtol=1e-3, atol=1e-3
    )


@pytest.mark.parametrize("family", DISTRIBUTIONS)
def test_all_components_recover_ground_up_cost_and_expected_payments(family, tmp_path):
    claims = simulate_reported_claims(family, 4000)
    with force_component_weights():
        settings = {"family": family, "epochs": 3, "n_splits": 2, **COVERAGE_SETTINGS}
        model = TextRiskRegressor(text="note", covariates=["x"], **settings).fit(claims, "loss")
    assert (model.components_["weight"] > 0).all()
    model.save(tmp_path / "model.keras")
    scored = load(tmp_path / "model.keras").predict_table(claims)
    assert scored["loss_pred"].sum() == pytest.approx(claims["mean"].sum(), rel=0.1)
    assert claims["loss"].sum() < 0.9 * claims["mean"].sum()
    dispersion = model.families_[0].dispersion
    for row in scored[:8].fillna({"lim": np.inf}).itertuples():
        distribution = DISTRIBUTIONS[family](row.loss_pred, dispersion)
        expected = integrate.quad(distribution.sf, row.ded, min(row.lim, distribution.isf(1e-12)), limit=200)[
            0
        ] / distribution.sf(row.ded)
        assert row.loss_payment == pytest.approx(expected, rel=1e-5)


def test_payments_balance_and_require_all_coverage_columns(tmp_path):
    claims = simulate_reported_claims("lognormal", 1500).query("not open")
    data_path = tmp_path / "claims.csv"
    model_path = tmp_path / "model.keras"
    claims.to_csv(data_path, index=False)
    options = ["--target", "loss", "--text", "note", "--model", "glm", "--deductible", "ded", "--limit", "lim"]
    assert run_command("fit", data_path, *options, "--family", "gamma", "--out", model_path) == 0
    assert run_command("score", model_path, data_path, "--out", tmp_path / "scored.csv") == 0
    payments = pd.read_csv(tmp_path / "scored.csv")["loss_payment"]
    model = load(model_path)
    optimism_load = model.card_["targets"]["loss"].get("optimism_load", 1)
    assert optimism_load == pytest.approx(1, abs=0.01)
    assert payments.sum() == pytest.approx(optimism_load * claims["loss"].sum() - claims["ded"].sum(), rel=1e-5)
    assert "loss_payment" not in model.predict_table(claims[["note"]])
    with pytest.warns(DataWarning, match="'lim', no payment"):
        assert "loss_payment" not in model.predict_table(claims[["note", "ded"]])
    with pytest.warns(DataWarning, match="get no payment"):
        assert model.predict_table(claims[:2].assign(ded=500, lim=[400, 600]))["loss_payment"].isna().tolist() == [1, 0]


@pytest.mark.parametrize("family", DISTRIBUTIONS)
def test_fully_censored_level_gets_finite_cost(family):
    claims = simulate_reported_claims(family, 600)
    claims.loc[claims.index[claims["loss"] == 10_000][:3], "peril"] = "quake"
    model = GLMRegressor(covariates=["peril"], family=family, **COVERAGE_SETTINGS).fit(claims, "loss")
    assert 10_000 < model.predict(pd.DataFrame({"peril": ["quake"]}))[0] < 50_000
    assert model.coefficients().set_index("term")["note"]["peril[quake]"] == "separated"


@pytest.mark.parametrize("family", DISTRIBUTIONS)
@pytest.mark.parametrize("settings", [{}, {"penalty": 1e-9}, {"text": "note"}], ids=str)
def test_degenerate_levels_preserve_other_levels(family, settings):
    claims = simulate_reported_claims(family, 900)
    degenerate_claims = pd.DataFrame(
        [
            ("only_at_deductible", 1000, False),
            ("near_deductible", 1000.01, False),
            ("open_at_deductible", 1000, True),
            ("mixed", 1000, False),
            ("mixed", 1000, True),
            ("mixed", 1002, False),
        ],
        columns=["peril", "loss", "open"],
    ).assign(ded=1000, lim=np.nan, note="damage")
    model = GLMRegressor(covariates=["peril"], family=family, **COVERAGE_SETTINGS, **settings)
    expected = clone(model).fit(claims, "loss").predict_table(claims)["loss_payment"]
    model.fit(pd.concat([claims, degenerate_claims], ignore_index=True), "loss")
    np.testing.assert_allclose(model.predict_table(claims)["loss_payment"], expected, rtol=0.05)
    payments = model.predict_table(degenerate_claims)["loss_payment"]
    assert (payments > 0).all()
    if not settings:
        assert payments.between(0.05 * expected.mean(), 2 * expected.mean()).all()
        notes = model.coefficients().set_index("term")["note"]
        assert (notes[[f"peril[{level}]" for level in degenerate_claims["peril"]]] == "separated").all()


def test_losses_all_at_deductible_are_rejected():
    claims = simulate_reported_claims("gamma", 100).assign(ded=500, loss=500)
    with pytest.raises(InputError, match="'loss' equals its deductible in all"):
        GLMRegressor(covariates=["x"], family="gamma", **COVERAGE_SETTINGS).fit(claims, "loss")


@pytest.mark.parametrize(("family", "deductible"), [("lognormal", 500), ("gamma", 500), ("lognormal", 0)])
def test_unpenalized_glm_balances_payments_of_pareto_losses(family, deductible):
    generator = np.random.default_rng(0)
    peril = generator.choice(["fire", "glass"], 1000)
    loss = np.where(peril == "fire", 900, 300) * (1 + generator.pareto(1.3, 1000))
    claims = pd.DataFrame({"peril": peril, "ded": deductible, "loss": loss}).query("loss > ded")
    model = GLMRegressor(covariates=["peril"], family=family, deductible="ded" if deductible else None, verbose=False)
    payments = model.fit(claims, "loss").predict_table(claims)["loss_payment" if deductible else "loss_pred"]
    assert payments.sum() == pytest.approx((claims["loss"] - deductible).sum(), rel=1e-4)


@pytest.mark.parametrize(
    ("change", "settings", "message"),
    [
        ({"loss": 400, "ded": 500}, {}, "at least its deductible 'ded'.* row 8. .* add the deductible"),
        ({"loss": 900, "ded": 0, "lim": 800}, {}, "at most its limit 'lim'.* row 8"),
        ({"ded": 500, "lim": 500}, {}, "'lim' must be above .* row 8"),
        ({"ded": -1}, {}, "'ded' must be zero or more.* row 8"),
        ({"open": 2}, {}, "'open' must be yes or no.* row 8"),
        ({}, {"family": "tweedie"}, "gamma or lognormal"),
        ({}, {"covariates": ["open"]}, "part of the outcome"),
        ({}, {"large_loss": 5000}, "cannot be combined"),
    ],
)
def test_inconsistent_bounds_are_rejected_with_row_number(change, settings, message):
    claims = simulate_reported_claims("gamma", 100).astype({"open": int})
    claims.loc[7, list(change)] = list(change.values())
    with pytest.raises(InputError, match=message):
        GLMRegressor(**{"covariates": ["x"], "family": "gamma"} | COVERAGE_SETTINGS | settings).fit(claims, "loss")
