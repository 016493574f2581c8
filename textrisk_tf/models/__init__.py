"""Keras models from raw columns to λ and attention."""

from textrisk_tf.models.builders import build_bert_encoder, build_glm, build_han, build_risk_bert
from textrisk_tf.models.risk_model import RiskModel
from textrisk_tf.schema import Categorical, Date, Duration, Numeric, Schema
from textrisk_tf.text.term_counts import learn_terms
from textrisk_tf.text.vocabulary import learn_vocabulary

__all__ = [
    "Categorical",
    "Date",
    "Duration",
    "Numeric",
    "RiskModel",
    "Schema",
    "build_bert_encoder",
    "build_glm",
    "build_han",
    "build_risk_bert",
    "learn_terms",
    "learn_vocabulary",
]
