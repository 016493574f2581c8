"""Local calendar days of timestamps, and the instants at which those days end."""

from dataclasses import dataclass
from datetime import tzinfo
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from textrisk_tf.errors import InputError
from textrisk_tf.schema.date_parser import DateParser
from textrisk_tf.schema.format_inference import ColumnFormat, Violation, match_pattern
from textrisk_tf.schema.parse_options import DEFAULT_OPTIONS, ParseOptions

_MICROSECONDS_PER_DAY = 86400e6
_MONTH_OR_QUARTER = r"\d{1,4}[^\da-z]+\d{1,4}月?|\d{6}|\pL+\W*\d{2,4}|\d{4}\W*\pL+|.*q ?[1-4].*"
_INVALID_DATE_HINT = "Correct or remove those rows. Format a spreadsheet's day numbers, such as 45322, as dates."


class CalendarDayParser(DateParser):
    """A date parser that rejects values without a day, such as months and quarters."""

    def __init__(self, values: pd.Series, options: ParseOptions = DEFAULT_OPTIONS) -> None:
        self.lacks_day = np.zeros(len(values), bool)
        super().__init__(values, options)

    def parse_strings(self, strings: pa.Array) -> dict[str, np.ndarray]:
        self.lacks_day = match_pattern(strings, _MONTH_OR_QUARTER)
        return super().parse_strings(strings)

    def find_violations(self, column_format: ColumnFormat) -> list[Violation]:
        # Parsed as its first day, a month would include notes that were written weeks later.
        invalid_mask = self.lacks_day & self.is_parsable
        constraint = "must name a day, not only a month or a quarter"
        return [*super().find_violations(column_format), (invalid_mask, constraint, "Add the day.")]


@dataclass(frozen=True)
class Timestamps:
    """A column of dates or times. Whole microseconds make comparisons at midnight exact.

    Args:
        instants: Microseconds since 1970, in UTC where a value has a time zone. NaN where it is missing.
        utc_offsets: In microseconds. NaN where a value has no time zone.
        time_zone: The time zone of a typed column.
    """

    instants: np.ndarray
    utc_offsets: np.ndarray
    time_zone: tzinfo | None

    @classmethod
    def from_parser(cls, parser: DateParser, utc_days: np.ndarray) -> "Timestamps":
        """Combine `utc_days`, the fractional days since 1970, with the time zones that `parser` found."""
        instants = np.round(utc_days * _MICROSECONDS_PER_DAY)
        utc_offsets = np.round(parser.utc_offsets[parser.inverse_indices] * _MICROSECONDS_PER_DAY)
        return cls(instants, utc_offsets, parser.time_zone)

    @property
    def days(self) -> np.ndarray:
        """The local calendar day of each value, in days since 1970."""
        return (self.instants + np.nan_to_num(self.utc_offsets)) // _MICROSECONDS_PER_DAY

    def compute_day_ends(self, days: np.ndarray) -> np.ndarray:
        """Return the end instants of `days`, shape `(row_count, cutoff_count)`. NaN for rows without a time zone."""
        midnights = (days + 1) * _MICROSECONDS_PER_DAY
        if self.time_zone is None:
            return midnights - self.utc_offsets[:, None]
        # Daylight saving time can change the offset between a start and a later day.
        local_midnights = pd.DatetimeIndex(midnights.ravel().astype("int64").astype("datetime64[us]"))
        is_daylight_time = np.ones(len(local_midnights), bool)
        day_ends = local_midnights.tz_localize(self.time_zone, ambiguous=is_daylight_time, nonexistent="shift_forward")
        return day_ends.to_numpy("datetime64[us]").astype("float64").reshape(days.shape)


def parse_timestamps(values: pd.Series, column_name: str, options: ParseOptions) -> Timestamps:
    """Parse a column of dates or times. Raise `InputError` for invalid values."""
    parser = CalendarDayParser(values, options)
    utc_days = parser.parse(column_name, parser.infer_format(column_name), _INVALID_DATE_HINT)
    return Timestamps.from_parser(parser, utc_days)


def parse_date_argument(value: Any, date_order: str | None) -> Timestamps:
    """Parse a single date, giving NaN if it is invalid. `date_order`, "dmy" or "mdy", resolves an ambiguous one."""
    parser = CalendarDayParser(pd.Series([value]))
    if not parser.is_ambiguous[0]:
        utc_days = np.fmax(*parser.parsed_values.values())
    elif date_order:
        utc_days = parser.parsed_values[date_order]
    else:
        raise InputError(f"'{value}' could have the day or the month first. Write it like 2024-01-31.")
    return Timestamps.from_parser(parser, np.where(parser.lacks_day | parser.has_unknown_zone, np.nan, utc_days))
