"""The library's exceptions and warnings, and helpers that validate input and format messages."""

import difflib
import textwrap
from collections.abc import Iterable

import numpy as np

from textrisk_tf.terminal import escape_control_characters

_MAX_CAUSE_LENGTH = 400


class TextRiskError(Exception):
    """Base class of the errors whose message is sufficient without a traceback."""

    def __str__(self) -> str:
        return escape_control_characters(super().__str__())


class InputError(TextRiskError, ValueError):
    """A table, a file or an argument violates a constraint."""


class DataWarning(UserWarning):
    """A column may have been misinterpreted, or rows had missing or unseen values or could not be scored."""

    def __str__(self) -> str:
        return escape_control_characters(super().__str__())


def format_count(count: int, noun: str) -> str:
    """Return `count` followed by `noun` in the singular or plural, such as "1 row" or "1,200 rows"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_cause(error: BaseException) -> str:
    """Return the type and the start of the message of another library's exception, on one line."""
    return f"{type(error).__name__}: {textwrap.shorten(str(error), _MAX_CAUSE_LENGTH)}"


def format_suggestion(name: str, choices: Iterable[str], cutoff: float = 0.6) -> str:
    """Return " Did you mean ...?" with the choice closest to `name`, or "" if no similarity reaches `cutoff`."""
    choices_by_key = {choice.casefold(): choice for choice in choices}
    closest_keys = difflib.get_close_matches(name.casefold(), choices_by_key, n=1, cutoff=cutoff)
    return f" Did you mean '{choices_by_key[closest_keys[0]]}'?" if closest_keys else ""


def raise_for_invalid_rows(
    invalid_mask: np.ndarray, column_name: str, constraint: str, hint: str, row_offset: int = 0
) -> None:
    """Raise `InputError` if any row is invalid. The message quotes no value, since a value may be claim text.

    Args:
        invalid_mask: Boolean array of shape `(row_count,)`, true where a row violates the constraint.
        column_name: The column that was checked.
        constraint: The predicate of a sentence about the column, such as "must be finite".
        hint: A sentence that tells the user how to fix the rows.
        row_offset: The number of rows that precede `invalid_mask` in the whole table.
    """
    if not invalid_mask.any():
        return
    invalid_count = int(invalid_mask.sum())
    first_row_number = row_offset + int(np.argmax(invalid_mask)) + 1
    raise InputError(
        f"Column '{column_name}' {constraint}: found {format_count(invalid_count, 'invalid row')}, "
        f"first data row {first_row_number}. {hint}"
    )


def require_choice(parameter_name: str, value: object, choices: Iterable[object]) -> None:
    """Raise `InputError` unless `value` is one of `choices`."""
    choices = list(choices)
    if value not in choices:
        raise InputError(f"{parameter_name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")


def require_positive(**parameters: float | None) -> None:
    """Raise `InputError` unless each keyword argument is positive or None."""
    for name, value in parameters.items():
        if value is not None and not value > 0:
            raise InputError(f"{name} must be positive, not {value!r}.")


def require_non_negative(**parameters: float | None) -> None:
    """Raise `InputError` unless each keyword argument is zero, positive or None."""
    for name, value in parameters.items():
        if value is not None and not value >= 0:
            raise InputError(f"{name} must be zero or more, not {value!r}.")
