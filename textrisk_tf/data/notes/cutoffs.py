"""Cut-offs: the last day whose notes are included in a row of the joined table."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from textrisk_tf.data.chunk import Chunk
from textrisk_tf.data.notes.calendar_days import Timestamps, parse_date_argument, parse_timestamps
from textrisk_tf.errors import InputError, format_suggestion
from textrisk_tf.schema.frames import find_header, get_column


@dataclass(frozen=True)
class Cutoffs:
    """The cut-offs of a join: either `as_of`, or `ages` with `start`.

    Args:
        as_of: A date, or the name of a date column of the claims.
        start: The date column of the claims from which ages are counted.
        ages: Cut-offs in days from `start`. They are stored sorted and deduplicated.
        notes_end: The last day that the notes cover. Defaults to the day of the last note.
    """

    as_of: Any = None
    start: str | None = None
    ages: Sequence[int] = ()
    notes_end: Any = None

    def __post_init__(self) -> None:
        ages: list[Any] = list(self.ages) if pd.api.types.is_list_like(self.ages) else [self.ages]
        if not all(isinstance(age, Real) and 0 <= float(age) < 2**31 and float(age).is_integer() for age in ages):
            raise InputError("An age must be a whole number of days, zero or more.")
        object.__setattr__(self, "ages", sorted(set(map(int, ages))))
        if (self.as_of is None) == (not ages):
            raise InputError(
                "Give one kind of cut-off: a date or a column (--as-of, or as_of=), or ages in days (--age, or ages=)."
            )
        if ages and not self.start:
            raise InputError("Name the claims' date from which the ages count (--start, or start=).")
        if self.notes_end is not None and not ages:
            raise InputError("The end of the notes (--notes-end, or notes_end=) applies only to ages. Leave it out.")

    @property
    def candidate_columns(self) -> list[str]:
        """The names that may be date columns of the claims. `as_of` may be a literal date instead."""
        return [name for name in (self.start, self.as_of) if isinstance(name, str)]

    def parse_date_columns(self, claims: Chunk) -> dict[str, Timestamps]:
        """Return the timestamps of the `start` and `as_of` columns of `claims`, by name."""
        names = [self.start] if self.start else []
        if isinstance(self.as_of, str) and find_header(claims.frame.columns, self.as_of) is not None:
            names.append(self.as_of)
        return {name: parse_timestamps(get_column(claims.frame, name), name, claims.options) for name in names}

    def compute_cutoff_days(self, claims: Chunk, date_columns: dict[str, Timestamps]) -> np.ndarray:
        """Return the cut-off days, of shape `(claim_count, cutoff_count)` and ascending along each row."""
        days = self.get_origin(claims, date_columns).days[:, None] + np.array(self.ages or [0])
        return np.broadcast_to(days, (len(claims.frame), days.shape[1]))

    def get_origin(self, claims: Chunk, date_columns: dict[str, Timestamps]) -> Timestamps:
        """Return the dates that give the cut-offs their time zone: one for each claim, or one for all."""
        if self.start and self.ages:
            return date_columns[self.start]
        if self.as_of in date_columns:
            return date_columns[self.as_of]
        timestamp = parse_date_argument(self.as_of, claims.options.dates)
        if np.isnan(timestamp.days[0]):
            hint = format_suggestion(str(self.as_of), map(str, claims.frame.columns), cutoff=0.75)
            raise InputError(f"The cut-off '{self.as_of}' is neither a column nor a day such as 2024-01-31.{hint}")
        return timestamp

    def parse_notes_end(self, date_order: str | None) -> float | None:
        """Return `notes_end` in days since 1970, or None if it is not set."""
        if self.notes_end is None:
            return None
        end_day = float(parse_date_argument(self.notes_end, date_order).days[0])
        if np.isnan(end_day):
            raise InputError(f"The end of the notes must be a day such as 2024-01-31, not '{self.notes_end}'.")
        return end_day
