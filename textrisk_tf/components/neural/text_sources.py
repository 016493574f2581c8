"""The representations of a dataset's texts from which a training step computes text vectors."""

from contextlib import AbstractContextManager, nullcontext

import keras
import numpy as np
import tensorflow as tf

from textrisk_tf.components.neural.network import Network
from textrisk_tf.dataset.training_data import Dataset
from textrisk_tf.layers import BertEncoder
from textrisk_tf.ops.ragged import from_splits, gather_rows, split_long_sentences, to_row_splits
from textrisk_tf.text.embedding import encode_unique_texts


class TextSource:
    """Provides a training step with the text vectors of a batch of rows.

    Attributes:
        is_cached: Whether the encoder's output is precomputed, so that a row's cost is independent of its length.
        word_count: The number of tokens in all rows, if the encoder has kernels that XLA can compile.
        backbone_variables: The trainable variables of a pretrained model, which use `TrainingConfig.backbone_rate`.
    """

    is_cached = False
    word_count = 0
    backbone_variables: tuple[keras.Variable, ...] = ()

    def compute_vectors(self, network: Network, row_indices: tf.Tensor, training: bool) -> list[tf.Tensor]:
        """Return each text column's vectors, `[rows, members × width]`."""
        raise NotImplementedError

    def split_micro_batches(self, row_indices: tf.Tensor) -> tf.Tensor:
        """Return row splits of `row_indices` that bound the memory of a trainable backbone."""
        raise NotImplementedError

    def use_dtype(self, dtype: str) -> AbstractContextManager[None]:
        """Return a context in which a trainable backbone computes in `dtype`."""
        return nullcontext()


class TokenizedTexts(TextSource):
    """The HAN's texts, as indices into one table of word codes, so that a training step processes no strings."""

    def __init__(self, network: Network, dataset: Dataset) -> None:
        self.texts = {}
        for text in dataset.schema.texts:
            encoder = network.get_encoder(text)
            documents, unique_tokens = _tokenize_column(dataset, text)
            self.word_count += len(documents.flat_values)
            self.texts[text] = (
                split_long_sentences(documents, encoder.settings.longest_sentence),
                encoder.embedding.encode_words(unique_tokens),
            )

    def compute_vectors(self, network: Network, row_indices: tf.Tensor, training: bool) -> list[tf.Tensor]:
        """Run each text column's encoder on the rows' word codes."""
        vectors = []
        for text, (documents, word_codes) in self.texts.items():
            batch_documents = gather_rows(documents, row_indices)
            unique_ids, inverse_indices = tf.unique(batch_documents.flat_values, tf.int64)
            token_ids = batch_documents.with_flat_values(inverse_indices)
            vectors.append(network.encode_tokens(text, token_ids, word_codes.gather(unique_ids), training)[0])
        return vectors


def _tokenize_column(dataset: Dataset, text: str) -> tuple[tf.RaggedTensor, tf.Tensor]:
    """Return the token ids of all rows, `[rows, (sentences), (tokens)]`, and the unique tokens that they index."""
    batch_ids, batch_tokens = zip(*(batch.get_tokens(text) for batch in dataset.features.iter_batches()), strict=True)
    unique_tokens, inverse_indices = tf.unique(tf.concat(batch_tokens, 0), tf.int64)
    id_mappings = tf.split(inverse_indices, [len(tokens) for tokens in batch_tokens])
    token_ids = tf.concat(
        [tf.gather(mapping, ids.flat_values) for mapping, ids in zip(id_mappings, batch_ids, strict=True)], 0
    )
    document_splits, sentence_splits = (
        to_row_splits(tf.concat([ids.nested_row_lengths()[level] for ids in batch_ids], 0)) for level in (0, 1)
    )
    return from_splits(from_splits(token_ids, sentence_splits), document_splits), unique_tokens


class EncodedTexts(TextSource):
    """A frozen backbone's segment vectors, computed once for each distinct text.

    Attributes:
        segments: The vectors, `[distinct texts, (segments), width]`.
        text_ids: The index in `segments` of each text, `[text columns, rows]`.
    """

    is_cached = True

    def __init__(self, encoder: BertEncoder, dataset: Dataset, verbose: bool) -> None:
        texts = np.concatenate([dataset.features.get_cleaned_texts(text) for text in dataset.schema.texts])
        self.segments, inverse_indices = encode_unique_texts(encoder, texts, verbose)
        self.text_ids = inverse_indices.reshape(len(dataset.schema.texts), -1)

    def compute_vectors(self, network: Network, row_indices: tf.Tensor, training: bool) -> list[tf.Tensor]:
        """Pool the rows' precomputed segment vectors."""
        return [
            network.encoders[0].pool_segments(gather_rows(self.segments, tf.gather(text_ids, row_indices)), training)
            for text_ids in self.text_ids
        ]


class RawTexts(TextSource):
    """The texts as strings, for fine-tuning a backbone."""

    def __init__(self, encoder: BertEncoder, dataset: Dataset) -> None:
        self.encoder = encoder
        self.backbone_variables = tuple(encoder.transformer.trainable_variables)
        self.texts = [tf.constant(dataset.features.get_cleaned_texts(text), tf.string) for text in dataset.schema.texts]

    def compute_vectors(self, network: Network, row_indices: tf.Tensor, training: bool) -> list[tf.Tensor]:
        """Run the backbone on the rows' texts, and pool their segments."""
        with self.encoder.use_device_batch_sizes():
            encoded = [self.encoder.encode_segments(tf.gather(texts, row_indices), training) for texts in self.texts]
        return [self.encoder.pool_segments(segments, training) for segments in encoded]

    def split_micro_batches(self, row_indices: tf.Tensor) -> tf.Tensor:
        """Return the union of the text columns' row splits."""
        row_splits = [
            self.encoder.split_micro_batches(tf.gather(texts, row_indices), len(self.texts)) for texts in self.texts
        ]
        return tf.sort(tf.unique(tf.concat(row_splits, 0))[0])

    def use_dtype(self, dtype: str) -> AbstractContextManager[None]:
        """Return a context in which the backbone computes in `dtype`."""
        return self.encoder.use_training_dtype(dtype)
