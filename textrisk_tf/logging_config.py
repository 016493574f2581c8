"""Printing of the library's log messages, for `verbose=True` and the command.

Each module logs through `logging.getLogger(__name__)`, so every message reaches the logger "textrisk_tf".
"""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from textrisk_tf.terminal import escape_control_characters

_package_logger = logging.getLogger("textrisk_tf")
_is_printing = ContextVar("is_printing", default=False)


class _StdoutHandler(logging.Handler):
    """Prints escaped messages to the current `sys.stdout`. It is attached while any thread uses it."""

    def __init__(self) -> None:
        super().__init__()
        self._attachment_lock = threading.Lock()
        self._attachment_count = 0
        self._original_level = logging.NOTSET
        self._original_propagate = True

    def emit(self, record: logging.LogRecord) -> None:
        if _is_printing.get():
            print(escape_control_characters(self.format(record)), flush=True)

    def attach(self) -> None:
        """Enable INFO messages on the package logger and route them to this handler only."""
        with self._attachment_lock:
            self._attachment_count += 1
            if self._attachment_count == 1:
                self._original_level = _package_logger.level
                self._original_propagate = _package_logger.propagate
                _package_logger.addHandler(self)
                _package_logger.setLevel(logging.INFO)
                _package_logger.propagate = False

    def detach(self) -> None:
        """Undo one call of `attach`."""
        with self._attachment_lock:
            self._attachment_count -= 1
            if self._attachment_count == 0:
                _package_logger.setLevel(self._original_level)
                _package_logger.propagate = self._original_propagate
                _package_logger.removeHandler(self)


_stdout_handler = _StdoutHandler()


def _is_configured_by_user() -> bool:
    """Return whether the package logger has a handler of the user's, or its INFO messages reach a root handler."""
    if _package_logger.handlers:
        return any(handler is not _stdout_handler for handler in _package_logger.handlers)
    # A root handler alone does not count: Colab and absl install one that only receives warnings.
    return _package_logger.isEnabledFor(logging.INFO) and _package_logger.hasHandlers()


@contextmanager
def log_to_stdout(enabled: bool = True) -> Iterator[None]:
    """Print the INFO messages that the block logs, unless the user has configured logging for them.

    Args:
        enabled: Whether to print. In nested blocks, the innermost value applies. The user's handlers receive the
            messages in either case.
    """
    should_attach = enabled and not _is_configured_by_user()
    if should_attach:
        _stdout_handler.attach()
    token = _is_printing.set(enabled)
    try:
        yield
    finally:
        _is_printing.reset(token)
        if should_attach:
            _stdout_handler.detach()
