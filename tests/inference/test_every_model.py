"""Properties that the GLM, the default model and RiskBERT share."""

import json
import pickle
import zipfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import clone

from tests.support import make_graph_inputs, run_command, run_python
from textrisk_tf import DataWarning, InputError, load
from textrisk_tf.schema.model_schema import MAX_TEXT_BYTES

KERAS_SCRIPT = """
import sys, keras, textrisk_tf, numpy as np, pandas as pd
frame = pd.read_parquet(sys.argv[1])
columns = {name: values.to_numpy(object if values.dtype.kind not in "fi" else None) for name, values in frame.items()}
print([keras.models.load_model(path).predict(columns, verbose=0)["lambda"].tolist() for path in sys.argv[2:]])
assert "xgboost" not in sys.modules, "only fitting needs it"
"""
SESSION_SCRIPT = """
import json, sys, pandas as pd, tensorflow as tf, tensorflow_text
frame = pd.read_parquet(sys.argv[1])
results = []
for directory in sys.argv[2:]:
    inputs = json.load(open(f"{directory}/assets.extra/description.json"))["inputs"]
    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        signature = tf.compat.v1.saved_model.load(session, ["serve"], directory).signature_def["serving_default"]
        feeds = {signature.inputs[spec["name"]].name: frame[spec["column"]].tolist() for spec in inputs}
        results.append(session.run(signature.outputs["lambda"].name, feeds).tolist())
assert "textrisk_tf" not in sys.modules
print(results)
"""


def test_keras_and_a_bare_session_agree_with_the_estimator_in_new_processes(
    get_fitted_model, get_export_directory, new_claims, tmp_path
):
    models = [get_fitted_model(kind) for kind in ("glm", "auto", "bert")]
    new_claims.to_parquet(tmp_path / "input.parquet")
    model_paths = [tmp_path / f"{index}.keras" for index in range(3)]
    for model, model_path in zip(models, model_paths, strict=True):
        model.save(model_path)
    for script, paths in ((KERAS_SCRIPT, model_paths), (SESSION_SCRIPT, map(get_export_directory, models))):
        actual = json.loads(run_python("-c", script, tmp_path / "input.parquet", *paths).stdout)
        np.testing.assert_allclose(actual, [model.predict(new_claims) for model in models], rtol=1e-5)


def test_the_command_load_and_pickle_agree_with_the_estimator(model, new_claims, tmp_path):
    model.save(tmp_path / "model.keras")
    new_claims.to_csv(tmp_path / "input.csv", index=False)
    assert run_command("score", tmp_path / "model.keras", tmp_path / "input.csv", "--out", tmp_path / "scores.csv") == 0
    scores = pd.read_csv(tmp_path / "scores.csv")
    assert list(scores.columns) == [*new_claims.columns, "claims_pred", "cost_pred"]
    assert load(tmp_path / "model.keras").get_params() == clone(model).get_params()
    # The command scores with the result of `load`.
    for actual in (scores[["claims_pred", "cost_pred"]], pickle.loads(pickle.dumps(model)).predict(new_claims)):
        np.testing.assert_allclose(actual, model.predict(new_claims), rtol=1e-5)


def test_exposure_and_offset_scale_the_prediction_and_cannot_be_left_out(model, new_claims):
    np.testing.assert_allclose(
        model.predict(new_claims.assign(years=2 * new_claims["years"])), 2 * model.predict(new_claims), rtol=1e-6
    )
    np.testing.assert_allclose(
        model.predict(new_claims.assign(tariff=new_claims["tariff"] + 1)), np.e * model.predict(new_claims), rtol=1e-5
    )
    for name in ("years", "tariff"):
        for predict in (model.predict, model.model_.predict):
            with pytest.raises(InputError, match=name):
                predict(new_claims.drop(columns=name))


def test_totals_balance_on_the_fitted_rows_apart_from_the_stated_load(model, claims):
    loads = [target.get("optimism_load", 1.0) for target in model.card_["targets"].values()]
    np.testing.assert_allclose(loads, 1, atol=0.1)
    expected = claims[["claims", "cost"]][:500].sum() * loads
    np.testing.assert_allclose(model.predict(claims[:500]).sum(axis=0), expected, rtol=1e-5)


def assert_same_row(left_outputs, left_index, right_outputs, right_index):
    for name in left_outputs:
        left = np.asarray(left_outputs[name][left_index])
        right = np.asarray(right_outputs[name][right_index])
        if left.dtype.kind == "f":
            np.testing.assert_allclose(left, right, rtol=1e-5, atol=1e-7 * (name != "lambda"))
        else:
            np.testing.assert_array_equal(left, right)


def test_row_outputs_do_not_depend_on_batch_order_or_other_text_lengths(model, new_claims):
    table = new_claims[:6].copy()
    table.loc[4, "note"] = ""
    table.loc[5, "note"] = " ".join(new_claims["note"])
    batch_outputs = model.attention(table)
    reversed_outputs = model.attention(table[::-1])
    assert np.isfinite(batch_outputs["lambda"]).all()
    for row_index in range(6):
        assert_same_row(batch_outputs, row_index, model.attention(table[row_index : row_index + 1]), 0)
        assert_same_row(batch_outputs, row_index, reversed_outputs, 5 - row_index)


def test_the_last_sentence_of_a_long_text_affects_the_prediction(model, new_claims):
    body = " ".join(new_claims["note"][:30])
    predictions = (
        model.predict(new_claims[:1].assign(note=f"{body} Ambulance overturned.")),
        model.predict(new_claims[:1].assign(note=f"{body} Cosmetic scuff.")),
    )
    assert not np.allclose(*predictions, rtol=1e-6)


def test_invalid_rows_give_nan_and_do_not_affect_other_rows(model, new_claims):
    table = new_claims[:7].astype({"Vitesse (km/h)": float})
    table.loc[0, "years"] = -1
    table.loc[1, "years"] = np.nan
    table.loc[2, "tariff"] = np.nan
    table.loc[3, "Vitesse (km/h)"] = np.inf
    table.loc[4, "note"] = "x" * (MAX_TEXT_BYTES + 1)
    with pytest.warns(DataWarning, match="5 rows could not be scored"):
        means = model.predict(table)
    assert np.isnan(means[:5]).all()
    np.testing.assert_allclose(means[5:], model.predict(new_claims[5:7]), rtol=1e-5)


def test_variants_of_a_level_or_of_a_missing_text_score_the_same(model, new_claims):
    uppercase_table = new_claims.assign(**{"Région": " " + new_claims["Région"].str.upper()}).rename(columns=str.upper)
    np.testing.assert_array_equal(model.predict(uppercase_table), model.predict(new_claims))
    table = pd.concat([new_claims[:1]] * 4).assign(note=["", None, np.nan, "  "])
    with pytest.warns(DataWarning, match="'note' is missing in 4 rows"):
        assert np.ptp(model.predict(table), axis=0).max() == 0
    assert model.predict(new_claims[:0]).shape == (0, 2)


@pytest.fixture(scope="module")
def session(model, get_session):
    return get_session(model)


def test_typographic_forms_score_like_plain_ones_on_the_server_too(model, session, new_claims):
    plain = 'The driver\'s "café" van was hit.'
    typeset = "The driver’s “cafe\u0301”\u00a0van was\u202fhit."
    table = pd.concat([new_claims[:1]] * 2).assign(note=[plain, typeset])
    outputs = session.run(make_graph_inputs(model, table, by_signature=True))
    assert_same_row(outputs, 0, outputs, 1)


def test_scores_do_not_depend_on_the_batch_size(model, session, new_claims):
    inputs = make_graph_inputs(model, new_claims, by_signature=True)
    small_batch_outputs = [
        session.run({name: values[start : start + 5] for name, values in inputs.items()}, "score")
        for start in range(0, 50, 5)
    ]
    for actual in (model.predict(new_claims), session.run(inputs, "score")["lambda"]):
        np.testing.assert_allclose(
            actual[:50], np.vstack([outputs["lambda"] for outputs in small_batch_outputs]), rtol=1e-5
        )


@given(texts=st.lists(st.text(max_size=80).map(str.encode) | st.binary(max_size=80), min_size=1, max_size=5))
def test_any_bytes_are_served_with_finite_rates_and_attention_that_sums_to_one(model, session, claims, texts):
    inputs = make_graph_inputs(model, claims[: len(texts)], by_signature=True) | {"note": np.array(texts, object)}
    outputs = session.run(inputs | {"region": inputs["note"]})
    assert outputs["valid"].all()
    assert np.isfinite(outputs["lambda"]).all()
    single_row_outputs = session.run(
        {name: values[:1] for name, values in (inputs | {"region": inputs["note"]}).items()}, "score"
    )
    np.testing.assert_allclose(single_row_outputs["lambda"][0], outputs["lambda"][0], rtol=1e-5)
    if "tokens" in outputs:
        for tokens, sentence_indices, alpha, beta in zip(
            *(outputs[name] for name in model.model_.all_outputs[3:]), strict=True
        ):
            is_token = sentence_indices >= 0
            assert [bool(token.decode()) for token in tokens] == list(is_token)
            assert not alpha[~is_token].any()
            np.testing.assert_allclose(np.bincount(sentence_indices[is_token], alpha[is_token]), 1, atol=1e-5)
            assert beta.sum() == pytest.approx(float(is_token.any()), abs=1e-5)


def test_weights_are_stored_once_and_training_texts_not_at_all(model, get_export_directory, claims, tmp_path):
    import tensorflow as tf

    variables = tf.train.list_variables(str(get_export_directory(model) / "variables" / "variables"))
    assert sum(np.prod(shape) for name, shape in variables if "VARIABLE_VALUE" in name) <= model.model_.count_params()
    model.save(tmp_path / "model.keras")
    contents = [path.read_bytes() for path in get_export_directory(model).rglob("*") if path.is_file()]
    contents.append(zipfile.ZipFile(tmp_path / "model.keras").read("config.json"))
    assert not any(note[:40].encode() in content for content in contents for note in claims["note"][:100])
