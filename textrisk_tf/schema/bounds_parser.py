"""Parsing and validation of each claim's deductible, limit and censoring flag."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from textrisk_tf.families import Bounds
from textrisk_tf.schema.frames import get_column
from textrisk_tf.schema.number_parser import OutcomeParser
from textrisk_tf.schema.table_parser import TableParser

BOUND_ROLES = ("deductible", "limit", "censored")
# A file may store an amount and its limit with different rounding.
_RELATIVE_TOLERANCE = 1e-6


def parse_coverage(
    parser: TableParser, frame: pd.DataFrame, settings: Mapping[str, Any]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the deductibles and limits from the columns that `settings` names. Missing ones are 0 and infinity."""

    def parse_role(role: str, default: float) -> np.ndarray:
        name = settings.get(role)
        values = parser.parse_quantity(get_column(frame, name), name) if name else np.full(len(frame), np.nan)
        return np.where(np.isnan(values), default, values)

    return parse_role("deductible", 0.0), parse_role("limit", np.inf)


def parse_bounds(
    parser: TableParser, frame: pd.DataFrame, settings: Mapping[str, Any], target: str, y: np.ndarray
) -> Bounds | None:
    """Return the bounds of the losses `y`, or None if `settings` names no such column.

    A loss at its limit is censored.
    """
    deductible_name, limit_name, censored_name = (settings.get(role) or "" for role in BOUND_ROLES)
    if not (deductible_name or limit_name or censored_name):
        return None
    deductible, limit = parse_coverage(parser, frame, settings)
    parser.reject_rows((deductible < 0) | np.isinf(deductible), deductible_name, "must be zero or more")
    parser.reject_rows(
        limit <= deductible,
        limit_name,
        "must be above zero and above the deductible",
        "A limit is the largest ground-up loss that is covered; leave it empty if there is none.",
    )
    parser.reject_rows(
        y < deductible * (1 - _RELATIVE_TOLERANCE),
        target,
        f"must be at least its deductible '{deductible_name}'",
        "Give the ground-up loss: add the deductible to a payment, and leave out claims that did not reach it.",
    )
    parser.reject_rows(
        y > limit * (1 + _RELATIVE_TOLERANCE),
        target,
        f"must be at most its limit '{limit_name}'",
        "Record such a loss at its limit, or empty the limit where the whole loss is known.",
    )
    is_censored = y >= limit * (1 - _RELATIVE_TOLERANCE)
    if censored_name:
        flags = np.nan_to_num(parser.parse_quantity(get_column(frame, censored_name), censored_name, OutcomeParser))
        parser.reject_rows(~np.isin(flags, (0, 1)), censored_name, "must be yes or no, 1 or 0, or empty for no")
        is_censored |= flags == 1
    has_outcome = ~np.isnan(y)
    deductible = np.where(has_outcome, np.minimum(deductible, y), 0.0)
    limit = np.where(has_outcome, limit, np.inf)
    return Bounds(deductible, limit, is_censored)
