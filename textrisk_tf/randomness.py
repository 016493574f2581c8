"""Reproducible random number streams that are independent of the user's."""

import numpy as np
import pandas as pd


def create_generator(stream_name: str, *seeds: int) -> np.random.Generator:
    """Return a generator seeded with `stream_name` and `seeds`.

    With a plain `default_rng(0)`, the draws would be correlated with any table that was simulated or shuffled with the
    same seed, which could bias a validation split.
    """
    return np.random.default_rng([*stream_name.encode(), *seeds])


def hash_to_uniform(keys: np.ndarray, stream_name: str, *seeds: int) -> np.ndarray:
    """Map each uint64 key to a number in [0, 1) that does not depend on the other keys or on their order."""
    salt = create_generator(stream_name, *seeds).integers(2**64, dtype="uint64")
    return (pd.util.hash_array((keys ^ salt).ravel()) >> np.uint64(11)).reshape(keys.shape) / 2.0**53
