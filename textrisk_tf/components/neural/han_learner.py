"""The learner of the hierarchical attention network (HAN) component."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace

import numpy as np
import pandas as pd
from scipy import special

from textrisk_tf.components.neural.han_layer import HAN, build_han_encoder
from textrisk_tf.components.neural.learner import NetworkLearner, build_network_fit, get_head_arguments, use_python_seed
from textrisk_tf.components.neural.network import select_network_covariates
from textrisk_tf.components.neural.text_sources import TokenizedTexts
from textrisk_tf.components.neural.train_step import TrainStep
from textrisk_tf.components.neural.trainer import Trainer
from textrisk_tf.dataset.fit_settings import apply_overrides
from textrisk_tf.dataset.training_data import Dataset
from textrisk_tf.ensemble.component_fit import ComponentFit
from textrisk_tf.ensemble.hyperparameters import CONVOLUTIONAL_HAN_TRAINING, RECURRENT_HAN_TRAINING, TrainingConfig
from textrisk_tf.errors import require_positive
from textrisk_tf.layers import HANEncoder
from textrisk_tf.layers.conv_han_encoder import CONVOLUTIONAL_HAN, ConvHANEncoder
from textrisk_tf.layers.han_encoder import HANSettings
from textrisk_tf.layers.word_embedding import INITIAL_STDDEV
from textrisk_tf.randomness import hash_to_uniform
from textrisk_tf.text.vocabulary import IndexedWords, select_common_tokens, to_words
from textrisk_tf.text.word_vectors import load_vectors


@dataclass(kw_only=True)
class HANLearner(NetworkLearner):
    """See `HANRegressor` for the settings. Without a `training_config`, the batch size depends on the dataset.

    Unless `is_recurrent` is true, the folds' networks are convolutional, and are trained as one wide network.
    """

    embeddings: str | None = None
    embedding_width: int | None = None
    word_units: int | None = None
    sentence_units: int | None = None
    is_recurrent: bool = False
    shape: HANSettings = CONVOLUTIONAL_HAN
    training_config: TrainingConfig | None = None
    hidden_units: int = 32

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(**self._get_size_overrides())

    def _get_size_overrides(self) -> dict[str, int | None]:
        return {name: getattr(self, name) for name in ("embedding_width", "word_units", "sentence_units")}

    def fit(self, dataset: Dataset, base_fits: Mapping[str, ComponentFit]) -> dict[str, ComponentFit]:
        """Build and train the HAN."""
        dataset.require_validation_rows()
        hidden_units = self.hidden_units if select_network_covariates(dataset.schema) else 0
        with use_python_seed(dataset.seed):
            text_encoders = [self._build_encoders(dataset, text) for text in dataset.schema.texts]
            encoders = [encoder for member_encoders in zip(*text_encoders, strict=True) for encoder in member_encoders]
            network = HAN(dataset.schema, encoders, **get_head_arguments(dataset, hidden_units), name="han")
        base_etas = self._initialize_weights(network, dataset, base_fits)
        defaults = RECURRENT_HAN_TRAINING if self.is_recurrent else CONVOLUTIONAL_HAN_TRAINING
        defaults = self.training_config or replace(defaults, batch_size=_choose_batch_size(dataset, self.is_recurrent))
        config = self._resolve_config(defaults, dataset)
        trainer = Trainer(TrainStep(network, dataset, config, base_etas, TokenizedTexts(network, dataset)))
        return build_network_fit(trainer, self._train_stage(trainer, "Training"))

    def _build_encoders(self, dataset: Dataset, text: str) -> list[HANEncoder]:
        """Return one wide encoder of the column `text`, or a recurrent one for each fold."""
        settings = apply_overrides(self.shape, frozen_embeddings=bool(self.embeddings), **self._get_size_overrides())
        splits = dataset.splits
        train_indices = np.flatnonzero(splits.train_mask.any(axis=1))
        # A network memorizes the rows of a rare word. The n-grams shrink its coefficient, so they can keep it.
        min_sources = max(dataset.min_sources, 0 if self.as_published else int(len(train_indices) ** 0.5 / 12))
        token_batches = (
            (to_words(batch.get_tokens(text), settings.cased), int(batch.row_count))
            for batch in dataset.features.iter_batches()
        )
        tokens = IndexedWords(token_batches, dataset.source_ids[text])
        vocabulary = select_common_tokens(tokens, train_indices, min_sources)
        if dataset.previous and not self.embeddings:
            vocabulary = sorted(
                {*vocabulary, *dataset.previous.model.component("han").get_encoder(text).get_vocabulary()}
            )
        if not self.is_recurrent:
            encoder = ConvHANEncoder(vocabulary, dataset.schema.segmented, asdict(settings), len(splits.folds))
            _initialize_embeddings_by_word(encoder, dataset.seed)
            return [encoder]
        vectors = None
        if self.embeddings:
            vocabulary, vectors = load_vectors(str(self.embeddings), vocabulary, settings.cased)
        return [
            build_han_encoder(vocabulary, dataset.schema.segmented, asdict(settings), vectors) for _ in splits.folds
        ]


def _initialize_embeddings_by_word(encoder: HANEncoder, seed: int) -> None:
    """Draw each word's vector from a hash of the word, so that it is the same whichever other words there are."""
    encoder.build()
    word_hashes = pd.util.hash_array(np.array(["", *encoder.get_vocabulary()], object))
    keys = word_hashes[:, None] + np.arange(encoder.embedding.width, dtype="uint64")
    encoder.embedding.embeddings.assign(INITIAL_STDDEV * special.ndtri(hash_to_uniform(keys, "embeddings", seed)))


def _choose_batch_size(dataset: Dataset, is_recurrent: bool) -> int:
    """Return a batch size that increases with the row count, and for short texts, whose gradients are noisier."""
    word_count = sum(
        len(batch.token_ids)
        for text in dataset.schema.texts
        for batch in dataset.features.get_indexed_words(text).batches
    )
    words_per_row = word_count / len(dataset) + 1
    row_count = len(dataset.splits.fit_indices)
    step_count = 250 if is_recurrent else 125
    return int(np.clip(max(row_count // step_count, min(600 // words_per_row, row_count // 60)), 16, 128))
