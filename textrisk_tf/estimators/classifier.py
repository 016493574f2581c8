"""The classifier."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin
from sklearn.utils.validation import column_or_1d

from textrisk_tf.dataset.fit_settings import CommonSettings, RegressionSettings
from textrisk_tf.errors import InputError
from textrisk_tf.estimators import presets
from textrisk_tf.estimators.base import RiskEstimator
from textrisk_tf.estimators.docstrings import with_inherited_arguments
from textrisk_tf.estimators.network_settings import NetworkSettings
from textrisk_tf.inference.scored_table import ScoredTable
from textrisk_tf.schema.frames import has_column_names
from textrisk_tf.text.backbones import Pretrained


@with_inherited_arguments
@dataclass(kw_only=True, eq=False, repr=False)
class TextRiskClassifier(ClassifierMixin, NetworkSettings, RiskEstimator):
    """Classifies a claim into one of up to 1,000 classes, with the components of `TextRiskRegressor`.

    Each distinct label is a class, and rows without a label are left out.

    Args:
        backbone: The pretrained model for the component "bert", if `components` asks for that.

    Example:
        >>> notes = [f"{peril} damage to roof {n}" for n in range(40) for peril in ("hail", "wind", "fire")]
        >>> classifier = TextRiskClassifier(text="note", components=["ngrams"], verbose=False)
        >>> classifier.fit(notes, ["Hail", "Wind", "Fire"] * 40).predict(["wind damage"]).tolist()
        ['Wind']
    """

    kind = "TextRiskClassifier"
    presets = presets.AUTO

    backbone: Pretrained | None = None

    @property
    def classes_(self) -> np.ndarray:
        """The labels, in the order of `predict_proba`'s columns."""
        labels = self.card_["classes"]["labels"]
        return np.array(labels, object if isinstance(labels[0], str) else None)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Predict each row's probability of each class.

        Args:
            X: A table with the columns that the model reads.

        Returns:
            An array `[rows, classes]`, in the order of `classes_`. A row sums to 1, or is NaN if it cannot be scored.
        """
        probabilities = self.scorer_.predict_means(self._convert_to_frame(X))
        return probabilities / probabilities.sum(axis=1, keepdims=True)

    def predict(self, X: Any) -> np.ndarray:
        """Predict each row's class.

        Args:
            X: A table with the columns that the model reads.

        Returns:
            An array of the most probable labels, with None for a row that cannot be scored.
        """
        probabilities = self.scorer_.predict_means(self._convert_to_frame(X))
        labels = self.classes_[probabilities.argmax(axis=1)]
        is_unscored = np.isnan(probabilities[:, 0])
        return np.where(is_unscored, np.array(None), labels) if is_unscored.any() else labels

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Measure the classifier on a table. Higher is better.

        Args:
            X: A table with the columns that the model reads.
            y: The labels, if the table does not hold them.
            sample_weight: Each row's weight, instead of the model's weight column.

        Returns:
            The accuracy on the rows that have a label.
        """
        table = ScoredTable(self, self._convert_to_frame(X), _as_label_array(y), sample_weight)
        # The outcomes are one-hot, and NaN in a row without a label.
        is_correct = table.outcomes.y[np.arange(len(table)), table.rates.argmax(axis=1)]
        weights = table.outcomes.weight * ~np.isnan(is_correct)
        if not weights.any():
            raise InputError(f"No row has both a label in '{self.schema_.label}' and a positive weight to score on.")
        return float(np.average(np.nan_to_num(is_correct), weights=weights))

    def _convert_targets(self, y: Any) -> Any:
        return _as_label_array(y)

    def _get_config(self) -> RegressionSettings:
        common_settings = {field.name: getattr(self, field.name) for field in fields(CommonSettings)}
        return RegressionSettings(**common_settings, family="multinomial")


def _as_label_array(y: Any) -> Any:
    """Return a sequence of labels as a 1-d array, so that a list of strings is not parsed as column names."""
    if isinstance(y, Sequence) and not isinstance(y, str) and len(y) > 1 and np.ndim(y[0]) == 0:
        return pd.Series(list(y), name="y").to_numpy()
    if not (isinstance(y, pd.Series) or has_column_names(y)) and np.asarray(y).shape[1:] == (1,):
        return column_or_1d(np.asarray(y), warn=True)
    return y
