"""The default model where there is little or nothing to learn, against the same fit without a text."""

import argparse

import numpy as np
import pandas as pd

from benchmarks.common import TASKS, Task, compute_unit_deviances, print_table
from textrisk_tf import TextRiskRegressor

_SMALL_SAMPLE_SIZE = 300


def _compute_deviances(task: Task, train: pd.DataFrame, test: pd.DataFrame, seed: int, uses_text: bool) -> np.ndarray:
    if uses_text or task.covariates:
        settings = task.settings if uses_text else task.settings | {"text": None}
        predicted = TextRiskRegressor(**settings, seed=seed, verbose=False).fit(train, task.targets).predict(test)
    else:
        predicted = np.tile(train[task.targets].mean(), (len(test), 1))
    columns = zip(task.targets, predicted.reshape(len(test), -1).T, strict=True)
    return np.array([compute_unit_deviances(task, test[target], means).mean() for target, means in columns])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", dest="split", default="test", choices=["valid", "test"])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--tasks", nargs="+", default=list(TASKS), choices=TASKS)
    parser.add_argument("--only-few", action="store_true", help="leave out the fits on all rows")
    options = parser.parse_args()
    results: dict[tuple[str, int], dict[str, float]] = {}
    for task in (TASKS[name] for name in options.tasks):
        train = task.read_split("train")
        test = task.read_split(options.split)
        samples = [
            ("300 rows", seed, train.sample(_SMALL_SAMPLE_SIZE, random_state=seed)) for seed in range(options.seeds)
        ]
        for size, seed, sample in samples + ([] if options.only_few else [("all rows", 0, train)]):
            baseline_deviances = _compute_deviances(task, sample, test, seed, uses_text=False)
            generator = np.random.default_rng(seed)
            cases = {
                f"{size}, shuffled": [
                    frame.assign(**{task.text: generator.permutation(frame[task.text])}) for frame in (sample, test)
                ]
            }
            for case, frames in (cases | ({size: [sample, test]} if sample is not train else {})).items():
                ratios = _compute_deviances(task, *frames, seed, uses_text=True) / baseline_deviances
                results.setdefault((case, seed), {}).update(zip(task.targets, ratios, strict=True))
    print_table(f"Deviance on {options.split}, over that without a text", pd.DataFrame(results).T.sort_index())


if __name__ == "__main__":
    main()
