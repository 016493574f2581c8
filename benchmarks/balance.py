"""Actual over expected on new rows of the training population.

Each fold of `train` is predicted from the other folds, so a large claim raises both the actual and the expected total.
"""

import argparse

import numpy as np
import pandas as pd
from sklearn.model_selection import GroupKFold

from benchmarks.common import TASKS, print_table
from textrisk_tf import GLMRegressor, TextRiskRegressor

_FOLD_COUNT = 4


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", default=["lgpif", "storms", "birds"], choices=TASKS)
    results: dict[str, dict[str, float]] = {}
    for name in parser.parse_args().tasks:
        task = TASKS[name]
        frame = task.read_split("train")
        target = task.targets[0]
        groups = frame[task.settings.get("group", task.text)].fillna("")
        for estimator in (GLMRegressor, TextRiskRegressor):
            expected = np.zeros(len(frame))
            for train_indices, test_indices in GroupKFold(_FOLD_COUNT, shuffle=True, random_state=0).split(
                frame, groups=groups
            ):
                model = estimator(**task.settings, verbose=False).fit(frame.iloc[train_indices], target)
                expected[test_indices] = model.predict(frame.iloc[test_indices])
            results.setdefault(estimator.__name__, {})[name] = frame[target].sum() / expected.sum()
    print_table("Actual over expected, out of sample", pd.DataFrame(results))


if __name__ == "__main__":
    main()
