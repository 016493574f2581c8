"""What a model's encoders read in a batch of texts, for the code that shows or counts words.

An encoder's own methods split raw strings, which is right only for a model without a text pipeline.
"""

from collections.abc import Iterable

import numpy as np
import tensorflow as tf

from textrisk_tf.batching import make_text_batches
from textrisk_tf.layers import HANEncoder, TfidfEncoder
from textrisk_tf.layers.base import TextEncoder
from textrisk_tf.layers.batch import ProcessedTexts, Tokenizer
from textrisk_tf.ops.ngrams import Words, split_words
from textrisk_tf.text.pipeline import TextPipeline
from textrisk_tf.text.pipeline.processed_texts import PipelineOutput


def join_and_decode(batches: Iterable[ProcessedTexts]) -> np.ndarray:
    """Return the cleaned texts of all `batches` as one object array of `str`."""
    return np.array([text.decode() for batch in batches for text in batch.join_texts().numpy()], object)


def clean_texts(tokenizer: Tokenizer, texts: np.ndarray) -> np.ndarray:
    """Return `texts` without what `tokenizer` masks, excludes or drops as a copy."""
    if not isinstance(tokenizer, TextPipeline):
        return texts
    batches = (
        tf.constant(texts[row_slice], tf.string) for row_slice in make_text_batches(texts, TextEncoder.batch_bytes)
    )
    return join_and_decode(map(tokenizer.tokenize, batches))


def split_encoder_words(tokenizer: Tokenizer, encoder: TextEncoder, texts: tf.Tensor) -> Words:
    """Return the words of `texts` `[batch]`, in the form in which `encoder`'s vocabulary would have them."""
    if not isinstance(tokenizer, TextPipeline):
        return encoder.split_words(texts) if isinstance(encoder, TfidfEncoder) else split_words(texts)
    return _select_encoder_words(encoder, tokenizer.tokenize(texts))


def read_encoder_words(tokenizer: Tokenizer, encoder: TextEncoder, texts: tf.Tensor) -> tuple[Words, tf.Tensor]:
    """Return the results of `split_encoder_words` and `flag_unknown_words`, from one pass of the text pipeline."""
    if not isinstance(tokenizer, TextPipeline):
        return split_encoder_words(tokenizer, encoder, texts), encoder.flag_unknown_words(texts)
    processed = tokenizer.tokenize(texts)
    return _select_encoder_words(encoder, processed), _flag_unknown_terms(encoder, processed)


def flag_unknown_words(tokenizer: Tokenizer, encoder: TextEncoder, texts: tf.Tensor) -> tf.Tensor:
    """Return whether each word that `encoder` reads in `texts` `[batch]` is outside its vocabulary."""
    if not isinstance(tokenizer, TextPipeline):
        return encoder.flag_unknown_words(texts)
    return _flag_unknown_terms(encoder, tokenizer.tokenize(texts))


def _select_encoder_words(encoder: TextEncoder, processed: PipelineOutput) -> Words:
    return processed.words if isinstance(encoder, TfidfEncoder | HANEncoder) else split_words(processed.join_texts())


def _flag_unknown_terms(encoder: TextEncoder, processed: PipelineOutput) -> tf.Tensor:
    if isinstance(encoder, TfidfEncoder):
        return encoder.counter.get_word_ids(processed.words) == 0
    if isinstance(encoder, HANEncoder):
        token_ids, terms = processed.sentences
        is_unknown = encoder.embedding.table.lookup(encoder.embedding.normalize_case(terms)) == 0
        return tf.gather(is_unknown, token_ids.flat_values)
    return encoder.flag_unknown_words(processed.join_texts())
