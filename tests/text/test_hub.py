"""Revisions, outages and the cache, against an in-process mock of Hugging Face's HTTP API."""

import hashlib
import json
import runpy
from pathlib import Path
from urllib.parse import unquote

import huggingface_hub
import numpy as np
import pytest
from huggingface_hub import constants
from huggingface_hub.utils import _http
from safetensors.numpy import save

from tests.text.test_backbones import make_sentence_model_files
from textrisk_tf import InputError, RiskBERTRegressor, embed, load
from textrisk_tf.text.backbones import hub, load_encoder, repository

# The client's HTTP library is httpx before its version 2, and httpx2 from then on.
httpx = getattr(_http, "httpx2", None) or _http.httpx
REPOSITORY = "owner/e5-small"
NAME = f"hf://{REPOSITORY}"
OLD_COMMIT = "a" * 40
NEW_COMMIT = "b" * 40
COMMITS = {"main": NEW_COMMIT, "v1": OLD_COMMIT, OLD_COMMIT: OLD_COMMIT, NEW_COMMIT: NEW_COMMIT}


def create_checkpoint(pooling):
    """Return the files of a one-layer sentence-transformers model of width 4."""
    vocabulary = ["[UNK]", "[CLS]", "[SEP]", "hail"]
    row_counts = {"word": len(vocabulary), "position": 32, "token_type": 1}
    shapes = {f"embeddings.{kind}_embeddings.weight": (count, 4) for kind, count in row_counts.items()}
    layers = ["attention.self.query", "attention.self.key", "attention.self.value", "attention.output.dense"]
    layers += ["attention.output.LayerNorm", "intermediate.dense", "output.dense", "output.LayerNorm"]
    for layer in ["embeddings.LayerNorm", *(f"encoder.layer.0.{layer}" for layer in layers)]:
        shapes[f"{layer}.weight"] = (4,) if layer.endswith("Norm") else (4, 4)
        shapes[f"{layer}.bias"] = (4,)
    generator = np.random.default_rng(0)
    configs = make_sentence_model_files({"pooling_mode": pooling})
    configs["config.json"] = {"model_type": "bert", "num_hidden_layers": 1, "num_attention_heads": 1}
    return {filename: json.dumps(config).encode() for filename, config in configs.items()} | {
        "vocab.txt": "\n".join(vocabulary).encode(),
        "model.safetensors": save({key: generator.random(shape, "float32") for key, shape in shapes.items()}),
    }


class MockHub:
    def __init__(self):
        self.snapshots = {OLD_COMMIT: create_checkpoint("max"), NEW_COMMIT: create_checkpoint("cls")}
        self.failing_suffix = None

    def handle_request(self, request):
        path = unquote(request.url.path)
        if self.failing_suffix is not None and path.endswith(self.failing_suffix):
            return httpx.Response(503)
        action, _, target = path.partition(REPOSITORY)[2].lstrip("/").partition("/")
        revision, _, filename = target.partition("/")
        if (commit := COMMITS.get(revision or "main")) is None:
            return httpx.Response(404, headers={"X-Error-Code": "RevisionNotFound"})
        contents = self.snapshots[commit]
        hashes = {name: hashlib.sha1(content).hexdigest() for name, content in contents.items()}
        if action == "tree":
            entries = [
                {"type": "file", "path": name, "size": len(contents[name]), "oid": hashes[name]} for name in hashes
            ]
            return httpx.Response(200, json=entries)
        if action != "resolve":
            return httpx.Response(200, json={"id": REPOSITORY, "sha": commit})
        if filename not in contents:
            return httpx.Response(404, headers={"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})
        return httpx.Response(
            200, headers={"ETag": hashes[filename], "X-Repo-Commit": commit}, content=contents[filename]
        )


@pytest.fixture
def mock_hub(tmp_path, monkeypatch):
    server = MockHub()
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(_http.time, "sleep", lambda seconds: None)
    huggingface_hub.set_client_factory(lambda: httpx.Client(transport=httpx.MockTransport(server.handle_request)))
    yield server
    huggingface_hub.set_client_factory(_http.default_client_factory)


@pytest.mark.parametrize(("suffix", "expected_pooling"), [("", "cls"), ("@v1", "max"), (f"@{OLD_COMMIT}", "max")])
def test_revision_selects_files_and_keeps_e5_prompt(mock_hub, suffix, expected_pooling):
    settings = load_encoder(NAME + suffix).settings
    assert (settings.token_pooling, settings.prompt) == (expected_pooling, "query: ")


def test_unknown_revision_is_an_error(mock_hub):
    with pytest.raises(InputError, match="@v9' from Hugging Face.*RevisionNotFoundError"):
        load_encoder(f"{NAME}@v9")


@pytest.mark.parametrize("filename", ["modules.json", "vocab.txt", "model.safetensors"])
def test_failed_download_is_not_an_absent_file(mock_hub, filename):
    mock_hub.failing_suffix = filename
    with pytest.raises(InputError, match=f"Failed to download '{filename}'"):
        load_encoder(NAME)


def test_complete_cache_works_during_outage(mock_hub):
    load_encoder(NAME)
    mock_hub.failing_suffix = ""
    assert load_encoder(NAME).settings.token_pooling == "cls"


def test_cache_without_listing_needs_a_marker_for_each_absent_file(mock_hub):
    huggingface_hub.hf_hub_download(REPOSITORY, "config.json")
    with pytest.raises(huggingface_hub.errors.EntryNotFoundError):
        huggingface_hub.hf_hub_download(REPOSITORY, "tokenizer.json")
    mock_hub.failing_suffix = ""
    name = hub.pin_revision(NAME)
    assert repository.find_file(name, "tokenizer.json") is None
    with pytest.raises(InputError, match=r"Failed to download 'modules\.json'"):
        repository.find_file(name, "modules.json")


def test_keras_nlp_preset_loads_at_a_revision(mock_hub, tiny_backbone):
    paths = [path for path in Path(tiny_backbone).rglob("*") if path.is_file()]
    mock_hub.snapshots[OLD_COMMIT] = {path.relative_to(tiny_backbone).as_posix(): path.read_bytes() for path in paths}
    np.testing.assert_array_equal(embed(["hail"], f"{NAME}@v1"), embed(["hail"], tiny_backbone))


def test_saved_model_records_commit(mock_hub, claims, tmp_path):
    model = RiskBERTRegressor(text="note", backbone=f"{NAME}@v1", components=["bert"], epochs=1, verbose=False)
    model.fit(claims[:100], "claims").save(tmp_path / "model.keras")
    assert load(tmp_path / "model.keras").card_["revisions"] == {"backbone": f"{NAME}@{OLD_COMMIT}"}


def test_import_keeps_global_timeout(monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 1_000_000)
    for module in (repository, hub):
        runpy.run_path(module.__file__)
    assert constants.HF_HUB_ETAG_TIMEOUT == 1_000_000
