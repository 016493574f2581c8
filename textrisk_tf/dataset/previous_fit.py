"""What a refit takes over from the previous model: its encodings, and the record of the rows that each fold saw."""

import base64
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import tensorflow as tf

from textrisk_tf.dataset.splits import Splits
from textrisk_tf.errors import InputError
from textrisk_tf.families import get_family
from textrisk_tf.layers.column_reader import ColumnReader
from textrisk_tf.schema.column_types import Categorical
from textrisk_tf.schema.model_schema import Schema

# For each row's key, a bit for each fold that has trained on it, in any fit since the one from scratch.
_ROW_RECORD_DTYPE = np.dtype([("key", "<u8"), ("fold_bits", "<u2")])
MAX_SPLITS = 15
_MIN_ROW_RATIO = 0.5


@dataclass(frozen=True)
class PreviousFit:
    """The model that a refit starts from, and how the new rows differ from its rows.

    Attributes:
        model: The previous `RiskModel`.
        fold_bits: For each row, a bit for each fold whose fit has already trained on it.
        is_new: Whether the previous model lacks each row, or had it with other values.
        changed_share: The share of the rows of both fits that were added, changed or removed.
    """

    model: Any
    fold_bits: np.ndarray
    is_new: np.ndarray
    changed_share: float

    def get_weights(self, name: str) -> np.ndarray:
        """Return the previous weight of the component `name` for each target, or zeros if there was none."""
        predictor = self.model.predictor
        return predictor.get_weights_by_name().get(name, np.zeros(len(predictor.intercept)))


def pack_row_record(row_keys: np.ndarray, splits: Splits, previous: PreviousFit | None) -> str:
    """Encode which folds have trained on each fitted row, as base64."""
    record = np.zeros(len(row_keys), _ROW_RECORD_DTYPE)
    record["key"] = row_keys
    record["fold_bits"] = splits.train_mask @ (1 << np.arange(len(splits.folds)))
    if previous:
        record["fold_bits"] |= previous.fold_bits
    return base64.b64encode(np.sort(record[splits.fit_indices], order="key").tobytes()).decode()


def match_previous_rows(model: Any, row_keys: np.ndarray, splits: Splits) -> tuple[PreviousFit, Splits]:
    """Compare the rows with those of `model`, and return splits that validate no row on a fit that has seen it."""
    record = np.frombuffer(base64.b64decode(model.card["row_record"]), _ROW_RECORD_DTYPE)
    fit_row_count = len(splits.fit_indices)
    if fit_row_count < _MIN_ROW_RATIO * len(record) or len(splits.folds) != model.card["fold_count"]:
        raise InputError(
            f"init_model was fitted on {len(record):,} rows in {model.card['fold_count']} folds, and this table has "
            f"{fit_row_count:,} rows in {len(splits.folds)}. A refit needs the whole table, with the earlier rows as "
            "well as the new ones. Give those, or fit without init_model."
        )
    record_indices = np.searchsorted(record["key"], row_keys) % len(record)
    is_seen = record["key"][record_indices] == row_keys
    fold_bits = record["fold_bits"][record_indices] * is_seen
    shared_count = np.count_nonzero(is_seen[splits.fit_indices])
    changed_share = 1 - shared_count / (len(record) + fit_row_count - shared_count)
    # The final model, which has seen every row, predicts those that no fold validates.
    is_leaked = np.where(splits.fold_ids < 0, is_seen, (fold_bits >> np.maximum(splits.fold_ids, 0)) & 1 == 1)
    return PreviousFit(model, fold_bits, ~is_seen, float(changed_share)), splits.exclude_from_validation(is_leaked)


def extend_schema(previous: Schema, schema: Schema, columns: Mapping[str, np.ndarray]) -> Schema:
    """Return `schema` with the encodings and family shapes of `previous`. New levels follow the previous ones.

    Args:
        previous: The previous model's schema.
        schema: The schema that was inferred from the new table.
        columns: The parsed columns of the fitted rows.
    """
    for role, previous_names, names in (
        ("targets or classes", previous.targets, schema.targets),
        (
            "quantities",
            *([f"{column.name} ({column.kind})" for column in entry.numeric] for entry in (previous, schema)),
        ),
        ("covariates", previous.covariates, schema.covariates),
    ):
        if list(previous_names) != list(names):
            differing_names = sorted({*previous_names} ^ {*names}) or "their order"
            raise InputError(
                f"init_model has other {role} than this table; they differ in {differing_names}. Give the same ones, "
                "or fit without init_model."
            )
    numeric = [
        replace(old, bounds=new.bounds, flags_missing=old.flags_missing or new.flags_missing)
        for old, new in zip(previous.numeric, schema.numeric, strict=True)
    ]
    levels = {column.name: tf.constant(columns[column.name], tf.string) for column in schema.categorical}
    old_codes, new_codes = (ColumnReader(reader_schema).encode_levels(levels) for reader_schema in (previous, schema))
    categorical = [
        _append_levels(old, new, old_codes[new.name].numpy(), new_codes[new.name].numpy())
        for old, new in zip(previous.categorical, schema.categorical, strict=True)
    ]
    families = [
        old if get_family(new).has_free_shape else new
        for old, new in zip(previous.families, schema.families, strict=True)
    ]
    return replace(schema, numeric=tuple(numeric), categorical=tuple(categorical), families=tuple(families))


def _append_levels(old: Categorical, new: Categorical, old_codes: np.ndarray, new_codes: np.ndarray) -> Categorical:
    """Return `old` followed by the levels of `new` that it lacks, given each row's level index under both."""
    added_codes, added_counts = np.unique(new_codes[(old_codes < 0) & (new_codes >= 0)], return_counts=True)
    counts = np.r_[np.bincount(old_codes[old_codes >= 0], minlength=len(old.levels)), added_counts]
    return replace(
        old,
        levels=(*old.levels, *(new.levels[code] for code in added_codes)),
        shares=tuple((counts / len(old_codes)).tolist()),
        exact_levels=tuple(dict.fromkeys(old.exact_levels + new.exact_levels)),
    )
