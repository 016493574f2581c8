"""Standard streams that escape control characters, whichever code writes to them."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO

from textrisk_tf.terminal import escape_control_characters


class _EscapingStream:
    """A proxy for `stream` that escapes each write, except for a leading `allowed_prefix`."""

    def __init__(self, stream: TextIO, allowed_prefix: str = "") -> None:
        self._stream = stream
        self._allowed_prefix = allowed_prefix

    def write(self, text: str) -> int:
        prefix = self._allowed_prefix if text.startswith(self._allowed_prefix) else ""
        self._stream.write(prefix + escape_control_characters(text.removeprefix(prefix)))
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextmanager
def escape_standard_streams() -> Iterator[None]:
    """Escape control characters in everything that the block writes to `sys.stdout` and `sys.stderr`."""
    stdout: Any = _EscapingStream(sys.stdout)
    # A progress bar starts each update with a carriage return.
    stderr: Any = _EscapingStream(sys.stderr, allowed_prefix="\r")
    with redirect_stdout(stdout), redirect_stderr(stderr):
        yield
