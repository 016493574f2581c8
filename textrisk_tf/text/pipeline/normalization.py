"""Markup, invisible characters and letter forms, none of which may change a word."""

from html.entities import name2codepoint

import tensorflow as tf
import tensorflow_text as tf_text

from textrisk_tf.ops import strings
from textrisk_tf.ops.ragged import find_indices, get_row_ids

_BLOCK_TAGS = "p|br|div|li|ul|ol|tr|td|th|table|tbody|thead|h[1-6]|hr|blockquote|pre|body|html|head|meta|title"
_INLINE_TAGS = "a|b|i|u|s|em|strong|span|font|sub|sup|small|big|mark|code|img|wbr|o:p"
# Attributes need a value, so that "speed <a third of the limit, load >5 t" is no tag.
_TAG_END = r"""(?:\s+[\w:-]+\s*=\s*(?:"[^"<>]*"|'[^'<>]*'|[^\s<>]+))*\s*/?>"""
_BLOCK_MARKUP = rf"<(?is:/?(?:{_BLOCK_TAGS}){_TAG_END}|!doctype[^<>]*>)"
_INLINE_MARKUP = rf"<(?is:/?(?:{_INLINE_TAGS}){_TAG_END}|!--[^<]*?-->|(?:style|script)[^<]*</(?:style|script)>)"

_ENTITY = r"&(#[0-9]{1,7}|#[xX][0-9a-fA-F]{1,6}|[A-Za-z][A-Za-z0-9]{1,7});"
_ENTITY_CODE_POINTS = name2codepoint | {"apos": ord("'")}
_DELIMITER = "\x04"

_INVISIBLE = r"[\p{Cf}\x{034F}\x{FE00}-\x{FE0F}]"
_CONTROL = r"[\x00-\x09\x0B\x0C\x0E-\x1F\x7F-\x{9F}\x{1680}\x{2028}\x{2029}]+"
# After case folding. Turkish has a dotted and a dotless i; Arabic has optional vowel marks and variant letters.
_LETTER_FORMS = [
    (r"i\x{0307}|ı", "i"),
    (r"[\x{0640}\x{064B}-\x{0652}\x{0670}]", ""),
    (r"[أإآٱ]", "ا"),
    (r"[ىی]", "ي"),
    (r"ة", "ه"),
    (r"ک", "ك"),
]


def strip_markup(texts: tf.Tensor) -> tf.Tensor:
    """Remove HTML tags. One that ends a block becomes a line break."""
    return tf.strings.regex_replace(tf.strings.regex_replace(texts, _INLINE_MARKUP, ""), _BLOCK_MARKUP, "\n")


def normalize_characters(texts: tf.Tensor) -> tf.Tensor:
    """Return valid NFKC text with HTML entities decoded, straight quotes, and no blanks but spaces and line ends."""
    texts = tf_text.normalize_utf8(_decode_entities(strings.to_valid_utf8(texts)), "NFKC")
    texts = tf.strings.regex_replace(strings.normalize_quotes(texts), _INVISIBLE, "")
    return tf.strings.regex_replace(texts, _CONTROL, " ")


def _decode_entities(texts: tf.Tensor) -> tf.Tensor:
    marked = tf.strings.regex_replace(tf.strings.regex_replace(texts, _DELIMITER, " "), _ENTITY, "\x04\\1\x04")
    fields = strings.split(marked, _DELIMITER)
    row_ids = get_row_ids(fields.row_splits)
    is_entity = (tf.range(tf.size(row_ids, tf.int64)) - tf.gather(fields.row_splits, row_ids)) % 2 == 1
    entity_indices = find_indices(is_entity)
    names, inverse_indices = tf.unique(tf.gather(fields.values, entity_indices))

    is_named = names[:, None] == list(_ENTITY_CODE_POINTS)
    named_code_points = tf.reduce_max(tf.cast(is_named, tf.int32) * list(_ENTITY_CODE_POINTS.values()), 1)
    # The parser of floats, unlike that of integers, reads hexadecimal digits.
    digits = tf.strings.regex_replace(tf.strings.regex_replace(names, "^[^#].*", "#0"), "^#0*([xX]?)", r"0\1")
    code_points = named_code_points + tf.cast(tf.strings.to_number(digits, tf.float64), tf.int32)
    # A control character could pass for a layout token, so it becomes a space.
    characters = tf.raw_ops.UnicodeEncode(
        input_values=tf.maximum(code_points, ord(" ")),
        input_splits=tf.range(tf.size(code_points, tf.int64) + 1),
        output_encoding="UTF-8",
    )
    decoded = tf.gather(tf.where(code_points > 0, characters, "&" + names + ";"), inverse_indices)
    values = tf.tensor_scatter_nd_update(fields.values, entity_indices[:, None], decoded)
    return tf.strings.unsorted_segment_join(values, row_ids, tf.size(texts))


def fold_tokens(tokens: tf.Tensor) -> tf.Tensor:
    """Return each token without distinctions of letter case and letter form."""
    # One call on a joined string is several times faster than one for each token.
    joined = tf_text.case_fold_utf8(tf.strings.reduce_join(tokens, keepdims=True, separator="\n"))
    for pattern, replacement in _LETTER_FORMS:
        joined = tf.strings.regex_replace(joined, pattern, replacement)
    return tf.raw_ops.StringSplitV2(input=joined, sep="\n").values[: tf.size(tokens)]
