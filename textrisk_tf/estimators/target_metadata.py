"""The metadata of each target: its level, its predictive distribution and its holdout metrics."""

from dataclasses import asdict

import numpy as np

from textrisk_tf.dataset.training_data import Dataset
from textrisk_tf.distributions.predictive import (
    PredictiveDistribution,
    RowPredictions,
    fit_predictive,
    make_family_predictive,
)
from textrisk_tf.ensemble.stacking import COVARIATE_COMPONENTS
from textrisk_tf.estimators.training import Ensemble
from textrisk_tf.families import Bounds
from textrisk_tf.families.severity import Severity
from textrisk_tf.models.metadata import HeldOutMetrics, TargetMetadata
from textrisk_tf.serialization.column_profiles import compute_band_shares

_DECILES = np.linspace(0.1, 0.9, 9)
_MIN_CALIBRATION_ROWS = 20


def describe_targets(ensemble: Ensemble) -> dict[str, TargetMetadata]:
    """Return a regressor's metadata by target. The balance and the held-out metrics refer to any capped amounts."""
    dataset = ensemble.dataset
    # The rows and the η to which the predictive distributions are fitted.
    row_indices = dataset.splits.out_of_fold_indices
    eta = ensemble.out_of_fold_eta + _get_log_loads(dataset)
    if ensemble.fits.keys() <= COVARIATE_COMPONENTS:
        # With so few coefficients, the in-sample η has negligible optimism, and a single holdout has far fewer rows.
        row_indices = dataset.splits.fit_indices
        eta = ensemble.eta
    targets = {}
    for index, target in enumerate(dataset.schema.targets):
        distribution = _fit_predictive_distribution(dataset, index, row_indices, eta[:, index])
        targets[target] = _describe_target(ensemble, index, distribution)
    return targets


def describe_classes(dataset: Dataset, eta: np.ndarray) -> dict[str, TargetMetadata]:
    """Return a classifier's metadata by class, from the final model's `eta` `[rows, classes]`."""
    ((family, response),) = dataset.family_response_pairs
    fit_indices = dataset.splits.fit_indices
    null_intercepts = np.ravel(family.compute_balance_shift(response.take(fit_indices)))
    probabilities = family.link.inverse(eta[fit_indices])
    return {
        name: _describe_rates(family.name, null_intercept, class_probabilities, balance_shift=None)
        for name, null_intercept, class_probabilities in zip(
            dataset.schema.targets, null_intercepts, probabilities.T, strict=True
        )
    }


def compute_classifier_metrics(dataset: Dataset, holdout_eta: np.ndarray) -> dict[str, float]:
    """Return the holdout's log loss and accuracy, or nothing if either side of the holdout has no weighted row."""
    ((family, response),) = dataset.family_response_pairs
    train_indices, holdout_indices = dataset.splits.non_test_indices, dataset.splits.test_indices
    if not (response.weight[holdout_indices].any() and response.weight[train_indices].any()):
        return {}
    null_eta = family.compute_balance_shift(response.take(train_indices))
    holdout_response = response.take(holdout_indices)
    is_correct = holdout_response.y.argmax(axis=1) == holdout_eta.argmax(axis=1)
    return {
        "log_loss": family.mean_deviance(holdout_response, holdout_eta) / 2,
        "null_log_loss": family.mean_deviance(holdout_response, null_eta) / 2,
        "accuracy": float(np.average(is_correct, weights=holdout_response.weight)),
    }


def _get_log_loads(dataset: Dataset) -> np.ndarray:
    """Return the log of each target's large-loss load, which is 0 without one."""
    return np.log(dataset.schema.loads or np.ones(len(dataset.schema.targets)))


def _describe_target(
    ensemble: Ensemble, target_index: int, distribution: PredictiveDistribution | None
) -> TargetMetadata:
    dataset = ensemble.dataset
    eta = ensemble.eta[:, target_index]
    target = dataset.schema.targets[target_index]
    family, full_response = dataset.family_response_pairs[target_index]
    fit_indices = dataset.splits.fit_indices
    weighted_indices = fit_indices[full_response.weight[fit_indices] > 0]
    response = full_response.take(weighted_indices)
    rates = family.link.inverse(eta + dataset.outcomes.offset)[weighted_indices]
    log_load = _get_log_loads(dataset)[target_index]

    # The distance by which balancing moved η from its maximum-likelihood level.
    balance_shift = None
    if ensemble.is_balanced or family.needs_balance_shift(response):
        balance_shift = -family.compute_optimal_shift(response, eta[weighted_indices] - log_load)
    metadata = _describe_rates(family.name, family.compute_balance_shift(response) + log_load, rates, balance_shift)
    metadata["max_prediction"] = float(np.abs(rates * dataset.outcomes.exposure[weighted_indices]).max())
    metadata["max_prediction_per_exposure"] = False
    if holdout_metrics := _compute_holdout_metrics(dataset, target_index, ensemble.test_eta[:, target_index]):
        metadata["held_out"] = holdout_metrics
    if target in dataset.large_losses:
        metadata["large_losses"] = dict(dataset.large_losses[target])
    if distribution and response.bounds:
        metadata["bounds"] = _describe_bounds(distribution, rates, response.bounds, response.weight)
    if ensemble.optimism_shifts[target_index]:
        actual, expected = family.compute_totals(full_response.take(fit_indices), eta[fit_indices] - log_load)
        metadata["optimism_load"] = expected / actual
    if distribution:
        metadata["predictive"] = asdict(distribution)
    return metadata


def _describe_rates(
    family_name: str, null_intercept: float, rates: np.ndarray, balance_shift: float | None
) -> TargetMetadata:
    # Each edge is just above its decile, so that float32 rounding cannot move tied predictions across it.
    edges = np.unique(np.quantile(rates, _DECILES, method="lower"))
    edges += 1e-5 * np.abs(edges)
    return TargetMetadata(
        family=family_name,
        null_intercept=float(null_intercept),
        mean_rate=float(rates.mean()),
        rate_edges=edges.tolist(),
        rate_shares=compute_band_shares(rates, edges).tolist(),
        balance_shift=balance_shift,
    )


def _describe_bounds(
    distribution: PredictiveDistribution, rates: np.ndarray, bounds: Bounds, weights: np.ndarray
) -> dict[str, float]:
    """Return the share of claims that are censored, and the estimated share of losses below their deductibles."""
    ones = np.ones(len(rates))
    report_probabilities = distribution.build_distribution(RowPredictions(rates, ones, ones)).sf(bounds.deductible)
    losses_per_claim = np.average(1 / np.maximum(report_probabilities, 1e-9), weights=weights)
    return {
        "censored": float(np.average(bounds.is_censored, weights=weights)),
        "unreported": float(1 - 1 / losses_per_claim),
    }


def _compute_holdout_metrics(dataset: Dataset, target_index: int, holdout_eta: np.ndarray) -> HeldOutMetrics | None:
    family, response = dataset.family_response_pairs[target_index]
    train_indices, holdout_indices = dataset.splits.non_test_indices, dataset.splits.test_indices
    weighted_mask = response.weight[holdout_indices] > 0
    if not (weighted_mask.any() and response.weight[train_indices].any()):
        return None
    holdout_response = response.take(holdout_indices[weighted_mask])
    eta = holdout_eta[weighted_mask]
    null_eta = family.compute_balance_shift(response.take(train_indices))
    actual, expected = family.compute_totals(holdout_response, eta)
    return HeldOutMetrics(
        rows=len(eta),
        deviance=family.mean_deviance(holdout_response, eta),
        null_deviance=family.mean_deviance(holdout_response, null_eta),
        actual=actual,
        expected=expected,
        actual_over_expected=actual / expected if expected else np.nan,
    )


def _fit_predictive_distribution(
    dataset: Dataset, target_index: int, row_indices: np.ndarray, eta: np.ndarray
) -> PredictiveDistribution | None:
    """Fit one target's distribution around `eta`, `[rows]`, on the uncapped outcomes of `row_indices`."""
    family, response = dataset.family_response_pairs[target_index]
    if response.bounds and isinstance(family, Severity):
        return make_family_predictive(family)
    row_indices = row_indices[response.weight[row_indices] > 0]
    if len(row_indices) < _MIN_CALIBRATION_ROWS:
        return None
    outcomes = dataset.with_uncapped_outcomes().outcomes.take(row_indices)
    means = family.link.inverse(eta[row_indices] + outcomes.offset) * outcomes.exposure
    return fit_predictive(
        family, outcomes.y[:, target_index], RowPredictions(means, outcomes.exposure, outcomes.weight)
    )
