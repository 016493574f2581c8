"""A spline approximation of the gamma survival function. SciPy's exact one would dominate a censored fit's time."""

from functools import lru_cache

import numpy as np
from scipy import special
from scipy.interpolate import CubicSpline

_KNOT_COUNT = 3000


def get_max_gamma_argument(shape: float) -> float:
    """Return the largest supported `x`. The tail probability underflows slightly above it."""
    return shape + 30 * np.sqrt(shape) + 300


def compute_log_gamma_tail(shape: float, x: np.ndarray) -> np.ndarray:
    """Return log P(X > x) for a gamma distribution with this `shape` and scale 1."""
    spline = _fit_log_cumulative_hazard(shape)
    return -np.exp(spline(np.maximum(np.log(x), spline.x[0])))


@lru_cache(8)
def _fit_log_cumulative_hazard(shape: float) -> CubicSpline:
    """Return the log cumulative hazard as a spline in log x."""
    min_x = max(special.gammaincinv(shape, 1e-25), 1e-200)
    log_range = np.log([min_x, get_max_gamma_argument(shape)]) - np.log(shape)
    # The function is nearly linear at both ends, so sinh spacing concentrates the knots around the mean.
    width = 1 / np.sqrt(max(shape, 1.0))
    start, stop = np.arcsinh(log_range / width)
    x = shape * np.exp(width * np.sinh(np.linspace(start, stop, _KNOT_COUNT)))
    cdf = special.gammainc(shape, x)
    cumulative_hazard = np.where(cdf < 0.5, -np.log1p(-np.minimum(cdf, 0.5)), -np.log(special.gammaincc(shape, x)))
    return CubicSpline(np.log(x), np.log(cumulative_hazard))
