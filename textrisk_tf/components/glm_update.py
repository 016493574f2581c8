"""A refit's GLM coefficients: the previous ones, moved toward the new estimates as far as the new rows warrant."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import optimize, sparse

from textrisk_tf.components.base import compute_layer_eta
from textrisk_tf.components.linear.learner import assign_coefficients
from textrisk_tf.components.ngrams.design import compute_term_matrix
from textrisk_tf.components.ngrams.layer import NGrams
from textrisk_tf.dataset.previous_fit import PreviousFit
from textrisk_tf.dataset.training_data import Dataset
from textrisk_tf.ensemble.component_fit import ComponentFit, Weights, sum_etas
from textrisk_tf.ensemble.level_calibration import compute_out_of_fold_eta
from textrisk_tf.ensemble.missed_effects import find_missed_effects
from textrisk_tf.ensemble.trust_region import TrustRegion
from textrisk_tf.layers.base import Vocabulary
from textrisk_tf.layers.covariate_encoding import get_coefficient_slices

_EXPONENT_BOUNDS = (0.01, 3.0)


class _Coefficients(NamedTuple):
    """One component's design `[rows, features]`, and its previous and new coefficients `[features, targets]`."""

    design: sparse.csr_array
    previous: np.ndarray
    estimated: np.ndarray
    # The features that may be given an effect that the whole ensemble misses.
    is_correctable: np.ndarray


def update_glm(
    dataset: Dataset, previous: PreviousFit, fits: Mapping[str, ComponentFit], weights: Weights
) -> dict[str, ComponentFit]:
    """Return `fits` after changing the coefficients of the linear, trend and n-gram layers in place.

    The refreshed trees cannot learn a new risk, so any clear effect that remains in the ensemble's out-of-fold
    residuals is added too.
    """
    names = [name for name in ("linear", "trend", "ngrams") if name in fits]
    if not names:
        return dict(fits)
    coefficients = [_read_coefficients(dataset, previous, fits[name], name) for name in names]
    design = sparse.hstack([entry.design for entry in coefficients], "csr")
    new_shares = _compute_new_shares(dataset, previous, design)
    eta = compute_out_of_fold_eta(dataset, sum_etas(dataset, fits, weights))

    # What moves gradually is a coefficient times its component's weight.
    start = np.vstack(
        [entry.previous * previous.get_weights(name) for name, entry in zip(names, coefficients, strict=True)]
    )
    target = np.vstack([entry.estimated * weights[name] for name, entry in zip(names, coefficients, strict=True)])
    values = start + _compute_step(dataset, previous, design, new_shares, eta, target - start)
    is_correctable = np.concatenate([entry.is_correctable for entry in coefficients]) & (new_shares > 0)
    values[is_correctable] += find_missed_effects(dataset, design[:, is_correctable], eta)

    stops = np.cumsum([entry.design.shape[1] for entry in coefficients])[:-1]
    for name, weighted_values in zip(names, np.split(values, stops), strict=True):
        _assign_weighted_coefficients(dataset, previous, fits[name], name, weighted_values, weights[name])
    # The trees read the GLM's η.
    updated_fits = _recompute_final_etas(dataset, fits, {*names, "trees"})
    _update_summary_deviances(dataset, {name: updated_fits[name] for name in names})
    return updated_fits


def _compute_new_shares(dataset: Dataset, previous: PreviousFit, design: sparse.csr_array) -> np.ndarray:
    """Return, for each column of `design`, the share of new rows among the fitted rows in which it is nonzero."""
    fit_indices = dataset.splits.fit_indices
    has_feature = (design[fit_indices] != 0).T.astype(float)
    return has_feature @ previous.is_new[fit_indices] / np.maximum(has_feature.sum(axis=1), 1)


def _compute_step(
    dataset: Dataset,
    previous: PreviousFit,
    design: sparse.csr_array,
    new_shares: np.ndarray,
    eta: np.ndarray,
    change: np.ndarray,
) -> np.ndarray:
    """Return the part of `change` `[features, targets]` that each outcome's trust region around `eta` allows."""
    fit_indices = dataset.splits.fit_indices
    is_new = previous.is_new[fit_indices]
    # The rows that were removed count for every coefficient.
    changed_shares = np.clip(new_shares + (previous.changed_share - is_new.mean()).round(9), 0, 1)
    # A new risk shows in the new rows, so only the earlier rows limit the change.
    row_indices = fit_indices[~is_new] if previous.changed_share < 1 else fit_indices
    regions = [
        TrustRegion(previous, family, response.take(row_indices), outcome_eta[row_indices])
        for family, response, outcome_eta in dataset.split_by_outcome(eta)
    ]
    changes = zip(dataset.schema.split_by_outcome(change), regions, strict=True)
    earlier_design = design[row_indices]
    return np.column_stack([_limit_change(earlier_design, changed_shares, *pair) for pair in changes])


def _limit_change(design: sparse.csr_array, shares: np.ndarray, change: np.ndarray, region: TrustRegion) -> np.ndarray:
    """Return as much of the coefficients' `change` as keeps the η of the rows of `design` within `region`.

    Each coefficient's part is a common power of `shares`, its share of changed rows. So a new word or level gets its
    whole change, and one without changed rows gets none.
    """

    def scale_change(exponent: float) -> np.ndarray:
        return (change.T * shares**exponent).T

    def compute_excess(exponent: float) -> float:
        return region.compute_relative_size(design @ scale_change(exponent)) - 1

    low, high = _EXPONENT_BOUNDS
    if compute_excess(low) <= 0:
        return scale_change(low)
    return scale_change(high if compute_excess(high) >= 0 else optimize.brentq(compute_excess, low, high, xtol=1e-3))


def _read_coefficients(dataset: Dataset, previous: PreviousFit, fit: ComponentFit, name: str) -> _Coefficients:
    layer = fit.layer
    previous_layer = previous.model.component(name)
    if name == "ngrams":
        previous_values = [
            _align(old.get_vocabulary(), old.coefficients.numpy(), new.get_vocabulary())
            for old, new in zip(previous_layer.encoders, layer.encoders, strict=True)
        ]
        estimated = np.vstack([encoder.coefficients.numpy() for encoder in layer.encoders])
        design = compute_term_matrix(dataset, layer)
        return _Coefficients(design, np.vstack(previous_values), estimated, np.ones(len(estimated), bool))

    design = dataset.features.design
    previous_blocks = get_coefficient_slices(previous_layer.schema)
    previous_values = previous_layer.coefficients.numpy()
    blocks = [previous_values[:1]]
    level_blocks = {column.name: design.blocks[column.name] for column in dataset.schema.categorical}
    for covariate, block in design.blocks.items():
        values = previous_values[previous_blocks[covariate]]
        # A new level starts at the coefficient of the unseen levels, which is the last.
        padding = [(0, block.stop - block.start - len(values)), (0, 0)]
        blocks.append(np.pad(values, padding, "edge" if covariate in level_blocks else "constant"))
    is_level = design.make_mask(*level_blocks.values()) & (name == "linear")
    return _Coefficients(design.matrix, np.vstack(blocks), layer.coefficients.numpy(), is_level)


def _assign_weighted_coefficients(
    dataset: Dataset,
    previous: PreviousFit,
    fit: ComponentFit,
    name: str,
    weighted_values: np.ndarray,
    weights: np.ndarray,
) -> None:
    """Set the coefficients of `fit.layer` to `weighted_values / weights`, or to 0 where a weight is 0."""
    inverse_weights = np.divide(1.0, weights, out=np.zeros(len(weights)), where=weights > 0)
    if name == "ngrams":
        fit.layer.assign_coefficients(weighted_values * inverse_weights)
        _update_subwords(previous, fit.layer, previous.get_weights(name) * inverse_weights)
    else:
        assign_coefficients(fit.layer, dataset, weighted_values * inverse_weights)


def _recompute_final_etas(
    dataset: Dataset, fits: Mapping[str, ComponentFit], names: Collection[str]
) -> dict[str, ComponentFit]:
    """Return `fits` with the final η of the components in `names` computed from their layers."""
    updated_fits = dict(fits)
    for name in fits.keys() & names:
        final_eta = compute_layer_eta(fits[name].layer, dataset, fits)
        updated_fits[name] = replace(fits[name], etas=fits[name].etas._replace(final=final_eta))
    return updated_fits


def _update_summary_deviances(dataset: Dataset, glm_fits: Mapping[str, ComponentFit]) -> None:
    """Set the deviance in each GLM summary to that of the coefficients that are kept."""
    fit_indices = dataset.splits.fit_indices
    tables = glm_fits["linear"].diagnostics.get("glm", {}) if "linear" in glm_fits else {}
    eta = sum_etas(dataset, glm_fits).final
    for table, (family, response, outcome_eta) in zip(tables.values(), dataset.split_by_outcome(eta), strict=False):
        table["statistics"]["deviance"] = float(family.compute_deviances(response, outcome_eta)[fit_indices].sum())


def _update_subwords(previous: PreviousFit, layer: NGrams, weight_ratios: np.ndarray) -> None:
    previous_layers = previous.model.component("ngrams").subword_layers
    for old, new in zip(previous_layers, layer.subword_layers, strict=False):
        start = _align(Vocabulary(old.packed_subwords), old.coefficients.numpy(), Vocabulary(new.packed_subwords))
        start = start * weight_ratios
        new.coefficients.assign(start + previous.changed_share * (new.coefficients.numpy() - start))


def _align(keys: Sequence[str], values: np.ndarray, new_keys: Sequence[str]) -> np.ndarray:
    """Return the rows of `values` for `new_keys`, with zeros for those that `keys` lacks."""
    return pd.DataFrame(values, pd.Index(keys, dtype=object)).reindex(new_keys, fill_value=0.0).to_numpy()
