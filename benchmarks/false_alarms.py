"""How often `monitor` flags anything on random samples of the population that a model was fitted on."""

import argparse
import warnings
from collections.abc import Iterator

import numpy as np
import pandas as pd

from benchmarks import classes, common
from benchmarks.common import print_table
from textrisk_tf import DataWarning, TextRiskClassifier, TextRiskRegressor
from textrisk_tf.data import simulate_claims
from textrisk_tf.monitoring import monitor

TASKS = common.TASKS | classes.TASKS
_SIMULATED_SETTINGS = {"text": "note", "covariates": ["speed", "region"], "exposure": "years"}
# From the sample size to the number of runs for each fitted model.
_RUN_COUNTS = {200: 20, 1_000: 10, 5_000: 5, 20_000: 2, 100_000: 2}
_SIMULATED_ROW_COUNT = 300_000
_MAX_TRAIN_ROWS = 8_000


def _iter_splits(name: str, fit_count: int) -> Iterator[tuple[pd.DataFrame, pd.DataFrame]]:
    """Yield `fit_count` random training samples, each with the remaining rows of the population."""
    if name == "simulated":
        frame = simulate_claims(_SIMULATED_ROW_COUNT)
    else:
        frame = pd.concat([TASKS[name].read_split(split) for split in ("train", "valid", "test")], ignore_index=True)
    for seed in range(fit_count):
        size = (500, 2_000, _MAX_TRAIN_ROWS)[seed % 3] if name == "simulated" else min(len(frame) // 2, _MAX_TRAIN_ROWS)
        train = _sample_rows(frame, size, name, np.random.default_rng(seed))
        yield train, frame.drop(train.index)


def _sample_rows(frame: pd.DataFrame, size: int, name: str, generator: np.random.Generator) -> pd.DataFrame:
    """Sample without replacement, by whole groups if the task has them."""
    group = TASKS[name].settings.get("group") if name in TASKS else None
    codes = pd.factorize(frame[group])[0] if group else np.arange(len(frame))
    order = generator.permutation(codes.max() + 1)
    selected_codes = order[: np.searchsorted(np.bincount(codes)[order].cumsum(), size) + 1]
    return frame[np.isin(codes, selected_codes)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", default=["simulated", *TASKS], choices=["simulated", *TASKS])
    parser.add_argument("--components", nargs="+", help="default: those of the default model")
    parser.add_argument("--fits", type=int, default=3, help="training samples for each task")
    options = parser.parse_args()
    runs = []
    causes = []
    generator = np.random.default_rng(0)
    warnings.simplefilter("ignore", DataWarning)
    for name in options.tasks:
        settings, targets = (
            (TASKS[name].settings, TASKS[name].targets) if name in TASKS else (_SIMULATED_SETTINGS, ["claims"])
        )
        for train, pool in _iter_splits(name, options.fits):
            estimator = TextRiskClassifier if name in classes.TASKS else TextRiskRegressor
            model = estimator(**settings, components=options.components, verbose=False).fit(train, targets)
            for size in (size for size, count in _RUN_COUNTS.items() if size <= len(pool) for _ in range(count)):
                frame = _sample_rows(pool, size, name, generator)
                result = monitor(model, frame.assign(month=generator.integers(12, size=len(frame))), time="month")
                runs.append({"task": name, "rows": size, "flagged": result.flagged})
                causes += [f"{name}, {len(train):,} fitted, {size:,} rows: {flag}" for flag in result.flags[:1]]
    table = pd.DataFrame(runs)
    flag_counts = table.groupby(["task", "rows"], sort=False)["flagged"].agg(
        lambda flags: f"{flags.sum()} of {len(flags)}"
    )
    print_table("Runs that flag anything, with outcomes in 12 periods", flag_counts.unstack(sort=False).fillna(""))
    print(f"\n{table['flagged'].sum()} of {len(table)} in all", *causes, sep="\n")


if __name__ == "__main__":
    main()
