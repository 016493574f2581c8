"""Joining each claim to the notes that were written by its cut-off."""

import math
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from textrisk_tf.data.chunk import Chunk
from textrisk_tf.data.notes.cutoffs import Cutoffs
from textrisk_tf.data.notes.join_counts import NoteCounts
from textrisk_tf.data.notes.store import Note, NoteStore, open_temporary_store
from textrisk_tf.data.notes.store_loader import StoreLoader, iter_dated_chunks
from textrisk_tf.data.table_reader import ReadOptions
from textrisk_tf.errors import DataWarning, InputError
from textrisk_tf.schema.date_parser import format_iso_dates
from textrisk_tf.schema.frames import normalize_header
from textrisk_tf.schema.model_schema import MAX_TEXT_BYTES

NOTE_COUNT_COLUMN = "note_count"
AGE_COLUMN = "age_days"
WEIGHT_COLUMN = "claim_weight"
_NOTE_SEPARATOR = "\n"
_MAX_CHUNK_CHARACTERS = 10_000_000


def join_notes(
    claims: Any,
    notes: Any,
    key: str,
    text: str,
    date: str,
    as_of: Any = None,
    start: str | None = None,
    ages: Sequence[int] = (),
    notes_end: Any = None,
    options: ReadOptions | None = None,
    notes_options: ReadOptions | None = None,
) -> pd.DataFrame:
    r"""Give each claim its notes in date order, up to a date or to an age in days, that day included.

    Args:
        claims: The table of claims, or the path of its file.
        notes: The table of notes, or the path of its file.
        key: The column that identifies the claim in both tables.
        text: The column of `notes` with the note's text.
        date: The column of `notes` with the day on which the note was written.
        as_of: The cut-off: a date, or a column of `claims`.
        start: The column of `claims` from which an age counts. A note dated over 180 days before it is left out.
        ages: Instead of `as_of`, cut-offs in days from `start`. A claim gets a row for each that it has reached.
        notes_end: The last day that the notes cover. By default it is the day of the last note.
        options: The options for reading both tables.
        notes_options: The options for reading `notes`, if they differ.

    Returns:
        The claims' columns, then the text, `note_count`, `age_days` if there is a start, and `claim_weight` if a
        claim can have several rows. `attrs["note_counts"]` counts what was left out, as does a `DataWarning`.

    Example:
        >>> claims = {"claim": ["007"], "reported": ["2024-01-01"]}
        >>> notes = {"claim": "007", "day": ["2024-03-01", "2024-01-02"], "note": ["Surgery.", "Sore back."]}
        >>> join_notes(claims, notes, "claim", "note", "day", start="reported", ages=[7, 60])["note"].tolist()
        ['Sore back.', 'Sore back.\nSurgery.']
    """
    join = NoteJoin(claims, notes, key, text, date, Cutoffs(as_of, start, ages, notes_end), options, notes_options)
    chunks = list(join.iter_chunks())
    frame = pd.concat([chunk.frame for chunk in chunks], ignore_index=True)
    joined = replace(chunks[0], frame=frame).to_frame()
    joined.attrs["note_counts"] = asdict(join.counts)
    if messages := join.counts.format_warnings():
        warnings.warn("; ".join(messages) + ".", DataWarning, stacklevel=2)
    return joined


@dataclass
class NoteJoin:
    """The chunked form of `join_notes`, for a result that need not fit in memory.

    `counts` is complete after the last chunk. `has_weights` is true if the result has a `claim_weight` column.
    """

    claims: Any
    notes: Any
    key: str
    text: str
    date: str
    cutoffs: Cutoffs
    options: ReadOptions | None = None
    notes_options: ReadOptions | None = None
    counts: NoteCounts = field(default_factory=NoteCounts, init=False)
    has_weights: bool = field(default=False, init=False)

    def iter_frames(self) -> Iterator[pd.DataFrame]:
        """Yield the joined table as frames for `write_table`."""
        for chunk in self.iter_chunks():
            yield chunk.to_frame()

    def iter_chunks(self) -> Iterator[Chunk]:
        """Validate both tables, then yield the joined table in the order of the claims."""
        if len(set(map(normalize_header, (self.key, self.text, self.date)))) < 3:
            raise InputError("The key, the text and the date must be three different columns of the notes.")
        self.counts = NoteCounts()
        specified_end_day = self.cutoffs.parse_notes_end(self.options.dates if self.options else None)
        with open_temporary_store() as store:
            loader = StoreLoader(store, self.key, self.counts)
            reserved_columns = (self.text, NOTE_COUNT_COLUMN, AGE_COLUMN, WEIGHT_COLUMN)
            rows_per_key, claim_days = loader.load_claims(self._iter_claim_chunks(), self.cutoffs, reserved_columns)
            self.has_weights = len(self.cutoffs.ages) > 1 or bool((rows_per_key > 1).any())
            note_days = loader.load_notes(self._iter_note_chunks(), self.text, self.date)
            loader.check_sentinel_dates(claim_days, note_days, self.date)
            loader.check_float_keys()

            end_day = note_days.max() if specified_end_day is None else specified_end_day
            self.counts.notes_end = str(format_iso_dates(np.array([end_day]))[0])
            cursor = _NoteCursor(store)
            for claims in self._iter_claim_chunks():
                yield from self._join_chunk(claims, cursor, rows_per_key, end_day if self.cutoffs.ages else np.inf)
        if not self.counts.rows:
            raise InputError(
                f"No claim is {self.cutoffs.ages[0]:,} days old when the notes end on {self.counts.notes_end}. Give a "
                "lower age, or a later end (--notes-end, or notes_end=)."
            )

    def _iter_claim_chunks(self) -> Iterator[Chunk]:
        return iter_dated_chunks(self.claims, [self.key], self.cutoffs.candidate_columns, self.options)

    def _iter_note_chunks(self) -> Iterator[Chunk]:
        return iter_dated_chunks(self.notes, [self.key, self.text], [self.date], self.notes_options or self.options)

    def _join_chunk(
        self, claims: Chunk, cursor: "_NoteCursor", rows_per_key: np.ndarray, end_day: float
    ) -> Iterator[Chunk]:
        """Yield a row for each claim and cut-off up to `end_day`, in chunks of limited text size."""
        date_columns = self.cutoffs.parse_date_columns(claims)
        all_cutoff_days = self.cutoffs.compute_cutoff_days(claims, date_columns)
        is_reached = all_cutoff_days <= end_day
        self._count_unreached_ages(is_reached)

        # These arrays have one entry per output row.
        claim_indices = np.nonzero(is_reached)[0]
        claim_positions = claims.options.row_offset + claim_indices
        cutoff_days = all_cutoff_days[is_reached]
        day_ends = self.cutoffs.get_origin(claims, date_columns).compute_day_ends(all_cutoff_days)[is_reached]
        added_columns = {}
        if self.cutoffs.start:
            start_days = date_columns[self.cutoffs.start].days[claim_indices]
            added_columns[AGE_COLUMN] = (cutoff_days - start_days).astype(int)
        if self.has_weights:
            added_columns[WEIGHT_COLUMN] = 1 / (is_reached.sum(axis=1)[claim_indices] * rows_per_key[claim_positions])

        texts: list[str] = []
        note_counts: list[int] = []
        character_count = 0
        row_cutoffs = zip(claim_positions.tolist(), cutoff_days.tolist(), day_ends.tolist(), strict=True)
        for stop, (claim_position, cutoff_day, day_end) in enumerate(row_cutoffs, 1):
            note_texts = _select_texts_by_cutoff(cursor.get_notes(claim_position), cutoff_day, day_end)
            note_counts.append(len(note_texts))
            texts.append(_NOTE_SEPARATOR.join(filter(None, note_texts)))
            character_count += len(texts[-1])
            if character_count > _MAX_CHUNK_CHARACTERS or stop == len(claim_indices):
                row_slice = slice(stop - len(texts), stop)
                columns = {NOTE_COUNT_COLUMN: np.array(note_counts)}
                columns |= {name: values[row_slice] for name, values in added_columns.items()}
                yield self._build_output_chunk(claims, claim_indices[row_slice], texts, columns)
                texts = []
                note_counts = []
                character_count = 0

    def _count_unreached_ages(self, is_reached: np.ndarray) -> None:
        for age, claim_count in zip(self.cutoffs.ages, (~is_reached).sum(axis=0).tolist(), strict=False):
            if claim_count:
                self.counts.too_young[age] = self.counts.too_young.get(age, 0) + claim_count

    def _build_output_chunk(
        self, claims: Chunk, claim_indices: np.ndarray, texts: list[str], added_columns: dict[str, np.ndarray]
    ) -> Chunk:
        """Append `texts` and `added_columns` to the selected claims, and add the rows to `counts`."""
        # The votes and the row offset of `claims` describe the input table, not the output.
        options = replace(claims.options, row_offset=self.counts.rows, votes={})
        self.counts.rows += len(texts)
        self.counts.rows_without_notes += int((added_columns[NOTE_COUNT_COLUMN] == 0).sum())
        if AGE_COLUMN in added_columns:
            self.counts.rows_before_start += int((added_columns[AGE_COLUMN] < 0).sum())
        self.counts.rows_too_long += sum(len(text.encode()) > MAX_TEXT_BYTES for text in texts)
        selected_claims = claims.frame.iloc[claim_indices].reset_index(drop=True)
        frame = pd.concat([selected_claims, pd.DataFrame({self.text: texts} | added_columns)], axis=1)
        return replace(claims, frame=frame, options=options)


class _NoteCursor:
    """Forward-only access to the notes of each claim."""

    def __init__(self, store: NoteStore) -> None:
        self._entries = store.iter_notes_by_claim()
        self._current = next(self._entries, None)

    def get_notes(self, claim_position: int) -> list[Note]:
        """Return the notes of a claim. `claim_position` must not decrease between calls."""
        while self._current and self._current[0] < claim_position:
            self._current = next(self._entries, None)
        return self._current[1] if self._current and self._current[0] == claim_position else []


def _select_texts_by_cutoff(notes: list[Note], cutoff_day: float, day_end: float) -> list[str]:
    """Compare instants if both a note and the cut-off have a time zone, and otherwise calendar days."""
    cutoff_has_zone = not math.isnan(day_end)
    return [
        note.text
        for note in notes
        if (note.instant < day_end if cutoff_has_zone and note.has_zone else note.day <= cutoff_day)
    ]
