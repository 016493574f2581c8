import csv
import json
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from itertools import product
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from textrisk_tf import InputError, read_table
from textrisk_tf.data import ReadOptions, iter_table, table_reader, write_table
from textrisk_tf.data.formats import workbook

OUTPUT_NAMES = ["o.csv", "o.tsv", "o.xlsx", "o.parquet", "o.jsonl"]


@pytest.fixture(autouse=True)
def temporary_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def append_prediction(content, output, name="a.csv", **options):
    """Append a float column to each chunk, as `textrisk score` does, and read the output back."""
    Path(name).write_text(content, "utf-8")
    write_table((chunk.assign(pred=0.25) for chunk in iter_table(name, options=ReadOptions(**options))), output)
    return read_table(output)


@pytest.mark.parametrize("output", OUTPUT_NAMES)
def test_chunked_texts_round_trip(output):
    notes = [
        'Café’s "door"; bent,\r\nbadly',
        "NA",
        " a\tb ",
        "a\uffff\x1b",
        "_x0041_",
        "<r>a & b</r>",
        "1234,5",
        "👩‍💻",
    ]
    frame = pd.DataFrame({"id": [f"00{index}" for index in range(len(notes))], "note": notes})
    write_table([frame[:2], frame[2:]], output)
    assert read_table(output).to_dict("list") == frame.to_dict("list")


@pytest.mark.parametrize("output", OUTPUT_NAMES)
def test_numbers_keep_their_digits(output):
    columns = {
        "policy": [10**17 + 1],
        "huge": [10**30 + 1],
        "exact": [Decimal("12345678901234567.89")],
        "zero": [Decimal("0E-10")],
        "single": np.array([0.1], "float32"),
    }
    write_table(pd.DataFrame(columns), output)
    for name, (value,) in read_table(output).items():
        assert Decimal(str(value)) == Decimal(str(columns[name][0])) or (output, name) == ("o.parquet", "single")


@pytest.mark.parametrize("output", OUTPUT_NAMES)
def test_lists_and_objects_are_written(output):
    pq.write_table(pa.table({"tags": [["a", "é"], None], "car": [{"doors": 4}, None], "n": [1, None]}), "a.parquet")
    write_table(read_table("a.parquet"), output)
    tags, car, _ = read_table(output).iloc[0]
    assert [json.loads(value) if isinstance(value, str) else value for value in (tags, car)] == [
        ["a", "é"],
        {"doors": 4},
    ]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([7, 7, "007"], ["7", "7", "007"]),
        ([7, 7, 0.5], [7, 7, 0.5]),
        ([None, None, 7], [None, None, 7]),
        ([0.5, True, 1.125], ["0.5", "True", "1.1250"]),
        ([date(2024, 1, 1), datetime(2024, 1, 1, 9), None], ["2024-01-01", "2024-01-01 09:00:00", None]),
    ],
)
def test_parquet_unifies_types_across_chunks(values, expected):
    frame = pd.DataFrame({"x": values}, dtype=object)
    write_table([frame[:2], frame[2:]], "o.parquet")
    assert pq.read_table("o.parquet")["x"].to_pylist() == expected


def test_parquet_keeps_its_types():
    table = pa.table(
        {
            "money": pa.array([Decimal("1.5"), None], pa.decimal128(38, 10)),
            "age": pa.array([None, 30], pa.int16()),
            "zone": pa.array(["a", "b"]).dictionary_encode(),
            "at": pa.array([1, 2], pa.timestamp("ns", "UTC")),
        }
    )
    pq.write_table(table, "a.parquet")
    write_table(iter_table("a.parquet"), "o.parquet")
    assert pq.read_table("o.parquet").equals(table)


def test_workbook_stores_unsupported_times_as_text():
    times = [datetime(2024, 1, 15), datetime(2024, 1, 15, 9, 30), time(9, 30), timedelta(days=3, hours=2)]
    unsupported_values = [datetime(2024, 1, 15, tzinfo=UTC), date(1899, 1, 1), timedelta(days=-1), np.inf]
    write_table(pd.DataFrame({"x": times + unsupported_values}, dtype=object), "o.xlsx")
    assert read_table("o.xlsx")["x"].tolist() == times + list(map(str, unsupported_values))


@pytest.mark.parametrize(
    ("content", "options", "expected_line", "expected_mark"),
    [
        ("speed;amount\n50,5;1.200\n", {}, "50,5;1.200;0,25", ","),
        ("speed;amount\n50;12\n", {}, "50;12;0,25", ","),
        ("speed;amount\n50.5;12\n", {}, "50.5;12;0.25", None),
        ("speed;amount\n50;1.200\n", {}, "50;1.200;0.25", None),
        ("speed\tamount\n50\t1.200\n", {}, "50;1.200;0.25", None),
        ("speed\tamount\n50\t12.5\n", {}, "50,12.5,0.25", "."),
        ("speed,amount\n50,1.200\n", {}, "50,1.200,0.25", "."),
        ("speed,amount\n50,1.200\n", {"decimal": ","}, "50;1.200;0,25", ","),
    ],
)
def test_csv_amounts_round_trip(content, options, expected_line, expected_mark):
    assert append_prediction(content, "o.csv", **options).attrs["usual_decimal"] == expected_mark
    assert Path("o.csv").read_text().splitlines()[1] == expected_line


def test_output_that_would_change_an_amount_is_rejected(monkeypatch):
    monkeypatch.setattr(table_reader, "CHUNK_ROWS", 1)
    for content, output in (("speed;amount\n50,5;1.200\n", "o.jsonl"), ("speed\tamount\n1\t2\n1\t1.200\n", "o.csv")):
        with pytest.raises(InputError, match="'amount'.*--decimal"):
            append_prediction(content, output)
    assert append_prediction("speed;amount\n50,5;1.200\n60;2,5\n", "o.jsonl")["amount"].tolist() == ["1.200", "2,5"]
    for output in ("o.tsv", "o.xlsx", "o.parquet"):
        assert append_prediction("speed;amount\n50,5;1.200\n", output).attrs["usual_decimal"] is None


@pytest.mark.parametrize("output", ["o.csv", "o.tsv"])
def test_formula_escaping_round_trips(output):
    texts = ["".join(characters) for length in (1, 2, 3, 4) for characters in product("'=+-@ 1y", repeat=length)]
    table = pd.DataFrame({"id": "x", "-band": texts, "'=name": texts})
    write_table(table, output)
    assert read_table(output).to_dict("list") == table.to_dict("list")
    with Path(output).open(newline="") as file:
        fields = [row[1].lstrip() for row in csv.reader(file, delimiter="," if output == "o.csv" else "\t")]
    assert not [field for field in fields if field.startswith(("=", "@")) or (field[:1] in "+-" and "y" in field)]


def test_texts_are_not_written_as_formulas():
    formulas = ["=1+1", "@A1", "+cmd", "- dent", "-1+1"]
    amounts = ["-12.5", "-1\u00a0200 €", "-$3", "-3 EUR", "-"]
    frame = pd.DataFrame({"=note": formulas + amounts})
    write_table(frame, "o.csv")
    assert Path("o.csv").read_text("utf-8").splitlines() == [f"'{text}" for text in ["=note", *formulas]] + amounts
    write_table(frame, "o.xlsx")
    cells = openpyxl.load_workbook("o.xlsx").active["A"]
    assert [(cell.value, cell.data_type) for cell in cells] == [(value, "s") for value in ["=note", *frame["=note"]]]


@pytest.mark.parametrize(
    ("frame", "output", "message"),
    [
        (pd.DataFrame({"a": ["x", "x" * 32_768]}), "o.xlsx", "data row 2"),
        (pd.DataFrame({"a": range(5)}), "o.xlsx", "5 rows"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), "o.parquet", "two columns"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), "o.jsonl", "two columns"),
        (pd.DataFrame({"a": [{}]}), "o.parquet", "empty objects"),
        (pd.DataFrame({"a": [1]}), "o.xls", "End its name"),
    ],
)
def test_format_limit_violations_are_rejected(frame, output, message, monkeypatch):
    monkeypatch.setattr(workbook, "MAX_ROWS", 5)
    with pytest.raises(InputError, match=message):
        write_table(frame, output)
    assert not list(Path().iterdir())


@pytest.mark.parametrize("output", OUTPUT_NAMES)
def test_failed_write_leaves_only_the_existing_file(output):
    def generate_chunks():
        yield pd.DataFrame({"a": [1]})
        raise OSError("No space left on device")

    Path(output).write_text("old")
    with pytest.raises(OSError, match="No space"):
        write_table(generate_chunks(), output)
    assert [(path.name, path.read_text()) for path in Path().iterdir()] == [(output, "old")]


@pytest.mark.parametrize(
    ("chunks", "message"),
    [([], "empty iterable"), ([{"paid": [1], "reserve": [2]}, {"reserve": [4], "paid": [3]}], "chunk 2 differ")],
)
def test_chunks_that_do_not_make_one_table_are_rejected(tmp_path, chunks, message):
    with pytest.raises(InputError, match=message):
        write_table(map(pd.DataFrame, chunks), tmp_path / "o.csv")
    assert not (tmp_path / "o.csv").exists()


@pytest.mark.parametrize("table_type", [dict, pa.table])
def test_a_table_of_another_library_is_written_whole(tmp_path, table_type):
    write_table(table_type({"paid": [1, 2]}), tmp_path / "o.csv")
    assert (tmp_path / "o.csv").read_text().split() == ["paid", "1", "2"]
