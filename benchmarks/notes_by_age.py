"""How a prediction of a wildfire's final size improves as its notes arrive."""

import argparse

import numpy as np
import pandas as pd

from benchmarks.common import get_data_directory, print_table
from textrisk_tf import TextRiskRegressor
from textrisk_tf.data import join_notes
from textrisk_tf.evaluation import evaluate

_AGES = [0, 3, 7, 14, 30]


def _join_notes_by_age(notes: pd.DataFrame, notes_end: pd.Timestamp) -> pd.DataFrame:
    """Return one row for each fire and age. The data has no table of fires, so ages count from the first note."""
    fires = notes.groupby("case", as_index=False).agg(first_note=("date", "min"), acres=("acres_final", "first"))
    fires["log_acres"] = np.log(fires["acres"])
    return join_notes(fires, notes, "case", "text", "date", start="first_note", ages=_AGES, notes_end=notes_end)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", default="log_acres", choices=["acres", "log_acres"])
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    splits = [
        pd.read_parquet(get_data_directory() / "wildfire_notes" / f"{split}.parquet")
        for split in ("train", "valid", "test")
    ]
    notes_end = max(split["date"].max() for split in splits)
    train = _join_notes_by_age(pd.concat(splits[:2]), notes_end)
    test = _join_notes_by_age(splits[2], notes_end)
    # The same fires at every age, so that only the notes differ from row to row of the table.
    test = test[test.groupby("case")["age_days"].transform("size") == len(_AGES)]
    family = "gamma" if options.target == "acres" else "gaussian"
    tables = []
    for seed in range(options.seeds):
        model = TextRiskRegressor(
            text="text",
            numeric=["note_count", "age_days"],
            weight="claim_weight",
            group="case",
            family=family,
            seed=seed,
        ).fit(train, options.target)
        tables.append(evaluate(model, test, by="age_days").targets[options.target].by_segment)
    table = pd.concat(tables).groupby("level", sort=False).mean()
    table.insert(1, "notes", test.groupby("age_days")["note_count"].mean().to_numpy())
    print_table(f"{options.target} by age in days; {train['case'].nunique()} fires fitted, mean of the seeds", table)


if __name__ == "__main__":
    main()
