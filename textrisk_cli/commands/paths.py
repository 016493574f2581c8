"""Handling of the commands' input and output files."""

import os
from argparse import Namespace
from pathlib import Path

from textrisk_tf import InputError
from textrisk_tf.data import ReadOptions


def get_read_options(options: Namespace) -> ReadOptions:
    """Return the `ReadOptions` given by --decimal, --dates, --sheet and --encoding."""
    decimal_mark = {"point": ".", "comma": ","}.get(options.decimal)
    return ReadOptions(decimal_mark, options.dates, options.sheet, options.encoding)


def validate_output_path(output: str, *inputs: str | None) -> None:
    """Raise `InputError` if `output` cannot be written, or if writing it would modify one of `inputs`."""
    output_path = Path(output).resolve()
    if output_path.is_dir():
        raise InputError(f"'{output}' is a directory. Name a file.")
    for input_path in (Path(name).resolve() for name in inputs if name):
        is_same_file = output_path.exists() and input_path.exists() and output_path.samefile(input_path)
        if is_same_file or input_path in output_path.parents:
            raise InputError(f"Writing '{output}' would change the input. Choose another name.")
    directory = next(parent for parent in output_path.parents if parent.exists())
    if not directory.is_dir() or not os.access(directory, os.W_OK):
        raise InputError(f"'{output}' cannot be written: '{directory}' is not a writable directory.")
