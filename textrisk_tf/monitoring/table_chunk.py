"""One scored chunk of a monitored table."""

from copy import copy
from functools import cached_property

import numpy as np
import pandas as pd

from textrisk_tf.inference.fitted_model import FittedModel
from textrisk_tf.inference.scored_table import ScoredTable
from textrisk_tf.schema.frames import find_header


class MonitoredChunk(ScoredTable):
    """A `ScoredTable` with NaN rates for the rows that cannot be scored, which a scheduled job reports and skips."""

    def __init__(self, model: FittedModel, frame: pd.DataFrame) -> None:
        weight_column = model.card_["settings"]["weight"]
        defaults = dict.fromkeys(model.schema_.outcomes, np.nan) | ({weight_column: 1.0} if weight_column else {})
        absent = {name: value for name, value in defaults.items() if find_header(frame.columns, name) is None}
        super().__init__(model, frame.assign(**absent))
        self.has_outcomes = not absent.keys() >= set(model.schema_.outcomes)

    @cached_property
    def rates(self) -> np.ndarray:
        return np.where(self._has_valid_exposure_and_offset[:, None], self._outputs[0], np.nan)

    @cached_property
    def _has_valid_exposure_and_offset(self) -> np.ndarray:
        exposure = self.columns.get(self.schema.exposure or "", np.ones(len(self)))
        return np.isfinite(exposure) & (exposure >= 0) & np.isfinite(self.columns.get(self.schema.offset or "", 0.0))

    @property
    def predictions(self) -> np.ndarray:
        """The rates times the exposure, as the `score` command writes them."""
        return self.rates * self.columns[self.schema.exposure][:, None] if self.schema.exposure else self.rates

    def replace_invalid_exposures(self) -> ScoredTable:
        """Return a copy with the same rates, and 1 for each exposure and offset that parsing outcomes would reject."""
        scored = copy(self)
        scored.columns = self.columns | {
            name: np.where(self._has_valid_exposure_and_offset, self.columns[name], 1.0)
            for name in filter(None, (self.schema.exposure, self.schema.offset))
        }
        scored.rates = self.rates
        return scored
