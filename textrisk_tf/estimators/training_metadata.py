"""Construction of a fitted model's card."""

import hashlib
from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from textrisk_tf.dataset.previous_fit import pack_row_record
from textrisk_tf.dataset.row_hashes import compute_multiset_hash, pack_hashes
from textrisk_tf.dataset.training_data import Dataset
from textrisk_tf.ensemble.component_fit import ComponentFit, Weights, sum_etas
from textrisk_tf.ensemble.level_calibration import compute_out_of_fold_eta
from textrisk_tf.ensemble.stacking import fit_weights
from textrisk_tf.estimators.refit import describe_refit
from textrisk_tf.estimators.target_metadata import compute_classifier_metrics, describe_classes, describe_targets
from textrisk_tf.estimators.training import Ensemble
from textrisk_tf.models import RiskModel
from textrisk_tf.models.metadata import Card, ClassMetadata, ColumnProfile, ComponentMetadata, TextMetadata
from textrisk_tf.serialization.column_profiles import describe_columns, summarize_text
from textrisk_tf.version import __version__


def get_library_versions() -> dict[str, str]:
    """Return the versions of the libraries that affect a fit, by name."""
    versions = {"textrisk_tf": __version__, "tensorflow": tf.__version__, "keras": keras.__version__}
    return versions | {name: version(name) for name in ("numpy", "pandas", "scikit-learn")}


def compute_data_fingerprint(dataset: Dataset) -> str:
    """Return a hash of the inputs, outcomes, weights, units and bounds of all rows."""
    outcomes = dataset.outcomes
    arrays = [dataset.row_hashes, outcomes.weight, dataset.splits.unit_keys, *(outcomes.bounds or ())]
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()


def build_card(
    model: RiskModel, ensemble: Ensemble, estimator_name: str, settings: dict[str, Any], feature_names: list[str] | int
) -> Card:
    """Return the card of a fitted model.

    Args:
        model: The Keras model built from `ensemble`.
        ensemble: The fitted components and their weights.
        estimator_name: The name of the class that `load` constructs.
        settings: The estimator's arguments, as JSON values.
        feature_names: The column names of the training table, or their number if it had none.
    """
    dataset = ensemble.dataset
    fit_indices = dataset.splits.fit_indices
    row_hashes = dataset.row_hashes[fit_indices]
    profiles = _profile_columns(dataset)
    targets = describe_classes(dataset, ensemble.eta) if dataset.schema.label else describe_targets(ensemble)

    card = Card(
        estimator=estimator_name,
        settings=settings,
        versions=get_library_versions(),
        fingerprint=compute_data_fingerprint(dataset),
        rows=len(fit_indices),
        feature_names=feature_names,
        columns=dataset.column_descriptions,
        split=str(dataset.splits),
        has_groups=dataset.has_groups,
        min_sources=dataset.min_sources,
        row_hashes=pack_hashes(row_hashes),
        rows_hash=compute_multiset_hash(row_hashes),
        row_hash_level_rewrite=None,
        repeated_rows=_compute_duplicate_share(row_hashes),
        texts={name: _describe_text(model, ensemble, name, profiles[name]) for name in dataset.schema.texts},
        targets=targets,
        components=_describe_components(ensemble),
        fold_count=len(dataset.splits.folds),
        row_record=pack_row_record(dataset.row_keys, dataset.splits, dataset.previous),
        profiles=profiles,
        mean_weight=float(dataset.outcomes.weight[fit_indices].mean()),
    )
    if dataset.schema.label:
        card["classes"] = _describe_labels(dataset, ensemble.test_eta)
    if refit := describe_refit(ensemble):
        card["refit"] = refit
    card.update(_collect_learner_metadata(ensemble))  # type: ignore[typeddict-item]
    return card


def _compute_duplicate_share(row_hashes: np.ndarray) -> float:
    """Return the share of rows that equal another row."""
    _, counts = np.unique(row_hashes, return_counts=True)
    return float(counts[counts > 1].sum() / counts.sum())


def _profile_columns(dataset: Dataset) -> dict[str, ColumnProfile]:
    fit_indices = dataset.splits.fit_indices
    columns = {name: values[fit_indices] for name, values in dataset.columns.items()}
    unit_ids = np.unique(dataset.splits.unit_keys[fit_indices], return_inverse=True)[1]
    return describe_columns(columns, dataset.schema, unit_ids, dataset.min_sources)


def _describe_labels(dataset: Dataset, holdout_eta: np.ndarray) -> ClassMetadata:
    return ClassMetadata(
        labels=list(dataset.classes),
        unlabelled=int(np.isnan(dataset.outcomes.y[dataset.splits.fit_indices, 0]).sum()),
        held_out=compute_classifier_metrics(dataset, holdout_eta),
    )


def _describe_text(model: RiskModel, ensemble: Ensemble, text_name: str, profile: ColumnProfile) -> TextMetadata:
    dataset = ensemble.dataset
    fit_indices = dataset.splits.fit_indices
    holdout_indices = dataset.splits.test_indices
    # The training rows would understate the share of unknown words, so use the holdout if there is one.
    sample_texts = dataset.features.typed_columns[text_name][holdout_indices if len(holdout_indices) else fit_indices]
    used_mask = np.zeros(len(dataset.schema.targets), bool)
    for name, weights in ensemble.weights.items():
        used_mask |= (weights > 0) & model.component(name).uses_text(text_name)
    # Under the softmax, a text that affects one class's probability affects them all.
    used_mask |= bool(dataset.schema.label) and used_mask.any()
    return TextMetadata(
        profile=summarize_text(profile, model.encoder_of(text_name), sample_texts, model.predictor.tokenizer),
        hashes=pack_hashes(dataset.text_hashes[text_name][fit_indices]),
        unused_for=[target for target, is_used in zip(dataset.schema.targets, used_mask, strict=True) if not is_used],
    )


def _describe_components(ensemble: Ensemble) -> list[ComponentMetadata]:
    """Return each component's weight, and the out-of-fold deviance with it and with the others stacked without it."""
    dataset = ensemble.dataset
    outcomes = dataset.schema.outcomes
    weights = ensemble.weights
    row_indices = dataset.splits.out_of_fold_indices

    def compute_deviances(fits: Mapping[str, ComponentFit], weights: Weights) -> list[float]:
        eta = compute_out_of_fold_eta(dataset, sum_etas(dataset, fits, weights))[row_indices]
        return [
            family.mean_deviance(response.take(row_indices), values) if response.weight[row_indices].any() else np.nan
            for family, response, values in dataset.split_by_outcome(eta)
        ]

    deviances = compute_deviances(ensemble.fits, weights)
    records = []
    for name in weights:
        ablated_deviances = deviances
        if weights[name].any():
            other_fits = {other: fit for other, fit in ensemble.fits.items() if other != name}
            ablated_deviances = compute_deviances(other_fits, fit_weights(dataset, other_fits))
        for outcome_index, outcome in enumerate(outcomes):
            records.append(
                ComponentMetadata(
                    target=outcome,
                    component=name,
                    weight=float(weights[name][outcome_index]),
                    deviance=deviances[outcome_index],
                    deviance_without=ablated_deviances[outcome_index],
                )
            )
    return sorted(records, key=lambda record: (outcomes.index(record["target"]), record["component"] != "linear"))


def _collect_learner_metadata(ensemble: Ensemble) -> dict[str, Any]:
    """Return the card entries that the learners wrote, with the histories of all networks concatenated."""
    learner_cards = [fit.diagnostics for fit in ensemble.fits.values()]
    entries = {key: value for card in learner_cards for key, value in card.items()}
    if "history" in entries:
        entries["history"] = [record for card in learner_cards for record in card.get("history", [])]
    if "han" in ensemble.weights:
        outcomes = ensemble.dataset.schema.outcomes
        entries["network_share"] = dict(zip(outcomes, ensemble.weights["han"].tolist(), strict=True))
    return entries
