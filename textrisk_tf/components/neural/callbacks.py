"""The adapter between the training loop and Keras callbacks."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, Self

import keras

from textrisk_tf.components.neural.train_step import TrainStep
from textrisk_tf.errors import InputError

_SAVING_HINT = "fit keeps the best epoch. Use `checkpoint` to resume training, and `save` to write the model"
_RATE_HINT = "the training loop sets the learning rate at each step. Use `learning_rate` to set its initial value"
_UNSUPPORTED_CALLBACKS = {
    keras.callbacks.ModelCheckpoint: _SAVING_HINT,
    keras.callbacks.BackupAndRestore: _SAVING_HINT,
    keras.callbacks.LearningRateScheduler: _RATE_HINT,
    keras.callbacks.ReduceLROnPlateau: _RATE_HINT,
}


class _TrainedNetworks(keras.Model):
    """A callback's `model`: the current `network`, its `optimizer`, and the flag `stop_training`."""

    def __init__(self) -> None:
        super().__init__(name="trained_networks")
        self.stop_training = False


class TrainingCallbacks:
    """Presents all the training stages of one fit as a single Keras run, with consecutive epoch indices.

    A run for each stage would make `CSVLogger` truncate its file, and TensorBoard repeat its steps. Only
    `EarlyStopping` gets a run for each stage, since a stage must not be compared with an earlier one's best loss.
    As a context manager, it calls `on_train_end` on exit.

    Attributes:
        stage_count: The number of stages that have begun.
    """

    def __init__(self, callbacks: Any = None) -> None:
        self._callbacks = _validate_callbacks(callbacks)
        self._model = _TrainedNetworks()
        self._exit_stack = ExitStack()
        self._epoch_offset = 0
        self._last_logs: dict[str, float] = {}
        self.stage_count = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: Any) -> None:
        self._exit_stack.close()

    @property
    def stop_training(self) -> bool:
        """Whether a callback has ended the current stage."""
        return bool(self._model.stop_training)

    @contextmanager
    def run_stage(self, train_step: TrainStep, history: Sequence[Any], verbose: bool) -> Iterator[None]:
        """Enclose the epochs of one stage. The caller appends a record for each to `history`, after that of epoch 0."""
        self.stage_count += 1
        self._model.stop_training = False
        if self._callbacks:
            self._model.network = train_step.network
            self._model.optimizer = train_step.parameter_groups[0][0]
        epoch_count = self._epoch_offset + train_step.config.epochs
        for callback in self._callbacks:
            callback.set_params({"epochs": epoch_count, "steps": train_step.steps_per_epoch, "verbose": int(verbose)})

        with ExitStack() as stage_exit_stack:
            for callback in self._callbacks:
                is_per_stage = isinstance(callback, keras.callbacks.EarlyStopping)
                if is_per_stage or self.stage_count == 1:
                    callback.set_model(self._model)
                    callback.on_train_begin({})
                    (stage_exit_stack if is_per_stage else self._exit_stack).callback(self._end_run, callback)
            yield
        self._epoch_offset += len(history) - 1

    def begin_epoch(self, epoch: int) -> None:
        """Call `on_epoch_begin`. `epoch` counts from 1 within the stage."""
        self._call_hook("on_epoch_begin", self._epoch_offset + epoch - 1, {})

    def end_epoch(self, epoch: int, logs: dict[str, float]) -> None:
        """Call `on_epoch_end` with `logs`, the stage's number and `epoch`, which counts from 1 within the stage."""
        self._last_logs = logs | {"stage": self.stage_count, "stage_epoch": epoch}
        self._call_hook("on_epoch_end", self._epoch_offset + epoch - 1, self._last_logs)

    def begin_batch(self, batch_index: int) -> None:
        """Call `on_train_batch_begin`."""
        self._call_hook("on_train_batch_begin", batch_index, {})

    def end_batch(self, batch_index: int, mean_loss: float) -> None:
        """Call `on_train_batch_end` with the epoch's mean loss so far."""
        self._call_hook("on_train_batch_end", batch_index, {"loss": mean_loss})

    def _call_hook(self, hook_name: str, index: int, logs: dict[str, float]) -> None:
        for callback in self._callbacks:
            getattr(callback, hook_name)(index, logs)

    def _end_run(self, callback: keras.callbacks.Callback) -> None:
        callback.on_train_end(self._last_logs)


def _validate_callbacks(callbacks: Any) -> list[keras.callbacks.Callback]:
    """Return `callbacks` as a list. Raise `InputError` for an item that is not a supported Keras callback."""
    callback_list = [] if callbacks is None else keras.tree.flatten(callbacks)
    for callback in callback_list:
        if not isinstance(callback, keras.callbacks.Callback):
            raise InputError(
                f"callbacks must hold instances of keras.callbacks.Callback, not {type(callback).__name__}. "
                "Wrap a function in keras.callbacks.LambdaCallback."
            )
        for callback_class, hint in _UNSUPPORTED_CALLBACKS.items():
            if isinstance(callback, callback_class):
                raise InputError(f"callbacks cannot include a {callback_class.__name__}, since {hint}.")
    return callback_list
