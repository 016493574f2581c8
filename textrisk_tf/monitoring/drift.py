"""All drift checks against the training data, accumulated over the chunks of a table."""

from dataclasses import replace

import numpy as np
import pandas as pd

from textrisk_tf.inference.fitted_model import FittedModel
from textrisk_tf.inference.scored_table import ScoredTable
from textrisk_tf.inference.scoring_counts import ScoringCounts
from textrisk_tf.models.training_range import select_checked_covariates
from textrisk_tf.monitoring.covariate_drift import CategoryDrift, QuantityDrift
from textrisk_tf.monitoring.prediction_drift import ClassDrift, RateDrift
from textrisk_tf.monitoring.significance import Check, EffectiveSampleSizes, check_share, flag_checks
from textrisk_tf.monitoring.text_drift import LengthDrift, VocabularyDrift
from textrisk_tf.schema.grouping import encode_sources, encode_text_sources
from textrisk_tf.serialization.column_profiles import compute_design_effect

_MIN_GROUPS = 2


class Drift:
    """Accumulates drift statistics in constant memory. Checks for which the card has no reference are omitted."""

    def __init__(self, model: FittedModel) -> None:
        self.schema = schema = model.schema_
        self.card = card = model.card_
        self.column_drifts: list[tuple[str, LengthDrift | QuantityDrift | CategoryDrift]] = [
            *((text, LengthDrift(model.model_, text)) for text in schema.texts),
            *(
                (name, QuantityDrift(quantity, card, name in schema.covariates))
                for name, quantity in schema.quantities.items()
            ),
            *((category.name, CategoryDrift(category, card)) for category in schema.categorical),
        ]
        self.vocabulary_drifts = [
            VocabularyDrift(model.model_, text) for text in schema.texts if model.model_.encoder_of(text)
        ]
        self.prediction_drift = ClassDrift(schema, card) if schema.label else RateDrift(schema, card)
        profile = card["profiles"][schema.columns[0]]
        self.training_source_count = profile["sources"]
        self.training_design_effect = profile["design_effect"]
        self.text_bounds = model.model_.predictor.text_bounds
        self.counts = ScoringCounts()
        self.effective_row_count = 0.0

    def add(self, scored: ScoredTable) -> "Drift":
        """Record a chunk, and return self."""
        is_scored = ~np.isnan(scored.rates[:, 0])
        self.counts += ScoringCounts.from_columns(
            scored.masked_columns, self.schema, is_scored, scored.is_out_of_distribution
        )
        self.effective_row_count += len(scored) / self._estimate_design_effect(scored)
        for name, column_drift in self.column_drifts:
            column_drift.add(scored.masked_columns[name])
        for vocabulary_drift in self.vocabulary_drifts:
            vocabulary_drift.add(scored.columns[vocabulary_drift.text], scored.groups)
        self.prediction_drift.add(scored.detrended_rates[is_scored])
        return self

    def _estimate_design_effect(self, scored: ScoredTable) -> float:
        if scored.groups is not None and scored.groups.max() + 1 >= _MIN_GROUPS:
            return compute_design_effect(encode_sources(scored.groups))
        training_effect = self.training_design_effect or 1.0
        if self.card["has_groups"] or not self.schema.texts or training_effect == 1:
            return training_effect
        # Without the cap, a text column that became constant would reduce the effective sample size to one row.
        return min(compute_design_effect(encode_text_sources(scored.columns[self.schema.texts[0]])), training_effect)

    def to_frame(self) -> pd.DataFrame:
        """Return each `measure` with its values in `training` and `now`, and whether it is `flagged`."""
        counts = self.counts
        design_effect = self.training_design_effect or counts.row_count / self.effective_row_count
        sizes = EffectiveSampleSizes(self.card["rows"] / design_effect, self.effective_row_count)
        checks: list[Check] = []
        for vocabulary_drift in self.vocabulary_drifts:
            checks += vocabulary_drift.iter_checks(sizes, self.training_source_count)
        for _, column_drift in self.column_drifts:
            checks += column_drift.iter_checks(counts, sizes)
        checks.append(self._check_out_of_distribution(sizes))
        unscored_share = counts.unscored_count / counts.row_count
        if counts.unscored_count:
            checks.append(check_share("share of rows that cannot be scored", 0.0, unscored_share, sizes))
        checks += self.prediction_drift.iter_checks(sizes.scale(1, 1 - unscored_share))
        return flag_checks(checks)

    def _check_out_of_distribution(self, sizes: EffectiveSampleSizes) -> Check:
        """Test the share against training's, plus the share of new rows that leave the training range by chance."""
        numeric, categorical = select_checked_covariates(self.schema)
        training_share = self.text_bounds.training_outlier_share if self.text_bounds else 0.0
        range_count = len(numeric) + (len(self.schema.targets) if self.text_bounds else 0)
        chance_share = 2 * range_count / (sizes.training + 1)
        chance_share += sum(CategoryDrift(column, self.card).expected_unseen_share for column in categorical)
        share = self.counts.out_of_distribution_count / self.counts.row_count
        check = check_share("share of rows out of distribution", min(training_share + chance_share, 1.0), share, sizes)
        return replace(check, training=training_share)

    def build_distribution_table(self) -> pd.DataFrame:
        """Return the shares in `training` and `now` of each `band` of each `variable` that has a stability index."""
        histograms = [column_drift.histogram for _, column_drift in self.column_drifts]
        histograms += self.prediction_drift.histograms
        records = [record for histogram in histograms if histogram for record in histogram.iter_records()]
        return pd.DataFrame(records, columns=["variable", "band", "training", "now"])
