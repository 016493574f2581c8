"""Checkpoints of the training state after each epoch, from which an interrupted run resumes."""

import json
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from textrisk_tf.atomic_io import write_atomically
from textrisk_tf.errors import InputError


class Checkpoint:
    """One atomically written npz file. `fingerprint` identifies the data, settings and library versions."""

    def __init__(self, path: Path, fingerprint: str) -> None:
        self.path = path
        self.fingerprint = fingerprint

    def save(self, variables: list[Any], training_state: dict[str, Any]) -> None:
        """Write the values of `variables` and the JSON-serializable `training_state`."""
        metadata = json.dumps({"fingerprint": self.fingerprint, "progress": training_state})
        with write_atomically(self.path) as temporary_path:
            np.savez(temporary_path, *(variable.numpy() for variable in variables), notes=metadata)

    def restore(self, variables: list[Any]) -> dict[str, Any] | None:
        """Assign the saved values to `variables` and return the training state, or None if the file does not exist."""
        if not self.path.exists():
            return None
        try:
            with np.load(self.path, allow_pickle=False) as archive:
                metadata = json.loads(str(archive["notes"]))
                if metadata["fingerprint"] == self.fingerprint:
                    for index, variable in enumerate(variables):
                        variable.assign(archive[f"arr_{index}"])
                    return metadata["progress"]
        except (ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
            raise InputError(f"The checkpoint '{self.path}' is damaged. Delete it to restart training.") from error
        raise InputError(
            f"The checkpoint '{self.path}' belongs to other data, settings or library versions. "
            "Set `checkpoint` to another directory, or delete the file to restart training."
        )


class CheckpointDirectory(NamedTuple):
    """A directory with one checkpoint for each training stage."""

    directory: Path
    fingerprint: str

    def get_checkpoint(self, stage: str) -> Checkpoint:
        """Return the checkpoint of `stage`, which need not exist yet."""
        return Checkpoint(self.directory / f"{stage}.npz", self.fingerprint)
