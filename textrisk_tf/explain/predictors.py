"""The terms that change λ, ranked by the effect that the outcomes support."""

import math
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy import special, stats

from textrisk_tf.errors import DataWarning, require_positive
from textrisk_tf.explain.candidates import count_term_words, merge_redundant_terms, select_candidates
from textrisk_tf.explain.corpus import Corpus, build_corpora
from textrisk_tf.explain.term_effects import OutcomeTest
from textrisk_tf.explain.word_scores import compute_term_scores
from textrisk_tf.families import Family, Response, get_family
from textrisk_tf.inference.fitted_model import FittedModel
from textrisk_tf.inference.scored_table import ScoredTable
from textrisk_tf.layers import BertEncoder
from textrisk_tf.randomness import create_generator

COLUMNS = [
    "target",
    "term",
    "documents",
    "score",
    "multiplier",
    "low",
    "high",
    "estimate",
    "q_value",
    "supported",
    "merged",
]
FALSE_DISCOVERY_RATE = 0.05
_ALPHA = 0.05
_DEFAULT_DELETIONS = 50
_DEFAULT_BERT_DELETIONS = 10
_TEXTS_PER_BATCH = 4000
_MIN_TERMS_PER_CLASS = 15


def risk_predictors(
    model: FittedModel,
    table: Any,
    y: Any = None,
    terms: int = 200,
    deletions: int | None = None,
    group: str | None = None,
    sample_weight: Any = None,
) -> pd.DataFrame:
    """Find the words and phrases that drive each target or class, the largest supported effect first.

    Args:
        model: A fitted estimator.
        table: Rows that the model was not fitted on, with its columns and its targets.
        y: The outcomes, if the table does not hold them.
        terms: How many candidates to test for each target. Classes share this number, but each gets at least 15.
        deletions: The number of texts in which a term is deleted; by default 50, or 10 for RiskBERT.
        group: A column of groups, whose rows are not independent; by default the one used in fitting.
        sample_weight: Each row's weight, in place of the model's weight column.

    Returns:
        A table of terms. `multiplier` is the model's: the geometric mean of the prediction with the term over that with
        the term deleted. `estimate` is the multiplier that the outcomes show, with a 95% interval from `low` to `high`.
        Both apply to the odds of a binomial target or a class, and are differences for a Gaussian target. A term is
        `supported` if its `q_value` is at most 0.05. `merged` lists overlapping terms that add nothing to it, and
        `score` is that of `word_scores`.
    """
    return find_predictors(build_corpora(ScoredTable(model, table, y, sample_weight, group)), terms, deletions)


def find_predictors(corpora: list[Corpus], candidate_count: int = 200, deletions: int | None = None) -> pd.DataFrame:
    """Return the table of `risk_predictors`. A text that the model does not use for a target yields no rows for it."""
    require_positive(terms=candidate_count, deletions=deletions)
    scored = corpora[0].scored
    used_corpora = [
        corpus for corpus in corpora if any(map(corpus.is_used_for, scored.schema.targets)) and corpus.terms.names
    ]
    if used_corpora and scored.is_in_sample:
        warnings.warn(
            "The model was fitted on these rows, so the intervals are widened. Held-out rows are better.",
            DataWarning,
            3,
        )
    table = pd.DataFrame(
        [record for corpus in used_corpora for record in _iter_term_records(corpus, candidate_count, deletions)]
    )
    if table.empty:
        return pd.DataFrame(columns=COLUMNS).astype({"supported": bool})
    table["q_value"] = pd.concat(_compute_q_values(target_table) for _, target_table in table.groupby("target_index"))
    table["supported"] = table["q_value"] <= FALSE_DISCOVERY_RATE
    table["min_effect_size"] *= table["supported"]
    table = table.sort_values(
        ["target_index", "min_effect_size", "q_value", "strength"], ascending=[True, False, True, False]
    )
    return table[COLUMNS].reset_index(drop=True)


def _compute_q_values(table: pd.DataFrame) -> pd.Series:
    """Apply the Benjamini-Hochberg procedure, with each term weighted by its strength in the model."""
    weights = table["strength"] + 1e-300
    weighted_p_values = np.minimum(table["p_value"] * (weights.mean() / weights), 1.0)
    return np.maximum(table["p_value"], stats.false_discovery_control(weighted_p_values))


def _iter_term_records(corpus: Corpus, candidate_count: int, deletions: int | None) -> Iterator[dict[str, Any]]:
    """Yield a record for each target and tested term of `corpus`."""
    scored = corpus.scored
    terms = corpus.terms
    word_counts = count_term_words(terms)
    families, responses, text_eta = _prepare_targets(scored)
    has_classes = bool(scored.schema.label)
    if has_classes:
        candidate_count = max(candidate_count // len(families), min(candidate_count, _MIN_TERMS_PER_CLASS))
    # A rare class's log odds fall with every word of the other classes, while its probability tracks only its words.
    signals = special.expit(text_eta) if has_classes else text_eta
    target_candidates = [
        select_candidates(terms, word_counts, signal, candidate_count, only_positive=has_classes)
        for signal in signals.T
    ]
    all_term_ids = np.unique(np.concatenate(target_candidates))
    if not len(all_term_ids):
        return
    all_effects = compute_deletion_effects(corpus, families, all_term_ids, deletions)
    scores = compute_term_scores(corpus)
    # In-sample, the candidates depend on the tested outcomes, so the Bonferroni correction covers every term.
    test_count = len(terms.names) if scored.is_in_sample else 1
    for target_index, target in enumerate(scored.schema.targets):
        if not corpus.is_used_for(target):
            continue
        family = families[target_index]
        term_ids = target_candidates[target_index]
        if has_classes:
            term_ids = term_ids[all_effects[np.searchsorted(all_term_ids, term_ids), target_index] > 0]
        if not len(term_ids):
            continue
        effects = all_effects[np.searchsorted(all_term_ids, term_ids), target_index]
        eta = compute_finite_eta(family, scored.rates[:, target_index]) - scored.outcomes.offset
        test = OutcomeTest(
            family, responses[target_index], eta, text_eta[:, target_index], corpus.source_ids, scored.is_in_sample
        )
        for index, merged_indices in merge_redundant_terms(terms, word_counts, term_ids, effects).items():
            term_id = term_ids[index]
            effect = effects[index]
            row_indices = terms.get_row_indices(term_id)
            result = test.estimate_effect(row_indices, effect, _ALPHA / test_count)
            multiplier, estimate, low, high = family.as_multiplier(np.array([effect, *result[:3]]))
            has_same_sign = effect and result.estimate * effect > 0
            yield {
                "target_index": target_index,
                "target": target,
                "term": corpus.format_label(terms.names[term_id]),
                "documents": len(row_indices),
                "score": scores[term_id, target_index],
                "multiplier": multiplier,
                "low": low,
                "high": high,
                "estimate": estimate,
                "merged": ", ".join(
                    corpus.format_label(terms.names[merged_id]) for merged_id in term_ids[merged_indices]
                ),
                "p_value": min(result.p_value * test_count, 1.0) if has_same_sign else 1.0,
                "strength": abs(effect) * np.sqrt(len(row_indices)),
                "min_effect_size": np.abs([effect, result.low, result.high]).min(),
            }


def get_effect_families(scored: ScoredTable) -> list[Family]:
    """Return the family on whose link scale each target's effects are measured. A class is binomial, one-vs-rest."""
    return [get_family("binomial")] * len(scored.schema.targets) if scored.schema.label else scored.families


def _prepare_targets(scored: ScoredTable) -> tuple[list[Family], list[Response], np.ndarray]:
    """Return each target's family and response, and the text's η."""
    families = get_effect_families(scored)
    if scored.schema.label:
        text_means = np.exp(scored.text_eta.T)
    else:
        text_means = np.array(
            [family.link.inverse(eta) for family, eta in zip(families, scored.text_eta.T, strict=True)]
        )
    text_eta = np.column_stack(
        [compute_finite_eta(family, mean) for family, mean in zip(families, text_means, strict=True)]
    )
    # With a large-loss load, the term effects were fitted on capped amounts, so they are tested on capped amounts.
    target_cards = scored.model.card_["targets"]
    caps = [target_cards[target].get("large_losses", {}).get("cap", np.inf) for target in scored.schema.targets]
    outcomes = scored.outcomes
    if not outcomes.bounds:
        outcomes = outcomes._replace(y=np.minimum(outcomes.y, caps))
    return families, outcomes.to_responses(families), text_eta


def compute_deletion_effects(
    corpus: Corpus, families: list[Family], term_ids: np.ndarray, deletions: int | None
) -> np.ndarray:
    """Return the `[terms, targets]` mean of η with each term minus η with the term deleted."""
    scored = corpus.scored
    terms = corpus.terms
    generator = create_generator("terms")
    if not deletions:
        components = scored.model.model_.predictor.get_active_components()
        has_bert = any(isinstance(component.get_encoder(corpus.text), BertEncoder) for component, _ in components)
        deletions = _DEFAULT_BERT_DELETIONS if has_bert else _DEFAULT_DELETIONS
    batch_count = min(math.ceil(len(term_ids) * deletions / _TEXTS_PER_BATCH), len(term_ids))
    mean_effects = []
    for batch_term_ids in np.array_split(term_ids, batch_count):
        samples = [generator.permutation(terms.get_row_indices(term_id))[:deletions] for term_id in batch_term_ids]
        texts = [
            terms.delete_term(term_id, row_index)
            for term_id, sample in zip(batch_term_ids, samples, strict=True)
            for row_index in sample
        ]
        row_indices = np.concatenate(samples)
        sample_sizes = np.array(list(map(len, samples)))
        deleted_rates = scored.predict_rates(row_indices, {corpus.text: texts})
        effects = [
            compute_finite_eta(family, with_term) - compute_finite_eta(family, without_term)
            for family, with_term, without_term in zip(
                families, scored.rates[row_indices].T, deleted_rates.T, strict=True
            )
        ]
        mean_effects.append(np.add.reduceat(effects, np.cumsum(sample_sizes) - sample_sizes, axis=1) / sample_sizes)
    return np.hstack(mean_effects).T


def compute_finite_eta(family: Family, mean: np.ndarray) -> np.ndarray:
    """Apply the link function, after clipping the probabilities that float32 has rounded to 1."""
    return family.link.link(np.minimum(mean, 1 - np.finfo("float32").epsneg) if family.is_bounded else mean)
