"""`run_<command>` validates the paths, calls the library and prints the results. It may return an exit status."""

from textrisk_cli.commands.backtests import run_backtest
from textrisk_cli.commands.demo import run_demo
from textrisk_cli.commands.evaluation import run_evaluate, run_explain, run_report
from textrisk_cli.commands.modeling import run_export, run_fit, run_score
from textrisk_cli.commands.monitoring import run_monitor
from textrisk_cli.commands.rating import run_tables
from textrisk_cli.commands.tables import run_nmvccs, run_notes

__all__ = [
    "run_backtest",
    "run_demo",
    "run_evaluate",
    "run_explain",
    "run_export",
    "run_fit",
    "run_monitor",
    "run_nmvccs",
    "run_notes",
    "run_report",
    "run_score",
    "run_tables",
]
