"""Parsing of dates, months, quarters and timestamps as days since 1970 in UTC."""

import re
import unicodedata
from datetime import date, tzinfo
from functools import lru_cache

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from textrisk_tf.schema.format_inference import ColumnFormat, ColumnParser, Violation, to_numpy
from textrisk_tf.schema.parse_options import DEFAULT_OPTIONS, ParseOptions

_EPOCH_ORDINAL = date(1970, 1, 1).toordinal()
# A two-digit year is mapped to the 100 years that start with this one.
_MIN_TWO_DIGIT_YEAR = 1940
_MIN_DAY = date(1800, 1, 1).toordinal() - _EPOCH_ORDINAL
_END_DAY = date(2200, 1, 1).toordinal() - _EPOCH_ORDINAL
_MAX_DATE_LENGTH = 39
_MILLISECONDS_PER_DAY = 86400e3
# Digits beyond the microsecond are dropped, since 23:59:59.9999999 would round to the next day.
_TIMESTAMP_PATTERN = (
    r"^(?P<day>(?s:.*?))(?:[t ,:]+(?P<hour>\d\d?):(?P<minute>[0-5]\d)"
    r"(?::(?P<second>[0-5]\d)(?:(?P<fraction>\.\d{1,6})\d*)?)? ?(?P<meridiem>[ap]m)? ?"
    r"(?:(?:z|utc|gmt)? ?(?P<sign>[-+])(?P<zone_hour>[01]?\d):?(?P<zone_minute>\d\d)?(?: \(?[a-z]{3,4}\)?)?"
    r"|(?P<zone_name>[a-z]{1,4}))?(?P<year> \d{4})?)?$"
)
# Hours from UTC. The North American names are those of RFC 5322. IST and AST have no predominant meaning.
_ZONE_OFFSETS = {
    name: hours
    for hours, names in {
        -10: "hst",
        -9: "akst",
        -8: "pst akdt",
        -7: "mst pdt",
        -6: "cst mdt",
        -5: "est cdt",
        -4: "edt",
        -3: "brt",
        0: "z ut utc gmt wet",
        1: "cet mez bst west",
        2: "cest mesz eet sast",
        3: "eest msk",
        8: "hkt sgt awst",
        9: "jst kst",
        9.5: "acst",
        10: "aest",
        10.5: "acdt",
        11: "aedt",
        12: "nzst",
        13: "nzdt",
    }.items()
    for name in names.split()
}
# In English, German and French, without accents.
_MONTH_NAMES = [
    "january januar janvier",
    "february februar fevrier",
    "march marz mrz mars",
    "april avril",
    "may mai",
    "june juni juin",
    "july juli juillet",
    "august aout",
    "september septembre",
    "october oktober octobre",
    "november novembre",
    "december dezember decembre",
]
MONTH_NUMBERS = {
    name[:length]: month
    for month, names in enumerate(_MONTH_NAMES, 1)
    for name in names.split()
    for length in range(3, len(name) + 1)
}
# Weekday names, ordinal suffixes and "of".
_IGNORED_WORDS = re.compile(r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=\d)(?:st|nd|rd|th|er)\b|\bof\b")
_FIELD_PATTERNS = {
    "Y": r"(?P<year>(?:18|19|20|21)\d\d)",
    "y": r"(?P<year>(?:18|19|20|21)?\d\d)",
    "m": r"(?P<month>\d\d?)",
    "M": r"(?P<month>\d\d)",
    "b": r"(?P<month>[a-z]{3,9})",
    "q": r"q (?P<quarter>[1-4])",
    "d": r"(?P<day>\d\d?)",
    "D": r"(?P<day>\d\d)",
    " ": " ",
}
_SHARED_LAYOUTS = ["Y m d", "YMD", "Y M", "YM", "m Y", "d b y", "b d y", "Y b d", "b y", "Y b", "Y q", "q y"]
_LAYOUT_PATTERNS = {
    convention: [re.compile("".join(_FIELD_PATTERNS[code] for code in layout)) for layout in _SHARED_LAYOUTS + layouts]
    for convention, layouts in {"dmy": ["d m y", "dMY"], "mdy": ["m d y", "mDY"]}.items()
}


@lru_cache(maxsize=200_000)
def _parse_date(string: str, convention: str) -> float:
    """Return a date as days since 1970, or NaN if it is invalid. A month or a quarter gives its first day."""
    string = unicodedata.normalize("NFKD", re.sub("[年月日]", " ", string))
    string = _IGNORED_WORDS.sub("", "".join(character for character in string if not unicodedata.combining(character)))
    if not re.fullmatch(r"[ ,]*[a-z0-9][a-z0-9 ./,'-]*", string):
        return np.nan
    tokens = " ".join(re.findall(r"\d+|[a-z]+", string))
    for pattern in _LAYOUT_PATTERNS[convention]:
        match = pattern.fullmatch(tokens)
        if match is None:
            continue
        try:
            return _build_date(match.groupdict()).toordinal() - _EPOCH_ORDINAL
        except ValueError:
            continue
    return np.nan


def _build_date(fields: dict[str, str]) -> date:
    year = int(fields["year"])
    if year <= 99:
        year = _MIN_TWO_DIGIT_YEAR + (year - _MIN_TWO_DIGIT_YEAR) % 100
    if "quarter" in fields:
        month = 3 * int(fields["quarter"]) - 2
    else:
        month = int(MONTH_NUMBERS.get(fields["month"], fields["month"]))
    return date(year, month, int(fields.get("day", 1)))


class DateParser(ColumnParser):
    """Parses dates and timestamps as days since 1970 in UTC. The conventions are day first and month first.

    Attributes:
        utc_offsets: Each unique value's offset from UTC in days, or NaN if it has no time zone.
        has_unknown_zone: A mask of the unique values with an unrecognized time zone abbreviation.
        time_zone: The time zone of a typed column.
    """

    conventions = ("dmy", "mdy")
    type_constraint = "must hold dates of the years 1800 to 2199"
    ambiguity_constraint = "must show whether its dates have the day or the month first"
    option_hint = 'Specify the order with --dates dmy or mdy (in Python, X.attrs["dates"] = "dmy").'

    def __init__(self, values: pd.Series, options: ParseOptions = DEFAULT_OPTIONS) -> None:
        self.utc_offsets = np.full(len(values), np.nan)
        self.has_unknown_zone = np.zeros(len(values), bool)
        self.time_zone: tzinfo | None = None
        super().__init__(values, options)
        if values.dtype.kind == "M":
            # A typed column has the same range as strings, which excludes sentinels such as 9999-12-31.
            days = self.parsed_values["dmy"]
            self.parsed_values = dict.fromkeys(self.conventions, np.where(_is_in_range(days), days, np.nan))

    def convert_typed_values(self, values: pd.Series) -> np.ndarray | None:
        if values.dtype.kind != "M":
            return None
        timestamps = pa.array(values, from_pandas=True)
        days = _convert_to_days(timestamps)
        if getattr(timestamps.type, "tz", None):
            self.time_zone = values.dt.tz
            local_days = _convert_to_days(pc.local_timestamp(timestamps))
            self.utc_offsets = np.round((local_days - days) * 86400) / 86400
        return days

    def parse_strings(self, strings: pa.Array) -> dict[str, np.ndarray]:
        fields = pc.extract_regex(strings, _TIMESTAMP_PATTERN)
        offset_hours, self.has_unknown_zone = _parse_time_zones(fields)
        self.utc_offsets = offset_hours / 24
        day_fractions = _parse_times(fields, offset_hours)
        # Java and Unix write the year last: "Wed Mar 20 16:29:53 CET 2024".
        date_strings = pc.binary_join_element_wise(fields.field("day"), fields.field("year"), "")
        inverse_indices, unique_dates = pd.factorize(to_numpy(date_strings))
        parsed_values = {}
        for convention in self.conventions:
            days = [
                _parse_date(string, convention) if len(string) <= _MAX_DATE_LENGTH else np.nan
                for string in unique_dates
            ]
            parsed_values[convention] = np.array(days)[inverse_indices] + day_fractions
        return parsed_values

    def describe_convention(self, convention: str) -> str:
        return f"with the {'day' if convention == 'dmy' else 'month'} first"

    @property
    def stated_convention(self) -> str | None:
        return self.options.dates

    def find_violations(self, column_format: ColumnFormat) -> list[Violation]:
        constraint = "must not have an unknown or ambiguous time zone abbreviation, such as IST"
        hint = "Replace it with a UTC offset, such as +05:30."
        return [*super().find_violations(column_format), (self.has_unknown_zone, constraint, hint)]


def _parse_numeric_field(fields: pa.StructArray, name: str) -> np.ndarray:
    """Return a group of `_TIMESTAMP_PATTERN` as float64, with 0 where it is absent."""
    return to_numpy(pc.utf8_lpad(fields.field(name), 1, "0").cast("float64"))


def _parse_time_zones(fields: pa.StructArray) -> tuple[np.ndarray, np.ndarray]:
    """Return the UTC offsets in hours (NaN without a time zone), and a mask of the unknown abbreviations."""
    signs = pd.Series(to_numpy(fields.field("sign"))).map({"-": -1, "+": 1}).to_numpy("float64")
    magnitudes = _parse_numeric_field(fields, "zone_hour") + _parse_numeric_field(fields, "zone_minute") / 60
    zone_names = pd.Series(to_numpy(fields.field("zone_name")))
    named_offsets = zone_names.map(_ZONE_OFFSETS).to_numpy("float64")
    has_unknown_zone = (zone_names != "").to_numpy() & np.isnan(named_offsets)
    return np.fmax(named_offsets, signs * magnitudes), has_unknown_zone


def _parse_times(fields: pa.StructArray, offset_hours: np.ndarray) -> np.ndarray:
    """Return the times of day in UTC, as fractions of a day."""
    hours = _parse_numeric_field(fields, "hour")
    meridiems = to_numpy(fields.field("meridiem"))
    hours = np.where(hours > 24, np.nan, np.where(meridiems == "", hours, hours % 12 + 12 * (meridiems == "pm")))
    minutes = _parse_numeric_field(fields, "minute")
    seconds = _parse_numeric_field(fields, "second") + _parse_numeric_field(fields, "fraction")
    return (hours - np.nan_to_num(offset_hours) + minutes / 60 + seconds / 3600) / 24


def _convert_to_days(timestamps: pa.Array) -> np.ndarray:
    microseconds = timestamps.cast(pa.timestamp("us", "UTC"), safe=False).cast("int64")
    return to_numpy(microseconds.cast("float64", safe=False)) / 86400e6


def _is_in_range(days: np.ndarray) -> np.ndarray:
    return (days >= _MIN_DAY) & (days < _END_DAY)


def round_to_iso_precision(days: np.ndarray) -> np.ndarray:
    """Return the values that the graph would parse from `format_iso_dates(days)`, to agree with a server.

    They are rounded to milliseconds, and infinite outside the supported years.
    """
    rounded = np.round(days * _MILLISECONDS_PER_DAY) / _MILLISECONDS_PER_DAY
    return np.where(_is_in_range(rounded) | np.isnan(rounded), rounded, np.inf)


def format_iso_dates(days: np.ndarray) -> np.ndarray:
    """Format days since 1970 as ISO strings, with "" for NaN and "invalid" for infinity."""
    unique_days, inverse_indices = np.unique(days, return_inverse=True)
    is_finite = np.isfinite(unique_days)
    milliseconds = np.round(np.where(is_finite, unique_days, 0) * _MILLISECONDS_PER_DAY).astype("int64")
    strings = np.datetime_as_string(milliseconds.astype("datetime64[ms]"), "auto").astype(object)
    placeholders = np.where(np.isnan(unique_days), "", "invalid")
    return np.where(is_finite, strings, placeholders)[inverse_indices]
