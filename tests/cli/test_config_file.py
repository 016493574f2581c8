"""`--config`, against the equivalent command line, and `fit --save-config`."""

import shlex
import tomllib
from pathlib import Path

import pytest

from tests.support import run_command
from textrisk_cli.parser import build_parser
from textrisk_tf import load


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def parse_command(command, document=None):
    arguments = shlex.split(command)
    if document is not None:
        Path("options.toml").write_text(document, "utf-8-sig")
        arguments += ["--config", "options.toml"]
    options = vars(build_parser().parse_args(arguments))
    return {name: value for name, value in options.items() if name not in ("config", "_seen_options")}


@pytest.mark.parametrize(
    ("command", "document", "expected_command"),
    [
        ("demo", "", "demo"),
        ("demo", "out = 'here'", "demo --out here"),
        ("export", "model = 'm'\noutput_directory = 'd'", "export m d"),
        ("nmvccs", "xml-directory = 'd'\nout = 'o'", "nmvccs d --out o"),
        ("tables m", "data = 'd'\nout = 'o'", "tables m --data d --out o"),
        ("explain m d", "terms = 5\nout = 'o'", "explain m d --terms 5 --out o"),
        ("report m d --out o", "examples = 2", "report m d --out o --examples 2"),
        ("monitor m d", "max-dislocation = 0.05\njson = false", "monitor m d --max-dislocation 0.05"),
        ("evaluate m d", "threshold = [5, 'y=7']\njson = true", "evaluate m d --threshold 5 y=7 --json"),
        ("backtest d", "time = 't'\ntarget = 'y'\nlarge-loss = 5e5", "backtest d --time t --target y --large-loss 5e5"),
        ("score m", "data = 'd'\nout = 'o'\nlayer = [[1, inf]]", "score m d --out o --layer 1 inf"),
        (
            "notes c n --key k --text t --date d --out o",
            "as-of = 2024-03-31",
            "notes c n --key k --text t --date d --out o --as-of 2024-03-31",
        ),
        (
            "fit new.csv --covariate c --seed 0",
            "data = 'old.csv'\nout = 'o'\ncovariate = ['a', 'b']\nseed = 7\nfine-tune = false\nmodel = 'glm'",
            "fit new.csv --covariate c --out o --model glm",
        ),
    ],
)
def test_file_supplies_what_the_command_line_omits(command, document, expected_command):
    assert parse_command(command, document) == parse_command(expected_command)


@pytest.mark.parametrize(
    ("command", "document", "message"),
    [
        ("fit", "covariates = ['a']", "unknown key 'covariates'. Did you mean 'covariate'?"),
        ("demo", "config = 'other.toml'", "unknown key 'config'. The keys are out."),
        ("fit", "[fit]\nseed = 1", "'fit' is a table"),
        ("fit", "epochs = '3'", "'epochs': expected an integer, but got \"3\""),
        ("fit", "epochs = true", "'epochs': expected an integer, but got true"),
        ("fit", "fine-tune = 'no'", "'fine-tune': expected true or false"),
        ("fit", "exposure = ['a', 'b']", "'exposure': expected a string"),
        ("fit", "text = [1]", "'text': expected a string"),
        ("fit", "model = 'lstm'", "'model': expected one of auto, han, bert, glm"),
        ("fit", "large-loss = '500,000'", "'large-loss': give an amount without separators"),
        ("fit", "fine-tune = true\nfine_tune = false", "given twice"),
        ("fit", "seed = 1\ntext = note", "line 2"),
        ("score", "layer = [1, 2]", "as in [[LOW, HIGH]]"),
        ("backtest d", "time = 't'\ntarget = []", "required: --target"),
        ("fit --config absent.toml", None, "'absent.toml': No such file"),
    ],
)
def test_invalid_file_is_a_usage_error(command, document, message, capsys):
    with pytest.raises(SystemExit, match="2"):
        parse_command(command, document)
    assert message in capsys.readouterr().err


def test_saved_document_restores_every_kind_of_value():
    pattern = shlex.quote("\\d+ \"é\" '😀'\t\n\x7f")
    expected = parse_command(
        f"fit d --out o --target a b --exclude-pattern {pattern} --large-loss 1e5 --epochs 0 --fine-tune "
        "--no-mark-negation --save-config saved.toml"
    )
    document = expected.pop("config_document")
    assert parse_command("fit", document) == expected | {"save_config": None}


def test_saved_file_reproduces_the_model(claims, capsys):
    claims.to_csv("train.csv", index=False)
    command = "fit train.csv --target claims --covariate Région --exposure years --out first.keras --save-config"
    assert run_command(*command.split(), "fit.toml") == 0
    assert tomllib.loads(Path("fit.toml").read_text("utf-8"))["covariate"] == ["Région"]
    assert run_command(*"fit --config fit.toml --out second.keras".split()) == 0
    assert load("second.keras").fingerprint_ == load("first.keras").fingerprint_

    assert run_command(*command.split(), "first.keras") == 1
    assert ".toml" in capsys.readouterr().err
    assert run_command(*"fit --config fit.toml --save-config fit.toml".split()) == 1
    assert "would change the input" in capsys.readouterr().err
