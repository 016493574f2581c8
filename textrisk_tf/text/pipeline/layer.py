"""The stages of the text pipeline, in order."""

from collections.abc import Sequence
from dataclasses import dataclass

import keras
import numpy as np
import tensorflow as tf

from textrisk_tf.errors import InputError
from textrisk_tf.layers.base import Vocabulary
from textrisk_tf.layers.term_counter import TermCounter
from textrisk_tf.ops.strings import NEGATION_PREFIX
from textrisk_tf.text.pipeline.deduplication import drop_copies
from textrisk_tf.text.pipeline.lexicon import Lexicon
from textrisk_tf.text.pipeline.masking import mask_names, mask_telephone_numbers
from textrisk_tf.text.pipeline.negation import mark_negations
from textrisk_tf.text.pipeline.normalization import normalize_characters, strip_markup
from textrisk_tf.text.pipeline.number_forms import merge_number_words
from textrisk_tf.text.pipeline.processed_texts import PipelineOutput, get_words
from textrisk_tf.text.pipeline.token_stream import (
    TokenStream,
    select_where,
)
from textrisk_tf.text.pipeline.tokenization import get_tokenizer


@dataclass(frozen=True)
class PipelineConfig:
    """The options of a `TextPipeline`, and what it learned from the training texts. Its fields are JSON.

    Attributes:
        segmented: Whether texts arrive with one sentence a line and spaces between their tokens.
        mask_personal_data, mark_negation, exclude_terms, exclude_patterns: See the estimators' arguments.
        language: The ISO 639-1 code of the training texts' main language, if `word_lists` has it.
        vocabulary: The words that passed the privacy rule, most frequent first, one a line.
        proper_words: Those of them that occur too rarely in other than title case to rule out a name.
        given_name_hashes: The packed hashes of common given names.
        real_word_hashes: The packed hashes of the dictionary words that would pass for typing errors of known words.
    """

    segmented: bool = False
    mask_personal_data: bool = True
    mark_negation: bool = True
    exclude_terms: Sequence[str] = ()
    exclude_patterns: Sequence[str] = ()
    language: str | None = None
    vocabulary: str = ""
    proper_words: str = ""
    given_name_hashes: str = ""
    real_word_hashes: str = ""


class TextPipeline(keras.layers.Layer):
    """Normalize, deduplicate, mask, exclude and mark negation, in ops that TF-Serving has."""

    def __init__(self, config: PipelineConfig) -> None:
        super().__init__(name="TextPipeline")
        self.pipeline_config = config
        with tf.init_scope():
            _validate_patterns(config.exclude_patterns)
            self.excluded_terms = self._normalize_excluded_terms()
        # A mistyped excluded word is corrected, and then excluded.
        excluded_words = [term for term in self.excluded_terms if " " not in term]
        self.lexicon = Lexicon(
            config.language,
            [*Vocabulary(config.vocabulary), *excluded_words],
            Vocabulary(config.proper_words),
            config.given_name_hashes,
            config.real_word_hashes,
        )
        self.exclusion_counter = TermCounter(self.excluded_terms) if self.excluded_terms else None
        self.built = True

    def _normalize_excluded_terms(self) -> tuple[str, ...]:
        """Return each excluded term's words as the pipeline reads them, and its negated form if it starts with "no"."""
        config = self.pipeline_config
        if not config.exclude_terms:
            return ()
        tokens = get_tokenizer(False, False)(tf.constant(config.exclude_terms, tf.string))
        stream = tokens.to_stream(*Lexicon(None, (), (), "", "").look_up(tokens.unique_tokens))
        words = get_words(merge_number_words(stream))
        found_terms = np.array(
            [term.decode() for term in tf.gather(words.unique_tokens, words.token_ids).numpy()], object
        )
        terms = []
        for index, given_term in enumerate(config.exclude_terms):
            term_words = list(found_terms[words.row_ids.numpy() == index])
            if not term_words:
                raise InputError(f"exclude_terms has {given_term!r}, which holds no word. Use exclude_patterns for it.")
            terms.append(" ".join(term_words))
            if len(term_words) > 1 and term_words[0] == "no":
                terms.append(" ".join(NEGATION_PREFIX + word for word in term_words[1:]))
        return tuple(dict.fromkeys(terms))

    def tokenize(self, texts: tf.Tensor) -> PipelineOutput:
        """Run all stages on raw strings `[batch]`."""
        config = self.pipeline_config
        texts = strip_markup(texts)
        if config.exclude_patterns:
            texts = tf.strings.regex_replace(normalize_characters(texts), "\r\n?", "\n")
            for pattern in config.exclude_patterns:
                texts = tf.strings.regex_replace(texts, pattern, "")
        if config.mask_personal_data:
            texts = mask_telephone_numbers(texts)

        tokens = get_tokenizer(config.segmented, config.mask_personal_data)(texts)
        stream = merge_number_words(tokens.to_stream(*self.lexicon.look_up(tokens.unique_tokens)))
        # Copies go first, or the end of one could mask the start of the next.
        stream = drop_copies(stream)
        if config.mask_personal_data:
            stream = mask_names(stream)
        if self.exclusion_counter is not None:
            # An exclusion may leave a sentence without words, or make two notes equal.
            stream = drop_copies(_drop_terms(stream, self.exclusion_counter))
        if config.mark_negation:
            stream = mark_negations(stream)
            if self.exclusion_counter is not None and any(NEGATION_PREFIX in term for term in self.excluded_terms):
                stream = _drop_terms(stream, self.exclusion_counter)
        return PipelineOutput(stream)


def _drop_terms(stream: TokenStream, counter: TermCounter) -> TokenStream:
    """Return `stream` without the occurrences of `counter`'s terms."""
    words = get_words(stream)
    term_indices, starts = counter.find_terms(words)
    is_match = term_indices >= 0
    starts = select_where(starts, is_match)
    ends = starts + tf.gather(counter.term_lengths, select_where(term_indices, is_match))
    token_ranges = tf.raw_ops.RaggedRange(
        starts=tf.gather(words.token_positions, starts),
        limits=tf.gather(words.token_positions, ends - 1) + 1,
        deltas=np.int64(1),
    )
    return stream.drop(token_ranges.rt_dense_values)


def _validate_patterns(patterns: Sequence[str]) -> None:
    for pattern in patterns:
        try:
            tf.strings.regex_replace("", pattern, "")
        except tf.errors.InvalidArgumentError as error:
            raise InputError(
                f"exclude_patterns has {pattern!r}, which is not a valid RE2 pattern. RE2 has no lookahead, "
                "lookbehind or backreferences."
            ) from error
