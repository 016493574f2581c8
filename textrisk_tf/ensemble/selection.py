"""Continuous selection among candidate settings, such as penalties or numbers of trees."""

from functools import cache

import numpy as np

from textrisk_tf.dataset.splits import Splits
from textrisk_tf.ensemble.hyperparameters import STACKING
from textrisk_tf.randomness import create_generator, hash_to_uniform


@cache
def _draw_bucket_weights() -> np.ndarray:
    return create_generator("bootstrap").exponential(size=(STACKING.bootstrap_buckets, STACKING.bootstrap_draws))


class BootstrapSelection:
    """Weighs each candidate by the share of Bayesian bootstrap resamples in which its deviance is the lowest.

    This is bagging of the selection (Breiman, 1996). The weights change gradually with the data, and a gain that rests
    on a few large claims counts for little.

    Attributes:
        deviances: Each candidate's total deviance.
    """

    def __init__(self, splits: Splits) -> None:
        positions = hash_to_uniform(splits.unit_keys[splits.selection_indices], "buckets")
        self._bucket_ids = (positions * STACKING.bootstrap_buckets).astype(int)
        self._resampled_deviances: list[np.ndarray] = []
        self.deviances: list[float] = []

    def add_candidate(self, row_deviances: np.ndarray) -> None:
        """Add a candidate, given its out-of-fold deviance in each row of `Splits.selection_indices`."""
        bucket_deviances = np.bincount(self._bucket_ids, row_deviances, STACKING.bootstrap_buckets)
        self._resampled_deviances.append(np.nan_to_num(bucket_deviances @ _draw_bucket_weights(), nan=np.inf))
        self.deviances.append(float(row_deviances.sum()))

    @property
    def best_resampled_deviances(self) -> np.ndarray:
        """The lowest deviance of any candidate in each resample. All selections on one dataset share the resamples."""
        return np.min(self._resampled_deviances, axis=0)

    @property
    def weights(self) -> np.ndarray:
        """The candidates' weights, which sum to 1. A later candidate can only lower them."""
        winners = np.argmin(self._resampled_deviances, axis=0)
        return np.bincount(winners, minlength=len(self.deviances)) / len(winners)
