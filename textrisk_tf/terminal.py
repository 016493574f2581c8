"""Escaping of control characters, which a terminal would execute instead of displaying."""

# C0 without tab and line feed; DEL and C1; and the bidirectional controls, which reorder the rest of a line.
_CONTROL_CODES = (*range(0x09), *range(0x0B, 0x20), *range(0x7F, 0xA0), *range(0x202A, 0x202F), *range(0x2066, 0x206A))
_ESCAPES = {code: chr(code).encode("unicode_escape").decode() for code in _CONTROL_CODES}


def escape_control_characters(text: str) -> str:
    """Replace each control character in `text`, except tab and line feed, with its Python escape sequence."""
    return text.translate(_ESCAPES)
