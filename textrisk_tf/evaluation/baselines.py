"""The predictions that a model is compared with: the null model's and those of the user's baselines."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import pandas as pd

from textrisk_tf.errors import InputError
from textrisk_tf.inference.fitted_model import FittedModel, as_fitted_model
from textrisk_tf.inference.scored_table import ScoredTable
from textrisk_tf.metrics.class_metrics import UNKNOWN_CLASS
from textrisk_tf.schema.frames import as_names, find_header, get_column
from textrisk_tf.schema.level_matching import match_levels
from textrisk_tf.schema.string_conversion import to_strings

Baselines = Mapping[str, Any] | Sequence[str] | None


@dataclass(frozen=True)
class Baseline:
    """A baseline's expected outcomes by target, or its probabilities of `classes`.

    `is_in_sample` and `is_covariates_only` can be determined only for a fitted model, and are False otherwise.
    """

    means: dict[str, np.ndarray]
    is_in_sample: bool = False
    is_covariates_only: bool = False
    classes: tuple[str, ...] = ()


def predict_null_means(scored: ScoredTable, target_index: int) -> np.ndarray:
    """Return the null model's expected outcomes of one target, on the same basis as `scored.means`."""
    intercept = scored.null_intercepts[target_index]
    rates = scored.families[target_index].link.inverse(intercept + scored.outcomes.offset)
    ground_up_means = rates * scored.outcomes.exposure
    return scored.compute_recorded_means(ground_up_means[:, None])[:, 0]


def predict_null_probabilities(scored: ScoredTable) -> np.ndarray:
    """Return the null model's shares of a classifier's classes, as a `[rows, classes]` array."""
    return np.broadcast_to(scored.families[0].link.inverse(scored.null_intercepts), scored.rates.shape)


def decode_labels(scored: ScoredTable) -> np.ndarray:
    """Return a classifier's labels as strings, with "" for a missing one.

    A label that is not among the model's classes keeps its raw value, since it may be among a baseline's.
    """
    one_hot = scored.outcomes.y
    class_names = scored.schema.targets
    header = find_header(scored.frame.columns, scored.schema.outcomes[0])
    raw_labels = np.full(len(scored), "", object) if header is None else to_strings(scored.frame[header])
    unknown_labels = np.where(match_levels(raw_labels, ["", *class_names]) >= 0, UNKNOWN_CLASS, raw_labels)
    labels = np.where(one_hot.max(axis=1) == 1, np.array(class_names, object)[one_hot.argmax(axis=1)], unknown_labels)
    return np.where(np.isnan(one_hot[:, 0]), "", labels)


def resolve_baselines(scored: ScoredTable, against: Baselines) -> dict[str, Baseline]:
    """Convert the `against` argument of `evaluate` to predictions for the rows of `scored`."""
    sources = against if isinstance(against, Mapping) else {name: name for name in as_names(against)}
    return {
        name: _score_baseline(scored, name, as_fitted_model(source))
        if isinstance(source, FittedModel | keras.Model)
        else _parse_baseline(scored, name, source)
        for name, source in sources.items()
    }


def _score_baseline(scored: ScoredTable, name: str, model: FittedModel) -> Baseline:
    schema = model.schema_
    if bool(schema.label) != bool(scored.schema.label):
        raise InputError(f"Of the model and '{name}', only one is a classifier. Give a baseline of the same kind.")
    target_mapping = _match_targets(scored, name, schema.outcomes)
    frame = scored.frame
    weight_column = model.card_["settings"]["weight"]
    if weight_column and find_header(frame.columns, weight_column) is None:
        # The baseline's weights are not used, so the table need not have them.
        frame = frame.assign(**{weight_column: 1.0})
    if schema.label:
        outcomes = {schema.label: decode_labels(scored)}
    else:
        outcomes = _collect_baseline_outcomes(scored, model, target_mapping)
    baseline_scored = ScoredTable(model, frame, pd.DataFrame(outcomes, frame.index))
    means = dict(zip(schema.outcomes, schema.split_by_outcome(baseline_scored.means), strict=True))
    return Baseline(
        means={target: means[baseline_target] for target, baseline_target in target_mapping.items()},
        is_in_sample=baseline_scored.is_in_sample,
        is_covariates_only=not schema.texts and set(schema.covariates) >= set(scored.schema.covariates),
        classes=schema.targets if schema.label else (),
    )


def _collect_baseline_outcomes(
    scored: ScoredTable, model: FittedModel, target_mapping: dict[str, str]
) -> dict[str, Any]:
    """Return the outcomes of the baseline `model`, which identify its training rows. Unusable values are NaN."""
    shared_outcomes = {
        baseline_target: scored.outcomes.y[:, scored.schema.targets.index(target)]
        for target, baseline_target in target_mapping.items()
    }
    outcomes: dict[str, Any] = {}
    for target, family in zip(model.schema_.targets, model.families_, strict=True):
        if target in shared_outcomes:
            outcomes[target] = np.where(family.is_in_range(shared_outcomes[target]), shared_outcomes[target], np.nan)
        else:
            header = find_header(scored.frame.columns, target)
            outcomes[target] = np.nan if header is None else scored.frame[header].to_numpy()
    return outcomes


def _parse_baseline(scored: ScoredTable, name: str, source: Any) -> Baseline:
    """Return the baseline for a column name, an array, or a mapping from targets to either."""
    targets = scored.schema.targets
    if scored.schema.label:
        if np.ndim(source) != 2:
            raise InputError(
                f"'{name}' has no probability for each class. Give another classifier as the baseline, or in Python "
                "an array like that of predict_proba."
            )
        return Baseline({scored.schema.label: np.asarray(source)}, classes=targets)
    if not isinstance(source, Mapping) and len(targets) > 1:
        raise InputError(
            f"The model has several targets. Specify which one '{name}' predicts, as in --against {targets[0]}={name}."
        )
    target_sources = dict(source) if isinstance(source, Mapping) else {targets[0]: source}
    means = {}
    for target, baseline_target in _match_targets(scored, name, target_sources).items():
        values = target_sources[baseline_target]
        if isinstance(values, str):
            values = scored.parser.parse_quantity(get_column(scored.frame, values), values)
        means[target] = np.asarray(values)
    return Baseline(means)


def _match_targets(scored: ScoredTable, name: str, baseline_targets: Any) -> dict[str, str]:
    """Map each of the model's targets that the baseline `name` predicts to the baseline's name for it."""
    headers = {target: find_header(baseline_targets, target) for target in scored.schema.outcomes}
    target_mapping = {target: header for target, header in headers.items() if header is not None}
    if not target_mapping:
        raise InputError(
            f"'{name}' predicts {', '.join(baseline_targets)}, and the model {', '.join(scored.schema.outcomes)}."
        )
    return target_mapping
