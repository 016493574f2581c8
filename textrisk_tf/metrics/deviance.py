"""Mean deviance, and paired comparisons of it between models."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from textrisk_tf.errors import InputError
from textrisk_tf.families import Family, Response, get_family
from textrisk_tf.metrics.sample import Sample, compute_percentile_interval, divide_or_nan


def make_response_and_eta(
    sample: Sample, family: Family, predicted: Any, name: str = "predicted"
) -> tuple[Response, np.ndarray]:
    """Validate the outcomes and `predicted` for `family`, and return their response and η.

    `name` identifies the predictions in errors.
    """
    constraint = f"{family.range_rule} under the {family.name} family"
    sample.raise_for_invalid_rows(~family.is_in_range(sample.y), "observed", constraint)
    mean = sample.take_finite(predicted, name)
    if family.link.name != "identity":
        is_invalid = (mean < 0) | ((mean == 0) & (sample.y > 0)) | ((mean > 1) & (family.link.name == "logit"))
        sample.raise_for_invalid_rows(is_invalid, name, f"must be a mean that the {family.name} family can have")
    response = family.make_response(sample.y, sample.weight, sample.exposure)
    return response, family.compute_eta_from_mean(mean, sample.exposure)


def mean_deviance(
    observed: Any, predicted: Any, weights: Any = None, family: str | Family = "poisson", exposure: Any = None
) -> float:
    """Measure the predictions' error under a family. Lower is better.

    Args:
        observed: Each row's outcome, as a total. Rows with NaN are excluded.
        predicted: Each row's expected outcome, exposure included.
        weights: Each row's weight; by default 1.
        family: The family whose deviance and variance are used.
        exposure: Each row's exposure; by default 1.

    Returns:
        The weighted mean of the rows' deviances.
    """
    family = get_family(family)
    sample = Sample(observed, weights, exposure)
    return family.mean_deviance(*make_response_and_eta(sample, family, predicted))


def compare(
    observed: Any,
    predicted: Any,
    rivals: Mapping[str, Any] | None = None,
    weights: Any = None,
    family: str | Family = "poisson",
    exposure: Any = None,
    groups: Any = None,
) -> pd.DataFrame:
    """Test whether the predictions have a lower deviance than the null model's and each baseline's.

    Args:
        observed: Each row's outcome, as a total. Rows with NaN are excluded.
        predicted: Each row's expected outcome, exposure included.
        rivals: The baselines' predictions, by name. Unless one is called "null", the null model is one rate fitted to
            these rows.
        weights: Each row's weight; by default 1.
        family: The family whose deviance and variance are used.
        exposure: Each row's exposure; by default 1.
        groups: Each row's group, to resample groups instead of rows.

    Returns:
        A row for each model that they are measured `against`, with both deviances, the `gain` and the share
        `explained`. The last two have 95% intervals from a paired bootstrap.
    """
    family = get_family(family)
    sample = Sample(observed, weights, exposure)
    response, eta = make_response_and_eta(sample, family, predicted)
    baseline_losses = {"null": family.compute_deviances(response, family.compute_balance_shift(response))}
    for name, baseline_mean in (rivals or {}).items():
        baseline_losses[name] = family.compute_deviances(*make_response_and_eta(sample, family, baseline_mean, name))
    return compute_paired_gains(sample, family.compute_deviances(response, eta), baseline_losses, groups)


def compute_paired_gains(
    sample: Sample, model_losses: np.ndarray, baseline_losses: Mapping[str, np.ndarray], groups: Any
) -> pd.DataFrame:
    """Return the table of `compare`, given each row's weighted loss under the model and under each baseline."""
    baseline_columns = np.column_stack(list(baseline_losses.values()))
    values = np.column_stack([sample.weight, model_losses, baseline_columns]) / sample.weight[:, None]
    resampled_totals = sample.bootstrap_totals(values, groups)[:, :, 0]
    weight_totals, model_totals, baseline_totals = np.hsplit(resampled_totals, [1, 2])
    low, high = compute_percentile_interval((baseline_totals - model_totals) / weight_totals)
    explained_low, explained_high = compute_percentile_interval(1 - divide_or_nan(model_totals, baseline_totals))
    deviance = model_losses.sum() / sample.weight.sum()
    baseline_deviance = baseline_columns.sum(axis=0) / sample.weight.sum()
    return pd.DataFrame(
        {
            "against": list(baseline_losses),
            "deviance": deviance,
            "rival_deviance": baseline_deviance,
            "gain": baseline_deviance - deviance,
            "low": low,
            "high": high,
            "explained": 1 - divide_or_nan(deviance, baseline_deviance),
            "explained_low": explained_low,
            "explained_high": explained_high,
        }
    )


def seed_summary(deviances: Sequence[float], against: float | Sequence[float]) -> pd.Series:
    """Summarize a model's deviance over several seeds, and test it against a baseline's.

    Args:
        deviances: The model's deviance under each seed.
        against: The baseline's deviance, or its deviances under several seeds, for Welch's test.

    Returns:
        The number of `seeds`, their `mean` and `spread`, the mean that they are tested `against`, and the `t` and
        `p_value` of a two-sided t-test.
    """
    if len(deviances) < 2:
        raise InputError(f"deviances must have values for at least two seeds, not {len(deviances)}.")
    baseline = np.atleast_1d(np.asarray(against, float))
    if len(baseline) == 1:
        result = stats.ttest_1samp(deviances, baseline[0])
    else:
        result = stats.ttest_ind(deviances, baseline, equal_var=False)
    return pd.Series(
        {
            "seeds": len(deviances),
            "mean": np.mean(deviances),
            "spread": np.std(deviances, ddof=1),
            "against": baseline.mean(),
            "t": result.statistic,
            "p_value": result.pvalue,
        }
    )
