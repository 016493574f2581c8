"""Expanding-window splits of a table by time, for backtests."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from textrisk_tf.errors import InputError, format_count
from textrisk_tf.metrics.binning import format_range
from textrisk_tf.schema import grouping
from textrisk_tf.schema.column_types import Date
from textrisk_tf.schema.frames import get_column
from textrisk_tf.schema.parse_options import ParseOptions
from textrisk_tf.schema.sentinel_dates import find_sentinel_days, is_sentinel
from textrisk_tf.schema.string_conversion import to_strings
from textrisk_tf.schema.table_parser import INVALID_ROW_HINT, TableParser
from textrisk_tf.schema.type_inference import infer_time_type


class TimeSplit(NamedTuple):
    """One period, and all earlier rows.

    Attributes:
        period: The label of the period's range of times.
        train_indices: The rows that are strictly earlier than the period.
        test_indices: The period's rows that are linked to no training row.
        excluded_count: The number of its other rows.
    """

    period: str
    train_indices: np.ndarray
    test_indices: np.ndarray
    excluded_count: int


def parse_row_times(frame: pd.DataFrame, name: str) -> np.ndarray:
    """Parse the column `name` as numbers, or as dates without their time of day. Every row must have one."""
    values = get_column(frame, name, " to take the periods from")
    quantity_type = infer_time_type(values)
    parser = TableParser(ParseOptions.from_frame(frame))
    times = parser.parse_quantity(values, name, quantity_type.parser_class, INVALID_ROW_HINT)
    parser.reject_rows(~np.isfinite(times), name, "must hold a date or a number in every row")
    if quantity_type is not Date:
        return times
    parser.reject_rows(is_sentinel(times, find_sentinel_days(times)), name, "must not hold a sentinel date")
    return np.floor(times).astype("int64").astype("datetime64[D]")


def encode_row_links(frame: pd.DataFrame, group: str | None, text_names: list[str]) -> list[np.ndarray]:
    """Return labelings `[rows]` that link the rows of one group and the copies of one text. -1 links nothing."""
    group_ids = grouping.encode_groups(to_strings(get_column(frame, group))) if group else np.full(len(frame), -1)
    texts = [to_strings(get_column(frame, name)) for name in text_names]
    return [group_ids, *grouping.link_duplicates(texts, list(map(grouping.hash_texts, texts)), group_ids)]


def split_by_period(times: np.ndarray, labelings: list[np.ndarray], n_splits: int, name: str) -> list[TimeSplit]:
    """Cut the rows into `n_splits + 1` consecutive blocks, and return a split for each block but the first.

    Args:
        times: The result of `parse_row_times`. Rows with equal times are in one block.
        labelings: The result of `encode_row_links`.
        n_splits: The number of periods.
        name: The name of the time column, for errors.
    """
    unique_times, counts = np.unique(times, return_counts=True)
    if len(unique_times) <= n_splits:
        raise InputError(
            f"Column '{name}' has {format_count(len(unique_times), 'distinct value')}, and {n_splits} splits need "
            f"{n_splits + 1}. Lower --n-splits (n_splits= in Python), or name a column with finer dates."
        )
    block_ids = np.searchsorted(unique_times[_find_block_starts(counts, n_splits)], times, side="right")
    splits = []
    for block_id in range(1, n_splits + 1):
        train_mask = block_ids < block_id
        period_mask = block_ids == block_id
        test_mask = period_mask.copy()
        for labels in labelings:
            test_mask &= (labels < 0) | ~np.isin(labels, labels[train_mask])
        period = format_range(pd.Series(times[period_mask]))
        if not test_mask.any():
            raise InputError(
                f"Every row of the period {period} shares a group or a text with an earlier row. To score such rows, "
                "leave out --group (group=) or add --split-copies (keep_copies_together=False)."
            )
        excluded_count = int(period_mask.sum() - test_mask.sum())
        splits.append(TimeSplit(period, np.flatnonzero(train_mask), np.flatnonzero(test_mask), excluded_count))
    return splits


def _find_block_starts(counts: np.ndarray, n_splits: int) -> list[int]:
    """Return the index in `counts` at which each later block starts. The blocks are non-empty and about equal."""
    cumulative_counts = np.r_[0, np.cumsum(counts)]
    starts = [0]
    for remaining_count in range(n_splits, 0, -1):
        assigned_count = cumulative_counts[starts[-1]]
        target_count = assigned_count + (cumulative_counts[-1] - assigned_count) / (remaining_count + 1)
        nearest_index = np.abs(cumulative_counts - target_count).argmin()
        starts.append(int(np.clip(nearest_index, starts[-1] + 1, len(counts) - remaining_count)))
    return starts[1:]
