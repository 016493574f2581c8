"""Simulated claim notes with effects that are not a sum over words, for `textrisk demo`."""

from typing import Any

import numpy as np
import pandas as pd

from textrisk_tf.data.simulation import simulate_claims
from textrisk_tf.randomness import create_generator

_WET_ROAD_SPEED_SLOPE = 0.04
_WET_ROAD_SAFE_SPEED = 40
_REFERENCE_ESTIMATE = 2500
_ESTIMATE_EXPONENT = 0.5
_WHIPLASH_MULTIPLIER = 2.5
_BASE_MULTIPLIER = 0.3
_ADVERBS = ["later", "finally", "promptly", "eventually"]


def simulate_demo_claims(row_count: int, seed: int = 0, **fixed_facts: Any) -> pd.DataFrame:
    """Return the claims of `simulate_claims`, with three more facts in each note and in its `true_rate`.

    - `is_wet`, an interaction: above a `speed` of 40, a wet road multiplies the rate by exp(0.04 × (`speed` − 40)).
    - `estimate`, a stated quantity: the rate is proportional to the square root of the repair estimate.
    - `has_whiplash`, subject to negation: confirmed whiplash multiplies the rate by 2.5.

    Args:
        row_count: The number of rows.
        seed: The random seed.
        **fixed_facts: By name, the value of a fact in every row. The rest of each note does not change.
    """
    claims = simulate_claims(row_count, seed)
    generator = create_generator("demo claims", seed)
    facts = pd.DataFrame(
        {
            "is_wet": generator.random(row_count) < 0.4,
            "estimate": np.exp(generator.uniform(np.log(500), np.log(12_000), row_count)).round(-1).astype(int),
            "has_whiplash": generator.random(row_count) < 0.4,
        }
    ).assign(**fixed_facts)
    claims["note"] = [
        _append_facts(note, row_facts, generator)
        for note, row_facts in zip(claims["note"], facts.itertuples(), strict=True)
    ]
    claims["true_rate"] *= (
        _BASE_MULTIPLIER
        * np.exp(_WET_ROAD_SPEED_SLOPE * (claims["speed"] - _WET_ROAD_SAFE_SPEED).clip(lower=0) * facts["is_wet"])
        * (facts["estimate"] / _REFERENCE_ESTIMATE) ** _ESTIMATE_EXPONENT
        * _WHIPLASH_MULTIPLIER ** facts["has_whiplash"].astype(int)
    )
    claims["claims"] = generator.poisson(claims["true_rate"])
    return claims


def _append_facts(note: str, facts: Any, generator: np.random.Generator) -> str:
    def format_finding(subject: str, is_confirmed: bool) -> str:
        adverb = generator.choice(_ADVERBS)
        negation = generator.choice([f"{adverb} ruled out", "not confirmed"])
        return f"{subject} was {f'{adverb} confirmed' if is_confirmed else negation}."

    sentences = [
        f"The road was {'wet' if facts.is_wet else 'dry'}.",
        f"Repair estimate ${facts.estimate:,}.",
        format_finding("Whiplash", facts.has_whiplash),
        # These have no effect, so a model must tell which subject each negation applies to.
        *(format_finding(subject, generator.random() < 0.5) for subject in ("Towing", "Subrogation")),
    ]
    return " ".join([note, *generator.permutation(sentences)])
