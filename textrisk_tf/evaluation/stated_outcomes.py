"""A test of whether texts contain their row's outcome more often than they contain another row's."""

import re
import unicodedata
from collections import Counter
from typing import NamedTuple

import numpy as np
from scipy import stats

_NUMBER_WORDS = dict(zip("one two three four five six seven eight nine ten".split(), range(1, 11), strict=True))
_SUFFIX_FACTORS = {"k": 1e3, "thousand": 1e3, "m": 1e6, "million": 1e6, "万": 1e4}
_NUMBER = re.compile(rf"(\d+(?:[.,]\d+)*)(?: ?({'|'.join(_SUFFIX_FACTORS)})(?![a-z]))?")
_SPACED_THOUSANDS = re.compile(r"(?<![\d.,])\d{1,3}(?:[ '’]\d{3})+(?!\d)(?:[.,]\d+)?")
_LETTERS = re.compile("[a-z]+")
# A text is unlikely to contain an outcome of at least this size by chance.
_MIN_DISTINCTIVE_AMOUNT = 100
_SIGNIFICANCE_LEVEL = 0.001
_MIN_EXCESS_SHARE = 0.02
_MIN_EXCESS_FACTOR = 5


class LeakageCheck(NamedTuple):
    """The `share` of rows that a check finds, the share expected by chance, its decision, and those rows' indices."""

    share: float
    by_chance: float
    flagged: bool
    row_indices: np.ndarray


def extract_numbers(text: str) -> set[float]:
    """Return the value of each number in `text` under both decimal marks, rounded to two decimals."""
    text = unicodedata.normalize("NFKC", text).casefold()
    numbers = {float(_NUMBER_WORDS[word]) for word in _NUMBER_WORDS.keys() & _LETTERS.findall(text)}
    ungrouped = [(re.sub("[ '’]", "", match), "") for match in _SPACED_THOUSANDS.findall(text)]
    for digits, suffix in {*_NUMBER.findall(text), *ungrouped}:
        for literal in (digits.replace(",", ""), digits.replace(".", "").replace(",", ".")):
            if literal.count(".") < 2:
                numbers |= {round(float(literal), 2), round(float(literal) * _SUFFIX_FACTORS.get(suffix, 1), 2)}
    return numbers


def check_stated_outcomes(numbers: list[set[float]], y: np.ndarray) -> LeakageCheck:
    """Find the rows whose `numbers` contain `y`, and test whether they are more than chance explains.

    Large amounts are also tested separately, since chance matches of zeros and small counts would mask a few of them.
    If only that test is significant, the shares count only the large amounts.
    """
    observed_indices = np.flatnonzero(~np.isnan(y))
    observed_count = max(len(observed_indices), 1)
    y = np.abs(y)
    results = []
    for row_indices in (observed_indices, observed_indices[y[observed_indices] >= _MIN_DISTINCTIVE_AMOUNT]):
        is_match, expected_count = _find_matches([numbers[index] for index in row_indices], y[row_indices])
        match_count = int(is_match.sum())
        # The estimate of the expected count can be zero, but the true value cannot.
        p_value = stats.poisson.sf(match_count - 1, max(expected_count, 0.1))
        min_count = min(expected_count + _MIN_EXCESS_SHARE * len(row_indices), _MIN_EXCESS_FACTOR * expected_count)
        is_leak = bool(match_count > min_count and p_value < _SIGNIFICANCE_LEVEL)
        results.append(
            LeakageCheck(match_count / observed_count, expected_count / observed_count, is_leak, row_indices[is_match])
        )
    return max(results, key=lambda result: result.flagged)


def _find_matches(numbers: list[set[float]], y: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the mask of the texts that contain their outcome, and their expected number if `y` were permuted."""
    roundings = [
        {round(value, 2)} | ({round(value), int(value)} if value >= _MIN_DISTINCTIVE_AMOUNT else set())
        for value in y.tolist()
    ]
    is_match = ~np.fromiter(map(set.isdisjoint, roundings, numbers), bool)
    row_counts = Counter(value for row_roundings in roundings for value in row_roundings)
    cross_match_count = sum(row_counts[number] for row_numbers in numbers for number in row_numbers)
    return is_match, float(cross_match_count - is_match.sum()) / max(len(y) - 1, 1)
