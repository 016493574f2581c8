"""Inference of each covariate's type and encoding from the training rows."""

from dataclasses import replace

import numpy as np
import pandas as pd

from textrisk_tf.dataset.fit_settings import Preset, RegressionSettings
from textrisk_tf.errors import InputError
from textrisk_tf.schema import type_inference
from textrisk_tf.schema.column_types import Numeric
from textrisk_tf.schema.frames import as_names, get_column
from textrisk_tf.schema.model_schema import Schema
from textrisk_tf.schema.table_parser import TableParser

_CATEGORICAL_HINT = (
    "If they are codes, name the column as categorical (--categorical); otherwise correct or empty those cells."
)


def fit_covariates(
    settings: RegressionSettings,
    preset: Preset,
    schema: Schema,
    frame: pd.DataFrame,
    covariate_names: list[str],
    parser: TableParser,
    source_ids: np.ndarray,
    min_sources: int,
) -> tuple[Schema, dict[str, str]]:
    """Infer the type and the encoding of each covariate.

    Args:
        settings: The estimator's settings.
        preset: The estimator's preset.
        schema: A schema without covariates.
        frame: The training rows.
        covariate_names: The names of the covariates.
        parser: The parser of `frame`, which records each column's format.
        source_ids: Each row's source, `[rows]`.
        min_sources: The number of sources below which a level is masked or, if the covariate has many, pooled.

    Returns:
        `schema` with its covariates, and a one-line description of each.
    """
    monotone = dict(settings.monotone or {})
    categorical_names = as_names(settings.categorical)
    numeric_names = {*as_names(settings.numeric), *filter(None, (schema.exposure, schema.offset))}
    for name in set(categorical_names) & {*numeric_names, *monotone, *as_names(settings.trend)}:
        raise InputError(f"Column '{name}' cannot be categorical as well as a quantity, the exposure or the offset.")
    if not set(monotone.values()) <= {1, -1, 0}:
        raise InputError(
            "monotone must give 1 for a covariate that raises the prediction and -1 for one that lowers it."
        )
    if preset.is_published and (monotone or settings.trend):
        raise InputError("The paper's preset has no trend and no monotone effects. Remove preset, or those arguments.")

    numeric_columns = []
    categorical_columns = []
    descriptions = {}
    for name in covariate_names:
        values = get_column(frame, name)
        is_declared_numeric = name in numeric_names
        quantity_type = None
        if name not in categorical_names:
            quantity_type = type_inference.infer_quantity_type(values, is_declared_numeric)
        if quantity_type is None and name not in (*monotone, settings.trend):
            categorical_column, descriptions[name] = type_inference.fit_categorical(
                values,
                name,
                None if preset.is_published else source_ids,
                min_sources,
                bool(settings.mask_personal_data),
            )
            categorical_columns.append(categorical_column)
        else:
            quantity_type = quantity_type or Numeric
            numbers = parser.parse_quantity(values, name, quantity_type.parser_class, _CATEGORICAL_HINT)
            numeric_column, descriptions[name] = _fit_numeric_covariate(
                settings, preset, name, quantity_type, numbers, is_declared_numeric
            )
            numeric_columns.append(numeric_column)
    return replace(schema, numeric=tuple(numeric_columns), categorical=tuple(categorical_columns)), descriptions


def fit_protected_schema(
    settings: RegressionSettings, preset: Preset, frame: pd.DataFrame, parser: TableParser, source_ids: np.ndarray
) -> Schema:
    """Return a schema of the protected columns, as covariates without a trend. No model stores it."""
    names = list(dict.fromkeys(as_names(settings.protected)))
    if names and preset.is_published:
        raise InputError("The paper's preset has no protected columns. Remove preset, or protected.")
    schema, _ = fit_covariates(settings, preset, Schema(), frame, names, parser, source_ids, min_sources=1)
    return replace(
        schema, numeric=tuple(replace(column, trend=False, is_inferred_trend=False) for column in schema.numeric)
    )


def _fit_numeric_covariate(
    settings: RegressionSettings,
    preset: Preset,
    name: str,
    quantity_type: type[Numeric],
    numbers: np.ndarray,
    is_declared_numeric: bool,
) -> tuple[Numeric, str]:
    """Return the encoding of a numeric covariate, with any trend or monotone constraint, and its description."""
    monotone = dict(settings.monotone or {})
    is_declared_trend = name == settings.trend
    is_calendar_time = type_inference.is_calendar_time(quantity_type, numbers)
    is_inferred_trend = is_calendar_time and not (is_declared_trend or preset.is_published or is_declared_numeric)
    is_trend = is_declared_trend or is_inferred_trend
    has_knots = preset.use_curves and not is_declared_trend
    column, description = type_inference.fit_numeric(quantity_type, name, numbers, has_knots)
    column = replace(
        column,
        trend=is_trend,
        monotone=int(monotone.get(name, 0)),
        is_inferred_trend=is_inferred_trend,
        valid_range=type_inference.YEAR_RANGE if is_trend and is_calendar_time and quantity_type is Numeric else (),
    )
    if is_trend:
        description += "; a trend"
    elif quantity_type is Numeric and not is_declared_numeric and name not in monotone:
        description += type_inference.warn_if_codes(name, numbers)
    return column, description


def parse_times(frame: pd.DataFrame, name: str, parser: TableParser) -> np.ndarray:
    """Parse the column `name` of dates, durations or numbers into float64 values that sort chronologically."""
    values = get_column(frame, name)
    quantity_type = type_inference.infer_time_type(values)
    return parser.parse_quantity(values, name, quantity_type.parser_class, "Correct or remove those rows.")
