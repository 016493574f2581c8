"""Conversion of a frame's values to built-in Python types and to strings, for the readers and writers."""

import json
import re
from collections.abc import Iterable, Iterator
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from textrisk_tf.errors import InputError

_THREE_DECIMALS = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")


def to_python_values(column: pd.Series) -> list[Any]:
    """Return the values of `column` as built-in Python objects, with None for missing values."""
    if column.dtype.kind == "f" and column.dtype.itemsize < 8:
        # Convert through the shortest decimal representation, so that 0.1 does not become 0.10000000149.
        column = pd.Series(column.to_numpy("float32", na_value=np.nan).astype(str).astype(float))
    if isinstance(column.dtype, pd.ArrowDtype):
        return pa.array(column).to_pylist()
    values = column.astype(object).to_numpy(object, na_value=None).tolist()
    return [value.tolist() if isinstance(value, np.ndarray | np.number | np.bool_) else value for value in values]


def iter_python_rows(frames: Iterable[pd.DataFrame]) -> Iterator[tuple[Any, ...]]:
    """Yield each row of `frames` as a tuple of built-in Python objects."""
    for frame in frames:
        yield from zip(*(to_python_values(column) for _, column in frame.items()), strict=True)


def convert_whole_float(value: Any) -> Any:
    """Return a whole float as an int, for formats that store identifiers and counts as floats."""
    return int(value) if type(value) is float and value.is_integer() and abs(value) <= 2**53 else value


def format_value(value: Any, decimal_mark: str = ".") -> str:
    """Return `value` as a string that UTF-8 can encode. Lists and dicts become JSON."""
    if isinstance(value, float | Decimal):
        digits = format(value, "f") if isinstance(value, Decimal) else str(value)
        if _THREE_DECIMALS.fullmatch(digits):
            # With a fourth decimal, the mark in 1.125 cannot be parsed as a thousands separator.
            digits += "0"
        return digits.replace(".", decimal_mark)
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    text = json.dumps(value, ensure_ascii=False, default=format_value) if isinstance(value, list | dict) else str(value)
    # JSON strings can contain lone surrogates, which UTF-8 cannot encode.
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def require_unique_columns(frame: pd.DataFrame, path: Path) -> None:
    """Raise `InputError` if `frame` has duplicate column names, which the format of `path` does not allow."""
    if frame.columns.has_duplicates:
        name = frame.columns[frame.columns.duplicated()][0]
        raise InputError(f"'{path.name}' cannot hold two columns called '{name}'. Rename one, or write a .csv file.")
