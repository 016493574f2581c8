"""The public Keras layers, and the models built from them."""

import json
import re

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from tests.support import randomize_weights
from textrisk_tf import layers
from textrisk_tf.layers import AttentionPool, BiLSTM, HANEncoder, PoissonHead, Segmenter, TimeDistributed
from textrisk_tf.layers.bilstm import _pack_sequences
from textrisk_tf.losses import ExponentialFamilyLoss
from textrisk_tf.models import build_glm, build_han, build_risk_bert, learn_terms, learn_vocabulary
from textrisk_tf.ops.strings import normalize_unicode
from textrisk_tf.text.backbones import load_encoder

TEXTS = np.array(["The van hit 2 cars. V2 overturned.", "", "A scuff"], object)
WORDS = ["van", "cars", "overturned", " 0"]
STATES = np.random.default_rng(0).normal(size=(3, 4, 5, 6)).astype("float32")
SMALL_HAN = {"embedding_width": 5, "word_units": 3, "sentence_units": 2, "cased": True, "longest_sentence": 3}
# For each public layer: a factory that takes a backbone and uses non-default settings, and an example input.
EXAMPLES = {
    "AttentionPool": (lambda _: AttentionPool(return_attention=True, counting=True), STATES[:, 0]),
    "BertEncoder": (lambda backbone: load_encoder(backbone, {"window": 8, "token_pooling": "cls"}), TEXTS),
    "BiLSTM": (lambda _: BiLSTM(3), STATES[:, 0]),
    "ExponentialFamilyHead": (lambda _: layers.ExponentialFamilyHead(["gamma", "binomial"]), STATES[:, 0, 0]),
    "HANEncoder": (lambda _: HANEncoder(WORDS, settings=SMALL_HAN), TEXTS),
    "HiddenLayer": (lambda _: layers.HiddenLayer(4, keep_inputs=True), STATES[:, 0, 0]),
    "PoissonHead": (lambda _: PoissonHead(targets=2), STATES[:, 0, 0]),
    "Segmenter": (lambda _: Segmenter(segmented=True, longest_sentence=3), TEXTS),
    "TfidfEncoder": (lambda _: layers.TfidfEncoder(["van", "hit", "van hit"], targets=2, normalised=False), TEXTS),
    "TimeDistributed": (lambda _: TimeDistributed(BiLSTM(2)), STATES),
    "WordEmbedding": (
        lambda _: layers.WordEmbedding(WORDS, width=3, cased=True, word_dropout=0.5),
        tf.ragged.constant([["Van", "2", "cars"], [], ["van"]]),
    ),
}


@pytest.mark.parametrize("name", [name for name in layers.__all__ if not name.endswith("Settings")])
def test_public_layer_output_spec_config_and_save_round_trip(name, tiny_backbone, tmp_path):
    make_layer, example = EXAMPLES[name]
    is_ragged = isinstance(example, tf.RaggedTensor)
    layer = make_layer(tiny_backbone)
    example = example if is_ragged else tf.constant(example)
    inputs = keras.Input(tuple(example.shape[1:]), dtype=example.dtype.name, ragged=is_ragged)
    model = keras.Model(inputs, layer(inputs))
    for weight in layer.weights:
        weight.assign_add(np.random.default_rng(0).uniform(0, 0.2, weight.shape))
    outputs = tf.nest.flatten(model(example))
    for declared, output in zip(tf.nest.flatten(model.output), outputs, strict=True):
        assert output.shape.is_compatible_with(declared.shape)
        assert (output.dtype.name, isinstance(output, tf.RaggedTensor)) == (declared.dtype, declared.ragged)

    config = json.loads(json.dumps(layer.get_config()))
    rebuilt = type(layer).from_config(config)
    rebuilt(inputs)
    assert json.loads(json.dumps(rebuilt.get_config())) == config

    model.save(tmp_path / "layer.keras")
    loaded = keras.models.load_model(tmp_path / "layer.keras")
    actual_tensors = tf.nest.flatten(loaded(example), expand_composites=True)
    expected_tensors = tf.nest.flatten(outputs, expand_composites=True)
    for actual, expected in zip(actual_tensors, expected_tensors, strict=True):
        np.testing.assert_array_equal(actual, expected)


def build_reference_bilstm(layer):
    reference = keras.layers.Bidirectional(keras.layers.LSTM(layer.units, return_sequences=True))
    reference.build((None, None, layer.weights[0].shape[0]))
    reference.set_weights(layer.get_weights())
    return reference


def apply_reference_attention(states, kernel):
    return tf.reduce_sum(tf.nn.softmax(states @ kernel, axis=1) * states, 1)


@pytest.mark.parametrize("width", [5, 40], ids=["narrow input", "projected input"])
def test_han_matches_keras_layers_in_outputs_and_gradients(width):
    words = list("abcdefg")
    generator = np.random.default_rng(0)
    documents = [
        [list(generator.choice(words, generator.integers(1, 30))) for _ in range(count)] for count in (4, 1, 3)
    ]
    settings = {
        "embedding_width": width,
        "word_units": 4,
        "sentence_units": 3,
        "counting": False,
        "numbers": False,
    }
    encoder = HANEncoder(words, segmented=True, settings=settings)
    texts = tf.constant(["\n".join(map(" ".join, document)) for document in documents])
    encoder.build()
    randomize_weights(encoder)
    word_lstm = build_reference_bilstm(encoder.word_lstm.layer)
    sentence_lstm = build_reference_bilstm(encoder.sentence_lstm)
    shared_weights = [encoder.embedding.embeddings, encoder.word_pool.layer.kernel, encoder.sentence_pool.kernel]

    def encode_reference(document):
        embedded = [
            tf.gather(shared_weights[0].value, [[words.index(word) + 1 for word in sentence]]) for sentence in document
        ]
        sentences = tf.stack(
            [apply_reference_attention(word_lstm(vectors), shared_weights[1].value) for vectors in embedded], 1
        )
        return apply_reference_attention(sentence_lstm(sentences), shared_weights[2].value)[0]

    with tf.GradientTape(persistent=True) as tape:
        actual_vectors = encoder(texts)["vector"]
        expected_vectors = tf.stack([encode_reference(document) for document in documents])
        losses = [tf.reduce_sum(tf.sin(3 * output)) for output in (actual_vectors, expected_vectors)]
    np.testing.assert_allclose(actual_vectors, expected_vectors, atol=1e-6)
    actual_gradients = tape.gradient(
        losses[0], shared_weights + encoder.word_lstm.weights + encoder.sentence_lstm.weights
    )
    expected_gradients = tape.gradient(losses[1], shared_weights + word_lstm.weights + sentence_lstm.weights)
    for actual, expected in zip(actual_gradients, expected_gradients, strict=True):
        np.testing.assert_allclose(tf.convert_to_tensor(actual), tf.convert_to_tensor(expected), atol=1e-5)


def test_bilstm_matches_keras_lstm_on_large_batch():
    layer = BiLSTM(3)
    values = np.random.default_rng(0).normal(size=(400, 9, 2)).astype("float32")
    layer.build(values.shape)
    randomize_weights(layer)
    for training in (False, True):
        np.testing.assert_allclose(layer(values, training=training), build_reference_bilstm(layer)(values), atol=1e-6)


@given(st.lists(st.integers(0, 70), min_size=1, max_size=300))
def test_packed_sequences_are_independent(lengths):
    layer = BiLSTM(3)
    values = np.random.default_rng(0).normal(size=(sum(lengths), 2)).astype("float32")
    batch = tf.RaggedTensor.from_row_lengths(values, lengths)
    batch_states = layer(batch)
    for index in {0, len(lengths) // 2, len(lengths) - 1}:
        np.testing.assert_allclose(batch_states[index], layer(batch[index : index + 1])[0], atol=1e-6)


def test_packing_has_little_padding_with_one_long_sequence():
    lengths = np.r_[150, np.random.default_rng(0).integers(5, 40, 200)]
    grid_indices, step_count, pack_count = _pack_sequences(
        tf.constant(np.r_[0, lengths.cumsum()]), tf.constant(128, tf.int64)
    )
    assert len(np.unique(grid_indices)) == lengths.sum()
    assert step_count * pack_count < 1.2 * (lengths + 1).sum()


@pytest.mark.parametrize(
    "make_inner_layer",
    [lambda: BiLSTM(3), lambda: keras.layers.Bidirectional(keras.layers.LSTM(3, return_sequences=True))],
)
def test_custom_model_trains_saves_and_ignores_padding(make_inner_layer, tmp_path):
    ids = keras.Input((None, None), dtype="int32")
    states = TimeDistributed(make_inner_layer())(keras.layers.Embedding(9, 4, mask_zero=True)(ids))
    sentences, alpha = TimeDistributed(AttentionPool(return_attention=True))(states)
    rate = PoissonHead()(AttentionPool()(sentences))
    model = keras.Model(ids, rate)
    model.compile(keras.optimizers.Adam(0.1), ExponentialFamilyLoss())
    batch = np.random.default_rng(0).integers(1, 9, (2, 7, 5))
    losses = model.fit(batch, np.array([1.0, 5.0]), epochs=8, verbose=0).history["loss"]
    assert losses[-1] < losses[0]
    model.save(tmp_path / "model.keras")
    padded = np.pad(batch, [(0, 0), (0, 3), (0, 4)])
    np.testing.assert_allclose(keras.models.load_model(tmp_path / "model.keras")(padded), model(batch), rtol=1e-5)
    np.testing.assert_allclose(np.sum(keras.Model(ids, alpha)(padded), 2), [[1] * 7 + [0] * 3] * 2, atol=1e-6)
    batch[:, -1] = batch[:, -1] % 8 + 1
    assert not np.allclose(model(batch), model(padded)), "the last sentence must affect the output"


def split_sentences(text, **settings):
    return [b" ".join(sentence).decode() for sentence in Segmenter(**settings)(tf.constant([text])).to_list()[0]]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "Mr. Ray left at 4:30 p.m. today. V2 didn’t stop!",
            ["Mr . Ray left at 4:30 p . m . today .", "V2 didn't stop !"],
        ),
        ("He said “stop.” It cost $1,200.50.", ['He said " stop . "', "It cost $ 1,200.50 ."]),
        ("Машина стояла. Ущерба нет?", ["Машина стояла .", "Ущерба нет ?"]),
        ("गाड़ी रुकी। कोई चोट नहीं।", ["गाड़ी रुकी ।", "कोई चोट नहीं ।"]),
        ("cafe\u0301\u00a0fermé\r\nhier", ["café fermé hier"]),
        (" \n\t", []),
    ],
)
def test_segmenter_splits_sentences_and_words(text, expected):
    assert split_sentences(text) == expected


@given(st.text(max_size=200) | st.text(" .!?'\"aV2,\n", max_size=200))
def test_segmenter_drops_only_whitespace(text):
    sentences = split_sentences(text, longest_sentence=5)
    assert "".join(sentences).replace(" ", "") == re.sub(
        "[ \n]", "", normalize_unicode(tf.constant([text])).numpy()[0].decode()
    )
    assert all(1 <= len(sentence.split(" ")) <= 5 for sentence in sentences)


def test_vocabularies_exclude_rare_terms():
    texts = [f"crash number {n}" for n in range(6)] + ["crash of Mrs Quill"] * 9
    assert learn_vocabulary(texts) == [" 0", "crash", "number"]
    assert learn_terms(texts) == ["crash", "crash number", "number"]
    assert learn_terms(texts, sources=np.arange(15) // 3) == ["crash"]


@pytest.mark.parametrize("kind", ["han", "glm", "bert"])
def test_built_models_train_with_compile_and_fit(kind, claims, tiny_backbone, tmp_path):
    texts = claims["note"].to_numpy(object)[:96]
    model = {
        "han": lambda: build_han(learn_vocabulary(texts), word_units=4, sentence_units=4),
        "glm": lambda: build_glm(learn_terms(texts)),
        "bert": lambda: build_risk_bert(tiny_backbone, trained_layers=1),
    }[kind]()
    model.compile(keras.optimizers.Adam(0.01), ExponentialFamilyLoss("poisson"), metrics=["mae"])
    losses = model.fit(
        {"text": texts, "extra": np.arange(96)}, claims["claims"].to_numpy()[:96], epochs=3, verbose=0
    ).history["loss"]
    assert losses[-1] < losses[0]
    model.save(tmp_path / "model.keras")
    loaded_outputs = keras.models.load_model(tmp_path / "model.keras").predict(
        tf.data.Dataset.from_tensor_slices({"text": texts}).batch(40), verbose=0
    )
    np.testing.assert_allclose(loaded_outputs["lambda"], model.predict(texts)["lambda"], rtol=1e-5)
