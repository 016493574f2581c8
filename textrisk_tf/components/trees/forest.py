"""Evaluation of boosted trees in the TensorFlow graph, with 32 rows packed into each integer.

Each distinct condition is tested once, and its results are packed into bits. Bitwise operations then route all rows
through all trees, level by level. Only the lookup of the leaf values is done row by row.
"""

import base64
import io
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from scipy import sparse

from textrisk_tf.ops import bits
from textrisk_tf.ops.ragged import get_row_ids, get_value_indices

MAX_LEAVES = 15
# A leaf id has four bits, so one byte holds the leaf ids of a pair of trees.
_LEAF_ID_BITS = 4
_LEAF_ID_COUNT = 16


class Trees(NamedTuple):
    """Arrays `[trees, nodes]`, with the root first and children after their parents.

    A row goes `left` if its value is below the `threshold`. A leaf has -1 as its children, and `cover` is the weight of
    the training rows that reached a node, which is 0 for padding. The field names are stored in model files.
    """

    left: np.ndarray
    right: np.ndarray
    feature: np.ndarray
    threshold: np.ndarray
    missing_goes_left: np.ndarray
    value: np.ndarray
    cover: np.ndarray

    @classmethod
    def concatenate(cls, forests: Sequence["Trees"]) -> "Trees":
        """Return all the trees of `forests`, in order."""
        return cls(*map(np.vstack, zip(*forests, strict=True)))

    def pack(self) -> str:
        """Serialize the arrays as a base64-encoded npz file."""
        buffer = io.BytesIO()
        np.savez_compressed(buffer, **self._asdict())
        return base64.b64encode(buffer.getvalue()).decode()

    @classmethod
    def unpack(cls, packed: str) -> "Trees":
        """Deserialize the result of `pack`."""
        return cls(**np.load(io.BytesIO(base64.b64decode(packed)), allow_pickle=False))


class Entries(NamedTuple):
    """A sparse matrix `[rows, features]` in coordinate format, in any order. A feature without an entry is missing."""

    row_ids: tf.Tensor
    feature_ids: tf.Tensor
    values: tf.Tensor


class Forest:
    """Computes each target's sum of trees.

    Args:
        target_trees: Each target's trees, or None for a sum of 0.
        is_dense: For each feature, whether most rows have it. The baseline of `compute_feature_effects` averages over
            the dense features, and treats the others as missing.
    """

    def __init__(self, target_trees: Sequence[Trees | None], is_dense: np.ndarray) -> None:
        padded_trees = {index: _pad_to_even_count(trees) for index, trees in enumerate(target_trees) if trees}
        self.trees = Trees.concatenate(list(padded_trees.values()))
        self.target_ids = np.repeat(list(padded_trees), [len(trees.left) for trees in padded_trees.values()])
        self.tree_count = len(self.trees.left)
        self.feature_count = len(is_dense)
        self.target_count = len(target_trees)
        self.is_split = self.trees.left >= 0
        self.used_feature_ids = np.unique(self.trees.feature[self.is_split])

        is_leaf = ~self.is_split & (self.trees.cover > 0)
        self.leaf_ids, self.depths, parents = self._traverse_top_down()
        leaf_masks, expected_values = self._traverse_bottom_up(is_leaf, is_dense)
        self.base_values = np.bincount(self.target_ids, expected_values[:, 0], self.target_count)
        leaf_values = np.zeros((self.tree_count, _LEAF_ID_COUNT))
        leaf_values[np.nonzero(is_leaf)[0], self.leaf_ids[is_leaf]] = self.trees.value[is_leaf]

        arrays, condition_ids = self._build_condition_tables()
        arrays["pair_values"] = (leaf_values[::2, None, :] + leaf_values[1::2, :, None]).ravel()
        arrays |= self._build_leaf_id_tables() | self._build_path_effect_tables(leaf_masks, expected_values)
        with tf.init_scope():
            self.tables = {name: tf.constant(array) for name, array in arrays.items()}
            self.levels = tuple(tuple(map(tf.constant, level)) for level in self._iter_levels(parents, condition_ids))

    def _traverse_top_down(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each node's leaf id, depth and parent. A left child inherits its parent's leaf id."""
        trees = self.trees
        new_leaf_ids = np.cumsum(self.is_split, axis=1)
        leaf_ids, depths, parents = np.zeros((3, *trees.left.shape), int)
        for node in range(trees.left.shape[1]):
            tree_ids = np.flatnonzero(self.is_split[:, node])
            for children, child_leaf_ids in ((trees.left, leaf_ids), (trees.right, new_leaf_ids)):
                child = tree_ids, children[tree_ids, node]
                leaf_ids[child] = child_leaf_ids[tree_ids, node]
                depths[child] = depths[tree_ids, node] + 1
                parents[child] = node
        return leaf_ids, depths, parents

    def _traverse_bottom_up(self, is_leaf: np.ndarray, is_dense: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each node's bit mask of descendant leaf ids, and its expected value under the baseline."""
        trees = self.trees
        tree_ids = np.arange(self.tree_count)
        leaf_masks = np.where(is_leaf, 1 << self.leaf_ids, 0)
        expected_values = trees.value.astype(float)
        for node in reversed(range(trees.left.shape[1])):
            left = tree_ids, trees.left[:, node]
            right = tree_ids, trees.right[:, node]
            is_split = self.is_split[:, node]
            cover_fraction = trees.cover[left] / np.maximum(trees.cover[left] + trees.cover[right], 1e-30)
            left_weight = np.where(is_dense[trees.feature[:, node]], cover_fraction, trees.missing_goes_left[:, node])
            node_values = left_weight * expected_values[left] + (1 - left_weight) * expected_values[right]
            leaf_masks[is_split, node] = (leaf_masks[left] | leaf_masks[right])[is_split]
            expected_values[is_split, node] = node_values[is_split]
        return leaf_masks, expected_values

    def _build_condition_tables(self) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """Return the tables of the distinct conditions, and each split's condition id.

        NaN fails every comparison, so a split tests `>=` if missing values go left, and `<` otherwise.
        """
        trees = self.trees
        is_split = self.is_split
        compact_ids = np.full(self.feature_count, -1)
        compact_ids[self.used_feature_ids] = np.arange(len(self.used_feature_ids))
        split_conditions = np.column_stack(
            [~trees.missing_goes_left[is_split], compact_ids[trees.feature[is_split]], trees.threshold[is_split]]
        )
        conditions, inverse_indices = np.unique(split_conditions, axis=0, return_inverse=True)
        condition_ids = np.zeros(is_split.shape, "int32")
        condition_ids[is_split] = inverse_indices.ravel()
        is_less = conditions[:, 0] == 1
        tables = {
            "compact_ids": compact_ids,
            "greater_equal_features": conditions[~is_less, 1].astype("int32"),
            "greater_equal_thresholds": conditions[~is_less, 2:].astype("float32"),
            "less_features": conditions[is_less, 1].astype("int32"),
            "less_thresholds": conditions[is_less, 2:].astype("float32"),
        }
        return tables, condition_ids

    def _iter_levels(self, parents: np.ndarray, condition_ids: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield for each depth its splits' condition ids, and their indices among the previous level's children.

        A level's children are ordered as all left children, followed by all right children.
        """
        level_indices = np.zeros(parents.shape, "int32")
        parent_count = 0
        for depth in range(self.depths[self.is_split].max() + 1):
            tree_ids, nodes = np.nonzero(self.is_split & (self.depths == depth))
            parent = tree_ids, parents[tree_ids, nodes]
            is_right_child = self.trees.right[parent] == nodes
            yield condition_ids[tree_ids, nodes], level_indices[parent] + np.int32(parent_count) * is_right_child
            level_indices[tree_ids, nodes] = np.arange(len(tree_ids))
            parent_count = len(tree_ids)

    def _build_leaf_id_tables(self) -> dict[str, np.ndarray]:
        """Return a sparse matrix `[bit planes, splits in level order]` of how going right changes a leaf id's bits."""
        tree_ids, nodes = np.nonzero(self.is_split)
        level_order = np.argsort(self.depths[tree_ids, nodes], kind="stable")
        tree_ids = tree_ids[level_order]
        nodes = nodes[level_order]
        bit_positions = np.arange(_LEAF_ID_BITS)
        parent_bits = self.leaf_ids[tree_ids, nodes][:, None] >> bit_positions & 1
        child_bits = self.leaf_ids[tree_ids, self.trees.right[tree_ids, nodes]][:, None] >> bit_positions & 1
        split_ids, changed_bits = np.nonzero(child_bits != parent_bits)
        pair_ids, index_in_pair = np.divmod(tree_ids[split_ids], 2)
        plane_ids = (changed_bits + _LEAF_ID_BITS * index_in_pair) * (self.tree_count // 2) + pair_ids
        return {
            "bit_change_indices": np.c_[plane_ids, split_ids].astype("int32"),
            "bit_change_values": (child_bits - parent_bits)[split_ids, changed_bits].astype("int32"),
        }

    def _build_path_effect_tables(self, leaf_masks: np.ndarray, expected_values: np.ndarray) -> dict[str, np.ndarray]:
        """Return a CSR matrix `[leaves, features × targets]` of the effects on each leaf's path (Saabas's method)."""
        tree_ids, nodes = np.nonzero(self.is_split)
        split_columns = self.trees.feature[tree_ids, nodes] * self.target_count + self.target_ids[tree_ids]
        entries = []
        for children in (self.trees.left[tree_ids, nodes], self.trees.right[tree_ids, nodes]):
            split_ids, leaf_ids = np.nonzero(leaf_masks[tree_ids, children][:, None] >> np.arange(_LEAF_ID_COUNT) & 1)
            changes = expected_values[tree_ids, children] - expected_values[tree_ids, nodes]
            global_leaf_ids = tree_ids[split_ids] * _LEAF_ID_COUNT + leaf_ids
            entries.append((changes[split_ids], global_leaf_ids, split_columns[split_ids]))
        values, row_ids, column_ids = map(np.concatenate, zip(*entries, strict=True))
        shape = (self.tree_count * _LEAF_ID_COUNT, self.feature_count * self.target_count)
        effects = sparse.csr_array((values, (row_ids, column_ids)), shape)
        effects.eliminate_zeros()
        return {
            "effect_row_splits": effects.indptr.astype("int64"),
            "effect_columns": effects.indices.astype("int64"),
            "effect_values": effects.data,
        }

    def uses_features(self, feature_mask: np.ndarray) -> np.ndarray:
        """Return for each target whether any of its trees splits on a feature in `feature_mask`."""
        is_used_by_tree = (feature_mask[self.trees.feature] & self.is_split).any(axis=1)
        return np.bincount(self.target_ids, is_used_by_tree, self.target_count) > 0

    def find_leaves(self, entries: Entries, row_count: tf.Tensor) -> tf.Tensor:
        """Return `[tree pairs, rows]`: each row's leaf ids in a pair of trees, as the two halves of a byte."""
        goes_right = self._evaluate_conditions(entries, row_count)
        child_masks = tf.fill([1, tf.shape(goes_right)[1]], -1)
        right_masks = []
        for condition_ids, child_indices in self.levels:
            node_masks = tf.gather(child_masks, child_indices)
            right_masks.append(node_masks & tf.gather(goes_right, condition_ids))
            child_masks = tf.concat([node_masks ^ right_masks[-1], right_masks[-1]], 0)
        # A row's changes to a bit sum to 0 or 1, so the integer sums have no carry between rows.
        bit_planes = tf.raw_ops.SparseTensorDenseMatMul(
            a_indices=self.tables["bit_change_indices"],
            a_values=self.tables["bit_change_values"],
            a_shape=[_LEAF_ID_BITS * self.tree_count, int(self.is_split.sum())],
            b=tf.concat(right_masks, 0),
        )
        bit_planes = tf.reshape(bit_planes, [2 * _LEAF_ID_BITS, self.tree_count // 2, -1])
        return tf.cast(bits.unpack_bytes(bit_planes, row_count), tf.int32)

    def get_leaf_nodes(self, leaves: np.ndarray, tree_index: int) -> np.ndarray:
        """Return each row's node in one of `trees`, from the result of `find_leaves`."""
        nodes = np.flatnonzero(~self.is_split[tree_index] & (self.trees.cover[tree_index] > 0))
        nodes_by_leaf_id = np.zeros(_LEAF_ID_COUNT, int)
        nodes_by_leaf_id[self.leaf_ids[tree_index, nodes]] = nodes
        return nodes_by_leaf_id[(leaves[tree_index // 2] >> _LEAF_ID_BITS * (tree_index % 2)) % _LEAF_ID_COUNT]

    def _evaluate_conditions(self, entries: Entries, row_count: tf.Tensor) -> tf.Tensor:
        """Return for each condition the packed bits of the rows that go right."""
        tables = self.tables
        compact_ids = tf.gather(tables["compact_ids"], entries.feature_ids)
        used_indices = tf.where(compact_ids >= 0)[:, 0]
        values = tf.tensor_scatter_nd_update(
            tf.fill([len(self.used_feature_ids), row_count], np.float32(np.nan)),
            tf.gather(tf.stack([compact_ids, entries.row_ids], 1), used_indices),
            tf.gather(entries.values, used_indices),
        )
        is_greater_equal = tf.gather(values, tables["greater_equal_features"]) >= tables["greater_equal_thresholds"]
        is_less = tf.gather(values, tables["less_features"]) < tables["less_thresholds"]
        return tf.concat([bits.pack_bits(is_greater_equal), ~bits.pack_bits(is_less)], 0)

    def sum_leaf_values(self, leaves: tf.Tensor) -> tf.Tensor:
        """Return the predictions, `[rows, targets]`, from the result of `find_leaves`."""
        pair_offsets = tf.range(self.tree_count // 2)[:, None] * _LEAF_ID_COUNT**2
        values = tf.gather(self.tables["pair_values"], pair_offsets + leaves)
        return tf.transpose(tf.math.unsorted_segment_sum(values, self.target_ids[::2], self.target_count))

    def compute_feature_effects(self, leaves: tf.Tensor) -> tf.Tensor:
        """Return effects, `[rows, features, targets]`, that sum to the predictions minus `base_values`."""
        tables = self.tables
        row_count = tf.shape(leaves, tf.int64)[1]
        column_count = self.feature_count * self.target_count
        leaves = tf.transpose(leaves)
        leaf_ids = tf.stack([leaves & _LEAF_ID_COUNT - 1, tf.bitwise.right_shift(leaves, _LEAF_ID_BITS)], 2)
        leaf_ids += tf.reshape(tf.range(self.tree_count), [-1, 2]) * _LEAF_ID_COUNT
        effect_indices = get_value_indices(tables["effect_row_splits"], tf.reshape(leaf_ids, [-1]))
        row_ids = get_row_ids(effect_indices.row_splits[:: self.tree_count])
        segment_ids = row_ids * column_count + tf.gather(tables["effect_columns"], effect_indices.values)
        effects = tf.gather(tables["effect_values"], effect_indices.values)
        totals = tf.math.unsorted_segment_sum(effects, segment_ids, row_count * column_count)
        return tf.reshape(totals, [row_count, self.feature_count, self.target_count])


def _pad_to_even_count(trees: Trees) -> Trees:
    """Append a tree with zero leaf values if the number of trees is odd."""
    padding = Trees(*(array[: len(array) % 2] for array in trees))
    return Trees.concatenate([trees, padding._replace(value=0 * padding.value)])
