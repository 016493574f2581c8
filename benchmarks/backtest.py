"""A backtest of rail damage, with a trend in the year."""

import argparse

import pandas as pd

from benchmarks.common import TASKS, print_table
from textrisk_tf import GLMRegressor, TextRiskRegressor
from textrisk_tf.evaluation import backtest
from textrisk_tf.report import plot_backtest

_ESTIMATORS = {"glm": GLMRegressor, "auto": TextRiskRegressor}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="glm", choices=_ESTIMATORS)
    parser.add_argument("--rows", type=int, help="use a random sample of this many rows")
    parser.add_argument("--plot", metavar="FILE", help="the image to write")
    options = parser.parse_args()
    task = TASKS["damage"]
    frame = pd.concat(map(task.read_split, ("train", "valid", "test")), ignore_index=True)
    if options.rows:
        frame = frame.sample(options.rows, random_state=0)
    table = backtest(_ESTIMATORS[options.model](**task.settings, trend="year"), frame, task.targets, time="year")
    print_table("Backtest of rail damage", table.set_index("period").T)
    if options.plot:
        plot_backtest(table).savefig(options.plot, dpi=110)


if __name__ == "__main__":
    main()
