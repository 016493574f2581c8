"""Metrics for predictive quantiles: pinball loss and coverage."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from textrisk_tf.metrics.sample import Sample


def pinball_loss(observed: Any, quantile: Any, level: float, weights: Any = None) -> float:
    """Measure the error of a predicted quantile. Lower is better.

    Args:
        observed: Each row's outcome, as a total. Rows with NaN are excluded.
        quantile: Each row's predicted quantile.
        level: That quantile's level, such as 0.95.
        weights: Each row's weight; by default 1.

    Returns:
        The weighted mean loss, with the slope `level` above the quantile and 1 − `level` below it.
    """
    sample = Sample(observed, weights)
    residuals = sample.y - sample.take_finite(quantile, "quantile")
    return float(np.average(np.maximum(level * residuals, (level - 1) * residuals), weights=sample.weight))


def coverage(observed: Any, quantiles: Mapping[float, Any], weights: Any = None) -> pd.DataFrame:
    """Check how often outcomes fall on each side of their predicted quantiles.

    Args:
        observed: Each row's outcome, as a total. Rows with NaN are excluded.
        quantiles: For each level, such as 0.95, the rows' predicted quantiles.
        weights: Each row's weight; by default 1.

    Returns:
        A table with each `level`, the shares of outcomes strictly `below` and `above` its quantile, and the `pinball`
        loss. `constant_pinball` is the loss of the best constant quantile, fitted to these rows.
    """
    sample = Sample(observed, weights)
    records = []
    for level, quantile in quantiles.items():
        predicted = sample.take_finite(quantile, "quantile")
        constant = np.quantile(sample.y, level, weights=sample.weight, method="inverted_cdf")
        records.append(
            {
                "level": level,
                "below": np.average(sample.y < predicted, weights=sample.weight),
                "above": np.average(sample.y > predicted, weights=sample.weight),
                "pinball": pinball_loss(sample.y, predicted, level, sample.weight),
                "constant_pinball": pinball_loss(sample.y, np.full(len(predicted), constant), level, sample.weight),
            }
        )
    return pd.DataFrame(records)
