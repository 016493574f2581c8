"""The default model on amounts that a few large claims dominate."""

import numpy as np
import pandas as pd
import pytest

from textrisk_tf import TextRiskRegressor
from textrisk_tf.components.trees.boosting import BoostingTask


def simulate_sparse_costs(row_count, seed):
    """Return notes of 12 words, each of which affects the claim probability and the claim size."""
    effects = np.random.default_rng(0).normal(0, 0.6, 300)
    generator = np.random.default_rng(seed)
    words = generator.integers(300, size=(row_count, 12))
    size = np.exp(effects[words].sum(axis=1) / 2)
    probability = np.minimum(0.1 * size, 1)
    cost = (generator.random(row_count) < probability) * np.sqrt(size) * generator.lognormal(-0.5, 1, row_count)
    notes = [" ".join(f"w{word}x" for word in note_words) for note_words in words]
    return pd.DataFrame({"note": notes, "cost": cost, "mean": probability * np.sqrt(size)})


@pytest.mark.parametrize("components", [["linear", "ngrams", "trees"], ["linear", "ngrams"]])
def test_the_level_is_calibrated_on_new_rows_despite_memorized_training_rows(components, capsys):
    train = simulate_sparse_costs(4000, seed=5)
    test = simulate_sparse_costs(20_000, seed=2)
    model = TextRiskRegressor(text="note", family="tweedie:1.5", components=components).fit(train, "cost")
    # The model is not expected to correct the sampling error of the training total.
    expected_total = test["mean"].sum() * train["cost"].sum() / train["mean"].sum()
    load = model.card_["targets"]["cost"]["optimism_load"]
    assert model.predict(test).sum() == pytest.approx(expected_total, rel=0.03)
    assert load > 1.03
    assert model.predict(train).sum() / train["cost"].sum() == pytest.approx(load, rel=1e-4)
    assert f"it expects {load:.2f} times the actual total" in capsys.readouterr().out


def test_a_group_with_a_heavier_tail_is_not_underpriced():
    generator = np.random.default_rng(0)
    left, right = generator.integers(2, size=(2, 12_000))
    is_heavy = left != right
    # Both groups have the same mean square root, and only trees can tell them apart.
    cost = np.where(
        is_heavy, generator.lognormal(-0.5625, 1.5, len(left)), generator.lognormal(-0.0625, 0.5, len(left))
    )
    frame = pd.DataFrame({"left": left, "right": right, "cost": cost * np.exp(0.5 * left)})
    model = TextRiskRegressor(covariates=["left", "right"], family="gamma", verbose=False).fit(frame, "cost")
    totals = frame.assign(expected=model.predict(frame)).groupby(["left", "right"]).sum()
    np.testing.assert_allclose(totals["expected"], totals["cost"], rtol=0.12)


def test_the_sqrt_transform_lowers_the_error_of_the_trees(monkeypatch):
    generator = np.random.default_rng(0)
    frame = pd.DataFrame(generator.random((6000, 3)), columns=list("abc"))
    mean = np.exp(2.0 * ((frame["a"] > 0.5) != (frame["b"] > 0.5)))
    frame["cost"] = mean * generator.lognormal(-2, 2, len(frame))

    def compute_error():
        model = TextRiskRegressor(covariates=list("abc"), family="gamma", verbose=False).fit(frame[:4000], "cost")
        return np.std(np.log(model.predict(frame[4000:]) / mean[4000:]))

    transformed_error = compute_error()
    monkeypatch.setattr(BoostingTask, "fit", BoostingTask._boost)
    assert transformed_error < 0.9 * compute_error()
