"""A classifier's tables, truncated to fit a page."""

from typing import Any

import pandas as pd

from textrisk_tf.evaluation.classification import ClassEvaluation

_MAX_LISTED_CLASSES = 60
_MAX_MATRIX_CLASSES = 24
_OTHER_CLASSES_NAME = "(other classes)"
_OTHER_CLASSES_NUMBER = "…"


def build_class_tables(target: ClassEvaluation) -> dict[str, Any]:
    """Return the template context for the numbered classes and the confusion matrix, indexed by number and name."""
    classes = target.by_class.assign(number=range(1, len(target.by_class) + 1))
    matrix_classes = classes[(classes["actual"] > 0) | (classes["predicted"] > 0)].head(_MAX_MATRIX_CLASSES)
    numbers_by_name = dict(zip(matrix_classes["class"], map(str, matrix_classes["number"]), strict=True))
    actual_numbers = target.confusion["actual"].map(numbers_by_name).fillna(_OTHER_CLASSES_NUMBER)
    predicted_numbers = target.confusion["predicted"].map(numbers_by_name).fillna(_OTHER_CLASSES_NUMBER)
    names_by_number = {number: name for name, number in numbers_by_name.items()}
    if _OTHER_CLASSES_NUMBER in {*actual_numbers, *predicted_numbers}:
        names_by_number[_OTHER_CLASSES_NUMBER] = _OTHER_CLASSES_NAME
    matrix = target.confusion["rows"].groupby([actual_numbers, predicted_numbers]).sum().unstack()
    matrix = matrix.reindex(index=list(names_by_number), columns=list(names_by_number)).fillna(0.0)
    matrix.index = pd.MultiIndex.from_tuples(names_by_number.items())
    return {"classes": classes.head(_MAX_LISTED_CLASSES), "confusion": matrix, "other_classes": _OTHER_CLASSES_NAME}
