"""The steps of `fit` between loading the dataset and describing the result."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from textrisk_tf.components import Learner, fit_components
from textrisk_tf.components.glm_update import update_glm
from textrisk_tf.dataset.fit_settings import Preset
from textrisk_tf.dataset.training_data import Dataset
from textrisk_tf.ensemble.component_fit import ComponentFit, Etas, Weights, sum_etas
from textrisk_tf.ensemble.level_calibration import compute_optimism_shifts, compute_out_of_fold_eta
from textrisk_tf.ensemble.stacking import COVARIATE_COMPONENTS, GLM_COMPONENTS, drop_negligible_components, fit_weights
from textrisk_tf.errors import TextRiskError
from textrisk_tf.estimators.family_parameters import estimate_family_shapes, refit_dispersion
from textrisk_tf.estimators.protected_effects import control_for_protected
from textrisk_tf.estimators.text_bounds import fit_text_bounds
from textrisk_tf.models import RiskModel


class Ensemble(NamedTuple):
    """Fitted components, and the parameters that combine them into η.

    Attributes:
        dataset: The training data, with the families' estimated shapes.
        fits: The components by name.
        weights: By component name, its weight for each outcome.
        is_balanced: Whether the level was set by the totals, and not left as the learner fitted it.
        optimism_shifts: The shift of η that corrects the level for new rows, `[targets]`.
        intercept: The sum of the balance shift, the optimism shift and the log of the large-loss load, `[targets]`.
        eta: The model's η for all rows, intercept included.
        out_of_fold_eta: The η from fits that did not see the row, at the model's level without the large-loss load.
        test_eta: The same for `Splits.test_indices`, at a level that does not depend on their outcomes either.
    """

    dataset: Dataset
    fits: Mapping[str, ComponentFit]
    weights: Weights
    is_balanced: bool
    optimism_shifts: np.ndarray
    intercept: np.ndarray
    eta: np.ndarray
    out_of_fold_eta: np.ndarray
    test_eta: np.ndarray


def fit_ensemble(original_dataset: Dataset, learners: Mapping[str, Learner], preset: Preset) -> Ensemble:
    """Cross-fit the components, stack them and calibrate the level. Raise `TextRiskError` if η is not finite."""
    is_unpenalized = list(learners) == ["linear"] and getattr(learners["linear"], "is_unpenalized", False)
    is_balanced = not (preset.is_published or is_unpenalized) or original_dataset.protected is not None
    dataset, diagnostics = control_for_protected(estimate_family_shapes(original_dataset, is_unpenalized), learners)
    fits = fit_components(dataset, learners)
    if diagnostics:
        fits["linear"].diagnostics.update(diagnostics)
    if not all(np.isfinite(fit.etas.final).all() for fit in fits.values()):
        raise TextRiskError("The fit diverged, so there is no model. Check the covariates for extreme values.")

    weights = fit_weights(dataset, fits)
    if (previous := dataset.previous) and not is_unpenalized:
        for name in [] if GLM_COMPONENTS.issuperset(fits) else fits:
            previous_weights = previous.get_weights(name)[: len(dataset.families)]
            weights[name] = previous_weights + previous.changed_share * (weights[name] - previous_weights)
        fits = update_glm(dataset, previous, fits, weights)
    if is_balanced:
        weights = drop_negligible_components(dataset, fits, weights)

    # From here on, η is what the model predicts without the protected columns.
    dataset = replace(dataset, protected_eta=None)
    etas = sum_etas(dataset, fits, weights)
    is_glm = GLM_COMPONENTS.issuperset(fits)
    if not is_glm:
        dataset = refit_dispersion(dataset, original_dataset, compute_out_of_fold_eta(dataset, etas))

    out_of_fold_eta = compute_out_of_fold_eta(dataset, etas)
    balance_shifts = is_balanced * dataset.compute_balance_shifts(etas.final, dataset.splits.fit_indices)
    optimism_shifts = np.zeros(len(dataset.schema.targets))
    if is_balanced and fits.keys() - COVARIATE_COMPONENTS:
        optimism_shifts = compute_optimism_shifts(dataset, etas.final + balance_shifts, out_of_fold_eta)
        # Under its canonical link, a GLM's balance also holds for new rows.
        optimism_shifts *= [family.is_amount or not is_glm for family in dataset.families]
    intercept = balance_shifts + optimism_shifts + np.log(dataset.schema.loads or 1.0)
    return Ensemble(
        dataset,
        fits,
        weights,
        is_balanced,
        optimism_shifts,
        intercept,
        eta=etas.final + intercept,
        out_of_fold_eta=out_of_fold_eta + optimism_shifts,
        test_eta=_compute_test_eta(dataset, etas, is_balanced) + optimism_shifts,
    )


def _compute_test_eta(dataset: Dataset, etas: Etas, is_balanced: bool) -> np.ndarray:
    """Return the test rows' η, each from a fit that was balanced on its own training rows."""
    splits = dataset.splits
    fold_ids = splits.fold_ids[splits.test_indices]
    test_eta = np.zeros((len(fold_ids), etas.final.shape[1]))
    # The fold id -1 selects the final fit.
    for fold_id in np.unique(fold_ids):
        eta = [*etas.folds, etas.final][fold_id]
        shifts = is_balanced * dataset.compute_balance_shifts(eta, splits.training_sets[fold_id])
        test_eta[fold_ids == fold_id] = eta[splits.test_indices[fold_ids == fold_id]] + shifts
    return test_eta


def build_model(ensemble: Ensemble, preset: Preset) -> RiskModel:
    """Return the Keras model of `ensemble`, with an empty card."""
    dataset = ensemble.dataset
    return RiskModel(
        dataset.schema,
        [fit.layer for fit in ensemble.fits.values()],
        np.array([ensemble.weights[name] for name in ensemble.fits]),
        ensemble.intercept,
        dataset.tokenizer,
        preset.output_attention and bool(dataset.schema.texts),
        text_bounds=fit_text_bounds(dataset, ensemble.fits, ensemble.weights),
    )
