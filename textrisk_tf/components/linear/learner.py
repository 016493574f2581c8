"""The learner of the linear and trend components."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from textrisk_tf.components.base import Learner
from textrisk_tf.components.linear.covariate_glm import CovariateGLM, Solution
from textrisk_tf.components.linear.glm_summary import describe_fit
from textrisk_tf.components.linear.layer import Linear
from textrisk_tf.components.linear.trends import TrendEstimate, estimate_trends
from textrisk_tf.dataset.training_data import Dataset
from textrisk_tf.ensemble.component_fit import ComponentFit, Etas, sum_etas
from textrisk_tf.errors import require_non_negative
from textrisk_tf.schema.model_schema import Schema

_NEGLIGIBLE_PENALTY = 1e-12


@dataclass(kw_only=True)
class LinearLearner(Learner):
    """Fits the covariates with the n-grams' η as an offset.

    The n-grams were fitted jointly with the covariates, so this recovers the joint optimum.

    Args:
        penalty: The ridge penalty, as scikit-learn's `alpha`. By default, empirical Bayes shrinks curves and levels.
        maximum_likelihood: Whether to fit without a penalty if `is_alone` is true and `penalty` is not given.
        is_alone: Whether this is the model's only component.
        summarize: Whether to add a coefficient table to the card.
    """

    needs_text: ClassVar[bool] = False
    requires: ClassVar[tuple[str, ...]] = ("ngrams",)
    penalty: float | None = None
    maximum_likelihood: bool = False
    is_alone: bool = False
    summarize: bool = False

    def __post_init__(self) -> None:
        require_non_negative(penalty=self.penalty)

    @property
    def is_unpenalized(self) -> bool:
        """Whether the fit is plain maximum likelihood."""
        return self.is_alone and (
            self.penalty == 0 or (self.maximum_likelihood and (self.penalty or 0) <= _NEGLIGIBLE_PENALTY)
        )

    def fit(self, dataset: Dataset, base_fits: Mapping[str, ComponentFit]) -> dict[str, ComponentFit]:
        """Fit the linear component and any trend."""
        penalty = 0.0 if self.is_unpenalized else self.penalty
        glms = [CovariateGLM(dataset, outcome_index, penalty) for outcome_index in range(len(dataset.families))]
        base_margin = sum_etas(dataset, base_fits)
        solutions = []
        margins = [*base_margin.folds, base_margin.final]
        for row_indices, margin in zip(dataset.splits.training_sets, margins, strict=True):
            offsets = dataset.schema.split_by_outcome(margin) if margin.any() else [None] * len(glms)
            solutions.append([glm.solve(row_indices, offset) for glm, offset in zip(glms, offsets, strict=True)])
        return build_linear_fits(glms, solutions, base_margin.final, self.summarize)


def build_linear_fits(
    glms: list[CovariateGLM], solutions: list[list[Solution]], base_margin: np.ndarray, summarize: bool
) -> dict[str, ComponentFit]:
    """Return the fits "linear" and, if there is one, "trend", which stacking leaves at a weight of 1.

    Args:
        glms: Each outcome's GLM.
        solutions: For each of `Splits.training_sets`, each outcome's solution.
        base_margin: The final η of the n-grams.
        summarize: Whether to add a coefficient table to the card.
    """
    dataset = glms[0].dataset
    schema = dataset.schema
    design = dataset.features.design
    coefficients = np.array([np.column_stack([fit.coefficients for fit in fits]) for fits in solutions])
    outcomes = list(zip(glms, solutions[-1], schema.split_by_outcome(base_margin), strict=True))
    card = _describe_trends(schema, [estimate_trends(glm, fit.coefficients, margin) for glm, fit, margin in outcomes])
    if summarize:
        card["glm"] = {
            target: describe_fit(glm, fit, design.matrix @ fit.coefficients + margin)
            for target, (glm, fit, margin) in zip(schema.targets, outcomes, strict=True)
        }

    def build_fit(layer: Linear, column_mask: np.ndarray, diagnostics: dict[str, Any]) -> ComponentFit:
        layer_coefficients = coefficients * column_mask[:, None]
        assign_coefficients(layer, dataset, layer_coefficients[-1])
        etas = np.array([design.matrix @ values for values in layer_coefficients])
        return ComponentFit(layer, Etas(etas[-1], etas[:-1]), diagnostics)

    fits = {"linear": build_fit(Linear(schema), ~design.trend_mask, card)}
    if design.trend_mask.any():
        rates = [(name, list(card["trends"][name].values())) for name in card["inferred_trends"]]
        fits["trend"] = build_fit(Linear(schema, "trend", True, rates), design.trend_mask, {})
    return fits


def assign_coefficients(layer: Linear, dataset: Dataset, coefficients: np.ndarray) -> None:
    """Give `layer` its coefficients, `[design columns, targets]`, and each covariate's mean effect."""
    design = dataset.features.design
    layer.coefficients.assign(coefficients)
    column_means = design.matrix[dataset.splits.fit_indices].mean(axis=0)
    averages = [column_means[block] @ coefficients[block] for block in design.blocks.values()]
    layer.averages.assign(np.reshape(averages, layer.averages.shape))


def _describe_trends(schema: Schema, estimates: list[dict[str, TrendEstimate]]) -> dict[str, Any]:
    """Return the card's yearly rates by column and target, and their 95% half-widths by column and outcome."""
    rates = {}
    half_widths = {}
    for name in estimates[0]:
        column_rates = np.concatenate([estimate[name].yearly_rate for estimate in estimates])
        rates[name] = dict(zip(schema.targets, column_rates.tolist(), strict=True))
        half_widths[name] = {
            outcome: float(estimate[name].half_width)
            for outcome, estimate in zip(schema.outcomes, estimates, strict=True)
        }
    inferred_names = [column.name for column in schema.numeric if column.is_inferred_trend]
    return {"trends": rates, "trend_half_widths": half_widths, "inferred_trends": inferred_names}
