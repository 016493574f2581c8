"""Explanations and tariff transformers give no silent result for input that they cannot serve."""

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError

from textrisk_tf import GLMRegressor, InputError
from textrisk_tf.explain import explain_record, top_words, word_scores
from textrisk_tf.tariff import TermIndicators, TextScore


@pytest.mark.filterwarnings("ignore::textrisk_tf.DataWarning")
@pytest.mark.parametrize("exposure", [np.nan, -1.0])
def test_a_record_that_cannot_be_scored_is_not_explained(get_fitted_model, new_claims, exposure):
    with pytest.raises(InputError, match="1 row cannot be scored.*exposure"):
        explain_record(get_fitted_model("glm"), new_claims[:1].assign(years=exposure))


def test_word_scores_include_the_component_weight(get_fitted_model, new_claims, monkeypatch):
    model = get_fitted_model("glm")
    scores = word_scores(model, new_claims)
    predictor = model.model_.predictor
    monkeypatch.setattr(predictor, "component_weights", predictor.component_weights * [0.5, 0.0])
    assert scores.abs().sum().all()
    pd.testing.assert_frame_equal(word_scores(model, new_claims), scores * [0.5, 0.0], check_like=True)


def test_top_words_needs_a_positive_count(get_fitted_model, new_claims):
    with pytest.raises(InputError, match="words must be positive"):
        top_words(get_fitted_model("glm"), new_claims, words=-1)


def test_a_transformer_overwrites_no_column():
    frame = pd.DataFrame({"note": ["Hail on the roof", "Fire"], "has_hail": ["no", "yes"]})
    with pytest.raises(InputError, match="already has a column 'has_hail'"):
        TermIndicators("note", ["hail"]).fit_transform(frame)
    assert TermIndicators("note", ["hail"], append=False).fit_transform(frame)["has_hail"].tolist() == [1, 0]


@pytest.mark.parametrize("transformer", [TermIndicators("note", ["hail"]), TextScore(GLMRegressor(text="note"))])
def test_an_unfitted_transformer_says_so(transformer):
    with pytest.raises(NotFittedError):
        transformer.transform(["Hail on the roof"])
