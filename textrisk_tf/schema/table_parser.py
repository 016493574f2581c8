"""The conversion of a table to model inputs, shared by fitting, scoring, evaluation, Spark and the Keras model.

`TableParser` converts the columns to strings and float64 arrays, and `to_model_inputs` maps those to the arguments of
`RiskModel.compute_outputs`. `format_date_inputs` converts dates to ISO strings for a server or a Keras call.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import chain, islice
from typing import Any

import numpy as np
import pandas as pd

from textrisk_tf.errors import raise_for_invalid_rows
from textrisk_tf.schema.column_types import Date
from textrisk_tf.schema.date_parser import format_iso_dates, round_to_iso_precision
from textrisk_tf.schema.format_inference import INVALID_VALUE_HINT, ColumnParser
from textrisk_tf.schema.frames import find_header, get_column
from textrisk_tf.schema.model_schema import Schema
from textrisk_tf.schema.number_parser import NumberParser
from textrisk_tf.schema.parse_options import ParseOptions
from textrisk_tf.schema.sentinel_dates import is_sentinel
from textrisk_tf.schema.spacy_segmentation import segment_with_spacy
from textrisk_tf.schema.string_conversion import to_strings

INVALID_ROW_HINT = "Correct or remove those rows."
_MAX_BUFFERED_CHUNKS = 3


class TableParser:
    """Parses the columns of one table.

    Args:
        options: The table's parsing options.
        column_formats: For scoring, the decimal mark or date order that each column had in training. None means
            fitting: the parser then records the conventions that it infers in its `column_formats`.
    """

    def __init__(self, options: ParseOptions, column_formats: Mapping[str, str] | None = None) -> None:
        self.options = options
        self.is_scoring = column_formats is not None
        self.column_formats = dict(column_formats or {})

    def parse_table(self, frame: pd.DataFrame, schema: Schema) -> dict[str, np.ndarray]:
        """Return the columns that `schema` reads, by name: quantities as float64, and the others as strings."""
        roles = {schema.exposure: ", the model's exposure", schema.offset: ", the model's offset"}
        return {
            name: self.parse_column(get_column(frame, name, roles.get(name, "")), name, schema)
            for name in dict.fromkeys([*schema.quantities, *schema.columns])
        }

    def parse_column(self, values: pd.Series, name: str, schema: Schema) -> np.ndarray:
        """Parse `values` as the type that `schema` gives the column `name`. Sentinel dates become NaN."""
        quantity = schema.quantities.get(name)
        if quantity is None:
            return to_strings(values, self.options.row_offset)
        numbers = self.parse_quantity(values, name, quantity.parser_class)
        if isinstance(quantity, Date):
            return np.where(is_sentinel(numbers, quantity.sentinel_days), np.nan, numbers)
        return numbers

    def parse_quantity(
        self,
        values: pd.Series,
        name: str,
        parser_class: type[ColumnParser] = NumberParser,
        hint: str = INVALID_VALUE_HINT,
        options: ParseOptions | None = None,
    ) -> np.ndarray:
        """Parse a column of numbers, dates or durations as float64, with NaN for missing values.

        Args:
            values: The column.
            name: Its name, for `column_formats` and error messages.
            parser_class: The parser for its type.
            hint: How to fix values that cannot be parsed.
            options: Replaces the table's options, for values that were passed separately from the table.
        """
        column_parser = parser_class(values, options or self.options)
        column_format = column_parser.infer_format(name, self.column_formats.get(name), self.is_scoring)
        if column_format.convention and not self.is_scoring:
            self.column_formats[name] = column_format.convention
        return column_parser.parse(name, column_format, hint)

    def reject_rows(self, invalid_mask: np.ndarray, name: str, constraint: str, hint: str = INVALID_ROW_HINT) -> None:
        """Raise an `InputError` if any row is invalid, numbering the rows from the start of the whole table."""
        raise_for_invalid_rows(invalid_mask, name, constraint, hint, self.options.row_offset)


def parse_table(frame: pd.DataFrame, schema: Schema) -> dict[str, np.ndarray]:
    """Parse `frame` for scoring, with the options in its `attrs` and the column formats stored in `schema`."""
    return TableParser(ParseOptions.from_frame(frame), schema.spellings).parse_table(frame, schema)


def to_model_inputs(columns: Mapping[str, np.ndarray], schema: Schema) -> dict[str, np.ndarray]:
    """Return parsed `columns` under the model's input keys, with texts split by spaCy if the model requires that."""
    inputs = dict(columns)
    for name in columns.keys() & schema.date_columns:
        inputs[name] = round_to_iso_precision(columns[name])
    if schema.segmented:
        for name in columns.keys() & schema.texts:
            inputs[schema.text_keys[name]] = segment_with_spacy(inputs.pop(name))
    return inputs


def format_date_inputs(inputs: Mapping[str, Any], schema: Schema) -> dict[str, Any]:
    """Return `inputs` with each array of parsed dates as ISO strings. Strings and tensors are left unchanged."""
    formatted = dict(inputs)
    for name in inputs.keys() & schema.date_columns:
        if isinstance(inputs[name], np.ndarray) and inputs[name].dtype.kind == "f":
            formatted[name] = format_iso_dates(inputs[name])
    return formatted


def count_format_votes(
    chunks: Iterable[pd.DataFrame], parser_classes: Mapping[str, type[ColumnParser]]
) -> dict[str, Counter[str]]:
    """Sum the format votes of each column in `parser_classes` over all `chunks`, for `ParseOptions.votes`."""
    votes: dict[str, Counter[str]] = {name: Counter() for name in parser_classes}
    for chunk in chunks:
        options = ParseOptions.from_frame(chunk)
        for name, parser_class in parser_classes.items():
            header = find_header(chunk.columns, name)
            if header is not None:
                votes[name] += parser_class(chunk[header], options).count_votes()
    return votes


def iter_chunks_with_votes(
    read_chunks: Callable[[], Iterator[pd.DataFrame]], parser_classes: Mapping[str, type[ColumnParser]]
) -> Iterator[pd.DataFrame]:
    """Yield a table's chunks with the whole table's votes attached, so that all of them infer the same formats.

    `read_chunks` is called a second time if the table has quantities in string columns and is too large to buffer.
    """
    chunks = read_chunks()
    buffered_chunks = list(islice(chunks, _MAX_BUFFERED_CHUNKS))
    first_chunk = buffered_chunks[0]
    headers = [find_header(first_chunk.columns, name) for name in parser_classes]
    if all(header is None or first_chunk[header].dtype.kind in "fiubMm" for header in headers):
        yield from chain(buffered_chunks, chunks)
        return
    votes = count_format_votes(chain(buffered_chunks, chunks), parser_classes)
    is_fully_buffered = len(buffered_chunks) < _MAX_BUFFERED_CHUNKS
    for chunk in buffered_chunks if is_fully_buffered else read_chunks():
        replace(ParseOptions.from_frame(chunk), votes=votes).attach_to(chunk)
        yield chunk
