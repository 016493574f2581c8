"""The result of `monitor`, and its formatting as text and JSON."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from textrisk_tf.display.number_formatting import format_fixed, format_number, format_percent
from textrisk_tf.errors import format_count
from textrisk_tf.metrics.dislocation import LARGE_CHANGE
from textrisk_tf.terminal import escape_control_characters

_MAX_LISTED_SEGMENTS = 10
_MAX_TARGETS_BY_PERIOD = 5
_COLUMN_FORMATTERS: dict[str, Callable[[float], str]] = {
    **dict.fromkeys(["share", "limit", "share_down", "share_up", "change"], format_percent),
    **dict.fromkeys(["ratio", "low", "high"], format_fixed),
}


@dataclass
class Monitoring:
    """The result of `monitor`. Print it for a summary. A table that does not apply is None.

    Attributes:
        rows: The number of rows that were read.
        drift: Each measure in training and now.
        distributions: The bands behind each stability index.
        actual_vs_expected: The totals by target and period, if the table has outcomes.
        dislocation: How many rows move by how much from the previous model's predictions.
        segments: That change for each level or band of each covariate.
        remarks: What was not checked, and why.
        extreme_predictions: The row numbers of the largest predictions that are far above those in training.
        large_changes: Each target's share of rows that move by over 10%, against the limit `max_dislocation`.
        fingerprint, previous_fingerprint: The `fingerprint_` of the model and of the previous model.
    """

    rows: int
    drift: pd.DataFrame
    distributions: pd.DataFrame
    actual_vs_expected: pd.DataFrame | None
    dislocation: pd.DataFrame | None
    segments: pd.DataFrame | None
    remarks: list[str]
    extreme_predictions: pd.DataFrame | None = None
    large_changes: pd.DataFrame | None = None
    fingerprint: str | None = None
    previous_fingerprint: str | None = None

    @property
    def flags(self) -> list[str]:
        """A message for each flagged check."""
        flags = self._describe_large_changes() + self._describe_extreme_predictions()
        flags += [
            f"The {row.measure} is {_format_value(row.now)}"
            + ("." if row.measure.startswith("stability") else f", against {_format_value(row.training)} in training.")
            for row in self.drift.itertuples()
            if row.flagged
        ]
        return flags + [
            f"Actual {row.target} {'in all' if row.period == 'all' else f'in period {row.period}'} is "
            f"{_format_value(row.actual)}, against {_format_value(row.expected)} expected."
            for row in (() if self.actual_vs_expected is None else self.actual_vs_expected.itertuples())
            if row.flagged
        ]

    def _describe_large_changes(self) -> list[str]:
        if self.large_changes is None:
            return []
        return [
            f"The dislocation of {row.target} is unknown, since no row can be scored by both models."
            if np.isnan(row.share)
            else f"The prediction of {row.target} moves by over {LARGE_CHANGE:.0%} from the previous model's in "
            f"{format_percent(row.share)} of rows, against a limit of {format_percent(row.limit)}."
            for row in self.large_changes.itertuples()
            if row.flagged
        ]

    def _describe_extreme_predictions(self) -> list[str]:
        if self.extreme_predictions is None:
            return []
        return [
            f"The prediction of {largest.target} is extreme in {format_count(largest.extreme_rows, 'row')}; "
            f"the largest is {_format_value(largest.prediction)}, in data row {largest.row}."
            for largest in self.extreme_predictions.drop_duplicates("target").itertuples()
            if largest.flagged
        ]

    @property
    def flagged(self) -> bool:
        """Whether any check is flagged."""
        return bool(self.flags)

    def to_json(self) -> str:
        """Serialize the flags and every table.

        Returns:
            One JSON object, as text.
        """
        fields = {
            name: json.loads(value.to_json(orient="records", double_precision=15))
            if isinstance(value, pd.DataFrame)
            else value
            for name, value in vars(self).items()
        }
        return json.dumps({"flagged": self.flagged, "flags": self.flags} | fields, indent=1)

    def __str__(self) -> str:
        status = f"{len(self.flags):,} flagged:" if self.flagged else "nothing is flagged."
        header = "\n".join([f"{self.rows:,} rows; {status}", *(f"- {flag}" for flag in self.flags), *self.remarks])
        sections = [f"{title}\n{_format_table(table)}" for title, table in self._iter_sections() if len(table)]
        footer = f"Model fingerprint: {self.fingerprint}"
        if self.previous_fingerprint:
            footer += f"\nPrevious model's fingerprint: {self.previous_fingerprint}"
        return escape_control_characters("\n\n".join([header, *sections, footer]))

    def _iter_sections(self) -> Iterator[tuple[str, pd.DataFrame]]:
        if self.extreme_predictions is not None:
            yield (
                "The largest extreme predictions",
                self.extreme_predictions[["target", "row", "prediction"]].astype({"row": str}),
            )
        yield "Drift from training", self.drift
        variables = self.distributions["variable"]
        flagged_measures = set(self.drift["measure"][self.drift["flagged"]])
        is_flagged = ("stability index of " + variables).isin(flagged_measures)
        yield "Shares of the rows", self.distributions[is_flagged | variables.str.startswith("λ of ")]
        if (totals := self.actual_vs_expected) is not None:
            if totals["target"].nunique() > _MAX_TARGETS_BY_PERIOD:
                totals = totals[(totals["period"] == "all") | totals["flagged"]]
            yield "Actual against expected; chance alone puts the ratio between low and high", totals
        if self.large_changes is not None:
            yield f"The share of rows that move by over {LARGE_CHANGE:.0%}", self.large_changes
        if self.dislocation is not None and self.segments is not None:
            yield "Change from the previous model", self.dislocation
            ranked_segments = self.segments.sort_values("change", key=np.abs, ascending=False, kind="stable")
            title = "The segments that move most, with the shares of their rows that move down or up by over 10%"
            yield title, ranked_segments.head(_MAX_LISTED_SEGMENTS)


def _format_value(value: float) -> str:
    return format_number(value, 3)


def _format_table(table: pd.DataFrame) -> str:
    """Format `table` as plain text, with strings left-aligned and numbers right-aligned."""
    columns = []
    for name, values in table.items():
        justify = str.ljust
        if name == "flagged":
            entries = ["", *("flagged" if is_flagged else "" for is_flagged in values)]
        elif values.dtype.kind in "fi":
            entries = [str(name), *map(_COLUMN_FORMATTERS.get(name, _format_value), values)]
            justify = str.rjust
        else:
            entries = [str(name), *values]
        width = max(map(len, entries))
        columns.append([justify(entry, width) for entry in entries])
    return "\n".join("  ".join(fields).rstrip() for fields in zip(*columns, strict=True))
