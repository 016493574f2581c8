"""The part of a model's η that is a sum of one-way effects, read from its layers."""

from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from textrisk_tf.components.base import Component
from textrisk_tf.components.linear.layer import Linear
from textrisk_tf.components.ngrams.layer import NGrams
from textrisk_tf.estimators.glm_tables import find_other_components
from textrisk_tf.estimators.rating.grids import Grid
from textrisk_tf.models import RiskModel


@dataclass
class AdditiveModel:
    """The parameters of a set of rating tables. The last axis of each array is the targets.

    Attributes:
        intercept: η with every covariate at its base value and no terms.
        covariate_effects: By covariate, the change in η at each of its grid's probes.
        ngram_weights: The factor on the n-gram layer's coefficients of terms and subwords.
        term_adjustments: By text, what is added to each weighted term coefficient. It is empty for exact tables.
        text_range: The lowest and the highest summed effect of the texts, `[2, targets]`, or NaN if unbounded.
    """

    intercept: np.ndarray
    covariate_effects: dict[str, np.ndarray]
    ngram_weights: np.ndarray
    term_adjustments: dict[str, np.ndarray]
    text_range: np.ndarray


def find_nonadditive_components(model: RiskModel) -> list[str]:
    """Return the names of the active components that rating tables cannot reproduce."""
    return [
        component.name for component, _ in model.predictor.get_active_components() if not _is_additive(model, component)
    ]


def compute_covariate_eta(model: RiskModel, columns: dict[str, np.ndarray], row_count: int) -> np.ndarray:
    """Return the intercept plus the additive components' η for empty texts, from the covariates' parsed `columns`."""
    eta = np.tile(model.predictor.intercept, (row_count, 1))
    tensors = {name: tf.zeros(row_count, tf.float64) for name in model.schema.quantities}
    tensors |= {text: tf.fill([row_count], "") for text in model.schema.texts}
    batch = model.predictor.make_batch(tensors | {name: tf.constant(values) for name, values in columns.items()})
    for component, weights in model.predictor.get_active_components():
        if _is_additive(model, component) and not isinstance(component, NGrams):
            eta += weights * component.get_eta(batch).numpy()
    return eta


def read_additive_model(model: RiskModel, grids: dict[str, Grid]) -> AdditiveModel:
    """Evaluate the additive components at each grid's probes, with the other covariates at their base values."""
    ends = 1 + np.cumsum([0, *(len(grid.probes) for grid in grids.values())])
    row_slices = {name: slice(start, end) for name, start, end in zip(grids, ends, ends[1:], strict=False)}
    # The first row has only base values.
    columns = {name: np.full(ends[-1], grid.base_value) for name, grid in grids.items()}
    for name, grid in grids.items():
        columns[name][row_slices[name]] = grid.probes
    eta = compute_covariate_eta(model, columns, int(ends[-1]))
    target_count = eta.shape[1]
    bounds = model.predictor.text_bounds
    return AdditiveModel(
        intercept=eta[0],
        covariate_effects={name: eta[row_slice] - eta[0] for name, row_slice in row_slices.items()},
        ngram_weights=model.predictor.get_weights_by_name().get("ngrams", np.ones(target_count)),
        term_adjustments={},
        text_range=np.array([bounds.min_eta, bounds.max_eta]) if bounds else np.full((2, target_count), np.nan),
    )


def _is_additive(model: RiskModel, component: Component) -> bool:
    # A GLM of formats 1 to 3 is one component of another class.
    is_glm_component = model.card["estimator"] == "GLMRegressor" and component.name not in find_other_components(model)
    return is_glm_component or isinstance(component, Linear | NGrams)
