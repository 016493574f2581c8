"""Text normalization and tokenization, built from ops that TF-Serving supports."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf
import tensorflow_text as tf_text

from textrisk_tf.ops.ragged import from_splits

# The term of a negated word starts with the prefix. Tables and reasons show the label in its place.
NEGATION_PREFIX = "¬"
NEGATION_LABEL = "no "
_WORD_CHARACTERS = r"\p{L}\p{M}\p{N}"
# Scripts without spaces between words. Each of their characters is a token.
UNSPACED_SCRIPTS = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}ー"
_LEVEL_REWRITES = [
    (r"^true$", "1"),
    (r"^false$|^-?0e-\d+$", "0"),
    (r"^(-?[1-9]\d{0,2}),(\d{3})(?:,(\d{3}))?(?:,(\d{3}))?(\.\d+)?$", r"\1\2\3\4\5"),
    (r"^(-?\d+)[.,](?:0+|(\d*[1-9])0*)$", r"\1.\2"),
    (r"^(-?\d+)\.$|^(\d{4}-\d\d-\d\d)[t ]00:00:00$", r"\1\2"),
]

_ABBREVIATION = r"\b(?:(?:[A-Za-z]\.){2,}|(?i:mrs?|ms|dr|st|ave|blvd|rd|jr|sr|inc|co|approx|vs)\.)"
_SENTENCE_END = r"""[.!?。؟۔।॥։።]["')\]»]*"""
_INVISIBLE = r"[\x00-\x09\x0B-\x1F\x7F-\x{9F}\x{1680}\x{200B}\x{2028}\x{2029}\x{FEFF}]+"

_PADDING = r"[\p{Z}\p{Cc}\x{200B}\x{FEFF}]+"


def _build_compound_pattern(letter: str = r"\p{L}", inner: str = r"[\p{L}\p{M}]") -> str:
    """Return a pattern for the tokens that contain punctuation, such as 1,250.50, 10:30, didn't and l'auto."""
    return rf"\p{{N}}+(?:[.,:]\p{{N}}+)+|{letter}{inner}*(?:'{letter}{inner}*)+"


def build_word_pattern(subtraction: str) -> str:
    """Return a pattern for one word, with the set operation `subtraction` appended to each character class.

    RE2 has no set operations, so the pattern is for other regular expression libraries.
    """
    compound_pattern = _build_compound_pattern(rf"[\p{{L}}{subtraction}]", rf"[\p{{L}}\p{{M}}{subtraction}]")
    return rf"{compound_pattern}|[{_WORD_CHARACTERS}{subtraction}]+"


def to_valid_utf8(text: tf.Tensor) -> tf.Tensor:
    """Replace invalid UTF-8 sequences with U+FFFD."""
    return tf.strings.unicode_transcode(text, "UTF-8", "UTF-8")


def normalize_quotes(text: tf.Tensor) -> tf.Tensor:
    """Replace curly quotation marks with ASCII ones."""
    return tf.strings.regex_replace(tf.strings.regex_replace(text, "[‘’‚‛]", "'"), "[“”„‟]", '"')


def normalize_unicode(text: tf.Tensor) -> tf.Tensor:
    """Convert to valid NFKC with ASCII quotes, and with no whitespace except spaces and line feeds."""
    text = normalize_quotes(tf_text.normalize_utf8(to_valid_utf8(text), "NFKC"))
    return tf.strings.regex_replace(text, _INVISIBLE, " ")


def normalize_typography(text: tf.Tensor) -> tf.Tensor:
    """Convert to valid NFC with ASCII quotes and spaces, which keeps the symbols of a pretrained vocabulary."""
    text = normalize_quotes(tf_text.normalize_utf8(to_valid_utf8(text), "NFC"))
    return tf.strings.regex_replace(text, r"[^\P{Zs} ]", " ")


def fold_case(text: tf.Tensor) -> tf.Tensor:
    """Apply Unicode case folding."""
    return tf_text.case_fold_utf8(text)


def mark_sentences(text: tf.Tensor, mark: str = "\n") -> tf.Tensor:
    """Insert `mark` after each sentence. `text` must not contain tabs."""
    # RE2 has no lookbehind, so the space after an abbreviation is first replaced with a tab.
    text = tf.strings.regex_replace(text, f"({_ABBREVIATION}) +", "\\1\t")
    return tf.strings.regex_replace(text, f"{_SENTENCE_END} ", f"\\0{mark}")


def mark_characters(text: tf.Tensor, sentence_mark: str = "") -> tf.Tensor:
    """Insert spaces around each character of a script without spaces, and `sentence_mark` after each "。"."""
    text = tf.strings.regex_replace(text, rf"[{UNSPACED_SCRIPTS}]\p{{M}}*", r" \0 ")
    return tf.strings.regex_replace(text, "。", f"。 {sentence_mark} ") if sentence_mark else text


def mark_words(text: tf.Tensor) -> tf.Tensor:
    """Insert spaces around each punctuation mark and symbol."""
    return tf.strings.regex_replace(text, rf"{_build_compound_pattern()}|[^{_WORD_CHARACTERS}\s]", r" \0 ")


def split(text: tf.Tensor, separator: str = "") -> tf.RaggedTensor:
    """Split `[batch]` strings at `separator`, or by default at whitespace, without assertion ops."""
    return _to_ragged(tf.raw_ops.StringSplitV2(input=text, sep=separator))


def has_only_letters(words: tf.Tensor, min_length: int, max_length: int) -> tf.Tensor:
    """Return which words are letters alone, within these lengths. A counted repeat would make RE2 ten times slower."""
    lengths = tf.strings.length(words, "UTF8_CHAR")
    return tf.strings.regex_full_match(words, r"[\pL\pM]+") & (lengths >= min_length) & (lengths <= max_length)


def split_on_spaces(text: tf.Tensor) -> tf.RaggedTensor:
    """Split `[batch]` strings at runs of plain spaces. This op is twice as fast as the one in `split`."""
    return _to_ragged(tf.raw_ops.StringSplit(input=text, delimiter=" "))


def _to_ragged(split_result: Any) -> tf.RaggedTensor:
    """Convert the sparse output of a `StringSplit` op to a ragged tensor."""
    row_ids = split_result.indices[:, 0]
    row_splits = tf.searchsorted(row_ids, tf.range(split_result.shape[0] + 1), out_type=tf.int64)
    return from_splits(split_result.values, row_splits)


def tokenize(text: tf.Tensor, insert_spaces: Callable[[tf.Tensor], tf.Tensor]) -> tuple[tf.RaggedTensor, tf.Tensor]:
    """Split strings into tokens.

    Args:
        text: The strings, `[batch]`.
        insert_spaces: A function that inserts spaces between tokens and preserves line feeds. Regular expressions are
            slow, so it receives only the unique space-delimited chunks of the batch, one per line.

    Returns:
        The token ids `[batch, (tokens)]`, and the unique tokens that they index.
    """
    chunks = split_on_spaces(text)
    unique_chunks, inverse_indices = tf.unique(chunks.values)
    unique_chunks = tf.strings.regex_replace(unique_chunks, r"[\t-\r]+", " ")
    lines = insert_spaces(tf.strings.reduce_join(unique_chunks, keepdims=True, separator=" \n") + " ")
    chunk_tokens = split(split(lines, "\n").values)
    unique_tokens, token_ids = tf.unique(chunk_tokens.values, tf.int64)
    ids_by_chunk = tf.gather(chunk_tokens.with_values(token_ids), inverse_indices)
    return from_splits(ids_by_chunk.values, tf.gather(ids_by_chunk.row_splits, chunks.row_splits)), unique_tokens


def normalize_text(text: tf.Tensor) -> tf.Tensor:
    """Apply `normalize_unicode` and `fold_case`, then collapse and strip whitespace."""
    return tf.strings.strip(tf.strings.regex_replace(fold_case(normalize_unicode(text)), "[ \n]+", " "))


def to_exact_level_key(level: tf.Tensor) -> tf.Tensor:
    """Return a level's exact key: NFC, without leading or trailing whitespace and control characters."""
    level = tf_text.normalize_utf8(to_valid_utf8(level), "NFC")
    return tf.strings.regex_replace(level, f"^{_PADDING}|{_PADDING}$", "")


def to_loose_level_key(level: tf.Tensor) -> tf.Tensor:
    """Return a level's key for values with no exact match: " North" gives "north", and "1.0" and "True" give "1"."""
    level = normalize_text(level)
    for pattern, replacement in _LEVEL_REWRITES:
        level = tf.strings.regex_replace(level, pattern, replacement)
    return level


def format_term(term: str) -> str:
    """Return a term as tables show it: "¬fracture" is "no fracture", and "¬parts ¬found" is "no parts found"."""
    return term.replace(NEGATION_PREFIX, NEGATION_LABEL, 1).replace(NEGATION_PREFIX, "")
