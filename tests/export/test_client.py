import json

import numpy as np
import pandas as pd
import pytest
import requests

from tests.support import make_graph_inputs, run_command
from textrisk_tf import DataWarning
from textrisk_tf.export import ServingClient, ServingError

parametrize_schemes = pytest.mark.parametrize("scheme", ["http", "grpc"])


def build_address(ports, scheme, name):
    return f"{scheme}://127.0.0.1:{ports[scheme]}{'/v1/models' if scheme == 'http' else ''}/{name}"


@parametrize_schemes
@pytest.mark.parametrize(("kind", "version_suffix"), [("glm", ""), ("auto", "/labels/stable"), ("bert", "/versions/1")])
def test_the_client_returns_the_frame_of_local_scoring(
    ports, scheme, kind, version_suffix, get_fitted_model, new_claims
):
    frame = new_claims.astype({"Vitesse (km/h)": float}).set_index(new_claims.index[::-1])
    frame.loc[0, "note"] = None
    frame.loc[1, "Vitesse (km/h)"] = np.nan
    frame.loc[2, "years"] = -1
    frame.loc[3, "note"] = "é 車"
    with pytest.warns(DataWarning), ServingClient(build_address(ports, scheme, kind + version_suffix)) as client:
        served, local = (scorer.predict_table(frame, [0.9], [2], 2) for scorer in (client, get_fitted_model(kind)))
    pd.testing.assert_frame_equal(served, local, rtol=1e-5)
    assert served["claims_pred"].isna().sum() == 1


@parametrize_schemes
@pytest.mark.parametrize(("kind", "column"), [("classes", "size_prob_2"), ("payments", "loss_payment")])
def test_the_client_gives_classes_and_payments(ports, scheme, kind, column, get_fitted_model, stored_rows):
    layers = [(200, 900)] * (kind == "payments")
    with ServingClient(build_address(ports, scheme, kind)) as client:
        served, local = (
            scorer.predict_table(stored_rows, reasons=2, layers=layers) for scorer in (client, get_fitted_model(kind))
        )
    pd.testing.assert_frame_equal(served, local, rtol=1e-5)
    assert column in served


def test_rest_rows_give_attention_as_the_guide_shows(ports, get_fitted_model, new_claims):
    inputs = make_graph_inputs(get_fitted_model("auto"), new_claims[:2], by_signature=True)
    instances = pd.DataFrame(inputs).to_dict("records")
    response = requests.post(
        f"{build_address(ports, 'http', 'auto')}:predict", json.dumps({"instances": instances}), timeout=30
    ).json()
    local = get_fitted_model("auto").attention(new_claims[:2])
    for row_index, served in enumerate(response["predictions"]):
        np.testing.assert_allclose(served["lambda"], local["lambda"][row_index], rtol=1e-5)
        np.testing.assert_allclose(
            np.trim_zeros(served["word_attention"], "b"), local["word_attention"][row_index], rtol=1e-4
        )


@parametrize_schemes
def test_the_command_takes_an_address_for_a_model(ports, scheme, get_fitted_model, new_claims, tmp_path):
    new_claims.to_csv(tmp_path / "unscored.csv", index=False)
    assert (
        run_command(
            "score", build_address(ports, scheme, "auto"), tmp_path / "unscored.csv", "--out", tmp_path / "scores.csv"
        )
        == 0
    )
    np.testing.assert_allclose(
        pd.read_csv(tmp_path / "scores.csv").iloc[:, -2:], get_fitted_model("auto").predict(new_claims), rtol=1e-5
    )


@parametrize_schemes
def test_errors_carry_the_servers_message(ports, scheme, new_claims):
    with pytest.raises(ServingError, match="absent"):
        ServingClient(build_address(ports, scheme, "absent"))
    with pytest.raises(ServingError, match="batch size"):
        ServingClient(build_address(ports, scheme, "glm"), batch_size=1000).predict_table(new_claims.assign(note=""))


@parametrize_schemes
def test_only_transient_faults_are_retried_up_to_the_limit(mock_server, scheme, new_claims):
    client = ServingClient(build_address(mock_server.ports, scheme, "glm"), retries=2)
    for faults, request_count, message in (
        (["RESOURCE_EXHAUSTED", "DEADLINE_EXCEEDED"], 3, None),
        (["UNAVAILABLE"] * 5, 3, "planned"),
        (["DEADLINE_EXCEEDED"] * 5, 3, "planned"),
        (["INTERNAL"], 1, "planned"),
    ):
        mock_server.faults = faults
        mock_server.request_sizes = []
        if message:
            with pytest.raises(ServingError, match=message):
                client.predict_table(new_claims[:1])
        else:
            assert client.predict_table(new_claims[:1])["claims_pred"].notna().all()
        assert len(mock_server.request_sizes) == request_count


@parametrize_schemes
def test_a_client_follows_stable_through_a_rollout_and_a_rollback(
    mock_server, scheme, get_fitted_model, new_claims, monkeypatch
):
    monkeypatch.setitem(
        mock_server.models, "claims", {1: mock_server.models["glm"][1], 2: mock_server.models["auto"][1]}
    )
    mock_server.labels["canary-eu.2"] = 2
    client, canary = (
        ServingClient(build_address(mock_server.ports, scheme, f"claims{suffix}"))
        for suffix in ("", "/labels/canary-eu.2")
    )
    assert (client.version, canary.version) == (1, 2)
    pinned_scorer = client.scorer_

    def assert_scored_by(kind, table):
        np.testing.assert_allclose(table.iloc[:, -2:], get_fitted_model(kind).predict(new_claims[:5]), rtol=1e-5)

    for version, kind in ((2, "auto"), (1, "glm")):
        mock_server.labels["stable"] = version
        assert_scored_by(kind, client.predict_table(new_claims[:5]))
        assert_scored_by("glm", pinned_scorer.predict_table(new_claims[:5]))
    mock_server.labels.clear()
    assert_scored_by("auto", client.predict_table(new_claims[:5]))
    with pytest.raises(ServingError, match="label: canary-eu"):
        canary.predict_table(new_claims[:5])


@pytest.mark.parametrize(("scheme", "timeout"), [("http", 60), ("http", 2), ("grpc", 2)])
def test_request_is_split_after_server_or_client_timeout(mock_server, scheme, timeout, get_fitted_model, new_claims):
    client = ServingClient(build_address(mock_server.ports, scheme, "glm"), timeout=timeout, retries=0)
    mock_server.rest_timeout = 3 if timeout == 2 else 0.1
    mock_server.faults = [10]
    mock_server.request_sizes = []
    np.testing.assert_allclose(
        client.predict_table(new_claims[:9]).iloc[:, -2:], get_fitted_model("glm").predict(new_claims[:9]), rtol=1e-5
    )
    original_size, *split_sizes = mock_server.request_sizes
    assert len(split_sizes) > 1
    assert sum(split_sizes) == original_size


def test_long_texts_make_small_concurrent_requests(mock_server, get_fitted_model, new_claims):
    frame = new_claims[:40].assign(note=new_claims["note"] * 20)
    client = ServingClient(build_address(mock_server.ports, "http", "glm"))
    mock_server.faults = [1] * 4
    mock_server.request_sizes = []
    np.testing.assert_allclose(
        client.predict_table(frame).iloc[:, -2:], get_fitted_model("glm").predict(frame), rtol=1e-5
    )
    assert max(mock_server.request_sizes) <= 20_000
    assert 1 < mock_server.max_running_count <= 4


def test_client_reduces_concurrency_when_server_threads_are_exhausted(mock_server, get_fitted_model, new_claims):
    client = ServingClient(build_address(mock_server.ports, "grpc", "glm"), batch_size=2, retries=1)
    mock_server.grpc_max_threads = 1
    mock_server.faults = [1]
    np.testing.assert_allclose(
        client.predict_table(new_claims[:12]).iloc[:, -2:], get_fitted_model("glm").predict(new_claims[:12]), rtol=1e-5
    )
