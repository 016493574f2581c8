"""Parsing and validation of outcomes, with their weights, exposures and offsets."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from textrisk_tf.errors import InputError
from textrisk_tf.families import Bounds, Family, Response, get_family
from textrisk_tf.schema.bounds_parser import parse_bounds
from textrisk_tf.schema.frames import as_frame, as_names, get_column, has_column_names, require_same_order
from textrisk_tf.schema.label_parser import encode_one_hot
from textrisk_tf.schema.model_schema import Schema
from textrisk_tf.schema.number_parser import OutcomeParser
from textrisk_tf.schema.parse_options import ParseOptions
from textrisk_tf.schema.table_parser import INVALID_ROW_HINT, TableParser

# Beyond these thresholds, an offset is unlikely to be on the link's scale.
_MAX_MEDIAN_OFFSET = 30.0
_MAX_OFFSET_DEVIANCE_RATIO = 3.0
_MAX_OFFSET_STD = 2.0
_MIN_ADDENDS_FOR_TOTAL_ROW = 10
_NON_NUMERIC_TARGET_HINT = (
    "Correct or empty those cells. If they are classes, use --family multinomial (TextRiskClassifier in Python)."
)


class Outcomes(NamedTuple):
    """The parsed outcomes of a table.

    Args:
        y: `[rows, targets]`, with NaN for missing values.
        weight: `[rows]`; 1 by default.
        exposure: `[rows]`; 1 by default.
        offset: `[rows]`; 0 by default.
        bounds: The deductibles, limits and censoring flags, if any.
    """

    y: np.ndarray
    weight: np.ndarray
    exposure: np.ndarray
    offset: np.ndarray
    bounds: Bounds | None = None

    @classmethod
    def concatenate(cls, chunks: Sequence["Outcomes"]) -> "Outcomes":
        """Concatenate the rows of `chunks`."""
        *columns, chunk_bounds = zip(*chunks, strict=True)
        y, weight, exposure, offset = map(np.concatenate, columns)
        bounds = Bounds(*map(np.concatenate, zip(*chunk_bounds, strict=True))) if chunk_bounds[0] else None
        return cls(y, weight, exposure, offset, bounds)

    def take(self, row_indices: np.ndarray) -> "Outcomes":
        """Return the outcomes of the selected rows."""
        y, weight, exposure, offset = (values[row_indices] for values in self[:4])
        return Outcomes(y, weight, exposure, offset, self.bounds and self.bounds.take(row_indices))

    def to_responses(self, families: Sequence[Family]) -> list[Response]:
        """Return a response for each target, or a single one for all classes of a classifier."""
        if families[0].has_classes:
            return [families[0].make_response(self.y, self.weight)]
        return [
            family.make_response(y, self.weight, self.exposure, self.offset, self.bounds)
            for family, y in zip(families, self.y.T, strict=True)
        ]


class TargetColumns(NamedTuple):
    """The unparsed targets.

    Args:
        names: The targets' names.
        columns: Each target's values.
        options: Their parsing options, or None if they are columns of the input table and share its options.
    """

    names: list[str]
    columns: list[pd.Series]
    options: ParseOptions | None = None


def parse_outcomes(
    parser: TableParser,
    frame: pd.DataFrame,
    schema: Schema,
    settings: Mapping[str, Any],
    columns: dict[str, np.ndarray],
    targets: TargetColumns,
    sample_weight: Any,
) -> Outcomes:
    """Parse and validate the outcomes of a table.

    Args:
        parser: The parser of `frame`.
        frame: The table.
        schema: The model's schema.
        settings: The estimator's arguments, which name the columns of weights and bounds.
        columns: The result of `parser.parse_table`, which includes any exposure and offset.
        targets: The result of `get_target_columns`.
        sample_weight: A weight for each row, or None.
    """
    weight = _parse_weights(parser, frame, settings["weight"], sample_weight)
    exposure = np.ones(len(frame))
    offset = np.zeros(len(frame))
    if schema.exposure:
        exposure = columns[schema.exposure]
        parser.reject_rows(~(np.isfinite(exposure) & (exposure >= 0)), schema.exposure, "must be zero or more")
    if schema.offset:
        offset = columns[schema.offset]
        parser.reject_rows(~np.isfinite(offset), schema.offset, "must be a finite number")
    row_offset = parser.options.row_offset
    if schema.label:
        return Outcomes(encode_one_hot(targets.columns[0], schema.targets, row_offset), weight, exposure, offset)
    target_options = replace(targets.options, row_offset=row_offset) if targets.options else None
    target_values = []
    for name, family_name, values in zip(schema.targets, schema.families, targets.columns, strict=True):
        y = parser.parse_quantity(values, name, OutcomeParser, _NON_NUMERIC_TARGET_HINT, target_options)
        _validate_target(parser, name, y, get_family(family_name), exposure, schema.exposure)
        target_values.append(y)
    bounds = parse_bounds(parser, frame, settings, schema.targets[0], target_values[0])
    return Outcomes(np.column_stack(target_values), weight, exposure, offset, bounds)


def _parse_weights(parser: TableParser, frame: pd.DataFrame, name: str | None, sample_weight: Any) -> np.ndarray:
    if sample_weight is not None and name:
        raise InputError("Give the weights as a column or as sample_weight, not both.")
    values = get_column(frame, name) if name else to_row_aligned_series(sample_weight, "sample_weight", frame)
    if values is None:
        return np.ones(len(frame))
    options = parser.options if name else ParseOptions(row_offset=parser.options.row_offset)
    weight = parser.parse_quantity(values, str(values.name), options=options)
    parser.reject_rows(~(np.isfinite(weight) & (weight >= 0)), str(values.name), "must be zero or more")
    return weight


def _validate_target(
    parser: TableParser, name: str, y: np.ndarray, family: Family, exposure: np.ndarray, exposure_name: str | None
) -> None:
    parser.reject_rows(np.isinf(y), name, "must be finite")
    hint = INVALID_ROW_HINT
    if not family.is_in_range(np.zeros(1))[0] and (y == 0).any():
        hint = "Leave out the rows without a loss, or use tweedie:1.5, which allows zeros."
    is_out_of_range = ~family.is_in_range(y) & ~np.isnan(y) & ~((y == 0) & (exposure == 0))
    parser.reject_rows(is_out_of_range, name, f"{family.range_rule} under the {family.name} family", hint)
    parser.reject_rows((exposure == 0) & (y > 0), name, f"must be zero where '{exposure_name}' is zero")
    if np.count_nonzero(y[:-1] > 0) >= _MIN_ADDENDS_FOR_TOTAL_ROW and np.isclose(y[-1], np.nansum(y[:-1]), rtol=1e-6):
        raise InputError(f"The last row of '{name}' is the sum of all the others. Remove the row of totals.")


def require_learnable(target: str, family: Family, response: Response, offset: str | None) -> None:
    """Raise an `InputError` if `response` carries no information, or the column `offset` is on the wrong scale."""
    has_weight = response.weight > 0
    y = response.y[has_weight]
    if not len(y):
        raise InputError(f"Column '{target}' has no value in any row whose weight and exposure are above zero.")
    if response.bounds and response.bounds.is_censored[has_weight].all():
        raise InputError(f"Column '{target}' is censored in every row, so there is nothing to learn.")
    if response.bounds and (y <= response.bounds.deductible[has_weight]).all():
        raise InputError(
            f"Column '{target}' equals its deductible in all {len(y):,} rows, so there is no payment to fit. Give the "
            "ground-up loss, which is the payment plus the deductible."
        )
    if family.has_classes and not np.ptp(y, axis=0).any():
        raise InputError(f"Column '{target}' has one class in the rows with a weight, so there is nothing to learn.")
    if family.is_uninformative(response):
        raise InputError(f"Column '{target}' is {y[0]:g} in every row, so there is nothing to learn.")
    if offset and not family.is_additive and _is_offset_implausible(family, response):
        raise InputError(
            f"The offset '{offset}' is implausible as a prediction of '{target}'. An offset is on the link's "
            f"scale: give the {family.link.name} of the tariff, not the tariff itself."
        )


def _is_offset_implausible(family: Family, response: Response) -> bool:
    offsets = response.offset[response.weight > 0]
    # Both deviances are balanced, because the intercept absorbs the offset's level.
    response_without_offset = response._replace(offset=np.zeros(len(response.y)))
    deviance = family.mean_deviance(response, family.compute_balance_shift(response))
    null_deviance = family.mean_deviance(response_without_offset, family.compute_balance_shift(response_without_offset))
    is_overdispersed = offsets.std() > _MAX_OFFSET_STD and deviance > _MAX_OFFSET_DEVIANCE_RATIO * null_deviance
    return bool(is_overdispersed or np.median(np.abs(offsets)) > _MAX_MEDIAN_OFFSET)


def is_column_selection(y: Any) -> bool:
    """Return whether `y` names columns of the table, as opposed to holding the outcomes."""
    if isinstance(y, list | tuple):
        return len(y) > 0 and all(isinstance(name, str) for name in y)
    return isinstance(y, str | int)


def get_target_columns(frame: pd.DataFrame, y: Any, fitted_targets: tuple[str, ...] = ()) -> TargetColumns:
    """Return the targets that `y` names or holds, in the order of `fitted_targets` if they have the same names."""
    targets = _resolve_targets(frame, y)
    if fitted_targets and len(targets.names) != len(fitted_targets):
        raise InputError(f"There are {len(targets.names)} targets, where training has {len(fitted_targets)}.")
    if set(targets.names) != set(fitted_targets):
        return targets
    columns = [targets.columns[targets.names.index(name)] for name in fitted_targets]
    return TargetColumns(list(fitted_targets), columns, targets.options)


def _resolve_targets(frame: pd.DataFrame, y: Any) -> TargetColumns:
    if y is None:
        raise InputError(
            "This requires y to be passed, but the target y is None. Pass outcomes or their columns' names."
        )
    if is_column_selection(y):
        names = as_names(y)
        return TargetColumns(names, [get_column(frame, name) for name in names])
    require_same_order(frame, y, "y")
    target_frame = _to_target_frame(y)
    if len(target_frame) != len(frame):
        raise InputError(f"There are {len(frame):,} rows but {len(target_frame):,} outcomes.")
    names = [str(name) for name in target_frame.columns]
    columns = [values for _, values in target_frame.items()]
    return TargetColumns(names, columns, ParseOptions.from_frame(target_frame))


def _to_target_frame(y: Any) -> pd.DataFrame:
    if isinstance(y, pd.Series):
        return y.to_frame("y" if y.name is None else y.name)
    if has_column_names(y):
        return as_frame(y)
    target_frame = pd.DataFrame(np.asarray(y))
    target_count = target_frame.shape[1]
    if target_count == 1:
        target_frame.columns = [getattr(y, "name", None) or "y"]
    else:
        target_frame.columns = [f"y{index}" for index in range(target_count)]
    return target_frame


def to_row_aligned_series(values: Any, name: str, frame: pd.DataFrame) -> pd.Series | None:
    """Return the argument `name` as a Series with one entry for each row of `frame`, or None if it is None."""
    if values is None:
        return None
    require_same_order(frame, values, name)
    array = np.asarray(values)
    if array.shape != (len(frame),):
        raise InputError(f"{name} must have one entry for each of the {len(frame):,} rows.")
    return pd.Series(array, name=name)
