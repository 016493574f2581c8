"""The options that control how a table's values are parsed."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import pandas as pd

from textrisk_tf.errors import require_choice

_ATTRIBUTE_KEYS = frozenset({"decimal", "dates", "usual_decimal", "rows_before", "votes", "lenient"})


@dataclass(frozen=True)
class ParseOptions:
    """The parsing options of a table, or of one chunk of it.

    Users and file readers supply them in `frame.attrs`. An entry point reads them once with `from_frame`, and passes
    them on as an argument.

    Args:
        decimal: The decimal mark that the user stated, "." or ",".
        dates: The date order that the user stated, "dmy" or "mdy".
        usual_decimal: The decimal mark that the file's format implies, or None if it could be either.
        has_usual_decimal: Whether `usual_decimal` comes from a file, rather than being the default.
        row_offset: The number of rows before this chunk, for the row numbers in error messages.
        votes: By column, the result of `ColumnParser.count_votes` summed over all chunks of the table.
        lenient: Whether an invalid value is parsed as infinity instead of raising an error.
    """

    decimal: str | None = None
    dates: str | None = None
    usual_decimal: str | None = "."
    has_usual_decimal: bool = False
    row_offset: int = 0
    votes: Mapping[str, Counter[str]] = field(default_factory=dict, hash=False)
    lenient: bool = False

    def __post_init__(self) -> None:
        if self.decimal:
            require_choice("decimal", self.decimal, (".", ","))
        if self.dates:
            require_choice("dates", self.dates, ("dmy", "mdy"))

    @classmethod
    def from_frame(cls, frame: pd.DataFrame | pd.Series) -> Self:
        """Read the options from `frame.attrs`."""
        attributes = frame.attrs
        return cls(
            decimal=attributes.get("decimal"),
            dates=attributes.get("dates"),
            usual_decimal=attributes.get("usual_decimal", "."),
            has_usual_decimal="usual_decimal" in attributes,
            row_offset=int(attributes.get("rows_before", 0)),
            votes=attributes.get("votes", {}),
            lenient=bool(attributes.get("lenient")),
        )

    def attach_to(self, frame: pd.DataFrame) -> None:
        """Replace the options in `frame.attrs` with these, and keep its other keys."""
        attributes: dict[Any, Any] = {key: value for key, value in frame.attrs.items() if key not in _ATTRIBUTE_KEYS}
        optional = {"decimal": self.decimal, "dates": self.dates, "votes": self.votes, "lenient": self.lenient}
        attributes |= {key: value for key, value in optional.items() if value}
        if self.has_usual_decimal:
            attributes["usual_decimal"] = self.usual_decimal
        attributes["rows_before"] = self.row_offset
        frame.attrs = attributes

    def with_usual_decimal(self, mark: str | None) -> Self:
        """Return a copy for a file whose format implies the decimal `mark`, or neither mark if that is None."""
        return replace(self, usual_decimal=mark, has_usual_decimal=True)

    @property
    def effective_decimal(self) -> str | None:
        """The decimal mark for ambiguous values such as "1.200", or None if they are rejected."""
        return self.decimal or self.usual_decimal


DEFAULT_OPTIONS = ParseOptions()
