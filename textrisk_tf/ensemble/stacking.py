"""Stacking (Breiman, 1996): non-negative weights on the components, fitted to their out-of-fold η."""

from collections.abc import Collection, Mapping

import numpy as np
from scipy import optimize

from textrisk_tf.dataset.training_data import Dataset
from textrisk_tf.ensemble.component_fit import ComponentFit
from textrisk_tf.ensemble.hyperparameters import STACKING
from textrisk_tf.families import Family, Response

COVARIATE_COMPONENTS = frozenset({"linear", "trend"})
GLM_COMPONENTS = COVARIATE_COMPONENTS | {"ngrams"}
_EPSILON = 1e-300


def fit_stacker(
    family: Family,
    response: Response,
    base_eta: np.ndarray,
    out_of_fold_etas: np.ndarray,
    prior_weights: np.ndarray,
    prior_scale: float = STACKING.prior_scale,
) -> np.ndarray:
    """Return the non-negative weights of the model `base_eta + out_of_fold_etas @ weights`, with a free level.

    They maximize the quasi-likelihood under a normal prior around `prior_weights`, so they move from those only as far
    as the rows support.
    """
    row_indices = np.flatnonzero(response.weight)[: STACKING.max_eta_values // int(np.prod(base_eta.shape[1:]))]
    response = response.take(row_indices)
    if len(row_indices) < 2 or family.is_uninformative(response):
        return prior_weights
    base_eta = base_eta[row_indices]
    out_of_fold_etas = out_of_fold_etas[row_indices]

    def compute_deviances(weights: np.ndarray) -> np.ndarray:
        eta = base_eta + out_of_fold_etas @ weights
        return family.compute_deviances(response, eta + family.compute_reference_shift(response, eta)) + _EPSILON

    # A sample that a few large claims dominate is as informative as a smaller sample of a normal outcome.
    prior_deviances = compute_deviances(prior_weights)
    effective_sample_size = len(row_indices) / max(np.var(prior_deviances / prior_deviances.mean()) / 2, 1.0)

    def compute_objective(weights: np.ndarray) -> float:
        prior_penalty = np.sum(((weights - prior_weights) / prior_scale) ** 2)
        return effective_sample_size * np.log(compute_deviances(weights).sum() / prior_deviances.sum()) + prior_penalty

    bounds = [(0, None)] * len(prior_weights)
    return optimize.minimize(compute_objective, prior_weights, method="L-BFGS-B", jac="3-point", bounds=bounds).x


def compute_prior_weights(names: Collection[str], has_covariates: bool) -> dict[str, float]:
    """Return the weights of an equal mix of complete models, for the components whose weight is fitted.

    The trees are a complete model. Each other component is one together with the linear component.
    """
    if len(names) == 1 or GLM_COMPONENTS.issuperset(names):
        return {}
    model_names = [name for name in names if name not in COVARIATE_COMPONENTS]
    share = 1 / (len(model_names) + (model_names == ["trees"]))
    linear_weight = {"linear": 1 - share * ("trees" in names)} if has_covariates and "linear" in names else {}
    return dict.fromkeys(model_names, share) | linear_weight


def fit_weights(dataset: Dataset, fits: Mapping[str, ComponentFit]) -> dict[str, np.ndarray]:
    """Return each component's weight for each outcome. The components of a GLM on its own have a weight of 1."""
    schema = dataset.schema
    row_indices = dataset.splits.selection_indices
    weights = {name: np.ones(len(dataset.families)) for name in fits}
    prior_weights = compute_prior_weights(fits, bool(schema.covariates))
    if not prior_weights:
        return weights
    etas = {
        name: schema.split_by_outcome(fit.etas.get_out_of_fold_eta(dataset.splits)[row_indices])
        for name, fit in fits.items()
    }
    for index, (family, response) in enumerate(dataset.family_response_pairs):
        stacked_etas = np.stack([etas[name][index] for name in prior_weights], -1)
        base_eta = sum((etas[name][index] for name in fits if name not in prior_weights), 0.0 * stacked_etas[..., 0])
        prior = np.array(list(prior_weights.values()))
        fitted_weights = fit_stacker(family, response.take(row_indices), base_eta, stacked_etas, prior)
        for name, weight in zip(prior_weights, fitted_weights, strict=True):
            weights[name][index] = weight
    return weights


def drop_negligible_components(
    dataset: Dataset, fits: Mapping[str, ComponentFit], weights: Mapping[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """Return `weights` with 0 for each text or tree component that changes almost no prediction."""
    min_effects = STACKING.min_effect * dataset.compute_eta_scales()
    kept_weights = dict(weights)
    for name in fits.keys() - COVARIATE_COMPONENTS if len(fits) > 1 else ():
        deviations = fits[name].etas.final[dataset.splits.fit_indices].std(axis=0, keepdims=True)
        effects = weights[name] * [values.max() for values in dataset.schema.split_by_outcome(deviations)]
        kept_weights[name] = np.where(effects < min_effects, 0.0, weights[name])
    return kept_weights
