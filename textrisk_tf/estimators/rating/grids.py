"""The rows of each covariate's rating table: its levels or its bands.

A grid's values are those of `ColumnReader`: float64 numbers with NaN for a missing one, or level indices with -1 for
an unseen level. The model is evaluated at the grid's `probes`, from which `tabulate` derives each row's effect.
"""

from itertools import pairwise

import numpy as np
import pandas as pd
from scipy import sparse

from textrisk_tf.families import Family
from textrisk_tf.metrics.binning import MISSING, OTHERS
from textrisk_tf.models.metadata import ColumnProfile
from textrisk_tf.schema.column_types import Categorical, Date, Numeric
from textrisk_tf.schema.sentinel_dates import SENTINEL_TOLERANCE_DAYS

# A profile's edge is within this relative distance of a round number.
_EDGE_TOLERANCE = 1.01e-6
_MILLISECOND_IN_DAYS = 1 / 86_400_000


class LevelGrid:
    """A row for each named level, then one for a missing value and one for all other levels.

    Attributes:
        probes: The level index of each row.
        base_value: The index of the level whose relativity is 1.
        shares: Each row's share of the training rows.
    """

    def __init__(self, column: Categorical) -> None:
        self.column = column
        named_indices = [index for index, level in enumerate(column.levels) if level]
        self._missing_index = column.levels.index("") if "" in column.levels else -1
        self.probes = np.array([*named_indices, self._missing_index, -1])
        if not column.levels:
            self.base_value = -1
        else:
            self.base_value = int(np.argmax(column.shares)) if column.credibility else 0
        listed_shares = np.array([*column.shares, 0.0])[self.probes[:-1]]
        self.shares = np.r_[listed_shares, max(1 - listed_shares.sum(), 0.0)]

    def locate(self, values: np.ndarray) -> np.ndarray:
        """Return the table row of each value. If missing values have no level, they are among the other levels."""
        row_indices = np.empty(len(self.column.levels) + 1, int)
        row_indices[self.probes[:-1]] = np.arange(len(self.probes) - 1)
        row_indices[-1] = len(self.probes) - 1
        return row_indices[values]

    def encode(self, values: np.ndarray) -> sparse.csr_array:
        """Return the indicators of the table rows, `[values, rows]`."""
        return sparse.eye_array(len(self.probes), format="csr")[self.locate(values)]

    def tabulate(self, effects: np.ndarray, family: Family) -> pd.DataFrame:
        """Return one target's table, given the `effects` on η at the `probes`."""
        levels = [self.column.levels[index] for index in self.probes[:-2]]
        table = pd.DataFrame({"kind": [*["level"] * len(levels), "missing", "other"]})
        return table.assign(
            level=[*levels, MISSING, OTHERS], relativity=family.as_multiplier(effects), coefficient=effects
        )


class BandGrid:
    """A row for each band, one for a missing value, and one for each sentinel date. η is linear within a band.

    Attributes:
        probes: The reference value of each band, two distinct values in each band, and NaN.
        base_value: The reference value of the band that has the training mean.
        shares: Each row's share of the training rows, or NaN if the profile does not determine it.
    """

    def __init__(self, column: Numeric, profile: ColumnProfile) -> None:
        self.column = column
        cumulative_shares = _select_edges(column, profile)
        self._edges = np.array(list(cumulative_shares), float)
        self._sentinel_days = np.array(column.sentinel_days if isinstance(column, Date) else (), float)
        minimum, maximum = column.valid_range or (-np.inf, np.inf)
        self._lows = np.r_[minimum, self._edges]
        self._highs = np.r_[self._edges, maximum]

        training_range = column.bounds or (self._edges[[0, -1]] if len(self._edges) else [column.mean] * 2)
        midpoints = np.clip([self._lows, self._highs], *training_range).mean(axis=0)
        if column.bounds and not np.mod(column.bounds, 1).any():
            # The values are likely to be integers, and the band over 2020 to 2021 then holds only 2021.
            midpoints = np.ceil(midpoints)
        self._references = np.clip(midpoints, self._lows, self._highs)
        self._starts = np.where(np.isfinite(self._lows), self._lows, self._references - column.scale)
        self._ends = np.where(np.isfinite(self._highs), self._highs, self._references + column.scale)
        self.probes = np.r_[self._references, self._starts, self._ends, np.nan]
        self.base_value = self._references[np.searchsorted(self._edges, column.mean)]
        band_shares = np.diff([0.0, *cumulative_shares.values(), 1.0]) * (1 - profile["missing"])
        self.shares = np.r_[band_shares, profile["missing"], np.zeros(len(self._sentinel_days))]

    def locate(self, values: np.ndarray) -> np.ndarray:
        """Return the table row of each value. A sentinel date is counted as a missing value."""
        return np.where(self._is_missing(values), len(self._lows), np.searchsorted(self._edges, values))

    def encode(self, values: np.ndarray) -> sparse.csr_array:
        """Return a ramp between each two edges and a missing-value indicator. Any sum of them is linear in a band."""
        is_missing = self._is_missing(values)
        imputed = np.where(is_missing, self.column.mean, values)[:, None]
        ramps = np.clip((imputed - self._edges[:-1]) / np.diff(self._edges), 0, 1)
        return sparse.csr_array(np.column_stack([ramps, is_missing]).astype(float))

    def tabulate(self, effects: np.ndarray, family: Family) -> pd.DataFrame:
        """Return one target's table, given the `effects` on η at the `probes`."""
        band_effects, start_effects, end_effects = np.split(effects[:-1], 3)
        bands = {
            "kind": "band",
            "level": self._format_band_labels(),
            "coefficient": band_effects,
            "low": self._lows,
            "high": self._highs,
            "reference": self._references,
            "slope": (end_effects - start_effects) / (self._ends - self._starts),
        }
        missing = {"kind": "missing", "level": [MISSING], "coefficient": effects[-1]}
        sentinels = {
            "kind": "sentinel",
            "level": pd.array(list(map(self.column.format_value, self._sentinel_days)), str),
            "coefficient": effects[-1],
            "low": self._sentinel_days - SENTINEL_TOLERANCE_DAYS,
            "high": self._sentinel_days + SENTINEL_TOLERANCE_DAYS + 1 - _MILLISECOND_IN_DAYS,
        }
        table = pd.concat(map(pd.DataFrame, (bands, missing, sentinels)), ignore_index=True)
        table.insert(2, "relativity", family.as_multiplier(table["coefficient"]))
        # A spreadsheet has no infinity, so an open end is empty.
        table[["low", "high"]] = table[["low", "high"]].replace([-np.inf, np.inf], np.nan)
        if self.column.trend:
            table["yearly_relativity"] = family.as_multiplier(table["slope"] * self.column.units_per_year)
        return table

    def _is_missing(self, values: np.ndarray) -> np.ndarray:
        return ~((values >= self._lows[0]) & (values <= self._highs[-1]))

    def _format_band_labels(self) -> list[str]:
        if not len(self._edges):
            return ["any value"]
        below_minimum = _get_edge_below_minimum(self.column)
        names = [
            self.column.format_value(self.column.bounds[0] if edge == below_minimum else edge) for edge in self._edges
        ]
        labels = [f"over {low} to {high}" for low, high in pairwise(names)] + [f"over {names[-1]}"]
        if self._edges[0] == below_minimum:
            return [f"below {names[0]}", labels[0].replace("over", "from"), *labels[1:]]
        return [f"up to {names[0]}", *labels]


Grid = LevelGrid | BandGrid


def _select_edges(column: Numeric, profile: ColumnProfile) -> dict[float, float]:
    """Return the ascending edges, which include every change of slope, and the share of values up to each."""
    if column.knots:
        # A refit keeps the knots, but an inferred trend changes slope at the ends of the new training range too.
        return dict.fromkeys(sorted({*column.knots, *(column.bounds if column.is_inferred_trend else ())}), np.nan)
    shares = {}
    for edge, share in zip(profile["edges"], np.cumsum(profile["shares"]), strict=False):
        # A profile has edges just above round numbers, and also just below the frequent ones.
        if (round_edge := _round_edge(edge)) <= edge:
            shares[round_edge] = share
    if column.is_inferred_trend:
        minimum, maximum = column.bounds
        shares = {edge: share for edge, share in shares.items() if minimum <= edge <= maximum}
        shares[maximum] = 1.0
        if minimum not in shares:
            shares[_get_edge_below_minimum(column)] = 0.0
    low, high = column.valid_range or (-np.inf, np.inf)
    return {edge: share for edge, share in sorted(shares.items()) if low < edge < high}


def _get_edge_below_minimum(column: Numeric) -> float:
    """Return an edge that separates the training range from the values before it, or NaN if the range is unknown."""
    return float(np.nextafter(column.bounds[0], -np.inf)) if column.bounds else np.nan


def _round_edge(edge: float) -> float:
    """Return the number with the fewest digits that is within `_EDGE_TOLERANCE` of `edge`."""
    candidates = [0.0, *(float(f"{edge:.{digit_count}g}") for digit_count in range(1, 18))]
    return next(value for value in candidates if abs(value - edge) <= _EDGE_TOLERANCE * abs(edge) + 1e-29)
