"""The result of `rating_tables`, and its workbook."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path

import pandas as pd

from textrisk_tf.atomic_io import PathLike, write_atomically
from textrisk_tf.data.formats.workbook import write_sheets
from textrisk_tf.errors import InputError

_BASE_NAME = "base"
# Excel reserves "History".
_RESERVED_SHEET_NAMES = ("rules", "contents", _BASE_NAME, "history")
# Excel allows 31 UTF-16 code units, which leaves room for a numeric suffix.
_MAX_SHEET_STEM_LENGTH = 25
_INVALID_SHEET_CHARACTER = re.compile(r"[\[\]:*?/\\'\x00-\x1f\ud800-\udfff\ufffe-\U0010ffff]")


class RatingTables(dict[str, pd.DataFrame]):
    """A dict of frames: "base", and one under the name of each covariate and text. A column "base" is "base (2)".

    Args:
        base: The base rate and the link of each target.
        tables: The table of each input column, by its name.
        contents: The name and type of each of those columns. It becomes an attribute, with each table's `sheet` added.
        rules: The numbered steps that combine the tables into a prediction. It becomes an attribute.
    """

    def __init__(
        self, base: pd.DataFrame, tables: Mapping[str, pd.DataFrame], contents: pd.DataFrame, rules: pd.DataFrame
    ) -> None:
        super().__init__({_BASE_NAME: base})
        for name, table in tables.items():
            self[_make_unique(name, tables) if name == _BASE_NAME else name] = table
        sheet_names = list(_RESERVED_SHEET_NAMES)
        for name in tables:
            stem = _INVALID_SHEET_CHARACTER.sub("_", name)[:_MAX_SHEET_STEM_LENGTH].strip()
            sheet_names.append(_make_unique(stem or "column", sheet_names))
        self.contents = contents.copy()
        self.contents.insert(0, "sheet", sheet_names[len(_RESERVED_SHEET_NAMES) :])
        self.rules = rules

    def save(self, path: PathLike) -> None:
        """Write a workbook with the sheets "rules", "contents" and "base", and one for each covariate and text.

        Args:
            path: The file's name, which must end in `.xlsx`.
        """
        validate_workbook_path(path)
        sheets = {"rules": self.rules, "contents": self.contents}
        sheets |= dict(zip([_BASE_NAME, *self.contents["sheet"]], self.values(), strict=True))
        with write_atomically(path) as temporary_path:
            write_sheets(sheets, temporary_path)


def validate_workbook_path(path: PathLike) -> None:
    """Raise `InputError` unless `path` ends in .xlsx."""
    if Path(path).suffix.lower() != ".xlsx":
        raise InputError(f"Rating tables are written as an Excel workbook. End the name '{path}' in .xlsx.")


def _make_unique(stem: str, used_names: Iterable[str]) -> str:
    """Return `stem`, with a numeric suffix if it equals one of `used_names` in any letter case."""
    used_keys = {name.casefold() for name in used_names}
    candidates = [stem, *(f"{stem} ({number})" for number in range(2, len(used_keys) + 2))]
    return next(name for name in candidates if name.casefold() not in used_keys)
