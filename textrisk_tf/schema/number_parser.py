"""Parsers for numbers and durations, with currency symbols, thousands separators and either decimal mark."""

import re
from collections import Counter
from datetime import timedelta
from decimal import Decimal
from numbers import Real
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from textrisk_tf.schema.format_inference import ColumnFormat, ColumnParser, Violation, match_pattern, to_numpy
from textrisk_tf.schema.parse_options import DEFAULT_OPTIONS, ParseOptions

_CURRENCY_PATTERN = r"(?:[a-z]{0,2}\p{Sc}|usd|eur|gbp|chf|cad|aud)"
# Substitutions that reduce a formatted amount to a sign, digits, points and commas.
_NUMBER_SUBSTITUTIONS = [
    ("−", "-"),
    (rf"^([-+(]?)\s*{_CURRENCY_PATTERN}\s*|\s*(?:{_CURRENCY_PATTERN}|%)(\)?)$", r"\1\2"),
    (r"[ '’](\d{3})\b", r"\1"),
    # Accounting formats write a negative amount as (12) or 12-.
    (r"^\((\d.*)\)$|^(\d.*)-$", r"-\1\2"),
    (r"^\+", ""),
]
_PLAIN_NUMBER_PATTERN = r"-?\d+(?:\.\d+)?"
_MARK_BEFORE_DIGIT = re.compile(r"[.,]\d")
# Decimal detection skips longer values, so that it does not normalize whole claim texts.
_MAX_NUMBER_LENGTH = 64
_BOOLEAN_VALUES = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}
_DAYS_PER_UNIT = {
    "year": 365.25,
    "month": 365.25 / 12,
    "week": 7,
    "day": 1,
    "hour": 1 / 24,
    "min": 1 / 1440,
    "sec": 1 / 86400,
}
_AMOUNT_WITH_UNIT_PATTERN = rf"^(?P<amount>-?[\d.,]+) ?(?P<unit>{'|'.join(_DAYS_PER_UNIT)})(?:ute|ond)?s?$"
_CLOCK_DURATION_PATTERN = r"(?:-?\d+ days?,? \+?|-)?\d+:[0-5]\d:[0-5]\d(?:\.\d+)?"
_ISO_DURATION_PATTERN = r"-?p(?:\d+[wd])?(?:t(?:[\d.]+[hms])+)?"


def _parse_numbers(strings: pa.Array) -> dict[str, np.ndarray]:
    """Return the values of `strings` under each decimal mark, with NaN where they are invalid."""
    if not match_pattern(strings, f"{_PLAIN_NUMBER_PATTERN}|").all():
        for pattern, replacement in _NUMBER_SUBSTITUTIONS:
            strings = pc.replace_substring_regex(strings, pattern, replacement)
    values = {}
    for mark, separator in ((".", ","), (",", ".")):
        mantissa_pattern = rf"(?:\d+|[1-9]\d{{0,2}}(?:\{separator}\d{{3}})+)(?:\{mark}\d*)?|\{mark}\d+"
        is_number = match_pattern(strings, rf"-?(?:(?:{mantissa_pattern})(?:e[-+]?\d+)?|inf)")
        ungrouped = pc.replace_substring(pc.if_else(is_number, strings, "nan"), separator, "")
        values[mark] = to_numpy(pc.replace_substring(ungrouped, ",", ".").cast("f8"))
    return values


class NumberParser(ColumnParser):
    """Parses numbers. The conventions are the two decimal marks, and a percentage is divided by 100."""

    conventions = (".", ",")
    type_constraint = "must hold numbers"
    ambiguity_constraint = "must show whether its point or comma marks decimals or thousands"
    option_hint = 'Specify the decimal mark with --decimal point or comma (in Python, X.attrs["decimal"] = ",").'

    def __init__(self, values: pd.Series, options: ParseOptions = DEFAULT_OPTIONS) -> None:
        self.is_percentage = np.zeros(len(values), bool)
        self.has_comma = np.zeros(len(values), bool)
        self.has_leading_zeros = False
        super().__init__(values, options)

    def convert_typed_values(self, values: pd.Series) -> np.ndarray | None:
        is_real = pd.api.types.is_numeric_dtype(values.dtype) and values.dtype.kind != "c"
        is_real |= values.dtype.kind == "b"
        return values.to_numpy("float64", na_value=np.nan) if is_real else None

    def parse_strings(self, strings: pa.Array) -> dict[str, np.ndarray]:
        self.is_percentage = match_pattern(strings, r".*%\)?")
        self.has_comma = match_pattern(strings, ".*,.*")
        self.has_leading_zeros = bool(match_pattern(strings, r"0\d+").any())
        # Workbooks and JSON mix typed numbers with strings. Those do not depend on the decimal mark.
        typed_values = np.array(
            [value if isinstance(value, Real | Decimal) else np.nan for value in self.unique_values], float
        )
        divisors = np.where(self.is_percentage, 100, 1)
        return {
            mark: np.where(np.isnan(typed_values), values / divisors, typed_values)
            for mark, values in _parse_numbers(strings).items()
        }

    def describe_convention(self, convention: str) -> str:
        return f"with a decimal {'point' if convention == '.' else 'comma'}"

    @property
    def stated_convention(self) -> str | None:
        return self.options.decimal

    def get_fallback_convention(self, stored_convention: str | None, is_scoring: bool) -> str | None:
        is_from_file = self.options.has_usual_decimal
        usual_decimal = self.options.usual_decimal
        has_ambiguous_comma = self.has_comma[self.is_ambiguous].any()
        if stored_convention is None:
            # Otherwise "1,143" would score as 1143 on its own, but as 1.143 in a batch with "0,5".
            return None if is_scoring and has_ambiguous_comma and not is_from_file else usual_decimal
        # If the file's format contradicts the stored convention, the user has to state the decimal mark.
        has_conflict = (
            is_from_file
            and usual_decimal not in (None, stored_convention)
            and not (usual_decimal == "." and has_ambiguous_comma)
        )
        return None if has_conflict else stored_convention

    @property
    def _lacks_percent_sign(self) -> np.ndarray:
        """A mask of the nonzero unique values without a percent sign."""
        return self.is_parsable & ~self.is_percentage & (np.fmax(*self.parsed_values.values()) != 0)

    def count_votes(self) -> Counter[str]:
        percent_votes = Counter(
            percent=self.count_rows(self.is_percentage), no_percent=self.count_rows(self._lacks_percent_sign)
        )
        return super().count_votes() + percent_votes

    def find_violations(self, column_format: ColumnFormat) -> list[Violation]:
        is_percentage_column = column_format.votes["percent"] > column_format.votes["no_percent"]
        minority_mask = self._lacks_percent_sign if is_percentage_column else self.is_percentage
        constraint = "must have a percent sign in every number or in none"
        return [*super().find_violations(column_format), (minority_mask, constraint, "Correct those cells.")]


class OutcomeParser(NumberParser):
    """Parses numbers, and also true and false, or yes and no, as 1 and 0."""

    def parse_strings(self, strings: pa.Array) -> dict[str, np.ndarray]:
        booleans = strings.to_pandas().map(_BOOLEAN_VALUES).to_numpy(float)
        numbers = super().parse_strings(strings)
        return {mark: np.where(np.isnan(booleans), values, booleans) for mark, values in numbers.items()}


class DurationParser(NumberParser):
    """Parses "3 weeks", "2 days 04:30:00", "4:30" (hours and minutes), "P3DT4H" or a number without a unit as days."""

    type_constraint = "must hold durations"

    def convert_typed_values(self, values: pd.Series) -> np.ndarray | None:
        is_timedelta = values.dtype.kind == "m"
        self.has_unit = np.full(len(values), is_timedelta)
        if is_timedelta:
            return values.astype("timedelta64[us]").to_numpy() / np.timedelta64(1, "D")
        return super().convert_typed_values(values)

    def parse_strings(self, strings: pa.Array) -> dict[str, np.ndarray]:
        unitless_days = super().parse_strings(strings)
        timedelta_days = _parse_timedeltas(strings)
        fields = pc.extract_regex(strings, _AMOUNT_WITH_UNIT_PATTERN).flatten()
        amount_strings, units = (field.fill_null("") for field in fields)
        days_per_unit = units.to_pandas().map(_DAYS_PER_UNIT).to_numpy(float)
        self.has_unit = ~np.isnan(timedelta_days) | ~np.isnan(days_per_unit)
        return {
            mark: np.fmax.reduce([unitless_days[mark], timedelta_days, amounts * days_per_unit])
            for mark, amounts in _parse_numbers(amount_strings).items()
        }


def _parse_timedeltas(strings: pa.Array) -> np.ndarray:
    """Return the days of the durations in clock or ISO 8601 notation, and NaN for other strings."""
    strings = pc.replace_substring_regex(strings, r"^-?\d+:\d\d$", r"\0:00")
    is_timedelta = match_pattern(strings, f"{_CLOCK_DURATION_PATTERN}|{_ISO_DURATION_PATTERN}")
    is_timedelta = is_timedelta & match_pattern(strings, r".*\d.*")
    # pandas accepts ISO durations only in uppercase.
    durations = [string.upper() if "p" in string else string for string in strings.filter(is_timedelta).to_pylist()]
    days = np.full(len(strings), np.nan)
    days[is_timedelta] = pd.to_timedelta(durations, errors="coerce") / timedelta(days=1)
    return days


class DecimalEvidence(NamedTuple):
    """What the strings of a column show about its decimal mark.

    Args:
        marks: The decimal marks of the unambiguous numbers, such as "," for "12,5".
        has_ambiguous: Whether any number depends on the decimal mark, as "1.200" does.
    """

    marks: set[str]
    has_ambiguous: bool


def detect_decimal_marks(values: pd.Series) -> DecimalEvidence:
    """Detect the decimal marks among the strings in `values`, by the rules of `NumberParser`."""
    if values.dtype.kind in "biufmM":
        return DecimalEvidence(set(), has_ambiguous=False)
    strings = {value for value in values.tolist() if isinstance(value, str) and len(value) <= _MAX_NUMBER_LENGTH}
    candidates = [string for string in strings if _MARK_BEFORE_DIGIT.search(string)]
    if not candidates:
        return DecimalEvidence(set(), has_ambiguous=False)
    parser = NumberParser(pd.Series(candidates, dtype=object))
    is_ambiguous = parser.is_ambiguous
    marks = set()
    for mark, numbers in parser.parsed_values.items():
        # "1.234.567" is valid only with a decimal comma, but it does not contain one.
        if any(mark in string for string in parser.unique_values[~np.isnan(numbers) & ~is_ambiguous]):
            marks.add(mark)
    return DecimalEvidence(marks, bool(is_ambiguous.any()))
