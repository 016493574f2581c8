"""Reader for Excel and OpenDocument workbooks, and writer for .xlsx."""

import math
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import chain, islice
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError

import pandas as pd
import xlsxwriter
from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    CellError,
    MergedCellsNotSupported,
    SheetTypeEnum,
    SheetVisibleEnum,
)
from xlsxwriter.exceptions import FileCreateError
from xlsxwriter.utility import xl_rowcol_to_cell

from textrisk_tf.data.chunk import TYPED_FORMAT_OPTIONS, Chunk
from textrisk_tf.data.formats.compression import check_expansion_ratio
from textrisk_tf.data.formats.header import HEADER_SEARCH_ROWS, build_frames, find_header_row, get_trimmed_length
from textrisk_tf.data.formats.source import Source
from textrisk_tf.data.formats.values import convert_whole_float, format_value, iter_python_rows
from textrisk_tf.data.formats.workbook_xml import CellRange, find_ods_merged_ranges, find_uncalculated_cells
from textrisk_tf.errors import InputError, format_count
from textrisk_tf.schema.frames import normalize_header

MAX_ROWS = 1_048_576
_MAX_COLUMNS = 16_384
_MAX_CHARACTERS = 32_767
_MAX_DIGITS = 15
_COLUMN_WIDTH_RANGE = (14, 100)
# Excel treats 1900 as a leap year, so its earlier dates are off by one day.
_MIN_YEAR_AND_MONTH = (1900, 3)
_TIME_FORMATS = {date: "yyyy-mm-dd", datetime: "yyyy-mm-dd hh:mm:ss", time: "hh:mm:ss", timedelta: "[h]:mm:ss"}


def read_chunks(source: Source) -> Iterator[Chunk]:
    """Yield the chunks of the sheet that is named in the options, or else has the most expected columns."""
    sheets, hidden_names = _load_sheets(source)
    for sheet in _select_sheets(sheets, hidden_names, source):
        merged_ranges = _get_merged_ranges(sheet, source)
        leading_rows = list(islice(_fill_merged_cells(sheet, merged_ranges), HEADER_SEARCH_ROWS))
        header_row = find_header_row(leading_rows, source)
        if header_row is None:
            continue
        header_index, header = header_row
        _raise_for_uncalculated_formulas(sheet, header_index, source)
        numbered_rows = islice(enumerate(_fill_merged_cells(sheet, merged_ranges), 1), header_index + 1, None)
        for frame in build_frames(header, numbered_rows, source):
            yield Chunk(frame, TYPED_FORMAT_OPTIONS)


def _load_sheets(source: Source) -> tuple[list[CalamineSheet], set[str]]:
    """Return the non-empty sheets, and the names of the hidden sheets."""
    try:
        if zipfile.is_zipfile(source.path):
            with zipfile.ZipFile(source.path) as archive:
                decompressed_bytes = sum(member.file_size for member in archive.infolist())
            check_expansion_ratio(source.name, source.path.stat().st_size, decompressed_bytes)
        # Given a file object, Calamine detects the format from the content instead of the extension.
        with source.path.open("rb") as file, CalamineWorkbook.from_filelike(file) as workbook:
            names = [sheet.name for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
            hidden_names = {
                sheet.name for sheet in workbook.sheets_metadata if sheet.visible != SheetVisibleEnum.Visible
            }
            sheets = [_load_sheet(workbook, name) for name in names]
        return [sheet for sheet in sheets if sheet.start], hidden_names
    except (CalamineError, zipfile.BadZipFile, NotImplementedError, UnicodeError) as error:
        if "Cell limit" in str(error):
            raise InputError(
                f"A sheet of '{source.name}' spans too many cells to read. Delete any stray cells far from the table."
            ) from error
        raise source.make_corruption_error() from error


def _load_sheet(workbook: CalamineWorkbook, name: str) -> CalamineSheet:
    try:
        return workbook.get_sheet_by_name(name, load_merged_cells=True)
    except MergedCellsNotSupported:
        return workbook.get_sheet_by_name(name, load_merged_cells=False)


def _select_sheets(sheets: list[CalamineSheet], hidden_names: set[str], source: Source) -> list[CalamineSheet]:
    """Return a list of exactly one sheet, or an empty list if `sheets` is empty."""
    if source.options.sheet:
        selected_sheets = [
            sheet for sheet in sheets if normalize_header(sheet.name) == normalize_header(source.options.sheet)
        ]
    else:
        match_counts = [
            max(map(source.count_expected_columns, islice(_iter_rows(sheet), HEADER_SEARCH_ROWS)), default=0)
            for sheet in sheets
        ]
        selected_sheets = [
            sheet for sheet, count in zip(sheets, match_counts, strict=True) if count == max(match_counts)
        ]
        selected_sheets = [sheet for sheet in selected_sheets if sheet.name not in hidden_names]
    if sheets and len(selected_sheets) != 1:
        names = ", ".join(sheet.name + " (hidden)" * (sheet.name in hidden_names) for sheet in sheets)
        raise InputError(f"'{source.name}' has the sheets {names}. Choose one with --sheet.")
    return selected_sheets


@contextmanager
def _open_archive(source: Source) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(source.path) as archive:
            yield archive
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ParseError, KeyError, ValueError) as error:
        raise source.make_corruption_error() from error


def _get_merged_ranges(sheet: CalamineSheet, source: Source) -> list[CellRange]:
    try:
        return sheet.merged_cell_ranges
    except MergedCellsNotSupported:
        with _open_archive(source) as archive:
            return find_ods_merged_ranges(archive, sheet.name)


def _raise_for_uncalculated_formulas(sheet: CalamineSheet, header_index: int, source: Source) -> None:
    if not zipfile.is_zipfile(source.path):
        return
    with _open_archive(source) as archive:
        cell_indices = [index for index in find_uncalculated_cells(archive, sheet.name) if index[0] >= header_index]
    if cell_indices:
        raise InputError(
            f"Sheet '{sheet.name}' of '{source.name}' has {format_count(len(cell_indices), 'formula')} with no saved "
            f"result; the first is in cell {xl_rowcol_to_cell(*cell_indices[0])}. Open the workbook in a spreadsheet, "
            "recalculate it and save it."
        )


def _fill_merged_cells(sheet: CalamineSheet, merged_ranges: Sequence[CellRange]) -> Iterator[list[Any]]:
    """Yield the rows, with each merged value repeated down the first column of its range."""
    # Calamine's rows start at the sheet's first row, but at the first column that is in use.
    column_offset = sheet.start[1] if sheet.start else 0
    ranges_by_first_row = defaultdict(list)
    for (first_row, column_index), (last_row, _) in merged_ranges:
        if last_row > first_row and 0 <= column_index - column_offset < sheet.width:
            ranges_by_first_row[first_row].append((column_index - column_offset, last_row))
    merged_values: dict[int, tuple[int, Any]] = {}
    for row_index, row in enumerate(_iter_rows(sheet)):
        # A row with no unmerged value only adds height to the row above, so filling it would duplicate a claim.
        if merged_values and get_trimmed_length(row):
            for column_index, (last_row, value) in merged_values.items():
                if row_index <= last_row:
                    row[column_index] = value
        for column_index, last_row in ranges_by_first_row.get(row_index, ()):
            merged_values[column_index] = (last_row, row[column_index])
        yield row


def _iter_rows(sheet: CalamineSheet) -> Iterator[list[Any]]:
    for row in sheet.iter_rows(preserve_errors=True):
        # Calamine undoes Excel's escapes, but a workbook that passed through openpyxl has this one left as text.
        yield [cell.replace("_x000D_", "\r") if type(cell) is str else _convert_cell(cell) for cell in row]


def _convert_cell(cell: Any) -> Any:
    """Restore integers and datetimes: Calamine returns every number as a float, and midnight as a date."""
    if type(cell) is float:
        return convert_whole_float(cell)
    if type(cell) is date:
        return datetime.combine(cell, time())
    return cell.value if isinstance(cell, CellError) else cell


def write_chunks(first_chunk: Chunk, chunks: Iterable[Chunk], path: Path) -> None:
    """Write `chunks` as the only sheet of an .xlsx file, under the column names of `first_chunk`."""
    with _create_workbook(path) as workbook:
        _write_rows(workbook, workbook.add_worksheet(), first_chunk.frame.columns, (chunk.frame for chunk in chunks))


def write_sheets(frames: Mapping[str, pd.DataFrame], path: Path) -> None:
    """Write each frame as the sheet of that name, with a frozen header and columns that fit their text."""
    min_width, max_width = _COLUMN_WIDTH_RANGE
    with _create_workbook(path) as workbook:
        wrapped_format = workbook.add_format({"text_wrap": True})
        for name, frame in frames.items():
            sheet = workbook.add_worksheet(name)
            sheet.freeze_panes(1, 0)
            for column_index, (header, values) in enumerate(frame.items()):
                width = max(len(text) for text in [str(header), *values] if isinstance(text, str)) + 2
                column_format = wrapped_format if width > max_width else None
                sheet.set_column(column_index, column_index, min(max(width, min_width), max_width), column_format)
            _write_rows(workbook, sheet, frame.columns, [frame])


@contextmanager
def _create_workbook(path: Path) -> Iterator[xlsxwriter.Workbook]:
    try:
        with xlsxwriter.Workbook(path, {"constant_memory": True, "tmpdir": path.parent, "use_zip64": True}) as workbook:
            yield workbook
    except FileCreateError as error:
        raise error.args[0] from None


def _write_rows(workbook: Any, sheet: Any, column_names: Iterable[Any], frames: Iterable[pd.DataFrame]) -> None:
    formats = {time_type: workbook.add_format({"num_format": code}) for time_type, code in _TIME_FORMATS.items()}
    for row_index, row in enumerate(chain([tuple(map(str, column_names))], iter_python_rows(frames))):
        if row_index >= MAX_ROWS or len(row) > _MAX_COLUMNS:
            raise _make_size_error(f"more than {MAX_ROWS:,} rows or {_MAX_COLUMNS:,} columns")
        for column_index, value in enumerate(row):
            _write_cell(sheet, row_index, column_index, value, formats)


def _write_cell(sheet: Any, row_index: int, column_index: int, value: Any, formats: dict[type, Any]) -> None:
    if value is None or value != value:
        return
    if isinstance(value, bool):
        sheet.write_boolean(row_index, column_index, value)
    elif _is_excel_number(value):
        sheet.write_number(row_index, column_index, value)
    elif time_type := _get_excel_time_type(value):
        sheet.write_datetime(row_index, column_index, value, formats[time_type])
    elif text := format_value(value):
        if len(text.encode("utf-16-le")) > 2 * _MAX_CHARACTERS:
            raise _make_size_error(f"a cell of more than {_MAX_CHARACTERS:,} characters, as in data row {row_index}")
        if text.startswith("<r>") and text.endswith("</r>"):
            # XlsxWriter would treat this as rich-text markup unless it is split into fragments.
            sheet.write_rich_string(row_index, column_index, text[0], text[1], text[2:])
        else:
            sheet.write_string(row_index, column_index, text)


def _is_excel_number(value: Any) -> bool:
    """Return whether `value` is a number that survives Excel's rounding to 15 digits, unlike a long identifier."""
    if isinstance(value, float):
        return math.isfinite(value)
    if isinstance(value, Decimal):
        return value.is_finite() and Decimal(f"{value:.{_MAX_DIGITS}g}") == value
    return isinstance(value, int) and abs(value) < 10**_MAX_DIGITS


def _get_excel_time_type(value: Any) -> type | None:
    """Return the `_TIME_FORMATS` key for `value`, or None if it is no time, has a zone, or is out of range."""
    if isinstance(value, timedelta):
        return timedelta if value >= timedelta() else None
    if not isinstance(value, date | time) or getattr(value, "tzinfo", None):
        return None
    if isinstance(value, time):
        return time
    if (value.year, value.month) < _MIN_YEAR_AND_MONTH:
        return None
    return datetime if isinstance(value, datetime) and value.time() != time() else date


def _make_size_error(description: str) -> InputError:
    return InputError(f"Excel cannot hold {description}. Write a .csv or .parquet file instead.")
