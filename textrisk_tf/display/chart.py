"""The figure class, colors and axis formatting that all plots share."""

import io
import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, Locator, MaxNLocator, NullLocator

from textrisk_tf.display.fonts import DEFAULT_FONT_FAMILY, find_font_families
from textrisk_tf.display.number_formatting import format_number

Tables = Mapping[str, pd.DataFrame]

BLUE = "#1f5fa8"
RED = "#c2452d"
GRAY = "#8a8f98"
NEAR_BLACK = "#222222"
MODEL_LABEL = "this model"
# Color, line style and marker. The last two distinguish the baselines in a monochrome print.
_BASELINE_STYLES = [
    (RED, "--", "s"),
    ("#2e7d32", "-.", "^"),
    ("#7b4fa3", (0, (1, 1)), "D"),
    ("#a8780a", (0, (5, 3)), "v"),
]
_MAX_LABEL_LENGTH = 26
_MAX_LEGEND_LABEL_LENGTH = 30
_MAX_TITLE_LENGTH = 46
_MAX_LOG_TICKS = 7
_MIN_RATIO_FOR_LOG_SCALE = 30
_TICK_FONT_SIZE = 8
_DIGIT_WIDTH_POINTS = 0.64 * _TICK_FONT_SIZE


class Chart(Figure):
    """A figure that replaces each label that no installed font can draw by a number in brackets.

    Attributes:
        key: The replacement of each such label.
    """

    def __init__(self, width: float = 4.1, height: float = 2.6) -> None:
        super().__init__(figsize=(width, height), layout="constrained")
        self.key: dict[str, str] = {}
        # A dict serves as an ordered set.
        self._font_families = {DEFAULT_FONT_FAMILY: None}

    def _repr_png_(self) -> bytes:
        """Return the figure as PNG, so that a notebook displays it even if pyplot was never imported."""
        buffer = io.BytesIO()
        self.savefig(buffer, format="png")
        return buffer.getvalue()

    def prepare_label(self, label: Any, max_length: int = _MAX_LABEL_LENGTH) -> str:
        """Register the fonts that `label` needs, and return it truncated, or its replacement if there are none."""
        text = " ".join(str(label).split())
        font_families = find_font_families(text)
        if font_families is None:
            return self.key.setdefault(text, f"[{len(self.key) + 1}]")
        self._font_families |= dict.fromkeys(font_families)
        return text if len(text) <= max_length else f"{text[: max_length - 1]}…"

    def get_text_style(self, font_size: int) -> dict[str, Any]:
        """Return Matplotlib's text properties for the labels that `prepare_label` has returned so far."""
        return {"fontsize": font_size, "fontfamily": list(self._font_families), "parse_math": False}

    def add_panel(self, title: str, x_label: str = "", y_label: str = "", position: Any = 111) -> Any:
        """Add styled axes at the subplot `position`, and return them. A non-empty `title` becomes the figure's."""
        axes = self.add_subplot(position)
        title, x_label, y_label = (self.prepare_label(text, _MAX_TITLE_LENGTH) for text in (title, x_label, y_label))
        if title:
            self.suptitle(title, x=0.01, ha="left", fontweight="bold", **self.get_text_style(10))
        axes.set_xlabel(x_label, **self.get_text_style(9))
        axes.set_ylabel(y_label, **self.get_text_style(9))
        axes.tick_params(labelsize=_TICK_FONT_SIZE)
        axes.spines[["top", "right"]].set_visible(False)
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(_LinearLocator(5, steps=[1, 2, 2.5, 5, 10]))
            axis.set_major_formatter(_make_tick_formatter())
        return axes

    def set_tick_labels(self, axis: Any, labels: Iterable[Any], **text_style: Any) -> None:
        """Put `labels` at the positions 0, 1, ... of `axis`."""
        texts = [self.prepare_label(label) for label in labels]
        axis.set_ticks(range(len(texts)), texts, **self.get_text_style(8), **text_style)

    def set_row_labels(self, axes: Any, labels: Any) -> None:
        """Put `labels` on the y axis, from top to bottom."""
        self.set_tick_labels(axes.yaxis, labels)
        axes.set_ylim(max(len(labels), 1) - 0.4, -0.6)

    def add_legend(self, axes: Any) -> None:
        """Add a legend below `axes`, so that it covers no data."""
        handles, labels = axes.get_legend_handles_labels()
        labels = [self.prepare_label(label.removeprefix(" "), _MAX_LEGEND_LABEL_LENGTH) for label in labels]
        column_count = 3 if sum(map(len, labels)) < 40 else 2
        legend = self.legend(handles, labels, loc="outside lower center", ncols=column_count, frameon=False, fontsize=8)
        for text in legend.get_texts():
            text.set(**self.get_text_style(8))


def _make_tick_formatter() -> FuncFormatter:
    return FuncFormatter(lambda value, _: format_number(value))


def iter_model_styles(
    table: pd.DataFrame, baselines: Tables | None
) -> Iterator[tuple[pd.DataFrame, dict[str, Any], str]]:
    """Yield the table, line style and marker of the model, and then of each baseline."""
    yield table, {"color": BLUE, "label": MODEL_LABEL, "zorder": 3}, "o"
    styles = itertools.cycle(_BASELINE_STYLES)
    for name, baseline_table in (baselines or {}).items():
        color, line_style, marker = next(styles)
        # The leading space stops Matplotlib's legend from skipping a name that starts with an underscore.
        yield baseline_table, {"color": color, "linestyle": line_style, "label": f" {name}"}, marker


def set_percent_format(*axis_list: Any) -> None:
    """Format the ticks of each axis as percentages."""
    for axis in axis_list:
        axis.set_major_formatter(FuncFormatter(lambda share, _: f"{format_number(100 * share)}%"))


def has_wide_range(values: Any) -> bool:
    """Return whether `values` are positive and span a ratio that calls for a logarithmic axis."""
    numbers = np.ravel(np.asarray(values, float))
    return bool(len(numbers) and numbers.min() > 0 and numbers.max() > _MIN_RATIO_FOR_LOG_SCALE * numbers.min())


def set_log_scale(axis: Any) -> None:
    """Make `axis` logarithmic, with round tick values in positional notation."""
    getattr(axis.axes, f"set_{axis.axis_name}scale")("log")
    axis.set_major_locator(_RoundLogLocator())
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(_make_tick_formatter())


def _drop_colliding_ticks(axis: Any, ticks: np.ndarray) -> np.ndarray:
    """Return every n-th tick of an x axis, for the smallest n that leaves a digit's width between the labels."""
    if axis.axis_name != "x":
        return ticks
    low, high = sorted(axis.get_view_interval())
    visible_ticks = ticks[(low <= ticks) & (ticks <= high)]
    pixels = axis.axes.get_xaxis_transform().transform([[tick, 0] for tick in visible_ticks] or np.zeros((0, 2)))[:, 0]
    points = pixels * 72 / axis.figure.dpi
    widths = _DIGIT_WIDTH_POINTS * np.array([len(axis.get_major_formatter()(tick)) + 1 for tick in visible_ticks])
    for stride in range(1, len(visible_ticks)):
        if (np.abs(np.diff(points[::stride])) >= (widths[::stride][1:] + widths[::stride][:-1]) / 2).all():
            return visible_ticks[::stride]
    return visible_ticks[:1]


class _LinearLocator(MaxNLocator):
    """A `MaxNLocator` whose labels do not overlap."""

    def __call__(self) -> Any:
        return _drop_colliding_ticks(self.axis, np.asarray(super().__call__()))


class _RoundLogLocator(Locator):
    """A locator for a logarithmic axis, which chooses the densest round ticks whose labels do not overlap."""

    def __call__(self) -> Any:
        return _drop_colliding_ticks(self.axis, self._choose_round_ticks())

    def _choose_round_ticks(self) -> Any:
        low, high = sorted(self.axis.get_view_interval())  # type: ignore[union-attr]
        if high < 2 * low:
            return MaxNLocator(4, steps=[1, 2, 5, 10]).tick_values(low, high)
        decades = 10.0 ** np.arange(np.floor(np.log10(low)), np.log10(high))
        has_long_labels = high >= 1e5 or low < 1e-3
        max_ticks = _MAX_LOG_TICKS - 2 if has_long_labels else _MAX_LOG_TICKS
        for mantissas in ((1, 1.5, 2, 3, 5, 7), (1, 2, 5), (1, 3), (1,)):
            ticks = np.outer(decades, mantissas).ravel()
            ticks = ticks[(low <= ticks) & (ticks <= high)]
            if len(ticks) <= max_ticks:
                return ticks
        decade_stride = np.ceil(len(ticks) / max_ticks)
        return ticks[np.round(np.log10(ticks)) % decade_stride == 0]
