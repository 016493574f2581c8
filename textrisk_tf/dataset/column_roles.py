"""Assignment of a table's columns to their roles, from an estimator's settings."""

from collections import Counter
from collections.abc import Mapping
from numbers import Integral
from typing import Any

import pandas as pd

from textrisk_tf.dataset.fit_settings import RegressionSettings
from textrisk_tf.errors import InputError
from textrisk_tf.families import Family, get_family
from textrisk_tf.families.severity import Severity
from textrisk_tf.schema.bounds_parser import BOUND_ROLES
from textrisk_tf.schema.frames import as_names, has_column_names, normalize_header
from textrisk_tf.schema.model_schema import Schema
from textrisk_tf.solvers.null_model import require_exposure_support

# The settings that each name one column which is not a predictor.
AUXILIARY_ROLES = ("exposure", "offset", "weight", "group", "time", *BOUND_ROLES)
_COLUMN_SETTINGS = ("text", "covariates", "categorical", "numeric", "trend", "monotone", "protected", *AUXILIARY_ROLES)


def normalize_column_names(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return `settings` with integer column names as strings, since a schema stores strings and the name 0 is falsy."""
    normalized = dict(settings)
    for setting in settings.keys() & _COLUMN_SETTINGS:
        value = settings[setting]
        if isinstance(value, Mapping):
            normalized[setting] = dict(zip(as_names(value), value.values(), strict=True))
        elif isinstance(value, Integral):
            normalized[setting] = str(value)
        elif pd.api.types.is_list_like(value):
            normalized[setting] = as_names(value)
    return normalized


def assign_roles(
    settings: RegressionSettings, table: Any, frame: pd.DataFrame, target_names: list[str]
) -> tuple[Schema, list[str]]:
    """Validate the columns' roles.

    Args:
        settings: The estimator's settings.
        table: The `X` passed to `fit`.
        frame: `table` as a frame.
        target_names: The names of the targets.

    Returns:
        A schema that has no covariates yet, and the names of the covariates.
    """
    text_names, covariate_names = _select_predictors(settings, table, frame, target_names)
    scale_names = [name for name in (settings.exposure, settings.offset) if name]
    protected_keys = set(map(normalize_header, as_names(settings.protected)))
    for name in [*target_names, *text_names, *scale_names, *as_names(settings.trend), *(settings.monotone or {})]:
        if normalize_header(name) in protected_keys:
            raise InputError(
                f"Column '{name}' is protected, so it cannot also be a target, a text, the exposure, the offset, the "
                "trend or a monotone effect."
            )
    covariate_names = [name for name in covariate_names if normalize_header(name) not in protected_keys]
    _require_distinct_roles(target_names, text_names + covariate_names, scale_names)
    for name in set(text_names) & set(scale_names):
        raise InputError(f"Column '{name}' cannot be the exposure or offset as well as a text.")
    families = _resolve_families(settings, len(target_names))
    _validate_bound_roles(settings, families, covariate_names)

    text = tuple(text_names) if len(text_names) > 1 else next(iter(text_names), None)
    family_names = tuple(family.name for family in families)
    schema = Schema(text, (), (), settings.exposure, settings.offset, tuple(target_names), family_names)
    return schema, covariate_names


def _select_predictors(
    settings: RegressionSettings, table: Any, frame: pd.DataFrame, target_names: list[str]
) -> tuple[list[str], list[str]]:
    """Return the names of the text columns and of the covariates."""
    text_names = as_names(settings.text)
    selections = (settings.covariates, settings.categorical, settings.numeric, settings.trend)
    selected_names = [name for selection in selections for name in as_names(selection)]
    covariate_names = list(dict.fromkeys([*selected_names, *(settings.monotone or {})]))
    is_named = has_column_names(table)
    if text_names or covariate_names or (is_named and (settings.exposure or settings.offset)):
        return text_names, covariate_names

    if is_named and not all(dtype.kind in "fiu" for dtype in frame.dtypes):
        raise InputError(
            "Name the columns that the model should read: a text (--text), covariates (--covariate) or both."
        )
    if not is_named and list(frame.columns) == ["text"]:
        return ["text"], []
    # Like scikit-learn, use every column of a numeric table that has no other role.
    reserved_names = {*target_names, *(getattr(settings, role) for role in AUXILIARY_ROLES)}
    return [], [str(name) for name in frame.columns if str(name) not in reserved_names]


def _resolve_families(settings: RegressionSettings, target_count: int) -> list[Family]:
    """Return one family for each target."""
    family_names = as_names(settings.family) or ["poisson"]
    if len(family_names) not in (1, target_count):
        raise InputError(
            f"Give one family for all targets or one for each, not {len(family_names)} for {target_count}."
        )
    families = [get_family(name) for name in family_names] * (target_count // len(family_names))
    if settings.exposure:
        for family in families:
            require_exposure_support(family, settings.exposure)
    return families


def _validate_bound_roles(settings: RegressionSettings, families: list[Family], covariate_names: list[str]) -> None:
    roles = [role for role in BOUND_ROLES if getattr(settings, role)]
    if not roles:
        return
    if len(families) > 1 or not isinstance(families[0], Severity) or settings.exposure:
        raise InputError(
            f"The column '{getattr(settings, roles[0])}' ({roles[0]}) needs one target that is the size of a single "
            "claim: the family gamma or lognormal (--family, or family= in Python), and no exposure."
        )
    if settings.censored and normalize_header(settings.censored) in map(normalize_header, covariate_names):
        raise InputError(f"Column '{settings.censored}' is part of the outcome, so it cannot also be a covariate.")


def _require_distinct_roles(target_names: list[str], predictor_names: list[str], scale_names: list[str]) -> None:
    # An exposure or offset may also be a covariate.
    scale_only_keys = set(map(normalize_header, scale_names)) - set(map(normalize_header, predictor_names))
    role_counts = Counter([*map(normalize_header, target_names + predictor_names), *scale_only_keys])
    for name in target_names + predictor_names:
        if role_counts[normalize_header(name)] > 1:
            raise InputError(f"Column '{name}' is named twice. A target cannot also be an input; give it one role.")
