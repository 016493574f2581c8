"""Checks that a string such as "1.200" keeps its numeric value when a table is written in another format."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from textrisk_tf.data.chunk import Chunk
from textrisk_tf.errors import InputError
from textrisk_tf.schema.number_parser import detect_decimal_marks


def collect_decimal_marks(frame: pd.DataFrame) -> set[str]:
    """Return the decimal marks of the unambiguous numeric strings in all columns of `frame`."""
    return {mark for _, column in frame.items() for mark in detect_decimal_marks(column).marks}


class AmbiguityTracker:
    """Finds the columns that have a value such as "1.200" and, in no chunk, a value that determines its mark."""

    def __init__(self) -> None:
        self._ambiguous_names: dict[int, Any] = {}
        self._resolved_indices: set[int] = set()

    def update(self, frame: pd.DataFrame) -> None:
        """Add the values of one chunk."""
        for index, (name, column) in enumerate(frame.items()):
            if index in self._resolved_indices:
                continue
            evidence = detect_decimal_marks(column)
            if evidence.marks:
                self._resolved_indices.add(index)
            elif evidence.has_ambiguous:
                self._ambiguous_names[index] = name

    @property
    def ambiguous_columns(self) -> list[Any]:
        """The names of the columns that are still ambiguous."""
        return [name for index, name in self._ambiguous_names.items() if index not in self._resolved_indices]


def check_decimal_round_trip(chunks: Iterable[Chunk], implied_mark: str | None, path: Path) -> Iterator[pd.DataFrame]:
    """Yield each chunk's frame, then raise `InputError` if reading the output back would change a value.

    Args:
        chunks: The chunks that are being written.
        implied_mark: The decimal mark that a reader will assume for the output, or None if it will assume none.
        path: The output file, for the error message.
    """
    tracker = AmbiguityTracker()
    for chunk in chunks:
        if implied_mark not in (None, chunk.options.effective_decimal):
            tracker.update(chunk.frame)
        yield chunk.frame
    if tracker.ambiguous_columns:
        mark_name = "point" if implied_mark == "." else "comma"
        raise InputError(
            f"Column '{tracker.ambiguous_columns[0]}' has numbers whose point or comma could mark decimals or "
            f"thousands, and '{path.name}' would be read back with a decimal {mark_name}. If that is correct, set "
            f"--decimal {mark_name}. Otherwise write a .tsv, .xlsx or .parquet file."
        )
