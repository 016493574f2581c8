"""The pipeline's output, in the forms that the components read."""

from functools import cached_property

import tensorflow as tf

from textrisk_tf.ops.ngrams import Words
from textrisk_tf.ops.ragged import find_indices, from_splits
from textrisk_tf.ops.strings import NEGATION_PREFIX
from textrisk_tf.text.pipeline.normalization import fold_tokens
from textrisk_tf.text.pipeline.token_stream import (
    LINE_BREAK,
    STREAM_SPEC,
    Flag,
    TokenStream,
    has_flag,
    trace_once,
)


class PipelineOutput:
    """The `ProcessedTexts` of a `TextPipeline`. Each form is computed on first use."""

    def __init__(self, stream: TokenStream) -> None:
        self.stream = stream
        self.written_tokens = stream.unique_tokens

    @cached_property
    def _split_stream(self) -> tuple[TokenStream, tf.RaggedTensor]:
        return _split_sentences(self.stream)

    @property
    def sentences(self) -> tuple[tf.RaggedTensor, tf.Tensor]:
        """The indices `[batch, (sentences), (tokens)]` into the stream's terms, and those terms."""
        return self._split_stream[1], self.stream.terms

    @cached_property
    def words(self) -> Words:
        """The words among the tokens of `sentences`."""
        return get_words(self._split_stream[0])

    def get_labels(self) -> tf.Tensor:
        """Return each unique term as a reason quotes it: with any typing error or thousands separator left in."""
        stream = self.stream
        prefixes = tf.where(tf.strings.regex_full_match(stream.terms, f"{NEGATION_PREFIX}.+"), NEGATION_PREFIX, "")
        return tf.where(
            has_flag(stream.flags, Flag.CORRECTED | Flag.NUMBER),
            prefixes + fold_tokens(stream.unique_tokens),
            stream.terms,
        )

    def join_texts(self) -> tf.Tensor:
        """Return the cleaned texts `[batch]`, with each remaining token as it was written."""
        stream = self.stream.select(~self.stream.get_mask(Flag.SENTENCE_BREAK))
        tokens = tf.gather(tf.where(stream.unique_tokens == LINE_BREAK, "\n", stream.unique_tokens), stream.ids)
        fields = tf.where(stream.get_mask(Flag.FOLLOWS_SPACE), " ", "") + tokens
        texts = tf.strings.unsorted_segment_join(fields, stream.row_ids, stream.row_count)
        return tf.strings.strip(tf.strings.regex_replace(texts, " *\n *", "\n"))


@trace_once(STREAM_SPEC)
def _split_sentences(stream: TokenStream) -> tuple[TokenStream, tf.RaggedTensor]:
    """Return the stream without layout tokens and the remains of merged numbers, and its ids by sentence."""
    is_skipped = stream.get_mask(Flag.LAYOUT | Flag.ABSORBED)
    skipped_indices = find_indices(is_skipped)
    kept = stream.select(~is_skipped)
    row_splits = tf.searchsorted(kept.row_ids, tf.range(stream.row_count + 1), out_type=tf.int64)

    break_ranks = find_indices(has_flag(tf.gather(stream.token_flags, skipped_indices), Flag.SENTENCE_BREAK))
    sentence_ends = tf.gather(skipped_indices, break_ranks) - break_ranks
    sentence_splits = tf.sort(tf.unique(tf.concat([row_splits, sentence_ends], 0))[0])
    document_splits = tf.searchsorted(sentence_splits, row_splits, out_type=tf.int64)
    return kept, from_splits(from_splits(kept.ids, sentence_splits), document_splits)


@trace_once(STREAM_SPEC)
def get_words(stream: TokenStream) -> Words:
    """Return the stream's words, with their positions among its tokens."""
    indices = tf.where(stream.get_mask(Flag.WORD))
    ids, row_ids = (tf.gather_nd(field, indices) for field in (stream.ids, stream.row_ids))
    return Words(stream.terms, ids, row_ids, tf.reshape(indices, [-1]))
