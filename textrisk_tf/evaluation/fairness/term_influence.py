"""Selection of the terms whose deletion moves λ materially."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from textrisk_tf.explain.candidates import count_term_words, merge_redundant_terms
from textrisk_tf.explain.corpus import Corpus
from textrisk_tf.explain.predictors import compute_deletion_effects, get_effect_families

# A class's odds move far more than a price does, and those of an improbable class move with every word.
_MIN_CLASS_ODDS_RATIO = 1.5
_MIN_CLASS_PROBABILITY = 0.1


class InfluentialTerm(NamedTuple):
    """A term that moves the predictions of a target or class, with its `multiplier` as in `risk_predictors`."""

    target: str
    term_id: int
    multiplier: float


def iter_influential_terms(corpus: Corpus, term_ids: np.ndarray, min_change: float) -> Iterator[InfluentialTerm]:
    """Yield those of `term_ids` that move a target by `min_change` or more, the most influential first.

    Under the identity link, `min_change` is relative to the mean absolute prediction. A term that overlaps a stronger
    one is omitted.
    """
    if not len(term_ids):
        return
    scored = corpus.scored
    terms = corpus.terms
    families = get_effect_families(scored)
    all_effects = compute_deletion_effects(corpus, families, term_ids, deletions=None)
    word_counts = count_term_words(terms)
    for target, family, effects, rates in zip(
        scored.schema.targets, families, all_effects.T, scored.rates.T, strict=True
    ):
        if scored.schema.label:
            probabilities = np.array([rates[terms.get_row_indices(term_id)].mean() for term_id in term_ids])
            is_material = (effects >= np.log(_MIN_CLASS_ODDS_RATIO)) & (probabilities >= _MIN_CLASS_PROBABILITY)
        else:
            min_effect = min_change * np.abs(rates).mean() if family.is_additive else np.log1p(min_change)
            is_material = np.abs(effects) > min_effect
        if not is_material.any():
            continue
        material_ids = term_ids[is_material]
        material_effects = effects[is_material]
        for index in merge_redundant_terms(terms, word_counts, material_ids, material_effects):
            yield InfluentialTerm(target, material_ids[index], float(family.as_multiplier(material_effects[index])))
