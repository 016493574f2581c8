"""Classification metrics, from labels and predicted probabilities.

A label that is not among the classes always counts as misclassified, and has a probability of 1e-4.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from textrisk_tf.errors import InputError
from textrisk_tf.metrics.calibration import actual_vs_expected
from textrisk_tf.metrics.sample import (
    MIN_ROWS_FOR_INTERVAL,
    Sample,
    compute_percentile_interval,
    correct_proportion_interval,
    divide_or_nan,
)
from textrisk_tf.schema.level_matching import get_exact_keys, match_levels
from textrisk_tf.schema.string_conversion import to_strings

UNKNOWN_CLASS = "(not in training)"
ACCURACIES = (0.9, 0.95, 0.99)
_UNKNOWN_PROBABILITY = 1e-4
_MIN_PROBABILITY = 1e-15


class ClassificationSample(Sample):
    """The labeled rows and their predicted probabilities.

    Attributes:
        class_names: The names of the classes, followed by `UNKNOWN_CLASS`.
        probabilities: The predicted probabilities, `[rows, classes]`.
        actual: The index of each row's label in `class_names`.
        predicted: The index of each row's most probable class.
        confidence: The probability of that class.
        is_correct: Whether that class is the label.
        is_training_class: Whether the label is one of the classes.
        actual_probability: The predicted probability of the label.
        losses: Each row's log loss.
    """

    def __init__(self, observed: Any, probabilities: Any, classes: Sequence[Any], weights: Any = None) -> None:
        self.class_names = np.array([*map(str, classes), UNKNOWN_CLASS], object)
        label_keys = _to_level_keys(observed)
        class_keys = _to_level_keys(np.array(classes, object))
        if len(set(class_keys)) < len(class_keys):
            raise InputError("classes has duplicates. Each class must be named once.")
        # An unmatched label has the index -1, which the modulus maps to the unknown class.
        class_indices = match_levels(label_keys, class_keys) % len(self.class_names)
        super().__init__(np.where(label_keys == "", np.nan, class_indices), weights)

        probabilities = np.asarray(probabilities, float)
        if probabilities.shape != (len(label_keys), len(class_keys)):
            raise InputError(
                f"The probabilities must have {len(label_keys):,} rows and {len(class_keys):,} columns, one for each "
                f"class, not the shape {probabilities.shape}."
            )
        self.probabilities = probabilities[self.is_included]
        is_valid = (self.probabilities >= 0).all(axis=1) & (np.abs(self.probabilities.sum(axis=1) - 1) < 1e-3)
        self.raise_for_invalid_rows(~is_valid, "probabilities", "must be zero or more and sum to 1")

        self.actual = self.y.astype(int)
        self.predicted = self.probabilities.argmax(axis=1)
        self.confidence = self.probabilities.max(axis=1)
        self.is_correct = self.actual == self.predicted
        self.is_training_class = self.actual < len(class_keys)
        column_indices = np.where(self.is_training_class, self.actual, 0)
        label_probabilities = self.probabilities[np.arange(len(self.y)), column_indices]
        self.actual_probability = np.where(self.is_training_class, label_probabilities, _UNKNOWN_PROBABILITY)
        self.losses = -np.log(np.maximum(self.actual_probability, _MIN_PROBABILITY))

    def tabulate_accuracy(self, groups: Any, by: Any = None, bands: int = 10) -> pd.DataFrame:
        """Return `actual_vs_expected` for the number of correct predictions. `by` has a value for each labeled row."""
        groups = None if groups is None else self.take(groups, "groups")
        return actual_vs_expected(self.is_correct, self.confidence, self.weight, by=by, bands=bands, groups=groups)

    def is_in_top(self, count: int) -> np.ndarray:
        """Return whether each label is among the `count` most probable classes. Ties are ordered as in `predict`."""
        label_probabilities = self.actual_probability[:, None]
        has_lower_index = np.arange(self.probabilities.shape[1]) < self.actual[:, None]
        is_tied = self.probabilities == label_probabilities
        ranks_higher = (self.probabilities > label_probabilities) | (is_tied & has_lower_index)
        return self.is_training_class & (ranks_higher.sum(axis=1) < count)


def _to_level_keys(labels: Any) -> np.ndarray:
    return get_exact_keys(to_strings(pd.Series(np.ravel(labels))))


def class_measures(
    observed: Any, probabilities: Any, classes: Sequence[Any], weights: Any = None, groups: Any = None
) -> pd.DataFrame:
    """Compute the log loss, the accuracy and the top-3 accuracy.

    Args:
        observed: Each row's label. Rows without a label are excluded.
        probabilities: A column for each class, as from `predict_proba`.
        classes: The labels of those columns.
        weights: Each row's weight; by default 1.
        groups: Each row's group, to resample groups instead of rows.

    Returns:
        A table with each `measure`, its `value`, and a 95% bootstrap interval from `low` to `high`.
    """
    sample = ClassificationSample(observed, probabilities, classes, weights)
    values = np.column_stack([np.ones(len(sample.y)), sample.losses, sample.is_correct, sample.is_in_top(3)])
    resampled_totals = sample.bootstrap_totals(values, groups)[:, :, 0]
    low, high = compute_percentile_interval(resampled_totals[:, 1:] / resampled_totals[:, :1])
    table = pd.DataFrame({"measure": ["log_loss", "accuracy", "top_3_accuracy"]})
    return table.assign(value=np.average(values[:, 1:], axis=0, weights=sample.weight), low=low, high=high)


def confusion(observed: Any, probabilities: Any, classes: Sequence[Any], weights: Any = None) -> pd.DataFrame:
    """List the nonzero entries of the confusion matrix, the largest first.

    Args:
        observed: Each row's label. Rows without a label are excluded.
        probabilities: A column for each class, as from `predict_proba`.
        classes: The labels of those columns.
        weights: Each row's weight; by default 1.

    Returns:
        A table of the `actual` class, the `predicted` one, and the number of `rows`, or their total weight.
    """
    sample = ClassificationSample(observed, probabilities, classes, weights)
    pairs = pd.DataFrame(
        {"actual": sample.class_names[sample.actual], "predicted": sample.class_names[sample.predicted]}
    )
    table = pairs.assign(rows=sample.weight).groupby(["actual", "predicted"], as_index=False).sum()
    return table.sort_values("rows", ascending=False, kind="stable", ignore_index=True)


def by_class(observed: Any, probabilities: Any, classes: Sequence[Any], weights: Any = None) -> pd.DataFrame:
    """Compute metrics for each class, the most frequent first.

    Args:
        observed: Each row's label. Rows without a label are excluded.
        probabilities: A column for each class, as from `predict_proba`.
        classes: The labels of those columns.
        weights: Each row's weight; by default 1.

    Returns:
        A table with each `class`; its `actual`, `expected` and `predicted` numbers of rows; its `precision` and its
        `recall`.
    """
    sample = ClassificationSample(observed, probabilities, classes, weights)
    class_count = len(sample.class_names)
    actual = np.bincount(sample.actual, sample.weight, class_count)
    predicted = np.bincount(sample.predicted, sample.weight, class_count)
    true_positives = np.bincount(sample.actual, sample.weight * sample.is_correct, class_count)
    table = pd.DataFrame({"class": sample.class_names, "actual": actual}).assign(
        expected=np.r_[sample.weight @ sample.probabilities, 0.0],
        predicted=predicted,
        precision=divide_or_nan(true_positives, predicted),
        recall=divide_or_nan(true_positives, actual),
    )
    table = table[:-1] if sample.is_training_class.all() else table
    return table.sort_values("actual", ascending=False, kind="stable", ignore_index=True)


def class_calibration(
    observed: Any, probabilities: Any, classes: Sequence[Any], weights: Any = None, groups: Any = None, bins: int = 10
) -> pd.DataFrame:
    """Check that the predicted class is correct as often as its probability implies.

    Args:
        observed: Each row's label. Rows without a label are excluded.
        probabilities: A column for each class, as from `predict_proba`.
        classes: The labels of those columns.
        weights: Each row's weight; by default 1.
        groups: Each row's group, to resample groups instead of rows.
        bins: The number of bins.

    Returns:
        A table of bins of equal weight, with their `rows`, their mean `probability`, and their `accuracy` with a 95%
        interval from `low` to `high`.
    """
    sample = ClassificationSample(observed, probabilities, classes, weights)
    table = sample.tabulate_accuracy(groups, sample.assign_bins(sample.confidence, bins), bins)
    probability = table["expected"] / table["exposure"]
    accuracy, low, high = (table[name] * probability for name in ("ratio", "low", "high"))
    low, high = correct_proportion_interval(accuracy, low.fillna(accuracy), high.fillna(accuracy), table["rows"])
    has_interval = table["rows"] >= MIN_ROWS_FOR_INTERVAL
    return table[["rows"]].assign(
        probability=probability,
        accuracy=accuracy,
        low=np.where(has_interval, low, np.nan),
        high=np.where(has_interval, high, np.nan),
    )


def automation(
    observed: Any,
    probabilities: Any,
    classes: Sequence[Any],
    accuracy: float | Sequence[float] = ACCURACIES,
    weights: Any = None,
    groups: Any = None,
) -> pd.DataFrame:
    """Find the largest share of rows that can be coded automatically at a given accuracy.

    Args:
        observed: Each row's label. Rows without a label are excluded.
        probabilities: A column for each class, as from `predict_proba`.
        classes: The labels of those columns.
        accuracy: The required accuracy, such as 0.95, or several.
        weights: Each row's weight; by default 1.
        groups: Each row's group, to resample groups instead of rows.

    Returns:
        A table with each `accuracy`, that `share`, and its 95% interval from `low` to `high`. The share consists of the
        rows whose predicted class has at least the probability `threshold`, and their accuracy is `achieved`.
    """
    required_accuracies = np.atleast_1d(np.asarray(accuracy, float))
    if not ((required_accuracies > 0) & (required_accuracies <= 1)).all():
        raise InputError(f"An accuracy must lie above 0 and up to 1, such as 0.95, but accuracy is {accuracy}.")
    sample = ClassificationSample(observed, probabilities, classes, weights)
    thresholds, ranks, values = _rank_by_confidence(sample)
    shares, accuracies = _compute_automation_curves(sample.compute_totals(values, ranks)[None])
    resampled_curves = _compute_automation_curves(sample.bootstrap_totals(values, groups, sample.pool_ranks(ranks)))
    (max_shares,) = _find_max_shares(shares, accuracies, required_accuracies)
    low, high = compute_percentile_interval(_find_max_shares(*resampled_curves, required_accuracies))
    cutoff_ranks = np.searchsorted(shares[0], max_shares)
    return pd.DataFrame({"accuracy": required_accuracies, "share": max_shares, "low": low, "high": high}).assign(
        threshold=np.where(max_shares > 0, thresholds[cutoff_ranks], np.nan),
        achieved=np.where(max_shares > 0, accuracies[0, cutoff_ranks], np.nan),
    )


def automation_curve(observed: Any, probabilities: Any, classes: Sequence[Any], weights: Any = None) -> pd.DataFrame:
    """Show how accuracy falls as more rows are coded automatically.

    Args:
        observed: Each row's label. Rows without a label are excluded.
        probabilities: A column for each class, as from `predict_proba`.
        classes: The labels of those columns.
        weights: Each row's weight; by default 1.

    Returns:
        A table with each `threshold` on the highest probability, the `share` of rows that reach it, and their
        `accuracy`.
    """
    sample = ClassificationSample(observed, probabilities, classes, weights)
    thresholds, ranks, values = _rank_by_confidence(sample)
    shares, accuracies = _compute_automation_curves(sample.compute_totals(values, ranks)[None])
    return pd.DataFrame({"threshold": thresholds, "share": shares[0], "accuracy": accuracies[0]})


def _rank_by_confidence(sample: ClassificationSample) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the unique confidences, descending, each row's index in them, and columns of 1 and `is_correct`."""
    negated_confidences, ranks = np.unique(-sample.confidence, return_inverse=True)
    return -negated_confidences, ranks, np.column_stack([np.ones(len(ranks)), sample.is_correct])


def _compute_automation_curves(totals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the cumulative share of rows and their accuracy, both `[resamples, ranks]`."""
    cumulative_weight, cumulative_correct = totals.cumsum(axis=2).swapaxes(0, 1)
    return cumulative_weight / cumulative_weight[:, -1:], divide_or_nan(cumulative_correct, cumulative_weight)


def _find_max_shares(shares: np.ndarray, accuracies: np.ndarray, required_accuracies: np.ndarray) -> np.ndarray:
    """Return `[resamples, required accuracies]`: the largest share at which each curve reaches each accuracy."""
    return np.column_stack(
        [((accuracies >= required - 1e-12) * shares).max(axis=1) for required in required_accuracies]
    )
