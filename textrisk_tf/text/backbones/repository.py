"""The files of a KerasNLP preset, an hf:// name or a directory, downloaded on demand."""

import json
from pathlib import Path
from typing import Any

from textrisk_tf.text.backbones import hub


def fetch_file(name: str, filename: str) -> Path:
    """Return the local path of `filename` in the repository `name`, or raise `FileNotFoundError`."""
    if hub.is_hub_name(name):
        return hub.download_file(name, filename)
    from keras_hub.src.utils.preset_utils import get_file

    return Path(get_file(name, filename))


def find_file(name: str, filename: str) -> Path | None:
    """Return the result of `fetch_file`, or None if the repository lacks `filename`."""
    try:
        return fetch_file(name, filename)
    except FileNotFoundError:
        return None


def locate_preset(name: str, patterns: list[str]) -> str:
    """Return the argument for KerasNLP's `from_preset`, which takes no revision and ignores failed downloads."""
    return str(hub.download_snapshot(name, patterns)) if hub.is_hub_name(name) else name


def read_json(path: Path | None) -> Any:
    """Parse the JSON at `path`, or return an empty dict if `path` is None."""
    return json.loads(path.read_text("utf-8")) if path else {}


def read_lines(path: Path) -> list[str]:
    """Return the lines of `path`, split only at line feeds."""
    return path.read_text("utf-8").removesuffix("\n").split("\n")
