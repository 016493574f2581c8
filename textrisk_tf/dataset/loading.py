"""Parsing and validation of the arguments of `fit`, before any training starts."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from textrisk_tf.dataset.column_roles import AUXILIARY_ROLES, assign_roles, normalize_column_names
from textrisk_tf.dataset.covariate_types import fit_covariates, fit_protected_schema, parse_times
from textrisk_tf.dataset.feature_cache import FeatureCache
from textrisk_tf.dataset.fit_settings import Preset, RegressionSettings
from textrisk_tf.dataset.large_losses import cap_large_losses
from textrisk_tf.dataset.previous_fit import extend_schema, match_previous_rows
from textrisk_tf.dataset.row_hashes import compute_row_hashes
from textrisk_tf.dataset.splits import make_splits
from textrisk_tf.dataset.tokenizer_selection import make_tokenizer
from textrisk_tf.dataset.training_data import Dataset
from textrisk_tf.dataset.units import combine_hashes, compute_unit_keys, make_keys_unique
from textrisk_tf.errors import InputError, format_count, raise_for_invalid_rows
from textrisk_tf.families import get_family
from textrisk_tf.schema import grouping
from textrisk_tf.schema.frames import as_frame, as_names, find_header, get_column
from textrisk_tf.schema.label_parser import infer_classes
from textrisk_tf.schema.level_matching import align_identifiers, describe_ambiguous_levels, get_exact_keys
from textrisk_tf.schema.model_schema import MAX_TEXT_BYTES, Schema
from textrisk_tf.schema.outcome_parser import (
    Outcomes,
    TargetColumns,
    get_target_columns,
    parse_outcomes,
    require_learnable,
    to_row_aligned_series,
)
from textrisk_tf.schema.parse_options import ParseOptions
from textrisk_tf.schema.string_conversion import is_blank, to_strings
from textrisk_tf.schema.table_parser import TableParser


class _ParsedTable(NamedTuple):
    columns: dict[str, np.ndarray]
    outcomes: Outcomes


class _ValidationData(NamedTuple):
    frame: pd.DataFrame
    y: Any
    sample_weight: Any


class _SortedRows(NamedTuple):
    """The training rows and then the validation rows, sorted by content. `row_indices` leads back to the tables."""

    row_indices: np.ndarray
    columns: dict[str, np.ndarray]
    protected_columns: dict[str, np.ndarray]
    outcomes: Outcomes
    text_hashes: dict[str, np.ndarray]
    row_hashes: np.ndarray
    group_ids: np.ndarray
    group_hashes: np.ndarray
    times: np.ndarray | None


def load_dataset(
    settings: RegressionSettings,
    preset: Preset,
    table: Any,
    y: Any,
    sample_weight: Any = None,
    groups: Any = None,
    validation_data: Any = None,
    n_splits: int = 0,
    init_model: Any = None,
) -> Dataset:
    """Infer the schema of `table`, parse its rows and those of `validation_data`, and split them.

    `table` is the `X` of `RiskEstimator.fit`, which describes the arguments that follow it. `n_splits` is
    that of `make_splits`, and `init_model` is a `RiskModel`.
    """
    arguments = {field.name: getattr(settings, field.name) for field in fields(settings)}
    settings = replace(settings, **normalize_column_names(arguments))
    frame = as_frame(table, next(iter(as_names(settings.text)), None))
    if not len(frame):
        raise InputError("There are no rows to fit on.")
    parser = TableParser(ParseOptions.from_frame(frame))

    # Infer the schema from the training rows only.
    targets = get_target_columns(frame, y)
    schema, covariate_names = assign_roles(settings, table, frame, targets.names)
    if not (schema.columns or covariate_names):
        raise InputError(f"The table has 0 feature(s) (shape=({len(frame)}, 0)) while a minimum of 1 is required.")
    schema, classes = _expand_classes(schema, targets)
    validation = _unpack_validation_data(validation_data, schema)
    group_keys = _parse_groups(settings, frame, groups, None if validation is None else validation.frame)
    group_ids = grouping.encode_groups(group_keys)
    min_sources = settings.min_sources or (1 if preset.is_published else grouping.MIN_SOURCES)
    train_source_ids = grouping.encode_sources(group_ids[: len(frame)])
    schema, covariate_descriptions = fit_covariates(
        settings, preset, schema, frame, covariate_names, parser, train_source_ids, min_sources
    )

    protected_schema = fit_protected_schema(settings, preset, frame, parser, train_source_ids)

    # Parse the training rows, and then the validation rows with the column formats found in them.
    parsed_tables = [_parse_rows(settings, schema, parser, frame, targets, sample_weight)]
    times = parse_times(frame, settings.time, parser) if settings.time else None
    schema = replace(schema, spellings=parser.column_formats, segmented=preset.use_spacy and bool(schema.texts))
    if validation is not None:
        parsed_tables.append(_parse_validation_rows(settings, schema, validation))
    if init_model is not None:
        schema = extend_schema(init_model.schema, schema, parsed_tables[0].columns)
    columns = {name: np.concatenate([parsed.columns[name] for parsed in parsed_tables]) for name in schema.columns}
    outcomes = Outcomes.concatenate([parsed.outcomes for parsed in parsed_tables])
    protected_columns = _parse_protected_columns(protected_schema, parser, frame, validation)
    _validate_split_settings(settings, times, has_validation_data=validation is not None)

    # Nothing from here on depends on the order of the rows in the table.
    rows = _sort_rows(schema, columns, protected_columns, outcomes, group_keys, group_ids, times, len(frame))
    columns = rows.columns
    outcomes = rows.outcomes
    row_keys = make_keys_unique(rows.row_hashes)
    unit_keys = compute_unit_keys(row_keys, _link_rows(rows, settings.keep_copies_together))
    splits = make_splits(unit_keys, len(frame), rows.times, n_splits, settings.validation_fraction, settings.seed)
    previous = None
    if init_model is not None:
        previous, splits = match_previous_rows(init_model, row_keys, splits)
    source_ids = {
        name: grouping.encode_text_sources(columns[name], rows.group_ids, hashes)
        for name, hashes in rows.text_hashes.items()
    }
    tokenizer = make_tokenizer(settings, preset, schema, columns, source_ids, len(frame), min_sources)
    descriptions = (
        _describe_texts(columns, rows.text_hashes, len(frame))
        | _add_role_descriptions(covariate_descriptions, settings)
        | dict.fromkeys(protected_columns, "protected: controlled for in fitting, and not read in scoring")
        | _describe_targets(schema, parsed_tables[0].outcomes)
    )
    dataset = Dataset(
        schema=schema,
        columns=columns,
        outcomes=outcomes,
        splits=splits,
        row_indices=rows.row_indices,
        row_hashes=rows.row_hashes,
        row_keys=row_keys,
        source_ids=source_ids,
        text_hashes=rows.text_hashes,
        min_sources=min_sources,
        has_groups=bool((rows.group_ids >= 0).any()),
        column_descriptions=descriptions,
        tokenizer=tokenizer,
        features=FeatureCache(schema, columns, len(outcomes.y), tokenizer, source_ids),
        seed=settings.seed,
        classes=classes,
        previous=previous,
        protected=(protected_schema, rows.protected_columns) if protected_columns else None,
    )
    for name, (family, response) in zip(targets.names, dataset.family_response_pairs, strict=True):
        require_learnable(name, family, response.take(splits.fit_indices), schema.offset)
    return cap_large_losses(dataset, settings.large_loss)


def _sort_rows(
    schema: Schema,
    columns: dict[str, np.ndarray],
    protected_columns: dict[str, np.ndarray],
    outcomes: Outcomes,
    group_keys: np.ndarray,
    group_ids: np.ndarray,
    times: np.ndarray | None,
    fit_row_count: int,
) -> _SortedRows:
    """Sort the first `fit_row_count` rows by their hashes, and the validation rows after them likewise."""
    text_hashes = {name: grouping.hash_texts(columns[name]) for name in schema.texts}
    row_hashes = compute_row_hashes(columns, schema, outcomes.y, text_hashes)
    group_hashes = pd.util.hash_array(group_keys)
    is_validation_row = np.arange(len(row_hashes)) >= fit_row_count
    tie_breakers = [group_hashes, outcomes.weight, *(outcomes.bounds or ()), *([] if times is None else [times])]
    tie_breakers += map(pd.util.hash_array, protected_columns.values())
    order = np.lexsort([*tie_breakers, row_hashes, is_validation_row])
    return _SortedRows(
        row_indices=order,
        columns={name: values[order] for name, values in columns.items()},
        protected_columns={name: values[order] for name, values in protected_columns.items()},
        outcomes=outcomes.take(order),
        text_hashes={name: hashes[order] for name, hashes in text_hashes.items()},
        row_hashes=row_hashes[order],
        group_ids=group_ids[order],
        group_hashes=group_hashes[order],
        times=None if times is None else times[order],
    )


def _link_rows(rows: _SortedRows, keep_copies_together: bool) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return the `links` of `compute_unit_keys`: the rows of a group, and optionally those with the same text."""
    links = [(rows.group_ids, rows.group_hashes)]
    if keep_copies_together and rows.text_hashes:
        text_columns = [rows.columns[name] for name in rows.text_hashes]
        hash_columns = list(rows.text_hashes.values())
        combined_hashes = combine_hashes(*hash_columns)
        labelings = grouping.link_duplicates(text_columns, hash_columns, rows.group_ids)
        links += [(labels, combined_hashes) for labels in labelings]
    return links


def _expand_classes(schema: Schema, targets: TargetColumns) -> tuple[Schema, tuple[Any, ...]]:
    """Return a classifier's schema with one target for each class, and the labels. A regressor's is unchanged."""
    if not get_family(schema.families[0]).has_classes:
        return schema, ()
    if len(targets.names) > 1:
        raise InputError(f"A classifier takes one column of labels, not {len(targets.names)}. Fit one for each.")
    classes = infer_classes(targets.columns[0], targets.names[0])
    schema = replace(schema, label=targets.names[0], targets=tuple(classes), families=schema.families * len(classes))
    return schema, tuple(classes.values())


@contextmanager
def _prefix_validation_errors() -> Iterator[None]:
    """Make an `InputError` say that it concerns the validation data, whose columns have the same names as `X`'s."""
    try:
        yield
    except InputError as error:
        raise InputError(f"In the validation data: {error}") from error


def _unpack_validation_data(validation_data: Any, schema: Schema) -> _ValidationData | None:
    if validation_data is None:
        return None
    if not isinstance(validation_data, tuple | list):
        validation_data = (validation_data, list(schema.outcomes))
    table, y, sample_weight = (*validation_data, None)[:3]
    with _prefix_validation_errors():
        return _ValidationData(as_frame(table, schema.first_text), y, sample_weight)


def _parse_groups(
    settings: RegressionSettings, frame: pd.DataFrame, groups: Any, validation_frame: pd.DataFrame | None
) -> np.ndarray:
    """Return the group key of each training row and then each validation row, or "" for a row without a group."""
    row_count = len(frame) + (0 if validation_frame is None else len(validation_frame))
    if settings.group and groups is not None:
        raise InputError("Give the groups as a column or as groups, not both.")
    column_name = settings.group or (groups if isinstance(groups, str) else None)
    group_columns: list[Any]
    if column_name:
        group_columns = [get_column(frame, column_name)]
        if validation_frame is not None:
            with _prefix_validation_errors():
                group_columns.append(get_column(validation_frame, column_name))
    elif groups is None:
        return np.full(row_count, "", object)
    elif validation_frame is not None and len(groups) == row_count:
        group_columns = [pd.Series(np.asarray(groups))]
    else:
        group_columns = [to_row_aligned_series(groups, "groups", frame)]
        if validation_frame is not None:
            header = find_header(validation_frame.columns, str(getattr(groups, "name", None)))
            if header is None:
                raise InputError(
                    "The validation rows need groups too. Name a column that both tables have (group=), or give "
                    "groups for the rows of X followed by those of the validation data."
                )
            group_columns.append(validation_frame[header])
    training_ids, *validation_ids = map(to_strings, group_columns)
    aligned_ids = [align_identifiers(ids, training_ids) for ids in validation_ids]
    return get_exact_keys(np.concatenate([training_ids, *aligned_ids]))


def _parse_rows(
    settings: RegressionSettings,
    schema: Schema,
    parser: TableParser,
    frame: pd.DataFrame,
    targets: TargetColumns,
    sample_weight: Any,
) -> _ParsedTable:
    columns = parser.parse_table(frame, schema)
    for name in schema.texts:
        byte_counts = np.fromiter((len(text.encode()) for text in columns[name]), int, len(frame))
        constraint = f"may hold at most {MAX_TEXT_BYTES:,} bytes a row"
        raise_for_invalid_rows(byte_counts > MAX_TEXT_BYTES, name, constraint, "Shorten or remove those rows.")
    outcomes = parse_outcomes(parser, frame, schema, vars(settings), columns, targets, sample_weight)
    return _ParsedTable(columns, outcomes)


def _parse_validation_rows(settings: RegressionSettings, schema: Schema, validation: _ValidationData) -> _ParsedTable:
    with _prefix_validation_errors():
        targets = get_target_columns(validation.frame, validation.y, schema.outcomes)
        parser = TableParser(ParseOptions.from_frame(validation.frame), schema.spellings)
        return _parse_rows(settings, schema, parser, validation.frame, targets, validation.sample_weight)


def _parse_protected_columns(
    schema: Schema, parser: TableParser, frame: pd.DataFrame, validation: _ValidationData | None
) -> dict[str, np.ndarray]:
    if not schema.columns:
        return {}
    tables = [parser.parse_table(frame, schema)]
    if validation is not None:
        with _prefix_validation_errors():
            validation_parser = TableParser(ParseOptions.from_frame(validation.frame), parser.column_formats)
            tables.append(validation_parser.parse_table(validation.frame, schema))
    return {name: np.concatenate([table[name] for table in tables]) for name in schema.columns}


def _validate_split_settings(settings: RegressionSettings, times: np.ndarray | None, has_validation_data: bool) -> None:
    if not 0 < settings.validation_fraction < 1:
        raise InputError(f"validation_fraction must lie between 0 and 1, not {settings.validation_fraction}.")
    if times is None:
        return
    if has_validation_data:
        raise InputError("Give validation data or a time column to split by, not both.")
    constraint = "must hold a date or a number in every row"
    raise_for_invalid_rows(~np.isfinite(times), str(settings.time), constraint, "Correct or remove those rows.")


def _describe_texts(
    columns: dict[str, np.ndarray], text_hashes: dict[str, np.ndarray], fit_row_count: int
) -> dict[str, str]:
    """Return a one-line description of each text column. Raise `InputError` if one is entirely empty."""
    descriptions = {}
    for name, hashes in text_hashes.items():
        empty_mask = is_blank(columns[name][:fit_row_count])
        if empty_mask.all():
            raise InputError(f"Column '{name}' is empty in every row. Name the column that holds the text.")
        distinct_count = len(np.unique(hashes[:fit_row_count][~empty_mask]))
        descriptions[name] = f"text, {distinct_count:,} distinct, {empty_mask.sum():,} empty"
    return descriptions


def _add_role_descriptions(covariate_descriptions: dict[str, str], settings: RegressionSettings) -> dict[str, str]:
    """Return `covariate_descriptions` extended by the role of each auxiliary column, such as the exposure."""
    descriptions = dict(covariate_descriptions)
    for role in AUXILIARY_ROLES:
        if name := getattr(settings, role):
            descriptions[name] = f"{role}; also {descriptions[name]}" if name in descriptions else role
    return descriptions


def _describe_targets(schema: Schema, outcomes: Outcomes) -> dict[str, str]:
    """Return a one-line description of each target, or of a classifier's label column."""
    if schema.label:
        unlabeled_text = format_count(int(np.isnan(outcomes.y[:, 0]).sum()), "row")
        classes_text = f"{len(schema.targets):,} classes{describe_ambiguous_levels(schema.targets)}"
        return {schema.label: f"target, {classes_text}, {unlabeled_text} without a label left out"}
    censored_text = f", {outcomes.bounds.is_censored.sum():,} censored" if outcomes.bounds else ""
    descriptions = {}
    for target, family, y in zip(schema.targets, schema.families, outcomes.y.T, strict=True):
        observed_y = y[~np.isnan(y)]
        mean = observed_y.sum() / max(len(observed_y), 1)
        mean_text = f"{mean:,.0f}" if abs(mean) >= 1000 else f"{mean:.4g}"
        missing_count = len(y) - len(observed_y)
        descriptions[target] = f"target, {family}, mean {mean_text}, {missing_count:,} missing{censored_text}"
    return descriptions
