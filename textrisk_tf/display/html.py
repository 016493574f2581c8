"""Rendering of the Jinja templates. Autoescaping is on, so user data is never interpreted as HTML."""

import base64
import io
from collections.abc import Iterable, Iterator, Mapping
from functools import cache, partial
from typing import Any

import jinja2
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from textrisk_tf.display import effect_plots, performance_plots
from textrisk_tf.display.number_formatting import (
    NO_VALUE,
    expand_scientific_notation,
    format_fixed,
    format_number,
    format_percent,
)

# The smallest effect that gets the full highlight, so that a text with only negligible effects stays pale.
_MIN_FULL_HIGHLIGHT_EFFECT = 0.15


def render_template(template_name: str, **context: Any) -> str:
    """Render a file from the `templates` directory with the variables in `context`."""
    return _get_environment().get_template(template_name).render(**context)


@cache
def _get_environment() -> jinja2.Environment:
    loader = jinja2.PackageLoader("textrisk_tf.display")
    environment = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {
        "scalar": _format_scalar,
        "percent": format_percent,
        "fixed": format_fixed,
        "integer": partial(format_fixed, decimals=0),
        "factor": _format_factor,
        "three_digits": partial(format_number, digits=3),
        "expand_scientific_notation": expand_scientific_notation,
        "to_data_url": _to_data_url,
        "highlight_words": _highlight_words,
        "select_tables": _select_tables,
        "sort_by_length": _sort_by_length,
    }
    environment.globals |= {"plots": performance_plots, "effect_plots": effect_plots}
    return environment


def _format_scalar(value: Any) -> str:
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if isinstance(value, int | np.integer):
        return f"{value:,}"
    if isinstance(value, float | np.floating):
        return format_number(float(value))
    return NO_VALUE if value is None else str(value)


def _format_factor(value: float) -> str:
    return format_fixed(value, 2) if abs(value) < 10 else format_number(value, 3)


def _to_data_url(figure: Figure) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg", metadata={"Date": None, "Creator": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(buffer.getvalue()).decode()}"


def _select_tables(results_by_model: Mapping[str, Any], attribute: str) -> dict[str, pd.DataFrame]:
    """Return the table called `attribute` from each model's results."""
    return {model_name: getattr(results, attribute) for model_name, results in results_by_model.items()}


def _sort_by_length(named_tables: Iterable[tuple[str, pd.DataFrame]]) -> list[tuple[str, pd.DataFrame]]:
    """Sort (name, table) pairs by row count, so that adjacent plots have similar heights."""
    return sorted(named_tables, key=lambda pair: len(pair[1]))


def _highlight_words(explanation: Any, by: str) -> Iterator[tuple[str, str, str]]:
    """Yield (text, CSS style, tooltip) spans that cover the explanation's text. `by` is "effect" or "attention"."""
    words = explanation.words
    if by == "effect":
        values = words["effect"]
        min_scale = _MIN_FULL_HIGHLIGHT_EFFECT * (abs(explanation.prediction) if explanation.is_additive else 1.0)
    else:
        values = words["word_attention"] * words["sentence_attention"]
        min_scale = 0.0
    intensities = values.abs() / (max(values.abs().max(), min_scale) or 1.0)
    previous_end = 0
    for word, value, intensity in zip(words.itertuples(), values, intensities, strict=True):
        yield explanation.text[previous_end : word.start], "", ""
        if by == "effect":
            rgb = "214,72,40" if value > 0 else "40,110,200"
            style = f"background:rgba({rgb},{0.7 * intensity:.2f})"
            tooltip = format_number(value, 3) if explanation.is_additive else f"× {format_number(np.exp(value), 3)}"
        else:
            underline_opacity = word.sentence_attention / (words["sentence_attention"].max() or 1.0)
            style = (
                f"background:rgba(240,170,0,{0.85 * intensity:.2f});"
                f"border-bottom:3px solid rgba(110,60,170,{underline_opacity:.2f})"
            )
            tooltip = f"α {word.word_attention:.3f}, β {word.sentence_attention:.3f}"
        yield word.word, style, tooltip
        previous_end = word.end
    yield explanation.text[previous_end:], "", ""
