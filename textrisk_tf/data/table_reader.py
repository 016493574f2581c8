"""Reading a table in the format that its file extension specifies."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from textrisk_tf.atomic_io import PathLike
from textrisk_tf.data.chunk import Chunk
from textrisk_tf.data.formats import delimited, json_lines, parquet, statistical, workbook
from textrisk_tf.data.formats.compression import decompress_table
from textrisk_tf.data.formats.source import ReadOptions, Source
from textrisk_tf.data.formats.totals import raise_for_total_row
from textrisk_tf.errors import InputError
from textrisk_tf.schema.frames import as_frame

CHUNK_ROWS = 20_000
_READERS = {
    **dict.fromkeys([".csv", ".tsv"], delimited.read_chunks),
    **dict.fromkeys([".parquet", ".pq"], parquet.read_chunks),
    **dict.fromkeys([".jsonl", ".ndjson", ".json"], json_lines.read_chunks),
    **dict.fromkeys([".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"], workbook.read_chunks),
    **dict.fromkeys(statistical.READERS, statistical.read_chunks),
}


def read_table(path: PathLike, wanted: Sequence[str] = (), options: ReadOptions | None = None) -> pd.DataFrame:
    """Read a whole table from a CSV, TSV, Excel, OpenDocument, Parquet, JSON Lines, SAS, SPSS or Stata file.

    Args:
        path: The file, or a directory of Parquet files. Its extension determines the format.
        wanted: The expected column names, which help to locate the header below a title.
        options: Overrides for what is otherwise detected from the file.

    Returns:
        A frame. The fields of a text file remain strings, which preserves "007" and "NA". A model parses each column
        according to its role.
    """
    chunks = list(_iter_file_chunks(Path(path), wanted, options or ReadOptions()))
    frame = pd.concat([chunk.frame for chunk in chunks], ignore_index=True)
    return replace(chunks[0], frame=frame).to_frame()


def iter_table(
    path: PathLike, wanted: Sequence[str] = (), options: ReadOptions | None = None
) -> Iterator[pd.DataFrame]:
    """Read a table in chunks, so that it need not fit in memory.

    Args:
        path: The file, or a directory of Parquet files. Its extension determines the format.
        wanted: The expected column names, which help to locate the header below a title.
        options: Overrides for what is otherwise detected from the file.

    Returns:
        An iterator of frames like that of `read_table`. Each one's `attrs` has `rows_before`, and `decimal` and `dates`
        if they were specified. `usual_decimal` is the mark that the file format implies for a value such as "1.200", or
        None if it could be either. Files of one column and JSON Lines have no `usual_decimal`.
    """
    for chunk in _iter_file_chunks(Path(path), wanted, options or ReadOptions()):
        yield chunk.to_frame()


def iter_chunks(
    table: Any, expected_columns: Sequence[str] = (), options: ReadOptions | None = None
) -> Iterator[Chunk]:
    """Yield the chunks of a file or an in-memory table. A list of texts becomes the first of `expected_columns`."""
    options = options or ReadOptions()
    if isinstance(table, str | os.PathLike):
        yield from _iter_file_chunks(Path(table), expected_columns, options)
        return
    frame = as_frame(table, next(iter(expected_columns), None))
    if not len(frame):
        raise InputError("The table has no rows.")
    for row_offset in range(0, len(frame), CHUNK_ROWS):
        chunk = Chunk.from_frame(frame.iloc[row_offset : row_offset + CHUNK_ROWS])
        yield _apply_options(chunk, options, row_offset)


def iter_frames(
    table: Any, expected_columns: Sequence[str] = (), options: ReadOptions | None = None
) -> Iterator[pd.DataFrame]:
    """Yield frames like those of `iter_table`, from a file or an in-memory table."""
    for chunk in iter_chunks(table, expected_columns, options):
        yield chunk.to_frame()


def _iter_file_chunks(path: Path, expected_columns: Sequence[str], options: ReadOptions) -> Iterator[Chunk]:
    if not path.exists():
        raise InputError(f"There is no file '{path}'.")
    if not (path.is_file() or path.is_dir()):
        raise InputError(f"'{path}' is a pipe or a device, which cannot be read twice. Save the table as a file.")
    with decompress_table(path, _READERS) as table_path:
        suffix = ".parquet" if table_path.is_dir() else table_path.suffix.lower()
        read_chunks = _READERS.get(suffix, delimited.read_chunks)
        source = Source(table_path, str(path), expected_columns, options, CHUNK_ROWS)
        row_count = 0
        for chunk in read_chunks(source):
            if len(chunk.frame):
                last_row = chunk.frame.iloc[-1:].copy()
                yield _apply_options(chunk, options, row_count)
                row_count += len(chunk.frame)
        if not row_count:
            raise InputError(f"'{path}' has no rows of data.")
        raise_for_total_row(last_row, lambda: read_chunks(source), source.name)


def _apply_options(chunk: Chunk, options: ReadOptions, row_offset: int) -> Chunk:
    parse_options = replace(chunk.options, row_offset=row_offset, **options.conventions)
    return replace(chunk, options=parse_options)
