"""Arrow view types, bytes, non-ASCII digits and integer column names give the same model as plain columns."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from textrisk_tf import GLMRegressor, InputError, TextRiskClassifier
from textrisk_tf.schema.date_parser import DateParser
from textrisk_tf.schema.number_parser import DurationParser, NumberParser
from textrisk_tf.schema.parse_options import ParseOptions
from textrisk_tf.schema.table_parser import TableParser
from textrisk_tf.schema.type_inference import infer_quantity_type

REGIONS = ["Genève", "Zürich", None] * 20
CLAIM_COUNTS = np.array([1, 2, 4] * 20)


@pytest.mark.parametrize(
    "regions",
    [
        pa.array(REGIONS, pa.string_view()),
        pa.array(REGIONS, pa.binary_view()),
        pa.array(REGIONS, pa.binary()),
        pa.DictionaryArray.from_arrays(pa.array([0, 1, None] * 20), pa.array(REGIONS[:2], pa.string_view())),
    ],
    ids=["string_view", "binary_view", "binary", "dictionary"],
)
def test_arrow_string_types_are_read(regions):
    table = pa.table({"region": regions})
    frame = table.to_pandas(types_mapper=pd.ArrowDtype)
    model = GLMRegressor(covariates=["region"], verbose=False).fit(table, CLAIM_COUNTS)
    assert model.schema_.categorical[0].levels == ("Genève", "Zürich", "")
    with pytest.warns(match="missing in 20 rows"):
        scored = model.predict_table(frame)
    np.testing.assert_allclose(scored.iloc[[2, 0]]["y_pred"], [4, 1], rtol=1e-4)
    assert frame["region"].dtype.pyarrow_dtype == regions.type


def test_string_view_labels_are_read():
    labels = pd.Series(pd.arrays.ArrowExtensionArray(pa.array(REGIONS, pa.string_view())))
    model = TextRiskClassifier(numeric=["x"], components=["linear"], verbose=False).fit({"x": CLAIM_COUNTS}, labels)
    assert model.predict({"x": [1, 2]}).tolist() == REGIONS[:2]


@pytest.mark.parametrize("dtype", [object, "category"])
@pytest.mark.parametrize("role", ["text", "covariates", "numeric", "group", "exposure"])
def test_non_utf8_bytes_error_names_column_and_row(role, dtype):
    values = pd.Series([b"1"] * 4 + ["secret é".encode("cp1252")] * 2, dtype=dtype)
    model = GLMRegressor(**{"categorical": ["x"], role: "legacy"}, verbose=False)
    with pytest.raises(InputError, match="'legacy'.*UTF-8: found 2 invalid rows.*row 5") as raised:
        model.fit({"legacy": values, "x": [0, 1] * 3}, np.arange(6))
    assert "secret" not in str(raised.value)


@pytest.mark.parametrize(
    ("value", "parser_class", "expected"),
    [
        ("۴۲", NumberParser, 42),
        ("१२.५", NumberParser, 12.5),
        ("๑๐๐", NumberParser, 100),
        ("\N{ARABIC LETTER MARK}-١٬٢٣٤٫٥", NumberParser, -1234.5),
        ("٥٠٪", NumberParser, 0.5),
        ("٣١\N{RIGHT-TO-LEFT MARK}/١\N{RIGHT-TO-LEFT MARK}/١٩٧١", DateParser, 395),
        ("২ weeks", DurationParser, 14),
    ],
)
def test_non_ascii_digits_are_parsed(value, parser_class, expected):
    values = pd.Series([value])
    assert infer_quantity_type(values).parser_class is parser_class
    assert TableParser(ParseOptions()).parse_quantity(values, "x", parser_class).tolist() == [expected]


def test_integer_column_names_work_as_exposure_and_covariates():
    table = pd.DataFrame({0: [1, 2, 1, 2] * 20, 1: [0, 0, 1, 1] * 20})
    claim_counts = table[0] * (1 + 2 * table[1])
    model = GLMRegressor(exposure=0, monotone={1: 1}, verbose=False).fit(table, claim_counts)
    np.testing.assert_allclose(model.predict(table), claim_counts, rtol=1e-3)
    with pytest.raises(InputError, match="no column '7'"):
        GLMRegressor(covariates=[7], verbose=False).fit(table, claim_counts)
