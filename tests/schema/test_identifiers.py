"""Distinct levels, labels and group ids stay distinct, and loose matching applies only without an exact match."""

import keras
import numpy as np
import pandas as pd
import pytest

from tests.support import run_command
from textrisk_tf import DataWarning, GLMRegressor, TextRiskClassifier, load
from textrisk_tf.evaluation import class_measures, evaluate
from textrisk_tf.evaluation.breakdowns import parse_segment_values
from textrisk_tf.export import SessionModel
from textrisk_tf.inference.scored_table import ScoredTable
from textrisk_tf.schema.grouping import encode_groups
from textrisk_tf.schema.level_matching import align_identifiers, match_levels

SIMILAR_VALUES = ["2.1", "2.10", "007", "7", "ab", "AB", "1", "True", "North", "5"]


@pytest.fixture(scope="module")
def classified_claims():
    class_indices = np.arange(200) % len(SIMILAR_VALUES)
    notes = [f"cause{class_index} claim{row_index}" for row_index, class_index in enumerate(class_indices)]
    table = pd.DataFrame({"note": notes, "code": np.array(SIMILAR_VALUES)[class_indices]})
    return TextRiskClassifier(text="note", components=["ngrams"], verbose=False).fit(table, "code"), table


def test_similar_levels_have_separate_means_in_every_interface(tmp_path):
    level_indices = np.arange(200) % len(SIMILAR_VALUES)
    table = pd.DataFrame({"code": np.array(SIMILAR_VALUES)[level_indices], "y": level_indices + 1})
    table.to_csv(tmp_path / "claims.csv", index=False)
    model_path = tmp_path / "model.keras"
    options = ["--model", "glm", "--target", "y", "--categorical", "code", "--out", model_path]
    assert run_command("fit", tmp_path / "claims.csv", *options) == 0
    model = load(model_path)
    assert "10 levels (6 differ only in" in model.card_["columns"]["code"]

    expected = {level: index + 1 for index, level in enumerate(SIMILAR_VALUES)}
    expected |= {" 2.10\N{NO-BREAK SPACE}": 2, "7.0": 4, " NORTH": 9, "5.00": 10}
    # An ambiguous value is unseen, and gets the portfolio's mean.
    expected |= dict.fromkeys(["2.100", "Ab", "TRUE", "07", "\t0"], table["y"].mean())
    inputs = {"code": np.array(list(expected), object)}
    with pytest.warns(DataWarning, match="unseen level in 5 rows"):
        predictions = [model.predict(inputs)]
    predictions.append(keras.models.load_model(model_path).predict(inputs, verbose=0)["lambda"][:, 0])
    with SessionModel(model.export(tmp_path / "export")) as session:
        predictions.append(session.run(inputs, "score")["lambda"][:, 0])
    for actual in predictions:
        np.testing.assert_allclose(actual, list(expected.values()), rtol=1e-4)


def test_pooled_level_does_not_match_a_similar_stored_level():
    codes = [f"zone{index}" for index in range(110)] * 6 + ["2.1"] * 60 + ["2.10"] * 2
    table = pd.DataFrame({"code": codes, "y": [20 if code == "2.1" else 1 for code in codes]})
    model = GLMRegressor(categorical=["code"], verbose=False).fit(table, "y")
    assert "2.10" not in model.schema_.categorical[0].levels
    with pytest.warns(DataWarning, match="unseen level in 2 rows"):
        stored, pooled, unseen = model.predict({"code": ["2.1", "2.10", "other"]})
    assert pooled == unseen < stored / 2


def test_similar_labels_are_separate_classes(classified_claims):
    model, table = classified_claims
    assert model.classes_.tolist() == sorted(SIMILAR_VALUES)
    assert model.predict_table(table)["code_pred"].tolist() == table["code"].tolist()
    assert model.score(table, table["code"].replace({"North": "NORTH", "5": "5.0"})) == 1
    assert model.score(table, table["code"].replace({"2.10": "2.1", "AB": "Ab"})) == pytest.approx(0.8)


def test_canonically_equivalent_strings_match_exactly():
    assert match_levels(["e\N{COMBINING ACUTE ACCENT}", "É", "e"], ["é", "É"]).tolist() == [0, 1, -1]


def test_similar_group_ids_are_separate_groups():
    identifiers = np.array([*SIMILAR_VALUES, "ab ", " ", ""], object)
    assert encode_groups(identifiers).tolist() == [*range(10), 4, -1, -1]


def test_validation_group_ids_match_loosely_only_one_to_one():
    aligned = align_identifiers(["7.0", "P1", "p1", "Ab", "NEW", ""], ["7", "p1", "ab", "AB"])
    assert aligned.tolist() == ["7", "P1", "p1", "Ab", "NEW", ""]


def test_evaluation_keeps_similar_classes_distinct(classified_claims):
    model, table = classified_claims
    assert len(evaluate(model, table).targets["code"].confusion) == len(SIMILAR_VALUES)
    measures = class_measures(["2.1", "2.10", "2.100", "B"], np.eye(3)[[0, 0, 0, 2]], ["2.1", "2.10", "b"])
    assert measures.set_index("measure").loc["accuracy", "value"] == 0.5


@pytest.mark.parametrize("segment_column", ["code", "copy"])
def test_segments_keep_similar_levels_distinct(segment_column):
    table = pd.DataFrame({"code": ["a", "A", "b"] * 40, "y": [1, 2, 4] * 40})
    table["copy"] = table["code"]
    model = GLMRegressor(covariates=["code"], verbose=False).fit(table, "y")
    assert parse_segment_values(ScoredTable(model, table), segment_column).tolist() == table["code"].tolist()


def test_integer_column_names_work_as_weight_and_target():
    table = pd.DataFrame({0: [1, 3, 1, 1] * 20, 1: [0, 0, 1, 1] * 20, 2: [2, 6, 1, 3] * 20})
    model = GLMRegressor(covariates=[1], weight=0, verbose=False).fit(table, 2)
    np.testing.assert_allclose(model.predict(table[1:3]), [5, 2], rtol=1e-4)
    assert ScoredTable(model, table).outcomes.weight.tolist() == table[0].tolist()
