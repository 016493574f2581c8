"""A refit of the trees, which keeps their splits and moves their leaves toward the new rows."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import accumulate, pairwise

import numpy as np

from textrisk_tf.components.trees.boosting import compute_learning_rate
from textrisk_tf.components.trees.features import TreeFeatures
from textrisk_tf.components.trees.forest import Forest, Trees
from textrisk_tf.components.trees.layer import BoostedTrees
from textrisk_tf.dataset.previous_fit import PreviousFit
from textrisk_tf.dataset.splits import Splits
from textrisk_tf.dataset.training_data import Dataset
from textrisk_tf.ensemble.hyperparameters import BOOSTING
from textrisk_tf.ensemble.trust_region import TrustRegion
from textrisk_tf.families import Family, Response


def refresh_trees(
    dataset: Dataset,
    previous: PreviousFit,
    get_response: Callable[[int], tuple[Family, Response]],
    glm_eta: np.ndarray | None,
) -> tuple[BoostedTrees, np.ndarray, list[list[int]]]:
    """Return the previous trees with new leaf values, each fold's η, and by target the number of trees of each fold.

    `get_response` gives a target's family and response, and `glm_eta` is the GLM's out-of-fold η if the trees read it.
    """
    if any(column.monotone for column in dataset.schema.numeric):
        # Leaves that move independently could reverse a monotone effect, so they keep their values.
        previous = replace(previous, changed_share=0.0)
    previous_layer = previous.model.component("trees")
    tree_counts = previous.model.card["tree_counts"]
    config = previous_layer.get_config()
    features = TreeFeatures(
        dataset.schema, config["terms"], config["contexts"], 0 if glm_eta is None else glm_eta.shape[1]
    )
    # A covariate's block of features has grown by its new levels.
    previous_blocks = previous_layer.features.blocks.items()
    feature_ids = np.concatenate(
        [features.blocks[key].start + np.arange(block.stop - block.start) for key, block in previous_blocks]
    ).astype("int32")

    fold_etas = np.zeros((len(dataset.splits.folds), *dataset.outcomes.y.shape))
    entries = []
    start = 0
    for batch in dataset.features.iter_batches() if any(tree_counts) else ():
        stop = start + int(batch.row_count)
        entries.append(
            (features.compute_entries(batch, None if glm_eta is None else glm_eta[start:stop]), batch.row_count)
        )
        start = stop
    for index in (index for index, counts in enumerate(tree_counts) if counts):
        trees = Trees.unpack(config["trees"][index])
        trees = trees._replace(feature=feature_ids[trees.feature])
        forest = Forest([trees], np.zeros(features.feature_count, bool))
        leaves = np.hstack([forest.find_leaves(*batch).numpy().astype("uint8") for batch in entries])
        trees, fold_etas[:, :, index] = _refresh_leaves(
            trees,
            tree_counts[index],
            partial(forest.get_leaf_nodes, leaves),
            *get_response(index),
            dataset.splits,
            previous,
        )
        config["trees"][index] = trees.pack()
    layer = BoostedTrees(dataset.schema, **config | {"usual": feature_ids[config["usual"]].tolist()})
    return layer, fold_etas, tree_counts


def _refresh_leaves(
    trees: Trees,
    tree_counts: list[int],
    get_leaf_nodes: Callable[[int], np.ndarray],
    family: Family,
    response: Response,
    splits: Splits,
    previous: PreviousFit,
) -> tuple[Trees, np.ndarray]:
    """Return the trees with new leaf values, and each fold's η, `[folds, rows]`.

    Each tree in turn takes a boosting step on its fold's new rows, in which the earlier rows add to a leaf's Hessian
    but not to its gradient. So a leaf moves by the credibility of its new rows, and no row is learned twice.

    Args:
        trees: The previous trees of one target, fold by fold, whose sum is the mean of the folds' forests.
        tree_counts: The number of trees of each fold.
        get_leaf_nodes: Maps a tree's index to the node of each row's leaf.
        family: The target's family.
        response: The target's response for all rows.
        splits: The folds.
        previous: The previous fit.
    """
    fold_count = len(splits.folds)
    node_count = trees.value.shape[1]
    values = trees.value.astype(float) * fold_count
    rate = previous.changed_share * compute_learning_rate(len(response.y))
    fold_etas = np.zeros((fold_count, len(response.y)))
    initial_etas = []
    tree_ranges = [range(*bounds) for bounds in pairwise(accumulate(tree_counts, initial=0))]
    for (row_indices, _), tree_indices, eta in zip(splits.folds, tree_ranges, fold_etas, strict=True):
        for tree_index in tree_indices:
            eta += values[tree_index, get_leaf_nodes(tree_index)]
        initial_etas.append(eta.copy())
        train_response = response.take(row_indices)
        intercept = family.compute_optimal_shift(train_response, eta[row_indices])
        null_eta = family.compute_optimal_shift(train_response)
        _, information = family.compute_score_and_information(train_response, null_eta)
        penalty = BOOSTING.l2_regularization * information.sum() / np.count_nonzero(train_response.weight)
        for tree_index in tree_indices:
            nodes = get_leaf_nodes(tree_index)
            gradient, hessian = family.compute_gradient_and_hessian(train_response, eta[row_indices] + intercept)
            leaf_gradients = np.bincount(nodes[row_indices], gradient * previous.is_new[row_indices], node_count)
            changes = -rate * leaf_gradients / (np.bincount(nodes[row_indices], hessian, node_count) + penalty)
            values[tree_index] += changes
            eta += changes[nodes]

    initial_eta = np.mean(initial_etas, axis=0)
    region = TrustRegion(previous, family, response, initial_eta + family.compute_optimal_shift(response, initial_eta))
    step = 1 / max(region.compute_relative_size(fold_etas.mean(axis=0) - initial_eta), 1.0)
    values = trees.value + step * (values / fold_count - trees.value)
    return trees._replace(value=values.astype("float32")), initial_etas + step * (fold_etas - initial_etas)
