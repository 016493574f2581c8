"""Drift in a model's predictions."""

from collections.abc import Iterator

import numpy as np

from textrisk_tf.models.metadata import Card
from textrisk_tf.monitoring.bands import Histogram, format_band_labels
from textrisk_tf.monitoring.significance import Check, EffectiveSampleSizes
from textrisk_tf.schema.model_schema import Schema
from textrisk_tf.serialization.column_profiles import count_per_band

# The training rates are in-sample, so a text model's are more dispersed than its rates on new rows.
_IN_SAMPLE_INDEX_TOLERANCE = 0.25


class RateDrift:
    """Accumulates the distribution of each target's λ for one unit of exposure."""

    def __init__(self, schema: Schema, card: Card) -> None:
        self.target_cards = [card["targets"][target] for target in schema.targets]
        self.histograms = [
            Histogram(f"λ of {name}", format_band_labels(target_card["rate_edges"]), target_card["rate_shares"])
            for name, target_card in zip(schema.targets, self.target_cards, strict=True)
        ]
        self.index_tolerance = _IN_SAMPLE_INDEX_TOLERANCE if schema.texts else 0.0
        self.rate_totals = np.zeros(len(self.target_cards))

    def add(self, rates: np.ndarray) -> None:
        """Record a chunk's `[rows, targets]` rates."""
        for histogram, target_card, target_rates in zip(self.histograms, self.target_cards, rates.T, strict=True):
            histogram.counts += count_per_band(target_rates, target_card["rate_edges"])
        self.rate_totals += rates.sum(axis=0)

    def iter_checks(self, sizes: EffectiveSampleSizes) -> Iterator[Check]:
        """Yield each target's mean rate and stability index."""
        for histogram, target_card, total in zip(self.histograms, self.target_cards, self.rate_totals, strict=True):
            row_count = histogram.counts.sum()
            yield Check(f"mean {histogram.name}", target_card["mean_rate"], total / row_count if row_count else np.nan)
            yield histogram.check(sizes, self.index_tolerance)


class ClassDrift:
    """Accumulates a classifier's mean class probabilities, which barely depend on whether rows are in-sample."""

    def __init__(self, schema: Schema, card: Card) -> None:
        shares = [card["targets"][name]["mean_rate"] for name in schema.targets]
        self.histograms = [Histogram(f"λ of {schema.label}", schema.targets, shares)]

    def add(self, rates: np.ndarray) -> None:
        """Record a chunk's `[rows, classes]` probabilities."""
        self.histograms[0].counts += rates.sum(axis=0)

    def iter_checks(self, sizes: EffectiveSampleSizes) -> Iterator[Check]:
        """Yield the stability index of the class distribution."""
        yield self.histograms[0].check(sizes)
