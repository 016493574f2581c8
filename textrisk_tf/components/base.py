"""Base classes of the components and their learners."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from textrisk_tf.dataset.training_data import Dataset
from textrisk_tf.ensemble.component_fit import ComponentFit
from textrisk_tf.layers.batch import Batch
from textrisk_tf.ops.ngrams import Words
from textrisk_tf.schema.model_schema import Schema

# Keeps a row's allocation defined when all its effects are zero.
_MIN_MAGNITUDE = 1e-9


@dataclass
class Contributions:
    """An additive decomposition of a component's η, in float64. It omits effects that belong to no word or covariate.

    Attributes:
        base: `[targets]`, the same for every row.
        named: `[batch, targets]` by kind and name, such as ("covariate", "speed").
        words: `[words, targets]` by text column, in the order of `Batch.get_words`.
    """

    base: tf.Tensor
    named: dict[tuple[str, str], tf.Tensor] = field(default_factory=dict)
    words: dict[str, tf.Tensor] = field(default_factory=dict)

    def add(self, other: "Contributions", weight: Any) -> None:
        """Add `weight` times `other` in place."""
        self.base += weight * other.base
        self.named |= {key: self.named.get(key, 0.0) + weight * effects for key, effects in other.named.items()}
        self.words |= {key: self.words.get(key, 0.0) + weight * effects for key, effects in other.words.items()}

    def allocate(self, amount: tf.Tensor, batch: Batch) -> "Contributions":
        """Split `amount`, `[batch, targets]`, among covariates and words in proportion to their absolute effects."""
        named_magnitudes = {key: tf.abs(effects) + _MIN_MAGNITUDE for key, effects in self.named.items()}
        word_magnitudes = {text: tf.abs(effects) + _MIN_MAGNITUDE for text, effects in self.words.items()}
        word_total = sum(
            sum_word_effects(magnitudes, batch.get_words(text), batch) for text, magnitudes in word_magnitudes.items()
        )
        ratio = tf.math.divide_no_nan(amount, sum(named_magnitudes.values()) + word_total)
        named = {key: magnitudes * ratio for key, magnitudes in named_magnitudes.items()}
        words = {
            text: magnitudes * tf.gather(ratio, batch.get_words(text).row_ids)
            for text, magnitudes in word_magnitudes.items()
        }
        return Contributions(0.0, named, words)


class Attention(NamedTuple):
    """A text's tokens `[batch, (sentences), (tokens)]`, with flat word weights α and sentence weights β."""

    tokens: tf.RaggedTensor
    alpha: tf.Tensor
    beta: tf.Tensor


class Component(keras.layers.Layer):
    """One additive term of η. The layer's name is the component's name.

    Attributes:
        batch_bytes: The approximate amount of text to score in one call.
        max_batch_size: The maximum number of rows to score in one call.
        has_custom_tokenizer: Whether `compute_attention` returns tokens other than the batch's.
    """

    batch_bytes = 500_000
    max_batch_size = 8192
    has_custom_tokenizer = False

    def __init__(self, schema: Schema, **kwargs: Any) -> None:
        super().__init__(autocast=False, **kwargs)
        self.supports_jit = False
        self.schema = schema

    def build(self, batch_shape: Any = None) -> None:
        """Do nothing, because components create their weights in `__init__`."""

    def call(self, batch: Batch) -> tf.Tensor:
        """Return the component's η, `[batch, targets]` in float64."""
        raise NotImplementedError

    def get_eta(self, batch: Batch) -> tf.Tensor:
        """Return the result of `call`, cached in `batch`."""
        return batch.get_or_compute(("eta", self.name), lambda: self.call(batch))

    def compute_contributions(self, batch: Batch) -> Contributions:
        """Decompose the component's η by covariate and word."""
        raise NotImplementedError

    def compute_attention(self, batch: Batch, text: str) -> Attention | None:
        """Return the attention over the column `text`, or None if the component has no attention."""
        return None

    def compute_salience(self, batch: Batch, text: str) -> tf.Tensor | None:
        """Return word importances, `[words, targets]`, that substitute for attention, or None."""
        return None

    def get_encoder(self, text: str) -> Any:
        """Return the layer that holds the vocabulary of the column `text`, or None."""
        return None

    def uses_text(self, text: str) -> Any:
        """Return whether the column `text` affects η, as one boolean or one for each target."""
        return self.get_encoder(text) is not None

    def get_learned_terms(self, text: str) -> Sequence[str]:
        """Return the words and phrases learned from the column `text`. All of them satisfy `min_sources`."""
        return ()

    def get_config(self) -> dict[str, Any]:
        """Return the config without the schema, which the model stores once."""
        return {"name": self.name}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "Component":
        """Create the component from a config that includes the schema."""
        return cls(**config)


@dataclass(kw_only=True)
class Learner:
    """Fits one component. Its fields are filled from the preset and from the estimator arguments of the same names.

    Attributes:
        needs_text: Whether it applies only to a dataset with a text.
        requires: The components whose fits it builds on, as far as the model has them.
    """

    needs_text: ClassVar[bool] = True
    requires: ClassVar[tuple[str, ...]] = ()

    def fit(self, dataset: Dataset, base_fits: Mapping[str, ComponentFit]) -> dict[str, ComponentFit]:
        """Fit in each of the dataset's folds, given the fits of `requires`. Return the fits by component name."""
        raise NotImplementedError


def compute_layer_eta(layer: Component, dataset: Dataset, fits: Mapping[str, ComponentFit]) -> np.ndarray:
    """Return the η of `layer` for all rows, `[rows, targets]`. It may read that of the components in `fits`."""
    batches = dataset.features.iter_batches({name: fit.layer for name, fit in fits.items()})
    return np.vstack([layer.call(batch) for batch in batches])


def sum_word_effects(effects: tf.Tensor, words: Words, batch: Batch) -> tf.Tensor:
    """Sum word effects, `[words, targets]`, into `[batch, targets]`."""
    return tf.math.unsorted_segment_sum(effects, words.row_ids, batch.row_count)
