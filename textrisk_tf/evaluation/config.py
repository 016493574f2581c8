"""The options of an evaluation, resolved against the table."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from textrisk_tf.errors import InputError
from textrisk_tf.evaluation.baselines import Baseline
from textrisk_tf.evaluation.fairness.assessment import FairnessResults
from textrisk_tf.inference.scored_table import ScoredTable
from textrisk_tf.schema.frames import find_header

Thresholds = float | Mapping[str, float] | None
ESTIMATED_WITHOUT_TEXT = "covariates alone (estimated)"


@dataclass(frozen=True)
class EvaluationConfig:
    """The resolved arguments of `evaluate`.

    `segments` and `periods` have one value per row, or are None. `fairness` has each outcome's results, which are
    computed for all outcomes at once.
    """

    baselines: dict[str, Baseline]
    segments: np.ndarray | None
    periods: Any
    thresholds: dict[str, float]
    fairness: dict[str, FairnessResults]

    @property
    def in_sample_baselines(self) -> list[str]:
        """The names of the baselines that were fitted on the evaluated rows."""
        return [name for name, baseline in self.baselines.items() if baseline.is_in_sample]

    def select_covariate_baseline(self, scored: ScoredTable, target: str) -> str | None:
        """Return the name of the baseline that measures the gain from the text, or None if no text is used."""
        if not is_text_used(scored, target):
            return None
        if not scored.schema.covariates:
            return "null"
        for name, baseline in self.baselines.items():
            if target in baseline.means and baseline.is_covariates_only and not baseline.is_in_sample:
                return name
        return ESTIMATED_WITHOUT_TEXT


def is_text_used(scored: ScoredTable, target: str) -> bool:
    """Return whether any text column contributes to the predictions of `target`."""
    card_target = scored.schema.targets[0] if scored.schema.label else target
    return any(card_target not in text["unused_for"] for text in scored.model.card_["texts"].values())


def split_gains(gains: pd.DataFrame, covariate_baseline: str | None) -> tuple[pd.DataFrame, pd.DataFrame | None]:
    """Return the rows of `gains` for the verdict, which exclude the estimated baseline, and the text's row or None."""
    text_gain = gains[gains["against"] == covariate_baseline].reset_index(drop=True)
    return gains[gains["against"] != ESTIMATED_WITHOUT_TEXT], None if text_gain.empty else text_gain


def resolve_thresholds(scored: ScoredTable, threshold: Thresholds) -> dict[str, float]:
    """Return the triage threshold by target. A scalar applies to every target that is not a probability."""
    if threshold is None:
        return {}
    target_families = zip(scored.schema.targets, scored.families, strict=True)
    targets = [name for name, family in target_families if not family.is_bounded]
    if not targets:
        raise InputError(
            "The model predicts probabilities, which need no threshold. Leave out --threshold (threshold=)."
        )
    requested = threshold if isinstance(threshold, Mapping) else dict.fromkeys(targets, threshold)
    thresholds = {}
    for name, amount in requested.items():
        target = find_header(targets, name)
        if target is None:
            raise InputError(
                f"A threshold is for a count or an amount that the model predicts ({', '.join(targets)}), not '{name}'."
            )
        thresholds[target] = float(amount)
    return thresholds
