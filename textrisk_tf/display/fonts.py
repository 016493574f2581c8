"""Font fallback for labels from user data, whose characters Matplotlib's default font may lack."""

from functools import cache

from matplotlib import font_manager
from matplotlib.ft2font import FT2Font

DEFAULT_FONT_FAMILY = "DejaVu Sans"


def find_font_families(text: str) -> list[str] | None:
    """Return font families that together cover `text`, or None if no installed font has one of its characters."""
    families = [_find_family_for_character(character) for character in text]
    if None in families:
        return None
    return list(dict.fromkeys(filter(None, [DEFAULT_FONT_FAMILY, *families])))


@cache
def _find_family_for_character(character: str) -> str | None:
    return next((family for family in _list_families() if _load_font(family).get_char_index(ord(character))), None)


@cache
def _list_families() -> list[str]:
    """Return the installed font families: the default first, then the sans-serif ones, then the others."""
    regular_fonts = (font for font in font_manager.fontManager.ttflist if font.style == "normal" and font.weight == 400)
    # The Last Resort font covers every character, but only with placeholder glyphs.
    names = {font.name for font in regular_fonts if not font.name.replace(" ", "").lstrip(".").startswith("LastResort")}
    return sorted(names, key=lambda name: (name != DEFAULT_FONT_FAMILY, "Sans" not in name, name))


def _load_font(family: str) -> FT2Font:
    return font_manager.get_font(font_manager.findfont(font_manager.FontProperties(family=[family])))
