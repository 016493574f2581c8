"""Dictionary tests for whether a repeated note or a rare category level may contain a person's name."""

import importlib
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import pairwise

_NAME_LOCALES = ("en_US", "en_GB", "de_DE", "fr_FR", "es_ES", "it_IT", "nl_NL", "pt_PT", "pt_BR")
_LANGUAGES = ("en", "de", "fr", "es", "it", "nl", "pt")
# A dictionary that has a lower share of a column's words is of another language.
_MIN_DICTIONARY_COVERAGE = 0.25
# At this coverage, the remaining dictionaries are not loaded.
_CONCLUSIVE_COVERAGE = 0.8
# A shorter word that no dictionary has is usually an abbreviation.
_MIN_UNKNOWN_NAME_LENGTH = 4
_MIN_GIVEN_NAME_LENGTH = 3
# Labels that the lists of names also contain.
_COMMON_LABELS = frozenset(
    "north south east west young old low high small medium large long short male female summer winter spring autumn "
    "fall red green blue black white urban".split()
)
_VOWELS = frozenset("aeiouy")
_WORD = re.compile(r"[^\W\d_]+")
_TOKEN_WITH_DIGIT = re.compile(r"(?<![a-z])[a-z]*+\d[a-z\d]*")
_SHORT_CODE = re.compile(r"(?i:true|false|yes|no)|(?:(?:[A-Z]{1,2}|[a-z])(?![A-Za-z])|[^\w@]|[\d_]){0,16}")
_PHONE_NUMBER = re.compile(r"\d(?:[ ()/-]*\d){6}")


def find_words(text: str) -> list[str]:
    """Return the lower-case words of `text`, without numbers, punctuation and codes such as "v2"."""
    return _WORD.findall(_TOKEN_WITH_DIGIT.sub(" ", text.lower()))


@cache
def load_dictionary(language: str) -> Counter[str]:
    """Return the words of a language with their frequencies."""
    from spellchecker import SpellChecker

    return Counter(SpellChecker(language).word_frequency.dictionary)


@cache
def load_names(attribute: str) -> frozenset[str]:
    """Return Faker's "first_names" or "last_names" in `_NAME_LOCALES`, in lower case."""
    providers = [importlib.import_module(f"faker.providers.person.{locale}").Provider for locale in _NAME_LOCALES]
    return frozenset(name.lower() for provider in providers for name in getattr(provider, attribute))


def select_dictionary(texts: Iterable[str]) -> Counter[str]:
    """Return the dictionary that has the most words of `texts`, or an empty one if their language has none."""
    words = [word for text in texts for word in find_words(text)]
    best_dictionary = Counter[str]()
    best_count = _MIN_DICTIONARY_COVERAGE * len(words)
    for dictionary in map(load_dictionary, _LANGUAGES):
        known_count = sum(word in dictionary for word in words)
        if known_count >= _CONCLUSIVE_COVERAGE * len(words):
            return dictionary
        if known_count > best_count:
            best_dictionary = dictionary
            best_count = known_count
    return best_dictionary


def has_unknown_word(words: Sequence[str], dictionary: Counter[str]) -> bool:
    """Return whether one of `words` is neither in `dictionary` nor short enough to be an abbreviation."""
    return any(len(word) >= _MIN_UNKNOWN_NAME_LENGTH and word not in dictionary for word in words)


def has_full_name(words: Sequence[str], dictionary: Counter[str]) -> bool:
    """Return whether a given name is next to a surname. One of the two may instead be absent from `dictionary`."""
    given_names = load_names("first_names")
    surnames = load_names("last_names")

    def is_unknown(word: str) -> bool:
        # A word without a vowel, such as "mph", is an abbreviation.
        return bool(dictionary) and word not in dictionary and not _VOWELS.isdisjoint(word)

    def is_given_name(word: str) -> bool:
        return len(word) >= _MIN_GIVEN_NAME_LENGTH and word in given_names

    return any(
        (is_given_name(left) and (right in surnames or is_unknown(right)))
        or (left in surnames and is_given_name(right))
        or (len(left) >= _MIN_GIVEN_NAME_LENGTH and is_unknown(left) and right in surnames)
        for left, right in pairwise(words)
    )


def is_short_code(level: str) -> bool:
    """Return whether `level` is a code or a number, such as "A", "NY", "B12" or "17-25", and no telephone number."""
    return bool(_SHORT_CODE.fullmatch(level)) and not _PHONE_NUMBER.search(level)


def is_ordinary_label(level: str) -> bool:
    """Return whether `level` consists of English words that are not names, such as "south" or "semi-detached"."""
    if "@" in level or _PHONE_NUMBER.search(level):
        return False
    words = set(_WORD.findall(level.lower())) - _COMMON_LABELS
    return not words or (
        words <= load_dictionary("en").keys()
        and words.isdisjoint(load_names("first_names"))
        and words.isdisjoint(load_names("last_names"))
    )
