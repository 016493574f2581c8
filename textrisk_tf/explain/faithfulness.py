"""A deletion test of whether attention identifies the words that determine a prediction."""

from typing import Any

import numpy as np
import pandas as pd

from textrisk_tf.errors import InputError
from textrisk_tf.explain.corpus import Corpus, build_corpora
from textrisk_tf.explain.word_attention import has_attention
from textrisk_tf.inference.fitted_model import FittedModel
from textrisk_tf.inference.scored_table import ScoredTable
from textrisk_tf.randomness import create_generator

_SAMPLE_SIZE = 1000
_COLUMNS = ["target", "attended_move", "random_move", "ratio", "deviance", "attended_deviance", "random_deviance"]


def faithfulness(
    model: FittedModel, table: Any, y: Any = None, share: float = 0.05, sample_weight: Any = None
) -> pd.DataFrame:
    """Test whether attention falls on the words that matter, in up to 1,000 rows.

    Each text is scored again without its most attended words, and without as many words at random.

    Args:
        model: A fitted estimator.
        table: The rows, with the model's columns.
        y: The outcomes, if the table does not hold them.
        share: The share of each text's words to delete.
        sample_weight: Each row's weight, in place of the model's weight column.

    Returns:
        A row for each target, with the mean absolute move of η under each deletion, the `ratio` of the two, and the
        deviance before and after. A ratio well above 1 means that attention is faithful.
    """
    return compute_faithfulness(build_corpora(ScoredTable(model, table, y, sample_weight)), share)


def compute_faithfulness(corpora: list[Corpus], share: float = 0.05) -> pd.DataFrame:
    """Return the table of `faithfulness`, deleting `share` of each text's words."""
    scored = corpora[0].scored
    if not has_attention(scored):
        raise InputError("A GLM has no attention to check. Its coefficients are its explanation.")
    if not 0 < share < 1:
        raise InputError(f"share must lie between 0 and 1, not {share}.")
    generator = create_generator("faithfulness")
    row_indices = generator.permutation(len(scored))[:_SAMPLE_SIZE]

    def compute_eta_after_deletion(word_priorities: list[np.ndarray]) -> np.ndarray:
        texts: dict[str, Any] = {corpus.text: [] for corpus in corpora}
        for corpus, priorities in zip(corpora, word_priorities, strict=True):
            for row_index in row_indices:
                start, stop = corpus.words.row_splits[row_index : row_index + 2]
                deletion_count = int(np.ceil(share * (stop - start)))
                word_indices = start + np.argsort(-priorities[start:stop])[:deletion_count]
                texts[corpus.text].append(corpus.words.delete_words(row_index, word_indices))
        return scored.compute_eta(scored.predict_rates(row_indices, texts))

    etas = [
        scored.compute_eta(scored.rates[row_indices]),
        compute_eta_after_deletion([corpus.attention.mass for corpus in corpora]),
        compute_eta_after_deletion([generator.random(len(corpus.words.ids)) for corpus in corpora]),
    ]
    split_etas = [scored.schema.split_by_outcome(eta) for eta in etas]
    responses = scored.outcomes.to_responses(scored.families)
    offset = scored.outcomes.offset[row_indices]
    records = []
    for outcome_index, (target, response) in enumerate(zip(scored.schema.outcomes, responses, strict=True)):
        family = scored.families[outcome_index]
        original_eta, attended_eta, random_eta = (split_eta[outcome_index] for split_eta in split_etas)
        # Classes are weighted by probability, since otherwise the least likely ones would dominate the change in η.
        class_weights = np.exp(original_eta) if family.has_classes else None
        attended_change = np.average(np.abs(attended_eta - original_eta), weights=class_weights)
        random_change = np.average(np.abs(random_eta - original_eta), weights=class_weights)
        ratio = attended_change / random_change if random_change else np.nan
        deviances = [
            family.mean_deviance(response.take(row_indices), (eta.T - offset).T)
            for eta in (original_eta, attended_eta, random_eta)
        ]
        records.append((target, attended_change, random_change, ratio, *deviances))
    return pd.DataFrame(records, columns=_COLUMNS)
