"""The trees in the graph, against XGBoost's own predictions."""

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from scipy import sparse

from tests.support import FAMILY_NAMES, draw_outcomes
from textrisk_tf import DataWarning, TextRiskRegressor
from textrisk_tf.components.trees.boosting import BoostingTask, _FoldBooster
from textrisk_tf.components.trees.forest import Entries, Forest, Trees
from textrisk_tf.dataset.splits import Fold
from textrisk_tf.families import get_family
from textrisk_tf.ops import bits
from textrisk_tf.ops.numeric_tokens import parse_numbers


@pytest.mark.parametrize("family_name", FAMILY_NAMES)
def test_the_forest_matches_xgboost_and_its_feature_effects_sum_to_the_prediction(family_name):
    generator = np.random.default_rng(0)
    family = get_family(family_name)
    values = generator.normal(size=(900, 12)).round(1).astype("float32")
    is_present = generator.random(values.shape) < np.linspace(1, 0.1, 12)
    mean = np.exp(np.tanh(values[:, 0] * values[:, 1]) + is_present[:, 9] - (values[:, 5] > 0) * is_present[:, 5])
    task = BoostingTask(
        design=sparse.csr_array((values[is_present], np.nonzero(is_present)), values.shape),
        is_optional=np.zeros(12, bool),
        monotone_signs=np.zeros(12, int),
        family=family,
        response=family.make_response(draw_outcomes(family_name, mean, generator)),
        splits=None,
        seed=0,
    )
    booster = _FoldBooster(task, Fold(np.arange(600), np.arange(600, 900)), 0)
    for _ in range(6):
        booster.train_interval()
    weights, few_weights = np.array([1, 1, 1, 0.7, 0.7, 0.2]), np.ones(1)
    trees = [Trees.unpack(booster.export_trees(weights).pack()), None, booster.export_trees(few_weights)]
    forest = Forest(trees, np.arange(12) < 4)
    leaves = forest.find_leaves(Entries(*map(tf.constant, (*np.nonzero(is_present), values[is_present]))), 900)
    expected = np.column_stack([booster.predict(weights), np.zeros(900), booster.predict(few_weights)])
    assert np.std(expected[:, 0]) > 0.05
    np.testing.assert_allclose(forest.sum_leaf_values(leaves), expected, atol=1e-5)
    feature_effects = forest.compute_feature_effects(leaves).numpy()
    np.testing.assert_allclose(forest.base_values + feature_effects.sum(axis=1), expected, atol=1e-5)
    assert not feature_effects[:, 4:][~is_present[:, 4:]].any()


@pytest.mark.parametrize("row_count", [0, 1, 31, 32, 33, 500])
def test_unpacked_bytes_match_numpy_packbits(row_count):
    flags = np.random.default_rng(row_count).random((8, 3, row_count)) < 0.5
    planes = tf.reshape(bits.pack_bits(flags.reshape(24, row_count)), [8, 3, -1])
    np.testing.assert_array_equal(bits.unpack_bytes(planes, row_count), np.packbits(flags, 0, "little")[0])


def test_numeric_tokens_are_parsed():
    numbers = {"5": 5, "40,000": 40_000, "1,250,000.5": 1_250_000.5, "1,5": 1.5, "62yom": 62, "three": 3, "v2": np.nan}
    np.testing.assert_array_equal(parse_numbers(tf.constant(list(numbers))), list(numbers.values()))


def test_numbers_in_context_are_learned_without_storing_rare_words(tmp_path):
    generator = np.random.default_rng(0)
    cost, mileage = generator.lognormal(9, 1, (2, 1500)).astype(int)
    notes = [
        f"Odometer showed {miles:,} miles that day. The repair was put at ${amount:,} by the shop"
        for amount, miles in zip(cost, mileage, strict=True)
    ]
    frame = pd.DataFrame({"note": notes, "cost": generator.gamma(30, cost / 30)})
    frame.loc[:3, "note"] += " Quill 900"
    model = TextRiskRegressor(text="note", family="gamma", components=["linear", "ngrams", "trees"], verbose=False)
    model.fit(frame[:1200], "cost").save(tmp_path / "model.keras")
    assert model.score(frame[1200:]) > 0.85
    assert model.reasons(frame.nlargest(1, "cost"), top=1)["name"][1] == f"{cost[frame['cost'].argmax()]:,}"
    assert b"quill" not in (tmp_path / "model.keras").read_bytes()


@pytest.mark.parametrize("sign", [1, -1])
def test_values_beyond_the_training_range_do_not_count_as_missing(sign):
    generator = np.random.default_rng(0)
    is_present = generator.random(600) < 0.4
    table = pd.DataFrame(
        {
            "reserve": np.where(is_present, sign * generator.uniform(1, 2, 600), np.nan),
            "claims": generator.poisson(np.where(is_present, 6, 1)),
        }
    )
    model = TextRiskRegressor(numeric=["reserve"], components=["trees"], verbose=False).fit(table, "claims")
    with pytest.warns(DataWarning, match="outside its training range"):
        *present, missing = model.predict({"reserve": [-1e6, 1.5 * sign, 1e6, np.nan]})
    assert min(present) > 3 * missing
