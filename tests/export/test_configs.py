import inspect
import re

import yaml

from tests.export.conftest import read_image_entrypoint
from tests.export.protos import read_shipped_config
from tests.support import PROJECT_ROOT
from textrisk_tf.export import ServingClient


def read_serving_file(name):
    return (PROJECT_ROOT / "serving" / name).read_text()


def test_labels_refer_to_loaded_versions():
    (model,) = read_shipped_config("models").model_config_list.config
    assert model.base_path.startswith("/")
    assert "stable" in model.version_labels
    assert set(model.version_labels.values()) <= set(model.model_version_policy.specific.versions)


def test_client_batch_size_and_prometheus_path_match_server_configs():
    batching = read_shipped_config("batching")
    assert inspect.signature(ServingClient).parameters["batch_size"].default <= batching.max_batch_size.value
    monitoring = read_shipped_config("monitoring").prometheus_config
    assert monitoring.enable
    assert yaml.safe_load(read_serving_file("prometheus.yml"))["scrape_configs"][0]["metrics_path"] == monitoring.path


def test_the_image_has_every_config_that_it_names_and_ports_stay_on_loopback():
    flags = read_image_entrypoint()
    config_names = {flag.rpartition("/")[2] for flag in flags if "=/config/" in flag}
    assert config_names == {path.name for path in (PROJECT_ROOT / "serving").glob("*.config")}
    ports = [
        port
        for service in yaml.safe_load(read_serving_file("compose.yaml"))["services"].values()
        for port in service["ports"]
    ]
    assert all(port.startswith("127.0.0.1:") for port in ports)


def test_image_timeout_equals_client_timeout():
    seconds = inspect.signature(ServingClient).parameters["timeout"].default
    assert f"--rest_api_timeout_in_ms={seconds * 1000:.0f}" in read_image_entrypoint()


def test_documented_addresses_name_a_label_or_a_version():
    pages = [PROJECT_ROOT / "README.md", *PROJECT_ROOT.glob("docs/*.md"), *PROJECT_ROOT.glob("notebooks/*.ipynb")]
    suffixes = [
        suffix for page in pages for suffix in re.findall(r":850[01](?:/v1/models)?/\w+(/\w+)?", page.read_text())
    ]
    assert "/labels" in suffixes
    assert set(suffixes) <= {"/labels", "/versions"}


def test_kubernetes_has_probes_autoscaling_and_an_internal_service():
    objects = {manifest["kind"]: manifest for manifest in yaml.safe_load_all(read_serving_file("kubernetes.yaml"))}
    deployment = objects["Deployment"]
    (container,) = deployment["spec"]["template"]["spec"]["containers"]
    assert container["readinessProbe"]["httpGet"]["path"].startswith("/v1/models/claims")
    assert {"startupProbe", "livenessProbe"} <= container.keys()
    assert "cpu" in container["resources"]["requests"]
    assert objects["HorizontalPodAutoscaler"]["spec"]["scaleTargetRef"]["name"] == deployment["metadata"]["name"]
    assert objects["Service"]["spec"]["type"] == "ClusterIP"
