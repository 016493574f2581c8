"""Reader and writer for JSON Lines."""

import json
import math
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import pandas as pd

from textrisk_tf.data.chunk import Chunk
from textrisk_tf.data.formats.decimal_marks import check_decimal_round_trip
from textrisk_tf.data.formats.source import Source
from textrisk_tf.data.formats.values import format_value, iter_python_rows, require_unique_columns
from textrisk_tf.errors import InputError


def read_chunks(source: Source) -> Iterator[Chunk]:
    """Yield the chunks of a JSON Lines file, with a column for each key of any record."""
    # A record may omit its empty fields, so a first pass collects the column names.
    column_names = list(dict.fromkeys(chain.from_iterable(_iter_records(source))))
    for records in source.batch_rows(_iter_records(source)):
        yield Chunk(pd.DataFrame(records, columns=column_names, dtype=object))


def _iter_records(source: Source) -> Iterator[dict[str, Any]]:
    decode = json.JSONDecoder().decode
    with source.open_text() as file:
        for line_number, line in enumerate(file, 1):
            if line.isspace():
                continue
            try:
                record = decode(line)
            except (ValueError, RecursionError):
                record = None
            if not isinstance(record, dict):
                raise InputError(
                    f"Line {line_number} of '{source.name}' is not a JSON object. JSON Lines has one on each line."
                )
            yield record


def write_chunks(first_chunk: Chunk, chunks: Iterable[Chunk], path: Path) -> None:
    """Write `chunks` as one JSON object per row, with the column names of `first_chunk` as keys."""
    require_unique_columns(first_chunk.frame, path)
    column_names = [str(name) for name in first_chunk.frame.columns]
    encode = json.JSONEncoder(ensure_ascii=False, default=format_value).encode
    with path.open("w", encoding="utf-8", errors="backslashreplace") as file:
        for row in iter_python_rows(check_decimal_round_trip(chunks, ".", path)):
            record = dict(zip(column_names, map(_replace_non_finite, row), strict=True))
            file.write(encode(record) + "\n")


def _replace_non_finite(value: Any) -> Any:
    """Return None for NaN and a string for infinity, since JSON has neither."""
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return value
