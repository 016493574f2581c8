"""Permutation importance of a model's input columns."""

import numpy as np
import pandas as pd

from textrisk_tf.inference.scored_table import ScoredTable
from textrisk_tf.randomness import create_generator

_SAMPLE_SIZE = 300


def compute_column_importances(scored: ScoredTable) -> pd.DataFrame:
    """Return each text's and covariate's `share` of the mean change in λ when that column is permuted."""
    row_indices = create_generator("drivers").permutation(len(scored))[:_SAMPLE_SIZE]
    records = []
    for name in (*scored.schema.texts, *scored.schema.covariates):
        values = scored.columns[name][row_indices]
        permuted_values = scored.columns[name][np.roll(row_indices, 1)]
        permuted_rates = scored.predict_rates(row_indices, {name: permuted_values})
        if name == scored.schema.exposure:
            is_positive = values * permuted_values > 0
            permuted_rates *= np.divide(permuted_values, values, np.ones(len(values)), where=is_positive)[:, None]
        changes = _compute_mean_changes(scored, scored.rates[row_indices], permuted_rates)
        records += [(target, name, change) for target, change in changes.items()]
    table = pd.DataFrame(records, columns=["target", "column", "share"])
    table["share"] /= table.groupby("target")["share"].transform("sum")
    return table.dropna().sort_values("share", ascending=False, kind="stable", ignore_index=True)


def _compute_mean_changes(scored: ScoredTable, rates: np.ndarray, permuted_rates: np.ndarray) -> dict[str, float]:
    if scored.schema.label:
        return {scored.schema.label: np.abs(permuted_rates - rates).mean()}
    return {
        target: np.abs(family.compute_effect(permuted_rates[:, target_index], rates[:, target_index])).mean()
        for target_index, (target, family) in enumerate(zip(scored.schema.targets, scored.families, strict=True))
    }
