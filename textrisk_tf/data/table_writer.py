"""Writing a table atomically, in the format that its file extension specifies."""

from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import pandas as pd

from textrisk_tf.atomic_io import PathLike, write_atomically
from textrisk_tf.data.chunk import Chunk
from textrisk_tf.data.formats import delimited, json_lines, parquet, workbook
from textrisk_tf.errors import InputError
from textrisk_tf.schema.frames import as_frame, has_column_names

# A writer takes the first chunk, all chunks including the first, and the output path.
_WRITERS = {
    ".csv": delimited.write_chunks,
    ".tsv": delimited.write_chunks,
    ".xlsx": workbook.write_chunks,
    ".parquet": parquet.write_chunks,
    ".jsonl": json_lines.write_chunks,
}


def require_output_format(path: PathLike) -> None:
    """Raise `InputError` unless the extension of `path` is that of a writable format."""
    if Path(path).suffix.lower() not in _WRITERS:
        raise InputError(f"Cannot infer the output format of '{path}'. End its name in one of {', '.join(_WRITERS)}.")


def write_table(table: pd.DataFrame | Iterable[pd.DataFrame], path: PathLike) -> None:
    """Write a table as CSV, TSV, Excel, Parquet or JSON Lines. A failed write leaves any existing file unchanged.

    A frame from `read_table` keeps its file's decimal mark, so that the output reads back with the same amounts.

    Args:
        table: A frame, or an iterable of its consecutive chunks.
        path: The file to write. Its extension determines the format.
    """
    require_output_format(path)
    write_chunks = _WRITERS[Path(path).suffix.lower()]
    chunks = _iter_aligned_chunks([table] if has_column_names(table) else table)
    first_chunk = next(chunks, None)
    if first_chunk is None:
        raise InputError(f"There is nothing to write to '{path}': table is an empty iterable.")
    with write_atomically(path) as temporary_path:
        write_chunks(first_chunk, chain([first_chunk], chunks), temporary_path)


def _iter_aligned_chunks(frames: Iterable[Any]) -> Iterator[Chunk]:
    """Yield each frame as a chunk. All must have the same columns, since the writers pair those by position."""
    for chunk_number, frame in enumerate(map(as_frame, frames), 1):
        if chunk_number == 1:
            column_names = list(frame.columns)
        elif list(frame.columns) != column_names:
            raise InputError(
                f"The columns of chunk {chunk_number:,} differ from those of the first. Give each chunk of table the "
                "same columns in the same order."
            )
        yield Chunk.from_frame(frame)
