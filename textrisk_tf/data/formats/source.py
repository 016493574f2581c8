"""The input of a format reader: a file and the options for reading it."""

import io
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

import chardet

from textrisk_tf.errors import DataWarning, InputError
from textrisk_tf.schema.frames import normalize_header

_DETECTION_BYTES = 2**24
# Unicode and the Windows code pages. With every candidate, chardet mistakes short Western tables for DOS code pages.
_ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-32"),
    *("cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1257", "cp932"),
)


@dataclass(frozen=True)
class ReadOptions:
    """Overrides for what is otherwise detected from a file.

    Args:
        decimal: The decimal mark, "." or ",".
        dates: Whether the day or the month comes first: "dmy" or "mdy".
        sheet: The name of a workbook's sheet.
        encoding: A text file's encoding, such as "windows-1250".
    """

    decimal: str | None = None
    dates: str | None = None
    sheet: str | None = None
    encoding: str | None = None

    @property
    def conventions(self) -> dict[str, Any]:
        """Those of `decimal` and `dates` that are set, by name."""
        return {key: value for key, value in (("decimal", self.decimal), ("dates", self.dates)) if value}


@dataclass(frozen=True)
class Source:
    """A file to read.

    Args:
        path: The file, or its temporary copy if it was decompressed.
        name: The path that the user passed, for messages.
        expected_columns: Column names that help to locate the header, the separator and the sheet.
        options: The user's overrides.
        chunk_rows: The maximum number of rows in a chunk.
    """

    path: Path
    name: str
    expected_columns: Sequence[str]
    options: ReadOptions
    chunk_rows: int

    def count_expected_columns(self, row: Iterable[Any]) -> int:
        """Return how many of `expected_columns` occur in `row`."""
        if not self.expected_columns:
            return 0
        return len(set(map(normalize_header, self.expected_columns)).intersection(map(normalize_header, row)))

    def batch_rows[Row](self, row_iterator: Iterator[Row]) -> Iterator[list[Row]]:
        """Yield lists of at most `chunk_rows` rows."""
        while row_batch := list(islice(row_iterator, self.chunk_rows)):
            yield row_batch

    @cached_property
    def encoding(self) -> str:
        """The encoding in `options`, or else the detected one."""
        if self.options.encoding:
            return self.options.encoding
        with self.path.open("rb") as file:
            # The extra byte tells chardet that the last character may be incomplete.
            content = file.read(_DETECTION_BYTES + 1)
        encoding = chardet.detect(content, max_bytes=_DETECTION_BYTES, include_encodings=_ENCODINGS)["encoding"]
        if encoding is None or encoding.lower() in ("ascii", "utf-8", "utf-8-sig"):
            return "utf-8"
        warnings.warn(
            f"'{self.name}' is not UTF-8 and is read as {encoding}. If that is wrong, set --encoding.",
            DataWarning,
            stacklevel=1,
        )
        return encoding

    @contextmanager
    def open_text(self) -> Iterator[TextIO]:
        """Open the file as text, positioned after any byte-order mark."""
        with self.path.open("rb") as binary_file:
            try:
                file = io.TextIOWrapper(binary_file, self.encoding, newline="")
            except LookupError as error:
                raise InputError(
                    f"There is no encoding '{self.encoding}'. Give --encoding a name such as utf-8 or windows-1250."
                ) from error
            try:
                if file.read(1) != "\ufeff":
                    file.seek(0)
                yield file
            except UnicodeError as error:
                raise self.make_encoding_error() from error

    def make_encoding_error(self) -> InputError:
        """Return the error for a file that cannot be decoded."""
        return InputError(
            f"'{self.name}' is not {self.encoding} text throughout: it mixes encodings, has another, or is not a "
            "text file. Save it as UTF-8, or name its encoding with --encoding."
        )

    def make_corruption_error(self) -> InputError:
        """Return the error for a file that its format's library cannot parse."""
        return InputError(f"'{self.name}' is damaged, has a password, or is not in the format of its extension.")
