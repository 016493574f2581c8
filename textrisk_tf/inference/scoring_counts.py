"""Counts of the missing, unseen, out-of-range and invalid values among the scored rows."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from textrisk_tf.errors import InputError, format_count
from textrisk_tf.models.training_range import flag_out_of_range
from textrisk_tf.schema.column_types import Categorical, Numeric
from textrisk_tf.schema.level_matching import get_exact_keys
from textrisk_tf.schema.model_schema import Schema
from textrisk_tf.schema.string_conversion import is_blank

_UNSCORED_CAUSES = (
    "a missing or negative exposure, a missing offset, a number that is infinite or unreadable, or a text past the "
    "limit"
)


@dataclass
class ScoringCounts:
    """Row counts that add up over the chunks of a table.

    Args:
        row_count: All rows.
        unscored_count: The rows that could not be scored.
        missing: By column, the rows with a missing value.
        unseen: By column, the rows with a level that training did not have.
        out_of_range: By column, the rows with a value outside the training range.
        out_of_distribution_count: The scored rows that the model marked as `out_of_distribution`.
    """

    row_count: int = 0
    unscored_count: int = 0
    missing: Counter[str] = field(default_factory=Counter)
    unseen: Counter[str] = field(default_factory=Counter)
    out_of_range: Counter[str] = field(default_factory=Counter)
    out_of_distribution_count: int = 0

    @classmethod
    def from_columns(
        cls,
        columns: dict[str, np.ndarray],
        schema: Schema,
        is_valid: np.ndarray,
        is_out_of_distribution: np.ndarray | None,
    ) -> "ScoringCounts":
        """Count the rows of the parsed `columns`. The masks are the model's outputs; an older export lacks one."""
        counts = cls(len(is_valid), int((~is_valid).sum()))
        if is_out_of_distribution is not None:
            counts.out_of_distribution_count = int((is_out_of_distribution & is_valid).sum())
        for name, values in columns.items():
            is_missing = is_blank(values) if values.dtype == object else np.isnan(values)
            counts.missing[name] = int(is_missing.sum())
        for categorical in schema.categorical:
            counts.unseen[categorical.name] = _count_unseen(columns[categorical.name], categorical)
        for numeric in schema.numeric:
            counts.out_of_range[numeric.name] = _count_out_of_range(columns[numeric.name], numeric)
        return counts

    def __iadd__(self, other: "ScoringCounts") -> "ScoringCounts":
        self.row_count += other.row_count
        self.unscored_count += other.unscored_count
        self.out_of_distribution_count += other.out_of_distribution_count
        self.missing.update(other.missing)
        self.unseen.update(other.unseen)
        self.out_of_range.update(other.out_of_range)
        return self

    def remarks(self) -> list[str]:
        """Return a message for each nonzero count of missing, unseen, out-of-range, outlying or unscored rows."""
        counts_by_condition = {
            "is missing": self.missing,
            "has an unseen level": self.unseen,
            "is outside its training range": self.out_of_range,
        }
        messages = [
            f"'{name}' {condition} in {format_count(count, 'row')}"
            for condition, counts in counts_by_condition.items()
            for name, count in counts.items()
            if count
        ]
        if self.out_of_distribution_count:
            messages.append(
                f"the inputs are out of distribution in {format_count(self.out_of_distribution_count, 'row')} "
                "(marked by --diagnostics, or diagnostics=True in Python)"
            )
        if self.unscored_count:
            messages.append(f"{format_count(self.unscored_count, 'row')} could not be scored ({_UNSCORED_CAUSES})")
        return messages


def raise_for_unscored_rows(is_unscored: np.ndarray, row_offset: int = 0) -> None:
    """Raise `InputError` if the mask has any row. `row_offset` rows precede it in the whole table."""
    if is_unscored.any():
        raise InputError(
            f"{format_count(int(is_unscored.sum()), 'row')} cannot be scored, first data row "
            f"{row_offset + is_unscored.argmax() + 1}: {_UNSCORED_CAUSES}. Correct or remove them."
        )


def _count_unseen(values: np.ndarray, categorical: Categorical) -> int:
    # Computing keys takes a third of the time to score one row, so values that equal a level skip it.
    candidates = values[~pd.Series(values, dtype=object).isin(["", *categorical.levels])]
    if not len(candidates):
        return 0
    is_unmatched = categorical.find_level_indices(candidates) < 0
    return int((is_unmatched & (get_exact_keys(candidates) != "")).sum())


def _count_out_of_range(values: np.ndarray, numeric: Numeric) -> int:
    return int((np.isfinite(values) & flag_out_of_range(values, numeric)).sum())
