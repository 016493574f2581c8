"""The learner of the RiskBERT component."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import tensorflow as tf

from textrisk_tf.components.neural.bert_layer import Bert
from textrisk_tf.components.neural.learner import NetworkLearner, build_network_fit, get_head_arguments, use_python_seed
from textrisk_tf.components.neural.text_sources import EncodedTexts, RawTexts
from textrisk_tf.components.neural.train_step import TrainStep
from textrisk_tf.components.neural.trainer import Trainer
from textrisk_tf.dataset.fit_settings import apply_overrides
from textrisk_tf.dataset.training_data import Dataset
from textrisk_tf.ensemble.component_fit import ComponentFit
from textrisk_tf.ensemble.hyperparameters import BERT_FINE_TUNING, BERT_HEAD_TRAINING, TrainingConfig
from textrisk_tf.errors import InputError, require_choice, require_positive
from textrisk_tf.layers import HiddenLayer
from textrisk_tf.layers.bert_encoder import BertEncoder, BertSettings
from textrisk_tf.ops.ragged import gather_rows
from textrisk_tf.text.backbones import DEFAULT_BACKBONE, Pretrained, load_encoder
from textrisk_tf.text.backbones.hub import is_hub_name, pin_revision

_HIDDEN_UNITS = 64
_DEFAULT_TRAINED_LAYERS = 2
_ENCODER_SETTING_NAMES = ("token_pooling", "segments", "segment_pooling", "window", "prompt", "bfloat16")


@dataclass(kw_only=True)
class BertLearner(NetworkLearner):
    """Trains the head on a frozen backbone, and then optionally fine-tunes. See `RiskBERTRegressor` for the settings.

    With a `training_config`, there is only one stage: fine-tuning if `fine_tune` is true, and otherwise the head's.
    """

    backbone: Pretrained = DEFAULT_BACKBONE
    tokenizer: Pretrained | None = None
    fine_tune: bool = False
    trained_layers: int | None = None
    backbone_rate: float | None = None
    mixed_precision: bool | None = None
    head: str = "tanh"
    token_pooling: str | None = None
    segments: str | None = None
    segment_pooling: str | None = None
    window: int | None = None
    prompt: str | None = None
    bfloat16: bool | None = None
    encoder_defaults: Mapping[str, Any] = field(default_factory=dict)
    training_config: TrainingConfig | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("head", self.head, ("tanh", "linear"))
        require_positive(trained_layers=self.trained_layers, backbone_rate=self.backbone_rate)
        # Validate the settings before any download.
        BertSettings(**self._get_encoder_settings())

    def _get_encoder_settings(self) -> dict[str, Any]:
        """Return only the settings from the user or the preset, so that the backbone's defaults apply to the rest."""
        overrides = {name: getattr(self, name) for name in _ENCODER_SETTING_NAMES if getattr(self, name) is not None}
        return {"plain_text": True, **self.encoder_defaults, **overrides}

    def fit(self, dataset: Dataset, base_fits: Mapping[str, ComponentFit]) -> dict[str, ComponentFit]:
        """Load the backbone, or take that of a previous fit, and train the network."""
        dataset.require_validation_rows()
        with use_python_seed(dataset.seed):
            encoder, revisions = self._load_encoder(dataset)
            if self.mixed_precision and encoder.keras_nlp_config:
                raise InputError("KerasNLP runs this backbone, in float32 only. Omit mixed_precision.")
            head_arguments = get_head_arguments(dataset, _HIDDEN_UNITS if self.head == "tanh" else 0)
            if self.as_published and self.head == "tanh":
                head_arguments = {"hidden": HiddenLayer()}
            network = Bert(dataset.schema, [encoder], **head_arguments, name="bert")
        base_etas = self._initialize_weights(network, dataset, base_fits)
        card: dict[str, Any] = {"history": []}
        if not (self.fine_tune and (self.training_config or dataset.previous)):
            trainer = self._build_head_trainer(network, dataset, base_etas)
            card = self._train_stage(trainer, "Training")
        if self.fine_tune:
            trainer = self._build_fine_tuning_trainer(network, dataset, base_etas)
            fine_tuning_card = self._train_stage(trainer, "Fine-tuning")
            card = fine_tuning_card | {"history": card["history"] + fine_tuning_card["history"]}
        return build_network_fit(trainer, card | {"revisions": revisions})

    def _load_encoder(self, dataset: Dataset) -> tuple[BertEncoder, dict[str, Any]]:
        """Return the encoder, and the commits of its sources on the hub."""
        if dataset.previous:
            model = dataset.previous.model
            encoder_config = model.component("bert").encoders[0].get_config()
            return BertEncoder.from_config(encoder_config), model.card["revisions"]
        sources = {"backbone": pin_revision(self.backbone), "tokenizer": pin_revision(self.tokenizer)}
        settings = self._get_encoder_settings() | {"members": len(dataset.splits.folds)}
        revisions = {argument: source for argument, source in sources.items() if is_hub_name(source)}
        return load_encoder(settings=settings, **sources), revisions

    def _build_head_trainer(self, network: Bert, dataset: Dataset, base_etas: np.ndarray) -> Trainer:
        """Encode the texts with the frozen backbone, fit their standardization, and return the head's trainer."""
        encoder = network.encoders[0]
        text_source = EncodedTexts(encoder, dataset, self.verbose)
        train_text_ids = np.unique(text_source.text_ids[:, dataset.splits.train_mask.any(axis=1)])
        train_vectors = gather_rows(text_source.segments, train_text_ids).values.numpy()
        if encoder.settings.standardised and len(train_vectors) > 1 and not dataset.previous:
            encoder.center.assign(train_vectors.mean(axis=0))
            encoder.scale.assign(np.sqrt(train_vectors.var(axis=0).mean()) + 1e-6)
        batch_size = int(np.clip(len(dataset) // 100, 32, 256))
        config = self.training_config or replace(BERT_HEAD_TRAINING, batch_size=batch_size)
        if not self.fine_tune:
            # The overrides apply to the last stage only.
            config = self._resolve_config(config, dataset)
        return Trainer(TrainStep(network, dataset, config, base_etas, text_source))

    def _build_fine_tuning_trainer(self, network: Bert, dataset: Dataset, base_etas: np.ndarray) -> Trainer:
        """Unfreeze the backbone's top layers, and return the fine-tuning trainer."""
        encoder = network.encoders[0]
        default_layer_count = encoder.transformer.shape.layers if self.as_published else _DEFAULT_TRAINED_LAYERS
        encoder.set_trained_layers(self.trained_layers or default_layer_count)
        if self.training_config:
            config = replace(self.training_config, batch_size=self.training_config.batch_size // 2)
            config = self._resolve_config(config, dataset)
        else:
            config = self._resolve_config(BERT_FINE_TUNING, dataset)
            steps_per_epoch = len(dataset.splits.training_sets[0]) // config.batch_size
            config = replace(config, warmup_steps=max(steps_per_epoch // 10, 20))
        has_gpu = bool(tf.config.list_logical_devices("GPU"))
        config = replace(config, mixed_precision=has_gpu and not encoder.keras_nlp_config)
        config = apply_overrides(config, backbone_rate=self.backbone_rate, mixed_precision=self.mixed_precision)
        return Trainer(TrainStep(network, dataset, config, base_etas, RawTexts(encoder, dataset)))
