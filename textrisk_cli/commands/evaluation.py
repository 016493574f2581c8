"""The commands that evaluate and explain a model."""

from argparse import Namespace
from typing import Any

import pandas as pd

from textrisk_cli.commands.paths import get_read_options, validate_output_path
from textrisk_tf import load
from textrisk_tf.data import read_table, write_table
from textrisk_tf.data.table_writer import require_output_format
from textrisk_tf.errors import InputError, format_count
from textrisk_tf.evaluation import evaluate
from textrisk_tf.evaluation.wording.formatting import format_table
from textrisk_tf.explain import risk_predictors
from textrisk_tf.inference.fitted_model import FittedModel


def run_evaluate(options: Namespace) -> None:
    """Print the evaluation of a model on a table, as text or JSON."""
    model, frame = _load_model_and_table(options)
    evaluation = evaluate(model, frame, **_get_evaluation_arguments(options, model))
    print(evaluation.to_json() if options.json else evaluation)


def run_explain(options: Namespace) -> None:
    """Write the table of risk predictors, and print the leading supported terms."""
    require_output_format(options.out)
    validate_output_path(options.out, options.data, options.model)
    model, frame = _load_model_and_table(options)
    table = risk_predictors(model, frame, terms=options.terms)
    write_table(table, options.out)
    supported = table[table["supported"]]
    if supported.size:
        terms_per_target = 3 if model.schema_.label else 10
        columns = ["target", "term", "documents", "multiplier", "estimate", "low", "high"]
        print(format_table(supported.groupby("target", sort=False).head(terms_per_target)[columns]))
    print(f"The outcomes support {len(supported):,} of {format_count(len(table), 'term')}.")
    print(f"Wrote {format_count(len(table), 'row')} to {options.out}")


def run_report(options: Namespace) -> None:
    """Write the HTML report, and print each target's verdict."""
    from textrisk_tf.report import write_report

    validate_output_path(options.out, options.data, options.model, options.backtest, *options.against)
    model, frame = _load_model_and_table(options)
    evaluation = write_report(
        model,
        frame,
        options.out,
        examples=options.examples,
        purpose=options.purpose,
        backtest=read_table(options.backtest) if options.backtest else None,
        **_get_evaluation_arguments(options, model),
    )
    for target in evaluation.targets.values():
        print(target.verdict)
    print(f"Wrote {options.out}")


def _load_model_and_table(options: Namespace) -> tuple[FittedModel, pd.DataFrame]:
    model = load(options.model)
    expected_columns = [*model.schema_.columns, *model.schema_.outcomes]
    return model, read_table(options.data, expected_columns, get_read_options(options))


def _get_evaluation_arguments(options: Namespace, model: FittedModel) -> dict[str, Any]:
    """Return the keyword arguments that `evaluate` and `write_report` share."""
    thresholds = dict(options.threshold)
    if len(options.threshold) > 1 and ("" in thresholds or len(thresholds) < len(options.threshold)):
        raise InputError("Give --threshold one amount, or TARGET=AMOUNT once for each target.")
    return {
        "group": options.group,
        "by": options.by,
        "time": options.time,
        "protected": options.protected or None,
        "against": {argument: _parse_baseline(argument, model) for argument in options.against},
        "threshold": thresholds.get("", thresholds or None),
    }


def _parse_baseline(argument: str, model: FittedModel) -> Any:
    """Return a model for a .keras file, `{target: column}` for TARGET=COL, and otherwise the column name."""
    if argument.endswith(".keras"):
        return load(argument)
    target, _, column = argument.partition("=")
    return {target: column} if target in model.schema_.outcomes and column else argument
