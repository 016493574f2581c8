"""The folds' networks as one wide network, against stock Keras layers."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.support import keep_last_epoch, randomize_weights
from textrisk_tf import TextRiskRegressor
from textrisk_tf.components.neural.han_learner import HANLearner
from textrisk_tf.dataset.loading import load_dataset
from textrisk_tf.ensemble.hyperparameters import TrainingConfig
from textrisk_tf.layers import AttentionPool
from textrisk_tf.layers.conv_han_encoder import ConvHANEncoder


def apply_layer(layer, weights, inputs):
    layer.build(inputs.shape)
    layer.set_weights(weights)
    return layer(inputs)


def test_each_member_equals_a_network_of_stock_layers():
    vocabulary = ["a", "b", "c", "."]
    settings = {"embedding_width": 4, "word_units": 3, "sentence_units": 2}
    encoder = ConvHANEncoder(vocabulary, segmented=True, settings=settings, members=2)
    encoder.build()
    randomize_weights(encoder)
    documents = ["a b c a b c c .\nb\nc a .", "b a"]
    outputs = encoder(tf.constant([*documents, ""]))
    actual = outputs["vector"].numpy().reshape(3, 2, 6)

    for member in range(2):

        def select(weight, axis=0, member=member):
            return np.split(weight.numpy(), 2, axis)[member]

        def pool(states, wide_pool):
            return apply_layer(AttentionPool(counting=True), [select(wide_pool.kernel)], states)

        for row_index, document in enumerate(documents):
            sentence_vectors = []
            for sentence in document.split("\n"):
                word_ids = [[vocabulary.index(word) + 1 for word in sentence.split()]]
                states = apply_layer(
                    keras.layers.Conv1D(3, 5, padding="same", activation="relu"),
                    [select(encoder.word_kernel, 1)[:, 0], select(encoder.word_bias)],
                    select(encoder.embedding.embeddings, 1)[word_ids],
                )
                sentence_vectors.append(pool(states, encoder.word_pool))
            weights = [select(encoder.sentence_kernel)[0], select(encoder.sentence_bias)]
            states = apply_layer(keras.layers.Dense(2, "tanh"), weights, np.stack(sentence_vectors, 1))
            np.testing.assert_allclose(actual[row_index, member], pool(states, encoder.sentence_pool)[0], atol=1e-5)
    assert not actual[2].any()
    assert tf.reduce_sum(outputs["word_attention"], 1).numpy() == pytest.approx([3, 1, 0])


@keep_last_epoch()
def test_a_member_never_learns_from_the_rows_that_it_validates_or_from_validation_data(claims):
    estimator = TextRiskRegressor(text="note", covariates=["Région"])
    dataset = load_dataset(
        estimator, estimator.presets[None], claims[:600], "true_rate", validation_data=claims[600:], n_splits=3
    )
    learner = HANLearner(training_config=TrainingConfig(epochs=1, learning_rate=0.003, scales_losses=False))
    before = learner.fit(dataset, {})["han"].etas.folds
    dataset.responses[0].y[dataset.splits.fold_ids <= 0] *= 1.05
    after = learner.fit(dataset, {})["han"].etas.folds
    assert before[0].std() > 0.001
    assert (before != after).any(axis=(1, 2)).tolist() == [False, True, True]
