"""The influential terms that look like a name, an age, a sex or a nationality. No protected column is needed."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from textrisk_tf.evaluation.fairness import attribute_words
from textrisk_tf.evaluation.fairness.term_influence import iter_influential_terms
from textrisk_tf.explain.corpus import Corpus
from textrisk_tf.explain.word_index import WordIndex, format_term
from textrisk_tf.ops.strings import NEGATION_PREFIX
from textrisk_tf.schema.date_parser import MONTH_NUMBERS
from textrisk_tf.schema.name_detection import load_names, select_dictionary
from textrisk_tf.text.pipeline.word_lists import FUNCTION_WORDS

SENSITIVE_COLUMNS = ["target", "text", "term", "documents", "multiplier", "kind"]
_MIN_CHANGE = 0.1
_MAX_CANDIDATES = 60
_MAX_INSPECTED_OCCURRENCES = 200
_LANGUAGE_SAMPLE_SIZE = 100
_CONTEXT_WORDS = 3
_MIN_NAME_LENGTH = 4
# As a share of the dictionary's occurrences. "John" is below it, and "mark" and "floor" are above.
_MAX_NAME_FREQUENCY = 5e-6
# An ordinary word has inflections that are at least this frequent, relative to the word itself.
_MIN_INFLECTION_RATIO = 0.1
_FUNCTION_WORDS = frozenset(" ".join(FUNCTION_WORDS.values()).split()) | {"and", "but", "who"}


def iter_sensitive_records(corpus: Corpus) -> Iterator[dict[str, Any]]:
    """Yield a record of `SENSITIVE_COLUMNS` for each target and influential term that looks like an attribute."""
    terms = corpus.terms
    kinds = {term_id: kind for term_id in range(len(terms.names)) if (kind := _classify_term(corpus, term_id))}
    kinds |= {term_id: "name" for term_id in _find_names(corpus) if term_id not in kinds}
    document_counts = np.diff(terms.presence.indptr)
    term_ids = np.array(sorted(kinds, key=lambda term_id: -document_counts[term_id])[:_MAX_CANDIDATES], int)
    for target, term_id, multiplier in iter_influential_terms(corpus, term_ids, _MIN_CHANGE):
        yield {
            "target": target,
            "text": corpus.text,
            "term": format_term(terms.names[term_id]),
            "documents": document_counts[term_id],
            "multiplier": multiplier,
            "kind": kinds[term_id],
        }


def _classify_term(corpus: Corpus, term_id: int) -> str | None:
    """Return "sex", "age", "nationality" or None."""
    term = corpus.terms.names[term_id].replace(NEGATION_PREFIX, "")
    if term in attribute_words.SEX_WORDS:
        return "sex"
    if term in attribute_words.AGE_ADJECTIVES:
        return "age" if _describes_person(corpus, term_id) else None
    if term in attribute_words.AGE_WORDS or re.fullmatch(attribute_words.AGE_PATTERN, term):
        return "age"
    if term in attribute_words.load_origin_words() and _describes_person(corpus, term_id):
        return "nationality"
    return None


def _get_occurrences(corpus: Corpus, term_id: int) -> np.ndarray:
    """Return the index of the first word of each of the term's first occurrences."""
    return corpus.terms.starts[[term_id]].indices[:_MAX_INSPECTED_OCCURRENCES]


def _describes_person(corpus: Corpus, term_id: int) -> bool:
    """Return whether a term mostly describes a person, unlike in "French doors", "sold turkey" or "young trees"."""
    words = corpus.words
    is_ambiguous = corpus.terms.names[term_id].removeprefix(NEGATION_PREFIX) in attribute_words.AMBIGUOUS_ORIGINS
    votes = []
    for start in _get_occurrences(corpus, term_id):
        end = start + corpus.terms.lengths[term_id]
        row_start, row_end = words.row_splits[words.row_ids[start] :][:2]
        next_word = _get_words(words, end, end + 1)[0] if end < row_end and words.continues_phrase[end] else ""
        modifies_word = next_word[:1].isalpha() and next_word not in _FUNCTION_WORDS
        # In "the insured's French doors", a person precedes the term but is not what it describes.
        context_start = end if modifies_word else max(start - _CONTEXT_WORDS, row_start)
        context = _get_words(words, context_start, min(end + _CONTEXT_WORDS - 1, row_end))
        has_person = any({word, word.removesuffix("s")} & attribute_words.PERSON_WORDS for word in context)
        votes.append(has_person or not (modifies_word or is_ambiguous))
    return bool(np.mean(votes) >= 0.5)


def _get_words(words: WordIndex, start: int, stop: int) -> list[str]:
    """Return the words in a range of flat indices, without their negation marks."""
    return [word.removeprefix(NEGATION_PREFIX) for word in words.vocabulary[words.ids[start:stop]]]


def _find_names(corpus: Corpus) -> list[int]:
    """Return the ids of the terms that are listed as given names or surnames, and are not ordinary words."""
    names = load_names("first_names") | load_names("last_names")
    term_ids = [
        term_id
        for term_id, term in enumerate(corpus.terms.names)
        if term in names
        and len(term) >= _MIN_NAME_LENGTH
        and term not in MONTH_NUMBERS
        and not _is_written_in_lower_case(corpus, term_id)
    ]
    if not term_ids:
        return []
    dictionary = select_dictionary(corpus.words.texts[:_LANGUAGE_SAMPLE_SIZE])
    max_count = _MAX_NAME_FREQUENCY * dictionary.total()
    return [
        term_id for term_id in term_ids if not _is_ordinary_word(corpus.terms.names[term_id], dictionary, max_count)
    ]


def _is_written_in_lower_case(corpus: Corpus, term_id: int) -> bool:
    """Return whether a word mostly starts with a small letter in texts that have capitals."""
    words = corpus.words
    occurrences = _get_occurrences(corpus, term_id)
    texts = (words.texts[row_index] for row_index in words.row_ids[occurrences])
    starts = words.spans[occurrences, 0]
    votes = [text[start].islower() and not text.islower() for text, start in zip(texts, starts, strict=True)]
    return bool(np.mean(votes) >= 0.5)


def _is_ordinary_word(word: str, dictionary: Counter[str], max_count: float) -> bool:
    """Return whether `word` occurs more than `max_count` times in `dictionary`, or is inflected as "crane" is."""
    stem = word.removesuffix("e")
    forms = [f"{stem}ed", f"{stem}ing", f"{word}ly"]
    # The dictionary has the plurals of common given names too.
    if word not in load_names("first_names"):
        forms += [f"{word}s", f"{word}es", word.removesuffix("s")]
    inflection_count = sum(dictionary[form] for form in forms if form != word)
    return dictionary[word] > max_count or inflection_count > _MIN_INFLECTION_RATIO * dictionary[word] > 0
