"""Matching strings to levels, classes and group ids: exactly, or else by an unambiguous loose key."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from textrisk_tf.ops.strings import to_exact_level_key, to_loose_level_key
from textrisk_tf.schema.level_digests import get_digest_functions
from textrisk_tf.schema.string_conversion import KeyFunction, compute_level_keys

Strings = Sequence[str] | np.ndarray


def get_exact_keys(values: Strings) -> np.ndarray:
    """Return the keys that identify the values of one column. The key of a blank value is the empty string."""
    return compute_level_keys(values, to_exact_level_key)


def find_ambiguous_levels(levels: Strings, key_function: KeyFunction = to_loose_level_key) -> np.ndarray:
    """Return a mask of the `levels` that have the same loose key as another."""
    return pd.Index(compute_level_keys(levels, key_function)).duplicated(keep=False)


def build_loose_keys(
    levels: Strings, exact_levels: Sequence[str] = (), key_function: KeyFunction = to_loose_level_key
) -> np.ndarray:
    """Return a unique key for each level. The keys of ambiguous levels and of `exact_levels` match no value."""
    keys = compute_level_keys(levels, key_function)
    is_exact_only = find_ambiguous_levels(levels, key_function) | pd.Index(levels, object).isin(exact_levels)
    # No value's loose key contains a tab.
    keys[is_exact_only] = [f"\t{index}" for index in np.flatnonzero(is_exact_only)]
    return keys


def match_levels(values: Strings, levels: Strings, exact_levels: Sequence[str] = ()) -> np.ndarray:
    """Return each value's index in `levels`, or -1. `ColumnReader` does the same lookups in the graph."""
    values = np.asarray(values, object)
    exact_keys = pd.Index(get_exact_keys(levels))
    indices = exact_keys.get_indexer(get_exact_keys(values))
    for digest_function in get_digest_functions(levels):
        indices = np.where(indices >= 0, indices, exact_keys.get_indexer(compute_level_keys(values, digest_function)))
    is_unmatched = indices < 0
    if is_unmatched.any():
        loose_keys = pd.Index(build_loose_keys(levels, exact_levels))
        indices[is_unmatched] = loose_keys.get_indexer(compute_level_keys(values[is_unmatched]))
    return indices


def align_identifiers(identifiers: Strings, reference: Strings) -> np.ndarray:
    """Replace `identifiers` with their matches in `reference`, if any. Distinct identifiers stay distinct."""
    inverse_indices, unique_keys = pd.factorize(get_exact_keys(identifiers))
    reference_keys = pd.unique(get_exact_keys(reference))
    indices = match_levels(unique_keys, reference_keys)
    is_matched = (indices >= 0) & ~find_ambiguous_levels(unique_keys)
    unique_keys[is_matched] = reference_keys[indices[is_matched]]
    return unique_keys[inverse_indices]


def describe_ambiguous_levels(levels: Strings) -> str:
    """Return a clause for the column summary that counts the ambiguous levels, which may be data entry errors."""
    ambiguous_count = find_ambiguous_levels(levels).sum()
    return f" ({ambiguous_count:,} differ only in letter case, spacing or number format)" if ambiguous_count else ""
