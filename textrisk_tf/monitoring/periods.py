"""Assignment of a streamed table's rows to the periods by which outcomes are totaled."""

import numpy as np
import pandas as pd

from textrisk_tf.errors import InputError
from textrisk_tf.inference.scored_table import ScoredTable
from textrisk_tf.metrics.binning import MISSING, coarsen_periods
from textrisk_tf.schema import Date
from textrisk_tf.schema.frames import get_column
from textrisk_tf.schema.type_inference import infer_time_type

_MAX_DATE_LABELS = 24
_MAX_TRACKED_PERIODS = 1200
# Sorts after every period.
_MISSING_PERIOD = np.inf


class PeriodBinner:
    """Bins the time column `name`, whose type is inferred from the first chunk's `values`.

    Dates are tracked by month, and labeled by quarter or year if there are over 24 months. Each number is a period.
    """

    def __init__(self, name: str, values: pd.Series) -> None:
        self.name = name
        self.quantity_type = infer_time_type(values)
        self._observed_periods: set[float] = set()

    def assign_periods(self, scored: ScoredTable) -> np.ndarray:
        """Return each row's period: its number, or for a date its count of months since January 1970."""
        hint = "Correct those rows, or give --time (time=) a column of dates, years or other numbered periods."
        values = get_column(scored.frame, self.name)
        periods = scored.parser.parse_quantity(values, self.name, self.quantity_type.parser_class, hint)
        not_missing = np.isfinite(periods)
        if self.quantity_type is Date:
            periods = np.floor(np.where(not_missing, periods, 0)).astype("M8[D]").astype("M8[M]").astype(float)
        self._observed_periods.update(np.unique(periods[not_missing]).tolist())
        if len(self._observed_periods) > _MAX_TRACKED_PERIODS:
            raise InputError(
                f"Column '{self.name}' has more than {_MAX_TRACKED_PERIODS:,} periods. Give --time (time=) a column of "
                "dates, years or other numbered periods."
            )
        return np.where(not_missing, periods, _MISSING_PERIOD)

    def format_labels(self) -> dict[float, str]:
        """Return the label of each observed period, in chronological order."""
        periods = sorted(self._observed_periods)
        if self.quantity_type is Date:
            months = pd.PeriodIndex.from_ordinals(np.array(periods, int), freq="M")
            labels = list(coarsen_periods(months, ("M", "Q", "Y"), _MAX_DATE_LABELS).astype(str))
        else:
            labels = [f"{period:.10g}" for period in periods]
        return dict(zip(periods, labels, strict=True)) | {_MISSING_PERIOD: MISSING}
