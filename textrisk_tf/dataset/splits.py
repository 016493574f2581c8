"""Cross-validation folds, and the test rows that select nothing.

A unit is a set of rows that must stay on one side of every split. Its fold follows from a hash of its key and the
seed, so it depends neither on the order of the rows nor on the other units.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from textrisk_tf.errors import format_count
from textrisk_tf.randomness import hash_to_uniform

# With fewer units, hashing would leave some folds nearly empty, so the units are spread evenly in the hashes' order.
_MIN_UNITS_FOR_HASHING = 100


class Fold(NamedTuple):
    """The row indices of one train and validation split."""

    train_indices: np.ndarray
    validation_indices: np.ndarray


@dataclass(frozen=True, eq=False)
class Splits:
    """The folds of a dataset. Every component is fitted once on each fold's training rows.

    Attributes:
        folds: The folds. No row is validated by two of them.
        fit_indices: The indices of the rows passed to `fit`, without those of `validation_data`.
        test_indices: The rows whose outcomes select no setting, and on which results are reported. The final model
            predicts any that no fold validates.
        unit_keys: The uint64 key of each row's unit, `[rows]`.
        method: A description of how the test rows were selected.
    """

    folds: tuple[Fold, ...]
    fit_indices: np.ndarray
    test_indices: np.ndarray
    unit_keys: np.ndarray
    method: str

    @property
    def training_sets(self) -> list[np.ndarray]:
        """Each fold's training rows, and lastly all the fitted rows."""
        return [*(fold.train_indices for fold in self.folds), self.fit_indices]

    @cached_property
    def fold_ids(self) -> np.ndarray:
        """For each row, the index of the fold that validates on it, or -1."""
        fold_ids = np.full(len(self.unit_keys), -1)
        for fold_index, fold in enumerate(self.folds):
            fold_ids[fold.validation_indices] = fold_index
        return fold_ids

    @cached_property
    def train_mask(self) -> np.ndarray:
        """Whether each fold trains on each row, `[rows, folds]`."""
        mask = np.zeros((len(self.unit_keys), len(self.folds)), bool)
        for fold_index, fold in enumerate(self.folds):
            mask[fold.train_indices, fold_index] = True
        return mask

    @cached_property
    def out_of_fold_indices(self) -> np.ndarray:
        """The rows that have a prediction from a fit that did not see them."""
        return np.union1d(np.flatnonzero(self.fold_ids >= 0), self.test_indices)

    @cached_property
    def non_test_indices(self) -> np.ndarray:
        """The fitted rows that are not test rows."""
        return np.setdiff1d(self.fit_indices, self.test_indices)

    @cached_property
    def selection_folds(self) -> tuple[Fold, ...]:
        """The folds without the test rows among their validation rows."""
        return tuple(Fold(train, np.setdiff1d(validation, self.test_indices)) for train, validation in self.folds)

    @cached_property
    def selection_indices(self) -> np.ndarray:
        """The rows whose out-of-fold deviance selects the settings, fold by fold."""
        return np.concatenate([self.fit_indices[:0], *(fold.validation_indices for fold in self.selection_folds)])

    def exclude_from_validation(self, is_excluded: np.ndarray) -> Self:
        """Return splits in which the rows of the mask `is_excluded` are neither validated nor tested."""
        folds = tuple(Fold(train, validation[~is_excluded[validation]]) for train, validation in self.folds)
        return replace(self, folds=folds, test_indices=self.test_indices[~is_excluded[self.test_indices]])

    def __str__(self) -> str:
        if len(self.folds) > 1:
            return (
                f"{format_count(len(self.fit_indices), 'row')} in {len(self.folds)} folds, and results on "
                f"{len(self.test_indices):,} held out ({self.method})"
            )
        train_indices = self.folds[0].train_indices if self.folds else self.fit_indices
        description = f"{format_count(len(train_indices), 'row')} to train on"
        if len(self.selection_indices):
            description += f", {len(self.selection_indices):,} to select the settings"
        description += f" and {len(self.test_indices):,} held out ({self.method})"
        if unused_count := len(np.setdiff1d(self.fit_indices, np.r_[train_indices, self.out_of_fold_indices])):
            description += f"; {format_count(unused_count, 'row')} on neither side, to keep the two apart"
        return description


def make_splits(
    unit_keys: np.ndarray, fit_row_count: int, times: np.ndarray | None, n_splits: int, test_fraction: float, seed: int
) -> Splits:
    """Split the rows. Those after the first `fit_row_count` are validation data, which no fold trains on.

    Args:
        unit_keys: The uint64 key of each row's unit.
        fit_row_count: The number of rows passed to `fit`.
        times: Each row's time, if the latest rows are to be the test rows. They get a fold that trains on earlier ones.
        n_splits: The number of folds. With 1 there is a single holdout, of which half is for selecting the settings.
            With 0 nothing is selected, and all of the holdout is test rows.
        test_fraction: The share of test rows, unless there are validation data.
        seed: The seed of the hashes.
    """
    fit_indices = np.arange(fit_row_count)
    holdout_fraction = min(2 * test_fraction, (1 + test_fraction) / 2) if n_splits == 1 else test_fraction
    if fit_row_count < len(unit_keys):
        is_unseen = ~np.isin(unit_keys[fit_row_count:], unit_keys[:fit_row_count])
        holdout = Fold(fit_indices, fit_row_count + np.flatnonzero(is_unseen))
        overlap_count = np.count_nonzero(~is_unseen)
        method = f"given, less {overlap_count:,} with a training group or text" if overlap_count else "given"
    elif times is not None:
        holdout = _split_latest_rows(unit_keys, times, holdout_fraction, seed)
        method = "the latest"
    else:
        is_held_out = _sample_units(unit_keys, holdout_fraction * fit_row_count, seed)
        holdout = Fold(fit_indices[~is_held_out], fit_indices[is_held_out])
        method = "at random"

    test_indices = holdout.validation_indices
    if n_splits > 1:
        folds = _split_group_kfold(unit_keys[fit_indices], n_splits, seed)
        if times is not None and folds:
            folds = (*(Fold(train, np.setdiff1d(validation, test_indices)) for train, validation in folds), holdout)
    else:
        folds = (holdout,) if len(test_indices) else ()
        if n_splits == 1:
            test_indices = test_indices[_locate_units(unit_keys[test_indices], "test", seed) >= 0.5]
    return Splits(folds, fit_indices, test_indices, unit_keys, method)


def _locate_units(unit_keys: np.ndarray, stream_name: str, seed: int) -> np.ndarray:
    """Return a number in [0, 1) for each row, which the rows of a unit share."""
    positions = hash_to_uniform(unit_keys, stream_name, seed)
    unique_positions, ranks = np.unique(positions, return_inverse=True)
    return positions if len(unique_positions) >= _MIN_UNITS_FOR_HASHING else ranks / max(len(unique_positions), 1)


def _split_group_kfold(unit_keys: np.ndarray, n_splits: int, seed: int) -> tuple[Fold, ...]:
    """Return up to `n_splits` folds that each validate on some of the units, or none if there is only one unit."""
    fold_ids = (_locate_units(unit_keys, "folds", seed) * n_splits).astype(int)
    masks = [fold_ids == fold_id for fold_id in np.unique(fold_ids)]
    return tuple(Fold(np.flatnonzero(~mask), np.flatnonzero(mask)) for mask in masks if not mask.all())


def _sample_units(unit_keys: np.ndarray, row_count: float, seed: int) -> np.ndarray:
    """Return a mask of random units with about `row_count` rows. It has no oversized unit, and never has them all."""
    _, unit_ids, unit_sizes = np.unique(unit_keys, return_inverse=True, return_counts=True)
    is_sampled = np.zeros(len(unit_keys), bool)
    if row_count <= 0 or len(unit_sizes) < 2:
        return is_sampled
    is_eligible = (unit_sizes <= np.maximum(row_count, unit_sizes.min()))[unit_ids]
    is_sampled[is_eligible] = _locate_units(unit_keys[is_eligible], "holdout", seed) < row_count / is_eligible.sum()
    return is_sampled & (unit_ids != unit_sizes.argmax()) if is_sampled.all() else is_sampled


def _split_latest_rows(unit_keys: np.ndarray, times: np.ndarray, validation_fraction: float, seed: int) -> Fold:
    """Return a fold whose validation rows are later than all its training rows, with no unit on both sides."""
    unique_times, counts = np.unique(times, return_counts=True)
    later_counts = len(times) - np.cumsum(counts)
    cutoff = np.inf
    if len(unique_times) > 1:
        cutoff = unique_times[np.argmin(np.abs(later_counts[:-1] - validation_fraction * len(times)))]
    late_mask = times > cutoff
    spanning_mask = np.isin(unit_keys, unit_keys[late_mask]) & np.isin(unit_keys, unit_keys[~late_mask])

    # A unit that spans the cutoff keeps its early rows for training, unless too few validation rows would remain.
    min_validation_count = min(int(late_mask.sum()) // 2, round(validation_fraction * len(unit_keys)))
    shortfall = min_validation_count - int((late_mask & ~spanning_mask).sum())
    spanning_keys = unit_keys[late_mask & spanning_mask]
    moved_mask = np.isin(unit_keys, spanning_keys[_sample_units(spanning_keys, shortfall, seed)])
    train_mask = ~late_mask & ~moved_mask
    validation_mask = late_mask & (moved_mask | ~spanning_mask)
    return Fold(np.flatnonzero(train_mask), np.flatnonzero(validation_mask))
