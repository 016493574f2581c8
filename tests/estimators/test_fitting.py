import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import GridSearchCV, ShuffleSplit
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from textrisk_tf import DataWarning, GLMRegressor, HANRegressor, InputError, TextRiskError, load, segment_with_spacy
from textrisk_tf.components.neural.checkpoints import Checkpoint
from textrisk_tf.export import SessionModel

SMALL_HAN_SETTINGS = {"text": "note", "embedding_width": 8, "word_units": 4, "sentence_units": 4, "verbose": False}


@pytest.mark.parametrize(
    ("change", "settings", "message"),
    [
        ({}, {"text": "notes"}, "no column 'notes'. Did you mean 'note'"),
        ({"claims": [1, 2, -1, -1]}, {}, "'claims' must be zero or more .*50 invalid rows, first data row 3"),
        ({"claims": [1, 0]}, {"family": "gamma"}, "above zero .* tweedie"),
        ({"claims": [1] * 99 + [99]}, {}, "row of totals"),
        ({"claims": [0]}, {}, "nothing to learn"),
        ({"claims": [np.nan]}, {}, "no value in any row"),
        ({"claims": ["2", "secret"]}, {}, "'claims' must hold numbers"),
        ({"years": [1, 0], "claims": [1]}, {"exposure": "years"}, "must be zero where 'years' is zero"),
        ({"years": [1, np.nan]}, {"exposure": "years"}, "'years' must be zero or more"),
        ({}, {"exposure": "years", "family": "gaussian"}, "takes no exposure"),
        ({"tariff": [900.0]}, {"offset": "tariff"}, "implausible.* log of the tariff"),
        ({"age": ["31", "45", "52", "secret"]}, {"covariates": ["age"]}, "'age' must hold numbers.*--categorical"),
        ({}, {"covariates": ["claims"]}, "named twice"),
        ({}, {"family": ["poisson", "gamma"]}, "one for each"),
        ({"note": [""]}, {}, "empty in every row"),
        ({"note": ["the same secret"]}, {}, "keep_copies_together=False"),
        ({"day": ["01/02/2020", "03/04/2020"]}, {"time": "day"}, "--dates"),
        ({}, {"preset": "papers"}, "preset must be one of"),
        ({}, {"epochs": -1}, "epochs must be positive"),
    ],
)
def test_invalid_input_is_rejected_without_quoting_values(claims, change, settings, message):
    frame = claims[:100].assign(**{name: np.resize(values, 100) for name, values in change.items()})
    with pytest.raises(InputError, match=message) as raised:
        HANRegressor(**SMALL_HAN_SETTINGS | settings).fit(frame, "claims")
    assert "secret" not in str(raised.value)


def test_validation_rows_that_share_a_training_group_are_excluded(claims):
    train = claims[:500]
    valid = claims[490:]
    model = GLMRegressor(covariates=["Région"], verbose=False)
    for groups in (train["policy"], np.r_[train["policy"], valid["policy"]]):
        assert "less 11 with" in model.fit(train, "claims", validation_data=valid, groups=groups).card_["split"]
    with pytest.raises(InputError, match="validation rows need groups"):
        model.fit(train, "claims", validation_data=valid, groups=train["policy"].to_numpy())


def test_fit_prints_columns_balance_shift_and_holdout_totals(claims, capsys):
    frame = claims.assign(code=claims.index % 4)
    model = GLMRegressor(text="note", covariates=["code", "Région"], exposure="years")
    with pytest.warns(DataWarning, match="'code' has only 4 whole numbers.*--categorical"):
        model.fit(frame[:500], "claims", validation_data=frame[490:])
    output = capsys.readouterr().out
    for expected_text in (
        "categorical, 3 levels",
        "only 4 whole numbers",
        "less 10 with a training",
        "balance shift",
        "against expected",
    ):
        assert expected_text in output


def test_untrained_network_predicts_the_offset(claims):
    frame = claims.assign(tariff=np.log(claims["true_rate"] * claims["claims"].sum() / claims["true_rate"].sum()))
    model = HANRegressor(**SMALL_HAN_SETTINGS, offset="tariff", epochs=0, components=["han"]).fit(frame, "claims")
    np.testing.assert_allclose(model.predict(frame), np.exp(frame["tariff"]), rtol=1e-5)


def test_integer_weights_equal_repeated_rows_and_missing_targets_equal_absent_rows(claims):
    model = GLMRegressor(covariates=["Région"], verbose=False)
    weights = claims.index % 3
    expected = model.fit(claims.loc[claims.index.repeat(weights)], "claims").predict(claims)
    np.testing.assert_allclose(model.fit(claims, "claims", sample_weight=weights).predict(claims), expected, rtol=1e-6)
    masked = claims["claims"].where(weights > 0)
    np.testing.assert_allclose(
        model.fit(claims, masked, sample_weight=np.maximum(weights, 1)).predict(claims), expected, rtol=1e-6
    )


def test_resumed_fit_equals_uninterrupted_fit(claims, tmp_path, monkeypatch):
    model = HANRegressor(**SMALL_HAN_SETTINGS, epochs=3, components=["han"])
    expected_predictions = model.fit(claims, "claims").predict(claims)
    expected_history = model.history_
    save = Checkpoint.save

    def save_and_interrupt(*arguments):
        save(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Checkpoint, "save", save_and_interrupt)
        model.set_params(checkpoint=tmp_path).fit(claims, "claims")
    np.testing.assert_array_equal(model.fit(claims, "claims").predict(claims), expected_predictions)
    pd.testing.assert_frame_equal(model.history_, expected_history)
    with pytest.raises(InputError, match="other data, settings"):
        model.fit(claims[1:], "claims")
    with pytest.raises(InputError, match="other data, settings"):
        model.fit(claims[:-50], "claims", validation_data=claims[-50:])
    assert not np.allclose(
        model.set_params(seed=1, checkpoint=None).fit(claims, "claims").predict(claims), expected_predictions
    )


def test_divergence_is_an_error_and_leaves_no_model(claims):
    model = HANRegressor(**SMALL_HAN_SETTINGS, learning_rate=1e38)
    with pytest.raises(TextRiskError, match="diverged"):
        model.fit(claims, "claims")
    assert not hasattr(model, "model_")


def test_han_fits_targets_of_several_families(claims):
    rate = claims["true_rate"] / claims["years"]
    partly_missing = np.where(claims.index % 5 == 0, np.nan, claims["claims"])
    y = pd.DataFrame(
        {"count": partly_missing, "dollars": 1e6 * np.log(rate), "large": rate > rate.median(), "cost": 1e8 * rate}
    )
    families = ["negative_binomial", "gaussian", "binomial", "tweedie:1.5"]
    model = HANRegressor(text="note", family=families, verbose=False, epochs=8).fit(claims, y)
    for target in model.card_["targets"].values():
        assert target["held_out"]["deviance"] < 0.95 * target["held_out"]["null_deviance"]
    assert model.schema_.families[0].startswith("negative_binomial:")


def test_paper_preset_uses_spacy_segments_and_frozen_vectors(claims, tmp_path):
    glove = tmp_path / "glove.txt"
    glove.write_text("the 1 0 0\nambulance 0 1 0\nat home 1 1 1\nunseen 0 0 1\n")
    model = HANRegressor(text="note", preset="paper", embeddings=str(glove), epochs=1, verbose=False).fit(
        claims[:200], "claims"
    )
    encoder = model.model_.encoder_of("note")
    vectors = dict(zip(encoder.get_vocabulary(), encoder.embedding.embeddings.numpy()[1:].tolist(), strict=True))
    assert (vectors["The"], vectors["unseen"]) == ([1, 0, 0], [0, 0, 1])
    with pytest.raises(InputError, match="segmented_note"):
        model.model_.predict({"note": ["raw text"]})
    model.save(tmp_path / "paper.keras")
    with SessionModel(load(tmp_path / "paper.keras").export(tmp_path / "served")) as served:
        means = served.run({"segmented_note": segment_with_spacy(claims["note"][:5])})["lambda"]
    np.testing.assert_allclose(means[:, 0], model.predict(claims[:5]), rtol=1e-5)


def test_vectors_come_from_any_spacy_pipeline(tmp_path):
    import spacy

    from textrisk_tf.text.word_vectors import load_vectors

    pipeline = spacy.blank("fr")
    pipeline.vocab.set_vector("Voiture", np.array([1.0, 2.0]))
    pipeline.to_disk(tmp_path)
    words, vectors = load_vectors(str(tmp_path), ["voiture", "absent"], cased=False)
    assert (words, vectors.tolist()) == (["voiture"], [[1, 2]])
    with pytest.raises(InputError, match="spacy download"):
        load_vectors("no_such_pipeline", ["voiture"], cased=False)


@pytest.mark.parametrize(
    ("estimator", "grid"),
    [
        (GLMRegressor(text="note", verbose=False), {"last__penalty": [100.0, 1e-2]}),
        (HANRegressor(**SMALL_HAN_SETTINGS, components=["han"], learning_rate=0.02), {"last__epochs": [0, 3]}),
    ],
)
def test_estimators_work_in_a_pipeline_and_a_grid_search(claims, estimator, grid):
    pipeline = Pipeline([("same", FunctionTransformer()), ("last", estimator)])
    search = GridSearchCV(pipeline, grid, cv=ShuffleSplit(1, test_size=0.5, random_state=0), error_score="raise")
    search.fit(claims, claims["claims"])
    assert search.best_params_ == {name: values[-1] for name, values in grid.items()}
    assert search.predict(claims).shape == (len(claims),)


def test_text_list_or_matrix_needs_no_column_names(claims):
    texts = list(claims["note"])
    matrix = claims[["Vitesse (km/h)", "years"]]
    expected = GLMRegressor(text="note", verbose=False).fit(claims, "claims").predict(claims)
    np.testing.assert_allclose(
        GLMRegressor(verbose=False).fit(texts, claims["claims"].to_numpy()).predict(texts), expected
    )
    expected = GLMRegressor(covariates=list(matrix), verbose=False).fit(claims, "claims").predict(claims)
    scaled = make_pipeline(StandardScaler(), GLMRegressor(verbose=False)).fit(matrix, claims["claims"])
    np.testing.assert_allclose(scaled.predict(matrix), expected, rtol=1e-5)
