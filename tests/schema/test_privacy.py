"""Neither a repeated note nor a rare category level carries a name into a model, an export or a report."""

import zipfile

import keras
import numpy as np
import pandas as pd
import pytest

from tests.support import run_command
from textrisk_tf import GLMRegressor, load
from textrisk_tf.data import simulate_claims
from textrisk_tf.export import SessionModel
from textrisk_tf.layers.column_reader import ColumnReader
from textrisk_tf.schema.grouping import encode_text_sources
from textrisk_tf.schema.level_matching import match_levels
from textrisk_tf.schema.model_schema import Schema
from textrisk_tf.schema.type_inference import fit_categorical

NAMES = ["Thaddeus Okonkwo", "Mary Baker", "Ilsabet Vrancea"]
COPY_FORMATS = {
    "equal": lambda note, index: note,
    "lower_case": lambda note, index: note.lower(),
    "upper_case": lambda note, index: note.upper(),
    "number": lambda note, index: f"{note}, CL{index} for ${index},000",
    "date": lambda note, index: f"{pd.Timestamp(2024, 1, 1) + pd.Timedelta(days=9 * index):%a %d %B %Y}: {note}",
    "punctuation": lambda note, index: note + "." * index,
    "quoting": lambda note, index: f"Re: {note}" + f"\n> {note}" * index,
}


def count_sources(texts, group_ids=None):
    return len(set(encode_text_sources(np.array(texts, object), group_ids)))


def fit_levels(values, source_ids=None):
    source_ids = np.arange(len(values)) if source_ids is None else source_ids
    return fit_categorical(pd.Series(values), "x", source_ids, min_sources=5, mask_rare_levels=True)[0]


@pytest.mark.parametrize("other_row_count", [0, 30, 300])
@pytest.mark.parametrize("copy_format", COPY_FORMATS)
def test_copies_of_a_note_with_a_name_are_one_source(copy_format, other_row_count):
    notes = [COPY_FORMATS[copy_format](f"{name} has diabetes", index) for name in NAMES for index in range(30)]
    other_notes = simulate_claims(300)["note"][:other_row_count]
    source_ids = encode_text_sources(np.array([*notes, *other_notes], object))
    assert source_ids[:90].tolist() == np.repeat([0, 1, 2], 30).tolist()


@pytest.mark.parametrize(
    "options",
    [
        ["Hail Damage", "Frost", "Flood", "Broken glass", "Storm damage to roof", "TPL claim", "Slip and fall"],
        ["Leitungswasserschaden", "Schaden durch Hagel", "Diebstahl aus dem Auto"],
        ["zalanie mieszkania", "kradzież pojazdu", "pożar budynku"],
        ["水漏れ", "車両の盗難", "火災による損害"],
    ],
)
def test_each_row_of_a_drop_down_list_is_a_source(options):
    assert count_sources(options * 25) == 25 * len(options)


def test_templates_without_names_and_groups_remain_separate_sources():
    assert count_sources([f"Hit a wall at {speed} mph" for speed in range(40)]) == 40
    assert count_sources([f"{NAMES[0]} inspected"] * 40, np.arange(40) // 2) == 20


@pytest.mark.parametrize("common_row_count", [12, 200])
@pytest.mark.parametrize(
    "level", [*NAMES, "mary baker", "SMITH", "Li", "王伟", "ann@example.org", "555-123-4567", "okonkwo2"]
)
def test_a_rare_level_that_may_identify_a_person_is_masked(level, common_row_count):
    category = fit_levels(["common"] * common_row_count + [level])
    assert category.levels[match_levels([level], category.levels)[0]].startswith("(rare level ")


def test_codes_and_the_ordinary_labels_of_a_small_table_stay_readable():
    codes = ["", "A", "12", "NY", "B12", "17-25", "<1", "2.10", "True"]
    assert set(fit_levels(codes + ["common"] * 200).levels) == {*codes, "common"}
    labels = ["south", "West", "urban", "semi-detached", "Low"]
    assert set(fit_levels(labels * 2).levels) == set(labels)


def test_a_level_of_one_group_is_masked_however_many_rows_it_has():
    assert NAMES[0] not in fit_levels(["common"] * 30 + [NAMES[0]] * 30, np.minimum(np.arange(60), 30)).levels


def test_masked_levels_match_as_the_plain_ones_do_in_python_and_in_the_graph():
    values = ["North"] * 200 + ["NORTH", "Mary Baker", "mary baker", "Ilsabet Vrancea"]
    masked = fit_levels(values)
    plain = fit_categorical(pd.Series(values), "x", None, 1)[0]
    queries = np.array([*values[-5:], "north", "MARY BAKER", " ilsabet  VRANCEA", "Ann Other", ""], object)
    expected = match_levels(queries, plain.levels).tolist()
    assert expected == [3, 2, 1, 4, 0, -1, -1, 0, -1, -1]
    assert match_levels(queries, masked.levels).tolist() == expected
    assert ColumnReader(Schema(categorical=(masked,))).encode_levels({"x": queries})["x"].numpy().tolist() == expected


@pytest.mark.parametrize("options", [{"min_sources": 1}, {"mask_personal_data": False}])
def test_options_keep_every_label_and_the_same_estimates(options):
    table = pd.DataFrame({"x": ["Agent"] * 20 + NAMES, "y": [1, 2] * 10 + [3, 4, 5]})
    masked, plain = (
        GLMRegressor(covariates=["x"], verbose=False, **kwargs).fit(table, "y") for kwargs in ({}, options)
    )
    assert set(plain.schema_.categorical[0].levels) == {"Agent", *NAMES}
    pd.testing.assert_frame_equal(masked.coefficients().drop(columns="term"), plain.coefficients().drop(columns="term"))


def test_no_file_or_printout_contains_a_name(tmp_path, capsys):
    table = simulate_claims(300)
    table.loc[:74, "note"] = np.repeat([f"{name.lower()} has diabetes" for name in NAMES], 25)
    # The first of these sorts before the other levels, so it is the base.
    table.loc[[100, 101], "region"] = ["Aurelio Zanzotto", "wilhelmina oyelaran"]
    data_path, model_path, report_path = (tmp_path / name for name in ("claims.csv", "model.keras", "report.html"))
    table.to_csv(data_path, index=False)
    options = ["--model", "glm", "--target", "claims", "--text", "note", "--covariate", "region", "--out", model_path]
    assert run_command("fit", data_path, *options) == 0
    assert run_command("report", model_path, data_path, "--out", report_path) == 0
    model = load(model_path)
    export_directory = model.export(tmp_path / "export")

    contents = {path: path.read_bytes() for path in (tmp_path / "export").rglob("*") if path.is_file()}
    contents |= {"report": report_path.read_bytes(), "printout": "".join(capsys.readouterr()).encode()}
    with zipfile.ZipFile(model_path) as archive:
        contents |= {name: archive.read(name) for name in archive.namelist()}
    assert b"(rare level " in contents["report"]
    for word in (b"okonkwo", b"ilsabet", b"vrancea", b"zanzotto", b"oyelaran"):
        assert [name for name, content in contents.items() if word in content.lower()] == []

    inputs = {name: table[name][99:103].to_numpy(object) for name in ("note", "region")}
    expected = model.predict(inputs)
    np.testing.assert_allclose(
        keras.models.load_model(model_path).predict(inputs, verbose=0)["lambda"][:, 0], expected, rtol=1e-5
    )
    with SessionModel(export_directory) as session:
        np.testing.assert_allclose(session.run(inputs, "score")["lambda"][:, 0], expected, rtol=1e-5)
