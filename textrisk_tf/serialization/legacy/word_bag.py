"""The bag-of-words skip connection inside the HAN encoder of formats 1 to 3."""

import keras
import tensorflow as tf

from textrisk_tf.layers.base import Shape, apply_affine
from textrisk_tf.ops.ragged import get_row_ids, merge_sentences, reduce_max_by_row, sum_by_row

_MIN_SALIENCE = 0.01


class WordBag(keras.layers.Layer):
    """A skip connection from words to the document: `units` log sums of learned word features, and as many maxima."""

    def __init__(self, units: int) -> None:
        super().__init__()
        self.units = units

    def build(self, word_ids_shape: Shape, table_shape: Shape) -> None:
        self.kernel = self.add_weight(shape=(table_shape[-1], 2 * self.units), name="kernel")
        self.bias = self.add_weight(shape=(2 * self.units,), initializer=keras.initializers.Constant(-0.1), name="bias")

    def call(self, word_ids: tf.RaggedTensor, table: tf.Tensor) -> tuple[tf.Tensor, tf.RaggedTensor]:
        """Return the document features and each word's salience, from the output of `WordEmbedding`."""
        table_size = tf.shape(table, tf.int64)[0]
        document_count = tf.size(word_ids.row_splits) - 1
        document_ids = get_row_ids(merge_sentences(word_ids).row_splits)
        keys, _, counts = tf.unique_with_counts(document_ids * table_size + word_ids.flat_values)
        key_document_ids = keys // table_size
        key_word_ids = keys % table_size
        features = tf.nn.relu(apply_affine(table, self.kernel.value, self.bias.value))
        sum_features, max_features = tf.split(features, 2, 1)
        weighted_features = tf.gather(sum_features, key_word_ids) * tf.cast(counts, tf.float32)[:, None]
        sums = sum_by_row(weighted_features, key_document_ids, document_count)
        maxima = reduce_max_by_row(tf.gather(max_features, key_word_ids), key_document_ids, document_count)
        salience = tf.gather(tf.reduce_sum(tf.square(features), 1) + _MIN_SALIENCE, word_ids.flat_values)
        return tf.concat([tf.math.log1p(sums), maxima], 1), word_ids.with_flat_values(salience)
