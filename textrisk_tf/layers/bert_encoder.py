"""A text encoder with a pretrained transformer backbone."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from textrisk_tf.errors import InputError, require_choice
from textrisk_tf.layers.attention_pool import AttentionPool
from textrisk_tf.layers.base import Shape, TextEncoder, Vocabulary, register
from textrisk_tf.layers.keras_nlp_transformer import KerasNLPTransformer
from textrisk_tf.layers.subword_tokenizers import SubwordTokenizer
from textrisk_tf.layers.transformer import Transformer, TransformerShape
from textrisk_tf.ops import strings
from textrisk_tf.ops.attention import to_attention_outputs
from textrisk_tf.ops.ragged import from_splits, get_row_ids, normalize_by_row, split_long_sentences

# Small enough for the states to fit in the CPU cache.
_CPU_TOKENS_PER_PASS = 1024
# Two batches run concurrently, each with two parallel loop iterations.
_CONCURRENT_PASSES = 4
# The activation memory budget of a micro-batch: a quarter of Colab's smallest GPU.
_ACTIVATION_BYTES = 4 * 2**30


@dataclass(frozen=True)
class BertSettings:
    """The hyperparameters of a `BertEncoder`.

    Args:
        segments: "windows" of equal length, or "sentences". Either way the whole text is read.
        window: The maximum number of tokens in a segment, including the two special tokens and the prompt.
        token_pooling: A segment's vector: the "mean" or "max" of its states, the "cls" token's, or the "pooler"'s.
        segment_pooling: The text's vector: the "mean" of its segments', or their "attention"-weighted sum.
        standardised: Whether segment vectors are L2-normalized, and then standardized with the training statistics.
        dropout: The dropout rate of the segment vectors.
        trained_layers: The number of trainable top layers; 0 for a frozen backbone.
        plain_text: Whether curly quotes, special spaces and decomposed accents are normalized.
        prompt: Text that is prepended to every segment.
        bfloat16: Whether encoding rounds its matrix products to bfloat16, which some processors compute faster.
        members: The number of poolings of the segments, for as many heads. Their vectors lie side by side.
    """

    segments: str = "windows"
    window: int = 256
    token_pooling: str = "mean"
    segment_pooling: str = "attention"
    standardised: bool = True
    dropout: float = 0.08
    trained_layers: int = 0
    plain_text: bool = False
    prompt: str = ""
    bfloat16: bool = False
    members: int = 1

    def __post_init__(self) -> None:
        require_choice("segments", self.segments, ("windows", "sentences"))
        require_choice("token_pooling", self.token_pooling, ("mean", "max", "cls", "pooler"))
        require_choice("segment_pooling", self.segment_pooling, ("mean", "attention"))
        if self.window < 3:
            raise InputError(f"window must be at least 3 tokens, not {self.window}.")


PAPER_BERT = {
    "segments": "sentences",
    "window": 512,
    "token_pooling": "cls",
    "segment_pooling": "mean",
    "standardised": False,
    "dropout": 0.0,
}


@register
class BertEncoder(TextEncoder):
    """Encode raw strings `[batch]` as vectors, by applying a BERT-like backbone to each segment of a text.

    `build_risk_bert` creates one with pretrained weights.

    Args:
        tokenizer: The backbone's tokenizer.
        shape: The fields of `TransformerShape`.
        settings: The fields of `BertSettings` that differ from its defaults.
        keras_nlp_config: The `architecture` and `arguments` of `KerasNLPTransformer`, if KerasNLP runs it.

    Returns:
        A dict like `HANEncoder`'s, with segments for sentences. A token's `word_attention` is the last layer's
        attention, averaged over heads, that it gets from the states that are pooled: all of the segment's for "mean"
        and "max", and otherwise [CLS]. A backbone that KerasNLP runs returns no attention, so there it is the dot
        product of the token's last state with the segment's vector, or 0 if that is negative. Special and prompt tokens
        are left out, and the rest add up to 1.
    """

    batch_bytes = 60_000

    def __init__(
        self,
        tokenizer: SubwordTokenizer,
        shape: dict[str, Any],
        settings: dict[str, Any] | None = None,
        keras_nlp_config: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.settings = BertSettings(**settings or {})
        self.tokenizer = tokenizer
        self.keras_nlp_config = keras_nlp_config
        if keras_nlp_config and self.settings.bfloat16:
            raise InputError("KerasNLP runs this backbone, in float32 only. Omit bfloat16.")
        self.transformer: Transformer | KerasNLPTransformer = (
            KerasNLPTransformer(
                TransformerShape(**shape), keras_nlp_config["architecture"], keras_nlp_config["arguments"]
            )
            if keras_nlp_config
            else Transformer(TransformerShape(**shape))
        )
        if self.settings.token_pooling == "pooler" and not self.transformer.shape.has_pooler:
            raise InputError(
                "This backbone has no pooler that RiskBERT can use. Use the token pooling 'cls' or 'mean'."
            )
        with tf.init_scope():
            prompt_ids = tokenizer.call(tf.constant([self.settings.prompt.rstrip()])).values.numpy()
        self.prefix_ids = np.array([tokenizer.start_id, *prompt_ids], "int64")
        self.window = min(self.settings.window, self.transformer.shape.positions)
        # Each segment gets the prefix and an end token.
        self.added_token_count = len(self.prefix_ids) + 1
        if self.window <= self.added_token_count:
            raise InputError(
                f"The prompt and the special tokens take {self.added_token_count} tokens, which leaves no room for "
                f"text in a window of {self.window}. Shorten the prompt or increase the window."
            )
        self.set_trained_layers(self.settings.trained_layers)
        self.width = self.transformer.shape.width
        is_learned = self.settings.segment_pooling == "attention"
        self.pool = AttentionPool(return_attention=True, members=self.settings.members, trainable=is_learned)
        self.dropout = keras.layers.Dropout(self.settings.dropout)
        self.training_dtype = "float32"
        self.tokens_per_pass = _CPU_TOKENS_PER_PASS

    @contextmanager
    def use_device_batch_sizes(self) -> Iterator[None]:
        """Temporarily increase `tokens_per_pass` and `batch_bytes` if a GPU is available.

        A model's graph keeps the CPU sizes, because it may be exported to a server without a GPU.
        """
        previous_tokens_per_pass = self.tokens_per_pass
        previous_batch_bytes = self.batch_bytes
        if tf.config.list_logical_devices("GPU"):
            bytes_per_token = self.transformer.shape.estimate_activation_bytes(self.window, 0)
            max_tokens_per_pass = _ACTIVATION_BYTES // (_CONCURRENT_PASSES * bytes_per_token)
            factor = max(max_tokens_per_pass // self.tokens_per_pass, 1)
            self.tokens_per_pass *= factor
            self.batch_bytes *= factor
        try:
            yield
        finally:
            self.tokens_per_pass = previous_tokens_per_pass
            self.batch_bytes = previous_batch_bytes

    @contextmanager
    def use_training_dtype(self, dtype: str) -> Iterator[None]:
        """Temporarily train in mixed precision. `dtype` is not saved, so a file does not depend on the device."""
        self.training_dtype = dtype
        try:
            yield
        finally:
            self.training_dtype = "float32"

    @property
    def micro_batch_tokens(self) -> int:
        """The maximum number of tokens in a training micro-batch, padding included."""
        bytes_per_token = self.transformer.shape.estimate_activation_bytes(self.window, self.settings.trained_layers)
        return _ACTIVATION_BYTES // bytes_per_token

    def split_micro_batches(self, text: tf.Tensor, text_column_count: int = 1) -> tf.Tensor:
        """Return the row splits that divide `text` into micro-batches.

        Each has at most `micro_batch_tokens // text_column_count` padded tokens, or else a single text.
        """
        ids = self.segment(text)
        padded_length = tf.maximum(tf.reduce_max(ids.values.row_lengths()), 0) + self.added_token_count
        token_offsets = ids.row_splits * padded_length
        max_tokens = self.micro_batch_tokens // text_column_count
        end_by_start = tf.searchsorted(token_offsets, token_offsets + max_tokens, "right") - 1

        def append_split(row_splits: tf.Tensor) -> list[tf.Tensor]:
            start = row_splits[-1]
            return [tf.concat([row_splits, [tf.maximum(end_by_start[start], start + 1)]], 0)]

        return tf.while_loop(
            lambda row_splits: row_splits[-1] < tf.size(text),
            append_split,
            [tf.constant([0])],
            [tf.TensorShape([None])],
        )[0]

    def set_trained_layers(self, layer_count: int) -> None:
        """Make the backbone's top `layer_count` layers trainable, and freeze the others."""
        if layer_count and self.transformer.has_shared_blocks:
            layer_count = self.transformer.shape.layers
        self.settings = replace(self.settings, trained_layers=layer_count)
        self.transformer.set_trained_layers(layer_count, self.settings.token_pooling == "pooler")

    def build(self, text_shape: Shape | None = None) -> None:
        self.center = self.add_weight(shape=(self.width,), initializer="zeros", trainable=False, name="center")
        self.scale = self.add_weight(shape=(), initializer="ones", trainable=False, name="scale")
        self.pool.build((None, None, self.settings.members * self.width))
        # Attention with a zero kernel is mean pooling.
        self.pool.kernel.assign(tf.zeros_like(self.pool.kernel))

    def segment(self, text: tf.Tensor) -> tf.RaggedTensor:
        """Return the token ids `[batch, (segments), (tokens)]`, without special tokens."""
        text = tf.reshape(text, [-1])
        if self.settings.plain_text:
            text = strings.normalize_typography(text)
        if self.settings.segments == "sentences":
            single_line = tf.strings.regex_replace(strings.to_valid_utf8(text), r"[\s\p{Zs}]+", " ")
            sentences = strings.split(strings.mark_sentences(single_line), "\n")
            ids = sentences.with_values(self._tokenize(tf.strings.regex_replace(sentences.values, "\t", " ")))
        else:
            ids = from_splits(self._tokenize(text), tf.range(tf.size(text, tf.int64) + 1))
        return split_long_sentences(ids, self.window - self.added_token_count)

    def _tokenize(self, text: tf.Tensor) -> tf.RaggedTensor:
        text = tf.strings.strip(text)
        prompt = self.settings.prompt
        if trailing_space := prompt.removeprefix(prompt.rstrip()):
            # A byte-level vocabulary attaches the prompt's trailing space to the text's first word.
            text = tf.where(text == "", text, trailing_space + text)
        return self.tokenizer(text)

    def pad_segments(
        self, segments: tf.RaggedTensor, segment_indices: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """Add the special tokens, the prompt and padding to the selected rows of `segments` `[segments, (tokens)]`.

        Returns:
            Three tensors `[len(segment_indices), steps]`: the token ids, the padding mask, and each step's index in
            `segments.values`, which is -1 for added tokens and padding.
        """
        starts = tf.gather(segments.row_starts(), segment_indices)[:, None]
        lengths = tf.gather(segments.row_lengths(), segment_indices)[:, None]
        steps = tf.range(tf.maximum(tf.reduce_max(lengths), 0) + self.added_token_count)
        prefix_length = len(self.prefix_ids)
        is_text = (steps >= prefix_length) & (steps < prefix_length + lengths)
        token_indices = tf.where(is_text, starts + steps - prefix_length, -1)
        added_ids = tf.gather(np.append(self.prefix_ids, self.tokenizer.end_id), tf.minimum(steps, prefix_length))
        ids = tf.where(is_text, tf.gather(segments.values, tf.maximum(token_indices, 0)), added_ids)
        return ids, steps <= prefix_length + lengths, token_indices

    def _encode_selected(
        self, segments: tf.RaggedTensor, segment_indices: tf.Tensor, dtype: str
    ) -> tuple[tf.Tensor, ...]:
        """Return the selected segments' vectors, and each step's attention and token index, from one forward pass."""
        ids, mask, token_indices = self.pad_segments(segments, segment_indices)
        states, attentions = self.transformer.run(ids, mask, dtype)
        if self.settings.token_pooling in ("mean", "max"):
            float_mask = tf.cast(mask, tf.float32)
            pooling_weights = float_mask / tf.reduce_sum(float_mask, 1, keepdims=True)
        else:
            pooling_weights = tf.one_hot(tf.zeros_like(segment_indices), tf.shape(ids)[1])
        if self.settings.token_pooling == "max":
            vectors = tf.reduce_max(tf.where(mask[:, :, None], states, tf.float32.min), 1)
        else:
            vectors = tf.matmul(pooling_weights[:, None, :], states)[:, 0]
        if self.settings.token_pooling == "pooler":
            vectors = self.transformer.pool(vectors)
        if attentions:
            step_attention = tf.matmul(pooling_weights[:, None, :], tf.reduce_mean(attentions[-1], 1))[:, 0]
        else:
            step_attention = tf.nn.relu(tf.linalg.matvec(states, vectors))
        return vectors, tf.reshape(step_attention, [-1]), tf.reshape(token_indices, [-1])

    def _encode_in_passes(self, segments: tf.RaggedTensor) -> tuple[tf.Tensor, ...]:
        """Apply `_encode_selected` to all segments, longest first, with about `tokens_per_pass` tokens in each pass."""
        lengths = segments.row_lengths()
        segment_count = tf.size(segments.row_splits) - 1
        order = tf.math.top_k(tf.cast(lengths, tf.float32), segment_count).indices
        dtype = "bfloat16" if self.settings.bfloat16 else "float32"

        def encode_next(start: tf.Tensor, pass_index: tf.Tensor, arrays: list[tf.TensorArray]) -> tuple[Any, ...]:
            padded_length = tf.cast(tf.gather(lengths, order[start]), tf.int32) + self.added_token_count
            end = start + tf.maximum(self.tokens_per_pass // padded_length, 1)
            outputs = self._encode_selected(segments, order[start:end], dtype)
            arrays = [array.write(pass_index, output) for array, output in zip(arrays, outputs, strict=True)]
            return end, pass_index + 1, arrays

        # An empty first element lets `concat` succeed when there are no segments.
        arrays = []
        for empty in (tf.zeros([0, self.width]), tf.zeros([0]), tf.zeros([0], tf.int64)):
            array = tf.TensorArray(empty.dtype, 1, True, infer_shape=False, element_shape=[None, *empty.shape[1:]])
            arrays.append(array.write(0, empty))
        *_, arrays = tf.while_loop(
            lambda start, *_: start < segment_count, encode_next, (0, 1, arrays), parallel_iterations=2
        )
        vectors, step_attention, token_indices = (array.concat() for array in arrays)
        return tf.math.unsorted_segment_sum(vectors, order, segment_count), step_attention, token_indices

    def _encode(self, segments: tf.RaggedTensor, training: bool) -> tuple[tf.Tensor, tf.Tensor]:
        """Return each segment's vector and each token's α."""
        segment_count = tf.size(segments.row_splits) - 1
        if training:
            outputs = self._encode_selected(segments, tf.range(segment_count), self.training_dtype)
        else:
            outputs = self._encode_in_passes(segments)
        vectors, step_attention, token_indices = outputs
        vectors = tf.ensure_shape(vectors, [None, self.width])
        token_attention = tf.math.unsorted_segment_sum(step_attention, token_indices, tf.size(segments.values)) + 1e-30
        alpha = normalize_by_row(token_attention, get_row_ids(segments.row_splits), segment_count)
        if self.settings.standardised:
            vectors = tf.math.l2_normalize(vectors, 1)
        return vectors, alpha

    def encode_segments(self, text: tf.Tensor, training: bool = False) -> tf.RaggedTensor:
        """Return the segment vectors `[batch, (segments), width]`."""
        ids = self.segment(text)
        vectors, _ = self._encode(ids.values, training)
        return ids.with_values(vectors)

    def _pool_with_attention(self, features: tf.RaggedTensor, training: bool) -> tuple[tf.Tensor, tf.RaggedTensor]:
        standardized = tf.tile((features.values - self.center.value) / self.scale.value, [1, self.settings.members])
        return self.pool(features.with_values(self.dropout(standardized, training=training)))

    def pool_segments(self, features: tf.RaggedTensor, training: bool = False) -> tf.Tensor:
        """Pool the result of `encode_segments` into text vectors `[batch, width]`."""
        return self._pool_with_attention(features, training)[0]

    def call(self, text: tf.Tensor, training: bool = False) -> dict[str, Any]:
        ids = self.segment(text)
        segment_vectors, alpha = self._encode(ids.values, training and self.settings.trained_layers > 0)
        vector, beta = self._pool_with_attention(ids.with_values(segment_vectors), training)
        tokens = ids.with_flat_values(tf.gather(self.tokenizer.vocabulary_tensor, ids.flat_values))
        return {"vector": vector} | to_attention_outputs(tokens, alpha, beta.values)

    def flag_unknown_words(self, text: tf.Tensor) -> tf.Tensor:
        """Flag the words that are split into several subwords or mapped to the unknown token."""
        words = self.tokenizer.split_words(self.tokenizer.normalize_text(text)).values
        unique_words, inverse_indices = tf.unique(words)
        subword_ids = self.tokenizer.split_subwords(unique_words)
        is_unknown = (subword_ids.row_lengths() > 1) | tf.reduce_any(subword_ids == self.tokenizer.unknown_id, 1)
        return tf.gather(is_unknown, inverse_indices)

    def get_vocabulary(self) -> Sequence[str]:
        return Vocabulary(self.tokenizer.packed_vocabulary)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {
            "tokenizer": keras.saving.serialize_keras_object(self.tokenizer),
            "shape": asdict(self.transformer.shape),
            "settings": asdict(self.settings),
            "keras_nlp_config": self.keras_nlp_config,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "BertEncoder":
        return cls(**config | {"tokenizer": keras.saving.deserialize_keras_object(config["tokenizer"])})
