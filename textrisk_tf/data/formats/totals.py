"""Detecting a row of totals below a table, which would count every outcome twice."""

import re
from collections.abc import Callable, Iterable

import numpy as np
import pandas as pd

from textrisk_tf.data.chunk import Chunk
from textrisk_tf.errors import InputError
from textrisk_tf.schema.number_parser import NumberParser

_TOTAL_LABEL = re.compile(r"(?i)\W*(grand )?(totals?|totaal|totale|sum|summe|gesamt\w*)( général| general)?\W*")
_RELATIVE_TOLERANCE = 1e-3


def _parse_numbers(values: pd.Series) -> np.ndarray:
    """Return a row of numbers for each decimal mark, with 0 for values that are not numbers."""
    parser = NumberParser(values)
    numbers = np.array([parser.parsed_values[convention][parser.inverse_indices] for convention in parser.conventions])
    return np.where(np.isfinite(numbers), numbers, 0.0)


def raise_for_total_row(last_row: pd.DataFrame, read_chunks: Callable[[], Iterable[Chunk]], file_name: str) -> None:
    """Raise if `last_row` is labeled as a total and holds a column's sum. The label alone may mean a total loss."""
    last_values = last_row.astype(object).iloc[0].tolist()
    if not any(isinstance(value, str) and _TOTAL_LABEL.fullmatch(value) for value in last_values):
        return
    totals = _parse_numbers(pd.Series(last_values, dtype=object))
    column_indices = np.flatnonzero(totals.any(axis=0))
    sums = np.zeros_like(totals)
    nonzero_counts = np.zeros_like(totals)
    for chunk in read_chunks():
        for index in column_indices:
            numbers = _parse_numbers(chunk.frame.iloc[:, index])
            sums[:, index] += numbers.sum(axis=1)
            nonzero_counts[:, index] += np.count_nonzero(numbers, axis=1)
    # The sums include the last row. Fewer than three addends match by chance, as in the identifiers 1, 2, 3.
    is_sum = np.isclose(sums - totals, totals, rtol=_RELATIVE_TOLERANCE, atol=0) & (nonzero_counts > 3) & (totals != 0)
    if is_sum.any():
        column_name = last_row.columns[is_sum.any(axis=0).argmax()]
        raise InputError(
            f"The last row of '{file_name}' is a row of totals: its '{column_name}' is the sum of the rows above. "
            "Delete that row."
        )
