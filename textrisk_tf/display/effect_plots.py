"""Plots of the effects of terms and covariates on predictions, and of attention."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from textrisk_tf.display.chart import BLUE, GRAY, NEAR_BLACK, RED, Chart, has_wide_range, set_log_scale
from textrisk_tf.display.number_formatting import format_number

# Intervals are clipped at this factor beyond the model's most extreme multipliers.
_MAX_INTERVAL_FACTOR = 8.0


def plot_predictors(table: pd.DataFrame, terms: int = 15, is_additive: bool = False, label: str = "") -> Figure:
    """Draw terms' modeled and observed multipliers. Unsupported terms are gray.

    Args:
        table: One target's rows of `risk_predictors`.
        terms: How many of the first rows to draw.
        is_additive: Whether effects are differences, as for a Gaussian target, and not multipliers.
        label: The label of the effect axis.

    Returns:
        A Matplotlib figure.
    """
    top_terms = table.head(terms)
    chart = Chart(height=1.15 + 0.21 * len(top_terms))
    title = "Largest supported effect first" if len(top_terms) else "No term moves the predictions"
    axes = chart.add_panel(title, label or ("Difference" if is_additive else "Multiplier"))
    colors = np.where(top_terms["multiplier"] > (0.0 if is_additive else 1.0), RED, BLUE)
    colors = np.where(top_terms.get("supported", True), colors, GRAY)
    _draw_effects(chart, axes, top_terms, top_terms["multiplier"], colors, is_additive)
    chart.set_row_labels(axes, top_terms["term"])
    return chart


def plot_relativities(table: pd.DataFrame, is_additive: bool = False, volume: str = "Exposure") -> Figure:
    """Draw a covariate's modeled and observed relativities, and each level's volume.

    Args:
        table: One covariate's and one target's rows of `relativities`.
        is_additive: Whether effects are differences, as for a Gaussian target, and not multipliers.
        volume: The label of the volume axis.

    Returns:
        A Matplotlib figure.
    """
    chart = Chart(height=1.15 + 0.18 * len(table))
    grid = chart.add_gridspec(1, 2, width_ratios=[7, 2])
    axes = chart.add_panel(table["covariate"].iloc[0], "Difference" if is_additive else "Relativity", position=grid[0])
    _draw_effects(chart, axes, table, table["relativity"], np.full(len(table), BLUE), is_additive)
    chart.set_row_labels(axes, table["level"])
    if "exposure" in table:
        volume_axes = chart.add_panel("", volume, position=grid[1])
        bars = volume_axes.barh(range(len(table)), table["exposure"], 0.7, color="#d5d9df")
        volume_axes.bar_label(bars, [format_number(amount) for amount in table["exposure"]], padding=2, fontsize=7)
        volume_axes.set(ylim=axes.get_ylim(), xticks=[], yticks=[], xlim=(0, 2.6 * table["exposure"].max() or 1))
        volume_axes.spines["bottom"].set_visible(False)
    return chart


def _draw_effects(
    chart: Chart, axes: Any, table: pd.DataFrame, modeled: pd.Series, colors: np.ndarray, is_additive: bool
) -> None:
    """Draw `modeled` effects as dots, and the observed ones in `table` as intervals. Arrows mark clipped intervals."""
    neutral_effect = 0.0 if is_additive else 1.0
    positions = np.arange(len(table))
    observed = table.reindex(columns=["estimate", "low", "high"]).to_numpy(float)
    model_values = np.r_[modeled, neutral_effect].astype(float)
    finite_values = np.r_[model_values, observed[np.isfinite(observed)]]
    x_min = finite_values.min()
    x_max = finite_values.max()
    if not is_additive:
        x_min = max(x_min, model_values.min() / _MAX_INTERVAL_FACTOR)
        x_max = min(np.nanmax(np.r_[model_values, observed.ravel()]), model_values.max() * _MAX_INTERVAL_FACTOR)
        set_log_scale(axes.xaxis)
    estimate, low, high = np.clip(observed, x_min, x_max).T
    axes.axvline(neutral_effect, linestyle=":", color=GRAY)
    axes.scatter(modeled, positions, 22, colors, zorder=3, label="model")
    if np.isnan(observed).all():
        return
    axes.hlines(positions, low, high, NEAR_BLACK, linewidth=0.9)
    unclipped_estimate = np.where(estimate == observed[:, 0], estimate, np.nan)
    axes.plot(unclipped_estimate, positions, "|", color=NEAR_BLACK, markersize=9, zorder=4)
    axes.plot([], [], "|-", color=NEAR_BLACK, linewidth=0.9, markersize=9, label="outcomes, with 95% interval")
    for is_clipped, endpoints, arrow in ((observed[:, 1] < low, low, "<"), (observed[:, 2] > high, high, ">")):
        axes.plot(endpoints[is_clipped], positions[is_clipped], arrow, color=NEAR_BLACK, markersize=4)
    chart.add_legend(axes)


def plot_reasons(table: pd.DataFrame, is_additive: bool = False, label: str = "Prediction") -> Figure:
    """Draw a waterfall from the base to one row's prediction.

    Args:
        table: One row's and one target's entries in `reasons`.
        is_additive: Whether effects are differences, as for a Gaussian target, and not multipliers.
        label: The label of the outcome axis.

    Returns:
        A Matplotlib figure.
    """
    factors = table["factor"].to_numpy()
    cumulative = np.cumsum(factors) if is_additive else np.cumprod(factors)
    changes = np.diff(cumulative)
    positions = np.arange(len(table))
    chart = Chart(height=1.0 + 0.19 * len(table))
    axes = chart.add_panel("Why it scores as it does", label)
    axes.use_sticky_edges = False
    axes.barh(positions[1:], changes, 0.6, cumulative[:-1], color=np.where(changes > 0, RED, BLUE))
    axes.vlines(cumulative, positions - 0.3, positions + 1.3, colors=GRAY, linewidth=0.7)
    axes.plot(cumulative[[0, -1]], [0, len(table)], "o", color=NEAR_BLACK)
    factor_labels = [_format_factor(factor, is_additive) for factor in factors[1:]]
    annotations = [format_number(cumulative[0], 3), *factor_labels, format_number(cumulative[-1], 3)]
    for position, text in enumerate(annotations):
        axes.annotate(text, (1.02, position), xycoords=("axes fraction", "data"), va="center", fontsize=8)
    row_labels = [_format_reason(kind, name) for kind, name in zip(table["kind"], table["name"], strict=True)]
    chart.set_row_labels(axes, [*row_labels, "prediction"])
    if not is_additive and has_wide_range(cumulative):
        set_log_scale(axes.xaxis)
    return chart


def _format_factor(factor: float, is_additive: bool) -> str:
    if not is_additive:
        return f"× {format_number(factor, 3)}"
    return ("+" if factor >= 0 else "") + format_number(factor, 3)


def _format_reason(kind: str, name: str) -> str:
    if kind == "term":
        return f"“{name}”"
    return kind if kind == "base" else name or kind


def plot_token_attention(tables: Mapping[str, pd.DataFrame]) -> Figure:
    """Draw attention matrices side by side on one color scale.

    Args:
        tables: Tables from `token_attention` by title, such as a frozen and a fine-tuned model's.

    Returns:
        A Matplotlib figure.
    """
    panel_size = min(1.5 + 0.2 * max(map(len, tables.values())), 12)
    max_attention = max(table.to_numpy().max() for table in tables.values())
    chart = Chart(panel_size * len(tables) + 1, panel_size)
    panels = chart.subplots(1, len(tables), squeeze=False)[0]
    for axes, (title, table) in zip(panels, tables.items(), strict=True):
        image = axes.imshow(table, aspect="auto", cmap="Blues", vmin=0, vmax=max_attention)
        axes.set_title(chart.prepare_label(title), **chart.get_text_style(12))
        chart.set_tick_labels(axes.xaxis, table.columns, rotation=90)
        chart.set_tick_labels(axes.yaxis, table.index)
    chart.colorbar(image, ax=panels, shrink=0.7, label="Attention from row to column")
    return chart
