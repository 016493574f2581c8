"""Migrations of stored configs and cards to the current format. They run at load, through `migration_hook`.

They test for keys rather than for the format version, because a release that saves an old model again writes its
current version number.
"""

import copy
import json
import re
from typing import Any

import numpy as np

from textrisk_tf.dataset.row_hashes import unpack_hashes
from textrisk_tf.distributions.predictive import PredictiveDistribution
from textrisk_tf.layers import HANEncoder, Segmenter, TfidfEncoder, WordEmbedding
from textrisk_tf.migration_hook import Config, register_migration
from textrisk_tf.models.metadata import OPTIONAL_ROLES, ScoringMetadata, is_estimator_card
from textrisk_tf.models.risk_model import RiskModel, serialize_card
from textrisk_tf.schema.model_schema import Schema
from textrisk_tf.serialization.legacy import merged_han_encoder
from textrisk_tf.serialization.legacy.affix_embedding import AffixEmbedding, has_affixes
from textrisk_tf.serialization.legacy.corrected_predictive import CorrectedPredictive
from textrisk_tf.serialization.legacy.merged_model import LEVEL_REWRITE, MERGED_COMPONENT_NAME, MergedModel

_MIN_MAXIMUM_TO_DECILE_RATIO = 10
_EPSILON = 1e-30
# A config without this key is from before scripts without spaces were split into characters.
_OLD_TOKENIZER_DEFAULTS = {"characters": False}


@register_migration(RiskModel)
def _migrate_model_config(config: Config) -> tuple[Any, Config]:
    """Formats 1 to 4 store one card. Formats 1 to 3 store an encoder instead of components."""
    if "card" in config:
        config = dict(config)
        schema = Schema.from_dict(json.loads(config["schema"]))
        card = migrate_card(json.loads(config.pop("card")), schema)
        config |= serialize_card(card, schema)
    return (MergedModel if "encoder" in config else RiskModel), config


@register_migration(HANEncoder)
def _migrate_han_encoder_config(config: Config) -> tuple[Any, Config]:
    return (merged_han_encoder.HANEncoder if "bag_units" in config["settings"] else HANEncoder), config


@register_migration(WordEmbedding)
def _migrate_word_embedding_config(config: Config) -> tuple[Any, Config]:
    return (AffixEmbedding if has_affixes(config["vocabulary"]) else WordEmbedding), config


@register_migration(Segmenter)
def _migrate_segmenter_config(config: Config) -> tuple[Any, Config]:
    return Segmenter, _OLD_TOKENIZER_DEFAULTS | config


@register_migration(TfidfEncoder)
def _migrate_tfidf_encoder_config(config: Config) -> tuple[Any, Config]:
    return TfidfEncoder, _OLD_TOKENIZER_DEFAULTS | config


@register_migration(PredictiveDistribution)
def _migrate_predictive_fields(fields: Config) -> tuple[Any, Config]:
    return (CorrectedPredictive if "reached" in fields else PredictiveDistribution), fields


@register_migration(ScoringMetadata)
def _migrate_export_metadata(metadata: Config) -> tuple[Any, Config]:
    """An export of format 3 or earlier has no class labels, and only the weight among its settings."""
    settings = dict.fromkeys(OPTIONAL_ROLES) | metadata["settings"]
    return ScoringMetadata, {"classes": {"labels": []}} | metadata | {"settings": settings}


def migrate_card(stored_card: dict[str, Any], schema: Schema) -> dict[str, Any]:
    """Return a copy of a card of formats 1 to 4 that has every required key of `Card`."""
    if not is_estimator_card(stored_card):
        return stored_card
    card = copy.deepcopy(stored_card)
    if "components" not in card:
        _migrate_to_format_4(card, schema)
    if any(entry["component"] == MERGED_COMPONENT_NAME for entry in card["components"]):
        card["row_hash_level_rewrite"] = list(LEVEL_REWRITE)
        _apply_balance_shifts(card)
    card.setdefault("row_hash_level_rewrite", None)
    card.setdefault("feature_names", list(schema.columns))
    card.setdefault("trend_half_widths", {column: {} for column in card.get("trends", {})})
    card.setdefault("inferred_trends", [])
    _fill_profiles(card, schema)
    if not schema.label:
        _fill_max_predictions(card)
    return card


def _migrate_to_format_4(card: dict[str, Any], schema: Schema) -> None:
    for fit in card.get("glm", {}).values():
        fit["notes"] = ["aliased" if estimate is None else "" for estimate in fit["estimates"]]
    # These formats have at most one text column.
    card["texts"] = {
        text: {"profile": card.pop("text_profile"), "hashes": card.pop("text_hashes"), "unused_for": []}
        for text in schema.texts
    }
    component = {"component": MERGED_COMPONENT_NAME, "weight": 1.0, "deviance": np.nan, "deviance_without": np.nan}
    card["components"] = [{"target": target} | component for target in schema.targets]
    card["trends"] = {}
    card["has_groups"] = bool(card["settings"]["group"])


def _apply_balance_shifts(card: dict[str, Any]) -> None:
    """Add the balance shift to each GLM intercept, since a merged model has no linear layer to read it from."""
    for target, fit in card.get("glm", {}).items():
        fit["estimates"][0] += card["targets"][target]["balance_shift"] or 0.0


def _fill_profiles(card: dict[str, Any], schema: Schema) -> None:
    """Derive the missing entries of each column's profile from the rest of the card."""
    profiles = card.setdefault("profiles", {})
    for name in schema.columns:
        defaults = {"sources": card["rows"], "design_effect": None}
        if name in schema.quantities:
            defaults |= {"edges": [], "shares": [], "missing": _parse_missing_share(card, name)}
        elif name in schema.texts:
            defaults |= {"edges": [], "shares": []} | _derive_text_entries(card, name)
        profiles[name] = defaults | profiles.get(name, {})


def _parse_missing_share(card: dict[str, Any], name: str) -> float:
    """An old card has the count of missing values only in its description of the column."""
    match = re.search(r"([\d,]+) missing", card["columns"].get(name, ""))
    return int(match[1].replace(",", "")) / card["rows"] if match else 0.0


def _derive_text_entries(card: dict[str, Any], name: str) -> dict[str, Any]:
    text = card["texts"][name]
    # Only the number of distinct texts is stored. At most twice the number of repeats have a copy.
    repeated_share = 1 - len(unpack_hashes(text["hashes"])) / card["rows"]
    return {
        "missing": text["profile"]["empty_texts"],
        "median_words": text["profile"]["median_words"],
        "recurring": [0.0, min(2 * repeated_share, 1.0)],
    }


def _fill_max_predictions(card: dict[str, Any]) -> None:
    for target in card["targets"].values():
        if "max_prediction" not in target:
            target["max_prediction"] = _estimate_max_rate(target["rate_edges"])
            target["max_prediction_per_exposure"] = True
        target.setdefault("max_prediction_per_exposure", False)


def _estimate_max_rate(rate_deciles: list[float]) -> float:
    """Extrapolate from the median through the top decile: for log-normal rates, to 3.8 standard deviations."""
    magnitudes = np.abs(rate_deciles)
    decile_to_median_ratio = magnitudes.max() / (np.median(magnitudes) + _EPSILON)
    return float(magnitudes.max() * max(decile_to_median_ratio**2, _MIN_MAXIMUM_TO_DECILE_RATIO))
