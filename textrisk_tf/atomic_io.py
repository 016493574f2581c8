"""Atomic file output."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

PathLike = str | os.PathLike[str]


@contextmanager
def write_atomically(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path with the same file name, and rename it to `path` if the block succeeds."""
    target_path = Path(path).resolve()
    target_path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target_path.parent, prefix=".textrisk-") as directory:
        temporary_path = Path(directory) / Path(path).name
        yield temporary_path
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())
        if target_path.exists():
            temporary_path.chmod(target_path.stat().st_mode)
        temporary_path.replace(target_path)
