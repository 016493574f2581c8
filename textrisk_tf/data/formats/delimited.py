"""Reader and writer for CSV and TSV."""

import csv
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from textrisk_tf.data.chunk import Chunk
from textrisk_tf.data.formats.decimal_marks import AmbiguityTracker, check_decimal_round_trip, collect_decimal_marks
from textrisk_tf.data.formats.dialect import detect_dialect, make_quoting_error
from textrisk_tf.data.formats.formula_escaping import escape_formula, unescape_formulas
from textrisk_tf.data.formats.header import build_frames
from textrisk_tf.data.formats.source import Source
from textrisk_tf.data.formats.values import format_value, to_python_values
from textrisk_tf.schema.parse_options import DEFAULT_OPTIONS

_DECIMAL_SAMPLE_ROWS = 2000
# The decimal mark that the reader will infer, by the separator and decimal mark that a file is written with.
_IMPLIED_MARKS = {(",", "."): ".", (";", ","): ","}


def read_chunks(source: Source) -> Iterator[Chunk]:
    """Yield the chunks of a delimited file, with all values as strings."""
    dialect = detect_dialect(source)
    if dialect is None:
        return
    header = unescape_formulas(list(dialect.header))
    chunk = None
    with source.open_text() as file:
        reader = dialect.create_reader(islice(file, dialect.header_line, None))
        numbered_rows = ((dialect.header_line + reader.line_num, unescape_formulas(row)) for row in reader)
        try:
            for frame in build_frames(header, numbered_rows, source):
                if chunk is None:
                    chunk = _make_first_chunk(frame, dialect.separator, source.encoding)
                yield replace(chunk, frame=frame)
        except csv.Error as error:
            raise make_quoting_error(source, f"at or before line {dialect.header_line + reader.line_num}") from error


def _make_first_chunk(frame: pd.DataFrame, separator: str, encoding: str) -> Chunk:
    """Infer from the first rows the options that apply to the whole file."""
    if len(frame.columns) == 1:
        return Chunk(frame, encoding=encoding)
    usual_decimal = None
    if separator == ",":
        usual_decimal = "."
    elif separator == ";" and collect_decimal_marks(frame.head(_DECIMAL_SAMPLE_ROWS)) == {","}:
        usual_decimal = ","
    return Chunk(frame, DEFAULT_OPTIONS.with_usual_decimal(usual_decimal), encoding, separator)


def write_chunks(first_chunk: Chunk, chunks: Iterable[Chunk], path: Path) -> None:
    """Write `chunks` as a delimited file, with the separator and decimal mark chosen from `first_chunk`."""
    column_names = first_chunk.frame.columns
    separator, decimal_mark = _choose_separator_and_decimal(first_chunk, path)
    implied_mark = _IMPLIED_MARKS.get((separator, decimal_mark)) if len(column_names) > 1 else "."
    # Input that was not UTF-8 came from Excel, which needs the byte-order mark to read UTF-8.
    encoding = "utf-8" if first_chunk.encoding in (None, "utf-8") else "utf-8-sig"
    with path.open("w", encoding=encoding, errors="backslashreplace", newline="") as file:
        writer = csv.writer(file, delimiter=separator)
        writer.writerow(escape_formula(str(name)) for name in column_names)
        for frame in check_decimal_round_trip(chunks, implied_mark, path):
            columns = (_format_column(column, separator, decimal_mark) for _, column in frame.items())
            writer.writerows(zip(*columns, strict=True))


def _choose_separator_and_decimal(first_chunk: Chunk, path: Path) -> tuple[str, str]:
    """Follow the source, provided that an ambiguous value either keeps its meaning or remains ambiguous."""
    source_mark = first_chunk.options.effective_decimal
    had_semicolons = first_chunk.separator == ";"
    if path.suffix.lower() == ".tsv":
        return "\t", source_mark or "."
    if source_mark:
        return ";" if source_mark == "," or had_semicolons else ",", source_mark
    tracker = AmbiguityTracker()
    tracker.update(first_chunk.frame)
    if tracker.ambiguous_columns:
        return ";", "."
    if had_semicolons:
        return ";", "." if "." in collect_decimal_marks(first_chunk.frame) else ","
    return ",", "."


def _format_column(column: pd.Series, separator: str, decimal_mark: str) -> list[Any]:
    values = to_python_values(column)
    if separator == "," and set(map(type, values)) <= {int, float, type(None)}:
        return values
    return [escape_formula(value) if isinstance(value, str) else _format_field(value, decimal_mark) for value in values]


def _format_field(value: Any, decimal_mark: str) -> str | None:
    if value is None:
        return None
    text = format_value(value, decimal_mark)
    return escape_formula(text) if isinstance(value, bytes) else text
