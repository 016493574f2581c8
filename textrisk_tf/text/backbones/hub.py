"""Files from Hugging Face, for names of the form hf://OWNER/MODEL or hf://OWNER/MODEL@REVISION."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeIs

import huggingface_hub
from huggingface_hub.errors import CachedRepoTreeNotFoundError
from tqdm import tqdm

from textrisk_tf.errors import InputError, format_cause

_SCHEME = "hf://"


class _DisabledProgressBar(tqdm):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs | {"disable": True})


def is_hub_name(source: object) -> TypeIs[str]:
    """Return whether `source` is an hf:// name."""
    return isinstance(source, str) and source.startswith(_SCHEME)


def pin_revision(source: Any) -> Any:
    """Return an hf:// name with its commit hash as the revision, and any other `source` unchanged.

    This also caches the commit's file listing, which distinguishes an absent file from one that cannot be downloaded.
    """
    if not is_hub_name(source):
        return source
    snapshot_directory = download_snapshot(source, ["config.json"], _DisabledProgressBar)
    return f"{_SCHEME}{_parse_name(source)[0]}@{snapshot_directory.name}"


def download_snapshot(name: str, patterns: list[str], tqdm_class: Any = None) -> Path:
    """Return a directory with the repository's files that match `patterns`."""
    repository, revision = _parse_name(name)
    with _translate_errors(f"'{name}'"):
        return Path(
            huggingface_hub.snapshot_download(
                repository, revision=revision, allow_patterns=patterns, tqdm_class=tqdm_class
            )
        )


def download_file(name: str, filename: str) -> Path:
    """Return the local path of `filename` in the repository `name`.

    Raises:
        FileNotFoundError: If the repository's listing or the cache shows that the file does not exist.
        InputError: For any other failure.
    """
    repository, revision = _parse_name(name)
    if _is_cached_as_absent(repository, revision, filename):
        raise FileNotFoundError(f"'{name}' has no file '{filename}'.")
    with _translate_errors(f"'{filename}' of '{name}'"):
        return Path(huggingface_hub.hf_hub_download(repository, filename, revision=revision))


def _parse_name(name: str) -> tuple[str, str | None]:
    repository, _, revision = name.removeprefix(_SCHEME).partition("@")
    return repository, revision or None


def _is_cached_as_absent(repository: str, revision: str | None, filename: str) -> bool:
    try:
        return all(
            entry.path != filename for entry in huggingface_hub.get_cached_repo_tree(repository, revision=revision)
        )
    except CachedRepoTreeNotFoundError:
        # A cache that was filled one file at a time has no listing, but a marker for each absent file.
        cached = huggingface_hub.try_to_load_from_cache(repository, filename, revision=revision)
        return cached is huggingface_hub._CACHED_NO_EXIST


@contextmanager
def _translate_errors(description: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        # The client raises exceptions from itself and from its HTTP library, and a FileNotFoundError for an outage.
        raise InputError(
            f"Failed to download {description} from Hugging Face. Check the name and the connection, or give a local "
            f"directory. {format_cause(error)}"
        ) from error
