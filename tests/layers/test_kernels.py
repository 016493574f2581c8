"""The networks give the same results in every kernel: in blocks or whole, eager or traced, with XLA or without."""

from unittest import mock

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

from tests.support import STORED_MODELS_DIRECTORY, randomize_weights
from textrisk_tf import load
from textrisk_tf.layers import BiLSTM
from textrisk_tf.layers.conv_han_encoder import ConvHANEncoder
from textrisk_tf.models import risk_model
from textrisk_tf.ops import xla

needs_xla = pytest.mark.skipif(not xla.can_use_xla(), reason="XLA is used only on a CPU")


def trace(function, use_xla):
    with xla.enable_xla(use_xla):
        concrete = tf.function(function, autograph=False).get_concrete_function()
    assert ("_XlaMustCompile" in str(concrete.graph.as_graph_def().library)) == use_xla
    return concrete


@needs_xla
@pytest.mark.parametrize("sequence_count", [3, 2500])
def test_compiled_bilstm_matches_keras(sequence_count):
    generator = np.random.default_rng(0)
    # A few long sequences leave most packs empty.
    lengths = generator.integers(0, 12, sequence_count) + (4000 if sequence_count == 3 else 0)
    indices = tf.RaggedTensor.from_row_lengths(generator.integers(20, size=lengths.sum()), lengths)
    table = tf.constant(generator.normal(size=(20, 4)), tf.float32)
    layer = BiLSTM(3)
    reference = keras.layers.Bidirectional(keras.layers.LSTM(3, return_sequences=True))
    layer.build((None, None), table.shape)
    reference.build((None, None, 4))
    randomize_weights(layer)
    reference.set_weights(layer.get_weights())
    mask = tf.sequence_mask(lengths)
    expected = trace(lambda: reference(tf.gather(table, indices.to_tensor()), mask=mask)[mask], False)()
    np.testing.assert_allclose(trace(lambda: layer(indices, table=table).values, True)(), expected, atol=1e-5)


@pytest.mark.parametrize("use_xla", [False, pytest.param(True, marks=needs_xla)])
def test_convolution_in_blocks_matches_one_block(use_xla):
    generator = np.random.default_rng(0)
    settings = {"embedding_width": 4, "word_units": 3, "word_dropout": 0.0, "sentence_dropout": 0.0}
    encoder = ConvHANEncoder(list("abc"), segmented=True, settings=settings | {"longest_sentence": 5000}, members=2)
    encoder.build()
    randomize_weights(encoder)
    # Many one-word sentences fill a block's sentence capacity, and a very long sentence exceeds a block.
    lengths = [[1] * 1500, [], [9000, 2], *generator.integers(1, 30, (100, 3))]
    texts = ["\n".join(" ".join(generator.choice([*"abcd", "12"], length)) for length in row) for row in lengths]
    expected = encoder(tf.constant(texts), training=True)
    actual = trace(lambda: encoder(tf.constant(texts)), use_xla)()
    np.testing.assert_allclose(actual["vector"], expected["vector"], atol=1e-4)
    np.testing.assert_allclose(actual["word_attention"].values, expected["word_attention"].values, atol=1e-6)


@needs_xla
@pytest.mark.parametrize("kind", ["han", "recurrent"])
def test_a_model_scores_alike_eagerly_traced_and_compiled(kind):
    model = load(STORED_MODELS_DIRECTORY / "5" / f"{kind}.keras")
    frame = pd.concat([pd.read_csv(STORED_MODELS_DIRECTORY / "5" / "rows.csv")] * 150)
    traced_functions = model.model_.untracked_state.traced_functions
    eager = model.predict(frame)
    assert not traced_functions
    with mock.patch.object(risk_model, "_MAX_EAGER_BATCHES", 0):
        np.testing.assert_allclose(model.predict(frame), eager, rtol=1e-6)
    assert traced_functions
    with mock.patch.object(risk_model, "_MIN_CHARACTERS_FOR_XLA", 0):
        np.testing.assert_allclose(model.predict(frame), eager, rtol=1e-5)
