"""The scikit-learn estimators, and `load` for saved ones."""

from typing import Any

from textrisk_tf.atomic_io import PathLike
from textrisk_tf.errors import InputError
from textrisk_tf.estimators.auto import TextRiskRegressor
from textrisk_tf.estimators.base import RiskEstimator
from textrisk_tf.estimators.classifier import TextRiskClassifier
from textrisk_tf.estimators.glm import GLMRegressor
from textrisk_tf.estimators.han import HANRegressor
from textrisk_tf.estimators.keras_trained import create_keras_trained_estimator
from textrisk_tf.estimators.regressor import RiskRegressor
from textrisk_tf.estimators.risk_bert import RiskBERTRegressor
from textrisk_tf.models.metadata import is_estimator_card
from textrisk_tf.serialization.model_file import load_model

__all__ = [
    "GLMRegressor",
    "HANRegressor",
    "RiskBERTRegressor",
    "RiskEstimator",
    "RiskRegressor",
    "TextRiskClassifier",
    "TextRiskRegressor",
    "load",
]

_ESTIMATOR_CLASSES: tuple[Any, ...] = (
    GLMRegressor,
    HANRegressor,
    RiskBERTRegressor,
    TextRiskClassifier,
    TextRiskRegressor,
)
_CLASSES_BY_KIND = {estimator_class.kind: estimator_class for estimator_class in _ESTIMATOR_CLASSES}


def load(path: PathLike) -> Any:
    """Open a saved model, of this release or an earlier one. No code from the file is run.

    Args:
        path: A `.keras` file from `textrisk fit`, or from the `save` of an estimator or of a builder's model.

    Returns:
        The fitted regressor or classifier. That of a builder's model cannot be fitted again, but its `model_` can.
    """
    model = load_model(path)
    if not is_estimator_card(model.card):
        estimator = create_keras_trained_estimator(model)
    elif model.card["estimator"] in _CLASSES_BY_KIND:
        estimator = _CLASSES_BY_KIND[model.card["estimator"]](**model.card["settings"])
    else:
        raise InputError(f"'{path}' was fitted by an unknown estimator. Open it with keras.models.load_model.")
    estimator.model_ = model
    return estimator
