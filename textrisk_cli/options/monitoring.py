"""The options of monitor."""

from argparse import ArgumentParser

from textrisk_cli.options.common import MODEL_HELP, add_model_and_data_arguments


def add_monitor_options(parser: ArgumentParser) -> None:
    """Add the arguments of `textrisk monitor` to `parser`."""
    add_model_and_data_arguments(parser, MODEL_HELP)
    parser.add_argument("--against", metavar="MODEL", help="the previous model: show how far predictions move")
    parser.add_argument(
        "--max-dislocation",
        type=float,
        metavar="SHARE",
        help="with --against: flag if more than this share of rows, such as 0.05, moves by over 10%%",
    )
    parser.add_argument(
        "--time", metavar="COL", help="dates or years, for actual against expected (default: the model's time or trend)"
    )
    parser.add_argument("--json", action="store_true", help="print every table as JSON")
    parser.epilog = "The exit status is 3 if anything is flagged, 0 if nothing is, and 1 if the table cannot be read."
