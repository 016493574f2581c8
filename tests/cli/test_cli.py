import json
import resource
import shutil
import signal
import subprocess
import sys
import zipfile
from functools import partial

import keras
import pandas as pd
import pytest

from tests.model_cache import cache_loaded_models
from tests.support import run_command, run_python
from textrisk_cli.streams import escape_standard_streams
from textrisk_tf import DataWarning, GLMRegressor, InputError, load, read_table
from textrisk_tf.data import table_reader


def test_help_does_not_import_the_library():
    result = run_python("-X", "importtime", "-m", "textrisk_cli", "fit", "--help")
    assert "--target" in result.stdout
    assert not any(name in result.stderr for name in ("tensorflow", "numpy", "pandas"))


@pytest.fixture(scope="module")
def input_directory(tmp_path_factory, claims, get_fitted_model):
    directory = tmp_path_factory.mktemp("inputs")
    claims[:500].to_csv(directory / "train.csv", index=False)
    claims[500:].to_parquet(directory / "new.parquet")
    get_fitted_model("glm").save(directory / "model.keras")
    return directory


@pytest.fixture
def working_directory(tmp_path, monkeypatch, input_directory):
    monkeypatch.chdir(tmp_path)
    with cache_loaded_models():
        yield shutil.copytree(input_directory, tmp_path, dirs_exist_ok=True)


def test_commands_run_from_fit_to_export(working_directory, capsys):
    fit_command = "fit train.csv --target claims --exposure years"
    assert (
        run_command(
            *f"{fit_command} --text note --categorical Région --valid new.parquet --epochs 1 --out han.keras".split()
        )
        == 0
    )
    assert run_command(*f"{fit_command} --covariate Région --group policy --time policy --out glm.keras".split()) == 0
    assert "std_error" in capsys.readouterr().out
    assert run_command(*"evaluate han.keras new.parquet --against glm.keras --against true_rate --json".split()) == 0
    comparison = json.loads(capsys.readouterr().out)["targets"]["claims"]["comparison"]
    assert [row["against"] for row in comparison] == ["null", "glm.keras", "true_rate"]
    for command in (
        "score han.keras new.parquet --quantile 0.05 0.95 --exceed 3 --layer 1 inf --out scores.xlsx",
        "explain han.keras new.parquet --terms 20 --out terms.csv",
        "report han.keras new.parquet --out report.html",
        "evaluate model.keras new.parquet --against claims=true_rate",
        "export glm.keras served",
        "export glm.keras served",
    ):
        assert run_command(*command.split()) == 0
    assert list(pd.read_excel("scores.xlsx").columns[-5:]) == [
        "claims_pred",
        "claims_q0.05",
        "claims_q0.95",
        "claims_over_3",
        "claims_layer_1_inf",
    ]
    assert list(pd.read_csv("terms.csv").columns[:7]) == [
        "target",
        "term",
        "documents",
        "score",
        "multiplier",
        "low",
        "high",
    ]
    assert sorted(path.name for path in (working_directory / "served").iterdir()) == ["1", "2"]


def test_european_csv_gives_the_same_model(working_directory, claims):
    saved = claims[:500].assign(**{"Région": claims["Région"].str.title()}).rename(columns=str.upper)
    (working_directory / "excel.csv").write_text(
        "Sinistres 2020\n\n" + saved.to_csv(sep=";", decimal=",", index=False), "cp1252"
    )
    options = "--model glm --text note --covariate Région --exposure years --target claims".split()
    for name in ("train", "excel"):
        assert run_command("fit", f"{name}.csv", *options, "--out", f"{name}.keras") == 0
    assert list(load("train.keras").predict(claims)) == list(load("excel.keras").predict(claims))


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit train.csv --text note --target claim --out model.keras", "Did you mean 'claims'"),
        ("fit train.csv --text note --target tariff --out model.keras", "zero or more"),
        ("fit train.csv --text note --target claims --family gamma --out model.keras", "above zero"),
        ("fit empty.csv --text note --target claims --out model.keras", "no rows"),
        ("fit absent.csv --text note --target claims --out model.keras", "no file"),
        ("fit train.csv --text note --target claims --out model.h5", "end in .keras"),
        ("fit train.csv --text note --target claims --out train.csv/model.keras", "change the input"),
        ("fit train.csv --text note --target claims --model glm --epochs 2 --out model.keras", "does not apply"),
        ("score model.keras train.csv --out ./train.csv", "change the input"),
        ("score model.keras train.csv --out scores.doc", "format"),
        ("score model.keras train.csv --quantile 95 --out scores.csv", "between 0 and 1"),
        ("score train.csv train.csv --out scores.csv", "not a complete Keras model"),
        ("score cut.keras train.csv --out scores.csv", "cut short"),
        ("score foreign.keras train.csv --out scores.csv", "not one that textrisk_tf fitted"),
        ("score newer.keras train.csv --out scores.csv", "Upgrade textrisk_tf"),
        ("score http://localhost train.csv --out scores.csv", "address looks like"),
        ("export model.keras train.csv", "train.csv"),
        ("nmvccs . --out cases.csv", "no .xml files"),
    ],
)
def test_invalid_input_prints_one_line_and_changes_no_file(working_directory, capsys, command, message):
    (working_directory / "empty.csv").touch()
    (working_directory / "cut.keras").write_bytes((working_directory / "model.keras").read_bytes()[:5000])
    keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)]).save("foreign.keras")
    with zipfile.ZipFile("model.keras") as old, zipfile.ZipFile("newer.keras", "w") as newer:
        for name in old.namelist():
            newer.writestr(name, old.read(name).replace(b'"format_version": ', b'"format_version": 9'))
    expected_files = {path: path.read_bytes() for path in working_directory.iterdir()}
    assert run_command(*command.split()) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert {path: path.read_bytes() for path in working_directory.iterdir()} == expected_files


@pytest.mark.parametrize(
    "command",
    [
        "export model.keras served",
        "fit train.csv --target claims --covariate Région --out model.keras",
        *(f"score model.keras train.csv --out scores.{suffix}" for suffix in ("csv", "xlsx", "parquet", "jsonl")),
    ],
)
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_failed_write_prints_its_cause_and_changes_no_file(working_directory, capsys, command):
    def read_files():
        return {path: path.is_file() and path.read_bytes() for path in working_directory.rglob("*")}

    (working_directory / "served").mkdir()
    expected_files = read_files()
    original_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2000, original_limits[1]))
    try:
        exit_status = run_command(*command.split())
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, original_limits)
    (message,) = capsys.readouterr().err.splitlines()
    assert exit_status == 1 and "failed to write" in message.lower() and "File too large" in message
    assert read_files() == expected_files


def test_score_numbers_an_invalid_row_from_the_start_of_the_file(working_directory, claims, capsys, monkeypatch):
    monkeypatch.setattr(table_reader, "CHUNK_ROWS", 20)
    claims[:50].assign(years=["1"] * 44 + ["abc"] + ["1"] * 5).to_csv("invalid.csv", index=False)
    assert run_command("score", "model.keras", "invalid.csv", "--out", "scores.csv") == 1
    assert "data row 45." in capsys.readouterr().err


CONTROL_SEQUENCE = "\x1b[2J\x07\x9b\u202e"
ESCAPED_SEQUENCE = r"\x1b[2J\x07\x9b\u202e"


def test_commands_escape_control_characters_from_a_table(tmp_path, monkeypatch, claims, capsys):
    monkeypatch.chdir(tmp_path)
    claims[:200].assign(zone=[f"a{CONTROL_SEQUENCE}z", "b"] * 100).to_parquet("table.parquet")
    for command in (
        "fit table.parquet --target claims --covariate zone --out model.keras",
        "evaluate model.keras table.parquet --by zone",
        "monitor model.keras table.parquet --against model.keras",
    ):
        assert run_command(*command.split()) == 0
        output = "".join(capsys.readouterr())
        assert ESCAPED_SEQUENCE in output and output.replace("\n", "").isprintable()


def test_both_streams_are_escaped_except_for_progress_updates(capsys):
    with escape_standard_streams():
        print("\rRégion\t東京\x08")
        print(f"\rScoring\r{CONTROL_SEQUENCE}", file=sys.stderr)
    assert tuple(capsys.readouterr()) == ("\\rRégion\t東京\\x08\n", f"\rScoring\\r{ESCAPED_SEQUENCE}\n")


def test_library_escapes_its_progress_summary_errors_and_warnings(claims, capsys):
    name = f"zone{CONTROL_SEQUENCE}"
    table = claims[:200].assign(**{name: ["a", "b"] * 100})
    model = GLMRegressor(covariates=[name]).fit(table, "claims")
    with pytest.raises(InputError) as error:
        model.predict(claims)
    with pytest.warns(DataWarning) as caught:
        model.predict(table.assign(**{name: "c"}))
    for text in (capsys.readouterr().out, model.summary(), str(error.value), str(caught[0].message)):
        assert ESCAPED_SEQUENCE in text and text.replace("\n", "").isprintable()


def test_subprocess_prints_no_startup_logs_and_exits_cleanly_on_sigint(working_directory):
    command = [
        sys.executable,
        "-m",
        "textrisk_cli",
        *"fit train.csv --text note --target claims --component han --out han.keras".split(),
    ]
    # If the tests run in the background, the subprocess inherits an ignored SIGINT.
    restore_sigint = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, preexec_fn=restore_sigint, **pipes) as process:
        next(line for line in process.stdout if "epoch 1" in line)
        process.send_signal(signal.SIGINT)
        errors = process.communicate()[1]
    assert (process.returncode, errors.strip()) == (130, "Interrupted. No unfinished output was left.")
    assert not (working_directory / "han.keras").exists()


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_lone_surrogate_is_scored_and_written(working_directory, claims, suffix):
    record = claims.iloc[0].to_dict() | {"note": "Overturned \ud83d"}
    (working_directory / "cut.jsonl").write_text(json.dumps(record))
    assert run_command("score", "model.keras", "cut.jsonl", "--out", f"scores.{suffix}") == 0
    assert float(read_table(f"scores.{suffix}")["claims_pred"][0]) > 0


def test_parquet_keeps_categorical_codes_and_nullable_integers(working_directory, claims):
    coded = claims.assign(zone=pd.Categorical((claims.index % 3).astype(str)), age=pd.array([None, 30] * 350, "Int64"))
    coded.to_parquet("coded.parquet")
    assert run_command(*"fit coded.parquet --target claims --covariate zone age --out glm.keras".split()) == 0
    assert [column.name for column in load("glm.keras").schema_.categorical] == ["zone"]
    assert run_command(*"score glm.keras coded.parquet --out scores.csv".split()) == 0
    assert list(read_table("scores.csv")["age"][:2]) == ["", "30"]
