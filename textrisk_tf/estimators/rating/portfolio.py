"""The rows that give rating tables their volumes, and on which approximate tables are fitted."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
import tensorflow as tf
from scipy import sparse

from textrisk_tf.errors import InputError
from textrisk_tf.estimators.glm_tables import get_term_encoders
from textrisk_tf.inference.scoring_counts import raise_for_unscored_rows
from textrisk_tf.layers import TfidfEncoder
from textrisk_tf.layers.batch import Batch
from textrisk_tf.models import RiskModel
from textrisk_tf.schema.table_parser import parse_table, to_model_inputs


class Portfolio(NamedTuple):
    """A table's rows as a model reads them.

    Attributes:
        covariates: By name, the values that `ColumnReader` returns.
        term_values: By text, the value of each term in each row, `[rows, terms]`.
        exposure: `[rows]`; 1 by default.
        offset: `[rows]`; 0 by default.
        eta: The model's η without the offset, `[rows, targets]`.
        ngram_eta: The n-gram component's unweighted η, `[rows, targets]`; 0 if there is no such component.
    """

    covariates: dict[str, np.ndarray]
    term_values: dict[str, sparse.csr_array]
    exposure: np.ndarray
    offset: np.ndarray
    eta: np.ndarray
    ngram_eta: np.ndarray


def read_portfolio(model: RiskModel, frame: pd.DataFrame) -> Portfolio:
    """Parse and score `frame`. Raise `InputError` if it is empty or if a row cannot be scored."""
    if not len(frame):
        raise InputError("The table has no rows.")
    schema = model.schema
    columns = parse_table(frame, schema)
    encoders = get_term_encoders(model)
    ngrams = model.component("ngrams")
    covariates: dict[str, list[np.ndarray]] = {name: [] for name in schema.covariates}
    term_values: dict[str, list[sparse.csr_array]] = {text: [] for text in encoders}
    valid_masks = []
    etas = []
    ngram_etas = []
    for batch, valid in _iter_batches(model, columns):
        valid_masks.append(valid)
        etas.append(model.predictor.compute_eta(batch).numpy())
        ngram_etas.append(np.zeros_like(etas[-1]) if ngrams is None else ngrams.get_eta(batch).numpy())
        for name, chunks in covariates.items():
            chunks.append(batch.columns[name].numpy())
        for text, encoder in encoders.items():
            term_values[text].append(_compute_term_values(encoder, batch, text, is_legacy=ngrams is None))
    raise_for_unscored_rows(~np.concatenate(valid_masks))
    return Portfolio(
        covariates={name: np.concatenate(chunks) for name, chunks in covariates.items()},
        term_values={text: sparse.vstack(chunks, format="csr") for text, chunks in term_values.items()},
        exposure=columns[schema.exposure] if schema.exposure else np.ones(len(frame)),
        offset=columns[schema.offset] if schema.offset else np.zeros(len(frame)),
        eta=np.concatenate(etas),
        ngram_eta=np.concatenate(ngram_etas),
    )


def _iter_batches(model: RiskModel, columns: dict[str, np.ndarray]) -> Iterator[tuple[Batch, np.ndarray]]:
    """Yield each batch of the parsed `columns`, with its mask of valid rows."""
    inputs = to_model_inputs(columns, model.schema)
    for row_slice in model.make_batch_slices(inputs):
        tensors = {key: tf.constant(inputs[key][row_slice], dtype) for key, dtype in model.schema.parsed_dtypes.items()}
        batch_columns, valid = model.reader.call(tensors)
        yield model.predictor.make_batch(batch_columns), valid.numpy()


def _compute_term_values(encoder: TfidfEncoder, batch: Batch, text: str, is_legacy: bool) -> sparse.csr_array:
    """Return `[batch, terms]`. In formats 1 to 3 the encoder splits the texts itself."""
    words = encoder.split_words(batch.columns[text]) if is_legacy else batch.get_words(text)
    counts = encoder.counter.count_terms(words)
    values = encoder.compute_tfidf(counts.row_ids, counts.term_ids, counts.counts, batch.row_count)
    coordinates = (counts.row_ids.numpy(), counts.term_ids.numpy())
    return sparse.csr_array((values.numpy(), coordinates), shape=(int(batch.row_count), encoder.term_count))
