"""Inference of a column's type and encoding from its training values."""

import warnings
from dataclasses import replace

import numpy as np
import pandas as pd

from textrisk_tf.errors import DataWarning, InputError, format_count, raise_for_invalid_rows
from textrisk_tf.schema.column_types import Categorical, Date, Duration, Numeric
from textrisk_tf.schema.date_parser import DateParser
from textrisk_tf.schema.format_inference import INVALID_VALUE_HINT
from textrisk_tf.schema.level_digests import to_exact_digest_label, to_loose_digest_label
from textrisk_tf.schema.level_matching import describe_ambiguous_levels, find_ambiguous_levels, get_exact_keys
from textrisk_tf.schema.model_schema import MAX_LEVELS
from textrisk_tf.schema.name_detection import is_ordinary_label, is_short_code
from textrisk_tf.schema.number_parser import DurationParser, NumberParser
from textrisk_tf.schema.sentinel_dates import find_sentinel_days, is_sentinel
from textrisk_tf.schema.string_conversion import (
    compute_level_keys,
    get_declared_levels,
    is_declared_categorical,
    to_strings,
)

YEAR_RANGE = (1800.0, 2100.0)
_KNOT_QUANTILES = np.r_[0, 0.02, 0.05, np.linspace(0.1, 0.9, 9), 0.95, 0.98, 0.995, 1]
_MAX_CODE_COUNT = 12
# The tolerated float32 rounding error, in standard deviations. The scoring interfaces agree to this tolerance.
_MAX_ROUNDING_ERROR = 1e-5
_MIN_NUMERIC_DATE_SHARE = 0.9
_MIN_IDENTIFIER_ROW_SHARE = 0.9
_MAX_LEVELS_WITHOUT_CREDIBILITY = 100
# In a table this small, such as one of rating cells, an ordinary level may have few rows.
_MAX_SMALL_TABLE_SOURCES = 100


def infer_quantity_type(values: pd.Series, is_declared_numeric: bool = False) -> type[Numeric] | None:
    """Return the quantity type of the majority of `values`, or None if the column is categorical.

    With `is_declared_numeric`, the result is never None, and a string of digits is a number, not a date or a code.
    """
    if values.dtype.kind in "Mm":
        return Date if values.dtype.kind == "M" else Duration
    is_boolean = values.dtype.kind == "b" or pd.api.types.infer_dtype(values, skipna=True) == "boolean"
    if not is_declared_numeric and (is_boolean or is_declared_categorical(values)):
        return None
    number_parser = NumberParser(values)
    if number_parser.parsable_share > 0.5:
        if not is_declared_numeric and _is_numeric_date_column(values, number_parser):
            return Date
        return Numeric if is_declared_numeric or not number_parser.has_leading_zeros else None
    if number_parser.is_missing.all():
        return Numeric
    if DateParser(values).parsable_share > 0.5:
        return Date
    duration_parser = DurationParser(values)
    unit_count = duration_parser.count_rows(duration_parser.has_unit)
    if unit_count > 0.5 * duration_parser.count_rows(~duration_parser.is_missing):
        return Duration
    return Numeric if is_declared_numeric else None


def infer_time_type(values: pd.Series) -> type[Numeric]:
    """Return the quantity type of a column that orders rows in time, even if it has a categorical dtype.

    Zero-padded values of up to three digits, such as months 01 to 12, are numbers. Longer ones must be dates.
    """
    quantity_type = infer_quantity_type(values) or infer_quantity_type(values.astype(object))
    return quantity_type or (Numeric if all(len(value.strip()) <= 3 for value in to_strings(values)) else Date)


def _is_numeric_date_column(values: pd.Series, number_parser: NumberParser) -> bool:
    """Return whether nearly all numbers are also valid dates, such as 20240131, 202401, 31012024 or 01.2024."""
    numbers = np.fmax(*number_parser.parsed_values.values())
    years = np.array([numbers // 10_000, numbers // 100, numbers % 10_000 * (numbers > 1e6), numbers % 1 * 10_000])
    has_plausible_year = np.logical_or.reduce((years > 1899) & (years < 2100))
    non_missing_count = number_parser.count_rows(~number_parser.is_missing)
    return (
        number_parser.count_rows(has_plausible_year) > _MIN_NUMERIC_DATE_SHARE * non_missing_count
        and DateParser(values).parsable_share > _MIN_NUMERIC_DATE_SHARE
    )


def fit_numeric(quantity_type: type[Numeric], name: str, values: np.ndarray, has_knots: bool) -> tuple[Numeric, str]:
    """Return the encoding of a quantity with the parsed training `values`, and a description for the column summary."""
    raise_for_invalid_rows(np.abs(values) > np.finfo("float32").max, name, "must be finite", INVALID_VALUE_HINT)
    sentinel_days = find_sentinel_days(values) if quantity_type is Date else ()
    sentinel_mask = is_sentinel(values, sentinel_days)
    # Sorting makes the rounding of the mean independent of the rows' order.
    observed = np.sort(values[~np.isnan(values) & ~sentinel_mask])
    if not len(observed):
        raise InputError(f"Column '{name}' is empty in every row. Leave it out.")
    missing_count = len(values) - len(observed)
    minimum = float(observed.min())
    maximum = float(observed.max())
    scale = float(observed.std()) if np.ptp(observed) else 1.0
    knots = np.unique(np.quantile(observed, _KNOT_QUANTILES)) if has_knots and minimum < maximum else np.array([])
    quantity = quantity_type(
        name,
        mean=float(observed.mean()),
        scale=scale,
        flags_missing=missing_count > 0,
        knots=tuple(knots.tolist()),
        bounds=(minimum, maximum),
        dtype=quantity_type.dtype if quantity_type is Date or _is_float32_sufficient(observed, scale) else "float64",
    )
    if isinstance(quantity, Date):
        quantity = replace(quantity, sentinel_days=sentinel_days)
    value_range = f"{quantity.format_value(minimum)} to {quantity.format_value(maximum)}"
    description = f"{quantity_type.kind}, {value_range}, {missing_count:,} missing"
    if sentinel_mask.any():
        description += f", including {format_count(int(sentinel_mask.sum()), 'sentinel date')}"
    return quantity, description


def _is_float32_sufficient(values: np.ndarray, scale: float) -> bool:
    max_magnitude = float(np.abs(values).max())
    # float32 represents integers exactly up to 2 ** 24. The lower limit leaves a margin for larger values in scoring.
    is_exact = (values.astype("float32") == values).all() and max_magnitude < 2**22
    return bool(is_exact or np.spacing(np.float32(max_magnitude)) < _MAX_ROUNDING_ERROR * scale)


def is_calendar_time(quantity_type: type[Numeric], values: np.ndarray) -> bool:
    """Return whether the column holds dates, or integers within `YEAR_RANGE`."""
    if quantity_type is not Numeric:
        return quantity_type is Date
    observed = values[~np.isnan(values)]
    return bool(((observed >= YEAR_RANGE[0]) & (observed <= YEAR_RANGE[1]) & (observed % 1 == 0)).all())


def warn_if_codes(name: str, values: np.ndarray) -> str:
    """Warn if `values` has so few distinct integers that they may be codes.

    Returns:
        A clause for the column summary, or "" if there was no warning.
    """
    unique_values = np.unique(values[~np.isnan(values)])
    if not (2 < len(unique_values) <= _MAX_CODE_COUNT and (unique_values == unique_values.round()).all()):
        return ""
    warnings.warn(
        f"Column '{name}' has only {len(unique_values)} whole numbers, and is read as a quantity. If they are codes, "
        "name it as categorical (--categorical); --numeric silences this.",
        DataWarning,
        stacklevel=2,
    )
    return f"; only {len(unique_values)} whole numbers"


def fit_categorical(
    values: pd.Series, name: str, source_ids: np.ndarray | None, min_sources: int, mask_rare_levels: bool = False
) -> tuple[Categorical, str]:
    """Return the encoding of a categorical column, and a description for the column summary.

    Args:
        values: The training values.
        name: The column's name.
        source_ids: Each row's source, or None to keep all levels however many there are.
        min_sources: In a column with many levels, the levels with fewer distinct sources are pooled.
        mask_rare_levels: Whether, in any other column, such levels are stored as digests if they may be names.
    """
    keys = get_exact_keys(to_strings(values))
    level_table = pd.DataFrame({"level": keys}).groupby(keys).agg(level=("level", "first"), row_count=("level", "size"))
    _reject_identifiers_and_free_text(name, level_table.drop(index="", errors="ignore"))
    raise_for_invalid_rows(
        pd.factorize(keys)[0] >= MAX_LEVELS,
        name,
        f"may have at most {MAX_LEVELS:,} levels, not {len(level_table):,}",
        "Group the rare ones, or use it as a text.",
    )
    level_table = _sort_levels(level_table, get_declared_levels(values) or [])
    levels = level_table["level"].to_numpy(object)
    description = f"categorical, {format_count(len(levels), 'level')}{describe_ambiguous_levels(levels)}"
    exact_levels: tuple[str, ...] = ()
    uses_credibility = source_ids is not None and len(levels) > _MAX_LEVELS_WITHOUT_CREDIBILITY
    if uses_credibility:
        is_common = pd.Series(source_ids).groupby(keys).nunique()[level_table.index] >= min_sources
        exact_levels = tuple(levels[find_ambiguous_levels(levels) & is_common.to_numpy()])
        description += f" with credibility, {(~is_common).sum():,} rare ones pooled"
        level_table = level_table[is_common]
    else:
        if mask_rare_levels and source_ids is not None:
            level_table["level"] = _mask_rare_levels(levels, keys, source_ids, min_sources)
        description += f", base '{level_table['level'].iloc[0][:30] or '(missing)'}'"
        if masked_count := int((level_table["level"] != levels).sum()):
            description += f"; {format_count(masked_count, 'rare level')} masked (min_sources)"
    shares = tuple((level_table["row_count"] / len(keys)).tolist())
    return Categorical(name, tuple(level_table["level"]), shares, uses_credibility, exact_levels), description


def _mask_rare_levels(levels: np.ndarray, keys: np.ndarray, source_ids: np.ndarray, min_sources: int) -> np.ndarray:
    """Return `levels` with a digest label for each that may be a name. `keys` has each row's exact key."""
    # The levels that share a loose key are counted and masked together, since each would disclose the others.
    loose_keys = compute_level_keys(levels)
    source_counts = pd.Series(source_ids).groupby(compute_level_keys(keys)).nunique()[loose_keys].to_numpy()
    is_small_table = len(np.unique(source_ids)) <= _MAX_SMALL_TABLE_SOURCES
    is_masked = source_counts < min_sources
    is_masked[is_masked] = [
        not (is_short_code(level) or ((is_small_table or level.islower()) and is_ordinary_label(level)))
        for level in levels[is_masked]
    ]
    is_masked = pd.Series(is_masked).groupby(loose_keys).transform("all").to_numpy(bool)
    if not is_masked.any():
        return levels
    exact_labels = compute_level_keys(levels, to_exact_digest_label)
    loose_labels = compute_level_keys(levels, to_loose_digest_label)
    return np.where(is_masked, np.where(find_ambiguous_levels(levels), exact_labels, loose_labels), levels)


def _sort_levels(level_table: pd.DataFrame, declared_levels: list[str]) -> pd.DataFrame:
    """Sort by the declared order and then by value, with the missing level last. The first level is the base."""
    declared_indices = {key: index for index, key in enumerate(get_exact_keys(declared_levels))}
    loose_keys = pd.Series(compute_level_keys(level_table.index.to_numpy()), level_table.index)
    numbers = pd.to_numeric(loose_keys, errors="coerce")
    # As in statsmodels, numbers sort numerically and other levels lexicographically.
    is_numeric = numbers.drop(index="", errors="ignore").notna().all()
    sort_values = numbers.fillna(0) if is_numeric else level_table["level"]
    sorted_keys = sorted(level_table.index, key=lambda key: (key == "", declared_indices.get(key, 0), sort_values[key]))
    return level_table.loc[sorted_keys]


def _reject_identifiers_and_free_text(name: str, level_table: pd.DataFrame) -> None:
    """Raise if most levels are specific to one claimant, because models store levels and reports show them."""
    level_count = len(level_table)
    rare_levels = level_table[level_table["row_count"] <= 2]
    phrase_count = sum(len(level.split()) >= 5 or len(level.encode()) > 45 for level in rare_levels["level"])
    if phrase_count >= 5 and phrase_count > level_count / 2:
        raise InputError(
            f"Column '{name}' is free text, not a category: {phrase_count:,} of its {level_count:,} values are phrases "
            "that occur once or twice. Name it as a text (--text, or text= in Python), or leave it out."
        )
    rare_row_count = rare_levels["row_count"].sum()
    if len(rare_levels) >= 20 and rare_row_count > _MIN_IDENTIFIER_ROW_SHARE * level_table["row_count"].sum():
        raise InputError(
            f"Column '{name}' is an identifier, not a category: {len(rare_levels):,} of its {level_count:,} values "
            "occur once or twice. Leave it out, or name it as the group (--group, or group= in Python). If it is a "
            "zero-padded quantity, name it as numeric (--numeric, or numeric=)."
        )
