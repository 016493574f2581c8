"""The folds: what stays together, and what they do not depend on."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from textrisk_tf import GLMRegressor, InputError
from textrisk_tf.data import simulate_claims
from textrisk_tf.dataset.loading import load_dataset
from textrisk_tf.dataset.splits import make_splits
from textrisk_tf.dataset.units import compute_unit_keys


@given(
    st.lists(st.tuples(st.integers(-1, 30), st.integers(-1, 200), st.integers(0, 9)), min_size=2, max_size=80),
    st.sampled_from([0, 1, 5]),
)
def test_groups_and_duplicates_stay_on_one_side_of_every_fold(records, n_splits):
    groups, duplicate_ids, times = np.array(records).T
    row_count = len(records)
    links = [
        (labels, pd.util.hash_array(labels + 1000 * index)) for index, labels in enumerate((groups, duplicate_ids))
    ]
    unit_keys = compute_unit_keys(np.arange(row_count, dtype="uint64"), links)
    for fit_row_count, split_times in ((row_count, None), (row_count // 2, None), (row_count, times)):
        splits = make_splits(unit_keys, fit_row_count, split_times, n_splits, 0.3, seed=0)
        validation_indices = [index for fold in splits.folds for index in fold.validation_indices]
        assert len(validation_indices) == len(set(validation_indices))
        assert not set(splits.test_indices) & set(splits.selection_indices)
        for fold in splits.folds:
            assert len(fold.train_indices) and set(fold.train_indices) <= set(splits.fit_indices)
            for labels in (groups, duplicate_ids):
                assert set(labels[fold.train_indices]) & set(labels[fold.validation_indices]) <= {-1}
    for row_index in splits.test_indices:
        assert times[splits.training_sets[splits.fold_ids[row_index]]].max() < times[row_index]


def get_assignments(frame, **settings):
    """Return each row's fold, and whether it is a test row, in the order of the frame's index."""
    estimator = GLMRegressor(**settings)
    dataset = load_dataset(estimator, estimator.presets[None], frame, "claims", n_splits=5)
    is_test = np.isin(np.arange(len(frame)), dataset.splits.test_indices)
    return pd.DataFrame(
        {"fold": dataset.splits.fold_ids, "is_test": is_test}, frame.index[dataset.row_indices]
    ).sort_index()


@pytest.mark.parametrize(
    "settings", [{"text": "note"}, {"covariates": ["region"], "group": "policy"}, {"covariates": ["speed", "years"]}]
)
def test_a_rows_fold_depends_on_the_seed_but_not_on_the_order_or_on_appended_rows(settings):
    frame = simulate_claims(1200).assign(policy=np.arange(1200) // 3, years=np.linspace(1, 2, 1200))
    expected = get_assignments(frame[:1000], **settings)
    pd.testing.assert_frame_equal(get_assignments(frame.sample(frac=1, random_state=0), **settings)[:1000], expected)
    assert expected["fold"].value_counts(normalize=True).between(0.13, 0.27).all()
    assert (get_assignments(frame[:1000], **settings, seed=1)["fold"] == expected["fold"]).mean() < 0.35


def test_identical_rows_are_spread_over_the_folds():
    frame = pd.DataFrame({"region": ["north", "south"] * 500, "claims": [0, 0, 0, 1] * 250})
    frequencies = frame["claims"].groupby(get_assignments(frame, covariates=["region"])["fold"]).mean()
    np.testing.assert_allclose(frequencies, [0.25] * 5, atol=0.08)


def test_a_panel_is_split_by_time_and_group():
    unit_keys = np.repeat(np.arange(100, dtype="uint64"), 5)
    splits = make_splits(unit_keys, 500, np.tile(np.arange(5), 100), n_splits=0, test_fraction=0.2, seed=0)
    train_indices, test_indices = splits.folds[0]
    assert 40 <= len(test_indices) <= 60 and len(train_indices) == 4 * (100 - len(test_indices))


@pytest.mark.parametrize("n_splits", [0, 2.5, 16])
def test_an_invalid_number_of_folds_is_rejected(claims, n_splits):
    with pytest.raises(InputError, match="n_splits must be a whole number from 1 to 15"):
        GLMRegressor(text="note", n_splits=n_splits).fit(claims, "claims")
