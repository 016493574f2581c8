"""Backtests: refits at several dates, each evaluated on the period that follows its training rows."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields, replace
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone, is_classifier

from textrisk_tf.dataset.column_roles import normalize_column_names
from textrisk_tf.dataset.fit_settings import CommonSettings, RegressionSettings
from textrisk_tf.errors import InputError, format_count
from textrisk_tf.estimators import GLMRegressor, RiskEstimator, TextRiskClassifier
from textrisk_tf.evaluation.evaluation import evaluate
from textrisk_tf.evaluation.time_splits import encode_row_links, parse_row_times, split_by_period
from textrisk_tf.inference.scored_table import ScoredTable
from textrisk_tf.logging_config import log_to_stdout
from textrisk_tf.metrics.dislocation import Dislocation, compute_dislocation
from textrisk_tf.schema.frames import as_frame, as_names
from textrisk_tf.schema.outcome_parser import get_target_columns
from textrisk_tf.schema.parse_options import ParseOptions

logger = logging.getLogger(__name__)

_GLM_BASELINE = "covariate GLM"
_NULL_BASELINE = "null"
_SETTINGS_OMITTED_FROM_BASELINE = ("text", "components", "preset", "exclude_terms", "exclude_patterns")
_COVERAGE_COLUMNS = ("coverage_50", "coverage_90", "above_q95")
_ROW_NUMBER = re.compile(r"(?<=data row )\d+")


def backtest(estimator: RiskEstimator, frame: Any, y: Any, time: str | None = None, n_splits: int = 4) -> pd.DataFrame:
    """Refit an estimator at several dates, each time on earlier rows only, and evaluate it on the next period.

    The rows are cut by time into `n_splits + 1` blocks of about equal size. Each block but the first is a period.
    A row that shares a group or a text with a training row is not evaluated, as in the validation split of `fit`.

    Args:
        estimator: A regressor or a classifier. Only its arguments are used, and it is left unchanged.
        frame: The table of all periods.
        y: The outcomes, or the names of their columns in `frame`.
        time: A column of dates or years; by default the estimator's `time` or `trend`.
        n_splits: The number of periods, and so of refits.

    Returns:
        A row for each `period` and `target`, with the counts `train_rows`, `rows` and `excluded_rows`. `explained` is
        the share of `baseline_deviance` that `deviance` saves. The `baseline` is a GLM on the covariates, or the null
        model if there are none. `ratio` is `actual` over `expected`. Both have 95% intervals, from `<name>_low` to
        `<name>_high`. `coverage_50` and `coverage_90` are the shares of outcomes within those central predictive
        intervals, and `above_q95` is the share above the 95% quantile. `level_change` and `large_change_share` compare
        the model with the previous period's on the same rows. For a classifier, `actual` and `expected` count correct
        labels, and a large change is a change of label. A figure that does not apply is NaN.
    """
    if not isinstance(estimator, RiskEstimator):
        raise InputError(f"estimator must be a textrisk_tf regressor or classifier, not {type(estimator).__name__}.")
    if not isinstance(n_splits, Integral) or n_splits < 1:
        raise InputError(f"n_splits must be a positive integer, not {n_splits!r}.")
    settings = normalize_column_names(estimator.get_params() | ({} if time is None else {"time": time}))
    time_name = settings["time"] or settings["trend"]
    if not time_name:
        raise InputError("A backtest needs a column of dates or years. Name it with time=.")
    frame, target_names = _attach_targets(estimator, as_frame(frame).copy(deep=False), y)
    # `_locate_errors` needs row numbers that start at 1, which those of a chunk from `iter_table` do not.
    replace(ParseOptions.from_frame(frame), row_offset=0).attach_to(frame)
    linked_texts = as_names(settings["text"]) if estimator.keep_copies_together else []
    labelings = encode_row_links(frame, settings["group"], linked_texts)
    splits = split_by_period(parse_row_times(frame, time_name), labelings, n_splits, time_name)

    records = []
    previous_model = None
    for split_index, split in enumerate(splits):
        counts = {
            "train_rows": len(split.train_indices),
            "rows": len(split.test_indices),
            "excluded_rows": split.excluded_count,
        }
        with log_to_stdout(enabled=estimator.verbose):
            logger.info("Period %s: fitting on %s", split.period, format_count(counts["train_rows"], "earlier row"))
        train = frame.iloc[split.train_indices]
        test = frame.iloc[split.test_indices]
        with _locate_errors(f"the rows before the period {split.period}", split.train_indices):
            model = _clone_for_split(estimator, split_index).fit(train, target_names)
            baseline = _fit_baseline(model, train, target_names)
        with _locate_errors(f"the rows of the period {split.period}", split.test_indices):
            measures = list(_iter_measures(model, baseline, previous_model, test))
        records += [{"period": split.period, "target": target} | counts | values for target, values in measures]
        previous_model = model
    return pd.DataFrame(records)


@contextmanager
def _locate_errors(description: str, row_indices: np.ndarray) -> Iterator[None]:
    """Add `description` to an `InputError` about the rows at `row_indices`, and number its row in the whole table."""
    try:
        yield
    except InputError as error:
        message = _ROW_NUMBER.sub(lambda match: str(row_indices[int(match[0]) - 1] + 1), str(error))
        raise InputError(f"Among {description}: {message}") from error


def _attach_targets(estimator: RiskEstimator, frame: pd.DataFrame, y: Any) -> tuple[pd.DataFrame, list[str]]:
    """Return `frame` with a column for each target, and the names of those columns."""
    if is_classifier(estimator) and isinstance(y, list | tuple) and len(y) > 1:
        # A list of strings is a classifier's labels, not column names.
        y = pd.Series(y).to_numpy()
    targets = get_target_columns(frame, y)
    if targets.options is not None:
        frame = frame.assign(**{name: values.array for name, values in zip(*targets[:2], strict=True)})
    return frame, targets.names


def _clone_for_split(estimator: RiskEstimator, split_index: int) -> RiskEstimator:
    """Return an unfitted copy that prints nothing. A checkpoint belongs to one fit, so each has a subdirectory."""
    model = clone(estimator).set_params(verbose=False)
    if directory := model.get_params().get("checkpoint"):
        model.set_params(checkpoint=str(Path(directory) / f"split_{split_index + 1}"))
    return model


def _fit_baseline(model: RiskEstimator, train: pd.DataFrame, target_names: list[str]) -> RiskEstimator | None:
    """Fit a GLM with the settings of the fitted `model` and no text. Return None if there are no covariates."""
    if not model.schema_.covariates:
        return None
    names = [field.name for field in fields(CommonSettings if is_classifier(model) else RegressionSettings)]
    settings = {name: getattr(model, name) for name in names if name not in _SETTINGS_OMITTED_FROM_BASELINE}
    if is_classifier(model):
        return TextRiskClassifier(components=["linear"], **settings).fit(train, target_names)
    return GLMRegressor(**settings).fit(train, target_names)


def _iter_measures(
    model: RiskEstimator, baseline: RiskEstimator | None, previous_model: RiskEstimator | None, test: pd.DataFrame
) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield each target's name, and its measures on the rows of `test`."""
    baseline_name = _NULL_BASELINE if baseline is None else _GLM_BASELINE
    evaluation = evaluate(model, test, against=None if baseline is None else {baseline_name: baseline})
    dislocations = _compute_dislocations(previous_model, model, test)
    for (target, result), dislocation in zip(evaluation.targets.items(), dislocations, strict=True):
        gain = result.comparison.set_index("against").loc[baseline_name]
        overall = result.overall.iloc[0]
        measures = {
            "deviance": gain["deviance"],
            "baseline": baseline_name,
            "baseline_deviance": gain["rival_deviance"],
            **gain[["explained", "explained_low", "explained_high"]],
            **overall[["actual", "expected", "ratio"]],
            "ratio_low": overall["low"],
            "ratio_high": overall["high"],
            **_summarize_coverage(None if is_classifier(model) else result.coverage),
            **dislocation._asdict(),
        }
        yield target, measures


def _summarize_coverage(coverage: pd.DataFrame | None) -> dict[str, float]:
    """Convert the shares of outcomes beyond each quantile to the `_COVERAGE_COLUMNS`."""
    if coverage is None:
        return dict.fromkeys(_COVERAGE_COLUMNS, np.nan)
    shares = coverage.set_index("level")
    below = shares["below"]
    above = shares["above"]
    values = (1 - below[0.25] - above[0.75], 1 - below[0.05] - above[0.95], above[0.95])
    return dict(zip(_COVERAGE_COLUMNS, values, strict=True))


def _compute_dislocations(
    previous_model: RiskEstimator | None, model: RiskEstimator, test: pd.DataFrame
) -> list[Dislocation]:
    """Return each outcome's dislocation from `previous_model` to `model`, or NaN if there is no previous model."""
    if previous_model is None:
        return [Dislocation(np.nan, np.nan)] * len(model.schema_.outcomes)
    # Unlike `predict`, a `ScoredTable` does not warn that later rows are outside the training range.
    previous, current = (ScoredTable(estimator, test) for estimator in (previous_model, model))
    if not is_classifier(model):
        return list(map(compute_dislocation, previous.means.T, current.means.T))
    previous_labels, labels = (
        np.array(scored.schema.targets)[scored.rates.argmax(axis=1)] for scored in (previous, current)
    )
    return [Dislocation(np.nan, float((previous_labels != labels).mean()))]
