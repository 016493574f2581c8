"""Discrimination-free prices under `protected=`."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf

from tests.support import run_command
from textrisk_tf import GLMRegressor, InputError, TextRiskClassifier, TextRiskRegressor, load

FILLERS = "road van door wheel rain night bend kerb lane queue mirror bumper".split()


def simulate_proxies(row_count, seed):
    """Return claims in which men cost twice as much, "rugby" only marks men, and "overturned" doubles the cost."""
    generator = np.random.default_rng(seed)
    is_male = generator.random(row_count) < 0.5
    has_proxy = generator.random(row_count) < np.where(is_male, 0.6, 0.05)
    has_risk = generator.random(row_count) < 0.3
    notes = [
        " ".join(
            [*generator.choice(FILLERS, 6), *["rugby"] * proxy, *generator.choice(FILLERS, 2), *["overturned"] * risk]
        )
        for proxy, risk in zip(has_proxy.tolist(), has_risk.tolist(), strict=True)
    ]
    return pd.DataFrame(
        {
            "note": notes,
            "sex": np.where(is_male, "male", "female"),
            "power": generator.normal(size=row_count) + is_male,
            "claims": generator.poisson(2.0 ** (1 + is_male + has_risk)),
        }
    )


def compute_multiplier(model, table, word):
    rows = table[table["note"].str.contains(word)]
    return model.predict(rows).sum() / model.predict(rows.assign(note=rows["note"].str.replace(f" {word}", ""))).sum()


@pytest.mark.parametrize("estimator_class", [GLMRegressor, TextRiskRegressor])
def test_a_proxy_word_earns_nothing_and_a_risk_word_keeps_its_effect(estimator_class, tmp_path):
    train = simulate_proxies(2500, seed=0)
    test = simulate_proxies(1000, seed=1).drop(columns="sex")
    model = estimator_class(text="note", covariates=["power"], protected=["sex"], n_splits=2, verbose=False)
    model.fit(train, "claims")
    assert compute_multiplier(model, test, "rugby") == pytest.approx(1, abs=0.05)
    assert compute_multiplier(model, test, "overturned") == pytest.approx(2, rel=0.1)
    assert model.predict(test.assign(power=1)).sum() / model.predict(test.assign(power=0)).sum() == pytest.approx(
        1, abs=0.05
    )
    assert model.predict(train).sum() == pytest.approx(train["claims"].sum(), rel=0.005)
    model.save(tmp_path / "model.keras")
    assert b"female" not in (tmp_path / "model.keras").read_bytes()


def test_without_protection_the_proxy_word_is_priced():
    train = simulate_proxies(2500, seed=0)
    assert compute_multiplier(GLMRegressor(text="note", verbose=False).fit(train, "claims"), train, "rugby") > 1.3


def test_a_glm_gives_the_average_of_statsmodels_full_model_over_the_protected_groups(tmp_path):
    train = simulate_proxies(1000, seed=0)
    train.to_csv(tmp_path / "claims.csv", index=False)
    options = ("--target", "claims", "--covariate", "power", "sex", "--protected", "sex")
    assert run_command("fit", tmp_path / "claims.csv", *options, "--out", tmp_path / "model.keras") == 0
    model = load(tmp_path / "model.keras")
    full_model = smf.glm("claims ~ power + sex", train, family=sm.families.Poisson()).fit()
    shares = train["sex"].value_counts(normalize=True)
    expected = sum(share * full_model.predict(train.assign(sex=sex)) for sex, share in shares.items())
    np.testing.assert_allclose(
        model.predict(train[["power"]]), expected * train["claims"].sum() / expected.sum(), rtol=1e-5
    )
    table = model.coefficients().set_index("term")
    assert list(table.index) == ["intercept", "power"]
    assert table["std_error"]["power"] == pytest.approx(full_model.bse["power"], rel=1e-4)


def test_a_classifier_controls_for_a_protected_quantity():
    table = simulate_proxies(2000, seed=0)
    table["age"] = np.where(table["sex"] == "male", 60, 30) + table.index % 10
    labels = np.where(table["claims"] > 4, "large", np.where(table["claims"] > 2, "medium", "small"))
    model = TextRiskClassifier(text="note", protected=["age"], components=["ngrams", "trees"], verbose=False)
    rows = table[table["note"].str.contains("rugby")]
    model.fit(table, labels)
    shares = [
        model.predict_proba(list(notes))[:, 0].mean()
        for notes in (rows["note"], rows["note"].str.replace(" rugby", ""))
    ]
    assert shares[0] == pytest.approx(shares[1], abs=0.04)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"protected": ["note"]}, "'note' is protected"),
        ({"protected": ["gender"]}, "no column 'gender'"),
        ({"protected": ["sex"], "preset": "paper"}, "no protected columns"),
    ],
)
def test_invalid_protected_columns_are_rejected(settings, message):
    with pytest.raises(InputError, match=message):
        GLMRegressor(text="note", **settings).fit(simulate_proxies(50, seed=0), "claims")
