"""Parsing of class labels, which are matched by the same rules as categorical levels."""

from typing import Any

import numpy as np
import pandas as pd

from textrisk_tf.errors import InputError
from textrisk_tf.schema.level_matching import get_exact_keys, match_levels
from textrisk_tf.schema.string_conversion import to_objects, to_strings
from textrisk_tf.schema.type_inference import fit_categorical

MAX_CLASSES = 1_000


def infer_classes(values: pd.Series, name: str) -> dict[str, Any]:
    """Return a mapping from class name to label, sorted by label. Numeric and boolean labels keep their type."""
    keys = get_exact_keys(to_strings(values))
    has_label = keys != ""
    labels = pd.Series(to_objects(values)[has_label]).infer_objects()
    if labels.dtype.kind == "f" and (labels % 1 != 0).any():
        raise InputError(
            f"Unknown label type: column '{name}' is continuous. For amounts, use a family such as gamma "
            "(TextRiskRegressor in Python); for codes such as 1.5, give them as text."
        )
    class_count = len(set(keys) - {""})
    if class_count > MAX_CLASSES:
        raise InputError(
            f"Column '{name}' has {class_count:,} classes, and the limit is {MAX_CLASSES:,}. Group rare ones."
        )
    if class_count < 2:
        content = "one class" if class_count else "no label"
        raise InputError(f"Column '{name}' has {content}, so there is nothing to learn.")
    categorical, _ = fit_categorical(values, name, source_ids=None, min_sources=1)
    class_names = [level for level in categorical.levels if level]
    if labels.dtype.kind not in "fiub":
        return {class_name: class_name for class_name in sorted(class_names)}
    class_labels = labels.groupby(keys[has_label]).first()[class_names].tolist()
    return dict(sorted(zip(class_names, class_labels, strict=True), key=lambda item: item[1]))


def encode_one_hot(values: pd.Series, classes: tuple[str, ...], row_offset: int = 0) -> np.ndarray:
    """Return indicators `[rows, classes]`: NaN for a missing label, and all zeros for a label not in `classes`."""
    keys = get_exact_keys(to_strings(values, row_offset))
    y = (match_levels(keys, classes)[:, None] == np.arange(len(classes))).astype(float)
    y[keys == ""] = np.nan
    return y
