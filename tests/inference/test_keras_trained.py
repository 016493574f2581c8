"""A builder's model that stock Keras trained: `adapt`, `load`, the commands and the evidence."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import tensorflow as tf
from sklearn.metrics import log_loss, mean_poisson_deviance

from tests.model_cache import cache_loaded_models
from tests.support import run_command
from textrisk_tf import InputError, layers, load
from textrisk_tf.evaluation import drift, evaluate
from textrisk_tf.explain import explain_record, word_scores
from textrisk_tf.models import Numeric, Schema, build_glm, build_han
from textrisk_tf.report import write_report


@pytest.fixture(scope="module")
def table(claims):
    return claims[500:].rename(columns={"Vitesse (km/h)": "speed"})


@pytest.fixture(scope="module")
def directory(tmp_path_factory, keras_han, table):
    directory = tmp_path_factory.mktemp("keras_trained")
    keras_han.save(directory / "han.keras")
    table.to_csv(directory / "new.csv", index=False)
    with cache_loaded_models():
        yield directory


@pytest.mark.parametrize(
    ("family", "oracle"),
    [("poisson", sm.families.Poisson()), ("binomial", sm.families.Binomial()), ("gaussian", sm.families.Gaussian())],
)
def test_an_adapted_head_is_the_null_glm_of_statsmodels(family, oracle, table):
    y = {"poisson": table["claims"], "binomial": 1.0 * (table["claims"] > 1), "gaussian": 1e4 * table["cost"]}[family]
    weights = 1.0 + table["policy"] % 3
    arguments = {"offset": table["tariff"]} | ({"exposure": table["years"]} if family == "poisson" else {})
    head = layers.ExponentialFamilyHead(family)
    head.build((None, 2))
    head.kernel.assign([[1.0], [2.0]])
    head.adapt(y, sample_weight=weights, **arguments)
    fit = sm.GLM(y, np.ones(len(y)), oracle, var_weights=weights, **arguments).fit()
    means = head(np.ones((len(y), 2)), **{name: values.to_numpy() for name, values in arguments.items()})
    np.testing.assert_allclose(means[:, 0], fit.fittedvalues, rtol=1e-5)
    expected_scale = np.sqrt(np.average(fit.resid_response**2, weights=weights)) if family == "gaussian" else 1
    np.testing.assert_allclose(head.scale, [expected_scale], rtol=1e-5)


@pytest.mark.parametrize("kind", ["han", "glm"])
def test_an_adapted_model_predicts_the_total_of_dollar_amounts(kind, table):
    schema = Schema(text="note", exposure="years", targets=("cost", "claims"), families=("gamma", "poisson"))
    model = build_han(["van"], schema, word_units=2, sentence_units=2) if kind == "han" else build_glm(["van"], schema)
    x = {"note": table["note"].to_numpy(object), "years": table["years"].to_numpy()}
    y = np.column_stack([1e4 * table["cost"], table["claims"]])
    if kind == "han":
        model.adapt(table, y)
    else:
        model.adapt(tf.data.Dataset.from_tensor_slices((x, y)).batch(64))
    np.testing.assert_allclose(model(x)["lambda"], np.outer(x["years"], y.sum(0) / x["years"].sum()), rtol=1e-5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"y": [0, 0]}, "no outcomes that give the poisson family a finite level"),
        ({"y": [1, -1]}, "under the poisson family"),
        ({"y": [[1, 2]]}, r"shape \[rows, 1\]"),
        ({"y": ["one"]}, "y must be an array of numbers"),
        ({"y": [1, 2], "exposure": [1]}, "exposure has 1 values, but y has 2 rows"),
        ({"y": [1, 2], "sample_weight": [1, -1]}, "must be zero or more"),
    ],
)
def test_adapt_names_an_invalid_argument(arguments, message):
    head = layers.PoissonHead()
    with pytest.raises(InputError, match="no weights yet"):
        head.adapt(**arguments)
    head.build((None, 2))
    with pytest.raises(InputError, match=message):
        head.adapt(**arguments)


def test_the_commands_score_evaluate_explain_and_report(directory, keras_han, table, capsys):
    model_and_data = directory / "han.keras", directory / "new.csv"
    means = keras_han.predict(table, verbose=0)["lambda"][:, 0]
    assert run_command("score", *model_and_data, "--reasons", 2, "--out", directory / "scores.csv") == 0
    np.testing.assert_allclose(pd.read_csv(directory / "scores.csv")["claims_pred"], means, rtol=1e-5)

    capsys.readouterr()
    assert run_command("evaluate", *model_and_data, "--json") == 0
    evaluation = json.loads(capsys.readouterr().out)
    null_means = table["years"] * table["claims"].sum() / table["years"].sum()
    deviance, null_deviance = (mean_poisson_deviance(table["claims"], values) for values in (means, null_means))
    assert evaluation["targets"]["claims"]["explained"] == pytest.approx(1 - deviance / null_deviance, abs=1e-5)
    assert "no record of its training rows" in evaluation["cautions"][0]
    assert evaluation["fingerprint"] == keras_han.compute_fingerprint()

    assert run_command("explain", *model_and_data, "--terms", 6, "--out", directory / "terms.csv") == 0
    assert pd.read_csv(directory / "terms.csv")["documents"].min() >= 5
    assert run_command("report", *model_and_data, "--examples", 1, "--out", directory / "report.html") == 0
    page = (directory / "report.html").read_text("utf-8")
    assert "trained with Keras" in page and evaluation["fingerprint"] in page
    assert "training average" not in page and "Seed" not in page


def test_what_needs_an_estimators_fit_is_refused_with_the_reason(directory, table, capsys):
    model = load(directory / "han.keras")
    for call, message in [
        (lambda: model.fit(table, "claims"), "Train its model_ with Keras"),
        (lambda: model.predict_table(table, quantiles=[0.9]), "only Keras trained it"),
        (lambda: model.rating_tables(table), "record of the training rows"),
        (lambda: drift(model, table), "record of the training rows"),
        (lambda: evaluate(model, table.drop(columns="claims")), "Schema names as a target"),
        (lambda: build_glm(schema=Schema(text="note", targets=("claims", "cost"))), "tuples of one length"),
    ]:
        with pytest.raises(InputError, match=message):
            call()
    model_path, data_path = directory / "han.keras", directory / "new.csv"
    assert run_command("monitor", model_path, data_path) != 0
    assert run_command("fit", data_path, "--init-model", model_path, "--out", directory / "refit.keras") != 0
    errors = capsys.readouterr().err
    assert "Monitoring needs the record" in errors and "built or trained with Keras" in errors


def test_python_functions_take_the_keras_model_itself(keras_han, table):
    means = keras_han.predict(table, verbose=0)["lambda"][:, 0]
    assert explain_record(keras_han, table[:1]).prediction == pytest.approx(means[0], rel=1e-5)
    assert list(word_scores(keras_han, table)) == ["claims"]
    evaluation = evaluate(keras_han, table, against={"itself": keras_han})
    assert evaluation.targets["claims"].comparison.set_index("against")["gain"]["itself"] == pytest.approx(0)
    assert "Empty DataFrame" not in str(evaluation)


def test_a_builders_classifier_is_loaded_and_reported(table, tmp_path):
    classes = ("large", "none", "small")
    frame = table.assign(size=np.select([table["claims"] > 2, table["claims"] > 0], ["large", "small"], "none"))
    schema = Schema(numeric=(Numeric("speed"),), targets=classes, families=("multinomial",) * 3, label="size")
    keras_model = build_glm(schema=schema)
    one_hot = pd.get_dummies(frame["size"])
    keras_model.adapt(frame, one_hot)
    keras_model.save(tmp_path / "model.keras")
    model = pickle.loads(pickle.dumps(load(tmp_path / "model.keras")))
    probabilities = model.predict_proba(frame)
    np.testing.assert_allclose(probabilities[0], one_hot.mean(), rtol=1e-5)
    assert set(model.predict(frame)) == {frame["size"].mode()[0]}
    comparison = write_report(model, frame, tmp_path / "report.html").targets["size"].comparison
    assert comparison["rival_deviance"][0] == pytest.approx(2 * log_loss(frame["size"], probabilities), rel=1e-5)
