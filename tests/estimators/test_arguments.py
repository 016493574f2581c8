"""The forms in which the estimators, `SessionModel` and the functions of texts accept or reject an argument."""

import pickle

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

from tests.support import STORED_MODELS_DIRECTORY
from textrisk_tf import GLMRegressor, InputError, TextRiskClassifier, embed, load, segment_with_spacy
from textrisk_tf.export import SessionModel
from textrisk_tf.models import learn_terms, learn_vocabulary
from textrisk_tf.schema.frames import as_names


@pytest.fixture(scope="module")
def table():
    generator = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "note": generator.choice(["admitted after a fall", "total loss of the van", "a small dent"], 120),
            "speed": generator.normal(50, 10, 120),
            "age": generator.uniform(20, 80, 120),
            "policy": np.arange(120) // 2,
            "claims": generator.poisson(1.0, 120),
            "peril": generator.choice(["hail", "wind"], 120),
        }
    )


@pytest.fixture(scope="module")
def classifier(table):
    return TextRiskClassifier(covariates=["speed"], components=["linear"], verbose=False).fit(table, "peril")


def test_a_set_of_names_is_sorted_and_other_collections_keep_their_order():
    names = list("hgfedcba")
    assert as_names(set(names)) == as_names(frozenset(names)) == sorted(names)
    assert as_names(names) == as_names(dict.fromkeys(names).keys()) == names


def test_collection_arguments_are_stored_as_lists_and_survive_a_refit(table):
    estimator = GLMRegressor(
        text="note",
        exclude_terms={"total loss", "admitted"},
        exclude_patterns=dict.fromkeys(["van", "dent"]).keys(),
        components=frozenset({"ngrams", "linear"}),
        min_sources=1,
        n_splits=1,
        verbose=False,
    ).fit(table, "claims")
    refit = GLMRegressor(verbose=False).fit(table, init_model=estimator)
    for model in (estimator, refit):
        settings = model.card_["settings"]
        assert settings["exclude_terms"] == ["admitted", "total loss"]
        assert settings["exclude_patterns"] == ["van", "dent"]
        assert settings["components"] == ["linear", "ngrams"]
        assert model.model_.predictor.tokenizer.excluded_terms == ("admitted", "total loss")


@pytest.mark.parametrize("name", ["covariates", "exclude_terms", "components"])
def test_an_iterator_argument_is_rejected(table, name):
    with pytest.raises(InputError, match=f"{name} must be a list, not an iterator"):
        GLMRegressor(text="note", **{name: iter(["linear"])}).fit(table, "claims")


@pytest.mark.parametrize("function", [embed, learn_terms, learn_vocabulary, segment_with_spacy])
@pytest.mark.parametrize(
    ("texts", "message"),
    [
        ("The van overturned.", "not one str"),
        (b"The van overturned.", "not one bytes"),
        (pd.DataFrame({"note": ["The van overturned."]}), "not a table"),
        ({"note": ["The van overturned."]}, "not a table"),
    ],
)
def test_one_text_or_a_table_is_not_a_sequence_of_texts(function, texts, message):
    with pytest.raises(InputError, match=message):
        function(texts)


@pytest.mark.parametrize("name", ["quantiles", "exceed", "layers"])
@pytest.mark.parametrize("value", [0.95, "0.95", None])
def test_predict_table_requires_lists(classifier, table, name, value):
    with pytest.raises(InputError, match=f"{name} must be a list"):
        classifier.predict_table(table, **{name: value})


@pytest.mark.parametrize("estimator_class", [GLMRegressor, TextRiskClassifier])
@pytest.mark.parametrize("length", [0, 1, 4])
def test_validation_data_of_another_length_is_rejected(table, estimator_class, length):
    with pytest.raises(InputError, match=f"validation_data must be .* tuple of length {length}"):
        estimator_class(covariates=["speed"]).fit(table, "claims", validation_data=(table,) * length)


@pytest.mark.parametrize("column_name", ["speed", "age", "policy", "claims"])
def test_an_error_in_any_validation_column_names_the_validation_data(table, column_name):
    estimator = GLMRegressor(covariates=["speed"], protected=["age"], group="policy", verbose=False)
    with pytest.raises(InputError, match=f"^In the validation data: There is no column '{column_name}'"):
        estimator.fit(table[:100], "claims", validation_data=table[100:].drop(columns=column_name))


def test_a_classifier_takes_lists_of_labels_for_training_and_validation(table):
    labels = table["peril"].tolist()
    estimator = TextRiskClassifier(covariates=["speed"], components=["linear"], verbose=False)
    estimator.fit(table[:100], labels[:100], validation_data=(table[100:], labels[100:]))
    assert estimator.classes_.tolist() == ["hail", "wind"]


def test_a_classifier_cannot_score_without_a_labeled_and_weighted_row(classifier, table):
    with pytest.raises(InputError, match="No row has both a label in 'peril'"):
        classifier.score(table.assign(peril=None))
    with pytest.raises(InputError, match="No row has both a label in 'peril'"):
        classifier.score(table.assign(peril=["hail"] + [None] * 119), sample_weight=np.arange(120))


def test_a_regressor_cannot_score_without_an_outcome():
    model = load(STORED_MODELS_DIRECTORY / "5" / "glm.keras")
    with pytest.raises(InputError, match="No row has both an outcome"):
        model.score(pd.read_csv(STORED_MODELS_DIRECTORY / "5" / "rows.csv").assign(claims=np.nan))


def test_a_pickled_estimator_keeps_its_fingerprint(classifier):
    assert pickle.loads(pickle.dumps(classifier)).fingerprint_ == classifier.fingerprint_


def test_a_session_rejects_a_wrong_directory_signature_or_input(tmp_path):
    double = tf.function(lambda speed: {"doubled": 2 * speed}, [tf.TensorSpec([None], name="speed")], autograph=False)
    tf.saved_model.save(tf.Module(), str(tmp_path / "1"), {"serving_default": double})
    with pytest.raises(InputError, match="directory of one version"):
        SessionModel(tmp_path)
    with SessionModel(tmp_path / "1") as session:
        with pytest.raises(InputError, match="signature must be one of 'serving_default', not 'scores'"):
            session.run({"speed": [1.0]}, "scores")
        with pytest.raises(InputError, match=r"inputs lacks \['speed'\]"):
            session.run({"velocity": [1.0]})
        assert session.run({"speed": [1.0]})["doubled"].tolist() == [2.0]
