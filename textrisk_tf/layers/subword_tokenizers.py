"""In-graph subword tokenizers that produce the same ids as Hugging Face's."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf
import tensorflow_text as tf_text

from textrisk_tf.layers.base import Vocabulary, build_lookup_table, make_ragged_spec, register
from textrisk_tf.ops import strings
from textrisk_tf.ops.ragged import from_splits, get_row_ids, split_long_sentences, to_row_splits

_CJK = (
    r"\x{4E00}-\x{9FFF}\x{3400}-\x{4DBF}\x{20000}-\x{2A6DF}\x{2A700}-\x{2B81F}\x{2B920}-\x{2CEAF}"
    r"\x{F900}-\x{FAFF}\x{2F800}-\x{2FA1F}"
)
_CONTROL = r"[\x00-\x08\x0B\x0C\x0E-\x1F\x7F-\x{9F}\p{Cf}\p{Co}\x{FFFD}]"
_UNICODE_SPACES = r"\x{A0}\x{1680}\x{2000}-\x{200A}\x{2028}\x{2029}\x{202F}\x{205F}\x{3000}"
WHITESPACE = rf"\t-\r \x{{85}}{_UNICODE_SPACES}"
_MAX_WORD_LENGTH = 100
# Subword segmentation is quadratic in a word's length, so longer words are split into chunks.
MAX_CHUNK_LENGTH = 400
# A Unicode noncharacter, reserved for internal use.
SEPARATOR = "\ufdd0"


def _lowercase(text: tf.Tensor) -> tf.Tensor:
    # Hugging Face lowercases each character separately, so a final Σ does not become ς.
    return tf.strings.lower(tf.strings.regex_replace(text, "Σ", "σ"), "utf-8")


# By their names in Hugging Face's tokenizer.json.
NORMALIZERS: dict[str, Callable[[tf.Tensor], tf.Tensor]] = {
    # `tf.strings.lower` ends a text at a NUL, so that becomes another character that no vocabulary has.
    "Lowercase": lambda text: _lowercase(tf.strings.regex_replace(text, r"\x00", "\ufdd1")),
    "StripAccents": lambda text: tf.strings.regex_replace(text, r"\p{M}", ""),
    **{form: partial(tf_text.normalize_utf8, normalization_form=form) for form in ("NFC", "NFD", "NFKC", "NFKD")},
}


class SubwordTokenizer(keras.layers.Layer):
    """Base class of the layers that map raw strings `[batch]` to token ids `[batch, (tokens)]`.

    No special tokens are added, and a string such as "[SEP]" in a text is tokenized as ordinary text.

    Args:
        vocabulary: The tokens, in the order of their ids.
        special_tokens: The start, end and unknown tokens, if they differ from those of the class.
        normalization: The steps before a text is split: names in `NORMALIZERS`, or `[string, replacement]` pairs.
    """

    start_token: str
    end_token: str
    unknown_token: str

    def __init__(
        self,
        vocabulary: Sequence[str],
        special_tokens: Sequence[str] = (),
        normalization: Sequence[str | Sequence[str]] = (),
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.special_tokens = tuple(special_tokens)
        if special_tokens:
            self.start_token, self.end_token, self.unknown_token = special_tokens
        self.normalization = tuple(step if isinstance(step, str) else tuple(step) for step in normalization)
        self.supports_jit = False
        words = Vocabulary(vocabulary)
        self.packed_vocabulary = words.pack()
        self.start_id = words.index(self.start_token)
        self.end_id = words.index(self.end_token)
        self.unknown_id = words.index(self.unknown_token)
        with tf.init_scope():
            self.vocabulary_tensor = tf.constant(list(words))

    def call(self, text: tf.Tensor) -> tf.RaggedTensor:
        words = self.split_words(self.normalize_text(tf.reshape(text, [-1])))
        unique_words, inverse_indices = tf.unique(words.values, tf.int64)
        subword_ids = tf.gather(self.split_subwords(unique_words), inverse_indices)
        return from_splits(subword_ids.values, tf.gather(subword_ids.row_splits, words.row_splits))

    def normalize_text(self, text: tf.Tensor) -> tf.Tensor:
        """Convert strings `[batch]` to valid UTF-8, and apply the steps of `normalization`."""
        text = strings.to_valid_utf8(text)
        for step in self.normalization:
            if isinstance(step, str):
                text = NORMALIZERS[step](text)
            else:
                text = tf.strings.regex_replace(text, re.escape(step[0]), step[1].replace("\\", "\\\\"))
        return text

    def split_words(self, text: tf.Tensor) -> tf.RaggedTensor:
        """Split the result of `normalize_text` into words `[batch, (words)]`, normalized as the algorithm needs."""
        raise NotImplementedError

    def split_subwords(self, words: tf.Tensor) -> tf.RaggedTensor:
        """Map `words` `[words]` to subword ids `[words, (subwords)]`."""
        raise NotImplementedError

    def compute_output_spec(self, text: keras.KerasTensor) -> keras.KerasTensor:
        return make_ragged_spec((None, None), "int64")

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {
            "vocabulary": self.packed_vocabulary,
            "special_tokens": list(self.special_tokens),
            "normalization": [step if isinstance(step, str) else list(step) for step in self.normalization],
        }


@register
class WordPieceTokenizer(SubwordTokenizer):
    """The tokenizer of BERT and MPNet. `strip_accents` defaults to `lowercase`."""

    start_token = "[CLS]"
    end_token = "[SEP]"
    unknown_token = "[UNK]"

    def __init__(
        self, vocabulary: Sequence[str], lowercase: bool = True, strip_accents: bool | None = None, **kwargs: Any
    ) -> None:
        super().__init__(vocabulary, **kwargs)
        self.lowercase = lowercase
        self.strip_accents = lowercase if strip_accents is None else strip_accents
        self.table = build_lookup_table(self.vocabulary_tensor)

    def split_words(self, text: tf.Tensor) -> tf.RaggedTensor:
        text = tf.strings.regex_replace(tf.strings.regex_replace(text, _CONTROL, ""), f"[{_UNICODE_SPACES}]", " ")
        if self.strip_accents:
            text = tf.strings.regex_replace(tf_text.normalize_utf8(text, "NFD"), r"\p{Mn}", "")
        if self.lowercase:
            text = _lowercase(text)
        return strings.split(tf.strings.regex_replace(text, rf"[!-/:-@\[-`{{-~\p{{P}}{_CJK}]", r" \0 "))

    def split_subwords(self, words: tf.Tensor) -> tf.RaggedTensor:
        words = tf.where(tf.strings.length(words, "UTF8_CHAR") > _MAX_WORD_LENGTH, self.unknown_token, words)
        return tf_text.WordpieceTokenizer(
            self.table, max_bytes_per_word=4 * _MAX_WORD_LENGTH, unknown_token=self.unknown_token
        ).tokenize(words)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"lowercase": self.lowercase, "strip_accents": self.strip_accents}


def get_byte_characters() -> list[str]:
    """Return the printable character that represents each byte in a byte-level vocabulary."""
    unprintable = [byte for byte in range(256) if byte <= 32 or 127 <= byte <= 160 or byte == 173]
    return [chr(256 + unprintable.index(byte) if byte in unprintable else byte) for byte in range(256)]


@register
class BytePairTokenizer(SubwordTokenizer):
    """The tokenizer of RoBERTa and ModernBERT.

    Args:
        vocabulary: The tokens, in the order of their ids.
        merges: Space-separated pairs of tokens, in descending order of priority.
        added_tokens: Tokens of `vocabulary` that are matched in a text before it is split, such as runs of spaces.
    """

    start_token = "<s>"
    end_token = "</s>"
    unknown_token = "<unk>"

    def __init__(
        self, vocabulary: Sequence[str], merges: Sequence[str], added_tokens: Sequence[str] = (), **kwargs: Any
    ) -> None:
        super().__init__(vocabulary, **kwargs)
        ids = {token: token_id for token_id, token in enumerate(Vocabulary(vocabulary))}
        self.packed_merges = Vocabulary(merges).pack()
        pairs = [merge.split(" ") for merge in dict.fromkeys(Vocabulary(merges))]
        self.vocabulary_size = len(ids)
        self.byte_ids = np.array([ids.get(character, self.unknown_id) for character in get_byte_characters()], "int64")
        self.merged_ids = np.array([*(ids[left + right] for left, right in pairs), self.unknown_id], "int64")
        pair_keys = [ids[left] * self.vocabulary_size + ids[right] for left, right in pairs]
        self.table = build_lookup_table(pair_keys, tf.int64)
        # RE2 takes the first alternative that matches, and Hugging Face the longest.
        self.added_tokens = Vocabulary(sorted(Vocabulary(added_tokens), key=len, reverse=True))
        self.added_ids = np.array([ids[token] for token in self.added_tokens], "int64")

    def split_words(self, text: tf.Tensor) -> tf.RaggedTensor:
        text = tf.strings.regex_replace(text, SEPARATOR, "\ufffd")
        if not self.added_tokens:
            return strings.split(self._insert_word_separators(text), SEPARATOR)
        pattern = "|".join(map(re.escape, self.added_tokens))
        spans = strings.split(tf.strings.regex_replace(text, pattern, rf"{SEPARATOR}\0{SEPARATOR}"), SEPARATOR)
        is_added = tf.strings.regex_full_match(spans.values, pattern)
        words = strings.split(tf.where(is_added, spans.values, self._insert_word_separators(spans.values)), SEPARATOR)
        return from_splits(words.values, tf.gather(words.row_splits, spans.row_splits))

    def _insert_word_separators(self, text: tf.Tensor) -> tf.Tensor:
        # The last space of a run belongs to the next word. RE2 has no lookahead, so a separator is inserted before it.
        text = tf.strings.regex_replace(text, f"([{WHITESPACE}])([^{WHITESPACE}])", rf"{SEPARATOR}\1\2")
        word_pattern = (
            rf"'(?:s|t|re|ve|m|ll|d)| ?\p{{L}}+| ?\p{{N}}+| ?[^{WHITESPACE}\p{{L}}\p{{N}}{SEPARATOR}]+"
            rf"|[{WHITESPACE}]+"
        )
        return tf.strings.regex_replace(text, word_pattern, rf"\0{SEPARATOR}")

    def split_subwords(self, words: tf.Tensor) -> tf.RaggedTensor:
        if not self.added_tokens:
            return self._merge_bytes(words)
        is_match = words[:, None] == tf.constant(list(self.added_tokens))
        added_ids = tf.reduce_max(tf.where(is_match, self.added_ids, -1), 1)
        # A one-byte placeholder becomes one token, whose id is then replaced.
        ids = self._merge_bytes(tf.where(added_ids < 0, words, "_"))
        added_ids = tf.gather(added_ids, get_row_ids(ids.row_splits))
        return ids.with_values(tf.where(added_ids < 0, ids.values, added_ids))

    def _merge_bytes(self, words: tf.Tensor) -> tf.RaggedTensor:
        word_count = tf.size(words, tf.int64)
        byte_values = tf.io.decode_raw(tf.strings.reduce_join(words), tf.uint8)
        byte_splits = to_row_splits(tf.cast(tf.strings.length(words), tf.int64))
        byte_ids = from_splits(tf.gather(self.byte_ids, tf.cast(byte_values, tf.int32)), byte_splits)
        chunks = split_long_sentences(from_splits(byte_ids, tf.range(word_count + 1)), MAX_CHUNK_LENGTH)
        ids, chunk_ids, _ = tf.while_loop(
            lambda ids, chunk_ids, has_changed: has_changed,
            lambda ids, chunk_ids, _: self._merge_best_pairs(ids, chunk_ids, chunks.values.nrows()),
            (chunks.flat_values, get_row_ids(chunks.values.row_splits), True),
            (tf.TensorShape([None]), tf.TensorShape([None]), tf.TensorShape([])),
        )
        word_ids = tf.gather(get_row_ids(chunks.row_splits), chunk_ids)
        subword_counts = tf.math.unsorted_segment_sum(tf.ones_like(word_ids), word_ids, word_count)
        return from_splits(ids, to_row_splits(subword_counts))

    def _merge_best_pairs(self, ids: tf.Tensor, chunk_ids: tf.Tensor, chunk_count: tf.Tensor) -> tuple[tf.Tensor, ...]:
        """Merge the leftmost pair of the highest priority in every chunk.

        Returns:
            The new `ids`, the new `chunk_ids`, and whether any pair was merged.
        """
        token_count = tf.size(ids, tf.int64)
        next_ids = tf.pad(ids, [[0, 1]], constant_values=-1)[1:]
        next_chunk_ids = tf.pad(chunk_ids, [[0, 1]], constant_values=-1)[1:]
        ranks = self.table.lookup(ids * self.vocabulary_size + next_ids)
        is_mergeable = (ranks >= 0) & (next_chunk_ids == chunk_ids)
        sort_keys = tf.where(is_mergeable, ranks * token_count + tf.range(token_count), tf.int64.max)
        min_sort_keys = tf.math.unsorted_segment_min(sort_keys, chunk_ids, chunk_count)
        is_merged = is_mergeable & (sort_keys == tf.gather(min_sort_keys, chunk_ids))
        ids = tf.where(is_merged, tf.gather(self.merged_ids, tf.maximum(ranks, 0)), ids)
        remaining_indices = tf.where(~tf.pad(is_merged, [[1, 0]])[:-1])[:, 0]
        return tf.gather(ids, remaining_indices), tf.gather(chunk_ids, remaining_indices), tf.reduce_any(is_merged)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"merges": self.packed_merges, "added_tokens": self.added_tokens.pack()}
