"""The null model of the arrays that Keras's `fit` takes, at which `adapt` starts a model."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from textrisk_tf.errors import InputError, raise_for_invalid_rows
from textrisk_tf.families import Family
from textrisk_tf.schema.outcome_parser import Outcomes
from textrisk_tf.schema.table_parser import INVALID_ROW_HINT


def fit_null_model(
    families: Sequence[Family], y: Any, exposure: Any = None, offset: Any = None, sample_weight: Any = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the intercepts at which the expected totals equal the actual ones, and the units of η, both `[targets]`.

    The arguments are those of `ExponentialFamilyHead.adapt`.
    """
    outcomes = _parse_outcome_arrays(families, y, exposure, offset, sample_weight)
    intercepts = []
    scales = []
    for index, (family, response) in enumerate(zip(families, outcomes.to_responses(families), strict=False)):
        if not response.weight.any() or family.is_uninformative(response):
            raise InputError(f"Column {index} of y has no outcomes that give the {family.name} family a finite level.")
        intercepts.append(family.compute_balance_shift(response))
        scales.append(family.compute_eta_scale(response))
    return np.ravel(intercepts), np.broadcast_to(scales, len(families))


def _parse_outcome_arrays(
    families: Sequence[Family], y: Any, exposure: Any, offset: Any, sample_weight: Any
) -> Outcomes:
    def to_floats(name: str, values: Any) -> np.ndarray:
        try:
            return np.asarray(values, float)
        except (TypeError, ValueError):
            raise InputError(f"{name} must be an array of numbers, as for Keras's fit.") from None

    y = to_floats("y", y)
    y = y[:, None] if y.ndim == 1 else y
    if y.shape[1:] != (len(families),):
        hint = " Classes must be one-hot." if families[0].has_classes else ""
        raise InputError(f"y must have the shape [rows, {len(families)}], not {list(y.shape)}.{hint}")
    columns = []
    for name, values, default in (
        ("sample_weight", sample_weight, 1.0),
        ("exposure", exposure, 1.0),
        ("offset", offset, 0.0),
    ):
        column = np.full(len(y), default) if values is None else to_floats(name, values).reshape(-1)
        if len(column) != len(y):
            raise InputError(f"{name} has {len(column):,} values, but y has {len(y):,} rows.")
        raise_for_invalid_rows(~np.isfinite(column), name, "must be finite", INVALID_ROW_HINT)
        if name != "offset":
            raise_for_invalid_rows(column < 0, name, "must be zero or more", INVALID_ROW_HINT)
        columns.append(column)
    outcomes = Outcomes(y, columns[0], columns[1], columns[2])
    for family, target_y in zip(families, y.T, strict=True):
        if exposure is not None:
            require_exposure_support(family)
        is_invalid = np.isinf(target_y) | (
            ~family.is_in_range(target_y) & ~np.isnan(target_y) & (outcomes.exposure > 0)
        )
        raise_for_invalid_rows(is_invalid, "y", f"{family.range_rule} under the {family.name} family", INVALID_ROW_HINT)
    return outcomes


def require_exposure_support(family: Family, exposure_name: str = "exposure") -> None:
    """Raise an `InputError` unless the mean of `family` can be proportional to an exposure."""
    if not family.takes_exposure:
        raise InputError(f"The {family.name} family takes no exposure. Use '{exposure_name}' as a weight or an offset.")
