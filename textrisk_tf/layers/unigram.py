"""SentencePiece's unigram tokenizer (Kudo, 2018), in core ops.

tensorflow-text's own op adds scores in float32, so it breaks ties by rounding and does not give Hugging Face's ids.
"""

import base64
import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from textrisk_tf.layers.base import Vocabulary, build_lookup_table, register
from textrisk_tf.layers.subword_tokenizers import MAX_CHUNK_LENGTH, SEPARATOR, WHITESPACE, SubwordTokenizer
from textrisk_tf.ops import strings
from textrisk_tf.ops.ragged import from_splits, get_positions_in_row, get_row_ids

_WORD_START = "▁"
_SPECIAL_TOKENS = {"<s>", "</s>", "<pad>", "<unk>", "<mask>", "[CLS]", "[SEP]", "[PAD]", "[UNK]", "[MASK]"}
# SentencePiece scores an unknown character this far below its least probable subword.
_UNKNOWN_PENALTY = 10.0


@register
class UnigramTokenizer(SubwordTokenizer):
    """The tokenizer of XLM-RoBERTa, ALBERT and DeBERTa, which splits each word into its most probable subwords.

    Args:
        vocabulary: The subwords, in the order of their ids.
        scores: The log-probability of each subword.
        replacements: The normalization rules, from a character with its combining marks to the replacement.
    """

    start_token = "<s>"
    end_token = "</s>"
    unknown_token = "<unk>"

    def __init__(
        self, vocabulary: Sequence[str], scores: Sequence[float], replacements: Mapping[str, str], **kwargs: Any
    ) -> None:
        super().__init__(vocabulary, **kwargs)
        subwords = Vocabulary(vocabulary)
        self.scores = np.array(scores, "<f8")
        self.packed_replacements = json.dumps(replacements)
        self.max_subword_length = max(map(len, subwords))
        # Subwords that must never match get a placeholder with a space, which no word contains.
        self.table = build_lookup_table(
            [
                f" {subword_id}" if subword in _SPECIAL_TOKENS or _WORD_START in subword[1:] else subword
                for subword_id, subword in enumerate(subwords)
            ]
        )
        self.replacement_table = build_lookup_table(list(replacements), first_index=1)
        with tf.init_scope():
            self.replacements = tf.constant(["", *replacements.values()])

    def split_words(self, text: tf.Tensor) -> tf.RaggedTensor:
        text = tf.strings.regex_replace(text, SEPARATOR, "\ufdd1")
        text = self._apply_replacements(text, r"(?s).\p{M}*")
        text = self._apply_replacements(text, "(?s).")
        text = tf.strings.regex_replace(text, f"[{WHITESPACE}]", " ")
        words = strings.split(text)
        return words.with_values(_WORD_START + tf.strings.regex_replace(words.values, f"^{_WORD_START}", ""))

    def _apply_replacements(self, text: tf.Tensor, cluster_pattern: str) -> tf.Tensor:
        clusters = strings.split(tf.strings.regex_replace(text, cluster_pattern, rf"\0{SEPARATOR}"), SEPARATOR)
        indices = self.replacement_table.lookup(clusters.values)
        replaced = tf.where(indices > 0, tf.gather(self.replacements, indices), clusters.values)
        return tf.strings.unsorted_segment_join(replaced, get_row_ids(clusters.row_splits), tf.size(text))

    def split_subwords(self, words: tf.Tensor) -> tf.RaggedTensor:
        characters = tf.strings.unicode_split(words, "UTF-8")
        candidate_ids = self._find_candidates(characters.values)
        scores = np.append(self.scores, -np.inf)
        scores[self.unknown_id] = self.scores.min() - _UNKNOWN_PENALTY
        end_positions, column_indices = _run_viterbi(tf.gather(scores, candidate_ids % len(scores)))
        ids = tf.gather_nd(candidate_ids, tf.stack([end_positions, column_indices], 1))
        # Consecutive unknown characters form one token.
        is_unknown = ids == self.unknown_id
        is_repeated_unknown = is_unknown & tf.pad(is_unknown, [[1, 0]])[:-1]
        token_indices = tf.where(~is_repeated_unknown)[:, 0]
        row_splits = tf.searchsorted(tf.gather(end_positions, token_indices), characters.row_splits, out_type=tf.int64)
        return from_splits(tf.gather(ids, token_indices), row_splits)

    def _find_candidates(self, characters: tf.Tensor) -> tf.Tensor:
        """Return the ids of the subwords that end at each character, or -1, in descending order of length.

        The shape is `[characters, max_subword_length]`.
        """
        character_ids = self.table.lookup(characters)
        ids_by_length = [tf.where(character_ids < 0, tf.constant(self.unknown_id, tf.int64), character_ids)]
        substrings = characters
        for _ in range(1, self.max_subword_length):
            substrings = tf.concat([[" "], substrings], 0)[:-1] + characters
            ids_by_length.append(self.table.lookup(substrings))
        return tf.stack(ids_by_length[::-1], 1)

    def get_config(self) -> dict[str, Any]:
        scores = base64.b64encode(self.scores.tobytes()).decode()
        return super().get_config() | {"scores": scores, "replacements": self.packed_replacements}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "UnigramTokenizer":
        unpacked: dict[str, Any] = {
            "scores": np.frombuffer(base64.b64decode(config["scores"]), "<f8"),
            "replacements": json.loads(config["replacements"]),
        }
        return cls(**config | unpacked)


def _compute_chunk_offsets(scores: tf.Tensor, lengths: tf.Tensor) -> tf.Tensor:
    """Return each character's offset in its chunk. No candidate spans a chunk boundary, so chunks are independent."""
    character_count = tf.shape(scores, tf.int64)[0]
    positions = tf.range(character_count)
    earliest_starts = positions + 1 - tf.reduce_max(tf.where(scores > -np.inf, lengths, 0), 1)
    lookahead_positions = tf.minimum(positions[:, None] + lengths - 1, character_count - 1)
    is_chunk_start = tf.reduce_min(tf.gather(earliest_starts, lookahead_positions), 1) >= positions
    chunk_splits = tf.concat([tf.where(is_chunk_start)[:, 0], [character_count]], 0)
    return get_positions_in_row(chunk_splits) % MAX_CHUNK_LENGTH


def _run_viterbi(scores: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Find the candidates that cover all characters with the highest total score, in all chunks in parallel.

    Args:
        scores: `[characters, max_subword_length]`, in the layout of `_find_candidates`.

    Returns:
        The row and column indices in `scores` of the selected candidates.
    """
    lengths = tf.range(scores.shape[1], 0, -1, dtype=tf.int64)
    offsets = _compute_chunk_offsets(scores, lengths)
    scores = tf.where(lengths <= offsets[:, None] + 1, scores, -np.inf)

    def run_forward_step(offset: tf.Tensor, best_scores: tf.Tensor, best_columns: tf.Tensor) -> tuple[tf.Tensor, ...]:
        positions = tf.where(offsets == offset)
        has_prefix = tf.cast(lengths <= offset, tf.float64)
        prefix_scores = tf.gather(best_scores, tf.maximum(positions - lengths, 0)) * has_prefix
        path_scores = prefix_scores + tf.gather_nd(scores, positions)
        best_scores = tf.tensor_scatter_nd_update(best_scores, positions, tf.reduce_max(path_scores, 1))
        best_columns = tf.tensor_scatter_nd_update(best_columns, positions, tf.argmax(path_scores, 1))
        return offset + 1, best_scores, best_columns

    max_offset = tf.maximum(tf.reduce_max(offsets), 0)
    loop_variables = (tf.constant(0, tf.int64), tf.zeros_like(offsets, tf.float64), tf.zeros_like(offsets))
    *_, best_columns = tf.while_loop(lambda offset, *_: offset <= max_offset, run_forward_step, loop_variables)
    best_lengths = tf.gather(lengths, best_columns)

    def run_backward_step(ends: tf.Tensor, selected_ends: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        has_previous = tf.gather(best_lengths <= offsets, ends)
        previous_ends = tf.boolean_mask(ends - tf.gather(best_lengths, ends), has_previous)
        return previous_ends, tf.concat([selected_ends, ends], 0)

    chunk_ends = tf.where(tf.pad(offsets, [[0, 1]])[1:] == 0)[:, 0]
    _, selected_ends = tf.while_loop(
        lambda ends, _: tf.size(ends) > 0,
        run_backward_step,
        (chunk_ends, chunk_ends[:0]),
        (tf.TensorShape([None]), tf.TensorShape([None])),
    )
    end_positions = tf.sort(selected_ends)
    return end_positions, tf.gather(best_columns, end_positions)
