"""Header detection in the first rows of a file, and conversion of the rows below it to frames."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import pandas as pd

from textrisk_tf.data.formats.header_groups import is_two_row_header, is_units_row, merge_header_rows
from textrisk_tf.data.formats.source import Source
from textrisk_tf.errors import InputError, format_count

HEADER_SEARCH_ROWS = 50


def get_trimmed_length(row: Sequence[Any]) -> int:
    """Return the length of `row` without its trailing empty fields."""
    return next((length for length in range(len(row), 0, -1) if str(row[length - 1]).strip()), 0)


def _find_header_index(leading_rows: Sequence[Sequence[Any]], source: Source) -> int | None:
    """Prefer the row with the most expected columns, then the first of at least the modal length."""
    lengths = [get_trimmed_length(row) for row in leading_rows]
    length_counts = Counter(filter(None, lengths))
    if not length_counts:
        return None
    modal_length = max(length_counts, key=lambda length: (length_counts[length], length))
    match_counts = [source.count_expected_columns(row) for row in leading_rows]
    best_index = max(
        range(len(lengths)), key=lambda index: (match_counts[index], lengths[index] >= modal_length, -index)
    )
    # A header that lacks its last name must be rejected later, not skipped as a title along with the first data row.
    follows_short_header = best_index > 0 and lengths[best_index - 1] == modal_length - 1 > 1
    return best_index - 1 if follows_short_header and not match_counts[best_index] else best_index


def find_header_row(leading_rows: Sequence[Sequence[Any]], source: Source) -> tuple[int, list[Any]] | None:
    """Return the index of the header's last row and the column names, or None if all rows are empty."""
    index = _find_header_index(leading_rows, source)
    if index is None:
        return None
    if index + 2 < len(leading_rows) and is_units_row(leading_rows[index + 1], leading_rows[index + 2]):
        return index + 1, list(leading_rows[index])
    for lower_index in (index + 1, index):
        if not 0 < lower_index < len(leading_rows) - 1:
            continue
        upper_row, lower_row, data_row = leading_rows[lower_index - 1 : lower_index + 2]
        names = merge_header_rows(upper_row, lower_row)
        gain = source.count_expected_columns(names) - source.count_expected_columns(leading_rows[index])
        if gain > 0 or is_two_row_header(upper_row, lower_row, data_row):
            return lower_index, names
    return index, list(leading_rows[index])


def build_frames(
    header: Sequence[Any], numbered_rows: Iterable[tuple[int, list[Any]]], source: Source
) -> Iterator[pd.DataFrame]:
    """Yield frames of at most `source.chunk_rows` rows from (line number, row) pairs, skipping empty rows."""
    column_names = [str(name).strip() for name in header[: get_trimmed_length(header)]]
    data_rows = _iter_data_rows(numbered_rows, len(column_names), source.name)
    for row_batch in source.batch_rows(data_rows):
        yield pd.DataFrame(row_batch, columns=column_names, dtype=object)


def _iter_data_rows(
    numbered_rows: Iterable[tuple[int, list[Any]]], column_count: int, file_name: str
) -> Iterator[list[Any]]:
    for line_number, row in numbered_rows:
        if len(row) == column_count and str(row[0]).strip():
            yield row
            continue
        trimmed_length = get_trimmed_length(row)
        # In a table of one column, a quoted empty string is a data row.
        if not trimmed_length and not (column_count == 1 and row == [""]):
            continue
        if not trimmed_length <= column_count <= len(row):
            field_count = trimmed_length if trimmed_length > column_count else len(row)
            raise InputError(
                f"Line {line_number} of '{file_name}' has {format_count(field_count, 'field')} but the header has "
                f"{column_count}. Every column needs a name, and in a text file a field that contains the separator or "
                "a line break must be in quotation marks. In R, write the table with row.names = FALSE."
            )
        yield row[:column_count]
