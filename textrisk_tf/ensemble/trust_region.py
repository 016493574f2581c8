"""The limit on how far one part of a refit may move the predictions."""

import numpy as np

from textrisk_tf.dataset.previous_fit import PreviousFit
from textrisk_tf.ensemble.hyperparameters import REFIT
from textrisk_tf.families import Family, Response


class TrustRegion:
    """Measures changes to one outcome's `eta`, for the rows of `response`.

    A change counts from that of the predicted total, which a few large risks may dominate.
    """

    def __init__(self, previous: PreviousFit, family: Family, response: Response, eta: np.ndarray) -> None:
        self._radius = REFIT.trust_radius * np.sqrt(previous.changed_share) * family.compute_eta_scale(response)
        means = family.link.inverse(eta + response.offset)
        self._level_weights = None if family.is_additive else means + np.finfo(float).tiny

    def compute_relative_size(self, change: np.ndarray) -> float:
        """Return the root mean square of `change` as a multiple of the radius."""
        deviations = change - np.average(change, 0, self._level_weights)
        return float(np.sqrt(np.mean(deviations**2)) / (self._radius + np.finfo(float).eps))
