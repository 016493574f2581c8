"""One gradient step on a batch of rows, on one device or several."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from textrisk_tf.batching import make_row_batches, make_text_batches, map_in_threads
from textrisk_tf.components.neural.adam import FusedAdam
from textrisk_tf.components.neural.text_sources import TextSource
from textrisk_tf.dataset.training_data import Dataset
from textrisk_tf.ensemble.hyperparameters import TrainingConfig
from textrisk_tf.losses import ExponentialFamilyLoss
from textrisk_tf.ops import xla

_MAX_GRADIENT_NORM = 1.0
_CACHED_PREDICTION_BATCH_SIZE = 4096
# Over several epochs, validating this many words under XLA saves the time that it takes to compile.
_MIN_WORDS_FOR_XLA = 400_000
# Small gradients would underflow in float16.
_DTYPE_LOSS_SCALES = {"float32": 1.0, "float16": 1024.0}
# Each target's loss, each variable's gradient, and the number of micro-batches that overflowed.
_Gradients = tuple[tf.Tensor, list[tf.Tensor], tf.Tensor]


class TrainStep:
    """A network's compiled training step, with its optimizers and the moving average of its weights.

    `step(row_indices, loss_scales, rate_factor)` updates the weights, and returns each target's loss.

    Args:
        network: The `Network` to train.
        dataset: The training data.
        config: The hyperparameters.
        base_etas: A fixed offset to each member's η, `[members, rows, targets]`, which weight decay does not affect.
        text_source: Provides the rows' text vectors.
    """

    def __init__(
        self, network: Any, dataset: Dataset, config: TrainingConfig, base_etas: np.ndarray, text_source: TextSource
    ) -> None:
        self.network = network
        self.dataset = dataset
        self.config = config
        self.base_etas = base_etas
        self.text_source = text_source
        self.overflowed_steps = tf.Variable(0.0)

        is_trained = dataset.splits.train_mask.any(axis=1)
        # A refit continues on the new rows alone, so that the earlier ones are not memorized a little more each time.
        self.train_indices = np.flatnonzero(is_trained & (dataset.previous.is_new if dataset.previous else True))
        self.columns = {name: tf.constant(dataset.features.typed_columns[name]) for name in dataset.schema.covariates}
        self.y = tf.constant(np.column_stack([response.y for response in dataset.responses]))
        self.offset = tf.constant(np.column_stack([response.offset for response in dataset.responses]) + base_etas)
        self.weight = tf.constant(np.column_stack([response.weight for response in dataset.responses]))
        self.train_mask = tf.constant(dataset.splits.train_mask.T[..., None], tf.float64)
        self.bounds = dataset.outcomes.bounds and tf.nest.map_structure(tf.constant, dataset.outcomes.bounds)
        self.mean_weight = tf.reduce_mean(tf.gather(self.weight, np.flatnonzero(is_trained)), 0)
        self.loss = ExponentialFamilyLoss(dataset.schema.families, from_link=True)
        batch_count = len(self.train_indices) / config.batch_size
        # The batches of several members vary in size, so they need no smaller last one.
        self.steps_per_epoch = round(batch_count) if network.members > 1 and batch_count > 1 else math.ceil(batch_count)

        backbone_variables = list(text_source.backbone_variables)
        backbone_ids = set(map(id, backbone_variables))
        new_variables = [variable for variable in network.trainable_variables if id(variable) not in backbone_ids]
        groups = [(new_variables, config.learning_rate), (backbone_variables, config.backbone_rate)]
        self.parameter_groups = [
            (self._build_optimizer(variables), variables, rate) for variables, rate in groups if variables
        ]
        self.variables = [variable.value for variable in [*new_variables, *backbone_variables]]
        self.averages = [tf.Variable(variable) for variable in self.variables] if config.averaged_epochs else []

        indices_spec = tf.TensorSpec([None], tf.int64)
        step_specs = (indices_spec, tf.TensorSpec([len(dataset.families)], tf.float64), tf.TensorSpec([]))
        self.step = tf.function(self._run_step, autograph=False).get_concrete_function(*step_specs)
        use_xla = xla.can_use_xla() and text_source.word_count >= _MIN_WORDS_FOR_XLA
        with xla.enable_xla(use_xla):
            self._predict_batch = tf.function(self._compute_etas, autograph=False).get_concrete_function(indices_spec)

    def _build_optimizer(self, variables: list[keras.Variable]) -> keras.optimizers.Optimizer:
        if self.config.optimizer == "sgd":
            optimizer = keras.optimizers.SGD()
        else:
            optimizer = FusedAdam(weight_decay=self.config.weight_decay or None)
            optimizer.exclude_from_weight_decay(
                [variable for variable in variables if len(variable.shape) < 2], ["bias"]
            )
        optimizer.build(variables)
        return optimizer

    def _compute_etas(self, row_indices: tf.Tensor, training: bool = False) -> tf.Tensor:
        columns = {name: tf.gather(values, row_indices) for name, values in self.columns.items()}
        text_vectors = self.text_source.compute_vectors(self.network, row_indices, training)
        return self.network.compute_member_etas(text_vectors, columns)

    def _compute_gradients(self, row_indices: tf.Tensor, loss_scales: tf.Tensor, dtype: str = "float32") -> _Gradients:
        """Return the terms that `row_indices` add to their batch's losses and gradients."""
        members = self.network.members
        # Each member's rows follow the previous member's, with a weight of 0 where it validates.
        repeated_indices = tf.tile(row_indices, [members])
        is_trained = tf.reshape(tf.gather(self.train_mask, row_indices, axis=1), [-1, 1])
        weight = tf.gather(self.weight, repeated_indices) * is_trained
        dtype_scale = _DTYPE_LOSS_SCALES[dtype]
        with tf.GradientTape() as tape, self.text_source.use_dtype(dtype):
            etas = self._compute_etas(row_indices, training=True) + tf.gather(self.offset, row_indices, axis=1)
            eta = tf.reshape(etas, [-1, self.offset.shape[2]])
            # Undo the loss's normalization by the batch's weight, so that a row's influence is the same in any batch.
            weight_fraction = tf.reduce_sum(weight, 0) / (self.mean_weight * self.config.batch_size)
            bounds = self.bounds and tf.nest.map_structure(
                lambda bound: tf.gather(bound, repeated_indices), self.bounds
            )
            losses = self.loss.by_target(tf.gather(self.y, repeated_indices), eta, weight, bounds) * weight_fraction
            total_loss = tf.reduce_mean(losses * loss_scales) * dtype_scale
        gradients = tape.gradient(total_loss, self.variables, unconnected_gradients="zero")
        gradients = [tf.convert_to_tensor(gradient) / dtype_scale for gradient in gradients]
        return losses / (members - 1 or 1), gradients, tf.constant(0)

    def _compute_mixed_precision_gradients(self, row_indices: tf.Tensor, loss_scales: tf.Tensor) -> _Gradients:
        """Compute in float16, and again in float32 on overflow. Skipping those rows would drop the largest claims."""
        float16_result = self._compute_gradients(row_indices, loss_scales, "float16")

        def recompute_in_float32() -> _Gradients:
            losses, gradients, _ = self._compute_gradients(row_indices, loss_scales)
            return losses, gradients, tf.constant(1)

        is_finite = tf.math.is_finite(tf.linalg.global_norm(float16_result[1]))
        return tf.cond(is_finite, lambda: float16_result, recompute_in_float32)

    def _compute_replica_gradients(self, row_indices: tf.Tensor, loss_scales: tf.Tensor) -> _Gradients:
        """Return the gradients of this replica's shard of the batch, accumulated over micro-batches for a backbone."""
        replica = tf.distribute.get_replica_context()
        row_indices = row_indices[replica.replica_id_in_sync_group :: replica.num_replicas_in_sync]
        if not self.text_source.backbone_variables:
            return self._compute_gradients(row_indices, loss_scales)
        row_splits = self.text_source.split_micro_batches(row_indices)
        compute = self._compute_mixed_precision_gradients if self.config.mixed_precision else self._compute_gradients

        def has_micro_batch(index: tf.Tensor, _: _Gradients) -> tf.Tensor:
            return index + 1 < tf.size(row_splits)

        def accumulate(index: tf.Tensor, totals: _Gradients) -> tuple[tf.Tensor, _Gradients]:
            result = compute(row_indices[row_splits[index] : row_splits[index + 1]], loss_scales)
            return index + 1, tf.nest.map_structure(_add_with_shape, totals, result)

        zeros = (tf.zeros_like(loss_scales), list(map(tf.zeros_like, self.variables)), tf.constant(0))
        return tf.while_loop(has_micro_batch, accumulate, (0, zeros), parallel_iterations=1)[1]

    def _run_step(self, row_indices: tf.Tensor, loss_scales: tf.Tensor, rate_factor: tf.Tensor) -> tf.Tensor:
        config = self.config
        strategy = tf.distribute.get_strategy()
        replica_results = strategy.run(self._compute_replica_gradients, (row_indices, loss_scales))
        losses, gradients, overflow_count = tf.nest.map_structure(
            lambda value: strategy.reduce("SUM", value, None), replica_results
        )
        if config.mixed_precision:
            self.overflowed_steps.assign_add(tf.cast(overflow_count > 0, tf.float32))
        if config.scales_losses:
            gradients, _ = tf.clip_by_global_norm(gradients, _MAX_GRADIENT_NORM * self.network.members**0.5)
        if strategy.num_replicas_in_sync > 1:
            # A Keras optimizer sums the replicas' gradients, which are already reduced here.
            gradients = [gradient / strategy.num_replicas_in_sync for gradient in gradients]

        step_count = tf.cast(self.parameter_groups[0][0].iterations.value, tf.float32) + 1
        rate_factor *= tf.minimum(step_count / max(config.warmup_steps, 1), 1.0)
        for optimizer, variables, rate in self.parameter_groups:
            optimizer.learning_rate.assign(rate * rate_factor)
            strategy.run(partial(_apply_gradients, optimizer, gradients[: len(variables)], variables))
            gradients = gradients[len(variables) :]
        if self.averages:
            update_rate = 1 / tf.minimum(1 + step_count / 4, max(config.averaged_epochs * self.steps_per_epoch, 1.0))
            for average, variable in zip(self.averages, self.variables, strict=True):
                average.assign_add(update_rate * (variable - average))
        return losses

    def predict_etas(self, row_indices: np.ndarray) -> np.ndarray:
        """Return each member's η for `row_indices`, `[members, rows, targets]`, without `base_etas`."""
        if self.text_source.is_cached:
            batches = make_row_batches(len(row_indices), _CACHED_PREDICTION_BATCH_SIZE)
        else:
            texts = [self.dataset.columns[text][row_indices] for text in self.dataset.schema.texts]
            batches = make_text_batches(texts, self.network.batch_bytes)
        etas = map_in_threads(lambda batch: self._predict_batch(tf.constant(row_indices[batch], tf.int64)), batches)
        return np.concatenate(list(etas), 1)

    @contextmanager
    def use_averaged_weights(self) -> Iterator[None]:
        """Temporarily replace the network's weights with their moving averages, if averaging is enabled."""
        variables = self.variables if self.averages else []
        current_values = [variable.numpy() for variable in variables]
        assign_all(variables, self.averages)
        yield
        assign_all(variables, current_values)

    def get_state_variables(self) -> list[Any]:
        """Return every variable that training changes, including the dropout's random state."""
        seed_states = [variable for variable in self.network.variables if variable.name == "seed_generator_state"]
        optimizer_states = [variable for optimizer, _, _ in self.parameter_groups for variable in optimizer.variables]
        return [*self.variables, *self.averages, *optimizer_states, *seed_states]


def _add_with_shape(total: tf.Tensor, increment: tf.Tensor) -> tf.Tensor:
    """Add two tensors and keep the static shape of `total`, as `tf.while_loop` requires."""
    return tf.ensure_shape(total + increment, total.shape)


def _apply_gradients(
    optimizer: keras.optimizers.Optimizer, gradients: list[tf.Tensor], variables: list[keras.Variable]
) -> None:
    # Each replica needs a separate copy of the gradients.
    optimizer.apply(list(map(tf.identity, gradients)), variables)


def assign_all(variables: list[tf.Variable], values: list[Any]) -> None:
    """Assign each of `values` to the corresponding variable."""
    for variable, value in zip(variables, values, strict=True):
        variable.assign(value)
