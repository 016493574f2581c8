"""The options of evaluate, explain and report."""

from argparse import ArgumentParser, ArgumentTypeError

from textrisk_cli.options.common import MODEL_HELP, add_list_option, add_model_and_data_arguments


def add_evaluate_options(parser: ArgumentParser) -> None:
    """Add the arguments of `textrisk evaluate` to `parser`."""
    _add_evaluation_options(parser)
    parser.add_argument("--json", action="store_true", help="print every table as JSON")


def add_explain_options(parser: ArgumentParser) -> None:
    """Add the arguments of `textrisk explain` to `parser`."""
    add_model_and_data_arguments(parser, MODEL_HELP)
    parser.add_argument("--out", required=True, metavar="FILE", help="the table of terms")
    parser.add_argument(
        "--terms", type=int, default=200, metavar="N", help="candidates a target (default: %(default)s)"
    )


def add_report_options(parser: ArgumentParser) -> None:
    """Add the arguments of `textrisk report` to `parser`."""
    _add_evaluation_options(parser)
    parser.add_argument("--out", required=True, metavar="FILE", help="the .html file")
    parser.add_argument("--purpose", metavar="TEXT", help="what the model is for, in your words, for the first page")
    parser.add_argument("--backtest", metavar="FILE", help="include the table that `textrisk backtest --out` wrote")
    parser.add_argument("--examples", type=int, default=0, metavar="N", help="quote N claim texts (default: none)")


def _add_evaluation_options(parser: ArgumentParser) -> None:
    add_model_and_data_arguments(parser, MODEL_HELP)
    add_list_option(
        parser,
        "--against",
        "MODEL|COL",
        "a baseline: a .keras file, or a column of predictions (TARGET=COL for one of several targets)",
    )
    parser.add_argument("--group", metavar="COL", help="resample these groups (default: the column used in fitting)")
    parser.add_argument("--by", metavar="COL", help="also measure each value of this column, such as the age in days")
    parser.add_argument(
        "--time", metavar="COL", help="dates or years, for results by period (default: the fit's --time or --trend)"
    )
    add_list_option(
        parser,
        "--threshold",
        "AMOUNT",
        "measure the triage of outcomes above this (TARGET=AMOUNT for one of several targets)",
        type=_parse_threshold,
    )
    add_list_option(
        parser, "--protected", "COL", "measure fairness by this column, such as sex or age (default: those of the fit)"
    )


def _parse_threshold(value: str) -> tuple[str, float]:
    """Return the target and the amount of "TARGET=AMOUNT". For "AMOUNT" alone, the target is empty."""
    target, _, amount = value.rpartition("=")
    try:
        return target, float(amount)
    except ValueError:
        raise ArgumentTypeError(f"'{amount}' is not a plain number, such as 50000") from None
