"""How far one model's predictions lie from another's."""

from typing import NamedTuple

import numpy as np

LARGE_CHANGE = 0.1


class Dislocation(NamedTuple):
    """The change from previous predictions to current ones.

    Attributes:
        level_change: The relative change of their total.
        large_change_share: The share of rows that move by more than `LARGE_CHANGE`, after that overall change.
    """

    level_change: float
    large_change_share: float


def compute_dislocation(previous: np.ndarray, current: np.ndarray) -> Dislocation:
    """Compare two predictions `[rows]`, on the rows where both are finite."""
    is_finite = np.isfinite(previous) & np.isfinite(current)
    previous = previous[is_finite].astype(float)
    current = current[is_finite].astype(float)
    if not previous.any():
        return Dislocation(np.nan, np.nan)
    # Absolute values keep the level defined for Gaussian predictions around zero.
    level_change = (current - previous).sum() / np.abs(previous).sum()
    changes = current - previous - level_change * np.abs(previous)
    is_large = np.abs(changes) > LARGE_CHANGE * np.abs(previous) * max(1 + level_change, 0.0)
    return Dislocation(float(level_change), float(is_large.mean()))
