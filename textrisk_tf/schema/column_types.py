"""The covariate types that a model stores in its schema."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from textrisk_tf.schema.date_parser import DateParser, format_iso_dates
from textrisk_tf.schema.format_inference import ColumnParser
from textrisk_tf.schema.level_matching import match_levels
from textrisk_tf.schema.number_parser import DurationParser, NumberParser


@dataclass(frozen=True)
class Numeric:
    """A numeric covariate: one standardized slope, or a piecewise-linear curve if it has knots.

    Args:
        name: The column's name.
        mean, scale: Its mean and standard deviation in training.
        flags_missing: Whether a missing value has a separate coefficient. Otherwise it counts as the mean.
        knots: The curve's breakpoints. It is constant outside their range.
        bounds: Its lowest and highest value in training.
        dtype: The type of the model's input; "float64" where float32 would round it too much.
        trend: Whether it is calendar time, whose slope is extrapolated, in addition to any curve.
        monotone: 1 if the prediction may only rise with it, -1 if it may only fall, and otherwise 0.
        is_inferred_trend: Whether it is a trend because it holds dates or years, and not because `trend=` names it.
        valid_range: The lowest and highest possible value, if any. Others count as missing.
    """

    name: str
    mean: float = 0.0
    scale: float = 1.0
    flags_missing: bool = False
    knots: tuple[float, ...] = ()
    bounds: tuple[float, ...] = ()
    dtype: str = "float32"
    trend: bool = False
    monotone: int = 0
    is_inferred_trend: bool = False
    valid_range: tuple[float, ...] = ()

    kind: ClassVar[str] = "numeric"
    parser_class: ClassVar[type[ColumnParser]] = NumberParser
    units_per_year: ClassVar[float] = 1.0

    @property
    def width(self) -> int:
        """The number of columns in the design matrix."""
        return self.has_slope + max(len(self.knots) - 1, 0) + self.flags_missing

    @property
    def has_slope(self) -> bool:
        """Whether the encoding has a linear term."""
        return self.trend or not self.knots

    def format_value(self, value: float) -> str:
        """Format a parsed value for display."""
        return f"{value:.10g}"


@dataclass(frozen=True)
class Duration(Numeric):
    """A length of time, in days. It takes the arguments of `Numeric`."""

    kind: ClassVar[str] = "duration"
    parser_class: ClassVar[type[ColumnParser]] = DurationParser

    def format_value(self, value: float) -> str:
        return f"{value:.4g} days"


@dataclass(frozen=True)
class Date(Numeric):
    """A date or a timestamp, in days since 1970. It takes the arguments of `Numeric`, and ISO strings as input.

    Args:
        sentinel_days: Dates that count as missing, such as 1900-01-01 if the training data has no date near it.
    """

    dtype: str = "string"
    sentinel_days: tuple[float, ...] = ()

    kind: ClassVar[str] = "date"
    parser_class: ClassVar[type[ColumnParser]] = DateParser
    units_per_year: ClassVar[float] = 365.25

    def format_value(self, value: float) -> str:
        return str(format_iso_dates(np.floor([value]))[0])


@dataclass(frozen=True)
class Categorical:
    """A categorical covariate.

    Args:
        name: The column's name.
        levels: The training levels. The first is the base. A rare one may be a label from `level_digests`.
        shares: Each level's share of the training rows.
        credibility: Whether it has so many levels that their effects are shrunk, and the rare ones pooled and not
            listed.
        exact_levels: The levels that only an exact match selects, because a pooled level has the same loose key.
    """

    name: str
    levels: tuple[str, ...]
    shares: tuple[float, ...]
    credibility: bool = False
    exact_levels: tuple[str, ...] = ()

    @property
    def width(self) -> int:
        """The number of columns in the design matrix."""
        return len(self.levels) - 1

    def find_level_indices(self, values: np.ndarray) -> np.ndarray:
        """Return the index of each of the strings `values` in `levels`, or -1."""
        return match_levels(values, self.levels, self.exact_levels)


QUANTITY_TYPES: dict[str, type[Numeric]] = {
    quantity_type.kind: quantity_type for quantity_type in (Numeric, Duration, Date)
}
