"""Number formatting for reports and messages, without scientific notation."""

import re
from collections.abc import Sequence

import numpy as np

NO_VALUE = "–"
_MAX_LISTED_ROWS = 5


def format_number(value: float, digits: int = 4) -> str:
    """Format `value` with `digits` significant digits, or from 1,000 up as an integer with separators."""
    if np.isnan(value):
        return NO_VALUE
    if np.isinf(value):
        return "∞" if value > 0 else "-∞"
    if abs(float(f"{value:.{digits}g}")) >= 1000:
        return f"{value:,.0f}"
    # Adding 0.0 converts a negative zero to zero, here and below.
    return np.format_float_positional(round(value, 10) + 0.0, digits, unique=False, fractional=False, trim="-")


def expand_scientific_notation(line: str) -> str:
    """Return `line` with each number in scientific notation reformatted by `format_number`."""
    return re.sub(r"\b\d(?:\.\d+)?e[-+]\d\d\b", lambda match: format_number(float(match[0])), line)


def format_row_numbers(row_numbers: Sequence[int]) -> str:
    """Format the first few `row_numbers`, and the count of the others."""
    omitted_count = len(row_numbers) - _MAX_LISTED_ROWS
    listed_rows = ", ".join(map(str, row_numbers[:_MAX_LISTED_ROWS])) or NO_VALUE
    return f"{listed_rows} and {omitted_count:,} more" if omitted_count > 0 else listed_rows


def format_percent(share: float) -> str:
    """Format `share` as a percentage with one decimal."""
    return f"{round(share, 3) + 0.0:,.1%}" if np.isfinite(share) else NO_VALUE


def format_fixed(value: float, decimals: int = 3) -> str:
    """Format `value` with a fixed number of `decimals`, so that decimal points align in a column."""
    return f"{round(value, decimals) + 0.0:,.{decimals}f}" if np.isfinite(value) else format_number(value)
