"""Quoted and enumerated words, for sentences."""

from collections.abc import Iterable, Sequence

_MAX_LISTED_TERMS = 4


def add_quotes(name: str) -> str:
    """Return `name` in typographic quotes."""
    return f"“{name}”"


def join_with_and(items: Iterable[str]) -> str:
    """Join one or more `items` as "a, b and c"."""
    *leading, last = items
    return f"{', '.join(leading)} and {last}" if leading else last


def list_terms(terms: Sequence[str]) -> str:
    """Quote the first few of `terms`, and count the others."""
    items = [add_quotes(term) for term in terms[:_MAX_LISTED_TERMS]]
    omitted_count = len(terms) - len(items)
    return join_with_and([*items, f"{omitted_count:,} more"] if omitted_count else items)
