import numpy as np
import pandas as pd
import pytest
from scipy import stats

from tests.support import run_command
from textrisk_tf import GLMRegressor, InputError, load
from textrisk_tf.dataset.large_losses import fit_tail
from textrisk_tf.inference.scored_table import ScoredTable


@pytest.fixture(scope="module")
def losses():
    """Return losses of which one is over two thirds of the total."""
    generator = np.random.default_rng(0)
    kind = generator.choice(["a", "b"], 800)
    mean = np.where(kind == "a", 10_000, 30_000)
    loss = mean * generator.lognormal(-1, np.sqrt(2), 800)
    loss[41] = 2.2 * loss.sum()
    kind[41] = "a"
    return pd.DataFrame({"kind": kind, "loss": loss, "mean": mean})


def test_dominant_claim_is_rejected_unless_large_loss_is_set(losses, tmp_path, capsys):
    data_path = tmp_path / "losses.csv"
    losses.to_csv(data_path, index=False)
    command = [
        "fit",
        data_path,
        "--target",
        "loss",
        "--covariate",
        "kind",
        "--family",
        "gamma",
        "--out",
        tmp_path / "m.keras",
    ]
    assert run_command(*command) == 1
    message = capsys.readouterr().err
    assert "data row 42, is 69%" in message and "--large-loss" in message
    assert run_command(*command, "--large-loss", "none") == 0
    assert load(tmp_path / "m.keras").predict(losses).sum() == pytest.approx(losses["loss"].sum(), rel=1e-5)
    assert run_command(*command, "--large-loss", "150000") == 0
    output = capsys.readouterr().out
    assert "capped at 150,000" in output and "large-loss load of 1." in output
    with pytest.raises(SystemExit):
        run_command(*command, "--large-loss", "150.000")


def test_predictions_equal_capped_fit_times_load_and_reasons_include_load(losses):
    settings = {"covariates": ["kind"], "family": "gamma", "verbose": False}
    model = GLMRegressor(**settings, large_loss=150_000).fit(losses, "loss")
    capped = GLMRegressor(**settings).fit(losses, losses["loss"].clip(upper=150_000))
    load_factor = model.card_["targets"]["loss"]["large_losses"]["load"]
    predicted = model.predict(losses)
    np.testing.assert_allclose(predicted, load_factor * capped.predict(losses), rtol=1e-6)
    assert 1.1 < load_factor < 2 and predicted.sum() < 0.5 * losses["loss"].sum()
    reasons = model.reasons(losses[:5], top=1)
    np.testing.assert_allclose(reasons.query("name == 'large-loss load'")["factor"], [load_factor] * 5)
    np.testing.assert_allclose(reasons.groupby("row")["factor"].prod(), predicted[:5], rtol=1e-6)
    unlimited_layer = model.predict_table(losses[:5], layers=[(0, np.inf)])["loss_layer_0_inf"]
    np.testing.assert_allclose(unlimited_layer, predicted[:5], rtol=1e-6)
    assert ScoredTable(model, losses).fitted_share == 1


@pytest.mark.parametrize("shape", [-0.2, 0.1, 0.5])
def test_fitted_tail_recovers_pareto_excess(shape):
    distribution = stats.genpareto(shape, scale=1000)
    amounts = distribution.rvs(20_000, random_state=0)
    cap = distribution.ppf(0.9)
    expected = 20_000 * distribution.expect(lambda x: x - cap, lb=cap)
    assert fit_tail(amounts, np.ones(20_000), cap).compute_expected_excess(cap) == pytest.approx(expected, rel=0.12)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"large_loss": -1}, "above zero or 'none'"),
        ({"large_loss": 0.01}, "would cap them all"),
        ({"large_loss": 1000, "family": "gaussian"}, "an amount"),
    ],
)
def test_invalid_large_loss_is_rejected(losses, settings, message):
    with pytest.raises(InputError, match=message):
        GLMRegressor(**{"covariates": ["kind"], "family": "gamma"} | settings).fit(losses, "loss")


@pytest.mark.parametrize("power", [1.25, 1.7])
def test_tweedie_power_is_estimated(power):
    generator = np.random.default_rng(0)
    x = generator.normal(0, 0.7, 3000)
    mean = 100 * np.exp(x)
    claims = generator.poisson((mean / 100) ** (2 - power) * 0.7)
    shape = (2 - power) / (power - 1)
    y = generator.gamma(shape * claims, 100 * (mean / 100) ** (power - 1) / (0.7 * shape))
    model = GLMRegressor(covariates=["x"], family="tweedie", verbose=False).fit(pd.DataFrame({"x": x}), y)
    assert model.families_[0].power == pytest.approx(power, abs=0.03)
