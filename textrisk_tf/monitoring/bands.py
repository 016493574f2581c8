"""The bands of numbers and groups of levels in which rows are counted."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from textrisk_tf.display.number_formatting import format_number
from textrisk_tf.monitoring.significance import Check, EffectiveSampleSizes, check_stability
from textrisk_tf.schema import Categorical, Date, Numeric

_MIN_SINGLE_LEVEL_SHARE = 0.02
_MIN_POOLED_BAND_SHARE = 0.05
# Few enough to hide the margin by which an edge is offset from the training values.
_EDGE_DIGITS = 5


def format_band_labels(edges: Sequence[float], quantity: Numeric | None = None) -> list[str]:
    """Return the labels of the `len(edges) + 1` bands. The edges are formatted as dates if `quantity` is a `Date`."""
    names = [
        quantity.format_value(edge) if isinstance(quantity, Date) else format_number(edge, _EDGE_DIGITS)
        for edge in edges
    ]
    if not names:
        return ["all"]
    inner_labels = [low if low == high else f"{low} to {high}" for low, high in pairwise(names)]
    first_label = f"below {names[0]}" if inner_labels[:1] == names[:1] else f"up to {names[0]}"
    return [first_label, *inner_labels, f"above {names[-1]}"]


def group_levels(category: Categorical) -> list[list[int]]:
    """Return the level indices of each band. Rare levels are pooled in schema order, which is independent of counts."""
    single_bands = []
    pooled_bands: list[list[int]] = [[]]
    pooled_share = 0.0
    for level_index, level in enumerate(category.levels):
        if not level:
            continue
        if category.shares[level_index] >= _MIN_SINGLE_LEVEL_SHARE:
            single_bands.append([level_index])
            continue
        if pooled_share >= _MIN_POOLED_BAND_SHARE:
            pooled_bands.append([])
            pooled_share = 0.0
        pooled_bands[-1].append(level_index)
        pooled_share += category.shares[level_index]
    return single_bands + [band for band in pooled_bands if band]


class Histogram:
    """The training `shares` of a variable's bands, and the `counts` of monitored rows in them."""

    def __init__(self, name: str, labels: Sequence[str], shares: Sequence[float]) -> None:
        self.name = name
        self.labels = labels
        self.shares = np.array(shares) / np.sum(shares)
        self.counts = np.zeros(len(shares))

    def check(self, sizes: EffectiveSampleSizes, index_tolerance: float = 0.0) -> Check:
        """Test whether the population stability index exceeds `index_tolerance`."""
        return check_stability(self.name, self.shares, self.counts, sizes, index_tolerance)

    def iter_records(self) -> Iterator[tuple[str, str, float, float]]:
        """Yield the variable name, label, training share and current share of each non-empty band."""
        for label, share, count in zip(self.labels, self.shares, self.counts, strict=True):
            if share or count:
                yield self.name, label, share, count / max(self.counts.sum(), 1)
