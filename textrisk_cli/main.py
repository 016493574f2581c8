"""The entry point: parse the arguments, import the library, run the command, and report errors on one line."""

import errno
import gc
import io
import os
import signal
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from textrisk_cli.parser import build_parser

_INTERRUPTED_EXIT_STATUS = 130
_WRITE_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command in `arguments`, by default `sys.argv[1:]`, and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A character that the terminal cannot encode must not abort a fit.
        sys.stdout.reconfigure(errors="backslashreplace")
    options = build_parser().parse_args(arguments)
    # Raise KeyboardInterrupt on SIGTERM too, so that partial output files are removed.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with _discard_startup_logs(), _pause_garbage_collection():
            import tensorflow as tf

            from textrisk_cli import commands
            from textrisk_cli.streams import escape_standard_streams
            from textrisk_tf import TextRiskError
            from textrisk_tf.logging_config import log_to_stdout

            tf.config.list_logical_devices()
            tf.get_logger().setLevel("ERROR")
        with escape_standard_streams(), log_to_stdout(), warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print(f"Note: {message}", file=sys.stderr)
            run_command = getattr(commands, f"run_{options.command}")
            try:
                return run_command(options) or 0
            except (TextRiskError, OSError, tf.errors.ResourceExhaustedError) as error:
                print(f"textrisk {options.command}: {_format_error(error)}", file=sys.stderr)
                return 1
    except KeyboardInterrupt:
        print("\nInterrupted. No unfinished output was left.", file=sys.stderr)
        return _INTERRUPTED_EXIT_STATUS


def _format_error(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        prefix = "Failed to write: " if error.errno in _WRITE_ERRNOS else ""
        return prefix + error.strerror + (f": {error.filename}" if error.filename else "")
    return " ".join(str(error).split())


@contextmanager
def _pause_garbage_collection() -> Iterator[None]:
    """Importing TensorFlow creates millions of objects, and collecting among them would take a fifth of the time."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


@contextmanager
def _discard_startup_logs() -> Iterator[None]:
    """Redirect file descriptor 2 to the null device, since TensorFlow writes to it before reading its log level."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    os.environ["KERAS_BACKEND"] = "tensorflow"
    stderr_descriptor = os.dup(2)
    null_descriptor = os.open(os.devnull, os.O_WRONLY)
    os.dup2(null_descriptor, 2)
    try:
        yield
    finally:
        os.dup2(stderr_descriptor, 2)
        os.close(stderr_descriptor)
        os.close(null_descriptor)
