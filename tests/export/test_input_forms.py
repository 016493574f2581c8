"""Equivalent ways to write a model's or a request's inputs give the same result."""

import keras
import numpy as np
import pytest

from tests.export.mock_server import MockServer
from tests.export.test_client import build_address
from tests.support import make_graph_inputs
from textrisk_tf import layers
from textrisk_tf.export import ServingClient
from textrisk_tf.export.functional_servable import FunctionalServable


def test_a_positional_exposure_is_validated():
    inputs = {"speed": keras.Input((1,)), "years": keras.Input(()), "tariff": keras.Input(())}
    servable = FunctionalServable(keras.Model(inputs, layers.PoissonHead()(*inputs.values())), None, None)
    assert (servable.schema.exposure, servable.schema.offset) == ("years", "tariff")
    outputs = servable.call_model({"speed": np.zeros(2), "years": np.array([2.0, -1.0]), "tariff": np.zeros(2)})
    np.testing.assert_allclose(outputs["lambda"], [[2.0], [np.nan]])


@pytest.mark.filterwarnings("ignore::textrisk_tf.DataWarning")
def test_rest_takes_texts_as_bytes(get_fitted_model, get_session, new_claims):
    model = get_fitted_model("glm")
    frame = new_claims[:2].assign(note=["The van overturned, é 車.", "Minor damage."])
    inputs = make_graph_inputs(model, frame) | {"note": [note.encode() for note in frame["note"]]}
    server = MockServer({"glm": {1: get_session(model)}}, 8, {})
    try:
        with ServingClient(build_address(server.ports, "http", "glm")) as client:
            np.testing.assert_allclose(client.predict(inputs, "score")["lambda"], model.predict(frame), rtol=1e-5)
    finally:
        server.stop()
