import numpy as np
import pytest
from scipy import stats
from sklearn import metrics

from textrisk_tf import InputError, evaluation

generator = np.random.default_rng(0)
MEAN = np.exp(generator.normal(8, 1, 2000))
LOSS = generator.gamma(0.7, MEAN / 0.7)
IS_LARGE = LOSS > 10_000


def index_by_measure(table):
    return table.fillna({"top": 0}).set_index(["measure", "top"])


def test_the_top_shares_match_counting_the_sorted_claims():
    table = index_by_measure(evaluation.triage(LOSS, MEAN, 10_000))
    curve = evaluation.gains(LOSS, MEAN, 10_000).set_index("top")
    for share in (0.01, 0.1):
        is_reviewed = np.sort(MEAN)[-round(share * len(MEAN))] <= MEAN
        expected = [metrics.precision_score(IS_LARGE, is_reviewed), metrics.recall_score(IS_LARGE, is_reviewed)]
        expected.append(LOSS[is_reviewed].sum() / LOSS.sum())
        np.testing.assert_allclose([table["value"][name, share] for name in ("precision", "recall", "cost")], expected)
        np.testing.assert_allclose(curve.loc[share], expected[1:])


def test_auc_takes_weights_ties_and_trials_as_scikit_learn_does():
    weights = np.random.default_rng(1).integers(1, 5, len(MEAN))
    tied_mean = MEAN.round(-3)
    assert evaluation.triage(LOSS, tied_mean, 10_000, weights=weights)["value"][0] == pytest.approx(
        metrics.roc_auc_score(IS_LARGE, tied_mean, sample_weight=weights)
    )
    successes = np.random.default_rng(2).binomial(weights, MEAN / (MEAN + 5000))
    table = evaluation.triage(successes / weights, tied_mean, weights=weights)
    assert "cost" not in set(table["measure"])
    assert table["value"][0] == pytest.approx(
        metrics.roc_auc_score(
            np.repeat([1, 0], len(successes)),
            np.tile(tied_mean, 2),
            sample_weight=np.r_[successes, weights - successes],
        )
    )


def test_equal_predictions_give_a_recall_equal_to_the_top_share():
    table = index_by_measure(evaluation.triage(LOSS, np.ones(len(LOSS)), 10_000, top=[0.2]))
    np.testing.assert_allclose(table["value"], [0.5, IS_LARGE.mean(), 0.2, 0.2])


def test_intervals_match_scipys_bootstrap_and_ignore_duplicates_within_a_group():
    def compute_recall(is_large, mean, axis):
        return (is_large & (mean >= np.quantile(mean, 0.9, axis, keepdims=True))).sum(axis) / is_large.sum(axis)

    expected = stats.bootstrap(
        (IS_LARGE, MEAN), compute_recall, paired=True, method="percentile", n_resamples=2000, rng=0
    )
    for copies in (1, 3):
        loss, mean, groups = (np.tile(values, copies) for values in (LOSS, MEAN, np.arange(len(LOSS))))
        row = index_by_measure(evaluation.triage(loss, mean, 10_000, groups=groups)).loc["recall", 0.1]
        np.testing.assert_allclose(row[["low", "high"]], expected.confidence_interval, atol=0.006)


def test_a_perfect_precision_gets_the_exact_binomial_interval():
    row = index_by_measure(evaluation.triage(IS_LARGE, LOSS)).loc["precision", 0.01]
    assert (row["low"], row["high"]) == pytest.approx(stats.binomtest(20, 20).proportion_ci())


def test_amounts_need_a_threshold_and_one_above_every_outcome_gives_nan():
    with pytest.raises(InputError, match="unless there is a threshold"):
        evaluation.triage(LOSS, MEAN)
    assert index_by_measure(evaluation.triage(LOSS, MEAN, 1e12))["value"][["auc", "recall"]].isna().all()
