"""The change in predictions from a previous model's, by size and by segment."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import pandas as pd
from scipy import sparse

from textrisk_tf.errors import InputError
from textrisk_tf.inference.fitted_model import FittedModel
from textrisk_tf.inference.scoring_counts import ScoringCounts
from textrisk_tf.metrics.binning import MISSING, OTHERS
from textrisk_tf.metrics.dislocation import LARGE_CHANGE
from textrisk_tf.monitoring.bands import format_band_labels
from textrisk_tf.monitoring.table_chunk import MonitoredChunk
from textrisk_tf.schema.frames import find_header
from textrisk_tf.schema.grouping import MIN_SOURCES
from textrisk_tf.schema.level_matching import match_levels
from textrisk_tf.serialization.column_profiles import compute_text_lengths

_CHANGE_EDGES = [-0.5, -0.25, -0.1, -0.05, 0.05, 0.1, 0.25, 0.5]
_CHANGE_LABELS = [
    f"below {_CHANGE_EDGES[0]:+.0%}",
    *(f"{low:+.0%} to {high:+.0%}" for low, high in pairwise(_CHANGE_EDGES)),
    f"above {_CHANGE_EDGES[-1]:+.0%}",
]
_TOTAL_COLUMNS = ["rows", "previous", "now", "down", "up", "recoded"]


class PredictionChanges:
    """Accumulates prediction changes for the targets that both models predict, on the rows that both can score.

    For classifiers, it compares the probabilities of the previous model's predicted class, and counts the rows whose
    predicted class changes as `recoded`.
    """

    def __init__(self, model: FittedModel, previous_model: FittedModel) -> None:
        self.schema = model.schema_
        self.card = model.card_
        self.previous_model = previous_model
        previous_schema = previous_model.schema_
        headers = {name: find_header(previous_schema.outcomes, name) for name in self.schema.outcomes}
        self.target_mapping = {name: header for name, header in headers.items() if header}
        if not self.target_mapping or bool(previous_schema.label) != bool(self.schema.label):
            raise InputError(
                f"The previous model predicts {', '.join(previous_schema.outcomes)}, and this one "
                f"{', '.join(self.schema.outcomes)}. Compare two regressors or two classifiers that share a target."
            )
        self.labels: dict[str | None, list[str]] = {None: _CHANGE_LABELS}
        # By target and variable, `[segments, totals]`. The variable None is the size of the change.
        self.totals: dict[tuple[str, str | None], np.ndarray] = {}

    def add(self, chunk: MonitoredChunk) -> None:
        """Add a chunk to the totals."""
        segment_indicators = {}
        for variable, labels, segment_indices in self._iter_segmentations(chunk):
            self.labels[variable] = labels
            segment_indicators[variable] = _build_indicator_matrix(segment_indices, len(labels))
        for target, previous, current, is_recoded in self._iter_prediction_pairs(chunk):
            change = (current - previous) / np.maximum(np.abs(previous), np.finfo("float32").tiny)
            values = np.column_stack(
                [np.ones(len(chunk)), previous, current, change < -LARGE_CHANGE, change > LARGE_CHANGE, is_recoded]
            )
            values[np.isnan(change)] = 0
            change_indices = np.searchsorted(_CHANGE_EDGES, np.nan_to_num(change))
            change_indicators = _build_indicator_matrix(change_indices, len(_CHANGE_LABELS))
            for name, indicators in [(None, change_indicators), *segment_indicators.items()]:
                self.totals[target, name] = self.totals.get((target, name), 0) + indicators @ values

    def _iter_prediction_pairs(self, chunk: MonitoredChunk) -> Iterator[tuple[str, np.ndarray, np.ndarray, np.ndarray]]:
        """Yield each shared target, its previous and current predictions, and whether the predicted class changed."""
        previous_targets = self.previous_model.schema_.targets
        current = chunk.predictions
        previous = self.previous_model.scorer_.compute_outputs(chunk.frame, ScoringCounts())["lambda"].astype(float)
        if self.schema.label:
            class_indices = match_levels(previous_targets, self.schema.targets)[previous.argmax(axis=1)]
            probabilities = current[np.arange(len(chunk)), class_indices] * (class_indices >= 0)
            yield self.schema.label, previous.max(axis=1), probabilities, current.argmax(axis=1) != class_indices
            return
        for target, previous_target in self.target_mapping.items():
            previous_index = previous_targets.index(previous_target)
            current_index = self.schema.targets.index(target)
            yield target, previous[:, previous_index], current[:, current_index], np.zeros(len(chunk))

    def _iter_segmentations(self, chunk: MonitoredChunk) -> Iterator[tuple[str, list[str], np.ndarray]]:
        """Yield each variable's name, its segment labels and each row's segment index. Unseen levels are pooled."""
        for category in self.schema.categorical:
            labels = [*(level or MISSING for level in category.levels), OTHERS]
            yield category.name, labels, category.find_level_indices(chunk.columns[category.name]) % len(labels)
        for name in [*(numeric.name for numeric in self.schema.numeric), *self.schema.texts]:
            quantity = self.schema.quantities.get(name)
            variable = name if quantity else f"length of {name}"
            values = chunk.columns[name] if quantity else compute_text_lengths(chunk.columns[name])
            default_edges = (quantity.knots[1:-1] or [quantity.mean]) if quantity else []
            edges = self.card["profiles"][name]["edges"] or default_edges
            labels = [*format_band_labels(edges, quantity), MISSING]
            yield variable, labels, np.where(np.isnan(values), len(labels) - 1, np.searchsorted(edges, values))

    def _concatenate_totals(self, by_segment: bool) -> pd.DataFrame:
        tables = [
            pd.DataFrame(totals, columns=_TOTAL_COLUMNS).assign(
                target=target, variable=variable, label=self.labels[variable]
            )
            for (target, variable), totals in self.totals.items()
            if (variable is not None) == by_segment
        ]
        columns = ["target", "variable", "label", *_TOTAL_COLUMNS]
        table = pd.concat(tables, ignore_index=True)[columns] if tables else pd.DataFrame(columns=columns)
        return table.astype({"rows": int, "recoded": int}).drop(columns=[] if self.schema.label else "recoded")

    def build_change_table(self) -> pd.DataFrame:
        """Return the `rows`, their `share` and the totals `previous` and `now`, by `target` and size of `change`."""
        table = self._concatenate_totals(by_segment=False).rename(columns={"label": "change"})
        table["share"] = table["rows"] / table.groupby("target")["rows"].transform("sum")
        return table.filter(["target", "change", "rows", "share", "previous", "now", "recoded"])

    def build_limit_table(self, max_share: float | None) -> pd.DataFrame:
        """Return each target's `share` of rows that move by over 10%, and whether it is `flagged` above `max_share`."""
        totals = self._concatenate_totals(by_segment=False).groupby("target", sort=False)[["rows", "down", "up"]].sum()
        shares = (totals["down"] + totals["up"]) / totals["rows"]
        # A share is NaN if no row has both predictions, which must not pass a limit.
        flagged = max_share is not None and ~(shares <= max_share)
        return pd.DataFrame({"share": shares, "limit": np.float64(max_share), "flagged": flagged}).reset_index()

    def build_segment_table(self) -> pd.DataFrame:
        """Return the totals, their `change` and the shares of rows that move by over 10%, by variable and segment."""
        table = self._concatenate_totals(by_segment=True).rename(columns={"label": "segment"})
        table = table[table["rows"] >= max(self.card["min_sources"], MIN_SOURCES)].reset_index(drop=True)
        return table.drop(columns=["down", "up"]).assign(
            change=(table["now"] - table["previous"]) / table["previous"].abs(),
            share_down=table["down"] / table["rows"],
            share_up=table["up"] / table["rows"],
        )


def _build_indicator_matrix(segment_indices: np.ndarray, segment_count: int) -> sparse.csc_array:
    """Return the `[segments, rows]` one-hot matrix of `segment_indices`."""
    row_count = len(segment_indices)
    return sparse.csc_array((np.ones(row_count), segment_indices, np.arange(row_count + 1)), (segment_count, row_count))
