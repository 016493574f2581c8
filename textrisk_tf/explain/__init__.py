"""Explanations of the words that drive the predictions, for a table and for a single record."""

from textrisk_tf.explain.faithfulness import faithfulness
from textrisk_tf.explain.predictors import risk_predictors
from textrisk_tf.explain.record import Explanation, explain_record
from textrisk_tf.explain.token_attention import token_attention
from textrisk_tf.explain.word_scores import top_words, word_scores

__all__ = [
    "Explanation",
    "explain_record",
    "faithfulness",
    "risk_predictors",
    "token_attention",
    "top_words",
    "word_scores",
]
