"""Reversible escaping of the CSV fields that a spreadsheet would evaluate as formulas."""

import re

# Currency symbols and codes, percent signs and spaces around a number.
_UNIT = r"(?:[^\w.,=@|]|[A-Z]{1,2}\$|(?i:usd|eur|gbp|chf|cad|aud)){0,5}"
_FORMULA = re.compile(r"\s*[=+\-@]")
_SIGNED_NUMBER = re.compile(rf"\s*[-+]{_UNIT}(?:[\d.,'’\s]*+(?:[eE][-+]?\d+)?|(?i:inf)){_UNIT}")


def _should_escape(text: str) -> bool:
    # A formula that already starts with apostrophes gets one more, so that unescaping is the exact inverse.
    text = text.lstrip("'")
    return bool(_FORMULA.match(text)) and not _SIGNED_NUMBER.fullmatch(text)


def escape_formula(text: str) -> str:
    """Prefix an apostrophe if a spreadsheet would evaluate `text`."""
    return f"'{text}" if _should_escape(text) else text


def unescape_formulas(row: list[str]) -> list[str]:
    """Invert `escape_formula` for each field of `row`."""
    if "'" not in "".join(row):
        return row
    return [field[1:] if field[:1] == "'" and _should_escape(field) else field for field in row]
