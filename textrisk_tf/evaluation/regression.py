"""Evaluation of one regression target: a count, an amount or a probability."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from textrisk_tf.distributions.predictive import RowPredictions
from textrisk_tf.evaluation.baselines import predict_null_means
from textrisk_tf.evaluation.breakdowns import get_covariate_values
from textrisk_tf.evaluation.config import ESTIMATED_WITHOUT_TEXT, EvaluationConfig, split_gains
from textrisk_tf.evaluation.covariate_baseline import estimate_means_without_text
from textrisk_tf.evaluation.fairness.assessment import Fairness
from textrisk_tf.evaluation.wording.verdict import Verdict, compute_verdict
from textrisk_tf.families import get_family
from textrisk_tf.inference.scored_table import ScoredTable
from textrisk_tf.metrics.binning import MAX_PERIODS, assign_levels
from textrisk_tf.metrics.calibration import actual_vs_expected, compute_level_z_scores, dispersion, reliability
from textrisk_tf.metrics.coverage import coverage
from textrisk_tf.metrics.deviance import compare, mean_deviance
from textrisk_tf.metrics.outliers import largest_claims, largest_misses
from textrisk_tf.metrics.ranking import double_lift, gini, lift, lorenz
from textrisk_tf.metrics.sample import Sample, divide_or_nan, downsample_curve
from textrisk_tf.metrics.segments import by_segment
from textrisk_tf.metrics.triage import gains, triage

# Two-sided, a significance level of 0.001.
MISCALIBRATION_Z_SCORE = 3.3
_MIN_RELATIVE_MISCALIBRATION = 0.1
_QUANTILE_LEVELS = (0.05, 0.25, 0.5, 0.75, 0.95)
_COVARIATE_BAND_COUNT = 8


@dataclass
class Performance:
    """The metrics and curves that are computed for both the model and each baseline."""

    deviance: float
    explained: float
    dispersion: float
    gini: float
    overall: pd.DataFrame
    by_band: pd.DataFrame
    by_period: pd.DataFrame | None
    reliability: pd.DataFrame
    lift: pd.DataFrame
    lorenz: pd.DataFrame
    triage: pd.DataFrame | None
    gains: pd.DataFrame | None


@dataclass
class TargetEvaluation(Performance):
    """The performance of a model and of its baselines, with the tables that only the model has.

    Attributes:
        text_gain: A row in the format of `comparison`, against the covariates alone.
        completed_share: The share of rows censored below their limit, whose outcome the model imputes.
        misfits: The covariate levels and periods whose actual over expected differs significantly from the overall one.
        fairness: The predictions by protected group and the proxy terms, or None without protected columns.
        sensitive_terms: The influential terms that look like a name, an age, a sex or a nationality.
    """

    verdict: Verdict
    family: str
    threshold: float | None
    completed_share: float
    comparison: pd.DataFrame
    text_gain: pd.DataFrame | None
    baselines: dict[str, Performance]
    double_lift: dict[str, pd.DataFrame]
    by_covariate: dict[str, pd.DataFrame]
    by_segment: pd.DataFrame | None
    misfits: pd.DataFrame
    coverage: pd.DataFrame | None
    largest_claims: pd.DataFrame | None
    largest_misses: pd.DataFrame
    fairness: Fairness | None
    sensitive_terms: pd.DataFrame

    @property
    def performances(self) -> dict[str, Performance]:
        """The performance of the model and of each baseline, by name."""
        return {"this model": self, **self.baselines}

    @property
    def gains_over_baselines(self) -> pd.DataFrame:
        """The rows of `comparison` and `text_gain`."""
        return pd.concat([self.comparison, self.text_gain]).drop_duplicates("against")

    @property
    def measures(self) -> pd.DataFrame:
        """The scalar metrics, with one row for the model and one for each baseline."""
        return pd.DataFrame(
            {"model": name}
            | {metric: getattr(performance, metric) for metric in ("deviance", "explained", "gini", "dispersion")}
            | performance.overall.iloc[0][["actual", "expected", "ratio", "low", "high"]].to_dict()
            for name, performance in self.performances.items()
        )


class TargetEvaluator:
    """Computes the `TargetEvaluation` of the target at `target_index`."""

    def __init__(self, scored: ScoredTable, target_index: int, config: EvaluationConfig) -> None:
        self.scored = scored
        self.target_index = target_index
        self.config = config
        self.target = scored.schema.targets[target_index]
        self.family = scored.families[target_index]
        if scored.outcomes.bounds:
            # Recorded amounts do not follow the ground-up distribution. The gamma deviance is consistent for any mean.
            self.family = get_family("gamma")
        self.y = scored.observed[:, target_index]
        self.mean = scored.means[:, target_index]
        self.null_mean = predict_null_means(scored, target_index)
        self.weighting: dict[str, Any] = {"weights": scored.outcomes.weight, "exposure": scored.outcomes.exposure}
        self.completed_share = float((self.y > scored.outcomes.y[:, target_index]).mean())
        self.threshold = config.thresholds.get(self.target)

    def evaluate(self, leakage: pd.DataFrame) -> TargetEvaluation:
        """Compute the metrics and the verdict. `leakage` is the result of `check_leakage`."""
        covariate_baseline = self.config.select_covariate_baseline(self.scored, self.target)
        baseline_means = self._collect_baseline_means(covariate_baseline)
        metric_options = {"family": self.family, "groups": self.scored.groups, **self.weighting}
        paired_gains = compare(self.y, self.mean, {"null": self.null_mean} | baseline_means, **metric_options)
        comparison, text_gain = split_gains(paired_gains, covariate_baseline)
        performance = self._compute_performance(self.mean)

        by_covariate = {}
        miscalibrated = []
        for name, values in get_covariate_values(self.scored).items():
            by_covariate[name] = self._tabulate_calibration(self.mean, values, _COVARIATE_BAND_COUNT)
            miscalibrated.append(self._select_miscalibrated(name, values, _COVARIATE_BAND_COUNT, by_covariate[name]))
        if performance.by_period is not None:
            miscalibrated.append(
                self._select_miscalibrated("period", self.config.periods, MAX_PERIODS, performance.by_period)
            )
        if not miscalibrated:
            miscalibrated.append(performance.overall.assign(column="", z=0.0)[:0])

        segment_table = None
        if self.config.segments is not None:
            segment_table = by_segment(self.y, self.mean, self.config.segments, self.null_mean, **metric_options)
        has_claim_sizes = not (self.family.is_bounded or (self.y < 0).any())
        fairness_results = self.config.fairness[self.target]
        return TargetEvaluation(
            **vars(performance),
            **fairness_results._asdict(),
            verdict=compute_verdict(
                self.target,
                comparison,
                performance.overall.iloc[0],
                self.scored.is_in_sample,
                self.config.in_sample_baselines,
                leakage,
                fairness_results.suspect_terms,
            ),
            family=self.family.name,
            threshold=self.threshold,
            completed_share=self.completed_share,
            comparison=comparison,
            text_gain=text_gain,
            baselines={name: self._compute_performance(means) for name, means in baseline_means.items()},
            double_lift={
                name: double_lift(self.y, self.mean, means, **self.weighting) for name, means in baseline_means.items()
            },
            by_covariate=by_covariate,
            by_segment=segment_table,
            misfits=pd.concat(miscalibrated, ignore_index=True),
            coverage=self._compute_coverage(),
            largest_claims=largest_claims(self.y, self.mean, **self.weighting) if has_claim_sizes else None,
            largest_misses=largest_misses(self.y, self.mean, family=self.family, **self.weighting),
        )

    def _collect_baseline_means(self, covariate_baseline: str | None) -> dict[str, np.ndarray]:
        baseline_means = {
            name: baseline.means[self.target]
            for name, baseline in self.config.baselines.items()
            if self.target in baseline.means
        }
        if covariate_baseline == ESTIMATED_WITHOUT_TEXT:
            estimated_means = estimate_means_without_text(self.scored, self.target_index)
            if estimated_means is not None:
                baseline_means[ESTIMATED_WITHOUT_TEXT] = estimated_means
        return baseline_means

    def _compute_performance(self, predictions: Any) -> Performance:
        mean = np.ravel(predictions).astype(float)
        exposure = self.weighting["exposure"]
        periods = self.config.periods
        deviance = mean_deviance(self.y, mean, family=self.family, **self.weighting)
        null_deviance = mean_deviance(self.y, self.null_mean, family=self.family, **self.weighting)
        triage_table = gains_curve = None
        if self.family.is_bounded or self.threshold is not None:
            weights = self.weighting["weights"] * (exposure > 0)
            triage_table = triage(self.y, mean, self.threshold, weights=weights, groups=self.scored.groups)
            gains_curve = gains(self.y, mean, self.threshold, weights)
        return Performance(
            deviance=deviance,
            explained=float(1 - divide_or_nan(deviance, null_deviance)),
            dispersion=dispersion(self.y, mean, family=self.family, **self.weighting),
            gini=gini(self.y, mean, **self.weighting),
            overall=self._tabulate_calibration(mean, None),
            by_band=self._tabulate_calibration(mean, divide_or_nan(mean, exposure)),
            by_period=None if periods is None else self._tabulate_calibration(mean, periods, MAX_PERIODS),
            reliability=reliability(self.y, mean, **self.weighting),
            lift=lift(self.y, mean, **self.weighting),
            lorenz=downsample_curve(lorenz(self.y, mean, **self.weighting)),
            triage=triage_table,
            gains=gains_curve,
        )

    def _tabulate_calibration(self, mean: np.ndarray, by: Any, max_bands: int = 10) -> pd.DataFrame:
        return actual_vs_expected(self.y, mean, by=by, bands=max_bands, groups=self.scored.groups, **self.weighting)

    def _select_miscalibrated(self, name: str, by: Any, max_bands: int, table: pd.DataFrame) -> pd.DataFrame:
        """Return the rows of a calibration `table` whose ratio is significantly and materially off the overall one."""
        sample = Sample(self.y, **self.weighting)
        z_scores = compute_level_z_scores(sample, self.family, self.mean, assign_levels(sample, by, max_bands))
        table = table.assign(column=name, z=z_scores)
        overall_ratio = divide_or_nan(table["actual"].sum(), table["expected"].sum())
        excludes_overall = (table["low"] > overall_ratio) | (table["high"] < overall_ratio)
        is_significant = (table["z"].abs() > MISCALIBRATION_Z_SCORE) & excludes_overall
        is_material = (table["ratio"] / overall_ratio - 1).abs() > _MIN_RELATIVE_MISCALIBRATION
        return table[is_significant & is_material]

    def _compute_coverage(self) -> pd.DataFrame | None:
        model = self.scored.model
        is_binary = self.family.is_bounded and (self.family.is_on_boundary(self.y) | np.isnan(self.y)).all()
        if is_binary or self.completed_share or "predictive" not in model.card_["targets"][self.target]:
            return None
        predictive = model.scorer_.get_predictive(self.target)
        outcomes = self.scored.outcomes
        ground_up_mean = self.scored.rates[:, self.target_index] * outcomes.exposure
        predictions = RowPredictions(ground_up_mean, outcomes.exposure, outcomes.weight)
        if bounds := outcomes.bounds:
            # A recorded loss is left-truncated at its deductible and right-censored at its limit.
            distribution = predictive.build_distribution(predictions)
            report_probability = distribution.sf(bounds.deductible)
            quantiles = {
                level: np.minimum(distribution.quantile(1 - (1 - level) * report_probability), bounds.limit)
                for level in _QUANTILE_LEVELS
            }
        else:
            quantiles = {level: predictive.quantile(level, predictions) for level in _QUANTILE_LEVELS}
        return coverage(self.y, quantiles, outcomes.exposure > 0)
