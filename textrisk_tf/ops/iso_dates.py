"""In-graph parsing of ISO 8601 dates."""

from datetime import date

import numpy as np
import tensorflow as tf

_ISO_PATTERN = (
    r"^ *((?:18|19|20|21)\d\d)-(0[1-9]|1[0-2])(?:-([0-3]\d))?(?:[T ]([01]\d|2[0-3])(?::([0-5]\d))?"
    r"(?::([0-5]\d(?:\.\d{1,9})?))?(?:Z|([-+])([01]\d):?([0-5]\d)?)?)? *$"
)
# Rewrites a match as eight numbers. An absent field becomes 0, and both fields of the UTC offset get its sign.
_FIELDS_TEMPLATE = r"\1 \2 0\3 0\4 0\5 0\6 \70\8 \70\9"
_MIN_YEAR = 1800
_MONTH_START_DAYS = np.array(
    [(date(_MIN_YEAR + month // 12, month % 12 + 1, 1) - date(1970, 1, 1)).days for month in range(4801)], "float64"
)


def mask_sentinel_days(days: tf.Tensor, sentinel_days: tuple[float, ...], tolerance: float) -> tf.Tensor:
    """Replace the values that are within `tolerance` calendar days of one of `sentinel_days` with NaN."""
    distances = tf.abs(tf.floor(days)[:, None] - tf.constant(sentinel_days, tf.float64))
    return tf.where(tf.reduce_any(distances <= tolerance, axis=1), np.float64(np.nan), days)


def parse_iso_dates(dates: tf.Tensor) -> tf.Tensor:
    """Convert strings such as "2024-01-31", "2024-01" or "2024-01-31T10:30:00+01:00" to float64 days since 1970.

    A blank string gives NaN, and an invalid date gives infinity.
    """
    unique_dates, inverse_indices = tf.unique(dates)
    is_iso = tf.strings.regex_full_match(unique_dates, _ISO_PATTERN)
    fields = tf.strings.regex_replace(tf.where(is_iso, unique_dates, "1970-01"), _ISO_PATTERN, _FIELDS_TEMPLATE)
    numbers = tf.strings.to_number(tf.raw_ops.StringSplit(input=fields, delimiter=" ").values, tf.float64)
    year, month, day, hour, minute, second, zone_hour, zone_minute = tf.unstack(tf.reshape(numbers, [-1, 8]), axis=1)
    month_indices = tf.cast((year - _MIN_YEAR) * 12 + month - 1, tf.int32)
    days = tf.gather(_MONTH_START_DAYS, month_indices) + tf.maximum(day - 1, 0)
    is_valid = is_iso & (days < tf.gather(_MONTH_START_DAYS, month_indices + 1))
    days += (hour - zone_hour) / 24 + (minute - zone_minute) / 1440 + second / 86400
    fallback = tf.where(tf.strings.strip(unique_dates) == "", np.float64(np.nan), np.float64(np.inf))
    return tf.gather(tf.where(is_valid, days, fallback), inverse_indices)
