"""The token-to-token attention of RiskBERT's transformer."""

import pandas as pd
import tensorflow as tf

from textrisk_tf.errors import InputError
from textrisk_tf.inference.fitted_model import FittedModel, as_fitted_model
from textrisk_tf.layers import BertEncoder


def token_attention(
    model: FittedModel, text: str, layer: int = -1, head: int | None = None, segment: int = 0
) -> pd.DataFrame:
    """Return RiskBERT's attention between the tokens of one window or sentence of a text.

    Args:
        model: A fitted estimator with the component "bert".
        text: The text.
        layer: The backbone's layer, counted from 0; by default the last.
        head: The attention head, counted from 0; by default the mean of all.
        segment: The window or sentence, counted from 0.

    Returns:
        A square table of the attention from each token (the rows) to each token (the columns).
    """
    model = as_fitted_model(model)
    encoder = model.schema_.texts and model.model_.encoder_of(model.schema_.texts[0], BertEncoder)
    if not encoder:
        raise InputError("Only RiskBERT has token-to-token attention.")
    if encoder.keras_nlp_config:
        raise InputError(
            f"KerasNLP's {encoder.keras_nlp_config['architecture']} returns no token-to-token attention. "
            "Use explain_record for the effect of each word."
        )
    segments = encoder.segment(model.model_.predictor.tokenizer.tokenize(tf.constant([text])).join_texts()).values
    segment_count = int(segments.nrows())
    shape = encoder.transformer.shape
    for name, index, count in (
        ("layer", layer, shape.layers),
        ("head", head or 0, shape.heads),
        ("segment", segment, segment_count),
    ):
        if not -count <= index < count:
            raise InputError(f"There is no {name} {index}: there are {count}, counted from 0.")
    token_ids, mask, _ = encoder.pad_segments(segments, tf.constant([segment % segment_count]))
    head_attention = encoder.transformer.run(token_ids, mask)[1][layer][0].numpy()
    tokens = [token.decode() for token in tf.gather(encoder.tokenizer.vocabulary_tensor, token_ids[0]).numpy()]
    return pd.DataFrame(head_attention.mean(axis=0) if head is None else head_attention[head], tokens, tokens)
