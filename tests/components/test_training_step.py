"""The optimized operations of a training step match their reference implementations."""

from dataclasses import replace

import keras
import numpy as np
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from textrisk_tf import HANRegressor
from textrisk_tf.components.neural.adam import FusedAdam
from textrisk_tf.components.neural.han_layer import HAN
from textrisk_tf.components.neural.text_sources import TokenizedTexts
from textrisk_tf.dataset.loading import load_dataset
from textrisk_tf.layers import HANEncoder
from textrisk_tf.models import learn_vocabulary
from textrisk_tf.ops.ragged import gather_rows


def test_fused_adam_matches_keras():
    results = []
    for optimizer_class in (FusedAdam, keras.optimizers.Adam):
        optimizer = optimizer_class(0.05, weight_decay=0.1)
        generator = np.random.default_rng(0)
        variable = keras.Variable(generator.normal(size=(4, 3)), dtype="float32")
        for _ in range(20):
            # The smallest gradients are near epsilon, so its position in the formula matters.
            optimizer.apply([tf.constant(generator.normal(size=(4, 3)) * [1, 1e-3, 1e-7], tf.float32)], [variable])
        results.append(variable.numpy())
    np.testing.assert_allclose(*results, atol=1e-5)


@given(st.lists(st.lists(st.lists(st.integers(0, 9), max_size=3), max_size=3), min_size=1, max_size=6), st.data())
def test_gather_rows_matches_list_indexing(documents, data):
    row_indices = data.draw(st.lists(st.integers(0, len(documents) - 1), max_size=8))
    gathered = gather_rows(tf.ragged.constant(documents, tf.int64, ragged_rank=2), tf.constant(row_indices, tf.int64))
    assert gathered.to_list() == [documents[index] for index in row_indices]


def test_vectors_from_word_codes_match_vectors_from_strings(claims):
    frame = claims[:60].assign(note=claims["note"][:60] + [f" V{row % 4} did {7 * row} MPH." for row in range(60)])
    frame.loc[3, "note"] = ""
    estimator = HANRegressor(text="note")
    # A published preset has no text pipeline, and neither has the encoder on its own.
    dataset = load_dataset(estimator, replace(estimator.presets[None], is_published=True), frame, ["claims"])
    encoder = HANEncoder(learn_vocabulary(frame["note"]), settings={"longest_sentence": 4})
    network = HAN(dataset.schema, [encoder])
    row_indices = [41, dataset.row_indices.tolist().index(3), 7, 41, 20]
    (vectors,) = TokenizedTexts(network, dataset).compute_vectors(
        network, tf.constant(row_indices, tf.int64), training=False
    )
    np.testing.assert_allclose(
        vectors, encoder(tf.constant(dataset.columns["note"][row_indices].tolist()))["vector"], atol=1e-6
    )
