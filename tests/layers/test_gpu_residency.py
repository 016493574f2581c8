"""Check from the kernel registry, without a GPU, that a training step runs no operations on the host."""

import gc
import weakref
from unittest import mock

import numpy as np
import pytest
import tensorflow as tf

from tests.kernels import find_host_operations
from tests.support import RATING_SETTINGS
from textrisk_tf import HANRegressor, embed
from textrisk_tf.components.neural.bert_layer import Bert
from textrisk_tf.components.neural.han_layer import HAN
from textrisk_tf.components.neural.text_sources import EncodedTexts, TokenizedTexts
from textrisk_tf.components.neural.train_step import TrainStep
from textrisk_tf.dataset.loading import load_dataset
from textrisk_tf.ensemble.hyperparameters import TrainingConfig
from textrisk_tf.layers import HANEncoder, HiddenLayer
from textrisk_tf.models import learn_vocabulary
from textrisk_tf.text.backbones import load_encoder

pytestmark = pytest.mark.skipif(not tf.test.is_built_with_cuda(), reason="this TensorFlow registers no GPU kernels")


def mock_gpu():
    gpu = tf.config.LogicalDevice("/device:GPU:0", "GPU")
    return mock.patch.object(tf.config, "list_logical_devices", lambda kind: [gpu])


@pytest.fixture(scope="module")
def dataset(claims):
    estimator = HANRegressor(text="note", family=["poisson", "gamma"], **RATING_SETTINGS)
    return load_dataset(estimator, estimator.presets[None], claims[:200], ["claims", "cost"])


def trace_train_step(network, dataset, text_source):
    with mock_gpu():
        return TrainStep(
            network, dataset, TrainingConfig(weight_decay=0.1), np.zeros((1, len(dataset), 2)), text_source
        ).step.graph


@pytest.mark.parametrize(
    ("function", "expected_message"),
    [
        (lambda ids: tf.reverse(ids, [0]), "ReverseV2 has no GPU kernel"),
        (lambda ids: tf.gather(tf.RaggedTensor.from_row_starts(ids, ids, validate=False), ids), "RaggedGather has no"),
        (lambda ids: tf.reverse(tf.cast(ids, tf.int32), [0]), "ReverseV2 copies"),
    ],
)
def test_find_host_operations_reports_missing_kernels_and_copies(function, expected_message):
    graph = tf.function(function, autograph=False).get_concrete_function(tf.TensorSpec([None], tf.int64)).graph
    assert any(message.startswith(expected_message) for message in find_host_operations(graph))


@pytest.mark.parametrize(
    "settings",
    [{}, {"word_units": 5, "counting": False, "numbers": False, "frozen_embeddings": True, "embedding_dropout": 0.25}],
    ids=["default", "paper"],
)
def test_han_train_step_has_no_host_operations(dataset, claims, settings):
    encoder = HANEncoder(learn_vocabulary(claims["note"]), settings=settings)
    network = HAN(dataset.schema, [encoder], HiddenLayer(4, keep_inputs=True))
    assert find_host_operations(trace_train_step(network, dataset, TokenizedTexts(network, dataset))) == []


def test_frozen_bert_train_step_has_no_host_operations(dataset, tiny_backbone):
    encoder = load_encoder(tiny_backbone, {"window": 12})
    network = Bert(dataset.schema, [encoder], HiddenLayer(4, keep_inputs=True))
    assert find_host_operations(trace_train_step(network, dataset, EncodedTexts(encoder, dataset, verbose=False))) == []


def test_gpu_increases_batch_sizes_and_preserves_embeddings(claims, tiny_backbone):
    cpu_encoder = load_encoder(tiny_backbone, {})
    gpu_encoder = load_encoder(tiny_backbone, {})
    with mock_gpu():
        with gpu_encoder.use_device_batch_sizes():
            assert gpu_encoder.tokens_per_pass > cpu_encoder.tokens_per_pass
            assert gpu_encoder.batch_bytes > cpu_encoder.batch_bytes
        vectors = embed(claims["note"], gpu_encoder)
    np.testing.assert_allclose(vectors, embed(claims["note"], cpu_encoder), atol=1e-6)
    assert gpu_encoder.tokens_per_pass == cpu_encoder.tokens_per_pass, "an export must get the CPU's sizes"


def test_embed_does_not_leak_encoder(tiny_backbone):
    encoder = load_encoder(tiny_backbone, {})
    embed(["The van overturned."], encoder)
    reference = weakref.ref(encoder)
    del encoder
    gc.collect()
    assert reference() is None
