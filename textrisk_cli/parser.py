"""The commands and their options."""

from argparse import Action, ArgumentParser, Namespace
from importlib.metadata import version
from typing import Any

from textrisk_cli.config_file import ConfigError, format_config, index_actions, read_config
from textrisk_cli.options import evaluation, modeling, monitoring, tables


class _StoreOnce(Action):
    """Stores an option's value, and reports an error if the option is repeated."""

    def __call__(self, parser: ArgumentParser, namespace: Namespace, values: Any, option_string: Any = None) -> None:
        seen_options = vars(namespace).setdefault("_seen_options", set())
        if self.dest in seen_options:
            parser.error(f"{self.option_strings[0]} takes one value, but was given twice")
        seen_options.add(self.dest)
        setattr(namespace, self.dest, values)


class _Parser(ArgumentParser):
    """A parser whose default action is `_StoreOnce`, so that a repeated option cannot silently replace a value."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.register("action", None, _StoreOnce)


class _CommandParser(_Parser):
    """A command's parser, which takes the arguments that the command line omits from the file of --config."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._config_parser = _Parser(kwargs["prog"], add_help=False)
        config_help = "read arguments from this TOML file; those on the command line override it"
        self._config_parser.add_argument("--config", metavar="FILE", help=config_help)
        super().__init__(*args, parents=[self._config_parser], **kwargs)

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> tuple[Any, list[str]]:
        actions = index_actions(self._actions)
        config_path = self._config_parser.parse_known_args(args)[0].config
        try:
            config_values = {} if config_path is None else read_config(config_path, actions)
        except ConfigError as error:
            self.exit(2, f"{self.prog}: error: --config {config_path!r}: {error}\n")
        # The file's values cannot be the defaults, since the command line would then extend a list, not replace it.
        for action in config_values:
            action.required = False
            action.default = None
        options, unknown_arguments = super().parse_known_args(args, namespace)
        for action, value in config_values.items():
            if getattr(options, action.dest) is None:
                setattr(options, action.dest, value)
        if getattr(options, "save_config", None):
            options.config_document = format_config(options, actions)
        return options, unknown_arguments


def build_parser() -> ArgumentParser:
    """Return the parser of the `textrisk` command and its subcommands."""
    parser = _Parser("textrisk", description="Predict counts, amounts and classes from claim texts and rating factors.")
    parser.add_argument("--version", action="version", version=version("textrisk_tf"))
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND", parser_class=_CommandParser)

    def add_command(name: str, summary: str) -> ArgumentParser:
        return commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")

    demo = add_command("demo", "simulate claims, fit three models, and write the results")
    demo.add_argument("--out", default="textrisk-demo", metavar="DIR", help="where to write (default: %(default)s)")

    tables.add_notes_options(add_command("notes", "give each claim the notes that were written by a date or an age"))
    modeling.add_fit_options(add_command("fit", "fit a model to a table"))
    modeling.add_score_options(add_command("score", "append predictions to a table"))
    evaluation.add_evaluate_options(add_command("evaluate", "measure a model on a table with outcomes"))
    evaluation.add_explain_options(add_command("explain", "find the words and phrases that drive the risk"))
    evaluation.add_report_options(add_command("report", "write the evidence on a model as one HTML file"))
    modeling.add_backtest_options(add_command("backtest", "refit at several dates, and measure each following period"))
    monitoring.add_monitor_options(
        add_command("monitor", "check new claims for drift, and outcomes against predictions")
    )
    modeling.add_export_options(add_command("export", "write the next SavedModel version for TF-Serving"))
    modeling.add_tables_options(add_command("tables", "write a model's rating tables as an Excel workbook"))
    tables.add_nmvccs_options(add_command("nmvccs", "turn NHTSA's NMVCCS crash reports into a table"))
    return parser
