"""Checks of an evaluation table for drift from the training data and for leakage."""

from typing import Any

import numpy as np
import pandas as pd

from textrisk_tf.dataset.row_hashes import unpack_hashes
from textrisk_tf.evaluation.stated_outcomes import LeakageCheck, check_stated_outcomes, extract_numbers
from textrisk_tf.inference.fitted_model import FittedModel
from textrisk_tf.inference.scored_table import ScoredTable
from textrisk_tf.models.metadata import require_estimator_card
from textrisk_tf.monitoring.drift import Drift
from textrisk_tf.monitoring.significance import EffectiveSampleSizes, compute_share_p_value
from textrisk_tf.randomness import create_generator
from textrisk_tf.schema.grouping import hash_texts
from textrisk_tf.schema.string_conversion import is_blank
from textrisk_tf.serialization.column_profiles import is_short
from textrisk_tf.text.encoder_inputs import clean_texts

_SAMPLE_SIZE = 20_000
_MIN_EXCESS_SHARE = 0.01
# The tolerated increase in recurring short texts, as a fraction of those that did not recur in training.
_SHORT_TEXT_TOLERANCE = 0.05
_SIGNIFICANCE_LEVEL = 0.001


def drift(model: FittedModel, table: Any) -> pd.DataFrame:
    """Compare new rows with the model's training data. No outcomes are needed.

    Args:
        model: A fitted estimator.
        table: The rows, with the model's columns.

    Returns:
        A table with each `measure`, its value in `training` and `now`, and whether it is `flagged` for a closer look.
    """
    scored = ScoredTable(model, table)
    require_estimator_card(scored.model.card_, "Drift")
    return check_drift(scored)


def check_drift(scored: ScoredTable) -> pd.DataFrame:
    """Return the table of `drift` for a `ScoredTable`. It has no rows without a training record."""
    if not scored.has_training_record:
        return pd.DataFrame(columns=["measure", "training", "now", "flagged"]).astype({"flagged": bool})
    return Drift(scored.model).add(scored).to_frame()


def leakage(model: FittedModel, table: Any, y: Any = None) -> pd.DataFrame:
    """Look for rows and texts that training also had, and for texts that state their own outcome.

    Args:
        model: A fitted estimator.
        table: The rows, with the model's columns.
        y: The outcomes, if the table does not hold them.

    Returns:
        A table with each `check`, the `share` of rows that it finds, the share expected `by_chance`, whether it is
        `flagged`, and the list of those `rows`, numbered from 1.
    """
    return check_leakage(ScoredTable(model, table, y))


def check_leakage(scored: ScoredTable) -> pd.DataFrame:
    """Return the table of `leakage` for a `ScoredTable`. Only a training record reveals shared rows and texts."""
    checks = {}
    if scored.has_training_record:
        chance_share = scored.model.card_["repeated_rows"]
        checks["rows equal to a fitted row"] = LeakageCheck(
            scored.fitted_share, chance_share, scored.is_in_sample, np.flatnonzero(scored.is_fitted_row)
        )
    for text in scored.schema.texts:
        suffix = f" in {text}" if len(scored.schema.texts) > 1 else ""
        if scored.has_training_record:
            checks[f"texts{suffix} shared with training"] = _check_shared_texts(scored, text)
        if scored.schema.label:
            # A text that names its class is legitimate input for a classifier.
            continue
        row_indices = create_generator("checks").permutation(len(scored))[:_SAMPLE_SIZE]
        # A number that the model never reads cannot leak the outcome.
        documents = clean_texts(scored.model.model_.predictor.tokenizer, scored.columns[text][row_indices])
        numbers = [extract_numbers(document) for document in documents]
        for target, y in zip(scored.schema.targets, scored.outcomes.y[row_indices].T, strict=True):
            check = check_stated_outcomes(numbers, y)
            table_indices = np.sort(row_indices[check.row_indices])
            checks[f"texts{suffix} that write out {target}"] = check._replace(row_indices=table_indices)
    first_row_number = scored.options.row_offset + 1
    records = [
        (name, check.share, check.by_chance, check.flagged, (check.row_indices + first_row_number).tolist())
        for name, check in checks.items()
    ]
    return pd.DataFrame(records, columns=["check", "share", "by_chance", "flagged", "rows"]).astype({"flagged": bool})


def _check_shared_texts(scored: ScoredTable, text: str) -> LeakageCheck:
    """Find the texts that training also had, and test whether they are more than chance explains.

    Short texts such as "hail damage" recur naturally, so long and short texts are tested separately. If only one
    kind is flagged, only its rows are listed.
    """
    card = scored.model.card_
    texts = scored.columns[text]
    is_shared = np.isin(hash_texts(texts), unpack_hashes(card["texts"][text]["hashes"]))
    short_mask = is_short(texts)
    not_blank = ~is_blank(texts)
    strata = zip(
        (not_blank & ~short_mask, short_mask),
        card["profiles"][text]["recurring"],
        (0, _SHORT_TEXT_TOLERANCE),
        strict=True,
    )
    by_chance = 0.0
    flagged_mask = np.zeros(len(texts), bool)
    for stratum_mask, expected_share, tolerance in strata:
        if not stratum_mask.any():
            continue
        fraction = stratum_mask.mean()
        share = is_shared[stratum_mask].mean()
        sizes = EffectiveSampleSizes(card["rows"], len(scored)).scale(fraction, fraction)
        excess = share - expected_share - tolerance * (1 - expected_share) * (expected_share > 0)
        if excess * fraction > _MIN_EXCESS_SHARE:
            flagged_mask[stratum_mask] = compute_share_p_value(expected_share, share, sizes) < _SIGNIFICANCE_LEVEL
        by_chance += expected_share * fraction
    is_flagged = bool(flagged_mask.any())
    row_indices = np.flatnonzero(is_shared & (flagged_mask if is_flagged else not_blank))
    return LeakageCheck(float((is_shared & not_blank).mean()), by_chance, is_flagged, row_indices)
