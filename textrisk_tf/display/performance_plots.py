"""Plots of a model's predictive performance."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from textrisk_tf.display.chart import (
    BLUE,
    GRAY,
    MODEL_LABEL,
    NEAR_BLACK,
    RED,
    Chart,
    Tables,
    has_wide_range,
    iter_model_styles,
    set_log_scale,
    set_percent_format,
)

_OUTCOME_LABEL = "Mean outcome"


def plot_lift(
    table: pd.DataFrame, rival: str = "baseline", label: str = _OUTCOME_LABEL, model: str = MODEL_LABEL
) -> Figure:
    """Draw observed and predicted rates by bin.

    Args:
        table: A table from `lift` or `double_lift`.
        rival: The baseline's name, in a double lift chart.
        label: The label of the outcome axis.
        model: The model's name, for the title.

    Returns:
        A Matplotlib figure.
    """
    chart = Chart()
    is_double = "rival" in table
    title = "Double lift" if is_double else f"Lift: {model}"
    sort_key = "model over baseline" if is_double else "prediction"
    axes = chart.add_panel(title, f"Equal-exposure bin of {sort_key}", label)
    axes.plot(table["bin"], table["observed"], "o", color=NEAR_BLACK, markersize=5, label="observed", zorder=3)
    axes.plot(table["bin"], table["predicted"], color=BLUE, label=MODEL_LABEL if is_double else "predicted")
    if is_double:
        axes.plot(table["bin"], table["rival"], "--", color=RED, label=f" {rival}")
    if has_wide_range(table.filter(["observed", "predicted", "rival"])):
        set_log_scale(axes.yaxis)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    chart.add_legend(axes)
    return chart


def plot_lorenz(table: pd.DataFrame, baselines: Tables | None = None) -> Figure:
    """Draw the Lorenz curve.

    Args:
        table: A table from `lorenz`.
        baselines: The same table for other models, by name.

    Returns:
        A Matplotlib figure.
    """
    labels = "Lorenz curve", "Share of exposure, lowest first", "Share of outcomes"
    return _plot_cumulative_shares(table, baselines, "exposure", "observed", *labels)


def plot_gains(table: pd.DataFrame, baselines: Tables | None = None, caught: str = "recall") -> Figure:
    """Draw the recall or cost share against the share of rows reviewed.

    Args:
        table: A table from `gains`.
        baselines: The same table for other models, by name.
        caught: The column to draw: "recall" or "cost".

    Returns:
        A Matplotlib figure.
    """
    quantity = "positives" if caught == "recall" else caught
    labels = f"Gains: {quantity} caught", "Share of rows reviewed, highest first", f"Share of {quantity}"
    return _plot_cumulative_shares(table, baselines, "top", caught, *labels)


def _plot_cumulative_shares(
    table: pd.DataFrame, baselines: Tables | None, x_column: str, y_column: str, title: str, x_label: str, y_label: str
) -> Figure:
    """Draw each model's curve from (0, 0) to (1, 1), with the diagonal for reference."""
    chart = Chart()
    axes = chart.add_panel(title, x_label, y_label)
    for curve, style, _ in iter_model_styles(table, baselines):
        axes.plot(curve[x_column], curve[y_column], **style)
    axes.plot([0, 1], [0, 1], ":", color=GRAY, label="chance")
    set_percent_format(axes.xaxis, axes.yaxis)
    chart.add_legend(axes)
    return chart


def plot_reliability(table: pd.DataFrame, baselines: Tables | None = None, label: str = _OUTCOME_LABEL) -> Figure:
    """Draw observed rates against predicted ones.

    Args:
        table: A table from `reliability`.
        baselines: The same table for other models, by name.
        label: The label of the outcome axis.

    Returns:
        A Matplotlib figure.
    """
    chart = Chart()
    axes = chart.add_panel("Reliability", "Prediction", label)
    predicted = pd.concat([table, *(baselines or {}).values()])["predicted"]
    predicted_range = np.array([predicted.min(), predicted.max()])
    is_logarithmic = has_wide_range(predicted_range) and predicted_range[1] > 1
    for curve, style, _ in iter_model_styles(table, baselines):
        # A logarithmic axis cannot show an observed rate of zero.
        observed = curve["observed"].where(curve["observed"] > 0) if is_logarithmic else curve["observed"]
        axes.plot(curve["predicted"], observed, **style)
    axes.plot(predicted_range, predicted_range, ":", color=GRAY, label="calibrated")
    if is_logarithmic:
        set_log_scale(axes.xaxis)
        set_log_scale(axes.yaxis)
    chart.add_legend(axes)
    return chart


def plot_actual_vs_expected(table: pd.DataFrame, by: str = "prediction") -> Figure:
    """Draw actual over expected for each level, with its interval.

    Args:
        table: A table from `actual_vs_expected`.
        by: The name of the factor, for the title.

    Returns:
        A Matplotlib figure.
    """
    chart = Chart(height=0.85 + 0.175 * len(table))
    positions = np.arange(len(table))
    axes = chart.add_panel(f"By {by}", "Actual over expected")
    axes.axvline(1, linestyle=":", color=GRAY)
    has_interval = table["low"].notna().to_numpy()
    axes.hlines(positions, table["low"], table["high"], color=BLUE)
    axes.scatter(table["ratio"], positions, 22, np.where(has_interval, BLUE, "white"), edgecolors=BLUE, zorder=3)
    chart.set_row_labels(axes, table["level"])
    return chart


def plot_periods(table: pd.DataFrame, baselines: Tables | None = None) -> Figure:
    """Draw actual over expected through time, with intervals.

    Args:
        table: A table from `actual_vs_expected` by period.
        baselines: The same table for other models, by name.

    Returns:
        A Matplotlib figure.
    """
    chart = Chart()
    axes = chart.add_panel("By period", "", "Actual over expected")
    axes.axhline(1, linestyle=":", color=GRAY)
    for model_index, (periods, style, marker) in enumerate(iter_model_styles(table, baselines)):
        positions = np.arange(len(periods)) + 0.15 * (model_index - len(baselines or {}) / 2)
        axes.vlines(positions, periods["low"], periods["high"], color=style["color"], linewidth=0.9)
        axes.plot(positions, periods["ratio"], marker=marker, markersize=4, **style | {"linestyle": "none"})
    has_long_labels = (table["level"].str.len().max() + 1) * len(table) > 44
    label_style = {"rotation": 55, "ha": "right", "rotation_mode": "anchor"} if has_long_labels else {}
    chart.set_tick_labels(axes.xaxis, table["level"], **label_style)
    axes.set_xlim(-0.6, len(table) - 0.4)
    chart.add_legend(axes)
    return chart


def plot_class_calibration(table: pd.DataFrame, baselines: Tables | None = None) -> Figure:
    """Draw a classifier's accuracy against the probability of its predicted class.

    Args:
        table: A table from `class_calibration`.
        baselines: The same table for other models, by name.

    Returns:
        A Matplotlib figure.
    """
    chart = Chart()
    axes = chart.add_panel("Calibration", "Probability of the predicted class", "Accuracy")
    for bins, style, marker in iter_model_styles(table, baselines):
        axes.vlines(bins["probability"], bins["low"], bins["high"], color=style["color"], linewidth=0.9)
        axes.plot(bins["probability"], bins["accuracy"], marker=marker, markersize=4, **style | {"linestyle": "none"})
    axes.plot([0, 1], [0, 1], ":", color=GRAY, label="calibrated")
    set_percent_format(axes.xaxis, axes.yaxis)
    chart.add_legend(axes)
    return chart


def plot_automation(table: pd.DataFrame, baselines: Tables | None = None, accuracy: float = 0.95) -> Figure:
    """Draw accuracy against the share of rows that are coded automatically.

    Args:
        table: A table from `automation_curve`.
        baselines: The same table for other models, by name.
        accuracy: The required accuracy, which is marked by a line.

    Returns:
        A Matplotlib figure.
    """
    chart = Chart()
    axes = chart.add_panel("Automatic coding", "Share of rows coded, surest first", "Accuracy of those rows")
    for curve, style, _ in iter_model_styles(table, baselines):
        axes.plot(curve["share"], curve["accuracy"], **style)
    axes.axhline(accuracy, linestyle=":", color=GRAY, label=f"{accuracy:.0%} accuracy")
    axes.set_xlim(0, 1)
    set_percent_format(axes.xaxis, axes.yaxis)
    chart.add_legend(axes)
    return chart
