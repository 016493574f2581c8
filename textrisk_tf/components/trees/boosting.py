"""Gradient boosting under any family, with XGBoost. Only fitting imports that library; `Forest` does the scoring."""

import json
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import joblib
import numpy as np
from scipy import sparse

from textrisk_tf.batching import map_in_threads
from textrisk_tf.components.trees.forest import MAX_LEAVES, Trees
from textrisk_tf.dataset.splits import Fold, Splits
from textrisk_tf.ensemble.component_fit import Etas
from textrisk_tf.ensemble.hyperparameters import BOOSTING
from textrisk_tf.ensemble.selection import BootstrapSelection
from textrisk_tf.ensemble.stacking import fit_stacker
from textrisk_tf.errors import TextRiskError
from textrisk_tf.families import Family, Response

_MAX_NODES = 2 * MAX_LEAVES - 1
# For each field of `Trees`: its key in XGBoost's JSON, its dtype and its padding value.
_XGBOOST_FIELDS = (
    ("left_children", "int8", -1),
    ("right_children", "int8", -1),
    ("split_indices", "int32", 0),
    ("split_conditions", "float32", 0),
    ("default_left", "bool", 0),
    ("split_conditions", "float32", 0),
    ("sum_hessian", "float32", 0),
)


class FoldForests(NamedTuple):
    """Each fold's trees, and their sums for all rows, `[folds, rows]`."""

    trees: list[Trees]
    etas: np.ndarray

    def scale(self, factor: float) -> "FoldForests":
        """Return the forests with their values multiplied by `factor`."""
        trees = [forest._replace(value=np.float32(factor) * forest.value) for forest in self.trees]
        return FoldForests(trees, factor * self.etas)

    def add(self, other: "FoldForests") -> "FoldForests":
        """Return each fold's sum of the two forests."""
        return FoldForests(
            list(map(Trees.concatenate, zip(self.trees, other.trees, strict=True))), self.etas + other.etas
        )


def compute_learning_rate(row_count: int) -> float:
    """Return the shrinkage of each tree. It is higher for many rows, which limits the number of rounds."""
    return BOOSTING.learning_rate * float(np.clip(np.sqrt(row_count / BOOSTING.base_row_count), 1, 3))


@dataclass
class BoostingTask:
    """The data and settings for boosting one target.

    Attributes:
        design: The features, `[rows, features]`. Absent entries are missing values.
        is_optional: For each feature, whether feature selection may drop it.
        monotone_signs: For each feature, 1 or -1 for a monotone constraint, or 0.
        family: The target's family.
        response: The target's response for all rows.
        splits: The folds.
        seed: The seed of the feature sampling.
    """

    design: sparse.csr_array
    is_optional: np.ndarray
    monotone_signs: np.ndarray
    family: Family
    response: Response
    splits: Splits
    seed: int

    def with_glm(self, response: Response, glm_eta: np.ndarray) -> "BoostingTask":
        """Return the task of correcting a GLM, whose η is in the offset of `response` and is a last feature."""
        return replace(
            self,
            design=sparse.hstack([self.design, sparse.csr_array(glm_eta.astype("float32")[:, None])], format="csr"),
            is_optional=np.r_[self.is_optional, False],
            # The feature includes the covariates' effects, so it must be increasing if any of them is monotone.
            monotone_signs=np.r_[self.monotone_signs, int(self.monotone_signs.any())],
            response=response,
        )

    def fit(self) -> FoldForests:
        """Return each fold's forest. For amounts it is a stack of one on the amounts and one on their square roots.

        A few large claims decide the splits of the first, and the second underprices a group with a heavier tail.
        """
        response = self.response
        forests = self._boost()
        if not self.family.is_amount or response.bounds:
            return forests
        # Transform each outcome's ratio to its offset, so that the offset keeps its whole effect.
        root_response = response._replace(y=np.sqrt(response.y * np.exp(response.offset)))
        candidates = [forests, replace(self, response=root_response)._boost()]
        row_indices = self.splits.selection_indices
        etas = [Etas(fit.etas.mean(axis=0), fit.etas).get_out_of_fold_eta(self.splits) for fit in candidates]
        weights = fit_stacker(
            self.family,
            response.take(row_indices),
            np.zeros(len(row_indices)),
            np.stack(etas, -1)[row_indices],
            np.array(BOOSTING.amount_weights),
            BOOSTING.amount_prior_scale,
        )
        return candidates[0].scale(weights[0]).add(candidates[1].scale(weights[1]))

    def _boost(self) -> FoldForests:
        """Grow the folds' forests in lockstep, and average them over the round counts that cross-validate best."""
        boosters = [_FoldBooster(self, fold, index) for index, fold in enumerate(self.splits.selection_folds)]
        selection = BootstrapSelection(self.splits)
        selection.add_candidate(np.concatenate([booster.compute_validation_deviances() for booster in boosters]))
        for _ in range(BOOSTING.max_rounds // BOOSTING.interval):
            selection.add_candidate(np.concatenate(list(map_in_threads(_FoldBooster.train_interval, boosters))))
            if np.argmin(selection.deviances[::-1]) * BOOSTING.interval >= BOOSTING.patience:
                break
        # A tree's weight is that of all the candidates that include it.
        interval_weights = np.trim_zeros(np.cumsum(selection.weights[:0:-1])[::-1], "b")
        trees = [booster.export_trees(interval_weights) for booster in boosters]
        return FoldForests(trees, np.array([booster.predict(interval_weights) for booster in boosters]))


def _import_xgboost() -> Any:
    try:
        import xgboost
    except ValueError as error:
        raise TextRiskError(
            "XGBoost, which the 'trees' component needs, failed to load the OpenMP library. On macOS, run "
            "`brew install libomp`; or remove 'trees' from `components`."
        ) from error
    return xgboost


class _FoldBooster:
    """The XGBoost booster of one fold."""

    def __init__(self, task: BoostingTask, fold: Fold, fold_index: int) -> None:
        xgboost = _import_xgboost()
        self.task = task
        self.train_response = task.response.take(fold.train_indices)
        self.validation_response = task.response.take(fold.validation_indices)
        self.intercept = task.family.compute_optimal_shift(self.train_response)
        score, information = task.family.compute_score_and_information(self.train_response, self.intercept)
        self.mean_information = information.sum() / np.count_nonzero(self.train_response.weight)

        train_design = task.design[fold.train_indices]
        self.feature_ids = _select_top_features(train_design, task.is_optional, score, BOOSTING.max_text_features)
        self.minima, self.maxima = _get_stored_value_ranges(train_design[:, self.feature_ids])
        # Two folds train at once. OpenMP's threads spin while they wait, so oversubscribing the cores is very slow.
        thread_count = max(joblib.cpu_count() // 2, 1)
        self.train_matrix, self.validation_matrix = (
            xgboost.DMatrix(self._select_features(design), nthread=thread_count)
            for design in (train_design, task.design[fold.validation_indices])
        )
        parameters: dict[str, Any] = {
            "tree_method": "hist",
            "grow_policy": "lossguide",
            "max_leaves": MAX_LEAVES,
            "max_depth": 0,
            "max_bin": 64,
            "eta": compute_learning_rate(len(task.response.y)),
            "min_child_weight": BOOSTING.min_child_weight,
            "lambda": BOOSTING.l2_regularization,
            "colsample_bynode": BOOSTING.feature_fraction,
            "base_score": 0.0,
            "nthread": thread_count,
            "seed": task.seed * 100 + fold_index,
            "seed_per_iteration": True,
        }
        if task.monotone_signs.any():
            parameters["monotone_constraints"] = f"({','.join(map(str, task.monotone_signs[self.feature_ids]))})"
        self.booster = xgboost.Booster(parameters, [self.train_matrix, self.validation_matrix])
        self.round_count = 0

    def _select_features(self, design: sparse.csr_array) -> sparse.csr_matrix:
        """Return this fold's columns, clipped to their training ranges so that XGBoost agrees with `export_trees`."""
        selected = sparse.csr_matrix(design[:, self.feature_ids])
        selected.data = np.clip(selected.data, self.minima[selected.indices], self.maxima[selected.indices])
        return selected

    def _compute_eta(self, matrix: Any) -> np.ndarray:
        if not (self.round_count and matrix.num_row()):
            return np.full(matrix.num_row(), self.intercept)
        return self.intercept + self.booster.predict(matrix, output_margin=True, validate_features=False).astype(float)

    def train_interval(self) -> np.ndarray:
        """Add an interval's trees, and return the validation rows' deviances."""
        for _ in range(BOOSTING.interval):
            eta = self._compute_eta(self.train_matrix)
            gradient, hessian = self.task.family.compute_gradient_and_hessian(self.train_response, eta)
            self.booster.boost(
                self.train_matrix,
                self.round_count,
                grad=gradient / self.mean_information,
                hess=hessian / self.mean_information,
            )
            self.round_count += 1
        return self.compute_validation_deviances()

    def compute_validation_deviances(self) -> np.ndarray:
        """Return the deviance of each of the fold's validation rows."""
        return self.task.family.compute_deviances(self.validation_response, self._compute_eta(self.validation_matrix))

    def predict(self, interval_weights: np.ndarray) -> np.ndarray:
        """Return the weighted sum of the first intervals' trees for all rows, without the intercept."""
        design = self._select_features(self.task.design)
        eta = np.zeros(design.shape[0])
        weights, starts, counts = np.unique(interval_weights, return_index=True, return_counts=True)
        for weight, start, count in zip(weights, starts, counts, strict=True):
            rounds = int(start * BOOSTING.interval), int((start + count) * BOOSTING.interval)
            eta += weight * self.booster.inplace_predict(
                design, iteration_range=rounds, predict_type="margin", validate_features=False
            )
        return eta

    def export_trees(self, interval_weights: np.ndarray) -> Trees:
        """Return the first intervals' trees, weighted, with the feature ids of the task's design."""
        tree_weights = np.repeat(interval_weights, BOOSTING.interval).astype("float32")
        round_count = len(tree_weights)
        model = json.loads(self.booster.save_raw("json"))["learner"]["gradient_booster"]["model"]
        arrays = []
        for key, dtype, padding in _XGBOOST_FIELDS:
            array = np.full((round_count, _MAX_NODES), padding, dtype)
            for tree_index, tree in enumerate(model["trees"][:round_count]):
                array[tree_index, : len(tree[key])] = tree[key]
            arrays.append(array)
        trees = Trees(*arrays)
        # XGBoost writes a present-or-missing split as a finite threshold just outside the training range, which would
        # send more extreme values along with the missing ones.
        trees.threshold[trees.threshold > self.maxima[trees.feature]] = np.inf
        trees.threshold[trees.threshold <= self.minima[trees.feature]] = -np.inf
        return trees._replace(
            feature=self.feature_ids[trees.feature].astype("int32"), value=tree_weights[:, None] * trees.value
        )


def _get_stored_value_ranges(design: sparse.csr_array) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's minimum and maximum over its stored entries."""
    minima = np.full(design.shape[1], np.inf, "float32")
    maxima = -minima
    np.minimum.at(minima, design.indices, design.data)
    np.maximum.at(maxima, design.indices, design.data)
    return np.where(minima <= maxima, minima, 0), np.where(minima <= maxima, maxima, 0)


def _select_top_features(
    design: sparse.csr_array, is_optional: np.ndarray, score: np.ndarray, count: int
) -> np.ndarray:
    """Return the ids of the required features, and of the `count` optional ones that best explain `score`.

    Each feature is ranked by the better of two univariate regressions: on its presence, and on its log magnitude.
    """
    score = np.clip(score, -3 * score.std(), 3 * score.std())
    score = score - score.mean()
    entry_scores = np.repeat(score, np.diff(design.indptr))
    gains = np.zeros(design.shape[1])
    for values in (np.ones(design.nnz), np.log1p(np.abs(design.data))):
        totals, products, squares = (
            np.bincount(design.indices, weights, design.shape[1])
            for weights in (values, values * entry_scores, values**2)
        )
        gains = np.maximum(gains, products**2 / (squares - totals**2 / len(score) + 5))
    ranking = np.argsort(-np.where(is_optional, gains, np.inf), kind="stable")
    return np.sort(ranking[: count + (~is_optional).sum()])
