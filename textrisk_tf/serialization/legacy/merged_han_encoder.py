"""The HAN encoder of formats 1 to 3, which includes a skip connection and an n-gram term."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import keras
import tensorflow as tf

from textrisk_tf.layers import han_encoder
from textrisk_tf.layers.attention_pool import AttentionPool
from textrisk_tf.layers.base import Shape, TextEncoder, Vocabulary
from textrisk_tf.layers.bilstm import BiLSTM
from textrisk_tf.layers.segmenter import Segmenter
from textrisk_tf.layers.time_distributed import TimeDistributed
from textrisk_tf.layers.word_embedding import WordEmbedding
from textrisk_tf.ops.attention import combine_attention, normalize_salience, split_attention, to_attention_outputs
from textrisk_tf.ops.ragged import merge_sentences, sum_ragged_rows
from textrisk_tf.serialization.legacy.affix_embedding import AffixEmbedding, has_affixes
from textrisk_tf.serialization.legacy.ngram_term import NGramTerm
from textrisk_tf.serialization.legacy.registration import register_legacy
from textrisk_tf.serialization.legacy.word_bag import WordBag


@dataclass(frozen=True)
class HANSettings(han_encoder.HANSettings):
    """The current settings, and the width of the skip connection."""

    bag_units: int = 64


@register_legacy
class HANEncoder(TextEncoder):
    """The legacy encoder. Its class name is in the stored weight paths, and its parameter names are config keys."""

    def __init__(
        self,
        vocabulary: Sequence[str],
        segmented: bool = False,
        settings: dict[str, Any] | None = None,
        terms: Sequence[str] = (),
        targets: int = 1,
        pieces: Sequence[str] = (),
        bent: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        config = HANSettings(**settings or {})
        self.settings = config
        self.segmenter = Segmenter(segmented, config.longest_sentence, characters=False)
        embedding_class = AffixEmbedding if has_affixes(vocabulary) else WordEmbedding
        self.embedding = embedding_class(
            vocabulary,
            config.embedding_width,
            config.cased,
            config.numbers,
            config.word_dropout,
            config.embedding_dropout,
            trainable=not config.frozen_embeddings,
        )
        self.word_lstm = TimeDistributed(BiLSTM(config.word_units))
        self.word_pool = TimeDistributed(AttentionPool(return_attention=True, counting=config.counting))
        self.sentence_dropout = keras.layers.Dropout(config.sentence_dropout)
        self.sentence_lstm = BiLSTM(config.sentence_units)
        self.sentence_pool = AttentionPool(return_attention=True, counting=config.counting)
        self.bag = WordBag(config.bag_units) if config.bag_units else None
        self.ngram_term = NGramTerm(terms, targets, pieces, bent) if len(terms) else None
        self.targets = targets
        self.bent = bent
        self.width = config.sentence_units * (6 if config.counting else 2) + 2 * config.bag_units

    def build(self, text_shape: Shape | None = None) -> None:
        config = self.settings
        table_shape = (None, config.embedding_width)
        self.embedding.build()
        self.word_lstm.build((None, None, None), table_shape)
        self.word_pool.build((None, None, None, 2 * config.word_units))
        self.sentence_lstm.build((None, None, config.word_units * (6 if config.counting else 2)))
        self.sentence_pool.build((None, None, 2 * config.sentence_units))
        if self.bag is not None:
            self.bag.build((None, None, None), table_shape)

    def _run_network(
        self, token_ids: tf.RaggedTensor, unique_tokens: tf.Tensor, training: bool
    ) -> tuple[tf.Tensor, ...]:
        """Return the document vectors, and the flat α and β."""
        word_ids, table = self.embedding(token_ids, unique_tokens, training=training)
        skip_features = []
        word_prior = None
        sentence_prior = None
        if self.bag is not None:
            # Attention is biased toward the words that the skip connection uses.
            bag, salience = self.bag(word_ids, table)
            skip_features.append(bag)
            word_prior = salience.flat_values
            sentence_prior = sum_ragged_rows(salience.values)
        sentences, alpha = self.word_pool(self.word_lstm(word_ids, table=table, training=training), prior=word_prior)
        sentences = sentences.with_values(self.sentence_dropout(sentences.values, training=training))
        document, beta = self.sentence_pool(self.sentence_lstm(sentences, training=training), prior=sentence_prior)
        return tf.concat([document, *skip_features], 1), alpha.flat_values, beta.values

    def call(self, text: tf.Tensor, training: bool = False) -> dict[str, Any]:
        token_ids, unique_tokens = self.segmenter.tokenize(text)
        vector, alpha, beta = self._run_network(token_ids, unique_tokens, training)
        outputs = {"vector": vector}
        if self.ngram_term is not None:
            outputs["eta"], salience = self.ngram_term(merge_sentences(token_ids), unique_tokens)
            share = self.ngram_term.share.value
            mass = (1 - share) * combine_attention(token_ids, alpha, beta) + share * normalize_salience(
                token_ids, salience
            )
            alpha, beta = split_attention(token_ids, mass)
        tokens = token_ids.with_flat_values(tf.gather(unique_tokens, token_ids.flat_values))
        return outputs | to_attention_outputs(tokens, alpha, beta)

    def compute_output_spec(self, text: keras.KerasTensor, training: bool = False) -> dict[str, keras.KerasTensor]:
        eta_spec = {} if self.ngram_term is None else {"eta": keras.KerasTensor((None, self.targets))}
        return super().compute_output_spec(text) | eta_spec

    def flag_unknown_words(self, text: tf.Tensor) -> tf.Tensor:
        """Return whether each word of all the texts is out of vocabulary."""
        return self.embedding.table.lookup(self.embedding.normalize_case(self.segmenter(text).flat_values)) == 0

    def get_vocabulary(self) -> Sequence[str]:
        """Return the words of the embedding."""
        return Vocabulary(self.embedding.packed_vocabulary)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {
            "vocabulary": self.embedding.packed_vocabulary,
            "segmented": self.segmenter.segmented,
            "settings": asdict(self.settings),
            "terms": "" if self.ngram_term is None else self.ngram_term.counter.packed_terms,
            "targets": self.targets,
            "pieces": "" if self.ngram_term is None else self.ngram_term.counter.packed_subwords,
            "bent": self.bent,
        }
