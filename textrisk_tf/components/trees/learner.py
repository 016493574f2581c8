"""The learner of the tree component."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import compress
from typing import ClassVar

import numpy as np
from scipy import sparse

from textrisk_tf.components.base import Learner, compute_layer_eta
from textrisk_tf.components.ngrams.design import get_term_counts
from textrisk_tf.components.trees.boosting import BoostingTask
from textrisk_tf.components.trees.features import TreeFeatures
from textrisk_tf.components.trees.forest import Trees
from textrisk_tf.components.trees.layer import GLM_FEATURE_COMPONENTS, BoostedTrees
from textrisk_tf.components.trees.refresh import refresh_trees
from textrisk_tf.dataset.training_data import Dataset
from textrisk_tf.ensemble.component_fit import ComponentFit, Etas, sum_etas
from textrisk_tf.ensemble.hyperparameters import BOOSTING
from textrisk_tf.families import Family, Response
from textrisk_tf.families.multinomial import Multinomial
from textrisk_tf.layers.batch import Batch
from textrisk_tf.ops.ngrams import Words
from textrisk_tf.ops.numeric_tokens import find_number_contexts
from textrisk_tf.ops.ragged import merge_sentences
from textrisk_tf.text.vocabulary import IndexedWords

_MIN_DENSE_FEATURE_FRACTION = 0.95


@dataclass(kw_only=True)
class TreeLearner(Learner):
    """Fits the sum of two forests: a complete model, and a correction to the GLM's out-of-fold η.

    Each is the mean of the folds' forests. The trend is an offset, and never a feature. Each of a classifier's most
    frequent classes gets one-vs-rest forests.
    """

    needs_text: ClassVar[bool] = False
    requires: ClassVar[tuple[str, ...]] = ("trend", *GLM_FEATURE_COMPONENTS)

    def fit(self, dataset: Dataset, base_fits: Mapping[str, ComponentFit]) -> dict[str, ComponentFit]:
        """Grow the trees, or refresh those of a previous fit."""
        dataset.require_validation_rows()
        trend_eta = base_fits["trend"].etas.final if "trend" in base_fits else np.zeros(dataset.outcomes.y.shape)
        glm_eta = None
        # With a single holdout, the training rows have no out-of-fold η.
        if base_fits.keys() >= set(GLM_FEATURE_COMPONENTS) and len(dataset.splits.folds) > 1:
            glm_etas = sum_etas(dataset, {name: base_fits[name] for name in GLM_FEATURE_COMPONENTS})
            glm_eta = dataset.families[0].link.normalize(glm_etas.get_out_of_fold_eta(dataset.splits))
        if dataset.previous:
            get_response = partial(_add_offset, dataset, trend_eta)
            layer, fold_etas, tree_counts = refresh_trees(dataset, dataset.previous, get_response, glm_eta)
        else:
            layer, fold_etas, tree_counts = _grow_trees(dataset, trend_eta, glm_eta)
        etas = Etas(compute_layer_eta(layer, dataset, base_fits), fold_etas)
        return {"trees": ComponentFit(layer, etas, {"tree_counts": tree_counts})}


def _grow_trees(
    dataset: Dataset, trend_eta: np.ndarray, glm_eta: np.ndarray | None
) -> tuple[BoostedTrees, np.ndarray, list[list[int]]]:
    """Return the layer, each fold's η `[folds, rows, targets]`, and by target the number of trees of each fold."""
    schema = dataset.schema
    terms = [_select_common_terms(dataset, text) for text in schema.texts]
    contexts = [_select_common_contexts(dataset, text) for text in schema.texts]
    features = TreeFeatures(schema, terms, contexts, 0 if glm_eta is None else len(schema.targets))
    design = _build_design(features, dataset)
    column_count = design.shape[1]
    is_optional = features.make_kind_mask("term", "context")[:column_count]
    monotone_signs = np.zeros(column_count, int)
    for column in schema.numeric:
        monotone_signs[features.blocks.get(("number", column.name), slice(0))] = column.monotone
    # In one-vs-rest boosting, a class's gain is also the other classes' loss (Friedman, 2001).
    leaf_scale = 1 - 1 / len(schema.targets) if schema.label else 1.0

    forests: list[Trees | None] = [None] * len(schema.targets)
    tree_counts: list[list[int]] = [[] for _ in schema.targets]
    fold_etas = np.zeros((len(dataset.splits.folds), *trend_eta.shape))
    for index in _select_boosted_targets(dataset) if column_count else ():
        family, response = _add_offset(dataset, trend_eta, index)
        task = BoostingTask(design, is_optional, monotone_signs, family, response, dataset.splits, dataset.seed)
        fit = task.fit()
        if glm_eta is not None:
            correction = task.with_glm(_add_offset(dataset, trend_eta + glm_eta, index)[1], glm_eta[:, index]).fit()
            fit = fit.add(correction.scale(BOOSTING.correction_weight))
        trees = Trees.concatenate(fit.scale(leaf_scale / len(fit.trees)).trees)
        if (trees.left >= 0).any():
            # A task has one GLM feature, whereas the layer has one for each target.
            forests[index] = trees._replace(feature=trees.feature + np.int32(index) * (trees.feature == column_count))
            tree_counts[index] = [len(forest.left) for forest in fit.trees]
            fold_etas[:, :, index] = leaf_scale * fit.etas

    feature_row_counts = np.bincount(design.indices, minlength=features.feature_count)
    is_dense = feature_row_counts > _MIN_DENSE_FEATURE_FRACTION * len(dataset)
    return (
        _build_pruned_layer(features, terms, contexts, glm_eta is not None, forests, is_dense),
        fold_etas,
        tree_counts,
    )


def _select_boosted_targets(dataset: Dataset) -> list[int]:
    """Return the indices of all targets, or of a classifier's most frequent classes."""
    if not dataset.schema.label:
        return list(range(len(dataset.families)))
    class_counts = np.nansum(dataset.outcomes.y[dataset.splits.fit_indices], axis=0)
    frequent_classes = np.argsort(-class_counts, kind="stable")[: BOOSTING.max_classes]
    return [index for index in frequent_classes if class_counts[index] >= BOOSTING.min_class_rows]


def _add_offset(dataset: Dataset, eta: np.ndarray, target_index: int) -> tuple[Family, Response]:
    """Return one target's family, and its response with its column of `eta` added to the offset."""
    family, response, outcome_eta = dataset.split_by_outcome(eta)[0 if dataset.schema.label else target_index]
    if isinstance(family, Multinomial):
        return family.make_one_vs_rest(response, outcome_eta + response.offset, target_index)
    return family, response._replace(offset=response.offset + outcome_eta)


def _select_common_terms(dataset: Dataset, text: str) -> list[str]:
    """Return the unigrams and bigrams that occur in enough rows."""
    terms, counts = get_term_counts(dataset, text, max_term_length=2)
    return list(compress(terms, np.bincount(counts.indices, minlength=len(terms)) >= BOOSTING.min_feature_rows))


def _select_common_contexts(dataset: Dataset, text: str) -> list[str]:
    """Return the tokens that occur near a number in enough sources."""

    def find_context_tokens(batch: Batch) -> tuple[Words, int]:
        unique_tokens = batch.get_words(text).unique_tokens
        documents = merge_sentences(batch.get_tokens(text)[0])
        row_ids, _, positions, token_ids, _ = find_number_contexts(documents, unique_tokens)
        return Words(unique_tokens, token_ids, row_ids, positions), int(batch.row_count)

    tokens = IndexedWords(map(find_context_tokens, dataset.features.iter_batches()), dataset.source_ids[text])
    min_sources = max(dataset.min_sources, BOOSTING.min_feature_rows)
    common_ids = tokens.find_common_columns(tokens.count_tokens(), dataset.splits.fit_indices, min_sources)
    return sorted(tokens.unique_tokens[token_id] for token_id in common_ids)


def _build_design(features: TreeFeatures, dataset: Dataset) -> sparse.csr_array:
    """Return the feature matrix without the GLM's η. Stored zeros are values, and absent entries are missing."""
    column_count = features.blocks["extra", ""].start
    matrices = []
    for batch in dataset.features.iter_batches() if column_count else ():
        *coordinates, values = (tensor.numpy() for tensor in features.compute_entries(batch))
        shape = (int(batch.row_count), column_count)
        matrices.append(sparse.csr_array((values, np.array(coordinates, "int32")), shape))
    return sparse.vstack(matrices, "csr") if matrices else sparse.csr_array((len(dataset), 0))


def _build_pruned_layer(
    features: TreeFeatures,
    terms: list[list[str]],
    contexts: list[list[str]],
    reads_glm: bool,
    forests: Sequence[Trees | None],
    is_dense: np.ndarray,
) -> BoostedTrees:
    """Return the layer with only the terms and contexts that some tree splits on."""
    is_kept = ~features.make_kind_mask("term", "context")
    for trees in filter(None, forests):
        is_kept[trees.feature[trees.left >= 0]] = True
    kept_terms = []
    kept_contexts = []
    for text, text_terms, text_contexts in zip(features.texts, terms, contexts, strict=True):
        # A context has two features, which are kept or dropped together.
        context_block = features.blocks["context", text]
        is_context_kept = is_kept[context_block].reshape(-1, 2).any(axis=1)
        is_kept[context_block] = np.repeat(is_context_kept, 2)
        kept_terms.append(list(compress(text_terms, is_kept[features.blocks["term", text]])))
        kept_contexts.append(list(compress(text_contexts, is_context_kept)))
    new_feature_ids = np.maximum(np.cumsum(is_kept, dtype="int32") - 1, 0)
    packed_trees = [trees._replace(feature=new_feature_ids[trees.feature]).pack() if trees else "" for trees in forests]
    dense_ids = np.flatnonzero(is_dense[is_kept]).tolist()
    return BoostedTrees(features.schema, kept_terms, kept_contexts, reads_glm, packed_trees, dense_ids)
