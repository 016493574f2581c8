"""Hashes that identify training rows without revealing them."""

import base64
import hashlib
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from textrisk_tf.dataset.units import combine_hashes
from textrisk_tf.ops.strings import normalize_text, to_loose_level_key
from textrisk_tf.schema.grouping import hash_texts
from textrisk_tf.schema.model_schema import Schema
from textrisk_tf.schema.string_conversion import compute_level_keys


def compute_row_hashes(
    columns: dict[str, np.ndarray],
    schema: Schema,
    y: np.ndarray,
    text_hashes: dict[str, np.ndarray] | None = None,
    level_rewrite: Sequence[str] | None = None,
) -> np.ndarray:
    """Return a hash of each row's inputs and outcomes that does not depend on the file format.

    Args:
        columns: The parsed columns by name.
        schema: The model's schema.
        y: The outcomes, `[rows, targets]`.
        text_hashes: The result of `hash_texts` by text column, if it is already computed.
        level_rewrite: A regular expression and its replacement, which map a normalized level to its key. By default
            the key is the level's loose key.

    Returns:
        The uint64 hashes, `[rows]`.
    """

    def to_level_key(levels: tf.Tensor) -> tf.Tensor:
        if level_rewrite is None:
            return to_loose_level_key(levels)
        return tf.strings.regex_replace(normalize_text(levels), *level_rewrite)

    fields = [text_hashes[text] if text_hashes else hash_texts(columns[text]) for text in schema.texts]
    fields += [compute_level_keys(columns[column.name], to_level_key) for column in schema.categorical]
    numeric_columns = [*(columns[name] for name in schema.quantities), *y.T]
    # Adding 0.0 converts -0.0 to 0.0.
    fields += [np.nan_to_num(values.astype("float32"), nan=-np.inf) + 0.0 for values in numeric_columns]
    return combine_hashes(*fields)


def compute_multiset_hash(hashes: np.ndarray) -> str:
    """Return one digest of `hashes` that does not depend on their order."""
    return hashlib.sha256(np.sort(hashes).astype("<u8").tobytes()).hexdigest()


def pack_hashes(hashes: np.ndarray) -> str:
    """Encode the unique values of `hashes` as base64."""
    return base64.b64encode(np.unique(hashes).astype("<u8").tobytes()).decode()


def unpack_hashes(packed: str) -> np.ndarray:
    """Decode the result of `pack_hashes`."""
    return np.frombuffer(base64.b64decode(packed), "<u8")
