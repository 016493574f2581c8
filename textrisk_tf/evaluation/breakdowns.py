"""Parsing of the columns by which metrics are broken down."""

from contextlib import suppress

import numpy as np
import pandas as pd

from textrisk_tf.errors import InputError
from textrisk_tf.inference.scored_table import ScoredTable
from textrisk_tf.metrics.binning import OTHERS, UNSEEN
from textrisk_tf.schema import Date
from textrisk_tf.schema.column_types import Numeric
from textrisk_tf.schema.frames import find_header, get_column
from textrisk_tf.schema.grouping import encode_sources
from textrisk_tf.schema.level_matching import get_exact_keys
from textrisk_tf.schema.string_conversion import to_strings
from textrisk_tf.schema.type_inference import infer_quantity_type, infer_time_type


def encode_row_sources(scored: ScoredTable) -> np.ndarray:
    """Return each row's source id, from 0. The source is its group, or else the row itself."""
    return np.arange(len(scored)) if scored.groups is None else encode_sources(scored.groups)


def get_covariate_values(scored: ScoredTable) -> dict[str, np.ndarray]:
    """Return each covariate's parsed values, with levels mapped to their training labels."""
    values = {
        numeric.name: _restore_dates(scored.columns[numeric.name], type(numeric)) for numeric in scored.schema.numeric
    }
    for category in scored.schema.categorical:
        keys = get_exact_keys(scored.columns[category.name])
        level_indices = category.find_level_indices(keys)
        values[category.name] = np.where(keys == "", "", np.array([*category.levels, UNSEEN], object)[level_indices])
    return values


def parse_segment_values(scored: ScoredTable, name: str) -> np.ndarray:
    """Parse the column `name` as numbers, dates or levels.

    Levels with fewer than `min_sources` rows or groups are pooled, since they may identify a person.
    """
    if find_header(scored.schema.texts, name) is not None:
        raise InputError(f"Column '{name}' is claim text, which is never listed. Give --by (by=) another column.")
    if (covariate := find_header(scored.schema.covariates, name)) is not None:
        return get_covariate_values(scored)[covariate]
    values = get_column(scored.frame, name, " to break the results down by")
    if quantity_type := infer_quantity_type(values):
        return _restore_dates(scored.parser.parse_quantity(values, name, quantity_type.parser_class), quantity_type)
    keys = get_exact_keys(to_strings(values))
    source_ids = pd.Series(encode_row_sources(scored))
    source_counts = source_ids.groupby(keys).transform("nunique")
    return pd.Series(keys).where(source_counts >= scored.model.card_["min_sources"], OTHERS).to_numpy(object)


def parse_time_values(scored: ScoredTable, name: str | None) -> tuple[str, np.ndarray] | None:
    """Return the name and the parsed values of a column of dates or years.

    If `name` is None, use the model's `time` or `trend` column, or return None if the table has neither.
    """
    if name is None:
        for default_name in filter(None, map(scored.settings.get, ("time", "trend"))):
            with suppress(InputError):
                return parse_time_values(scored, default_name)
        return None
    values = get_column(scored.frame, name, " to take the periods from")
    quantity = scored.schema.quantities.get(find_header(scored.schema.quantities, name))
    quantity_type = type(quantity) if quantity else infer_time_type(values)
    hint = "Correct those values, or give --time (time=) dates or years."
    times = scored.parser.parse_quantity(values, name, quantity_type.parser_class, hint)
    if np.isnan(times).all():
        raise InputError(f"Column '{name}' is empty in every row. Give --time (time=) a column of dates or years.")
    return name, _restore_dates(times, quantity_type)


def _restore_dates(values: np.ndarray, quantity_type: type[Numeric]) -> np.ndarray:
    return pd.to_datetime(values, unit="D").to_numpy() if quantity_type is Date else values
