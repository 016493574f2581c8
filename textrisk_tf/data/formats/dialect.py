"""Detection of a delimited file's separator, header and quoting."""

import csv
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from clevercsv.consistency import ConsistencyDetector
from clevercsv.dialect import SimpleDialect

from textrisk_tf.data.formats.header import HEADER_SEARCH_ROWS, find_header_row, get_trimmed_length
from textrisk_tf.data.formats.source import Source
from textrisk_tf.errors import InputError

_SEPARATORS = ",;\t|"
# Databases write these without quoting any field, so a quotation mark may be a literal character.
_UNQUOTED_SEPARATORS = "\t|"
# Excel's directive. Saving the file again may quote it or pad it with separators.
_SEPARATOR_DIRECTIVE = re.compile(r'(?i)"?sep=([^"\r\n])"?[,;\s]*')
_NO_SEPARATOR = "\uffff"
_SAMPLE_LINES = 200
_SAMPLE_CHARACTERS = 30_000
_MAX_FIELD_CHARACTERS = 2**31 - 1


@dataclass(frozen=True)
class Dialect:
    """The syntax of a delimited file. `header_line` is the number of the header's last line, counted from 1."""

    separator: str
    header: tuple[str, ...] = ()
    header_line: int = 0
    has_space_after_separator: bool = False
    is_quoted: bool = True

    def create_reader(self, lines: Iterable[str], strict: bool = True) -> Any:
        """Return a `csv.reader` over `lines`."""
        csv.field_size_limit(_MAX_FIELD_CHARACTERS)
        return csv.reader(
            lines,
            delimiter=self.separator,
            quoting=csv.QUOTE_MINIMAL if self.is_quoted else csv.QUOTE_NONE,
            skipinitialspace=self.has_space_after_separator,
            strict=strict,
        )


def detect_dialect(source: Source) -> Dialect | None:
    """Return the dialect of `source`, or None if the file is empty."""
    with source.open_text() as file:
        lines = list(islice(file, _SAMPLE_LINES))
    if lines and (directive := _SEPARATOR_DIRECTIVE.fullmatch(lines[0])):
        separator = directive[1]
        lines[0] = "\n"
    else:
        separator = _detect_separator(lines, source)
    numbered_rows = _parse_leading_rows(lines, separator)
    header_row = find_header_row([row for _, row in numbered_rows], source)
    if header_row is None:
        return None
    header_index, header = header_row
    header_line = numbered_rows[header_index][0]
    if "\0" in "".join(lines[:header_line]):
        raise source.make_encoding_error()
    if _has_row_names(lines, numbered_rows[header_index:], separator, source):
        header = ["", *header]
    if len(header) == 1:
        # With one column, a comma belongs to a text or a number.
        return Dialect(_NO_SEPARATOR, tuple(header), header_line)
    has_space_after_separator = all(name[:1] == " " for name in header[1:])
    dialect = Dialect(separator, tuple(header), header_line, has_space_after_separator)
    if has_space_after_separator:
        # Parse again, because a quotation mark after a space now starts a quoted name.
        leading_rows = list(islice(dialect.create_reader(lines, strict=False), HEADER_SEARCH_ROWS))
        _, header = find_header_row(leading_rows, source) or header_row
        dialect = replace(dialect, header=tuple(header))
    stray_quote_line = _find_stray_quote_line(dialect, source) if get_trimmed_length(header) > 1 else None
    if stray_quote_line and separator not in _UNQUOTED_SEPARATORS:
        raise make_quoting_error(source, f"on line {stray_quote_line}")
    return replace(dialect, is_quoted=not stray_quote_line)


def make_quoting_error(source: Source, location: str) -> InputError:
    """Return the error for an unbalanced quotation mark at `location`, such as "on line 2"."""
    return InputError(
        f"'{source.name}' has a stray or unclosed quotation mark {location}. "
        "A field that contains one must be enclosed in quotation marks, with each inner one doubled."
    )


def _has_row_names(
    lines: list[str], numbered_rows: list[tuple[int, list[str]]], separator: str, source: Source
) -> bool:
    """Detect R's write.table, which starts each row with a unique quoted name and omits that column from the header."""
    (header_line, header), *data_rows = numbered_rows
    data_rows = [(line_number, row) for line_number, row in data_rows if row]
    # The last row may be truncated by the end of `lines`.
    data_rows = data_rows[:-1] if len(lines) == _SAMPLE_LINES else data_rows
    if not data_rows or lines[header_line - 1].rstrip("\r\n") != separator.join(f'"{name}"' for name in header):
        return False
    row_names = {row[0] for _, row in data_rows if len(row) == len(header) + 1}
    if len(row_names) < len(data_rows) or not lines[header_line].startswith('"'):
        return False
    if all(lines[line_number - 1].rstrip("\r\n").endswith(separator) for line_number, _ in data_rows):
        raise InputError(
            f"The rows of '{source.name}' have one more field than its header: either they start with R's row names, "
            "or they end in a separator. Write it with row.names = FALSE, or end the header in a separator too."
        )
    return True


def _parse_leading_rows(lines: list[str], separator: str) -> list[tuple[int, list[str]]]:
    """Return the first rows, each paired with the number of its last line."""
    reader = Dialect(separator).create_reader(lines, strict=False)
    return [(reader.line_num, row) for row in islice(reader, HEADER_SEARCH_ROWS)]


def _detect_separator(lines: list[str], source: Source) -> str:
    """Return the separator that yields the most expected columns. CleverCSV's consistency score breaks ties."""
    # CleverCSV accepts neither a NUL nor a very long field.
    sample = "".join(lines[:HEADER_SEARCH_ROWS])[:_SAMPLE_CHARACTERS].replace("\0", " ")
    match_counts = {
        separator: max(source.count_expected_columns(row) for _, row in _parse_leading_rows(lines, separator))
        for separator in _SEPARATORS
        if separator in sample
    }
    candidates = [separator for separator, count in match_counts.items() if count == max(match_counts.values())]
    if len(candidates) <= 1:
        return candidates[0] if candidates else ","
    dialects = [
        SimpleDialect(separator, quote_character, "")
        for separator in candidates
        for quote_character in (['"', ""] if separator in _UNQUOTED_SEPARATORS else ['"'])
    ]
    scores = ConsistencyDetector(skip=False).compute_consistency_scores(sample, dialects)
    return str(max(dialects, key=lambda dialect: scores[dialect].Q or 0).delimiter)


def _find_stray_quote_line(dialect: Dialect, source: Source) -> int | None:
    """Return the number of the first line with an unclosed quoted field, provided that every line is a complete row.

    A CSV parser would merge all rows up to the next quotation mark into that field. With commas or semicolons, where
    quoting is standard, the line counts only if a complete row lies between the two marks.
    """
    separator = dialect.separator
    separator_count = len(dialect.header) - 1
    escaped_separator = re.escape(separator)
    field_pattern = rf'(?:"(?:[^"]++|"")*+"|(?!")[^{escaped_separator}]*+)'
    well_formed_line = re.compile(rf"{field_pattern}(?:{escaped_separator}{field_pattern})*+\r?\n?")
    stray_quote_line = None
    open_quote_line = None
    with source.open_text() as file:
        for line_number, line in enumerate(islice(file, dialect.header_line, None), dialect.header_line + 1):
            if line.count(separator) != separator_count:
                # Empty lines do not count, and either the header or the rows may end in a separator.
                fields = line.split(separator)
                trimmed_length = get_trimmed_length(fields)
                if trimmed_length and not trimmed_length <= get_trimmed_length(dialect.header) <= len(fields):
                    return None
            if stray_quote_line:
                continue
            if '"' in line:
                open_quote_line = None if open_quote_line or well_formed_line.fullmatch(line) else line_number
            if open_quote_line and (separator in _UNQUOTED_SEPARATORS or ('"' not in line and separator in line)):
                stray_quote_line = open_quote_line
    return stray_quote_line
