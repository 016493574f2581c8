"""The range of the training rows, and the graph ops that detect rows outside it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from textrisk_tf.layers.batch import Batch
from textrisk_tf.schema.column_types import Categorical, Date, Numeric
from textrisk_tf.schema.model_schema import Schema
from textrisk_tf.text.pipeline.token_stream import Flag

# In standard deviations. Another file format may store the same value with different rounding.
_RANGE_TOLERANCE = 1e-5
# Added to the denominator of the unknown share, so that one rare word does not make a short text an outlier.
_PSEUDO_WORD_COUNT = 3.0


@dataclass(frozen=True)
class TextBounds:
    """The limits of a model's texts and of their effect. The field names are keys of saved configs.

    Attributes:
        component_names: The components whose weighted sum is clipped.
        min_eta, max_eta: The limits of that sum, for each target.
        max_word_counts: By text column, the word count above which a row is out of distribution.
        max_unknown_shares: By text column, the same limit for the share of unknown words.
        training_outlier_share: The share of the training rows that exceed a limit.
    """

    component_names: list[str]
    min_eta: list[float]
    max_eta: list[float]
    max_word_counts: dict[str, float]
    max_unknown_shares: dict[str, float]
    training_outlier_share: float

    def clip_eta(self, eta: tf.Tensor) -> tf.Tensor:
        """Clip the weighted sum `[batch, targets]` of `component_names`."""
        return tf.clip_by_value(eta, np.array(self.min_eta), np.array(self.max_eta))

    def flag_texts(self, batch: Batch) -> list[tf.Tensor]:
        """Return a mask `[batch]` for each text column, of the rows with too many words or unknown words."""
        masks = []
        for text, max_word_count in self.max_word_counts.items():
            word_counts, unknown_shares = compute_text_statistics(batch, text)
            masks.append((word_counts > max_word_count) | (unknown_shares > self.max_unknown_shares[text]))
        return masks


def compute_text_statistics(batch: Batch, text: str) -> tuple[tf.Tensor, tf.Tensor]:
    """Return each row's word count and smoothed share of unknown words, from a `TextPipeline`. Numbers are known."""
    processed_texts: Any = batch.get_texts(text)
    words = processed_texts.words
    flags = tf.bitwise.bitwise_and(processed_texts.stream.flags, int(Flag.ALPHABETIC | Flag.KNOWN))
    is_unknown = tf.gather(tf.cast(flags == int(Flag.ALPHABETIC), tf.float32), words.token_ids)
    word_counts = tf.math.unsorted_segment_sum(tf.ones_like(is_unknown), words.row_ids, batch.row_count)
    unknown_counts = tf.math.unsorted_segment_sum(is_unknown, words.row_ids, batch.row_count)
    return word_counts, unknown_counts / (word_counts + _PSEUDO_WORD_COUNT)


def flag_out_of_range(values: Any, numeric: Numeric) -> Any:
    """Return where `values`, an array or a tensor, are outside the training range. A missing value is not."""
    minimum, maximum = numeric.bounds or (-np.inf, np.inf)
    tolerance = _RANGE_TOLERANCE * numeric.scale
    minimum, maximum = minimum - tolerance, maximum + tolerance
    if numeric.dtype == "float32":
        # The graph's inputs are rounded, and a training value must stay within the range.
        minimum, maximum = min(minimum, float(np.float32(minimum))), max(maximum, float(np.float32(maximum)))
    return (values < minimum) | (values > maximum)


def select_checked_covariates(schema: Schema) -> tuple[list[Numeric], list[Categorical]]:
    """Return the covariates that can put a row out of distribution.

    Calendar time is expected to leave its range. Where training pooled rare levels, the model does not store them, and
    so cannot distinguish them from unseen ones.
    """
    numeric = [column for column in schema.numeric if column.bounds and not (column.trend or isinstance(column, Date))]
    return numeric, [
        column for column in schema.categorical if not column.credibility or np.isclose(sum(column.shares), 1)
    ]


def flag_covariates(schema: Schema, batch: Batch) -> list[tf.Tensor]:
    """Return a mask `[batch]` for each checked covariate, of the rows with a value that training did not cover."""
    numeric, categorical = select_checked_covariates(schema)
    masks = [flag_out_of_range(batch.columns[column.name], column) for column in numeric]
    return masks + [batch.columns[column.name] < 0 for column in categorical]
