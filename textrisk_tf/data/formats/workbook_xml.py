"""XML parsing for what Calamine does not report: uncalculated formulas in .xlsx, and merged cells in .ods."""

import io
import re
from collections import defaultdict
from collections.abc import Iterator
from xml.etree import ElementTree
from zipfile import ZipFile

from xlsxwriter.utility import xl_cell_to_rowcol

type CellIndex = tuple[int, int]
type CellRange = tuple[CellIndex, CellIndex]

_FORMULA_END_TAG = re.compile(rb"[/:]f>")
_ODS_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"


def find_uncalculated_cells(archive: ZipFile, sheet_name: str) -> list[CellIndex]:
    """Return the sorted (row, column) indices of the formulas that have no saved result."""
    if "xl/workbook.xml" not in archive.namelist():
        return []
    workbook = ElementTree.fromstring(archive.read("xl/workbook.xml"))
    content = archive.read(_find_sheet_member(archive, workbook, sheet_name))
    if not _FORMULA_END_TAG.search(content):
        return []
    cell_indices = []
    results_by_column: dict[int, dict[int, str | None]] = defaultdict(dict)
    for (row_index, column_index), cell in _find_formula_cells(content):
        result = cell.findtext("{*}v")
        results_by_column[column_index][row_index] = result
        # The empty string is a result only in a cell of type "str".
        if result is None or (not result and cell.get("t") != "str"):
            cell_indices.append((row_index, column_index))
    # XlsxWriter saves 0 for every formula and requests recalculation. A spreadsheet clears the request on saving.
    if any(element.get("fullCalcOnLoad") in ("1", "true") for element in workbook.iterfind("{*}calcPr")):
        for column_index, results in results_by_column.items():
            if set(results.values()) == {"0"}:
                cell_indices.extend((row_index, column_index) for row_index in results)
    return sorted(cell_indices)


def _find_sheet_member(archive: ZipFile, workbook: ElementTree.Element, sheet_name: str) -> str:
    sheets = {sheet.get("name"): sheet for sheet in workbook.iterfind("{*}sheets/{*}sheet")}
    attributes = {key.rpartition("}")[2]: value for key, value in sheets[sheet_name].items()}
    relationships = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    target = {element.get("Id"): element.attrib["Target"] for element in relationships}[attributes["id"]]
    member = "xl/" + target.removeprefix("/").removeprefix("xl/")
    # Part names are case-insensitive.
    return {name.lower(): name for name in archive.namelist()}[member.lower()]


def _find_formula_cells(content: bytes) -> Iterator[tuple[CellIndex, ElementTree.Element]]:
    row_index = -1
    for _, element in ElementTree.iterparse(io.BytesIO(content)):
        if not element.tag.endswith("}row"):
            continue
        # The "r" attribute is optional: without it, a row or cell follows the previous one.
        row_index = int(element.get("r", row_index + 2)) - 1
        column_index = -1
        for cell in element:
            column_index = xl_cell_to_rowcol(cell.attrib["r"])[1] if "r" in cell.attrib else column_index + 1
            if len(cell) and cell[0].tag.endswith("}f"):
                yield (row_index, column_index), cell
        element.clear()


def find_ods_merged_ranges(archive: ZipFile, sheet_name: str) -> list[CellRange]:
    """Return the first column of each range that spans several rows."""
    content = archive.read("content.xml")
    if b"number-rows-spanned" not in content:
        return []
    tables = ElementTree.fromstring(content).iter(f"{_ODS_TABLE}table")
    table = {table.get(f"{_ODS_TABLE}name"): table for table in tables}[sheet_name]
    merged_ranges = []
    row_index = 0
    for row in table.iter(f"{_ODS_TABLE}table-row"):
        column_index = 0
        for cell in row:
            row_count = int(cell.get(f"{_ODS_TABLE}number-rows-spanned", 1))
            if row_count > 1:
                merged_ranges.append(((row_index, column_index), (row_index + row_count - 1, column_index)))
            column_index += int(cell.get(f"{_ODS_TABLE}number-columns-repeated", 1))
        row_index += int(row.get(f"{_ODS_TABLE}number-rows-repeated", 1))
    return merged_ranges
