"""Evaluation of a classifier."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from textrisk_tf.display.number_formatting import format_fixed, format_percent
from textrisk_tf.evaluation.baselines import decode_labels, predict_null_probabilities
from textrisk_tf.evaluation.config import ESTIMATED_WITHOUT_TEXT, EvaluationConfig, split_gains
from textrisk_tf.evaluation.covariate_baseline import average_over_texts
from textrisk_tf.evaluation.fairness.assessment import Fairness
from textrisk_tf.evaluation.wording.verdict import CLASSIFICATION_WORDING, Verdict, compute_verdict
from textrisk_tf.inference.scored_table import ScoredTable
from textrisk_tf.metrics.binning import MAX_PERIODS, assign_levels, choose_segment_band_count
from textrisk_tf.metrics.class_metrics import (
    ClassificationSample,
    automation,
    automation_curve,
    by_class,
    class_calibration,
    class_measures,
    confusion,
)
from textrisk_tf.metrics.deviance import compute_paired_gains
from textrisk_tf.metrics.outliers import find_largest_rows
from textrisk_tf.metrics.sample import (
    MIN_ROWS_FOR_INTERVAL,
    compute_percentile_interval,
    correct_proportion_interval,
    divide_or_nan,
    downsample_curve,
)

TARGET_ACCURACY = 0.95
# The labels, the `[rows, classes]` probabilities and the class names: the leading arguments of each class metric.
_MetricInputs = tuple[Any, Any, Any]


@dataclass
class ClassPerformance:
    """The metrics and curves that are computed for both the classifier and each baseline."""

    measures: pd.DataFrame
    calibration: pd.DataFrame
    automation: pd.DataFrame
    automation_curve: pd.DataFrame


@dataclass
class ClassEvaluation(ClassPerformance):
    """The performance of a classifier and of its baselines, with the tables that only the classifier has.

    Attributes:
        comparison, text_gain, fairness, sensitive_terms: As in `TargetEvaluation`. The deviance is twice the log loss.
        overall: The actual number of correct predictions over the number that the probabilities imply.
    """

    verdict: Verdict
    family: str
    comparison: pd.DataFrame
    text_gain: pd.DataFrame | None
    baselines: dict[str, ClassPerformance]
    overall: pd.DataFrame
    by_class: pd.DataFrame
    confusion: pd.DataFrame
    by_segment: pd.DataFrame | None
    by_period: pd.DataFrame | None
    largest_misses: pd.DataFrame
    fairness: Fairness | None
    sensitive_terms: pd.DataFrame

    @property
    def performances(self) -> dict[str, ClassPerformance]:
        """The performance of the classifier and of each baseline, by name."""
        return {"this model": self, **self.baselines}

    @property
    def gains_over_baselines(self) -> pd.DataFrame:
        """The rows of `comparison` and `text_gain`, in units of log loss."""
        gains = pd.concat([self.comparison, self.text_gain]).drop_duplicates("against")
        return _to_log_loss(gains).rename(columns={"deviance": "log_loss", "rival_deviance": "baseline_log_loss"})

    @property
    def automation_answer(self) -> str:
        """A sentence that gives the share of rows that can be classified at `TARGET_ACCURACY`."""
        row = self.automation.set_index("accuracy").loc[TARGET_ACCURACY]
        if not row["share"]:
            return f"No share of these rows can be coded automatically at {TARGET_ACCURACY:.0%} accuracy."
        interval = f" ({format_percent(row['low'])} to {format_percent(row['high'])})" if row["high"] > 0 else ""
        return (
            f"At {TARGET_ACCURACY:.0%} accuracy, {format_percent(row['share'])}{interval} of these rows can be coded "
            f"automatically: those whose likeliest class has a probability of {format_fixed(row['threshold'])} or more."
        )


def evaluate_classifier(scored: ScoredTable, config: EvaluationConfig, leakage: pd.DataFrame) -> ClassEvaluation:
    """Compute the metrics and the verdict of a classifier. `leakage` is the result of `check_leakage`."""
    (label_name,) = scored.schema.outcomes
    class_names = scored.schema.targets
    labels = decode_labels(scored)
    weights = scored.outcomes.weight
    model_inputs = (labels, scored.rates, class_names)
    baseline_inputs = {
        name: (labels, baseline.means[label_name], baseline.classes) for name, baseline in config.baselines.items()
    }
    covariate_baseline = config.select_covariate_baseline(scored, label_name)
    if covariate_baseline == ESTIMATED_WITHOUT_TEXT:
        probabilities = average_over_texts(scored, scored.rates)
        if probabilities is not None:
            baseline_inputs[covariate_baseline] = (labels, probabilities, class_names)

    sample = ClassificationSample(*model_inputs, weights)
    null_inputs = (labels, predict_null_probabilities(scored), class_names)
    baseline_losses = {
        name: ClassificationSample(*inputs, weights).losses
        for name, inputs in ({"null": null_inputs} | baseline_inputs).items()
    }
    baseline_deviances = {name: 2 * sample.weight * losses for name, losses in baseline_losses.items()}
    gains = compute_paired_gains(sample, 2 * sample.weight * sample.losses, baseline_deviances, scored.groups)
    comparison, text_gain = split_gains(gains, covariate_baseline)
    overall = sample.tabulate_accuracy(scored.groups)

    def tabulate_by(values: Any, max_bands: int) -> pd.DataFrame | None:
        if values is None:
            return None
        levels = assign_levels(sample, values, max_bands)
        return _tabulate_by_level(sample, baseline_losses["null"], levels, scored.groups)

    by_segment = tabulate_by(config.segments, choose_segment_band_count(config.segments))
    by_period = tabulate_by(config.periods, MAX_PERIODS)
    return ClassEvaluation(
        **vars(_compute_performance(model_inputs, weights, scored.groups)),
        **config.fairness[label_name]._asdict(),
        verdict=compute_verdict(
            label_name,
            _to_log_loss(comparison),
            overall.iloc[0],
            scored.is_in_sample,
            config.in_sample_baselines,
            leakage,
            config.fairness[label_name].suspect_terms,
            CLASSIFICATION_WORDING,
        ),
        family=scored.families[0].name,
        comparison=comparison,
        text_gain=text_gain,
        baselines={
            name: _compute_performance(inputs, weights, scored.groups) for name, inputs in baseline_inputs.items()
        },
        overall=overall,
        by_class=by_class(*model_inputs, weights),
        confusion=confusion(*model_inputs, weights),
        by_segment=by_segment,
        by_period=by_period,
        largest_misses=_find_largest_errors(sample),
    )


def _to_log_loss(gains: pd.DataFrame) -> pd.DataFrame:
    return gains.assign(**{name: gains[name] / 2 for name in ("deviance", "rival_deviance", "gain", "low", "high")})


def _compute_performance(inputs: _MetricInputs, weights: np.ndarray, groups: Any) -> ClassPerformance:
    return ClassPerformance(
        measures=class_measures(*inputs, weights, groups),
        calibration=class_calibration(*inputs, weights, groups),
        automation=automation(*inputs, weights=weights, groups=groups),
        automation_curve=downsample_curve(automation_curve(*inputs, weights)),
    )


def _tabulate_by_level(
    sample: ClassificationSample, null_losses: np.ndarray, levels: pd.Categorical, groups: Any
) -> pd.DataFrame:
    """Return the log loss and accuracy of each level. `low` and `high` bound the accuracy."""
    values = np.column_stack([sample.is_correct, np.ones(len(sample.y)), sample.losses, null_losses])
    correct_weight, total_weight, loss, null_loss = sample.compute_totals(values, levels.codes)
    row_counts = np.bincount(levels.codes)
    accuracy = correct_weight / total_weight
    resampled_totals = sample.bootstrap_totals(values[:, :2], groups, levels.codes)
    resampled_accuracy = divide_or_nan(*resampled_totals.swapaxes(0, 1))
    interval = correct_proportion_interval(accuracy, *compute_percentile_interval(resampled_accuracy), row_counts)
    low, high = np.where(row_counts >= MIN_ROWS_FOR_INTERVAL, interval, np.nan)
    return pd.DataFrame({"level": levels.categories, "rows": row_counts}).assign(
        log_loss=loss / total_weight,
        null_log_loss=null_loss / total_weight,
        explained=1 - divide_or_nan(loss, null_loss),
        accuracy=accuracy,
        low=low,
        high=high,
    )


def _find_largest_errors(sample: ClassificationSample) -> pd.DataFrame:
    error_losses = sample.weight * sample.losses * ~sample.is_correct * sample.is_training_class
    table, row_indices = find_largest_rows(sample, error_losses)
    return table[["row"]].assign(
        actual=sample.class_names[sample.actual[row_indices]],
        actual_probability=sample.actual_probability[row_indices],
        predicted=sample.class_names[sample.predicted[row_indices]],
        predicted_probability=sample.confidence[row_indices],
    )
