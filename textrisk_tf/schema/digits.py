"""Conversion of non-ASCII digits and number symbols to ASCII."""

import re

_NON_ASCII_DIGIT = re.compile(r"[^\D0-9]")
_SYMBOLS = str.maketrans(
    {
        "\N{ARABIC DECIMAL SEPARATOR}": ".",
        "\N{ARABIC THOUSANDS SEPARATOR}": " ",
        "\N{ARABIC PERCENT SIGN}": "%",
        # Right-to-left locales put these around signs and date separators.
        "\N{ARABIC LETTER MARK}": None,
        "\N{LEFT-TO-RIGHT MARK}": None,
        "\N{RIGHT-TO-LEFT MARK}": None,
    }
)


def normalize_digits(text: str) -> str:
    """Replace the decimal digits of any script, and the Arabic number symbols, with their ASCII equivalents."""
    if text.isascii():
        return text
    return _NON_ASCII_DIGIT.sub(lambda match: str(int(match[0])), text).translate(_SYMBOLS)
