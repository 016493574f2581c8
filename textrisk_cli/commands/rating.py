"""The command that writes a model's rating tables."""

from argparse import Namespace

from textrisk_cli.commands.paths import get_read_options, validate_output_path
from textrisk_tf import InputError, load
from textrisk_tf.data import read_table
from textrisk_tf.estimators import RiskRegressor
from textrisk_tf.estimators.rating.table_set import validate_workbook_path


def run_tables(options: Namespace) -> None:
    """Write the workbook, and print how closely it follows the model."""
    validate_workbook_path(options.out)
    validate_output_path(options.out, options.model, options.data)
    model = load(options.model)
    if not isinstance(model, RiskRegressor):
        raise InputError(f"'{options.model}' is a classifier. Rating tables need a model of counts or amounts.")
    frame = read_table(options.data, model.schema_.columns, get_read_options(options)) if options.data else None
    tables = model.rating_tables(frame)
    tables.save(options.out)
    for base in tables["base"].itertuples():
        if base.is_exact:
            print(f"{base.target}: the tables reproduce the model.")
        else:
            print(
                f"{base.target}: the tables approximate the model. They keep {base.variation_kept:.1%} of its "
                f"variation, and differ from it by over 10% in {base.large_change_share:.1%} of the rows."
            )
    print(f"Wrote {options.out}")
