"""A server for the tests: our image if there is a Docker engine, else the server's binary, else the mock."""

import json
import os
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager, suppress

import pytest
import requests
from google.protobuf import text_format
from tensorflow_serving.config.model_server_config_pb2 import ModelServerConfig

from tests.export.mock_server import MockServer
from tests.export.protos import read_shipped_config
from tests.support import PROJECT_ROOT

IMAGE = "textrisk-serving:test"
SERVING_DIRECTORY = PROJECT_ROOT / "serving"
KINDS = ("glm", "auto", "bert", "classes", "payments")


@pytest.fixture(scope="session")
def repository(tmp_path_factory, get_fitted_model, get_export_directory):
    """Return a directory with an export of each kind of model, and the shipped configs adapted to them."""
    directory = tmp_path_factory.mktemp("repository")
    config = ModelServerConfig()
    shipped = read_shipped_config("models")
    for kind in KINDS:
        shutil.copytree(get_export_directory(get_fitted_model(kind)), directory / kind / "1")
        entry = config.model_config_list.config.add()
        entry.CopyFrom(shipped.model_config_list.config[0])
        entry.name, entry.base_path = kind, str(directory / kind)
    for path in SERVING_DIRECTORY.glob("*.config"):
        shutil.copy(path, directory)
    (directory / "models.config").write_text(text_format.MessageToString(config))
    return directory


@pytest.fixture(scope="session")
def session_mock_server(get_fitted_model, get_session):
    batching = read_shipped_config("batching")
    (model,) = read_shipped_config("models").model_config_list.config
    sessions = {kind: {1: get_session(get_fitted_model(kind))} for kind in KINDS}
    server = MockServer(sessions, batching.max_batch_size.value, model.version_labels)
    yield server
    server.stop()


@pytest.fixture
def mock_server(session_mock_server):
    session_mock_server.reset()
    yield session_mock_server
    session_mock_server.reset()


def find_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def read_image_entrypoint():
    return json.loads((SERVING_DIRECTORY / "Dockerfile").read_text().replace("\\\n", "").partition("ENTRYPOINT")[2])


def build_server_command(repository, ports):
    """Return the command that runs our image, or else the server's binary with the image's flags, or None."""
    if shutil.which("docker") and subprocess.run(["docker", "info"], capture_output=True).returncode == 0:
        subprocess.run(["docker", "build", "--tag", IMAGE, SERVING_DIRECTORY], check=True)
        # The image does not run as the directory's owner.
        subprocess.run(["chmod", "-R", "a+rX", repository], check=True)
        port_flags = [f"--publish=127.0.0.1:{ports['grpc']}:8500", f"--publish=127.0.0.1:{ports['http']}:8501"]
        volume_flags = [
            f"--volume={repository}:{repository}:ro",
            f"--volume={repository}/models.config:/config/models.config:ro",
        ]
        return ["docker", "run", "--rm", "--init", *port_flags, *volume_flags, IMAGE]
    if shutil.which("tensorflow_model_server"):
        flags = [
            flag.replace("=/config/", f"={repository}/") for flag in read_image_entrypoint() if "port=" not in flag
        ]
        return [*flags, f"--port={ports['grpc']}", f"--rest_api_port={ports['http']}"]
    return None


@contextmanager
def run_server(command, ports):
    with subprocess.Popen(command) as process:
        try:
            for _ in range(300):
                assert process.poll() is None, "the server stopped"
                with suppress(requests.RequestException):
                    if all(
                        requests.get(f"http://127.0.0.1:{ports['http']}/v1/models/{kind}/metadata", timeout=5).ok
                        for kind in KINDS
                    ):
                        break
                time.sleep(1)
            yield
        finally:
            process.terminate()


@pytest.fixture(scope="session")
def ports(repository, request):
    free_ports = {"http": find_free_port(), "grpc": find_free_port()}
    if command := build_server_command(repository, free_ports):
        with run_server(command, free_ports):
            yield free_ports
    else:
        assert not os.environ.get("TEXTRISK_REAL_SERVER"), "neither tensorflow_model_server nor a Docker engine is here"
        yield request.getfixturevalue("session_mock_server").ports
