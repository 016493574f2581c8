"""Four refits in a row, each with a ninth more rows: the dislocation, and the deviance over a fit from scratch."""

import argparse
from itertools import pairwise

import numpy as np
import pandas as pd

from benchmarks.common import TASKS, Task, compute_unit_deviances, print_table, shuffle_groups
from textrisk_tf import TextRiskRegressor
from textrisk_tf.metrics.dislocation import compute_dislocation

_REFIT_COUNT = 4
_MAX_CHARACTERS = 3_000_000


def _measure_task(task: Task, split: str, seed: int) -> list[dict[str, object]]:
    train = shuffle_groups(task, task.read_split("train"), seed)
    train = train[train[task.text].fillna("").str.len().cumsum() < _MAX_CHARACTERS]
    test = task.read_split(split)

    def fit(row_count: float, init_model: TextRiskRegressor | None) -> tuple[TextRiskRegressor, np.ndarray]:
        model = TextRiskRegressor(**task.settings, seed=seed, verbose=False)
        model.fit(train[: round(row_count)], task.targets, init_model=init_model)
        return model, model.predict(test).reshape(len(test), -1)

    model, first_predictions = fit(len(train) * 0.9**_REFIT_COUNT, None)
    predictions = [first_predictions]
    for remaining_count in reversed(range(_REFIT_COUNT)):
        model, refit_predictions = fit(len(train) * 0.9**remaining_count, model)
        predictions.append(refit_predictions)
    _, scratch_predictions = fit(len(train), None)

    records = []
    for index, target in enumerate(task.targets):
        values = [means[:, index] for means in predictions]
        shares = [1 - compute_dislocation(*pair).large_change_share for pair in pairwise(values)]
        first, last, scratch = (
            compute_unit_deviances(task, test[target], means).mean()
            for means in (values[0], values[-1], scratch_predictions[:, index])
        )
        records.append(
            {
                "target": target,
                "rows": len(train),
                "within 10%, mean": np.mean(shares),
                "within 10%, worst": min(shares),
                "last over scratch": last / scratch,
                "first over scratch": first / scratch,
            }
        )
    return records


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", dest="split", default="test", choices=["valid", "test"])
    parser.add_argument("--tasks", nargs="+", default=list(TASKS), choices=TASKS)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    options = parser.parse_args()
    records = []
    for seed in options.seeds:
        for name in options.tasks:
            task_records = _measure_task(TASKS[name], options.split, seed)
            print_table(f"{name}, seed {seed}", pd.DataFrame(task_records))
            records += task_records
    print_table(f"Means over the seeds, on {options.split}", pd.DataFrame(records).groupby("target", sort=False).mean())


if __name__ == "__main__":
    main()
