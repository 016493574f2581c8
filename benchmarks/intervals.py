"""The default model's quantiles of real amounts on `test`, against LightGBM's quantile regression; and their cost."""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from lightgbm import Dataset
from sklearn.metrics import mean_pinball_loss

from benchmarks.accuracy_peers import Problem, fit_count_transformer, train_lightgbm
from benchmarks.common import TASKS, Task, measure_throughput, print_table
from textrisk_tf import GLMRegressor, TextRiskRegressor, load

_LEVEL = 0.95
_AMOUNT_TASKS = {
    "lgpif-uncapped": replace(TASKS["lgpif"], targets=["loss"]),
    "storms": TASKS["storms"],
    "birds": TASKS["birds"],
    "damage-trend": replace(TASKS["damage"], settings=TASKS["damage"].settings | {"trend": "year"}),
}


def _predict_lightgbm_quantiles(task: Task, frame: pd.DataFrame) -> np.ndarray:
    """Fit LightGBM with any trend column as a covariate and early stopping on `valid`, and predict `frame`."""
    covariates = [*task.covariates, *filter(None, [task.settings.get("trend")])]
    task = replace(task, settings=task.settings | {"covariates": covariates})
    problem = Problem(task, task.targets[0], task.read_split("train"), task.read_split("valid"))
    to_design = fit_count_transformer(problem)
    datasets = (Dataset(to_design(subset), subset[problem.target]) for subset in (problem.train, problem.valid))
    return train_lightgbm({"objective": "quantile", "alpha": _LEVEL}, *datasets).predict(to_design(frame))


def _measure_quantile_overhead(model: TextRiskRegressor | GLMRegressor, frame: pd.DataFrame) -> float:
    """Return the ratio of the scoring times with three quantiles and with none."""
    candidates = {
        "none": (lambda: model.predict_table(frame), len(frame)),
        "three": (lambda: model.predict_table(frame, [0.05, 0.5, _LEVEL]), len(frame)),
    }
    return measure_throughput(candidates)["first_to_this_ratio"]["three"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="caches the models; can be shared with `accuracy`")
    parser.add_argument("--part", dest="split", default="test", choices=["valid", "test"])
    parser.add_argument("--tasks", nargs="+", default=list(_AMOUNT_TASKS), choices=_AMOUNT_TASKS)
    options = parser.parse_args()
    results = {}
    options.directory.mkdir(parents=True, exist_ok=True)
    for name in options.tasks:
        task = _AMOUNT_TASKS[name]
        path = options.directory / f"{name}-auto-0.keras"
        (target,) = task.targets
        train = task.read_split("train")
        frame = task.read_split(options.split)
        if not path.exists():
            TextRiskRegressor(**task.settings, verbose=False).fit(train, target).save(path)
        model = load(path)
        y = frame[target]
        scored = model.predict_table(frame, [_LEVEL])
        quantiles = scored[f"{target}_q{_LEVEL}"]
        lightgbm_quantiles = _predict_lightgbm_quantiles(task, frame)
        results[name] = {
            "above": np.mean(y > quantiles),
            "above LightGBM's": np.mean(y > lightgbm_quantiles),
            "pinball": mean_pinball_loss(y, quantiles, alpha=_LEVEL),
            "LightGBM's pinball": mean_pinball_loss(y, lightgbm_quantiles, alpha=_LEVEL),
            "actual over expected": y.sum() / scored[f"{target}_pred"].sum(),
            "time with quantiles": _measure_quantile_overhead(model, train[:5000]),
            "for a GLM": _measure_quantile_overhead(
                GLMRegressor(**task.settings, verbose=False).fit(train, target), train[:5000]
            ),
        }
    print_table(f"The {_LEVEL:.0%} quantile on {options.split}", pd.DataFrame(results).T)


if __name__ == "__main__":
    main()
