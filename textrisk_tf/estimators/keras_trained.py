"""The estimators that `load` returns for a builder's model, which Keras's `fit` trained."""

from dataclasses import dataclass
from typing import Any, NoReturn

from textrisk_tf.errors import InputError
from textrisk_tf.estimators.base import RiskEstimator
from textrisk_tf.estimators.classifier import TextRiskClassifier
from textrisk_tf.estimators.regressor import RiskRegressor
from textrisk_tf.models import RiskModel


class _KerasTrained:
    """A mixin that refuses `fit`, since no estimator's settings describe a builder's model."""

    def fit(self, *_: Any, **__: Any) -> NoReturn:
        """Raise an `InputError`."""
        raise InputError("This model comes from a builder. Train its model_ with Keras's compile and fit.")


@dataclass(kw_only=True, eq=False, repr=False)
class KerasTrainedRegressor(_KerasTrained, RiskRegressor):
    """Scores a builder's model of counts or amounts."""

    kind = "KerasTrainedRegressor"


@dataclass(kw_only=True, eq=False, repr=False)
class KerasTrainedClassifier(_KerasTrained, TextRiskClassifier):
    """Scores a builder's model of classes."""

    kind = "KerasTrainedClassifier"


def create_keras_trained_estimator(model: RiskModel) -> RiskEstimator:
    """Return an estimator of the kind that the schema of `model` implies, without `model_`."""
    estimator_class = KerasTrainedClassifier if model.schema.label else KerasTrainedRegressor
    return estimator_class(text=model.schema.text)
