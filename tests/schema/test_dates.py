import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

from textrisk_tf import GLMRegressor, InputError, load
from textrisk_tf.schema.date_parser import DateParser
from textrisk_tf.schema.parse_options import ParseOptions
from textrisk_tf.schema.sentinel_dates import find_sentinel_days, is_sentinel
from textrisk_tf.schema.table_parser import TableParser
from textrisk_tf.schema.type_inference import infer_time_type


def parse_dates(values):
    return TableParser(ParseOptions()).parse_quantity(pd.Series(values, name="day"), "day", DateParser)


@pytest.mark.parametrize(
    "zone", ["Europe/Berlin", "Europe/London", "America/Chicago", "Australia/Adelaide", "Pacific/Auckland", "UTC"]
)
@pytest.mark.parametrize(
    "date_format", ["%Y-%m-%d %H:%M:%S %Z", "%a %b %d %H:%M:%S %Z %Y", "%d %b %Y %I:%M %p %Z", "%Y-%m-%d %H:%M %z (%Z)"]
)
def test_time_zone_abbreviations_match_the_iana_database(zone, date_format):
    timestamps = pd.date_range("2024-01-01", periods=30, freq="17011min", tz=zone)
    expected = [timestamp.timestamp() / 86400 for timestamp in timestamps]
    np.testing.assert_allclose(parse_dates(timestamps.strftime(date_format)), expected, rtol=0, atol=1e-9)


@pytest.mark.parametrize("sentinel", ["9999-12-31", "0001-01-01", "1753-01-01"])
@pytest.mark.parametrize("dtype", [object, "datetime64[s]", "date32[pyarrow]"])
def test_out_of_range_dates_are_rejected_for_every_dtype(sentinel, dtype):
    values = np.array(["2024-01-01", sentinel], "datetime64[D]")
    with pytest.raises(InputError, match="'day'.*1800 to 2199.*row 2"):
        parse_dates(pd.Series(values.tolist(), dtype=dtype))


@pytest.mark.parametrize(
    ("first_day", "frequency", "expected"),
    [
        ("2015-01-01", "20D", True),
        ("1955-06-01", "100D", False),
        ("1975-01-01", "YS", False),
        ("1965-01-01", "D", False),
    ],
)
def test_epoch_is_a_sentinel_only_if_far_from_other_dates(first_day, frequency, expected):
    days = parse_dates([pd.Timestamp("1970-01-01"), *pd.date_range(first_day, periods=100, freq=frequency)])
    assert is_sentinel(days, find_sentinel_days(days)).tolist() == [expected] + [False] * 100


@pytest.mark.filterwarnings("ignore::textrisk_tf.DataWarning")
@pytest.mark.parametrize("is_typed", [False, True])
def test_sentinel_dates_count_as_missing_in_fitting_and_scoring(is_typed, tmp_path):
    dates = pd.Series(pd.date_range("2020-01-01", periods=200, freq="7D"))
    counts = np.random.default_rng(0).poisson(2 * 1.2 ** (dates.index / 52))
    with_missing = dates.where(dates.index >= 9)
    with_sentinels = with_missing.fillna(pd.Series(pd.to_datetime(["1900-01-01", "1970-01-01", "2099-12-31"] * 3)))
    training_dates = with_sentinels if is_typed else with_sentinels.dt.strftime("%d/%m/%Y")
    GLMRegressor(trend="day", verbose=False).fit({"day": training_dates}, counts).save(tmp_path / "model.keras")
    model = load(tmp_path / "model.keras")
    reference = GLMRegressor(trend="day", verbose=False).fit({"day": with_missing}, counts)
    expected = reference.predict({"day": ["2025-01-01", "", "", ""]})
    new_dates = ["2025-01-01", "1900-01-01", "1969-12-31 19:00", "1960-01-01"]
    np.testing.assert_allclose(model.predict({"day": new_dates}), expected, rtol=1e-5)
    np.testing.assert_allclose(np.ravel(model.model_({"day": tf.constant(new_dates)})["lambda"]), expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("values", "expected_kind"),
    [
        (pd.Categorical([2020, 2021]), "numeric"),
        (pd.Categorical(["2020-01-31", "2021-01-31"]), "date"),
        (["01", "", "12"], "numeric"),
        (["012024", "122023"], "date"),
    ],
)
def test_a_time_column_is_never_categorical(values, expected_kind):
    assert infer_time_type(pd.Series(values)).kind == expected_kind


@pytest.mark.parametrize(("name", "value"), [("decimal", "comma"), ("dates", "DMY")])
def test_an_unknown_convention_is_rejected(name, value):
    frame = pd.DataFrame()
    frame.attrs[name] = value
    with pytest.raises(InputError, match=f"{name} must be one of .* not '{value}'"):
        ParseOptions.from_frame(frame)
