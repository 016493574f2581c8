"""The default model's fit on nine tenths of each task's training rows, and its refit on all of them."""

import argparse
import tempfile
import time
import warnings
from pathlib import Path

import pandas as pd

from benchmarks.common import TASKS, compute_unit_deviances, print_table, shuffle_groups
from textrisk_tf import DataWarning, TextRiskRegressor
from textrisk_tf.metrics.dislocation import compute_dislocation


def _measure_task(name: str, model_path: Path) -> dict[str, float]:
    task = TASKS[name]
    train = shuffle_groups(task, task.read_split("train"), seed=0)
    test = task.read_split("test")
    seconds = []
    predictions = []
    for row_count, init_model in ((round(0.9 * len(train)), None), (len(train), model_path)):
        model = TextRiskRegressor(**task.settings, verbose=False)
        start = time.process_time()
        model.fit(train[:row_count], task.targets, init_model=init_model)
        seconds.append(time.process_time() - start)
        model.save(model_path)
        predictions.append(model.predict(test).reshape(len(test), -1)[:, -1])
    before, after = (compute_unit_deviances(task, test[task.targets[-1]], means).mean() for means in predictions)
    return {
        "fit CPU seconds": seconds[0],
        "refit CPU seconds": seconds[1],
        "refit over fit": seconds[1] / seconds[0],
        "within 10%": 1 - compute_dislocation(*predictions).large_change_share,
        "deviance before": before,
        "deviance after": after,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", default=list(TASKS), choices=TASKS)
    warnings.simplefilter("ignore", DataWarning)
    with tempfile.TemporaryDirectory() as directory:
        for name in parser.parse_args().tasks:
            print_table(
                f"{name}, and its last target on test", pd.Series(_measure_task(name, Path(directory, "m.keras")))
            )


if __name__ == "__main__":
    main()
