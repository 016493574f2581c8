"""Capping of large losses for the fit, and the load that restores their expected excess."""

from dataclasses import replace
from numbers import Real
from typing import NamedTuple

import numpy as np
from scipy import optimize, stats

from textrisk_tf.dataset.training_data import Dataset, LargeLosses
from textrisk_tf.errors import InputError

# Among at least this many claims, one that exceeds this share of the total is rejected.
_MIN_CLAIMS_FOR_DOMINANCE = 100
_MAX_CLAIM_SHARE = 1 / 3
# The tail's threshold is lowered below the cap until this many claims, or this share of them if fewer, exceed it.
_MIN_TAIL_CLAIMS = 50
_MIN_TAIL_SHARE = 0.1
_SHAPE_BOUNDS = (-0.5, 0.95)
_LOG_SCALE_BOUNDS = (-20, 20)


class ParetoTail(NamedTuple):
    """A generalized Pareto distribution of the amounts above `threshold`, whose weights sum to `total_weight`."""

    threshold: float
    total_weight: float
    shape: float
    scale: float

    def compute_expected_excess(self, cap: float) -> float:
        """Return the expected total above `cap`, which must be at least `threshold`."""
        distance = cap - self.threshold
        survival = stats.genpareto.sf(distance, self.shape, scale=self.scale)
        conditional_scale = max(self.scale + self.shape * distance, 0.0)
        return float(self.total_weight * survival * conditional_scale / (1 - self.shape))


class _Claims(NamedTuple):
    row_indices: np.ndarray
    amounts: np.ndarray
    weights: np.ndarray


def fit_tail(amounts: np.ndarray, weights: np.ndarray, cap: float) -> ParetoTail:
    """Fit the tail of `amounts` by maximum likelihood, with a threshold of at most `cap`.

    The penalty of Coles and Dixon (1999) keeps the shape below 1, so that the mean is finite.
    """
    min_tail_count = min(_MIN_TAIL_CLAIMS, max(int(_MIN_TAIL_SHARE * len(amounts)), 1))
    smallest_tail_amount = np.sort(amounts)[-min_tail_count]
    threshold = min(cap, float(amounts[amounts < smallest_tail_amount].max(initial=0.0)))
    tail_mask = amounts > threshold
    excesses = amounts[tail_mask] - threshold
    tail_weights = weights[tail_mask]
    median_excess = float(np.median(excesses))
    relative_weights = tail_weights / tail_weights.mean()

    def compute_objective(parameters: np.ndarray) -> float:
        shape, log_scale = parameters
        scale = median_excess * np.exp(log_scale)
        log_densities = np.maximum(stats.genpareto.logpdf(excesses, shape, scale=scale), -1e6)
        return 1 / (1 - max(shape, 0.0)) - float(relative_weights @ log_densities)

    bounds = [_SHAPE_BOUNDS, _LOG_SCALE_BOUNDS]
    shape, log_scale = optimize.minimize(compute_objective, [0.3, 0.2], method="Nelder-Mead", bounds=bounds).x
    return ParetoTail(threshold, float(tail_weights.sum()), float(shape), median_excess * float(np.exp(log_scale)))


def cap_large_losses(dataset: Dataset, large_loss: float | str | None) -> Dataset:
    """Return `dataset` with its amounts capped at `large_loss`, and each target's load in its schema.

    With "none" or None, nothing is capped. With None, a claim that dominates its target raises `InputError`.
    """
    amount_indices = [target_index for target_index, family in enumerate(dataset.families) if family.is_amount]
    if large_loss is None:
        for target_index in amount_indices:
            _reject_dominant_claim(dataset, target_index)
        return dataset
    if isinstance(large_loss, str) and large_loss.strip().lower() == "none":
        return dataset
    if not (isinstance(large_loss, Real) and 0 < large_loss < np.inf):
        raise InputError(f"large_loss must be an amount above zero or 'none', not {large_loss!r}.")
    if not amount_indices:
        raise InputError("large_loss needs a target that is an amount, such as under the gamma or tweedie family.")
    if dataset.outcomes.bounds is not None:
        raise InputError(
            "large_loss cannot be combined with a deductible, a limit or censoring. Lower the limit and the loss of "
            "the largest claims to that amount instead, so that the family's tail models the excess."
        )

    cap = float(large_loss)
    targets = dataset.schema.targets
    capped_y = dataset.outcomes.y.copy()
    large_losses = {}
    for target_index in amount_indices:
        capped_y[:, target_index] = np.minimum(capped_y[:, target_index], cap)
        claims = _select_claims(dataset, target_index)
        large_losses[targets[target_index]] = _estimate_load(claims.amounts, claims.weights, cap)
    loads = tuple(large_losses[target]["load"] if target in large_losses else 1.0 for target in targets)
    return replace(
        dataset,
        schema=replace(dataset.schema, loads=loads),
        outcomes=dataset.outcomes._replace(y=capped_y),
        uncapped_y=dataset.outcomes.y,
        large_losses=large_losses,
    )


def _select_claims(dataset: Dataset, target_index: int) -> _Claims:
    """Return the fitted rows with a positive amount and a positive weight."""
    outcomes = dataset.outcomes
    fit_indices = dataset.splits.fit_indices
    row_indices = fit_indices[(outcomes.y[fit_indices, target_index] > 0) & (outcomes.weight[fit_indices] > 0)]
    return _Claims(row_indices, outcomes.y[row_indices, target_index], outcomes.weight[row_indices])


def _estimate_load(amounts: np.ndarray, weights: np.ndarray, cap: float) -> LargeLosses:
    if cap <= amounts.min():
        raise InputError(f"large_loss must be above the smallest claim, but {cap:,.15g} would cap them all.")
    capped_total = float(weights @ np.minimum(amounts, cap))
    above_cap_mask = amounts > cap
    # A tied maximum with no claim above the cap means that the input was already capped, so there is no tail to fit.
    has_tail = above_cap_mask.any() or np.count_nonzero(amounts == amounts.max()) == 1
    tail = fit_tail(amounts, weights, cap) if has_tail else ParetoTail(cap, total_weight=0.0, shape=0.0, scale=1.0)
    return LargeLosses(
        cap=cap,
        claims=int(above_cap_mask.sum()),
        load=1 + tail.compute_expected_excess(cap) / capped_total,
        observed_load=float(weights @ amounts) / capped_total,
        tail_shape=tail.shape,
    )


def _reject_dominant_claim(dataset: Dataset, target_index: int) -> None:
    row_indices, amounts, weights = _select_claims(dataset, target_index)
    shares = amounts * weights / (amounts @ weights)
    if len(row_indices) < _MIN_CLAIMS_FOR_DOMINANCE or shares.max() <= _MAX_CLAIM_SHARE:
        return
    row_number = dataset.row_indices[row_indices[shares.argmax()]] + 1
    hint = (
        "Cap the claims and load for their excess with --large-loss AMOUNT (large_loss= in Python)"
        if dataset.outcomes.bounds is None
        else "Give that claim a limit"
    )
    raise InputError(
        f"One claim, in data row {row_number}, is {shares.max():.0%} of the total of "
        f"'{dataset.schema.targets[target_index]}' over {len(row_indices):,} claims, so it alone would set the model's "
        f"level. {hint}, or fit the amounts as they are with --large-loss none."
    )
