"""Keras callbacks in `fit`, against the model's own history."""

from dataclasses import replace
from importlib.util import find_spec
from unittest import mock

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

from textrisk_tf import GLMRegressor, InputError, RiskBERTRegressor, TextRiskClassifier
from textrisk_tf.components.neural import bert_learner


class HookRecorder(keras.callbacks.Callback):
    """Records the hooks, and stops the HAN after the second batch of its second epoch."""

    def __init__(self):
        super().__init__()
        self.events = []

    def on_train_begin(self, logs=None):
        self.events.append("begin")

    def on_epoch_begin(self, epoch, logs=None):
        self.events.append((self.model.network.name, epoch))

    def on_train_batch_end(self, batch, logs=None):
        self.last_batch = (batch, logs["loss"])
        self.model.stop_training = batch == 1 and [event[0] for event in self.events].count("han") == 2

    def on_train_end(self, logs=None):
        self.events.append("end")


@pytest.fixture(scope="module")
def three_stage_fit(tmp_path_factory, claims, tiny_backbone):
    """Fit RiskBERT's head, fine-tune it, and train a HAN. The head has one epoch, and the others up to five."""
    directory = tmp_path_factory.mktemp("logs")
    recorder = HookRecorder()
    callbacks = [
        recorder,
        keras.callbacks.CSVLogger(directory / "epochs.csv"),
        # No epoch improves by `min_delta`, so this stops a stage after its third.
        keras.callbacks.EarlyStopping(min_delta=1e9, patience=2, restore_best_weights=True),
    ]
    # TensorFlow does not depend on the package that writes the summaries.
    if find_spec("tensorboard"):
        callbacks.append(keras.callbacks.TensorBoard(directory, histogram_freq=1, write_steps_per_second=True))
    model = RiskBERTRegressor(
        text="note", components=["bert", "han"], backbone=tiny_backbone, fine_tune=True, epochs=5, verbose=False
    )
    with mock.patch.object(bert_learner, "BERT_HEAD_TRAINING", replace(bert_learner.BERT_HEAD_TRAINING, epochs=1)):
        model.fit(claims[:150], ["claims", "Vitesse (km/h)"], callbacks=callbacks)
    return model.history_.query("epoch > 0"), recorder, directory


def test_csv_logger_has_every_epoch_of_every_stage(three_stage_fit):
    history, _, directory = three_stage_fit
    log = pd.read_csv(directory / "epochs.csv")
    assert log["epoch"].tolist() == list(range(6))
    assert log["stage"].tolist() == [1, 2, 2, 2, 3, 3]
    np.testing.assert_allclose(
        log[["stage_epoch", "loss", "learning_rate", "val_claims_deviance"]],
        history[["epoch", "loss", "learning_rate", "claims_deviance"]],
    )
    np.testing.assert_allclose(log["val_loss"] ** 2, history.filter(like="_deviance").prod(axis=1))


def test_stop_training_ends_only_the_current_stage(three_stage_fit):
    history, recorder, _ = three_stage_fit
    assert recorder.events == ["begin", *zip(["bert"] * 4 + ["han"] * 2, range(6), strict=True), "end"]
    assert recorder.params["steps"] > 2
    assert recorder.last_batch == (1, history["loss"].iloc[-1])


def test_tensorboard_has_a_step_for_each_epoch(three_stage_fit):
    pytest.importorskip("tensorboard")
    history, _, directory = three_stage_fit
    deviances = [
        (event.step, tf.make_ndarray(value.tensor))
        for path in (directory / "validation").iterdir()
        for event in tf.compat.v1.train.summary_iterator(str(path))
        for value in event.summary.value
        if value.tag == "epoch_claims_deviance"
    ]
    np.testing.assert_allclose(deviances, list(enumerate(history["claims_deviance"])), rtol=1e-6)


def test_callbacks_do_not_change_a_classifier(claims):
    rows = claims[:150]
    classifier = TextRiskClassifier(text="note", components=["han"], n_splits=2, epochs=2, verbose=False)
    expected_history = classifier.fit(rows, "Région").history_
    expected_fingerprint = classifier.fingerprint_
    history_callback = keras.callbacks.History()
    classifier.fit(rows, "Région", callbacks=[history_callback])
    pd.testing.assert_frame_equal(classifier.history_, expected_history)
    assert classifier.fingerprint_ == expected_fingerprint
    assert history_callback.history["val_Région_deviance"] == expected_history["Région_deviance"][1:].tolist()


@pytest.mark.parametrize(
    ("callback", "message"),
    [
        (print, "LambdaCallback"),
        (keras.callbacks.ModelCheckpoint("model.keras"), "Use `checkpoint`"),
        (keras.callbacks.ReduceLROnPlateau(), "Use `learning_rate`"),
    ],
)
def test_unsupported_callback_is_refused(claims, callback, message):
    with pytest.raises(InputError, match=message):
        TextRiskClassifier(text="note").fit(claims, "Région", callbacks=[callback])


def test_model_without_a_network_warns(claims):
    with pytest.warns(UserWarning, match="callbacks were not called"):
        GLMRegressor(covariates=["Région"], verbose=False).fit(claims, "claims", callbacks=[keras.callbacks.History()])
