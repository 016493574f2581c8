"""Counts of the notes and claims that a join excluded or flagged."""

from dataclasses import dataclass, field
from datetime import date

from textrisk_tf.errors import format_count
from textrisk_tf.schema.model_schema import MAX_TEXT_BYTES

# A note dated more days than this before its claim's start has a wrong date, and may postdate the cut-off.
MAX_DAYS_BEFORE_START = 180


@dataclass
class NoteCounts:
    """The statistics of a join. The field names are the keys of `attrs["note_counts"]`.

    `notes_end` is an ISO date, and the `first_*` fields are data row numbers. `too_young` maps an age to the number of
    claims that have not reached it.
    """

    claims: int = 0
    notes: int = 0
    rows: int = 0
    notes_end: str = ""
    notes_without_claim: int = 0
    first_note_without_claim: int | None = None
    notes_matching_without_zeros: int = 0
    notes_with_ambiguous_key: int = 0
    notes_before_start: int = 0
    first_note_before_start: int | None = None
    too_young: dict[int, int] = field(default_factory=dict)
    rows_without_notes: int = 0
    rows_before_start: int = 0
    rows_too_long: int = 0

    def format_warnings(self) -> list[str]:
        """Return one clause for each anomaly that occurred."""
        messages = []
        if self.notes_without_claim:
            messages.append(
                f"{format_count(self.notes_without_claim, 'note')} matched no claim, first data row "
                f"{self.first_note_without_claim}"
            )
        if self.notes_matching_without_zeros:
            messages.append(
                f"{self.notes_matching_without_zeros:,} of those would match but for leading zeros, which a "
                "spreadsheet may have dropped; export both keys as text"
            )
        if self.notes_with_ambiguous_key:
            messages.append(
                f"{self.notes_with_ambiguous_key:,} of the unmatched notes would match but for letter case, spacing or "
                "number format, which distinguish other keys; write each claim's key one way in both tables"
            )
        if self.notes_before_start:
            messages.append(
                f"left out {format_count(self.notes_before_start, 'note')} dated more than {MAX_DAYS_BEFORE_START} "
                f"days before the claim's start, first data row {self.first_note_before_start}; check those dates"
            )
        messages += [
            f"{format_count(claim_count, 'claim')} got no row for age {age}, not being that old when the notes end on "
            f"{self.notes_end}"
            for age, claim_count in sorted(self.too_young.items())
        ]
        if self.notes_end > date.today().isoformat():
            messages.append(
                f"the notes end in the future, on {self.notes_end}; correct that date, or with ages state the true "
                "end (--notes-end, or notes_end=)"
            )
        row_counts = {
            "had no note by the cut-off, and got an empty text": self.rows_without_notes,
            "had a start after the cut-off, and got a negative age": self.rows_before_start,
            f"got a text of more than the {MAX_TEXT_BYTES:,} bytes that a model reads": self.rows_too_long,
        }
        return messages + [
            f"{format_count(count, 'row')} {description}" for description, count in row_counts.items() if count
        ]
