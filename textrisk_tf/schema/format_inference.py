"""The base class of the column parsers, which infers one format for all values of a column.

Some values have two interpretations, such as 1,143 and 01/02/2024. In order of precedence, the convention comes from a
stated option, the column's unambiguous values, the format stored with the model, and the file's format.
"""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from textrisk_tf.errors import raise_for_invalid_rows
from textrisk_tf.schema.digits import normalize_digits
from textrisk_tf.schema.parse_options import DEFAULT_OPTIONS, ParseOptions
from textrisk_tf.schema.string_conversion import to_objects, to_strings

MISSING_MARKERS = ["", "na", "n/a", "n.a.", "#n/a", "nan", "nat", "null", "none", "-", "?", "."]
INVALID_VALUE_HINT = "Correct or empty those cells."
# A majority below this share of the ambiguous rows may consist of typing errors.
_MIN_MAJORITY_SHARE = 0.05

# A mask of the invalid unique values, the constraint that they violate, and a hint on how to fix them.
type Violation = tuple[np.ndarray, str, str]


@dataclass(frozen=True)
class ColumnFormat:
    """The inferred format of a column.

    Args:
        convention: The decimal mark or the date order, or None if it is undetermined.
        votes: The row counts from `ColumnParser.count_votes`.
    """

    convention: str | None
    votes: Counter[str] = field(default_factory=Counter)


class ColumnParser:
    """Parses the unique values of one column under each of two conventions.

    Args:
        values: The column.
        options: The parsing options of the table that it comes from.

    Attributes:
        inverse_indices: Each row's index among the unique values, `[rows]`.
        is_missing: A mask of the missing values, `[unique values]`.
        parsed_values: By convention, float64 `[unique values]`, with NaN for a value that it cannot parse.
    """

    conventions: ClassVar[tuple[str, str]]
    # The texts of the error messages.
    type_constraint: ClassVar[str]
    ambiguity_constraint: ClassVar[str]
    option_hint: ClassVar[str]

    def __init__(self, values: pd.Series, options: ParseOptions = DEFAULT_OPTIONS) -> None:
        self.options = options
        typed_values = self.convert_typed_values(values)
        if typed_values is not None:
            self.inverse_indices = np.arange(len(typed_values))
            self.is_missing = np.isnan(typed_values)
            self.parsed_values = dict.fromkeys(self.conventions, typed_values)
            return
        self.inverse_indices, self.unique_values = pd.factorize(to_objects(values, options.row_offset))
        strings = _normalize_values(self.unique_values)
        self.is_missing = to_numpy(pc.is_in(strings, pa.array(MISSING_MARKERS)))
        self.parsed_values = self.parse_strings(strings)

    def convert_typed_values(self, values: pd.Series) -> np.ndarray | None:
        """Return `values` as float64 if their dtype needs no parsing, and otherwise None."""
        raise NotImplementedError

    def parse_strings(self, strings: pa.Array) -> dict[str, np.ndarray]:
        """Return the values of the normalized, lowercase `strings` under each convention."""
        raise NotImplementedError

    def describe_convention(self, convention: str) -> str:
        """Return a phrase for error messages, such as "with a decimal comma"."""
        raise NotImplementedError

    @property
    def stated_convention(self) -> str | None:
        """The convention that the user stated in the options, if any."""
        raise NotImplementedError

    def get_fallback_convention(self, stored_convention: str | None, is_scoring: bool) -> str | None:
        """Return the convention to use if neither the options nor the values determine one."""
        return stored_convention

    @property
    def is_parsable(self) -> np.ndarray:
        """A mask of the unique values that at least one convention can parse."""
        return ~np.isnan(np.fmax(*self.parsed_values.values()))

    @property
    def is_ambiguous(self) -> np.ndarray:
        """A mask of the unique values that the two conventions parse differently."""
        first_values, second_values = self.parsed_values.values()
        return (first_values != second_values) & ~np.isnan(first_values) & ~np.isnan(second_values)

    @property
    def parsable_share(self) -> float:
        """The share of the non-missing rows that can be parsed."""
        return self.count_rows(self.is_parsable) / max(self.count_rows(~self.is_missing), 1)

    def count_rows(self, unique_mask: np.ndarray) -> int:
        """Return the number of rows whose value is selected by `unique_mask`."""
        return int(np.count_nonzero(unique_mask[self.inverse_indices]))

    def count_votes(self) -> Counter[str]:
        """Count the rows that only one convention can parse, and the ambiguous rows. Counts add up over chunks."""
        first, second = self.conventions
        first_fails = np.isnan(self.parsed_values[first])
        second_fails = np.isnan(self.parsed_values[second])
        masks = {
            first: second_fails & ~first_fails,
            second: first_fails & ~second_fails,
            "ambiguous": self.is_ambiguous,
        }
        return Counter({name: self.count_rows(mask) for name, mask in masks.items()})

    def infer_format(self, name: str, stored_convention: str | None = None, is_scoring: bool = False) -> ColumnFormat:
        """Infer the format of the column `name`, from the whole table's votes if the options have them."""
        votes = self.options.votes.get(name) or self.count_votes()
        if self.stated_convention:
            return ColumnFormat(self.stated_convention, votes)
        minority, majority = sorted(self.conventions, key=lambda convention: votes[convention])
        margin = votes[majority] - votes[minority]
        ambiguous_count = votes["ambiguous"]
        if margin and margin >= _MIN_MAJORITY_SHARE * ambiguous_count and (margin > 1 or ambiguous_count <= 2):
            return ColumnFormat(majority, votes)
        if ambiguous_count or votes[minority]:
            fallback = self.get_fallback_convention(stored_convention, is_scoring)
            return ColumnFormat(fallback or (None if ambiguous_count else majority), votes)
        return ColumnFormat(stored_convention, votes)

    def find_violations(self, column_format: ColumnFormat) -> list[Violation]:
        """Return the masks of the unique values that conflict with `column_format`, each with its error texts."""
        convention = column_format.convention
        if convention is None:
            return [(self.is_ambiguous, self.ambiguity_constraint, self.option_hint)]
        conflict_mask = np.isnan(self.parsed_values[convention]) & self.is_parsable
        constraint = f"must be written one way throughout, here {self.describe_convention(convention)}"
        hint = f"Correct those cells, unless their format is the correct one. {self.option_hint}"
        return [(conflict_mask, constraint, hint)]

    def parse(self, name: str, column_format: ColumnFormat, hint: str = INVALID_VALUE_HINT) -> np.ndarray:
        """Return the column as float64 `[rows]`, with NaN for missing values.

        Args:
            name: The column's name, for error messages.
            column_format: The result of `infer_format`.
            hint: How to fix values that no convention can parse.

        Raises:
            InputError: If a value is invalid. With `options.lenient`, it is parsed as infinity instead.
        """
        values = self.parsed_values[column_format.convention or self.conventions[0]]
        violations = [(~self.is_parsable & ~self.is_missing, self.type_constraint, hint)]
        violations += self.find_violations(column_format)
        for invalid_mask, constraint, violation_hint in violations:
            if not self.options.lenient:
                row_mask = invalid_mask[self.inverse_indices]
                raise_for_invalid_rows(row_mask, name, constraint, violation_hint, self.options.row_offset)
            values = np.where(invalid_mask, np.inf, values)
        return values[self.inverse_indices]


def _normalize_values(values: np.ndarray) -> pa.Array:
    """Return `values` as trimmed, lowercase NFKC strings with ASCII digits."""
    strings = to_strings(pd.Series(values, dtype=object))
    array = pa.array(map(normalize_digits, strings), pa.string())
    return pc.utf8_trim_whitespace(pc.utf8_lower(pc.utf8_normalize(array, "NFKC")))


def to_numpy(array: Any) -> np.ndarray:
    """Convert an Arrow array to NumPy, copying it if necessary."""
    return array.to_numpy(zero_copy_only=False)


def match_pattern(strings: pa.Array, pattern: str) -> np.ndarray:
    """Return a mask of the `strings` that the RE2 `pattern` matches in full."""
    return to_numpy(pc.match_substring_regex(strings, f"^(?:{pattern})$"))
