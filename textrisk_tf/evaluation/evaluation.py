"""The `evaluate` function and its result."""

import json
from dataclasses import dataclass
from typing import Any

import pandas as pd

from textrisk_tf.evaluation.baselines import Baselines, resolve_baselines
from textrisk_tf.evaluation.breakdowns import parse_segment_values, parse_time_values
from textrisk_tf.evaluation.classification import evaluate_classifier
from textrisk_tf.evaluation.config import EvaluationConfig, Thresholds, resolve_thresholds
from textrisk_tf.evaluation.data_checks import check_drift, check_leakage
from textrisk_tf.evaluation.fairness.assessment import assess_fairness
from textrisk_tf.evaluation.fairness.groups import Protected, parse_protected_groups
from textrisk_tf.evaluation.regression import TargetEvaluator
from textrisk_tf.evaluation.relativities import compute_relativities
from textrisk_tf.evaluation.wording.diagnostics import (
    NO_TRAINING_RECORD_MESSAGE,
    iter_data_diagnostics,
    iter_target_diagnostics,
)
from textrisk_tf.evaluation.wording.formatting import abbreviate_rows, format_table, iter_target_blocks, to_json_value
from textrisk_tf.inference.fitted_model import FittedModel
from textrisk_tf.inference.scored_table import ScoredTable
from textrisk_tf.metrics.binning import assign_periods, format_range
from textrisk_tf.terminal import escape_control_characters


@dataclass
class Evaluation:
    """The result of `evaluate`. Print it for a summary.

    Attributes:
        rows: The number of rows in the table.
        resampled: What the intervals resample: rows or groups.
        targets: For each target, its `verdict` and its tables of measures.
        relativities: The table that `relativities` gives.
        drift: The table that `drift` gives.
        leakage: The table that `leakage` gives.
        by: The column that the results are broken down by, if any.
        time: The column of dates or years that gives the periods, if any.
        period: The span of that column.
        in_sample_baselines: The baselines that were fitted on these rows.
        fingerprint: The model's `fingerprint_`.
        has_training_record: False for a builder's model, for which drift and shared rows cannot be checked.
    """

    rows: int
    resampled: str
    targets: dict[str, Any]
    relativities: pd.DataFrame
    drift: pd.DataFrame
    leakage: pd.DataFrame
    by: str | None
    time: str | None
    period: str | None
    in_sample_baselines: list[str]
    fingerprint: str
    has_training_record: bool = True

    @property
    def cautions(self) -> list[str]:
        """Diagnostic messages for a reviewer, which apply whatever the verdict."""
        messages = [] if self.has_training_record else [NO_TRAINING_RECORD_MESSAGE]
        messages += iter_data_diagnostics(self.drift, self.leakage, self.in_sample_baselines)
        for name, target in self.targets.items():
            messages += iter_target_diagnostics(name, target)
        return messages

    def to_json(self) -> str:
        """Serialize every table and the cautions.

        Returns:
            One JSON object, as text.
        """
        return json.dumps(to_json_value(self) | {"cautions": self.cautions}, indent=1, allow_nan=False)

    def __str__(self) -> str:
        blocks = [f"{self.rows:,} rows; intervals are 95%, from resampling {self.resampled}."]
        blocks[0] += f"\nModel fingerprint: {self.fingerprint}"
        for target in self.targets.values():
            blocks += iter_target_blocks(target, self.by, self.time)
        blocks += [format_table(table) for table in (self.drift, abbreviate_rows(self.leakage)) if len(table)]
        blocks.append("\n".join(self.cautions))
        return escape_control_characters("\n\n".join(blocks).rstrip())


def evaluate(
    model: FittedModel,
    table: Any,
    against: Baselines = None,
    group: str | None = None,
    y: Any = None,
    sample_weight: Any = None,
    by: str | None = None,
    time: str | None = None,
    threshold: Thresholds = None,
    protected: Protected = None,
) -> Evaluation:
    """Evaluate a model on a table: compute a verdict, metrics, curves and data checks.

    Args:
        model: A fitted estimator, or a builder's model.
        table: Rows that the model was not fitted on, with its columns and its targets.
        against: Columns of baseline predictions, or a dict from names to baselines. A baseline is a fitted estimator, a
            column's name, an array, or a dict from targets to one of the last two.
        group: A column whose groups are resampled whole; by default the one used in fitting.
        y: The outcomes, if the table does not hold them.
        sample_weight: Each row's weight, in place of the model's weight column.
        by: A column, such as the age of a claim, for each of whose values the main measures are given.
        time: A column of dates or years, for results by period; by default the fit's `time` or `trend`.
        threshold: The outcome above which a claim counts as large in the triage measures, or a dict of these by target.
        protected: Columns such as sex or age, by whose groups fairness is measured; by default those of the fit that
            the table has.

    Returns:
        An `Evaluation`, which prints as a summary and holds every table.
    """
    scored = ScoredTable(model, table, y, sample_weight, group)
    return evaluate_scored_table(scored, against, by, time, threshold, protected)


def evaluate_scored_table(
    scored: ScoredTable,
    against: Baselines,
    by: str | None = None,
    time: str | None = None,
    threshold: Thresholds = None,
    protected: Protected = None,
) -> Evaluation:
    """Evaluate a model on a `ScoredTable`. The other parameters are those of `evaluate`."""
    # This also verifies the card, so it precedes the use of the fit's results.
    fingerprint = scored.model.fingerprint_
    time, times = parse_time_values(scored, time) or (None, None)
    config = EvaluationConfig(
        segments=None if by is None else parse_segment_values(scored, by),
        periods=None if times is None else assign_periods(times),
        thresholds=resolve_thresholds(scored, threshold),
        baselines=resolve_baselines(scored, against),
        fairness=assess_fairness(scored, parse_protected_groups(scored, protected)),
    )
    leakage = check_leakage(scored)
    targets: dict[str, Any] = {}
    for target_index, name in enumerate(scored.schema.outcomes):
        if scored.schema.label:
            targets[name] = evaluate_classifier(scored, config, leakage)
        else:
            targets[name] = TargetEvaluator(scored, target_index, config).evaluate(leakage)
    return Evaluation(
        rows=len(scored),
        resampled="rows" if scored.groups is None else "groups",
        targets=targets,
        relativities=compute_relativities(scored),
        drift=check_drift(scored),
        leakage=leakage,
        by=by,
        time=time,
        period=None if times is None else format_range(pd.Series(times)),
        in_sample_baselines=config.in_sample_baselines,
        fingerprint=fingerprint,
        has_training_record=scored.has_training_record,
    )
