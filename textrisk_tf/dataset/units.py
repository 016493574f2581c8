"""Keys that identify rows, and the units that share a fold, by their content and not by their position."""

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components

_NO_KEY = np.iinfo("uint64").max


def combine_hashes(*columns: np.ndarray) -> np.ndarray:
    """Return one uint64 hash of each row of `columns`."""
    return pd.util.hash_pandas_object(pd.DataFrame(dict(enumerate(columns))), index=False).to_numpy()


def make_keys_unique(keys: np.ndarray) -> np.ndarray:
    """Return a hash of each key and of the number of times that it has occurred before."""
    return combine_hashes(keys, pd.Series(keys).groupby(keys).cumcount().to_numpy())


def compute_unit_keys(row_keys: np.ndarray, links: list[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """Return the key of each row's unit, which is its connected component in the graph of `links`.

    Args:
        row_keys: The keys of the rows that nothing links.
        links: Pairs of integer labels and their uint64 hashes, each `[rows]`, in order of precedence. Rows with an
            equal label are linked, unless it is negative. A unit's key is its smallest hash in the first pair that
            labels any of its rows.
    """
    unit_ids = find_connected_units(len(row_keys), *(labels for labels, _ in links))
    unit_keys = row_keys
    for labels, hashes in reversed(links):
        min_hashes = np.full(len(row_keys), _NO_KEY)
        np.minimum.at(min_hashes, unit_ids[labels >= 0], hashes[labels >= 0])
        unit_keys = np.where(min_hashes[unit_ids] == _NO_KEY, unit_keys, min_hashes[unit_ids])
    return unit_keys


def find_connected_units(row_count: int, *labelings: np.ndarray) -> np.ndarray:
    """Return each row's connected component in the graph that links rows with an equal, non-negative label."""
    row_nodes = [np.zeros(0, int)]
    label_nodes = [np.zeros(0, int)]
    node_count = row_count
    for labels in labelings:
        row_nodes.append(np.flatnonzero(labels >= 0))
        label_nodes.append(node_count + labels[labels >= 0])
        node_count += int(labels.max(initial=-1)) + 1
    edges = (np.concatenate(row_nodes), np.concatenate(label_nodes))
    graph = sparse.coo_array((np.ones(len(edges[0])), edges), shape=(node_count, node_count))
    return connected_components(graph, directed=False)[1][:row_count]
