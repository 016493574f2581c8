"""The stacker and the selection of settings, on synthetic predictions."""

import numpy as np
import pytest
import statsmodels.api as sm

from textrisk_tf.dataset.splits import make_splits
from textrisk_tf.ensemble.selection import BootstrapSelection
from textrisk_tf.ensemble.stacking import compute_prior_weights, fit_stacker
from textrisk_tf.families import get_family

POISSON = get_family("poisson")


def stack(y, etas, prior_weights):
    return fit_stacker(POISSON, POISSON.make_response(y), np.zeros(len(y)), etas, np.array(prior_weights))


def test_many_rows_give_the_maximum_likelihood_weights_and_none_is_negative():
    generator = np.random.default_rng(0)
    true_eta, *noises = generator.normal(0, 0.5, (3, 20_000))
    y = generator.poisson(np.exp(true_eta + 2)).astype(float)
    etas = np.column_stack([2 * true_eta + noises[0], true_eta + noises[1], -true_eta])
    expected = sm.GLM(y, sm.add_constant(etas[:, :2]), sm.families.Poisson()).fit().params[1:]
    np.testing.assert_allclose(stack(y, etas, [1 / 3] * 3), [*expected, 0], atol=0.01)


def test_weights_move_from_the_prior_gradually_as_rows_are_added():
    generator = np.random.default_rng(0)
    etas = generator.normal(0, 0.3, (1500, 2))
    y = generator.poisson(np.exp(etas[:, 0])).astype(float)
    weights = np.array([stack(y[:count], etas[:count], [0.5, 0.5])[0] for count in range(10, 1500, 10)])
    assert weights[0] == pytest.approx(0.5, abs=0.05) and weights[-1] > 0.8
    assert np.abs(np.diff(weights)).max() < 0.05


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["linear", "trend", "ngrams"], {}),
        (["han"], {}),
        (["linear", "trees"], {"linear": 0.5, "trees": 0.5}),
        (["linear", "ngrams", "han"], {"linear": 1, "ngrams": 0.5, "han": 0.5}),
        (["linear", "ngrams", "trees", "han"], {"linear": 2 / 3, "ngrams": 1 / 3, "trees": 1 / 3, "han": 1 / 3}),
    ],
)
def test_the_prior_is_an_equal_mix_of_complete_models(names, expected):
    assert compute_prior_weights(names, has_covariates=True) == pytest.approx(expected)


def compute_candidate_weight(gains):
    splits = make_splits(np.arange(2000, dtype="uint64"), 2000, None, n_splits=5, test_fraction=0.1, seed=0)
    selection = BootstrapSelection(splits)
    selection.add_candidate(np.full(len(splits.selection_indices), 10.0))
    selection.add_candidate(10.0 - gains[: len(splits.selection_indices)])
    return selection.weights[1]


def test_a_candidates_weight_rises_gradually_with_its_gain_and_one_large_claim_cannot_decide():
    noise = np.tile([1.0, -1.0], 1000)
    weights = [compute_candidate_weight(noise + gain) for gain in np.linspace(-0.1, 0.1, 81)]
    assert (weights[0], weights[-1]) == (0, 1)
    assert np.diff(weights).min() >= 0 and np.diff(weights).max() < 0.08
    # The first row outweighs the others' total loss by a fifth.
    assert compute_candidate_weight(np.r_[2160, -np.ones(1999)]) < 0.5
