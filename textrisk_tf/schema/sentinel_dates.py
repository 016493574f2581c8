"""Sentinel dates: the epochs and maximum values that software writes in place of a missing date."""

import numpy as np

_EPOCH_DAYS = np.array(
    [
        *("1800-01-01", "1858-11-17", "1899-12-30", "1900-01-01", "1901-01-01", "1904-01-01"),
        *("1960-01-01", "1970-01-01", "1980-01-01", "2000-01-01"),
    ],
    "datetime64[D]",
).astype("float64")
_MAXIMUM_DAYS = np.array(["2079-06-06", "2099-01-01", "2099-12-31", "2199-12-31"], "datetime64[D]").astype("float64")
# A time zone moves an epoch by up to a day: 1970-01-01 is 1969-12-31 in New York.
SENTINEL_TOLERANCE_DAYS = 1.0
_MIN_DISTANCE_DAYS = 366
_MAX_DISTANCE_DAYS = 3653
_MAX_DISTANCE_IN_GAPS = 10


def find_sentinel_days(days: np.ndarray) -> tuple[float, ...]:
    """Return the epochs and maximum dates that are far from all other values of `days`, in days since 1970.

    1970-01-01 is a sentinel among recent loss dates, but a valid value among dates of birth.
    """
    unique_days = np.unique(np.floor(days[np.isfinite(days)]))
    regular_days = unique_days[~is_sentinel(unique_days, (*_EPOCH_DAYS, *_MAXIMUM_DAYS))]
    if regular_days.size == 0:
        return ()
    median_gap = np.median(np.diff(regular_days)) if regular_days.size > 1 else 0
    max_distance = np.clip(_MAX_DISTANCE_IN_GAPS * median_gap, _MIN_DISTANCE_DAYS, _MAX_DISTANCE_DAYS)
    # An epoch after all the dates may be the date of a forecast.
    candidates = [*_EPOCH_DAYS[regular_days[-1] > _EPOCH_DAYS], *_MAXIMUM_DAYS]
    return tuple(float(day) for day in candidates if np.abs(regular_days - day).min() > max_distance)


def is_sentinel(days: np.ndarray, sentinel_days: tuple[float, ...]) -> np.ndarray:
    """Return a mask of the `days` within `SENTINEL_TOLERANCE_DAYS` of any of `sentinel_days`."""
    mask = np.zeros(days.shape, bool)
    for sentinel_day in sentinel_days:
        mask |= np.abs(np.floor(days) - sentinel_day) <= SENTINEL_TOLERANCE_DAYS
    return mask
