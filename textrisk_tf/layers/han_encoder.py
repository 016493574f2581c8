"""The encoder of the hierarchical attention network."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import keras
import tensorflow as tf

from textrisk_tf.layers.attention_pool import AttentionPool
from textrisk_tf.layers.base import Shape, TextEncoder, Vocabulary, register
from textrisk_tf.layers.bilstm import BiLSTM
from textrisk_tf.layers.segmenter import Segmenter
from textrisk_tf.layers.time_distributed import TimeDistributed
from textrisk_tf.layers.word_embedding import WordCodes, WordEmbedding
from textrisk_tf.migration_hook import migrate_config
from textrisk_tf.ops.attention import to_attention_outputs


@dataclass(frozen=True)
class HANSettings:
    """The hyperparameters of a `HANEncoder`.

    Args:
        embedding_width: The size of a word's vector.
        word_units: The LSTM's units in each direction, over the words of a sentence.
        sentence_units: The LSTM's units in each direction, over the sentences of a text.
        counting: Whether pooling adds a maximum and a gated sum, which depend on the number of mentions.
        numbers: Whether a word with digits also gets vectors for its shape and its magnitude.
        cased: Whether words are case-sensitive.
        frozen_embeddings: Whether the word vectors are not trained.
        word_dropout: The fraction of words that are replaced with the unknown word in training.
        embedding_dropout: The dropout rate of the word vectors.
        sentence_dropout: The dropout rate of the sentence vectors.
        longest_sentence: A sentence with more tokens is split into equal chunks.
    """

    embedding_width: int = 64
    word_units: int = 32
    sentence_units: int = 32
    counting: bool = True
    numbers: bool = True
    cased: bool = False
    frozen_embeddings: bool = False
    word_dropout: float = 0.12
    embedding_dropout: float = 0.0
    sentence_dropout: float = 0.1
    longest_sentence: int = 64


PAPER_HAN = HANSettings(
    embedding_width=300,
    word_units=20,
    sentence_units=40,
    counting=False,
    numbers=False,
    cased=True,
    frozen_embeddings=True,
    word_dropout=0.0,
    embedding_dropout=0.25,
    sentence_dropout=0.25,
    longest_sentence=256,
)


@register
class HANEncoder(TextEncoder):
    """Encode raw strings `[batch]` as vectors with a hierarchical attention network (HAN).

    A BiLSTM with attention pools the words into sentences, and a second one pools the sentences into a document.

    Args:
        vocabulary: The words that get an embedding.
        segmented: Whether the text already has one sentence per line and spaces between its tokens.
        settings: The fields of `HANSettings` that differ from its defaults.

    Returns:
        A dict with the documents' `vector`, `[batch, width]`, and four ragged tensors. `tokens`, `sentence_index` and
        `word_attention` have an entry for each token, and `sentence_attention` has one for each sentence.
    """

    # The number of independent networks whose vectors of size `width` lie side by side.
    members = 1

    def __init__(
        self, vocabulary: Sequence[str], segmented: bool = False, settings: dict[str, Any] | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.settings = HANSettings(**settings or {})
        self.segmenter = Segmenter(segmented, self.settings.longest_sentence)
        self.embedding = WordEmbedding(
            vocabulary,
            width=self.settings.embedding_width * self.members,
            cased=self.settings.cased,
            numbers=self.settings.numbers,
            word_dropout=self.settings.word_dropout,
            dropout=self.settings.embedding_dropout,
            trainable=not self.settings.frozen_embeddings,
        )
        self._create_sequence_layers()

    def _create_sequence_layers(self) -> None:
        self.word_lstm = TimeDistributed(BiLSTM(self.settings.word_units))
        self.word_pool = TimeDistributed(AttentionPool(return_attention=True, counting=self.settings.counting))
        self.sentence_dropout = keras.layers.Dropout(self.settings.sentence_dropout)
        self.sentence_lstm = BiLSTM(self.settings.sentence_units)
        self.sentence_pool = AttentionPool(return_attention=True, counting=self.settings.counting)
        self.width = self._get_pooled_width(self.settings.sentence_units)

    def _get_pooled_width(self, lstm_units: int) -> int:
        return 2 * lstm_units * (3 if self.settings.counting else 1)

    def build(self, text_shape: Shape | None = None) -> None:
        settings = self.settings
        self.embedding.build()
        self.word_lstm.build((None, None, None), (None, settings.embedding_width))
        self.word_pool.build((None, None, None, 2 * settings.word_units))
        self.sentence_lstm.build((None, None, self._get_pooled_width(settings.word_units)))
        self.sentence_pool.build((None, None, 2 * settings.sentence_units))

    def encode_tokens(
        self, token_ids: tf.RaggedTensor, unique_tokens: tf.Tensor | WordCodes, training: bool = False
    ) -> tuple[tf.Tensor, ...]:
        """Return the document vectors `[batch, width]` and the flat α and β, for the result of `Segmenter.tokenize`."""
        table_indices, table = self.embedding(token_ids, unique_tokens, training=training)
        sentences, alpha = self.word_pool(self.word_lstm(table_indices, table=table, training=training))
        sentences = sentences.with_values(self.sentence_dropout(sentences.values, training=training))
        documents, beta = self.sentence_pool(self.sentence_lstm(sentences, training=training))
        return documents, alpha.flat_values, beta.values

    def call(self, text: tf.Tensor, training: bool = False) -> dict[str, Any]:
        token_ids, unique_tokens = self.segmenter.tokenize(text)
        vector, alpha, beta = self.encode_tokens(token_ids, unique_tokens, training)
        tokens = token_ids.with_flat_values(tf.gather(unique_tokens, token_ids.flat_values))
        return {"vector": vector} | to_attention_outputs(tokens, alpha, beta)

    def flag_unknown_words(self, text: tf.Tensor) -> tf.Tensor:
        words = self.embedding.normalize_case(self.segmenter(text).flat_values)
        return self.embedding.table.lookup(words) == 0

    def get_vocabulary(self) -> Sequence[str]:
        return Vocabulary(self.embedding.packed_vocabulary)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {
            "vocabulary": self.embedding.packed_vocabulary,
            "segmented": self.segmenter.segmented,
            "settings": asdict(self.settings),
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "HANEncoder":
        layer_class, config = migrate_config(cls, config)
        return layer_class(**config)
