"""The plot of a backtest."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MultipleLocator

from textrisk_tf.display.chart import BLUE, GRAY, RED, Chart, set_percent_format
from textrisk_tf.errors import require_choice

_PANEL_WIDTH = 4.1
_PANEL_HEIGHT = 2.4
# The number of characters that fit side by side under one panel.
_MAX_TOTAL_LABEL_LENGTH = 44


def plot_backtest(table: pd.DataFrame, target: str | None = None) -> Figure:
    """Draw a backtest by period: the deviance saved, actual over expected, quantile coverage and dislocation.

    Args:
        table: A table from `backtest`.
        target: The target to draw; by default the first.

    Returns:
        A Matplotlib figure. A panel without values, such as a classifier's coverage, is left out.
    """
    target = table["target"].iloc[0] if target is None else target
    require_choice("target", target, table["target"].unique())
    periods = table[table["target"] == target]
    panels = {
        "explained": _draw_deviance,
        "ratio": _draw_actual_over_expected,
        "coverage_90": _draw_coverage,
        "large_change_share": _draw_dislocation,
    }
    panels = {column: draw_panel for column, draw_panel in panels.items() if periods[column].notna().any()}
    row_count = max((len(panels) + 1) // 2, 1)
    chart = Chart(2 * _PANEL_WIDTH, row_count * _PANEL_HEIGHT + 0.3)
    grid = chart.add_gridspec(row_count, 2)
    for panel_index, draw_panel in enumerate(panels.values()):
        axes = chart.add_panel(f"Backtest: {target}", position=grid[panel_index])
        axes.set_title(draw_panel(axes, periods), loc="left", fontsize=9)
        _set_period_labels(axes, periods["period"])
        if axes.get_legend_handles_labels()[0]:
            # The headroom keeps the legend off the data.
            bottom, top = axes.get_ylim()
            axes.set_ylim(bottom, top + 0.25 * (top - bottom))
            axes.set_yticks([tick for tick in axes.get_yticks() if bottom <= tick <= top])
            axes.legend(loc="upper center", ncols=2, fontsize=8, borderaxespad=0)
    return chart


def _draw_deviance(axes: Any, periods: pd.DataFrame) -> str:
    _draw_intervals(axes, periods, "explained", reference=0)
    set_percent_format(axes.yaxis)
    baseline = periods["baseline"].iloc[0]
    return f"Deviance saved against the {'null model' if baseline == 'null' else baseline}"


def _draw_actual_over_expected(axes: Any, periods: pd.DataFrame) -> str:
    _draw_intervals(axes, periods, "ratio", reference=1)
    return "Actual over expected"


def _draw_coverage(axes: Any, periods: pd.DataFrame) -> str:
    for percent, color, marker in ((90, BLUE, "o"), (50, RED, "s")):
        axes.axhline(percent / 100, linestyle=":", color=GRAY)
        _draw_points(axes, periods[f"coverage_{percent}"], color, marker, f"{percent}% interval")
    axes.yaxis.set_major_locator(MultipleLocator(0.1))
    set_percent_format(axes.yaxis)
    return "Outcomes within the predictive intervals"


def _draw_dislocation(axes: Any, periods: pd.DataFrame) -> str:
    axes.axhline(0, linestyle=":", color=GRAY)
    has_level = periods["level_change"].notna().any()
    label = "rows that move by over 10%" if has_level else "rows whose label changes"
    _draw_points(axes, periods["large_change_share"], BLUE, "o", label)
    if has_level:
        _draw_points(axes, periods["level_change"], RED, "s", "overall level")
    set_percent_format(axes.yaxis)
    return "Change from the previous model"


def _draw_intervals(axes: Any, periods: pd.DataFrame, column: str, reference: float) -> None:
    axes.axhline(reference, linestyle=":", color=GRAY)
    axes.vlines(np.arange(len(periods)), periods[f"{column}_low"], periods[f"{column}_high"], color=BLUE, linewidth=0.9)
    _draw_points(axes, periods[column], BLUE, "o")


def _draw_points(axes: Any, values: pd.Series, color: str, marker: str, label: str | None = None) -> None:
    axes.plot(np.arange(len(values)), values, marker, color=color, markersize=4, label=label)


def _set_period_labels(axes: Any, periods: pd.Series) -> None:
    """Stack the start and the end of each period, or slant the labels if they would still overlap."""
    labels = periods.astype(str)
    longest_word = max(len(word) for label in labels for word in label.split())
    if (longest_word + 1) * len(labels) <= _MAX_TOTAL_LABEL_LENGTH:
        axes.set_xticks(range(len(labels)), labels.str.replace(" to ", "\nto\n"), linespacing=1.0)
    else:
        axes.set_xticks(range(len(labels)), labels, rotation=55, ha="right", rotation_mode="anchor")
    axes.set_xlim(-0.5, len(labels) - 0.5)
