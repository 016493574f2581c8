"""The training loop of the HAN and RiskBERT, with early stopping, checkpoints and callbacks."""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import tensorflow as tf
from scipy import stats
from tqdm.auto import tqdm

from textrisk_tf.components.neural.callbacks import TrainingCallbacks
from textrisk_tf.components.neural.checkpoints import Checkpoint
from textrisk_tf.components.neural.train_step import TrainStep, assign_all
from textrisk_tf.errors import TextRiskError
from textrisk_tf.randomness import create_generator, hash_to_uniform

logger = logging.getLogger(__name__)

_BATCHES_PER_SORT_WINDOW = 20
_EPSILON = 1e-30


@dataclass
class TrainingState:
    """The state of the training loop between two epochs.

    Attributes:
        history: A record for each epoch, from the untrained epoch 0.
        best_epoch: The epoch with the lowest out-of-fold deviance.
        rate_factor: The current multiplier of the learning rates.
    """

    history: list[dict[str, float]] = field(default_factory=list)
    best_epoch: int = 0
    rate_factor: float = 1.0


class Trainer:
    """Trains a network's members, each on one fold, and restores the weights of the epoch that is best for them all."""

    def __init__(self, train_step: TrainStep) -> None:
        self.train_step = train_step
        self.network = train_step.network
        self.dataset = train_step.dataset
        self.config = train_step.config
        self.best_weights = [tf.Variable(variable) for variable in train_step.variables]

    def fit(
        self, callbacks: TrainingCallbacks, checkpoint: Checkpoint | None, verbose: bool, label: str
    ) -> TrainingState:
        """Train until early stopping or the last epoch, and return the final state.

        Args:
            callbacks: Notified of each epoch and batch. They can end the stage.
            checkpoint: Where to resume from, and to save after each epoch.
            verbose: Whether to show a progress bar on a terminal. Without a bar, each epoch is logged.
            label: The stage's name in the progress bar and the log.
        """
        config = self.config
        variables = [*self.best_weights, *self.train_step.get_state_variables()]
        saved_state = checkpoint.restore(variables) if checkpoint else None
        state = TrainingState(**saved_state or {})
        if not saved_state:
            self._validate(0, math.nan, state)
        progress_bar = tqdm(
            desc=label,
            total=config.epochs * self.train_step.steps_per_epoch,
            initial=(len(state.history) - 1) * self.train_step.steps_per_epoch,
            unit="batch",
            disable=None if verbose else True,
        )
        with progress_bar, callbacks.run_stage(self.train_step, state.history, verbose):
            for epoch in range(len(state.history), config.epochs + 1):
                is_stalled = epoch - state.best_epoch > config.patience and self._has_min_steps(epoch - 1)
                if is_stalled or callbacks.stop_training or not self.train_step.steps_per_epoch:
                    break
                callbacks.begin_epoch(epoch)
                loss_scales = self._compute_loss_scales(state)
                loss = self.run_epoch(epoch, loss_scales, state.rate_factor, progress_bar.update, callbacks)
                with self.train_step.use_averaged_weights():
                    self._validate(epoch, loss, state)
                    self._update_best_epoch(epoch, state)
                if checkpoint:
                    checkpoint.save(variables, vars(state))
                callbacks.end_epoch(epoch, self._build_logs(state))
                deviance_text = ", ".join(f"{deviance:.4g}" for deviance in self._get_epoch_deviances(state)[-1])
                progress_bar.set_postfix_str(f"epoch {epoch}, held-out deviance {deviance_text}")
                if progress_bar.disable:
                    logger.info("%s epoch %d: held-out deviance %s", label, epoch, deviance_text)
            progress_bar.total = progress_bar.n
        assign_all(self.train_step.variables, self.best_weights)
        return state

    def run_epoch(
        self,
        epoch: int,
        loss_scales: np.ndarray,
        rate_factor: float,
        on_step_end: Callable[[], Any] = lambda: None,
        callbacks: TrainingCallbacks | None = None,
    ) -> float:
        """Train for one pass over the training rows, or until `callbacks` end the stage, and return the mean loss."""
        callbacks = callbacks or TrainingCallbacks()
        arguments = (tf.constant(loss_scales), tf.constant(rate_factor))
        self.train_step.overflowed_steps.assign(0.0)
        batches = self._make_batches(epoch)
        total_loss = 0.0
        for batch_index, batch_indices in enumerate(batches):
            callbacks.begin_batch(batch_index)
            losses = self.train_step.step(tf.constant(batch_indices, tf.int64), *arguments)
            total_loss += float(losses.numpy().mean())
            _require_finite(total_loss, epoch)
            mean_loss = total_loss / (batch_index + 1)
            on_step_end()
            callbacks.end_batch(batch_index, mean_loss)
            if callbacks.stop_training:
                break
        return mean_loss

    def _build_logs(self, state: TrainingState) -> dict[str, float]:
        """Return the last epoch's record under Keras's names. `val_loss` is the criterion of `_is_improvement`."""
        deviances = self._get_epoch_deviances(state)[-1]
        mean_deviance = stats.gmean(deviances) if self.config.scales_losses else deviances.mean()
        logs = {name: state.history[-1][name] for name in ("loss", "learning_rate")} | {"val_loss": mean_deviance}
        for outcome, deviance in zip(self.dataset.schema.outcomes, deviances, strict=True):
            logs[f"val_{outcome}_deviance"] = deviance
        return {name: float(value) for name, value in logs.items()}

    def _has_min_steps(self, epoch_count: int) -> bool:
        return epoch_count * self.train_step.steps_per_epoch >= self.config.min_steps

    def _compute_loss_scales(self, state: TrainingState) -> np.ndarray:
        """Return scales that equalize the outcomes' initial gradients, and increase as their dispersions decrease."""
        if not self.config.scales_losses:
            return np.ones(len(self.dataset.families))
        epoch_deviances = self._get_epoch_deviances(state)
        scales = []
        for (family, response), deviances in zip(self.dataset.family_response_pairs, epoch_deviances.T, strict=True):
            response = response.take(self.dataset.splits.selection_indices)
            null_eta = family.compute_reference_shift(response)
            information = family.compute_score_and_information(response, null_eta)[1].sum() / response.weight.sum()
            dispersion = deviances[0] * response.prior_weight.sum() / response.weight.sum()
            gradient_scale = np.sqrt(dispersion * information + _EPSILON) * family.compute_eta_scale(response)
            scales.append(min(deviances[0] / (deviances.min() + _EPSILON), 1e4) / gradient_scale)
        return np.array(scales)

    def _make_batches(self, epoch: int) -> list[np.ndarray]:
        """Return the row indices of each batch, shuffled by a hash of the row, the seed and `epoch`."""
        dataset = self.dataset
        batch_size = self.config.batch_size
        batch_count = self.train_step.steps_per_epoch
        positions = hash_to_uniform(dataset.row_keys[self.train_step.train_indices], "batches", dataset.seed, epoch)
        row_indices = self.train_step.train_indices[np.argsort(positions)]
        if self.network.members > 1:
            # With equal ranges of hashes in place of equal sizes, an added row changes only its own batch.
            starts = np.searchsorted(np.sort(positions), np.arange(1, batch_count) / batch_count)
            return [batch for batch in np.split(row_indices, starts) if len(batch)]
        if self.config.sorts_by_length:
            columns = [dataset.columns[text][row_indices] for text in dataset.schema.texts]
            lengths = np.sum([np.fromiter(map(len, texts), int) for texts in columns], axis=0)
            window_ids = np.arange(len(row_indices)) // (batch_size * _BATCHES_PER_SORT_WINDOW)
            row_indices = row_indices[np.lexsort([lengths, window_ids])]
        batch_order = create_generator("batches", dataset.seed, epoch).permutation(batch_count)
        return [row_indices[index * batch_size : (index + 1) * batch_size] for index in batch_order]

    def _validate(self, epoch: int, loss: float, state: TrainingState) -> None:
        """Append the epoch's record to the history."""
        dataset = self.dataset
        indices = dataset.splits.selection_indices
        fold_ids = dataset.splits.fold_ids[indices]
        eta = self.train_step.predict_etas(indices)[fold_ids, np.arange(len(indices))]
        eta += self.train_step.base_etas[fold_ids, indices]
        learning_rate = self.config.learning_rate * state.rate_factor * bool(epoch)
        record = {"epoch": epoch, "loss": loss, "learning_rate": learning_rate}
        if self.config.mixed_precision:
            record["overflowed_steps"] = int(self.train_step.overflowed_steps.numpy())
        outcomes = zip(dataset.schema.outcomes, dataset.split_by_outcome(eta), strict=True)
        for outcome, (family, response, outcome_eta) in outcomes:
            record[f"{outcome}_deviance"] = family.mean_deviance(response.take(indices), outcome_eta)
        state.history.append(record)

    def _get_epoch_deviances(self, state: TrainingState) -> np.ndarray:
        """Return the out-of-fold mean deviances so far, `[epochs, outcomes]`."""
        outcomes = self.dataset.schema.outcomes
        return np.array([[record[f"{outcome}_deviance"] for outcome in outcomes] for record in state.history])

    def _is_improvement(self, deviances: np.ndarray, best_deviances: np.ndarray) -> bool:
        if self.config.scales_losses:
            return bool(np.log(deviances / best_deviances).mean() < -1e-4)
        return bool(deviances.mean() < best_deviances.mean())

    def _update_best_epoch(self, epoch: int, state: TrainingState) -> None:
        """Store the weights if `epoch` is the best so far, or else decay the learning rate when that is due."""
        epoch_deviances = self._get_epoch_deviances(state) + _EPSILON
        _require_finite(epoch_deviances[epoch].sum(), epoch)
        if self._is_improvement(epoch_deviances[epoch], epoch_deviances[state.best_epoch]):
            state.best_epoch = epoch
            assign_all(self.best_weights, self.train_step.variables)
        elif (epoch - state.best_epoch) % self.config.decay_patience == 0 and self._has_min_steps(epoch):
            state.rate_factor *= self.config.decay_factor


def _require_finite(loss: float, epoch: int) -> None:
    if not math.isfinite(loss):
        raise TextRiskError(f"Training diverged in epoch {epoch}: the loss is {loss}. Lower the learning rate.")
