"""How closely approximate rating tables follow the default model of rail damage."""

import argparse

from benchmarks.common import TASKS, print_table
from textrisk_tf import TextRiskRegressor


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=4000, help="the size of the random sample of training rows")
    task = TASKS["damage"]
    frame = task.read_split("train").sample(parser.parse_args().rows, random_state=0)
    model = TextRiskRegressor(**task.settings, verbose=False).fit(frame, task.targets)
    print_table("Component weights", model.components_.set_index("component")["weight"])
    base = model.rating_tables(frame)["base"].set_index("target")
    print_table("Approximate rating tables", base[["variation_kept", "large_change_share"]])


if __name__ == "__main__":
    main()
