"""The layer of the tree component."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from textrisk_tf.components.base import Component, Contributions
from textrisk_tf.components.trees.features import TreeFeatures
from textrisk_tf.components.trees.forest import Forest, Trees
from textrisk_tf.families import TENSORFLOW, get_family
from textrisk_tf.layers.base import Vocabulary, register
from textrisk_tf.layers.batch import Batch
from textrisk_tf.schema.model_schema import Schema

GLM_FEATURE_COMPONENTS = ("linear", "ngrams")


def format_length_label(text: str) -> str:
    """Return the name of the effect of the word count of the column `text`."""
    return f"length of {text}"


@register
class BoostedTrees(Component):
    """Boosted trees on the covariates, the terms, the numbers in context and the GLM's η.

    Args:
        schema: The model's schema.
        terms: For each text column, the terms whose counts are features.
        contexts: For each text column, the tokens whose neighboring numbers are features.
        reads_glm: Whether the last features are each target's η from the linear and n-gram components.
        trees: Each target's `Trees.pack()`, or an empty string.
        usual: The indices of the features that nearly every text has. Their contributions are relative to the
            average, and those of other terms and numbers are relative to a text without them.
        name: The component's name.
    """

    max_batch_size = 2048

    def __init__(
        self,
        schema: Schema,
        terms: Sequence[Sequence[str]],
        contexts: Sequence[Sequence[str]],
        reads_glm: bool,
        trees: Sequence[str],
        usual: Sequence[int],
        name: str = "trees",
    ) -> None:
        super().__init__(schema, name=name)
        self.features = TreeFeatures(schema, terms, contexts, len(schema.targets) * reads_glm)
        self.reads_glm = reads_glm
        self.packed_trees = tuple(trees)
        self.usual = tuple(usual)
        is_dense = self.features.make_kind_mask("number", "level", "length", "extra")
        is_dense[list(usual)] = True
        target_trees = [Trees.unpack(packed) if packed else None for packed in trees]
        self.forest = Forest(target_trees, is_dense) if any(target_trees) else None

    def get_learned_terms(self, text: str) -> Sequence[str]:
        """Return the terms of the column `text` that the trees split on."""
        if not self.features.texts:
            return ()
        return Vocabulary(self.features.get_counter(text).packed_terms)

    def uses_text(self, text: str) -> Any:
        """Return for each target whether a tree splits on a feature of the column `text`."""
        feature_mask = np.zeros(self.features.feature_count, bool)
        for (_, column_name), block in self.features.blocks.items():
            feature_mask[block] = column_name == text
        return self.forest is not None and self.forest.uses_features(feature_mask)

    def _find_leaves(self, forest: Forest, batch: Batch) -> tf.Tensor:
        """Return the result of `Forest.find_leaves`, cached in `batch`."""

        def find_leaves() -> tf.Tensor:
            glm_eta = None
            if self.reads_glm:
                link = get_family(self.schema.families[0]).link
                etas = (batch.components[name].get_eta(batch) for name in GLM_FEATURE_COMPONENTS)
                glm_eta = link.normalize(sum(etas), TENSORFLOW)
            return forest.find_leaves(self.features.compute_entries(batch, glm_eta), batch.row_count)

        return batch.get_or_compute((self.name, "leaves"), find_leaves)

    def call(self, batch: Batch) -> tf.Tensor:
        """Return the sum of each target's trees."""
        if self.forest is None:
            return tf.zeros([batch.row_count, len(self.schema.targets)], tf.float64)
        return self.forest.sum_leaf_values(self._find_leaves(self.forest, batch))

    def compute_contributions(self, batch: Batch) -> Contributions:
        """Attribute each split's effect to the covariate or the words of its feature."""
        if self.forest is None:
            return Contributions(tf.zeros([len(self.schema.targets)], tf.float64))
        effects = self.forest.compute_feature_effects(self._find_leaves(self.forest, batch))
        contributions = Contributions(tf.constant(self.forest.base_values))
        for (kind, column_name), block in self.features.blocks.items():
            if kind in ("number", "level", "length"):
                label = format_length_label(column_name) if kind == "length" else column_name
                contributions.named["covariate", label] = tf.reduce_sum(effects[:, block], 1)
        for text in self.features.texts:
            term_effects = self._allocate_term_effects(effects, batch, text)
            contributions.words[text] = term_effects + self._allocate_number_effects(effects, batch, text)
        if self.reads_glm:
            # The effect of the splits on the GLM's η is allocated in proportion to the GLM's contributions.
            glm_effect = tf.reduce_sum(effects[:, self.features.blocks["extra", ""]], 1)
            glm_contributions = Contributions(0.0)
            for name in GLM_FEATURE_COMPONENTS:
                glm_contributions.add(batch.components[name].compute_contributions(batch), 1.0)
            contributions.add(glm_contributions.allocate(glm_effect, batch), 1.0)
        return contributions

    def _allocate_term_effects(self, effects: tf.Tensor, batch: Batch, text: str) -> tf.Tensor:
        """Return the effects of the term features, `[words, targets]`. `effects` is `[batch, features, targets]`."""
        counts = self.features.count_terms(batch, text)
        feature_ids = counts.term_ids + self.features.blocks["term", text].start
        entry_effects = tf.gather_nd(effects, tf.stack([counts.row_ids, feature_ids], 1))
        return self.features.get_counter(text).allocate_to_words(counts, entry_effects, batch.get_words(text))

    def _allocate_number_effects(self, effects: tf.Tensor, batch: Batch, text: str) -> tf.Tensor:
        """Return the effects of the context features, `[words, targets]`. Tied numbers share an effect equally."""
        words = batch.get_words(text)
        entries, entry_indices, token_positions = self.features.find_numbers(batch, text)
        feature_ids = entries.feature_ids + self.features.blocks["context", text].start
        entry_effects = tf.gather_nd(effects, tf.stack([entries.row_ids, feature_ids], 1))
        tie_counts = tf.math.unsorted_segment_sum(
            tf.ones_like(entry_indices, tf.float64), entry_indices, tf.size(feature_ids)
        )
        number_effects = tf.gather(entry_effects / tie_counts[:, None], entry_indices)
        word_indices = tf.searchsorted(words.token_positions, token_positions)
        return tf.math.unsorted_segment_sum(number_effects, word_indices, tf.size(words.row_ids))

    def get_config(self) -> dict[str, Any]:
        """Return the constructor arguments, without the schema."""
        return super().get_config() | {
            "terms": [counter.packed_terms for counter in self.features.counters],
            "contexts": list(self.features.packed_contexts),
            "reads_glm": self.reads_glm,
            "trees": list(self.packed_trees),
            "usual": list(self.usual),
        }
