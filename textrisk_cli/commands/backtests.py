"""The command that refits a model at several dates."""

from argparse import Namespace
from pathlib import Path

import pandas as pd

from textrisk_cli.commands.estimator_builder import build_estimator, get_expected_columns
from textrisk_cli.commands.paths import get_read_options, validate_output_path
from textrisk_tf.atomic_io import write_atomically
from textrisk_tf.data import read_table, write_table
from textrisk_tf.data.table_writer import require_output_format
from textrisk_tf.errors import require_choice
from textrisk_tf.evaluation import backtest
from textrisk_tf.evaluation.wording.formatting import format_table

_PLOT_SUFFIXES = (".png", ".svg", ".pdf")
_PLOT_DPI = 130
# The table is printed in blocks that fit a terminal.
_PRINTED_BLOCKS = (
    ("train_rows", "rows", "excluded_rows"),
    ("deviance", "baseline_deviance", "explained", "explained_low", "explained_high"),
    ("actual", "expected", "ratio", "ratio_low", "ratio_high"),
    ("coverage_50", "coverage_90", "above_q95", "level_change", "large_change_share"),
)


def run_backtest(options: Namespace) -> None:
    """Print a backtest, and write its table and its plot if they are requested."""
    if options.out:
        require_output_format(options.out)
    if options.plot:
        require_choice("The extension of --plot", Path(options.plot).suffix.lower(), _PLOT_SUFFIXES)
    for path in filter(None, (options.out, options.plot)):
        validate_output_path(path, options.data, options.exclude_terms_file)
    estimator = build_estimator(options)
    frame = read_table(options.data, [*get_expected_columns(options), options.period_time], get_read_options(options))
    table = backtest(estimator, frame, options.target, options.period_time, options.n_splits)
    _print_backtest(table)
    if options.out:
        write_table(table, options.out)
        print(f"Wrote {options.out}")
    if options.plot:
        from textrisk_tf.display.backtest_plots import plot_backtest

        with write_atomically(options.plot) as temporary_path:
            plot_backtest(table).savefig(temporary_path, dpi=_PLOT_DPI)
        print(f"Wrote {options.plot}")


def _print_backtest(table: pd.DataFrame) -> None:
    for target, periods in table.groupby("target", sort=False):
        print(f"\n{target} (baseline: {periods['baseline'].iloc[0]})")
        for columns in _PRINTED_BLOCKS:
            block = periods[["period", *columns]].dropna(axis="columns", how="all")
            if block.shape[1] > 1:
                print(f"{format_table(block)}\n")
