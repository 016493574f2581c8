"""The base class of the learners that train a network by gradient descent."""

import math
import random
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np
from scipy import sparse

from textrisk_tf.components.base import Learner
from textrisk_tf.components.neural.callbacks import TrainingCallbacks
from textrisk_tf.components.neural.checkpoints import CheckpointDirectory
from textrisk_tf.components.neural.network import Network
from textrisk_tf.components.neural.trainer import Trainer
from textrisk_tf.components.neural.warm_start import copy_weights, limit_weight_changes
from textrisk_tf.components.ngrams.design import build_ngram_design
from textrisk_tf.dataset.fit_settings import apply_overrides
from textrisk_tf.dataset.training_data import Dataset
from textrisk_tf.ensemble.component_fit import ComponentFit, Etas, sum_etas
from textrisk_tf.ensemble.hyperparameters import REFIT, TrainingConfig
from textrisk_tf.errors import require_positive
from textrisk_tf.families import get_family
from textrisk_tf.layers import HiddenLayer
from textrisk_tf.solvers.irls import GLMProblem

_SURROGATE_STRENGTH = 1.0


@dataclass(kw_only=True)
class NetworkLearner(Learner):
    """Trains a network for each fold, with the linear component as an offset. The component is their mean.

    Args:
        epochs: Overrides `TrainingConfig.epochs`.
        batch_size: Overrides `TrainingConfig.batch_size`.
        learning_rate: Overrides `TrainingConfig.learning_rate`.
        patience: Overrides `TrainingConfig.patience`.
        checkpoints: Where to save the state after each epoch, if anywhere.
        callbacks: The Keras callbacks, which all networks of a fit share.
        as_published: Whether training starts at the null model with an undamped head, as in the papers.
        verbose: Whether to show progress bars.
    """

    requires: ClassVar[tuple[str, ...]] = ("linear", "trend")
    epochs: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    patience: int | None = None
    checkpoints: CheckpointDirectory | None = None
    callbacks: TrainingCallbacks = field(default_factory=TrainingCallbacks)
    as_published: bool = False
    verbose: bool = False

    def __post_init__(self) -> None:
        require_positive(batch_size=self.batch_size, learning_rate=self.learning_rate, patience=self.patience)
        require_positive(epochs=self.epochs or None)

    def _resolve_config(self, defaults: TrainingConfig, dataset: Dataset) -> TrainingConfig:
        """Return `defaults` with the overrides that are not None, and in a refit with lower learning rates."""
        overrides = {name: getattr(self, name) for name in ("epochs", "batch_size", "learning_rate", "patience")}
        config = apply_overrides(defaults, **overrides)
        if not dataset.previous:
            return config
        step = dataset.previous.changed_share
        return replace(
            config,
            learning_rate=step * config.learning_rate,
            backbone_rate=step * config.backbone_rate,
            min_steps=0,
            epochs=min(config.epochs, REFIT.max_epochs),
        )

    def _initialize_weights(
        self, network: Network, dataset: Dataset, base_fits: Mapping[str, ComponentFit]
    ) -> np.ndarray:
        """Start at the previous network, or else at the null model. Return each fold's centered η of `base_fits`."""
        base_etas = sum_etas(dataset, base_fits).folds
        base_etas -= base_etas[:, dataset.splits.fit_indices].mean(axis=1, keepdims=True)
        if dataset.previous:
            copy_weights(dataset.previous.model.component(network.name), network)
            return base_etas
        head = network.head
        biases = list(map(dataset.compute_balance_shifts, base_etas, dataset.splits.training_sets))
        head.bias.assign(np.reshape(biases, head.bias.shape))
        # Adam moves all weights by similar amounts, so without damping the step in η grows with the feature count.
        damping = 1.0 if self.as_published else min(2 / math.sqrt(head.kernel.shape[-2]), 1.0)
        head.scale.assign(damping * np.broadcast_to(dataset.compute_eta_scales(), head.scale.shape))
        return base_etas

    def _train_stage(self, trainer: Trainer, stage: str) -> dict[str, Any]:
        """Run one training stage, and return its entries for the card."""
        name = trainer.network.name
        checkpoint = self.checkpoints.get_checkpoint(f"{name}-{stage.lower()}") if self.checkpoints else None
        with limit_weight_changes(trainer.train_step):
            state = trainer.fit(self.callbacks, checkpoint, self.verbose, stage)
        history = [{"component": name, "stage": stage} | record for record in state.history]
        return {"history": history, "best_epoch": state.best_epoch}


def get_head_arguments(dataset: Dataset, hidden_units: int) -> dict[str, Any]:
    """Return the arguments of a `Network` with a member for each fold, each with a hidden layer beside its inputs."""
    members = len(dataset.splits.folds)
    if members > 1:
        return {"members": members, "hidden_units": hidden_units}
    return {"hidden": HiddenLayer(hidden_units, keep_inputs=True) if hidden_units else None}


def build_network_fit(trainer: Trainer, diagnostics: dict[str, Any]) -> dict[str, ComponentFit]:
    """Return the trained network's fit, after giving it a surrogate."""
    network = trainer.network
    fold_etas = trainer.train_step.predict_etas(np.arange(len(trainer.dataset)))
    etas = Etas(fold_etas.mean(axis=0), fold_etas)
    if network.head.kernel.numpy().any():
        _fit_surrogate(network, trainer.dataset, etas.final)
    return {network.name: ComponentFit(network, etas, diagnostics)}


def _fit_surrogate(network: Network, dataset: Dataset, eta: np.ndarray) -> None:
    """Regress the network's η on the words, controlling for the covariates, and attach the result to `network`."""
    surrogate, word_matrix = build_ngram_design(dataset, max_term_length=1, name="surrogate")
    covariate_design = dataset.features.design
    fit_indices = dataset.splits.fit_indices
    gaussian = get_family("gaussian")
    matrix = sparse.hstack([covariate_design.matrix, word_matrix], format="csr")[fit_indices]
    solutions = []
    for target_eta in eta[fit_indices].T:
        problem = GLMProblem(matrix, gaussian, gaussian.make_response(target_eta))
        penalties = problem.make_ridge_penalty(np.full(matrix.shape[1], _SURROGATE_STRENGTH))
        solutions.append(problem.solve(penalties, exact=False))
    word_coefficients = np.column_stack(solutions)[covariate_design.column_count :]
    surrogate.assign_coefficients(word_coefficients)
    network.set_surrogate(surrogate, (eta - word_matrix @ word_coefficients)[fit_indices].mean(axis=0))


@contextmanager
def use_python_seed(seed: int) -> Iterator[None]:
    """Seed Python's global generator, from which Keras seeds new layers, and restore its state on exit."""
    state = random.getstate()
    random.seed(int(seed))
    try:
        yield
    finally:
        random.setstate(state)
