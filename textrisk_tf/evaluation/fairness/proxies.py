"""The terms that both mark a protected group and move λ."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from textrisk_tf.evaluation.fairness.groups import get_min_group_size
from textrisk_tf.evaluation.fairness.term_influence import iter_influential_terms
from textrisk_tf.explain.candidates import count_term_words, select_candidates
from textrisk_tf.explain.corpus import Corpus
from textrisk_tf.explain.word_index import format_term
from textrisk_tf.metrics.binning import MISSING, OTHERS
from textrisk_tf.text.vocabulary import build_count_matrix

PROXY_COLUMNS = "target text term documents multiplier attribute group group_share other_share".split()
_MIN_CHANGE = 0.05
_MIN_PREVALENCE_RATIO = 2
_SIGNIFICANCE_LEVEL = 0.01
_CANDIDATE_COUNT = 90
_MIN_CANDIDATES_PER_TARGET = 15


def iter_proxy_records(
    corpus: Corpus, protected_groups: dict[str, pd.Categorical], text_effects: np.ndarray
) -> Iterator[dict[str, Any]]:
    """Yield a record of `PROXY_COLUMNS` for each target, proxy term and protected column that the term marks.

    `text_effects` is `[rows, targets]`: the change that each row's texts make to its prediction.
    """
    terms = corpus.terms
    markers = [
        marker for attribute, groups in protected_groups.items() for marker in _find_markers(corpus, attribute, groups)
    ]
    if not markers:
        return
    marker_table = pd.concat(markers).sort_values("p_value", kind="stable").drop_duplicates(["term_id", "attribute"])
    # A word count of zero keeps a term from being selected.
    word_counts = count_term_words(terms) * np.isin(np.arange(len(terms.names)), marker_table["term_id"])
    candidate_count = max(_CANDIDATE_COUNT // text_effects.shape[1], _MIN_CANDIDATES_PER_TARGET)
    candidates = [
        select_candidates(terms, word_counts, signal, candidate_count, only_positive=bool(corpus.scored.schema.label))
        for signal in text_effects.T
    ]
    for target, term_id, multiplier in iter_influential_terms(corpus, np.unique(np.hstack(candidates)), _MIN_CHANGE):
        for marker in marker_table[marker_table["term_id"] == term_id].to_dict("records"):
            yield marker | {
                "target": target,
                "text": corpus.text,
                "term": format_term(terms.names[term_id]),
                "documents": len(terms.get_row_indices(term_id)),
                "multiplier": multiplier,
            }


def _find_markers(corpus: Corpus, attribute: str, groups: pd.Categorical) -> Iterator[pd.DataFrame]:
    """Yield for each group the terms that are clearly more prevalent in it than in the other groups, if there are any.

    The test is Fisher's, with Bonferroni's correction. A source counts once in a group, however many rows it has.
    """
    row_indices = np.flatnonzero(groups.notna() & (np.asarray(groups) != MISSING))
    if not len(row_indices):
        return
    pairs = np.column_stack([groups.codes, corpus.source_ids])[row_indices]
    units, unit_ids = np.unique(pairs, axis=0, return_inverse=True)
    membership = build_count_matrix(unit_ids.ravel(), row_indices, (len(units), len(groups)))
    presence = (membership @ corpus.terms.presence).sign().tocsr()
    term_counts = presence.sum(axis=0)
    max_p_value = _SIGNIFICANCE_LEVEL / (len(term_counts) * len(groups.categories))
    for code, group in enumerate(groups.categories):
        unit_indices = np.flatnonzero(units[:, 0] == code)
        if group == OTHERS or not 0 < len(unit_indices) < len(units):
            continue
        group_counts = presence[unit_indices].sum(axis=0)
        group_shares = group_counts / len(unit_indices)
        other_shares = (term_counts - group_counts) / (len(units) - len(unit_indices))
        is_prevalent = group_shares >= _MIN_PREVALENCE_RATIO * other_shares
        term_ids = np.flatnonzero(is_prevalent & (group_counts >= get_min_group_size(corpus.scored)))
        table = pd.DataFrame({"term_id": term_ids, "attribute": attribute, "group": group}).assign(
            group_share=group_shares[term_ids],
            other_share=other_shares[term_ids],
            p_value=stats.hypergeom.sf(
                group_counts[term_ids] - 1, len(units), term_counts[term_ids], len(unit_indices)
            ),
        )
        if (is_significant := table["p_value"] < max_p_value).any():
            yield table[is_significant]
