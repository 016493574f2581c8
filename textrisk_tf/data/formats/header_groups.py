"""Headers of two rows: a group such as "amounts" above "paid" and "reserve", or names above their units."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

_NUMBER_OR_DATE = re.compile(r"[\W\d]*\d[\W\d]*")
_UNIT = re.compile(r"(?i)-*|[(\[]\D*[)\]]|[%$€£]|usd|eur|gbp|chf|cad|aud|years?|months?|days?|k?m|km/h|mph|kg|kw")


def _make_name_pairs(upper_row: Sequence[Any], lower_row: Sequence[Any]) -> list[tuple[str, str]]:
    pairs = [
        (str(upper).strip(), str(lower).strip()) for upper, lower in zip_longest(upper_row, lower_row, fillvalue="")
    ]
    while pairs and not any(pairs[-1]):
        pairs.pop()
    return pairs


def _group_columns(pairs: list[tuple[str, str]]) -> list[tuple[str, list[str]]]:
    """Return each upper name with its lower names. An empty or repeated upper name continues the group."""
    groups: list[tuple[str, list[str]]] = []
    for upper_name, lower_name in pairs:
        if not groups or upper_name not in ("", groups[-1][0]):
            groups.append((upper_name, []))
        groups[-1][1].append(lower_name)
    return groups


def is_two_row_header(upper_row: Sequence[Any], lower_row: Sequence[Any], data_row: Sequence[Any]) -> bool:
    """Return whether `upper_row` groups columns and `lower_row` holds their names instead of data."""
    groups = [group for group in _group_columns(_make_name_pairs(upper_row, lower_row)) if group[0]]
    spanned_names = [name for _, names in groups if len(names) > 1 for name in names]
    if len(groups) < 2 or not spanned_names or not all(spanned_names):
        return False
    ungrouped_pairs = [(upper_name, names[0]) for upper_name, names in groups if len(names) == 1]
    if ungrouped_pairs and all(lower_name in ("", upper_name) for upper_name, lower_name in ungrouped_pairs):
        return True
    pairs = _make_name_pairs(lower_row, data_row)
    has_numbers = any(_NUMBER_OR_DATE.fullmatch(name) for name, _ in pairs)
    return not has_numbers and any(name and _NUMBER_OR_DATE.fullmatch(value) for name, value in pairs)


def is_units_row(row: Sequence[Any], data_row: Sequence[Any]) -> bool:
    """Return whether `row` holds only units or dashes, with at least one above a number in `data_row`."""
    pairs = _make_name_pairs(row, data_row)
    has_only_units = all(_UNIT.fullmatch(unit) for unit, _ in pairs)
    return len(pairs) > 1 and has_only_units and any(unit and _NUMBER_OR_DATE.fullmatch(value) for unit, value in pairs)


def merge_header_rows(upper_row: Sequence[Any], lower_row: Sequence[Any]) -> list[str]:
    """Return the lower names, or the upper ones where they are empty. A duplicate is prefixed with its group."""
    groups = _group_columns(_make_name_pairs(upper_row, lower_row))
    name_counts = Counter(name for _, names in groups for name in names)
    return [
        name if name and name_counts[name] == 1 else f"{group_name} {name}".strip()
        for group_name, names in groups
        for name in names
    ]
