"""The options of notes and nmvccs."""

from argparse import ArgumentParser

from textrisk_cli.options.common import TABLE_HELP, add_list_option, add_read_options


def add_notes_options(parser: ArgumentParser) -> None:
    """Add the arguments of `textrisk notes` to `parser`."""
    parser.add_argument("claims", metavar="CLAIMS", help=f"a row for each claim, in {TABLE_HELP}")
    parser.add_argument("notes", metavar="NOTES", help="a row for each note, in any of those formats")
    parser.add_argument(
        "--out", required=True, metavar="FILE", help="the claims' columns, then the text and its counts"
    )
    columns = parser.add_argument_group("columns")
    columns.add_argument("--key", required=True, metavar="COL", help="names the claim in both tables")
    columns.add_argument("--text", required=True, metavar="COL", help="a note's words")
    columns.add_argument("--date", required=True, metavar="COL", help="when a note was written")

    cutoff = parser.add_argument_group("the cut-off, whose day is included: --as-of, or --start with --age")
    cutoff.add_argument("--as-of", metavar="DATE|COL", help="a date, or a column of CLAIMS")
    cutoff.add_argument("--start", metavar="COL", help="the date in CLAIMS from which a claim's age counts")
    add_list_option(cutoff, "--age", "DAYS", "a row for each of these ages that a claim has reached", type=int)
    cutoff.add_argument("--notes-end", metavar="DATE", help="the last day that NOTES covers (default: its last note's)")

    add_read_options(parser)
    overrides = parser.add_argument_group("where NOTES differs from CLAIMS")
    overrides.add_argument("--notes-dates", choices=["dmy", "mdy"], help="as --dates")
    overrides.add_argument("--notes-sheet", metavar="NAME", help="as --sheet")
    overrides.add_argument("--notes-encoding", metavar="NAME", help="as --encoding")


def add_nmvccs_options(parser: ArgumentParser) -> None:
    """Add the arguments of `textrisk nmvccs` to `parser`."""
    parser.add_argument("xml_directory", metavar="XML_DIR", help="a directory of case files")
    parser.add_argument("--out", required=True, metavar="FILE", help=TABLE_HELP)
