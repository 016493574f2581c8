"""A GLM that can read. Importing the package registers its layers with Keras."""

from textrisk_tf.data import read_table
from textrisk_tf.errors import DataWarning, InputError, TextRiskError
from textrisk_tf.estimators import (
    GLMRegressor,
    HANRegressor,
    RiskBERTRegressor,
    TextRiskClassifier,
    TextRiskRegressor,
    load,
)
from textrisk_tf.estimators.rating import RatingTables
from textrisk_tf.schema.spacy_segmentation import segment_with_spacy
from textrisk_tf.serialization import legacy as _legacy  # noqa: F401 (registers the migrations)
from textrisk_tf.text.embedding import embed
from textrisk_tf.version import __version__

__all__ = [
    "DataWarning",
    "GLMRegressor",
    "HANRegressor",
    "InputError",
    "RatingTables",
    "RiskBERTRegressor",
    "TextRiskClassifier",
    "TextRiskError",
    "TextRiskRegressor",
    "__version__",
    "embed",
    "load",
    "read_table",
    "segment_with_spacy",
]
