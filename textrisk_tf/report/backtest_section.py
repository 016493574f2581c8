"""The backtest that a report includes: its validation, and a sentence for the first page."""

from typing import Any

import pandas as pd

from textrisk_tf.display.number_formatting import format_fixed
from textrisk_tf.errors import InputError, format_count
from textrisk_tf.schema.frames import as_frame, find_header, get_column
from textrisk_tf.schema.model_schema import Schema
from textrisk_tf.schema.parse_options import ParseOptions
from textrisk_tf.schema.string_conversion import to_strings
from textrisk_tf.schema.table_parser import TableParser

_LABEL_COLUMNS = ("period", "target", "baseline")
_NUMBER_COLUMNS = """
    train_rows rows explained explained_low explained_high ratio ratio_low ratio_high coverage_50 coverage_90
    level_change large_change_share
""".split()
_PURPOSE = " in --backtest (backtest=), which takes the table that `textrisk backtest --out` writes"


def parse_backtest(table: Any, schema: Schema) -> dict[str, pd.DataFrame]:
    """Return the periods of each of the model's outcomes in a backtest's `table`, which may come from a file."""
    if table is None:
        return {}
    frame = as_frame(table)
    parser = TableParser(ParseOptions.from_frame(frame))
    columns = {name: to_strings(get_column(frame, name, _PURPOSE)) for name in _LABEL_COLUMNS}
    columns |= {name: parser.parse_quantity(get_column(frame, name, _PURPOSE), name) for name in _NUMBER_COLUMNS}
    periods = pd.DataFrame(columns)
    targets = {outcome: find_header(periods["target"].unique(), outcome) for outcome in schema.outcomes}
    if not any(targets.values()):
        raise InputError(
            f"--backtest (backtest=) has no row for the model's targets, {', '.join(schema.outcomes)}. Give a backtest "
            "of the estimator that was fitted."
        )
    return {outcome: periods[periods["target"] == target] for outcome, target in targets.items() if target}


def describe_backtest(name: str, periods: pd.DataFrame) -> str:
    """Return a sentence on how the refits of the outcome `name` did."""
    baseline = periods["baseline"].iloc[0]
    ratios = dict.fromkeys(format_fixed(ratio, 2) for ratio in periods["ratio"].agg(["min", "max"]))
    return (
        f"In a backtest of {name}, refits clearly beat the {'null model' if baseline == 'null' else baseline} in "
        f"{(periods['explained_low'] > 0).sum()} of {format_count(len(periods), 'period')}, with actual over expected "
        f"of {' to '.join(ratios)}."
    )
