"""Diagnostic messages on the limitations that an evaluation reveals."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from textrisk_tf.display.number_formatting import format_fixed, format_number, format_percent, format_row_numbers
from textrisk_tf.evaluation.classification import ClassEvaluation
from textrisk_tf.evaluation.regression import MISCALIBRATION_Z_SCORE, TargetEvaluation
from textrisk_tf.families import get_family
from textrisk_tf.metrics.class_metrics import UNKNOWN_CLASS

_MAX_TAIL_SHARE = 0.07
_DOMINANT_CLAIM_SHARE = 0.1
_MAX_RATIO_INTERVAL_WIDTH = 0.2
_MAX_LISTED_ITEMS = 3
NO_TRAINING_RECORD_MESSAGE = (
    "The model was trained with Keras and has no record of its training rows. So nothing checks that these rows are "
    "new to it or whether they have drifted, and the null model has the average of these rows."
)


def iter_data_diagnostics(drift: pd.DataFrame, leakage: pd.DataFrame, in_sample_baselines: list[str]) -> Iterator[str]:
    """Yield the messages on leakage, in-sample baselines and drift."""
    for row in leakage.itertuples():
        if row.flagged:
            yield f"Possible leak, {row.check}: {format_percent(row.share)} of rows ({format_row_numbers(row.rows)})."
    for name in in_sample_baselines:
        yield f"The baseline {name} was fitted on these rows, which flatters it. Compare on rows that neither has seen."
    changes = [
        f"the {row.measure} ({format_number(row.now, 3)} against {format_number(row.training, 3)})"
        for row in drift[drift["flagged"]].itertuples()
    ]
    if changes:
        yield f"These rows have drifted from the training rows in {_join_truncated(changes)}."


def iter_target_diagnostics(name: str, target: TargetEvaluation | ClassEvaluation) -> Iterator[str]:
    """Yield the messages on the target `name`."""
    if target.fairness:
        for attribute in target.fairness.attributes:
            if attribute not in set(target.fairness.gaps["attribute"]):
                yield f"Fairness of {name} by {attribute} is not measured: fewer than two groups have enough rows."
    if isinstance(target, ClassEvaluation):
        yield from _iter_classification_diagnostics(name, target)
    else:
        yield from _iter_regression_diagnostics(name, target)


def _iter_classification_diagnostics(name: str, target: ClassEvaluation) -> Iterator[str]:
    table = target.by_class.set_index("class")
    shares = table["actual"] / table["actual"].sum()
    if UNKNOWN_CLASS in shares:
        yield (
            f"In {format_percent(shares[UNKNOWN_CLASS])} of rows, {name} is a class that training lacked, which is a "
            "miss."
        )
    training_classes = table.drop(index=UNKNOWN_CLASS, errors="ignore")
    never_predicted = training_classes.index[(training_classes["actual"] > 0) & (training_classes["predicted"] == 0)]
    if len(never_predicted):
        yield (
            f"No row is coded as {_join_truncated(list(never_predicted))}, although "
            f"{format_percent(shares[never_predicted].sum())} of rows belong there."
        )
    # The counts are in rows of average weight. A sum of independent Bernoulli variables has at most the Poisson
    # variance, so the Anscombe transform gives conservative z-scores.
    counts = training_classes[["actual", "expected"]] * target.overall["rows"][0] / table["actual"].sum()
    z_scores = 2 * (np.sqrt(counts["actual"] + 3 / 8) - np.sqrt(counts["expected"] + 3 / 8))
    miscalibrated = [
        f"{label} ({format_number(row.actual, 3)} against {format_number(row.expected, 3)})"
        for label, row in training_classes[z_scores.abs() > MISCALIBRATION_Z_SCORE].iterrows()
    ]
    if miscalibrated:
        yield f"Actual is clearly off expected for {_join_truncated(miscalibrated)}."


def _iter_regression_diagnostics(name: str, target: TargetEvaluation) -> Iterator[str]:
    if target.completed_share:
        yield (
            f"In {format_percent(target.completed_share)} of rows {name} is censored below its limit. The model's own "
            "expectation stands in for the rest of each, which flatters it."
        )
    overall = target.overall.iloc[0]
    overall_ratio = format_fixed(overall["ratio"], 2)
    claims = target.largest_claims
    if claims is None and get_family(target.family).is_additive:
        yield f"Some values of {name} are negative, so its ratios, its Gini and its Lorenz curve may mean little."
    if claims is not None and len(claims) and claims["share"][0] > _DOMINANT_CLAIM_SHARE:
        yield (
            f"One claim, in data row {claims['row'][0]:,}, is {format_percent(claims['share'][0])} of all {name}. "
            f"Without it, actual over expected is {format_fixed(claims['ratio_without'][0], 2)}, not {overall_ratio}."
        )
    if overall["low"] <= 1 <= overall["high"] and overall["high"] - overall["low"] > _MAX_RATIO_INTERVAL_WIDTH:
        yield (
            f"These rows test the level of {name} only loosely: actual over expected may be anywhere from "
            f"{format_fixed(overall['low'], 2)} to {format_fixed(overall['high'], 2)}."
        )
    if len(target.misfits):
        ranked = target.misfits.sort_values("z", key=abs, ascending=False)
        levels = [f"{row.column} {row.level} ({format_fixed(row.ratio, 2)})" for row in ranked.itertuples()]
        yield f"Actual over expected for {name} is {overall_ratio} overall, but not at {_join_truncated(levels)}."
    if target.coverage is not None:
        below = target.coverage["below"].iloc[0]
        above = target.coverage["above"].iloc[-1]
        if max(below, above) > _MAX_TAIL_SHARE:
            yield f"The 90% interval for {name} misses {below:.1%} below and {above:.1%} above, not 5% each."
    if target.threshold is not None and target.triage is not None and pd.isna(target.triage["value"][0]):
        yield f"Triage cannot be measured: no row, or every row, has {name} above {format_number(target.threshold)}."


def _join_truncated(items: list[str]) -> str:
    omitted_count = len(items) - _MAX_LISTED_ITEMS
    return "; ".join(items[:_MAX_LISTED_ITEMS]) + (f"; and {omitted_count} more" if omitted_count > 0 else "")
