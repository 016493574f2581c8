"""Checks that the outcomes are consistent with the family and the exposure."""

import warnings

import numpy as np

from textrisk_tf.components.linear.covariate_glm import CovariateGLM
from textrisk_tf.dataset.training_data import Dataset
from textrisk_tf.errors import DataWarning, InputError

# The largest mean deviance that is accepted for integer and for fractional outcomes. A Poisson count has about 1.
_MAX_COUNT_DEVIANCE = 100.0
_MAX_RATE_DEVIANCE = 15.0
# The warning needs the exposure's exponent to differ from 1 by this much, and by this many standard errors.
_MIN_EXPONENT_DIFFERENCE = 0.25
_MIN_Z_SCORE = 4.0


def require_counts(dataset: Dataset) -> None:
    """Raise `InputError` if a target is too dispersed for the default Poisson family.

    An amount fitted as a count would get standard errors that are hundreds of times too small.
    """
    fit_indices = dataset.splits.fit_indices
    for target_index, target in enumerate(dataset.schema.targets):
        family = dataset.families[target_index]
        response = dataset.responses[target_index].take(fit_indices)
        max_deviance = _MAX_RATE_DEVIANCE if (response.y % 1).any() else _MAX_COUNT_DEVIANCE
        sample_size = max(response.weight.sum(), np.count_nonzero(response.weight))
        null_eta = family.compute_balance_shift(response)
        if family.compute_deviances(response, null_eta).sum() / sample_size <= max_deviance:
            continue
        coefficients = CovariateGLM(dataset, target_index).solve(fit_indices).coefficients
        eta = dataset.features.design.matrix[fit_indices] @ coefficients
        dispersion = family.compute_deviances(response, eta).sum() / sample_size
        if dispersion > max_deviance:
            raise InputError(
                f"Column '{target}' has {dispersion:,.0f} times the dispersion of a Poisson count, so it looks like an "
                "amount. Name its family (--family, or family= in Python): gamma for amounts above zero, tweedie "
                "for amounts with zeros, or negative_binomial or poisson if it is a count."
            )


def warn_unless_proportional(dataset: Dataset, eta: np.ndarray) -> None:
    """Warn if a target is not proportional to the exposure, given the out-of-fold `eta` `[rows, targets]`.

    This is a score test of an additional slope on log exposure, with the empirical variance of the score.
    """
    exposure = dataset.schema.exposure
    if not exposure or exposure in dataset.schema.covariates:
        return
    outcomes = dataset.split_by_outcome(eta)
    for target, (family, response, target_eta) in zip(dataset.schema.targets, outcomes, strict=True):
        score, information = family.compute_score_and_information(response, target_eta)
        log_exposure = np.log(np.where(response.weight > 0, dataset.outcomes.exposure, 1.0))
        log_exposure -= np.average(log_exposure, weights=information)
        slope_information = information @ log_exposure**2
        slope_score = score @ log_exposure
        score_variance = max(np.sum((score * log_exposure) ** 2), slope_information * family.has_fixed_dispersion)
        exposure_varies = slope_information > 1e-9 * information.sum()
        critical_score = max(_MIN_EXPONENT_DIFFERENCE * slope_information, _MIN_Z_SCORE * np.sqrt(score_variance))
        if exposure_varies and abs(slope_score) > critical_score:
            doubling_factor = 2 ** (1 + slope_score / slope_information)
            warnings.warn(
                f"'{target}' is not proportional to the exposure '{exposure}': twice the exposure goes with about "
                f"{doubling_factor:.2f} times the outcome, not 2. Name '{exposure}' as a covariate too "
                "(--covariate, or covariates= in Python), or leave the exposure out.",
                DataWarning,
                stacklevel=4,
            )
