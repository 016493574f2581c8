import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import PoissonRegressor
from sklearn.pipeline import make_pipeline

from tests.support import draw_outcomes
from textrisk_tf import DataWarning, GLMRegressor

LOG_LINK = sm.families.links.Log()
STATSMODELS_FAMILIES = {
    "poisson": sm.families.Poisson(),
    "negative_binomial:0.7": sm.families.NegativeBinomial(alpha=0.7),
    "gamma": sm.families.Gamma(LOG_LINK),
    "inverse_gaussian": sm.families.InverseGaussian(LOG_LINK),
    "tweedie:1.4": sm.families.Tweedie(LOG_LINK, var_power=1.4),
    "gaussian": sm.families.Gaussian(),
    "binomial": sm.families.Binomial(),
}


def simulate_portfolio(family, row_count=600):
    generator = np.random.default_rng(3)
    frame = pd.DataFrame(
        {
            "value": generator.normal(1e6, 2e5, row_count),
            "zone": generator.choice([2, 10, 7], row_count),
            "years": generator.uniform(0.3, 2, row_count),
            "tariff": generator.normal(0, 0.2, row_count),
            "w": generator.uniform(0.5, 3, row_count),
        }
    )
    mean = np.exp(1e-6 * frame["value"] - 0.8 + 0.3 * (frame["zone"] == 7) + frame["tariff"]) * frame["years"]
    return frame.assign(y=draw_outcomes(family, mean.to_numpy(), generator))


@pytest.mark.parametrize("family", STATSMODELS_FAMILIES)
def test_covariates_alone_match_statsmodels(family):
    frame = simulate_portfolio(family)
    exposure = None if family in ("gaussian", "binomial") else "years"
    model = GLMRegressor(
        covariates=["value"], categorical=["zone"], family=family, exposure=exposure, offset="tariff", verbose=False
    )
    model.fit(frame, frame["y"], sample_weight=frame["w"])
    is_rate = family in ("gamma", "inverse_gaussian", "tweedie:1.4")
    scale = frame["years"] if is_rate else 1.0
    reference_model = smf.glm(
        "y ~ value + C(zone)",
        frame.assign(y=frame["y"] / scale),
        family=STATSMODELS_FAMILIES[family],
        offset=frame["tariff"],
        exposure=frame["years"] if exposure and not is_rate else None,
        var_weights=frame["w"] * scale,
    ).fit(tol=1e-13, tol_criterion="params", maxiter=200)
    table = model.coefficients()
    statistics = model.statistics().iloc[0]
    assert list(table["term"]) == ["intercept", "value", "zone[7]", "zone[10]"]
    order = ["Intercept", "value", "C(zone)[T.7]", "C(zone)[T.10]"]
    np.testing.assert_allclose(table["estimate"], reference_model.params[order], rtol=1e-6)
    np.testing.assert_allclose(table["std_error"], reference_model.bse[order], rtol=1e-6)
    actual = statistics[["deviance", "null_deviance", "dispersion", "aic"]].astype(float)
    np.testing.assert_allclose(
        actual,
        [reference_model.deviance, reference_model.null_deviance, reference_model.scale, reference_model.aic],
        rtol=1e-6,
    )
    np.testing.assert_allclose(
        model.predict(frame), reference_model.mu * scale, rtol=1e-5, atol=1e-6 * (family == "gaussian")
    )
    assert "zone[10]" in model.summary()


def test_negative_binomial_alpha_matches_maximum_likelihood():
    frame = simulate_portfolio("negative_binomial").assign(value=lambda frame: frame["value"] / 1e6)
    model = GLMRegressor(covariates=["value"], family="negative_binomial", exposure="years", verbose=False).fit(
        frame, "y"
    )
    reference_model = smf.negativebinomial("y ~ value", frame, exposure=frame["years"]).fit(method="newton", disp=0)
    np.testing.assert_allclose(
        [*model.coefficients()["estimate"], model.families_[0].alpha], reference_model.params, rtol=1e-6
    )


def test_aliased_covariate_has_nan_estimate_and_no_effect():
    frame = simulate_portfolio("poisson").assign(double=lambda frame: 2 * frame["value"], constant=4.0)
    with_copy = GLMRegressor(covariates=["value", "double", "constant"], verbose=False).fit(frame, "y")
    without_copy = GLMRegressor(covariates=["value"], verbose=False).fit(frame, "y")
    assert list(with_copy.coefficients()["estimate"].isna()) == [False, False, True, True]
    np.testing.assert_allclose(with_copy.predict(frame), without_copy.predict(frame), rtol=1e-6)


def test_missing_numbers_and_unseen_levels_predict_the_training_average():
    frame = simulate_portfolio("poisson")
    model = GLMRegressor(covariates=["value"], categorical=["zone"], verbose=False).fit(frame, "y")
    with pytest.warns(DataWarning, match="'value' is missing in 1 row; 'zone' has an unseen level in 1 row"):
        average = model.predict(pd.DataFrame({"value": [np.nan], "zone": [99]}))
    mean_value_predictions = model.predict(frame.assign(value=frame["value"].mean()))
    assert average[0] == pytest.approx(mean_value_predictions.mean(), rel=1e-3)


# At the paper's penalty, L-BFGS stops unconverged after 100 iterations, which amplify rounding differences.
@pytest.mark.filterwarnings("ignore:lbfgs failed to converge")
@pytest.mark.parametrize(("penalty", "tolerance"), [(1e-4, 1e-5), (None, 0.1)])
def test_paper_preset_matches_sklearn_pipeline(claims, new_claims, penalty, tolerance):
    train = claims[:500].assign(note=lambda frame: frame["note"] + " Été_2 a 7 V2's.")
    model = GLMRegressor(text="note", preset="paper", penalty=penalty, verbose=False).fit(train, "claims")
    reference_model = make_pipeline(TfidfVectorizer(ngram_range=(1, 2)), PoissonRegressor(alpha=penalty or 1e-12))
    reference_model.fit(train["note"], train["claims"])
    assert list(model.text_coefficients().index) == list(reference_model[0].get_feature_names_out())
    expected = reference_model.predict(new_claims["note"])
    np.testing.assert_allclose(model.predict(new_claims), expected, rtol=tolerance, atol=tolerance / 5)


def test_selected_penalty_fits_signal_and_ignores_noise(claims, new_claims):
    model = GLMRegressor(text="note", exposure="years", verbose=False)
    assert model.fit(claims[:500], "claims").score(new_claims) > 0.15
    shuffled = claims[:500].assign(note=claims["note"][:500].sample(frac=1, random_state=0).to_numpy())
    assert model.fit(shuffled, "claims").score(new_claims) > -0.05


def simulate_amounts_by_cause(row_count, seed, sigma):
    """Return notes of one cause and three noise words, with log-normal amounts and their true means."""
    generator = np.random.default_rng(seed)
    effects = np.random.default_rng(0).normal(0, 0.8, 30)
    causes = generator.integers(30, size=row_count)
    noise_words = generator.integers(150, size=(row_count, 3))
    notes = [
        f"cause{cause} " + " ".join(f"w{word}" for word in words)
        for cause, words in zip(causes, noise_words, strict=True)
    ]
    mean = np.exp(effects[causes])
    return pd.DataFrame(
        {"note": notes, "cost": mean * generator.lognormal(-(sigma**2) / 2, sigma, row_count), "mean": mean}
    )


def test_large_holdout_claim_does_not_disable_text_terms():
    train = simulate_amounts_by_cause(3000, 1, 0.5)
    validation = simulate_amounts_by_cause(300, 2, 0.5)
    validation.loc[validation["mean"].idxmax(), "cost"] = 600
    model = GLMRegressor(text="note", family="gamma", verbose=False).fit(train, "cost", validation_data=validation)
    assert model.score(simulate_amounts_by_cause(1000, 3, 0.5)) > 0.5


@pytest.mark.parametrize("seed", [5, 7])
def test_penalty_prevents_overfitting_to_words_of_large_claims(seed):
    model = GLMRegressor(text="note", family="gamma", verbose=False).fit(
        simulate_amounts_by_cause(1500, seed, 2.0), "cost"
    )
    assert model.score(simulate_amounts_by_cause(2000, 99, 0.01)) > -0.05
