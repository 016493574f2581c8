"""Detection of predictions far above all those in training, which would dominate the expected total."""

import numpy as np
import pandas as pd

from textrisk_tf.inference.fitted_model import FittedModel
from textrisk_tf.monitoring.significance import TOTAL_TOLERANCE
from textrisk_tf.monitoring.table_chunk import MonitoredChunk

_MAX_TRAINING_MULTIPLE = 5
_MAX_LISTED_ROWS = 10
_EPSILON = 1e-30


class ExtremePredictions:
    """Accumulates the extreme predictions of a regressor over the chunks of a table, in constant memory."""

    def __init__(self, model: FittedModel) -> None:
        self.targets = model.schema_.targets
        self.target_cards = [model.card_["targets"][target] for target in self.targets]
        self.row_counts = np.zeros(len(self.targets), int)
        self.extreme_totals = np.zeros(len(self.targets))
        self.other_totals = np.zeros(len(self.targets))
        # For each target, the (row number, prediction) pairs with the largest absolute predictions.
        self.largest: list[list[tuple[int, float]]] = [[] for _ in self.targets]

    def add(self, chunk: MonitoredChunk) -> np.ndarray:
        """Record a chunk, and return the `[rows, targets]` mask of its extreme predictions."""
        predictions = chunk.predictions
        magnitudes = np.nan_to_num(np.abs(predictions))
        extreme_mask = magnitudes > _MAX_TRAINING_MULTIPLE * self._get_training_maxima(chunk) * _compute_growth(chunk)
        self.row_counts += extreme_mask.sum(axis=0)
        self.extreme_totals += magnitudes.sum(axis=0, where=extreme_mask)
        self.other_totals += magnitudes.sum(axis=0, where=~extreme_mask)
        for target_index, largest in enumerate(self.largest):
            row_indices = np.flatnonzero(extreme_mask[:, target_index])
            row_numbers = chunk.options.row_offset + row_indices + 1
            largest += zip(row_numbers.tolist(), predictions[row_indices, target_index].tolist(), strict=True)
            largest.sort(key=lambda pair: -abs(pair[1]))
            del largest[_MAX_LISTED_ROWS:]
        return extreme_mask

    def _get_training_maxima(self, chunk: MonitoredChunk) -> np.ndarray:
        """Return the `[rows, targets]` largest training predictions, scaled to each row's exposure if necessary."""
        exposures = np.abs(chunk.columns.get(chunk.schema.exposure or "", np.ones(len(chunk))))
        return np.column_stack(
            [
                card["max_prediction"] * (exposures if card["max_prediction_per_exposure"] else np.ones(len(chunk)))
                for card in self.target_cards
            ]
        )

    def to_frame(self) -> pd.DataFrame | None:
        """Return the largest extreme predictions of each target, or None if there are none."""
        flagged = self.extreme_totals > TOTAL_TOLERANCE * self.other_totals
        records = [
            (target, row_number, prediction, self.row_counts[target_index], flagged[target_index])
            for target_index, target in enumerate(self.targets)
            for row_number, prediction in self.largest[target_index]
        ]
        columns = ["target", "row", "prediction", "extreme_rows", "flagged"]
        return pd.DataFrame(records, columns=columns) if records else None


def _compute_growth(chunk: MonitoredChunk) -> np.ndarray:
    """Return each target's median growth factor from the model's trend, at least 1. One mistyped year cannot set it."""
    factors = np.abs(chunk.rates) / (np.abs(chunk.detrended_rates) + _EPSILON)
    return np.maximum(np.quantile(np.nan_to_num(factors, nan=1.0), 0.5, axis=0, method="lower"), 1)
