"""A fitted component, with its η from the final fit and from each fold's."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from textrisk_tf.dataset.splits import Splits
from textrisk_tf.dataset.training_data import Dataset

# For each component name, one weight for each outcome.
Weights = Mapping[str, np.ndarray]


class Etas(NamedTuple):
    """The η of all rows.

    Attributes:
        final: From the fit that is kept, `[rows, targets]`.
        folds: From each fold's fit, `[folds, rows, targets]`.
    """

    final: np.ndarray
    folds: np.ndarray

    def get_out_of_fold_eta(self, splits: Splits, level_weights: np.ndarray | None = None) -> np.ndarray:
        """Return each row's η from the fold that validates on it, or else the final η.

        Each fold's η is first shifted to the final η's mean over the fitted rows, since a fold's own level varies
        against its held-out outcomes. `level_weights` `[fitted rows, targets]` weigh that mean.
        """
        eta = self.final.copy()
        for (_, validation_indices), fold_eta in zip(splits.folds, self.folds, strict=True):
            level_difference = np.average((fold_eta - self.final)[splits.fit_indices], 0, level_weights)
            eta[validation_indices] = fold_eta[validation_indices] - level_difference
        return eta


@dataclass(frozen=True)
class ComponentFit:
    """The result of `Learner.fit` for one component.

    Attributes:
        layer: The component's Keras layer.
        etas: Its η.
        diagnostics: Entries for the model card.
    """

    layer: Any
    etas: Etas
    diagnostics: dict[str, Any] = field(default_factory=dict)


def sum_etas(dataset: Dataset, fits: Mapping[str, ComponentFit], weights: Weights | None = None) -> Etas:
    """Return the weighted sum of the components' η. Weights default to 1."""
    shape = dataset.outcomes.y.shape
    final = np.zeros(shape)
    folds = np.zeros((len(dataset.splits.folds), *shape))
    for name, fit in fits.items():
        weight = 1.0 if weights is None else weights[name]
        final += weight * fit.etas.final
        folds += weight * fit.etas.folds
    return Etas(final, folds)
