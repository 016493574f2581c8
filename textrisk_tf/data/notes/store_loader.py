"""Validation of the claims and notes tables while they are loaded into a `NoteStore`."""

import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from textrisk_tf.data.chunk import Chunk
from textrisk_tf.data.notes.calendar_days import CalendarDayParser, parse_timestamps
from textrisk_tf.data.notes.cutoffs import Cutoffs
from textrisk_tf.data.notes.join_counts import MAX_DAYS_BEFORE_START, NoteCounts
from textrisk_tf.data.notes.store import NoteStore
from textrisk_tf.data.table_reader import ReadOptions, iter_frames
from textrisk_tf.errors import DataWarning, InputError, raise_for_invalid_rows
from textrisk_tf.schema.frames import find_header, get_column
from textrisk_tf.schema.sentinel_dates import find_sentinel_days, is_sentinel
from textrisk_tf.schema.string_conversion import to_strings
from textrisk_tf.schema.table_parser import iter_chunks_with_votes

_DATE_CONSTRAINT = "must have a date in every row"
_SENTINEL_CONSTRAINT = "must not have a sentinel for a missing date, such as 1900-01-01 or 1970-01-01"
_MISSING_VALUE_HINT = "Fill in or remove those rows."
_UNDATED_NOTE_HINT = "Date or remove those notes: one without a date may have been written after the cut-off."


def iter_dated_chunks(
    table: Any, other_columns: list[str], date_columns: list[str], options: ReadOptions | None
) -> Iterator[Chunk]:
    """Yield the chunks of `table`, with options that give each of `date_columns` one format in all chunks."""
    read_frames = partial(iter_frames, table, [*other_columns, *date_columns], options)
    for frame in iter_chunks_with_votes(read_frames, dict.fromkeys(date_columns, CalendarDayParser)):
        yield Chunk.from_frame(frame)


class StoreLoader:
    """Loads the claims and then the notes into a store, and raises `InputError` for invalid keys and dates.

    Args:
        store: An empty store.
        key_column: The column that identifies the claim in both tables.
        counts: The statistics of the join, which loading updates.
    """

    def __init__(self, store: NoteStore, key_column: str, counts: NoteCounts) -> None:
        self._store = store
        self._key_column = key_column
        self._counts = counts
        self._tables_with_float_keys: set[str] = set()

    def load_claims(
        self, chunks: Iterable[Chunk], cutoffs: Cutoffs, reserved_columns: Sequence[str]
    ) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """Store the claims, which must have none of `reserved_columns`.

        Returns:
            For each row, the number of rows with its key; and the days of each date column, by name.
        """
        day_chunks: dict[str, list[np.ndarray]] = defaultdict(list)

        def parse_chunk(chunk: Chunk) -> list[np.ndarray]:
            keys = self._read_keys(chunk, "claims")
            date_columns = cutoffs.parse_date_columns(chunk)
            for name in reserved_columns:
                if find_header(chunk.frame.columns, name) is not None:
                    raise InputError(f"There is already a column '{name}', which the result needs. Rename it.")
            for name, timestamps in date_columns.items():
                day_chunks[name].append(timestamps.days)
            self._counts.claims += len(keys)
            start_days = date_columns[cutoffs.start].days if cutoffs.start else np.full(len(keys), -np.inf)
            last_cutoff_days = cutoffs.compute_cutoff_days(chunk, date_columns)[:, -1]
            return [keys, start_days - MAX_DAYS_BEFORE_START, last_cutoff_days]

        with _prefix_errors("claims"):
            self._store.add_claims(map(parse_chunk, chunks))
            positions = self._store.find_claims_without_key()
            _raise_for_positions(positions, self._key_column, "must name the claim in every row", _MISSING_VALUE_HINT)
            claim_days = {name: np.concatenate(arrays) for name, arrays in day_chunks.items()}
            for name, days in claim_days.items():
                raise_for_invalid_rows(np.isnan(days), name, _DATE_CONSTRAINT, _MISSING_VALUE_HINT)
            has_cutoff_column = cutoffs.as_of in claim_days
            positions = self._store.find_duplicate_claims(by_day=has_cutoff_column)
            constraint = "must name each claim once" + (" for a cut-off" if has_cutoff_column else "")
            _raise_for_positions(positions, self._key_column, constraint, "Keep one row for each.")
        rows_per_key = self._store.count_rows_per_key() if has_cutoff_column else np.ones(self._counts.claims, "int8")
        return rows_per_key, claim_days

    def load_notes(self, chunks: Iterable[Chunk], text_column: str, date_column: str) -> np.ndarray:
        """Store the notes, and return their distinct days."""
        undated_masks = []
        unique_days = []

        def parse_chunk(chunk: Chunk) -> list[np.ndarray]:
            keys = self._read_keys(chunk, "notes")
            texts = to_strings(get_column(chunk.frame, text_column), chunk.options.row_offset)
            timestamps = parse_timestamps(get_column(chunk.frame, date_column), date_column, chunk.options)
            days = timestamps.days
            undated_masks.append(np.isnan(days))
            unique_days.append(np.unique(days))
            self._counts.notes += len(keys)
            return [keys, days, timestamps.instants, ~np.isnan(timestamps.utc_offsets), texts]

        with _prefix_errors("notes"):
            self._store.add_notes(map(parse_chunk, chunks))
            raise_for_invalid_rows(np.concatenate(undated_masks), date_column, _DATE_CONSTRAINT, _UNDATED_NOTE_HINT)
        self._count_excluded_notes()
        return np.unique(np.concatenate(unique_days))

    def check_sentinel_dates(self, claim_days: dict[str, np.ndarray], note_days: np.ndarray, date_column: str) -> None:
        """Raise `InputError` if a claim or a note has a sentinel date. `date_column` is that of the notes."""
        today = np.datetime64("today").astype("float64")
        # Including today's date also detects a table that contains only sentinels.
        sentinel_days = find_sentinel_days(np.concatenate([note_days, *claim_days.values(), [today]]))
        with _prefix_errors("claims"):
            for name, days in claim_days.items():
                invalid_mask = is_sentinel(days, sentinel_days)
                raise_for_invalid_rows(invalid_mask, name, _SENTINEL_CONSTRAINT, "Correct or remove those rows.")
        invalid_days = note_days[is_sentinel(note_days, sentinel_days)]
        if len(invalid_days):
            with _prefix_errors("notes"):
                positions = self._store.find_notes_on_days(invalid_days)
                _raise_for_positions(positions, date_column, _SENTINEL_CONSTRAINT, _UNDATED_NOTE_HINT)

    def check_float_keys(self) -> None:
        """Raise `InputError` if a float key such as 2024.1 matches several strings, such as "2024.1" and "2024.10"."""
        constraint = "has floating-point keys that equal several keys of the other table, such as 2024.1 and 2024.10"
        for table_name in sorted(self._tables_with_float_keys):
            with _prefix_errors(table_name):
                positions = self._store.find_ambiguous_keys(table_name)
                _raise_for_positions(positions, self._key_column, constraint, "Load them as text.")

    def _read_keys(self, chunk: Chunk, table_name: str) -> np.ndarray:
        values = get_column(chunk.frame, self._key_column)
        row_offset = chunk.options.row_offset
        if values.dtype.kind == "f":
            self._tables_with_float_keys.add(table_name)
            max_exact_integer = 2 ** (np.finfo(f"f{values.dtype.itemsize}").nmant + 1)
            invalid_mask = np.abs(values.to_numpy(float, na_value=0)) >= max_exact_integer
            constraint = "has keys too long for its floating-point type, which rounds distinct keys to one value"
            raise_for_invalid_rows(invalid_mask, self._key_column, constraint, "Load them as text.", row_offset)
        return np.array([key.strip() for key in to_strings(values, row_offset)], object)

    def _count_excluded_notes(self) -> None:
        counts = self._counts
        early_positions = self._store.find_notes_before_start()
        if len(early_positions):
            counts.notes_before_start = len(early_positions)
            counts.first_note_before_start = int(early_positions.min()) + 1
        unmatched_positions = self._store.find_unmatched_notes()
        if len(unmatched_positions):
            counts.notes_without_claim = len(unmatched_positions)
            counts.first_note_without_claim = int(unmatched_positions.min()) + 1
            counts.notes_matching_without_zeros = self._store.count_matches_without_zeros()
            counts.notes_with_ambiguous_key = self._store.count_ambiguous_matches()
        if len(unmatched_positions) == counts.notes:
            message = f"No note matches a claim. Check column '{self._key_column}' in both tables."
            warnings.warn(message, DataWarning, stacklevel=2)


def _raise_for_positions(positions: np.ndarray, column_name: str, constraint: str, hint: str) -> None:
    raise_for_invalid_rows(np.bincount(positions, minlength=1) > 0, column_name, constraint, hint)


@contextmanager
def _prefix_errors(table_name: str) -> Iterator[None]:
    """Add `table_name` to the message of an `InputError`, since both tables have the key column."""
    try:
        yield
    except InputError as error:
        raise InputError(f"In the {table_name}: {error}") from error
