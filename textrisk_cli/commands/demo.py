"""The command that demonstrates the workflow on simulated claims, whose true rates are known."""

from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from textrisk_tf import GLMRegressor, TextRiskRegressor
from textrisk_tf.data import write_table
from textrisk_tf.data.demo_simulation import simulate_demo_claims
from textrisk_tf.estimators import RiskRegressor
from textrisk_tf.evaluation import mean_deviance

_ROW_COUNT = 6500
_TEST_ROW_COUNT = 1500
# Later epochs gain little here, and would double the training time.
_MAX_EPOCHS = 10
_CONTRAST_ROW_COUNT = 400
_BASELINE_NAME = "GLM without text"
_PURPOSE = "A demonstration on simulated claims: predict each policy's number of claims from its note."
# By description: a fact of the simulation, its value, its reference value, and the range of speeds that is compared.
_CONTRASTS = {
    "Interaction: wet against dry, speed up to 30": ("is_wet", True, False, (0, 30)),
    "Interaction: wet against dry, speed from 70": ("is_wet", True, False, (70, np.inf)),
    "Quantity: estimate $8,000 against $1,000": ("estimate", 8000, 1000, (0, np.inf)),
    "Negation: whiplash confirmed against ruled out": ("has_whiplash", True, False, (0, np.inf)),
}


def run_demo(options: Namespace) -> None:
    """Fit three models on simulated claims, compare them, and write the default model with its outputs."""
    from textrisk_tf.report import write_report

    output_directory = Path(options.out)
    output_directory.mkdir(parents=True, exist_ok=True)
    claims = simulate_demo_claims(_ROW_COUNT)
    train = claims[:-_TEST_ROW_COUNT]
    test = claims[-_TEST_ROW_COUNT:]
    print(f"Simulated {len(train):,} claims to fit on and {len(test):,} to test on. One of their notes:")
    print(f"  {train['note'].iloc[0]}")

    rating_settings: dict[str, Any] = {"covariates": ["speed", "region"], "exposure": "years"}
    default_model = TextRiskRegressor(text="note", **rating_settings, epochs=_MAX_EPOCHS)
    models: dict[str, RiskRegressor] = {
        _BASELINE_NAME: GLMRegressor(**rating_settings, verbose=False),
        "GLM with text": GLMRegressor(text="note", **rating_settings, verbose=False),
        "default model": default_model,
    }
    for name, model in models.items():
        print(f"\nFitting the {name}" if model is default_model else f"Fitting the {name}")
        model.fit(train, "claims")
    _print_comparison(models, test)
    _print_multipliers({name: model for name, model in models.items() if name != _BASELINE_NAME})

    model_path = output_directory / "model.keras"
    scores_path = output_directory / "scores.csv"
    report_path = output_directory / "report.html"
    default_model.save(model_path)
    write_table(default_model.predict_table(test, reasons=3), scores_path)
    export_directory = default_model.export(output_directory / "saved_model")
    baselines = {_BASELINE_NAME: models[_BASELINE_NAME]}
    write_report(default_model, test, report_path, baselines, examples=3, purpose=_PURPOSE)
    print("\nWrote", model_path, scores_path, export_directory, report_path, sep="\n  ")


def _print_comparison(models: dict[str, RiskRegressor], test: pd.DataFrame) -> None:
    print("\nMean Poisson deviance on the test claims (lower is better), and each component's weight:")
    for name, model in models.items():
        deviance = mean_deviance(test["claims"], model.predict(test))
        weights = ", ".join(f"{row.component} {row.weight:.2f}" for row in model.components_.itertuples())
        print(f"  {name:<18}{deviance:.4f}  {weights}")
    print(f"  {'True model':<18}{mean_deviance(test['claims'], test['true_rate']):.4f}")


def _print_multipliers(models: dict[str, RiskRegressor]) -> None:
    """Print the geometric mean ratio of the rates of new claims whose notes differ in one fact."""
    multipliers = {}
    for description, (fact, value, reference_value, speed_range) in _CONTRASTS.items():
        log_rates = []
        for fact_value in (value, reference_value):
            claims = simulate_demo_claims(_CONTRAST_ROW_COUNT, seed=1, **{fact: fact_value})
            claims = claims[claims["speed"].between(*speed_range)]
            rates = {"true": claims["true_rate"]} | {name: model.predict(claims) for name, model in models.items()}
            log_rates.append(np.log(pd.DataFrame(rates)).mean())
        multipliers[f"  {description}"] = np.exp(log_rates[0] - log_rates[1])
    print("\nHow much one fact in a note multiplies the expected number of claims:")
    print(pd.DataFrame(multipliers).T.to_string(float_format="{:.2f}".format))
