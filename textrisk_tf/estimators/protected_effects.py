"""The effects of protected attributes, which fitting controls for and the model leaves out.

Lindholm, Richman, Tsanakas and Wüthrich (2022) average a model of all the attributes over the protected ones. With an
additive effect on η, that average is a constant, which the balance of the totals supplies.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from textrisk_tf.components import LEARNERS, Learner, fit_components
from textrisk_tf.components.linear.glm_summary import build_unstandardizing_transform
from textrisk_tf.dataset.training_data import Dataset


def control_for_protected(dataset: Dataset, learners: Mapping[str, Learner]) -> tuple[Dataset, dict[str, Any]]:
    """Estimate the protected columns' effects in a GLM that also has the covariates and the terms.

    Returns:
        `dataset` with those effects as an offset for every component, and that GLM's entries for the card. Its standard
        errors allow for the protected columns, unlike those of a fit on the offset.
    """
    if dataset.protected is None:
        return dataset, {}
    protected_schema, protected_columns = dataset.protected
    schema = replace(
        dataset.schema,
        numeric=dataset.schema.numeric + protected_schema.numeric,
        categorical=dataset.schema.categorical + protected_schema.categorical,
    )
    features = dataset.features.with_covariates(schema, protected_columns)
    names = ["ngrams", "linear"] if schema.texts and learners.keys() != {"linear"} else ["linear"]
    glm_learners = {name: learners.get(name) or LEARNERS[name]() for name in names}
    fit = fit_components(replace(dataset, schema=schema, features=features), glm_learners)["linear"]

    design = features.design
    is_protected = design.make_mask(*(design.blocks[name] for name in protected_schema.covariates))
    effects = design.matrix[:, is_protected] @ fit.layer.coefficients.numpy()[is_protected]
    controlled = replace(dataset, protected_eta=effects - effects[dataset.splits.fit_indices].mean(axis=0))
    if "glm" not in fit.diagnostics:
        return controlled, {}
    is_kept = ~is_protected[build_unstandardizing_transform(schema)[1]]
    tables = {
        target: table
        | {key: np.array(table[key])[is_kept].tolist() for key in ("terms", "estimates", "errors", "notes")}
        for target, table in fit.diagnostics["glm"].items()
    }
    return controlled, {"glm": tables}
