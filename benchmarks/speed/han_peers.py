"""The paper's HAN as one would write it in PyTorch, and in stock Keras."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import spacy
import tensorflow as tf
import torch
from torch import nn
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence, pad_sequence

Document = list[np.ndarray]


class SpacyTokenizer:
    """Converts texts to sentences of word ids, without a Python object for each token."""

    def __init__(self, vocabulary: Sequence[str]) -> None:
        self.pipeline = spacy.blank("en")
        self.pipeline.add_pipe("sentencizer")
        self.ids = {self.pipeline.vocab.strings.add(word): word_id for word_id, word in enumerate(vocabulary, 2)}

    def __call__(self, texts: Sequence[str]) -> list[Document]:
        documents = []
        for doc in self.pipeline.pipe(" ".join(text.split()) for text in texts):
            words, starts = doc.to_array(["ORTH", "SENT_START"]).T
            ids = np.array([self.ids.get(word, 1) for word in words.tolist()])
            documents.append(np.split(ids, np.flatnonzero(starts == 1)[1:]))
        return documents


class TorchEncoder(nn.Module):
    """A BiLSTM and attention that skip padding."""

    def __init__(self, width: int, units: int) -> None:
        super().__init__()
        self.dropout = nn.Dropout(0.25)
        self.lstm = nn.LSTM(width, units, bidirectional=True)
        self.score = nn.Linear(2 * units, 1, bias=False)

    def forward(self, packed: PackedSequence) -> torch.Tensor:
        states = self.lstm(packed._replace(data=self.dropout(packed.data)))[0].data
        row_ids = packed.sorted_indices[torch.cat([torch.arange(size) for size in packed.batch_sizes.tolist()])]
        weights = self.score(states).exp()
        sequence_count = len(packed.sorted_indices)
        totals = torch.zeros(sequence_count, states.shape[1]).index_add(0, row_ids, weights * states)
        return totals / torch.zeros(sequence_count, 1).index_add(0, row_ids, weights)


class TorchHAN(nn.Module):
    def __init__(self, vocabulary_size: int, target_count: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocabulary_size + 2, 300).requires_grad_(False)
        self.word_encoder = TorchEncoder(300, 20)
        self.sentence_encoder = TorchEncoder(40, 40)
        self.head = nn.Linear(80, target_count)

    def forward(self, documents: list[Document]) -> torch.Tensor:
        sentences = [torch.from_numpy(sentence) for document in documents for sentence in document]
        ids = pack_padded_sequence(pad_sequence(sentences), list(map(len, sentences)), enforce_sorted=False)
        counts = list(map(len, documents))
        vectors = self.word_encoder(ids._replace(data=self.embedding(ids.data))).split(counts)
        return self.head(
            self.sentence_encoder(pack_padded_sequence(pad_sequence(vectors), counts, enforce_sorted=False))
        )

    def train_on(self, documents: list[Document], y: np.ndarray, optimizer: Any) -> None:
        self.train()
        for start in range(0, len(documents), 8):
            eta = self(documents[start : start + 8])
            optimizer.zero_grad()
            (eta.exp() - torch.from_numpy(y[start : start + 8]) * eta).mean().backward()
            optimizer.step()

    def score(self, documents: list[Document], batch_size: int = 64) -> torch.Tensor:
        self.eval()
        with torch.inference_mode():
            return torch.cat(
                [self(documents[start : start + batch_size]).exp() for start in range(0, len(documents), batch_size)]
            )


def pad_documents(documents: list[Document]) -> np.ndarray:
    return (
        tf.ragged.constant([[sentence.tolist() for sentence in document] for document in documents]).to_tensor().numpy()
    )


def build_keras_han(vocabulary_size: int, target_count: int) -> keras.Model:
    """Build a HAN on padded tensors. It reshapes, since Keras's TimeDistributed would unroll or drop sentences."""

    class KerasEncoder(keras.layers.Layer):
        def __init__(self, units: int) -> None:
            super().__init__()
            self.dropout = keras.layers.Dropout(0.25)
            self.score = keras.layers.Dense(1, use_bias=False)
            self.lstm = keras.layers.Bidirectional(keras.layers.LSTM(units, return_sequences=True))

        def call(self, inputs: tf.Tensor, is_token: tf.Tensor) -> tf.Tensor:
            states = self.lstm(self.dropout(inputs), mask=is_token)
            return tf.reduce_sum(states * tf.nn.softmax(tf.where(is_token[..., None], self.score(states), -1e9), 1), 1)

    class HAN(keras.Model):
        def __init__(self) -> None:
            super().__init__()
            self.embedding = keras.layers.Embedding(vocabulary_size + 2, 300, trainable=False)
            self.word_encoder = KerasEncoder(20)
            self.sentence_encoder = KerasEncoder(40)
            self.head = keras.layers.Dense(target_count, "exponential")

        def call(self, ids: tf.Tensor) -> tf.Tensor:
            folded = tf.reshape(ids, [-1, ids.shape[2]])
            vectors = tf.reshape(self.word_encoder(self.embedding(folded), folded > 0), [-1, ids.shape[1], 40])
            return self.head(self.sentence_encoder(vectors, ids[:, :, 0] > 0))

    model = HAN()
    model.compile("adam", "poisson")
    return model
