"""Selection of the terms to test. It uses no outcomes, so the subsequent tests remain valid."""

import numpy as np

from textrisk_tf.explain.word_index import TermIndex

# A run of characters is a fragment of a word if one longer run has this share of its occurrences.
_FRAGMENT_SHARE = 0.8
# A longer phrase represents its group only if it is stronger by this factor for each additional word.
_LENGTH_PENALTY = 1.25
# A phrase is not merged into a term that it overlaps if its effect is this many times as large, or of opposite sign.
_DISTINCT_EFFECT_RATIO = 1.5
_MIN_OVERLAP = 0.5


def count_term_words(terms: TermIndex) -> np.ndarray:
    """Return each term's word count. In an unspaced script, a whole run has 1, and a fragment or character has 0."""
    ids_by_name = {name: term_id for term_id, name in enumerate(terms.names)}
    occurrence_counts = np.diff(terms.starts.indptr)
    is_fragment = terms.lengths == 1
    for term_id in np.flatnonzero(terms.is_unspaced & ~is_fragment):
        name = terms.names[term_id]
        for substring in (name.partition(" ")[2], name.rpartition(" ")[0]):
            substring_id = ids_by_name.get(substring)
            if (
                substring_id is not None
                and occurrence_counts[term_id] >= _FRAGMENT_SHARE * occurrence_counts[substring_id]
            ):
                is_fragment[substring_id] = True
    return np.where(terms.is_unspaced, ~is_fragment, terms.lengths)


def select_candidates(
    terms: TermIndex, word_counts: np.ndarray, signal: np.ndarray, candidate_count: int, only_positive: bool
) -> np.ndarray:
    """Return the ids of the words and phrases most correlated with `signal`, and of the words in those phrases."""
    document_counts = np.diff(terms.presence.indptr)
    scales = np.sqrt(document_counts * (1 - document_counts / len(signal)) + 1)
    strengths = (signal - signal.mean()) @ terms.presence / scales
    ranked_ids = np.argsort(-strengths if only_positive else -np.abs(strengths), kind="stable")
    phrase_ids = ranked_ids[word_counts[ranked_ids] > 1][: candidate_count // 3]
    word_ids = ranked_ids[word_counts[ranked_ids] == 1]
    phrase_words = {word for phrase_id in phrase_ids for word in terms.names[phrase_id].split(" ")}
    phrase_word_ids = [term_id for term_id in word_ids if terms.names[term_id] in phrase_words]
    return np.unique(np.r_[word_ids[: candidate_count - len(phrase_ids)], phrase_ids, phrase_word_ids].astype(int))


def merge_redundant_terms(
    terms: TermIndex, word_counts: np.ndarray, term_ids: np.ndarray, effects: np.ndarray
) -> dict[int, list[int]]:
    """Map each representative term to the overlapping terms with a similar effect, all as indices into `term_ids`.

    For example, "the ambulance" is merged into "ambulance", while "no damage" is not merged into "damage".
    """
    overlaps = terms.compute_overlaps(term_ids)
    document_counts = np.diff(terms.presence.indptr)[term_ids]
    strengths = np.abs(effects) * np.sqrt(document_counts) / _LENGTH_PENALTY ** word_counts[term_ids]
    indices_by_name = {terms.names[term_id]: index for index, term_id in enumerate(term_ids)}
    for index in np.flatnonzero(word_counts[term_ids] > 1):
        word_indices = [indices_by_name.get(word, -1) for word in terms.names[term_ids[index]].split(" ")]
        # If the words mostly occur within the phrase, the phrase represents them.
        if -1 not in word_indices and (overlaps[word_indices, index] > _MIN_OVERLAP).all():
            strengths[index] = np.nextafter(strengths[[index, *word_indices]].max(), np.inf)
    groups: dict[int, list[int]] = {}
    for index in np.argsort(-strengths, kind="stable").tolist():
        for representative, members in groups.items():
            is_opposite = effects[index] * effects[representative] < 0
            is_larger = abs(effects[index]) > _DISTINCT_EFFECT_RATIO * abs(effects[representative])
            if overlaps[index, representative] > _MIN_OVERLAP and not (is_opposite or is_larger):
                members.append(index)
                break
        else:
            groups[index] = []
    return groups
