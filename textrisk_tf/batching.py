"""Splitting columns into batches of similar cost for a TensorFlow graph, and concatenating the results."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import tensorflow as tf

_ROW_OVERHEAD_CHARACTERS = 40
_THREAD_COUNT = 2


def to_flat_array(values: Any, dtype: str) -> np.ndarray:
    """Convert a column to a 1-D array that TensorFlow accepts. With `dtype="string"`, missing values become ""."""
    if dtype != "string":
        return np.asarray(values, dtype).reshape(-1)
    if hasattr(values, "to_numpy"):
        values = values.astype(object).to_numpy(object, na_value="")
    strings = np.asarray(values, object).reshape(-1)
    if set(map(type, strings)) <= {str, bytes}:
        return strings
    return np.array([_to_string(value) for value in strings], object)


def _to_string(value: Any) -> str | bytes:
    if isinstance(value, str | bytes):
        return value
    return "" if value is None or value != value else str(value)


def make_row_batches(row_count: int, batch_size: int) -> list[slice]:
    """Return consecutive slices of at most `batch_size` rows. Zero rows give one empty slice."""
    return [slice(start, min(start + batch_size, row_count)) for start in range(0, max(row_count, 1), batch_size)]


def make_text_batches(
    texts: np.ndarray | list[np.ndarray], character_budget: int, max_rows: int | None = None
) -> list[slice]:
    """Return consecutive row slices of about `character_budget` characters. Zero rows give one empty slice.

    Args:
        texts: One text column, or a list of columns whose lengths are summed per row.
        character_budget: The approximate number of characters in a batch.
        max_rows: The maximum number of rows in a batch.
    """
    columns = texts if isinstance(texts, list) else [texts]
    text_lengths = [np.fromiter(map(len, column), np.int64, len(column)) for column in columns]
    row_costs = np.sum(text_lengths, 0) + _ROW_OVERHEAD_CHARACTERS
    if max_rows:
        min_row_cost = -(-character_budget // max_rows)
        row_costs = np.maximum(row_costs, min_row_cost)
    total_cost = max(int(row_costs.sum()), 1)
    batch_count = -(-total_cost // character_budget)
    if batch_count > 1:
        # The same number of equal batches for each thread of `map_in_threads` keeps all busy until the end.
        batch_count += -batch_count % _THREAD_COUNT
    batch_indices = (np.cumsum(row_costs) - row_costs) * batch_count // total_cost
    starts = [0, *(np.flatnonzero(np.diff(batch_indices)) + 1)]
    stops = [*starts[1:], len(row_costs)]
    return [slice(start, stop) for start, stop in zip(starts, stops, strict=True)]


def map_in_threads[Batch, Result](function: Callable[[Batch], Result], batches: Sequence[Batch]) -> Iterator[Result]:
    """Apply `function` to two batches at a time, and yield the results in order.

    TensorFlow's string ops are single-threaded, so those of one batch can overlap the arithmetic of another.
    """
    if len(batches) == 1:
        yield function(batches[0])
        return
    with ThreadPoolExecutor(_THREAD_COUNT) as executor:
        yield from executor.map(function, batches)


def concatenate_batches(batches: Iterable[Any]) -> Any:
    """Concatenate along the first axis. Dense batches give a NumPy array, and ragged batches a ragged tensor."""
    batches = list(batches)
    if not isinstance(batches[0], tf.RaggedTensor):
        return np.concatenate([np.asarray(batch) for batch in batches])
    if len(batches) == 1:
        return batches[0]
    row_lengths = np.concatenate([np.diff(batch.row_splits) for batch in batches])
    values = tf.concat([batch.values for batch in batches], 0)
    return tf.RaggedTensor.from_row_lengths(values, row_lengths, validate=False)
