"""The ground-up total and the fitting time on simulated claims, a fifth of them truncated and a fifth censored."""

import time

import numpy as np
import pandas as pd

from benchmarks.common import print_table
from textrisk_tf import GLMRegressor, TextRiskRegressor
from textrisk_tf.data import simulate_claims

_ROW_COUNT = 12_000
_DISPERSION = 0.8
_BOUNDS = {"deductible": "deductible", "limit": "limit"}


def _simulate_reported_claims(family: str, seed: int) -> pd.DataFrame:
    claims = simulate_claims(_ROW_COUNT, seed)
    generator = np.random.default_rng([seed, 1])
    claims["true_cost"] = 5000 * claims["true_rate"] / claims["years"]
    if family == "gamma":
        loss = claims["true_cost"] * generator.gamma(1 / _DISPERSION, _DISPERSION, _ROW_COUNT)
    else:
        loss = claims["true_cost"] * generator.lognormal(-_DISPERSION / 2, np.sqrt(_DISPERSION), _ROW_COUNT)
    claims["deductible"] = generator.choice(np.quantile(loss, [0.1, 0.2, 0.3]).round(), _ROW_COUNT)
    claims["limit"] = generator.choice(np.quantile(loss, [0.74, 0.84, 0.94]).round(), _ROW_COUNT)
    return claims.assign(loss=np.minimum(loss, claims["limit"]))[loss > claims["deductible"]]


def main() -> None:
    records = {}
    for family in ("gamma", "lognormal"):
        train, test = (_simulate_reported_claims(family, seed) for seed in (0, 1))
        print(
            f"{family}: {1 - len(train) / _ROW_COUNT:.0%} unreported, {(train.loss == train.limit).mean():.0%} censored"
        )
        for estimator in (GLMRegressor, TextRiskRegressor):
            record = records[family, estimator.kind] = dict[str, float]()
            for label, bounds in (("plain", {}), ("censored", _BOUNDS)):
                model = estimator(text="note", covariates=["speed", "region"], family=family, **bounds, verbose=False)
                start = time.process_time()
                model.fit(train, "loss")
                record[f"{label} CPU seconds"] = time.process_time() - start
                record[f"{label} over truth"] = model.predict(test).sum() / test["true_cost"].sum()
            payments = model.predict_table(test)["loss_payment"].sum()
            record["payments over actual"] = payments / np.sum(test["loss"] - test["deductible"])
    print_table("Ground-up totals and payments on new claims", pd.DataFrame(records).T)


if __name__ == "__main__":
    main()
