"""The options that several commands share."""

from argparse import ArgumentParser
from typing import Any

TABLE_HELP = "a CSV, TSV, Excel, OpenDocument, Parquet, JSON Lines, SAS, SPSS or Stata file"
MODEL_HELP = "a .keras file from `textrisk fit`"


def add_list_option(parser: Any, flag: str, metavar: str, help_text: str, **kwargs: Any) -> None:
    """Add an option that takes one or more values and may be repeated, to a parser or an argument group."""
    parser.add_argument(flag, action="extend", nargs="+", default=[], metavar=metavar, help=help_text, **kwargs)


def add_data_argument(parser: ArgumentParser) -> None:
    """Add the positional argument DATA and the options for reading it."""
    parser.add_argument("data", metavar="DATA", help=TABLE_HELP)
    add_read_options(parser)


def add_read_options(parser: ArgumentParser) -> None:
    """Add the options that resolve an ambiguous file format."""
    group = parser.add_argument_group("for files that can be read in two ways")
    group.add_argument("--decimal", choices=["point", "comma"], help="the decimal mark")
    group.add_argument("--dates", choices=["dmy", "mdy"], help="whether the day or the month comes first")
    group.add_argument("--sheet", metavar="NAME", help="the Excel sheet")
    group.add_argument("--encoding", metavar="NAME", help="the file's text encoding, such as windows-1250")


def add_model_and_data_arguments(parser: ArgumentParser, model_help: str) -> None:
    """Add the positional arguments MODEL and DATA, and the options for reading DATA."""
    parser.add_argument("model", metavar="MODEL", help=model_help)
    add_data_argument(parser)
