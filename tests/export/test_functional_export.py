"""Models that stock Keras trained, as docs/api.md builds them, from `export_model` to the client."""

import json
from contextlib import ExitStack

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog

from tests.export.mock_server import MockServer
from tests.export.test_client import build_address, parametrize_schemes
from textrisk_tf import DataWarning, InputError, layers
from textrisk_tf.export import ExportError, ServingClient, SessionModel, export_model
from textrisk_tf.export.functional_servable import FunctionalServable
from textrisk_tf.export.padding import concatenate_padded
from textrisk_tf.losses import ExponentialFamilyLoss
from textrisk_tf.models import build_bert_encoder, learn_vocabulary

ATTENTION_PADDING = {"tokens": "", "sentence_index": -1, "word_attention": 0.0, "sentence_attention": 0.0}
TEXTS = np.array(["The van overturned. An ambulance came to the road.", "", "Minor damage, é 車."], object)
ROWS = {"Claim note": TEXTS, "speed": np.float32([70, 20, 35]), "years": np.float32([1, 0.5, 2])}


def train_model(inputs, rate, x, y):
    model = keras.Model(inputs, rate)
    model.compile(keras.optimizers.Adam(0.02), ExponentialFamilyLoss("poisson"))
    model.fit(x, y, epochs=2, verbose=0)
    return model


def generate_ids(row_count):
    generator = np.random.default_rng(row_count)
    lengths = generator.integers(0, 6, (row_count, 3, 1))
    return (generator.integers(1, 50, (row_count, 3, 5)) * (np.arange(5) < lengths)).astype("int32")


@pytest.fixture(scope="module")
def ids_han(claims):
    """The HAN on padded ids, whose attention is an output."""
    ids = keras.Input((None, None), dtype="int32", name="ids")
    states = layers.TimeDistributed(layers.BiLSTM(4))(keras.layers.Embedding(50, 8, mask_zero=True)(ids))
    sentences, alpha = layers.TimeDistributed(layers.AttentionPool(return_attention=True))(states)
    document, beta = layers.AttentionPool(return_attention=True)(layers.BiLSTM(4)(sentences))
    rate = layers.PoissonHead()(document)
    train_model(ids, rate, generate_ids(64), claims["claims"].to_numpy()[:64])
    return keras.Model(ids, {"lambda": rate, "word_attention": alpha, "sentence_attention": beta})


@pytest.fixture(scope="module")
def bert_models(claims, tiny_backbone):
    """A model around `BertEncoder` whose only output is λ, and one with the same layers that has attention too."""
    inputs = {
        "Claim note": keras.Input((), dtype="string", name="Claim note"),
        "speed": keras.Input((1,), name="speed"),
        "years": keras.Input((), name="years"),
    }
    encoded = build_bert_encoder(tiny_backbone, window=12)(inputs["Claim note"])
    speed = keras.layers.Normalization(mean=50, variance=400)(inputs["speed"])
    features = keras.layers.Dense(4, "tanh")(keras.layers.Concatenate()([encoded["vector"], speed]))
    rate = layers.PoissonHead()(keras.layers.Dropout(0.1)(features), exposure=inputs["years"])
    train = claims[:64]
    x = {
        "Claim note": train["note"].to_numpy(object),
        "speed": train[["Vitesse (km/h)"]].to_numpy(),
        "years": train["years"].to_numpy(),
    }
    return train_model(inputs, rate, x, train["claims"].to_numpy()), keras.Model(inputs, encoded | {"lambda": rate})


@pytest.fixture(scope="module")
def versions(tmp_path_factory, ids_han, bert_models):
    directory = tmp_path_factory.mktemp("functional")
    return {
        "ids": export_model(ids_han, directory / "ids"),
        "bert": export_model(bert_models[0], directory / "bert", targets="claims"),
    }


@pytest.fixture(scope="module")
def sessions(versions):
    with ExitStack() as stack:
        yield {name: stack.enter_context(SessionModel(version)) for name, version in versions.items()}


@pytest.fixture(scope="module")
def server_ports(sessions):
    server = MockServer({name: {1: session} for name, session in sessions.items()}, 128, {"stable": 1})
    yield server.ports
    server.stop()


@pytest.fixture(scope="module")
def bert_outputs(bert_models):
    outputs = bert_models[1]({name: tf.constant(values) for name, values in ROWS.items()})
    padded = {name: outputs[name].to_tensor(value).numpy() for name, value in ATTENTION_PADDING.items()}
    return padded | {"lambda": outputs["lambda"].numpy(), "valid": np.ones(3, bool)}


def assert_outputs_close(actual, expected):
    assert actual.keys() == expected.keys()
    for name, values in expected.items():
        if np.asarray(values).dtype.kind == "f":
            np.testing.assert_allclose(actual[name], values, rtol=1e-5, atol=1e-7, err_msg=name)
        else:
            np.testing.assert_array_equal(actual[name], values, name)
    assert np.ptp(actual["lambda"]) > 1e-3, "a constant prediction would prove little"


def test_a_han_on_ids_gives_lambda_and_attention_in_a_session(ids_han, sessions):
    ids = generate_ids(5)
    expected = ids_han.predict(ids, verbose=0) | {"valid": np.ones(5, bool)}
    assert_outputs_close(sessions["ids"].run({"ids": ids}), expected)


def test_a_model_around_bert_gives_lambda_and_its_encoders_attention_in_a_session(sessions, bert_outputs):
    inputs = {"claim_note": TEXTS, "speed": ROWS["speed"], "years": ROWS["years"]}
    assert_outputs_close(sessions["bert"].run(inputs), bert_outputs)
    assert bert_outputs["sentence_index"].max() > 0


def test_a_builders_han_gives_lambda_and_attention_in_a_session(keras_han, tmp_path):
    inputs = {"note": TEXTS, "speed": ROWS["speed"], "years": ROWS["years"]}
    expected = keras_han.predict(inputs, verbose=0)
    expected |= {name: expected[name].to_tensor(value).numpy() for name, value in ATTENTION_PADDING.items()}
    with SessionModel(export_model(keras_han, tmp_path)) as session:
        assert_outputs_close(session.run(inputs), expected)


@pytest.mark.parametrize("name", ["ids", "bert"])
def test_warmup_requests_run_and_the_description_lists_the_signatures(name, versions, sessions):
    assets_directory = versions[name] / "assets.extra"
    description = json.loads((assets_directory / "description.json").read_text())
    served_outputs = {}
    for record in tf.data.TFRecordDataset(str(assets_directory / "tf_serving_warmup_requests")):
        request = PredictionLog.FromString(record.numpy()).predict_log.request
        inputs = {name: tf.make_ndarray(tensor) for name, tensor in request.inputs.items()}
        outputs = sessions[name].run(inputs, request.model_spec.signature_name)
        assert outputs["valid"][0]
        served_outputs[request.model_spec.signature_name] = set(outputs)
    assert served_outputs == {key: set(description["signatures"][key]) for key in ("serving_default", "score")}
    assert served_outputs["serving_default"] == description["outputs"].keys()
    expected_roles = {"ids": ["tensor"], "bert": ["text", "covariate", "exposure"]}[name]
    assert [entry["role"] for entry in description["inputs"]] == expected_roles


@parametrize_schemes
def test_the_client_scores_a_table_with_a_functional_model(server_ports, scheme, bert_outputs):
    frame = pd.DataFrame(ROWS)
    frame = pd.concat([frame, frame[:1].assign(years=-1), frame[:1].assign(speed=np.nan)], ignore_index=True)
    with ServingClient(build_address(server_ports, scheme, "bert")) as client:
        with pytest.warns(DataWarning, match="2 rows could not be scored"):
            predictions = client.predict_table(frame)["claims_pred"]
        assert client.predict_table(frame[:0]).columns[-1] == "claims_pred"
        with pytest.raises(InputError, match="gives no reasons"):
            client.reasons(frame)
    np.testing.assert_allclose(predictions, [*bert_outputs["lambda"][:, 0], np.nan, np.nan], rtol=1e-5)


@parametrize_schemes
def test_the_client_returns_attention_across_batches(server_ports, scheme, ids_han, bert_outputs):
    with ServingClient(build_address(server_ports, scheme, "bert"), batch_size=2) as client:
        outputs = client.predict(ROWS)
    # The mock merges a longer text into each batch, as the server's batching does.
    assert set(outputs["tokens"][:, bert_outputs["tokens"].shape[1] :].flat) == {""}
    outputs |= {name: outputs[name][:, : bert_outputs[name].shape[1]] for name in ATTENTION_PADDING}
    assert_outputs_close(outputs, bert_outputs | {"tokens": np.vectorize(bytes.decode)(bert_outputs["tokens"])})

    ids = generate_ids(5)
    with ServingClient(build_address(server_ports, scheme, "ids"), batch_size=2) as client:
        assert_outputs_close(client.predict({"ids": ids}), ids_han.predict(ids, verbose=0) | {"valid": [True] * 5})


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"idz": [[[1]]]}, "needs the input 'ids'"),
        ({"ids": [[1]]}, r"shape \[None, None, None\], not \[1, 1\]"),
        ({"ids": [[[1], [1, 2]]]}, "rectangular"),
        ({"ids": [[[np.nan]]]}, "missing or that int32 cannot hold"),
        (np.ones((1, 1, 1)), "must be a dict"),
    ],
)
def test_the_client_names_what_is_wrong_with_an_array(server_ports, inputs, message):
    with ServingClient(build_address(server_ports, "grpc", "ids")) as client:
        with pytest.raises(InputError, match=message):
            client.predict(inputs)
        with pytest.raises(InputError, match="Pass arrays to ServingClient.predict"):
            client.predict_table(pd.DataFrame({"ids": [1]}))


def test_batches_of_different_widths_are_padded_by_dtype():
    # As JSON, a batch of empty texts is an array of floats.
    empty = np.zeros((1, 0))
    assert concatenate_padded([empty, np.array([["é", "b"]])]).tolist() == [["", ""], ["é", "b"]]
    assert concatenate_padded([np.array([[0]]), empty, np.array([[0, 1]])]).tolist() == [[0, -1], [-1, -1], [0, 1]]


def test_attention_nested_by_sentence_is_served_in_the_estimators_layout(claims):
    note = keras.Input((), dtype="string", name="note")
    tokens = layers.Segmenter()(note)
    indices, table = layers.WordEmbedding(learn_vocabulary(claims["note"]), width=4)(tokens)
    states = layers.TimeDistributed(layers.BiLSTM(2))(indices, table=table)
    sentences, alpha = layers.TimeDistributed(layers.AttentionPool(return_attention=True))(states)
    document, beta = layers.AttentionPool(return_attention=True)(sentences)
    outputs = {"tokens": tokens, "word_attention": alpha, "sentence_attention": beta}
    model = keras.Model(note, outputs | {"claims": layers.PoissonHead()(document)})
    texts = np.array(["Van overturned. Hail", "Ice"], object)
    served = FunctionalServable(model, None, None).call_model({"note": texts})
    assert served["tokens"].to_list() == [[b"Van", b"overturned", b".", b"Hail"], [b"Ice"]]
    assert served["sentence_index"].to_list() == [[0, 0, 0, 1], [0]]
    assert served["word_attention"].to_list() == model(tf.constant(texts))["word_attention"].merge_dims(1, 2).to_list()


def test_several_heads_stock_lookups_and_example_inputs_are_exported(tmp_path):
    region = keras.Input((), dtype="string", name="region")
    age_band = keras.Input((), dtype="int32", name="age_band")
    lookup = keras.layers.StringLookup(vocabulary=["city", "rural"], num_oov_indices=0)
    features = keras.layers.Embedding(2, 3)(lookup(region)) + keras.layers.Embedding(4, 3)(age_band)
    heads = {"cost": layers.ExponentialFamilyHead("gamma"), "claims": layers.PoissonHead()}
    model = keras.Model([region, age_band], {name: head(features) for name, head in heads.items()} | {"x": features})
    for head in heads.values():
        head.kernel.assign(keras.random.normal((3, 1)))
    with pytest.raises(ExportError, match="pass those as example_inputs"):
        export_model(model, tmp_path)
    assert not list(tmp_path.iterdir())

    inputs = {"region": np.array(["rural", "city"], object), "age_band": np.int32([3, 1])}
    version = export_model(model, tmp_path, example_inputs=inputs)
    expected = model([tf.constant(values) for values in inputs.values()])
    means = np.hstack([expected["claims"], expected["cost"]])
    with SessionModel(version) as session:
        assert_outputs_close(session.run(inputs), {"lambda": means, "valid": [True, True], "x": expected["x"]})
    description = json.loads((version / "assets.extra" / "description.json").read_text())
    assert description["targets"] == [{"name": "claims", "family": "poisson"}, {"name": "cost", "family": "gamma"}]


def test_the_fingerprint_follows_the_weights_and_survives_saving(tmp_path):
    def get_fingerprint(model):
        return FunctionalServable(model, None, None).description["fingerprint"]

    model = keras.Sequential([keras.Input((2,)), layers.HiddenLayer(2), layers.PoissonHead()])
    model.save(tmp_path / "model.keras")
    loaded = keras.models.load_model(tmp_path / "model.keras")
    assert get_fingerprint(loaded) == get_fingerprint(model)
    loaded.layers[-1].adapt([2, 3])
    assert get_fingerprint(loaded) != get_fingerprint(model)


def test_a_model_that_a_server_cannot_run_is_refused_with_its_cause(tmp_path):
    x = keras.Input((2,))
    ragged = keras.Input((None, 2), ragged=True, name="states")
    hidden = layers.HiddenLayer(2)(x)
    unservable = keras.layers.Lambda(lambda x: tf.reshape(tf.numpy_function(np.sin, [x], tf.float32), [-1, 2]), (2,))
    for model, options, error_class, message in [
        (keras.Model(x, layers.PoissonHead()(unservable(x))), {}, ExportError, "PyFunc"),
        (keras.Model(ragged, layers.AttentionPool()(ragged)), {}, InputError, "'states' is ragged"),
        (keras.Model(x, [hidden, 2 * hidden]), {}, InputError, "under the key 'lambda'"),
        (keras.Model(x, hidden), {"targets": ["claims"]}, InputError, "each of λ's 2 columns"),
        (layers.PoissonHead(), {}, InputError, "must be a functional Keras model"),
    ]:
        with pytest.raises(error_class, match=message):
            export_model(model, tmp_path, **options)
    assert not list(tmp_path.iterdir())
