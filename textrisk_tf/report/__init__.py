"""Figures and HTML, from the tables of `evaluation` and `explain`."""

from textrisk_tf.display.backtest_plots import plot_backtest
from textrisk_tf.display.effect_plots import plot_predictors, plot_reasons, plot_relativities, plot_token_attention
from textrisk_tf.display.performance_plots import (
    plot_actual_vs_expected,
    plot_automation,
    plot_class_calibration,
    plot_gains,
    plot_lift,
    plot_lorenz,
    plot_periods,
    plot_reliability,
)
from textrisk_tf.report.document import write_report

__all__ = [
    "plot_actual_vs_expected",
    "plot_automation",
    "plot_backtest",
    "plot_class_calibration",
    "plot_gains",
    "plot_lift",
    "plot_lorenz",
    "plot_periods",
    "plot_predictors",
    "plot_reasons",
    "plot_relativities",
    "plot_reliability",
    "plot_token_attention",
    "write_report",
]
