"""The commands that prepare a table for fitting."""

import shlex
import sys
from argparse import Namespace
from dataclasses import replace

from textrisk_cli.commands.paths import get_read_options, validate_output_path
from textrisk_tf.data import read_nmvccs, write_table
from textrisk_tf.data.notes import Cutoffs, NoteJoin
from textrisk_tf.data.notes.join import AGE_COLUMN, NOTE_COUNT_COLUMN, WEIGHT_COLUMN
from textrisk_tf.data.table_writer import require_output_format
from textrisk_tf.errors import format_count


def run_notes(options: Namespace) -> None:
    """Join the notes to their claims, write the table, and print a `fit` command for it."""
    require_output_format(options.out)
    validate_output_path(options.out, options.claims, options.notes)
    cutoffs = Cutoffs(options.as_of, options.start, options.age, options.notes_end)
    claims_options = get_read_options(options)
    overrides = {name: getattr(options, f"notes_{name}") for name in ("dates", "sheet", "encoding")}
    notes_options = replace(claims_options, **{name: value for name, value in overrides.items() if value})
    join = NoteJoin(
        options.claims, options.notes, options.key, options.text, options.date, cutoffs, claims_options, notes_options
    )
    write_table(join.iter_frames(), options.out)
    counts = join.counts
    for remark in counts.format_warnings():
        print(f"Note: {remark}.", file=sys.stderr)
    print(
        f"Read {format_count(counts.claims, 'claim')} and {format_count(counts.notes, 'note')}, to {counts.notes_end}"
    )
    print(f"Wrote {format_count(counts.rows, 'row')} to {options.out}")
    print(f"To fit, name your target and any rating factors in:\n  {_format_fit_command(options, join.has_weights)}")


def _format_fit_command(options: Namespace, has_weights: bool) -> str:
    arguments = ["textrisk", "fit", options.out, "--target", "TARGET", "--text", options.text]
    arguments += ["--numeric", NOTE_COUNT_COLUMN]
    # With a single --age, the age column is constant.
    if options.start and len(set(options.age)) != 1:
        arguments.append(AGE_COLUMN)
    if has_weights:
        arguments += ["--weight", WEIGHT_COLUMN]
    return shlex.join([*arguments, "--group", options.key, "--out", "model.keras"])


def run_nmvccs(options: Namespace) -> None:
    """Convert a directory of NMVCCS case files to a table."""
    require_output_format(options.out)
    validate_output_path(options.out)
    cases = read_nmvccs(options.xml_directory)
    write_table(cases, options.out)
    print(f"Wrote {format_count(len(cases), 'case')} to {options.out}")
