"""Model evaluation: metrics, baseline comparisons and data checks.

Most functions take plain arrays, so an existing tariff can be evaluated like any model. Weights are precisions.
"""

from textrisk_tf.evaluation.backtesting import backtest
from textrisk_tf.evaluation.data_checks import drift, leakage
from textrisk_tf.evaluation.evaluation import Evaluation, evaluate
from textrisk_tf.evaluation.relativities import relativities
from textrisk_tf.metrics.calibration import actual_vs_expected, dispersion, reliability
from textrisk_tf.metrics.class_metrics import (
    automation,
    automation_curve,
    by_class,
    class_calibration,
    class_measures,
    confusion,
)
from textrisk_tf.metrics.coverage import coverage, pinball_loss
from textrisk_tf.metrics.deviance import compare, mean_deviance, seed_summary
from textrisk_tf.metrics.outliers import largest_claims, largest_misses
from textrisk_tf.metrics.ranking import double_lift, gini, lift, lorenz
from textrisk_tf.metrics.segments import by_segment
from textrisk_tf.metrics.triage import gains, triage

__all__ = [
    "Evaluation",
    "actual_vs_expected",
    "automation",
    "automation_curve",
    "backtest",
    "by_class",
    "by_segment",
    "class_calibration",
    "class_measures",
    "compare",
    "confusion",
    "coverage",
    "dispersion",
    "double_lift",
    "drift",
    "evaluate",
    "gains",
    "gini",
    "largest_claims",
    "largest_misses",
    "leakage",
    "lift",
    "lorenz",
    "mean_deviance",
    "pinball_loss",
    "relativities",
    "reliability",
    "seed_summary",
    "triage",
]
