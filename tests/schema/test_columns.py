"""A value parses identically in every format, regardless of the other rows in its batch."""

from datetime import date, timedelta
from decimal import Decimal
from types import SimpleNamespace

import keras
import numpy as np
import pandas as pd
import polars
import pyarrow as pa
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from sklearn.utils.estimator_checks import parametrize_with_checks

from tests.support import run_command
from textrisk_tf import DataWarning, GLMRegressor, InputError, read_table
from textrisk_tf.data import ReadOptions, iter_table
from textrisk_tf.export import SessionModel
from textrisk_tf.ops.iso_dates import parse_iso_dates
from textrisk_tf.schema.date_parser import DateParser, format_iso_dates, round_to_iso_precision
from textrisk_tf.schema.number_parser import DurationParser, NumberParser, detect_decimal_marks
from textrisk_tf.schema.parse_options import ParseOptions
from textrisk_tf.schema.string_conversion import compute_level_keys, to_strings
from textrisk_tf.schema.table_parser import TableParser, format_date_inputs, parse_table, to_model_inputs
from textrisk_tf.schema.type_inference import infer_quantity_type

pytestmark = pytest.mark.filterwarnings("ignore::textrisk_tf.DataWarning")


def parse_values(values, parser_class=NumberParser, stored_formats=None, **attrs):
    frame = pd.DataFrame({"x": pd.Series(values)})
    frame.attrs = attrs
    parser = TableParser(ParseOptions.from_frame(frame), stored_formats)
    return parser.parse_quantity(frame["x"], "x", parser_class).tolist()


def make_glm(**settings):
    return GLMRegressor(verbose=False, **settings)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("(1,200.50)", -1200.5),
        ("1 234 567,5", 1234567.5),
        ("CHF 1'000", 1000),
        ("−2", -2),
        ("3.75-", -3.75),
        ("-$3", -3),
        ("20,00 €", 20),
        ("1E3", 1000),
        ("0,125", 0.125),
        ("12,5 %", 0.125),
        (Decimal("1.143"), 1.143),
    ],
)
def test_formatted_numbers_are_parsed(value, expected):
    assert parse_values([value]) == [expected]


@pytest.mark.parametrize(
    ("values", "stored_formats", "attrs", "expected"),
    [
        (["1,143", "0,5"], None, {}, 1.143),
        (["1,143"], {"x": ","}, {}, 1.143),
        (["1,143"], {"x": ","}, {"usual_decimal": "."}, 1.143),
        (["1,143", "2.5"], {"x": ","}, {}, 1143),
        (["1,143"], {"x": ","}, {"decimal": "."}, 1143),
        (["1.200"], None, {"usual_decimal": ","}, 1200),
        (["1.200"], {"x": "."}, {"usual_decimal": None}, 1.2),
        (["1,143"], {}, {}, "--decimal"),
        (["1.200"], None, {"usual_decimal": None}, "--decimal"),
        (["1.200"], {"x": "."}, {"usual_decimal": ","}, "--decimal"),
        (["1,143", "0,5"], None, {"decimal": "."}, "first data row 2"),
        (["1,100", "2,200", "3,300", "12,50"], None, {}, "first data row 4"),
        (["0,5", "0,7", "0.6"], None, {}, "first data row 3"),
        (["5%", "0", "7%", "12"], None, {}, "percent sign.*first data row 4"),
        ([1, [2]], None, {}, "not a list"),
    ],
)
def test_decimal_mark_precedence_is_option_then_column_then_model_then_file(values, stored_formats, attrs, expected):
    if isinstance(expected, str):
        with pytest.raises(InputError, match=expected):
            parse_values(values, stored_formats=stored_formats, **attrs)
    else:
        assert parse_values(values, stored_formats=stored_formats, **attrs)[0] == expected


def test_parse_options_round_trip_through_attrs_and_keep_other_keys():
    frame = pd.DataFrame()
    frame.attrs = {"encoding": "cp1252", "dates": "dmy"}
    options = ParseOptions(decimal=",", row_offset=7).with_usual_decimal(None)
    options.attach_to(frame)
    assert frame.attrs == {"encoding": "cp1252", "decimal": ",", "usual_decimal": None, "rows_before": 7}
    assert ParseOptions.from_frame(frame) == options


@pytest.mark.parametrize(
    ("values", "marks", "has_ambiguous"),
    [
        (["12,5", "1.200"], {","}, True),
        (["$1,200.50", "7"], {"."}, False),
        (["1.234.567", "1.2.2024", "a note, 1 line", 0.5, None], set(), False),
    ],
)
def test_decimal_marks_are_detected_from_unambiguous_strings(values, marks, has_ambiguous):
    assert detect_decimal_marks(pd.Series(values, dtype=object)) == (marks, has_ambiguous)


@pytest.mark.parametrize(
    ("date_format", "frequency"),
    [
        (date_format, "5D")
        for date_format in "%Y-%m-%d|%d/%m/%Y|%m/%d/%Y|%d.%m.%y|%d %b %Y|%A, %B %d, %Y|%Y%m%d|%d%m%Y|%d%b%Y".split("|")
    ]
    + [(date_format, "1931min") for date_format in ("%Y-%m-%dT%H:%M:%SZ", "%m/%d/%Y %I:%M %p", "%Y年%m月%d日 %H:%M")]
    + [(date_format, "MS") for date_format in ("%b-%y", "%m.%Y", "%Y-%m", "%Y%m", "%B %Y")],
)
def test_dates_are_detected_and_parsed_in_any_format(date_format, frequency):
    timestamps = pd.Series(pd.date_range("2019-11-01", periods=90, freq=frequency))
    values = timestamps.dt.strftime(date_format)
    assert infer_quantity_type(values).kind == "date"
    np.testing.assert_allclose(
        parse_values(values, DateParser), (timestamps - pd.Timestamp(0)) / timedelta(days=1), atol=1e-9, rtol=0
    )


@pytest.mark.parametrize(
    ("values", "expected_kind"),
    [
        ([20240131, 20240201], "date"),
        ([date(2024, 1, 31), None], "date"),
        (["2024Q1", "Q2 2024", "3. März 2024", "1er août 2024"], "date"),
        (["3 days", "2 weeks", "1 days 04:00:00", "P3DT4H", "4:30"], "duration"),
        ([20000000, 19500000, 20240131], "numeric"),
        ([1.2019, 3.5], "numeric"),
        (["1-2", "3-5", "10-20"], None),
        (["2d", "4d", "4W"], None),
        (["Jan", "May"], None),
        (["01", "02"], None),
    ],
)
def test_quantity_type_is_inferred(values, expected_kind):
    assert getattr(infer_quantity_type(pd.Series(values)), "kind", None) == expected_kind


def test_durations_are_parsed_as_days():
    values = ["3 days", "1,5 weeks", timedelta(days=-1, hours=6), "P3DT12H", "4:30", "2"]
    assert parse_values(values, DurationParser) == pytest.approx([3, 10.5, -0.75, 3.5, 4.5 / 24, 2])


@given(st.lists(st.datetimes(pd.Timestamp("1800-01-02"), pd.Timestamp("2199-12-30")), min_size=1, max_size=5))
def test_the_graph_parses_iso_dates_as_pandas_does(timestamps):
    days = np.array([(timestamp - pd.Timestamp(0).to_pydatetime()) / timedelta(days=1) for timestamp in timestamps])
    shifted = [f"{timestamp + timedelta(minutes=-210):%Y-%m-%d %H:%M:%S.%f}-03:30" for timestamp in timestamps]
    for strings in (format_iso_dates(days), shifted):
        np.testing.assert_allclose(parse_iso_dates(tf.constant(strings, tf.string)), days, atol=1e-7, rtol=0)
    np.testing.assert_array_equal(
        parse_iso_dates(tf.constant(["", "2023-02-29", "31/01/2024"])), [np.nan, np.inf, np.inf]
    )


def test_parsed_dates_match_what_the_graph_parses_from_iso_strings():
    days = np.array([19753.0, 19753.123456789, -62091.0, -62091.5, 84006.0, np.nan, np.inf, -np.inf])
    expected = parse_iso_dates(tf.constant(format_iso_dates(days), tf.string))
    np.testing.assert_allclose(round_to_iso_precision(days), expected, atol=1e-10, rtol=0)


@pytest.mark.parametrize(
    "equivalent_values",
    [
        [1, 1.0, True, "1", "TRUE", "1.0000000000", Decimal("1.0000000000"), "1,0"],
        [0, False, "0E-10", Decimal("0E-10"), -0.0],
        [0.1, np.float32(0.1), "0.10", "0,1"],
        [1000, "1,000", 1e3, "1000.00"],
        [date(2024, 1, 31), pd.Timestamp("2024-01-31")],
    ],
)
def test_a_level_has_one_key_in_any_type(equivalent_values):
    keys = {compute_level_keys(to_strings(pd.Series([form])))[0] for form in equivalent_values}
    assert len(keys) == 1
    assert not keys & set(compute_level_keys(["01", "10", "100", "0.01"]))


def test_base_level_is_the_first_declared_level_or_follows_statsmodels():
    for values, base in (
        (["b", "Z", "a"], "Z"),
        (["10", "9", ""], "9"),
        (pd.Categorical(["a", "b", "c"], ["c", "a", "b"]), "c"),
    ):
        frame = pd.concat([pd.DataFrame({"x": values})] * 9)
        assert make_glm(categorical=["x"]).fit(frame, np.arange(27) % 4).schema_.categorical[0].levels[0] == base


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([f"C{index:05}" for index in range(200)], "identifier.*--group"),
        ([f"secret note on claimant {index}" for index in range(9)] + ["none"] * 191, "free text.*--text"),
    ],
)
def test_identifiers_and_free_text_are_not_categories(values, message):
    with pytest.raises(InputError, match=message) as raised:
        make_glm(categorical=["x"]).fit({"x": values}, np.arange(200) % 3)
    assert "secret" not in str(raised.value)


def test_amounts_need_a_family_but_large_counts_do_not():
    generator = np.random.default_rng(0)
    frame = pd.DataFrame({"x": generator.normal(size=500)})
    amounts = generator.lognormal(8, 1, 500).round() * (generator.random(500) < 0.05)
    with pytest.raises(InputError, match="gamma.*tweedie"):
        make_glm(covariates=["x"]).fit(frame, amounts)
    make_glm(covariates=["x"], family="poisson").fit(frame, amounts)
    y = generator.poisson(np.exp(8 + frame["x"]))
    assert make_glm(covariates=["x"]).fit(frame, y).score(frame, y) > 0.99


@pytest.fixture(scope="module")
def mixed_types(tmp_path_factory):
    """A model fitted on formatted columns of every type, and the predictions of one fitted on the same numbers."""
    generator = np.random.default_rng(0)
    directory = tmp_path_factory.mktemp("mixed_types")
    days = generator.integers(0, 700, 240)
    lags = generator.integers(0, 30, 240)
    codes = generator.integers(0, 3, 240)
    numbers = pd.DataFrame({"day": days, "lag": lags, "share": lags % 7 / 8, "stamp": days % 11, "code": codes})
    numbers["years"] = generator.choice([1.143, 0.5, 2.25], 240)
    # Many of these values are ambiguous without the rest of their column.
    table = pd.DataFrame(
        {
            "day": (pd.Timestamp("2022-01-01") + pd.to_timedelta(days, "D")).strftime("%d/%m/%Y"),
            "lag": [f"{lag} days" for lag in lags],
            "share": [f"{100 * share:g}%".replace(".", ",") for share in numbers["share"]],
            "stamp": 4e9 + numbers["stamp"],
            "code": codes.astype(float),
            "years": [f"{years}".replace(".", ",") for years in numbers["years"]],
        }
    )
    eta = days / 700 + lags / 30 + numbers["stamp"] / 10 + numbers["share"] + codes / 3
    y = generator.poisson(numbers["years"] * np.exp(eta))
    settings = {"covariates": ["day", "lag", "share", "stamp"], "categorical": ["code"], "exposure": "years"}
    model = make_glm(**settings).fit(table, y)
    model_path = directory / "model.keras"
    model.save(model_path)
    with SessionModel(model.export(directory)) as session:
        yield SimpleNamespace(
            model=model,
            table=table,
            expected=make_glm(**settings).fit(numbers, y).predict(numbers),
            model_path=model_path,
            keras_model=keras.models.load_model(model_path),
            session=session,
        )


@given(row_indices=st.lists(st.integers(0, 239), min_size=1, max_size=6))
def test_any_rows_in_any_order_score_the_same_through_every_interface(mixed_types, row_indices):
    model = mixed_types.model
    schema = model.schema_
    batch = mixed_types.table.iloc[row_indices]
    inputs = format_date_inputs(to_model_inputs(parse_table(batch, schema), schema), schema)
    tensor_inputs = inputs | {"day": tf.constant(inputs["day"], tf.string)}
    for actual in (
        model.predict(batch),
        model.predict(pa.Table.from_pandas(batch)),
        model.predict(polars.DataFrame(batch.to_dict("list"))),
        np.concatenate([model.predict(row) for _, row in batch.iterrows()]),
        model.predict(batch.to_dict("records")),
        mixed_types.keras_model.predict(batch, verbose=0)["lambda"][:, 0],
        mixed_types.keras_model.predict(tensor_inputs, verbose=0)["lambda"][:, 0],
        mixed_types.keras_model(batch)["lambda"][:, 0],
        mixed_types.session.run(inputs, "score")["lambda"][:, 0],
    ):
        np.testing.assert_allclose(actual, mixed_types.expected[row_indices], rtol=1e-5)


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_file_chunks_share_a_date_order_that_differs_from_the_models(mixed_types, suffix, monkeypatch, tmp_path):
    month_first_dates = mixed_types.table["day"].str.replace(r"(..)/(..)", r"\2/\1", n=1, regex=True)
    # Sorting by day of the month leaves only ambiguous dates in the first chunks.
    order = month_first_dates.str[3:5].argsort()
    table = mixed_types.table.assign(day=month_first_dates).iloc[order]
    input_path = tmp_path / f"rows.{suffix}"
    if suffix == "jsonl":
        table.to_json(input_path, orient="records", lines=True)
    else:
        getattr(table, f"to_{suffix}")(input_path, index=False)

    def iter_small_chunks(*arguments):
        for chunk in iter_table(*arguments):
            yield from (chunk[start : start + 20] for start in range(0, len(chunk), 20))

    monkeypatch.setattr("textrisk_cli.commands.modeling.iter_table", iter_small_chunks)
    output_path = tmp_path / "scores.parquet"
    assert run_command("score", mixed_types.model_path, input_path, "--out", output_path) == 0
    np.testing.assert_allclose(pd.read_parquet(output_path)["y_pred"], mixed_types.expected[order], rtol=1e-5)
    with pytest.raises(InputError, match="one way throughout"):
        mixed_types.model.predict(read_table(input_path, options=ReadOptions(dates="dmy")))


def test_values_outside_the_training_range_are_counted(mixed_types):
    with pytest.warns(DataWarning, match="'day' is outside its training range in 2 rows"):
        mixed_types.model.predict(mixed_types.table[:3].assign(day=["2030-01-01", "2022-06-01", "1999-01-01"]))


def test_a_single_valued_option_is_not_silently_replaced(capsys):
    with pytest.raises(SystemExit):
        run_command(*"fit a.csv --target y --exposure years --exposure days --out m.keras".split())
    assert "--exposure takes one value" in capsys.readouterr().err


def test_missing_column_error_does_not_quote_a_data_row_used_as_header():
    for values in (["0", "hepatitis", "1"], ["C1", "claimant has hepatitis", "north"]):
        with pytest.raises(InputError, match="no column 'y'") as raised:
            make_glm(text="note").fit(pd.DataFrame([values], columns=values), "y")
        assert "hepatitis" not in str(raised.value)


@parametrize_with_checks([make_glm(family="gaussian")])
def test_scikit_learns_checks(estimator, check):
    check(estimator)
