"""Text embeddings from a pretrained backbone."""

import weakref
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf
from tqdm.auto import tqdm

from textrisk_tf.batching import concatenate_batches, make_text_batches, map_in_threads, to_flat_array
from textrisk_tf.errors import InputError
from textrisk_tf.layers.bert_encoder import BertEncoder
from textrisk_tf.schema.frames import require_text_sequence
from textrisk_tf.text.backbones import DEFAULT_BACKBONE, Pretrained, load_encoder

# Tracing a backbone takes as long as encoding dozens of texts, so it is done once for each encoder.
_FUNCTION_CACHE: weakref.WeakKeyDictionary[BertEncoder, Any] = weakref.WeakKeyDictionary()


def embed(
    texts: Iterable[str],
    backbone: Pretrained | BertEncoder = DEFAULT_BACKBONE,
    tokenizer: Pretrained | None = None,
    **settings: Any,
) -> np.ndarray:
    """Embed each text as one vector with a pretrained backbone.

    For a pretrained backbone, a segment's vector equals the L2-normalized embedding of sentence-transformers.

    Args:
        texts: The texts. A missing one counts as empty.
        backbone: A backbone's name or directory, or a `BertEncoder`.
        tokenizer: The source of the tokenizer, if the backbone has none.
        **settings: Fields of `BertSettings`, such as `token_pooling` or `window`.

    Returns:
        An array `[texts, width]` with the mean of each text's segment vectors, or zeros for an empty text.
    """
    require_text_sequence(texts)
    if isinstance(backbone, BertEncoder) and (tokenizer or settings):
        raise InputError("`backbone` is a BertEncoder, which has a tokenizer and settings. Omit those arguments.")
    encoder = backbone if isinstance(backbone, BertEncoder) else load_encoder(backbone, settings, tokenizer)
    segment_vectors, inverse_indices = encode_unique_texts(encoder, to_flat_array(list(texts), "string"))
    return np.nan_to_num(tf.reduce_mean(segment_vectors, 1).numpy())[inverse_indices]


def encode_unique_texts(
    encoder: BertEncoder, texts: np.ndarray, verbose: bool = False
) -> tuple[tf.RaggedTensor, np.ndarray]:
    """Return the segment vectors `[unique texts, (segments), width]`, and the index into them of each of `texts`."""
    inverse_indices, unique_texts = pd.factorize(texts)
    # Sorting by length minimizes padding.
    order = np.argsort([len(text) for text in unique_texts], kind="stable")
    sorted_texts = np.asarray(unique_texts, object)[order]
    with encoder.use_device_batch_sizes():
        encode = _get_concrete_function(encoder)
        row_slices = make_text_batches(sorted_texts, encoder.batch_bytes)
    results = map_in_threads(lambda row_slice: encode(tf.constant(sorted_texts[row_slice], tf.string)), row_slices)
    segment_vectors = concatenate_batches(tqdm(results, "Encoding", len(row_slices), disable=None if verbose else True))
    return segment_vectors, np.argsort(order)[inverse_indices]


def _get_concrete_function(encoder: BertEncoder) -> Any:
    if encoder not in _FUNCTION_CACHE:
        # A strong reference from the cached value would keep the weak key alive.
        proxy = weakref.proxy(encoder)
        function = tf.function(lambda texts: proxy.encode_segments(texts), autograph=False)
        _FUNCTION_CACHE[encoder] = function.get_concrete_function(tf.TensorSpec([None], tf.string))
    return _FUNCTION_CACHE[encoder]
