"""The cached word index, term index and attention of a text column."""

from functools import cached_property

import numpy as np

from textrisk_tf.errors import InputError
from textrisk_tf.explain.pipeline_word_index import PipelineWordIndex
from textrisk_tf.explain.word_attention import WordAttention, compute_word_attention
from textrisk_tf.explain.word_index import TermIndex, WordIndex, format_term
from textrisk_tf.inference.scored_table import ScoredTable
from textrisk_tf.schema.grouping import encode_text_sources
from textrisk_tf.schema.table_parser import to_model_inputs
from textrisk_tf.text.pipeline import TextPipeline


class Corpus:
    """The words, terms and attention of the column `text` of a scored table, each computed once.

    A term must occur in `min_sources` groups or unique texts, as in the model's vocabulary. If the model has a text
    pipeline, the words are its terms and `words.texts` are the cleaned texts.
    """

    def __init__(self, scored: ScoredTable, text: str) -> None:
        self.scored = scored
        self.text = text
        self.tokenizer = scored.model.model_.predictor.tokenizer
        self.source_ids = encode_text_sources(scored.columns[text], scored.groups)

    @cached_property
    def input_texts(self) -> np.ndarray:
        """The texts as the model's graph takes them."""
        schema = self.scored.schema
        return to_model_inputs({self.text: self.scored.columns[self.text]}, schema)[schema.text_keys[self.text]]

    @cached_property
    def words(self) -> WordIndex:
        """The words of the texts."""
        if isinstance(self.tokenizer, TextPipeline):
            return PipelineWordIndex(self.tokenizer, self.input_texts)
        return WordIndex(self.scored.columns[self.text])

    @cached_property
    def terms(self) -> TermIndex:
        """The terms that the privacy rule allows to be listed."""
        card = self.scored.model.card_
        # Without the groups, one policy's notes would count as several sources. The learned terms are always safe.
        lacks_groups = card["has_groups"] and self.scored.groups is None
        allowed_terms = self.scored.model.model_.get_learned_terms(self.text) if lacks_groups else None
        return TermIndex(self.words, self.source_ids, card["min_sources"], allowed_terms)

    @cached_property
    def attention(self) -> WordAttention:
        """The model's attention on each of `words`."""
        return compute_word_attention(self.scored, self.text, self.words)

    def is_used_for(self, target: str) -> bool:
        """Return whether this text contributes to the predictions of `target`."""
        return target not in self.scored.model.card_["texts"][self.text]["unused_for"]

    def format_label(self, term: str) -> str:
        """Format `term` for display, prefixed with the column name if the model has several texts."""
        return f"{self.text}: {format_term(term)}" if len(self.scored.schema.texts) > 1 else format_term(term)


def build_corpora(scored: ScoredTable) -> list[Corpus]:
    """Return a `Corpus` for each text column of the model."""
    if not scored.schema.texts:
        raise InputError("This model reads no text, so it has no words to explain.")
    return [Corpus(scored, text) for text in scored.schema.texts]
