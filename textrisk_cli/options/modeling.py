"""The options of fit, backtest, score, tables and export."""

import re
from argparse import ArgumentParser, ArgumentTypeError
from typing import Any

from textrisk_cli.options.common import (
    MODEL_HELP,
    add_data_argument,
    add_list_option,
    add_model_and_data_arguments,
    add_read_options,
)


def add_fit_options(parser: ArgumentParser) -> None:
    """Add the arguments of `textrisk fit` to `parser`."""
    add_data_argument(parser)
    parser.add_argument("--out", required=True, metavar="MODEL", help="the .keras file to write")
    init_model_help = "refit from this model, whose options and targets are the defaults; DATA must hold all rows"
    parser.add_argument("--init-model", metavar="MODEL", help=init_model_help)
    parser.add_argument(
        "--save-config", metavar="FILE", help="also write the .toml file that repeats this fit with --config"
    )
    validation = _add_estimator_options(parser, is_target_required=False)
    validation.add_argument("--valid", metavar="DATA", help="held-out rows (default: a tenth of DATA)")
    validation.add_argument("--time", metavar="COL", help="hold out the latest rows")


def add_backtest_options(parser: ArgumentParser) -> None:
    """Add the arguments of `textrisk backtest` to `parser`."""
    add_data_argument(parser)
    time_help = "the dates or years that give the periods"
    parser.add_argument("--time", required=True, dest="period_time", metavar="COL", help=time_help)
    parser.add_argument("--n-splits", type=int, default=4, metavar="N", help="the number of periods (default: 4)")
    parser.add_argument("--out", metavar="FILE", help="also write the table, with a row for each period and target")
    parser.add_argument("--plot", metavar="FILE", help="also draw the first target, as a .png, .svg or .pdf file")
    _add_estimator_options(parser, is_target_required=True)
    # --time gives the periods, and is not the estimator's argument of that name.
    parser.set_defaults(time=None)


def _add_estimator_options(parser: ArgumentParser, is_target_required: bool) -> Any:
    """Add the options that describe an estimator, and return the argument group of the validation options."""
    columns = parser.add_argument_group("columns")
    add_list_option(columns, "--target", "COL", "what to predict", required=is_target_required)
    add_list_option(columns, "--text", "COL", "a column of descriptions")
    add_list_option(columns, "--covariate", "COL", "a rating factor")
    add_list_option(columns, "--categorical", "COL", "a rating factor whose numbers are codes")
    add_list_option(
        columns, "--numeric", "COL", "a rating factor that is a quantity although it looks like a code, such as 007"
    )
    columns.add_argument("--trend", metavar="COL", help="dates or years, for a trend that goes on beyond the data")
    add_list_option(columns, "--increasing", "COL", "a rating factor with which the prediction may only rise")
    add_list_option(columns, "--decreasing", "COL", "a rating factor with which the prediction may only fall")
    add_list_option(columns, "--protected", "COL", "an attribute that fitting controls for and scoring never reads")
    columns.add_argument("--exposure", metavar="COL", help="what the prediction is proportional to")
    columns.add_argument("--offset", metavar="COL", help="on the link's scale, such as the log of today's tariff")
    columns.add_argument("--weight", metavar="COL", help="precisions, such as the claims behind an average")

    amounts = parser.add_argument_group("claim amounts")
    amounts.add_argument("--deductible", metavar="COL", help="losses below this are never reported")
    amounts.add_argument("--limit", metavar="COL", help="a loss at this amount is known only to have reached it")
    amounts.add_argument("--censored", metavar="COL", help="marks further losses that are only lower bounds")
    large_loss_help = "cap losses here for the fit, and load for their excess; none fits them as they are"
    amounts.add_argument("--large-loss", type=_parse_large_loss, metavar="AMOUNT|none", help=large_loss_help)

    texts = parser.add_argument_group("how texts are read")
    add_list_option(texts, "--exclude-term", "TERM", "a word or phrase to remove from every text")
    texts.add_argument("--exclude-terms-file", metavar="FILE", help="more of them, one a line, in UTF-8")
    add_list_option(texts, "--exclude-pattern", "REGEX", "an RE2 pattern to remove, such as an e-mail footer")
    masking_help = "keep names, e-mail addresses, telephone numbers and URLs"
    texts.add_argument("--no-mask-personal-data", action="store_true", help=masking_help)
    texts.add_argument("--no-mark-negation", action="store_true", help="read a negated word as the affirmed one")

    validation = parser.add_argument_group("validation")
    validation.add_argument("--group", metavar="COL", help="keep each group on one side")
    validation.add_argument("--split-copies", action="store_true", help="let copies of one text fall on both sides")

    model = parser.add_argument_group("model")
    model.add_argument("--model", choices=["auto", "han", "bert", "glm"], help="default: auto, or glm without --text")
    add_list_option(model, "--component", "NAME", "the parts of the model, from linear, ngrams, trees, han and bert")
    families = (
        "poisson (the default for counts), negative_binomial, gamma, lognormal, inverse_gaussian, tweedie, tweedie:P, "
        "gaussian, binomial, or multinomial for classes"
    )
    add_list_option(model, "--family", "NAME", f"{families}; one for all targets, or one each")
    model.add_argument("--preset", choices=["paper"], help="the published model and training")
    model.add_argument("--embeddings", metavar="NAME", help="han: frozen vectors from a spaCy pipeline or GloVe file")
    model.add_argument("--splitter", choices=["graph", "spacy"], help="han: what splits sentences and words")
    model.add_argument(
        "--backbone", metavar="NAME", help="bert: a KerasNLP preset, hf://OWNER/MODEL[@REVISION] or a directory"
    )
    model.add_argument("--fine-tune", action="store_true", default=None, help="use bert, and also train its top layers")
    model.add_argument(
        "--bfloat16", action="store_true", default=None, help="bert: round products, for AVX512-BF16 or AMX"
    )
    model.add_argument("--epochs", type=int, metavar="N", help="networks: the most passes over the data")
    model.add_argument("--checkpoint", metavar="DIR", help="networks: save each epoch here, and resume from it")
    model.add_argument("--seed", type=int, default=0, metavar="N", help="default: 0")
    return validation


def add_score_options(parser: ArgumentParser) -> None:
    """Add the arguments of `textrisk score` to `parser`."""
    add_model_and_data_arguments(
        parser, f"{MODEL_HELP}, or a server: http://HOST:8501/v1/models/NAME or grpc://HOST:8500/NAME"
    )
    parser.add_argument("--out", required=True, metavar="FILE", help="the input's columns, then <target>_pred")
    add_list_option(parser, "--quantile", "P", "also give this quantile of the outcome, such as 0.95", type=float)
    add_list_option(parser, "--exceed", "X", "also give the probability that the outcome is above X", type=float)
    layer_help = "also give the expected cost between these two amounts; HIGH may be inf"
    parser.add_argument(
        "--layer", action="append", nargs=2, type=float, default=[], metavar=("LOW", "HIGH"), help=layer_help
    )
    parser.add_argument("--reasons", type=int, default=0, metavar="N", help="also give each row's N strongest reasons")
    diagnostics_help = "also give out_of_distribution, which marks the rows that are unlike training's"
    parser.add_argument("--diagnostics", action="store_true", help=diagnostics_help)


def add_tables_options(parser: ArgumentParser) -> None:
    """Add the arguments of `textrisk tables` to `parser`."""
    parser.add_argument("model", metavar="MODEL", help=MODEL_HELP)
    parser.add_argument("--out", required=True, metavar="FILE", help="the .xlsx file to write")
    data_help = "typical rows, which give the volumes; required if the model has trees or a network"
    parser.add_argument("--data", metavar="DATA", help=data_help)
    add_read_options(parser)


def add_export_options(parser: ArgumentParser) -> None:
    """Add the arguments of `textrisk export` to `parser`."""
    parser.add_argument("model", metavar="MODEL", help=MODEL_HELP)
    parser.add_argument("output_directory", metavar="DIR", help="gets DIR/1, then DIR/2, ...")


def _parse_large_loss(value: str) -> float | str:
    if value.lower() == "none":
        return "none"
    # Reject "500.000", whose point may be a decimal mark or a thousands separator.
    if not re.fullmatch(r"\d[\d_]*(\.\d\d?)?([eE]\d+)?", value):
        raise ArgumentTypeError("give an amount without separators, such as 500000, or none")
    return float(value)
