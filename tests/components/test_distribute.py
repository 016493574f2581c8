"""Logical devices must be configured before TensorFlow initializes, so the checks run in a subprocess."""

import tempfile
from pathlib import Path

from tests.support import PROJECT_ROOT, run_python


def test_training_on_two_devices():
    run_python("-m", "tests.components.test_distribute", cwd=PROJECT_ROOT)


def check_distributed_training(directory):
    import tensorflow as tf

    devices = [tf.config.LogicalDeviceConfiguration()] * 2
    tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], devices)

    import numpy as np
    from sklearn.metrics import mean_poisson_deviance

    from tests.graph_optimization import reduce_first_call_cost
    from tests.support import save_tiny_backbone
    from textrisk_tf import HANRegressor, RiskBERTRegressor, load
    from textrisk_tf.data import simulate_claims
    from textrisk_tf.dataset.fit_settings import Preset
    from textrisk_tf.layers.han_encoder import HANSettings
    from textrisk_tf.losses import ExponentialFamilyLoss
    from textrisk_tf.models import build_han, learn_vocabulary

    reduce_first_call_cost()
    claims = simulate_claims(421)
    strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    claims["claims"] += 5 * claims["note"].str.count("damage")
    # The last batch has one row, which leaves one device without any.
    train, validation = claims[:321], claims[321:]
    settings = {"text": "note", "covariates": ["speed"], "epochs": 2, "batch_size": 16, "verbose": False}

    # Without dropout, sharding each batch changes nothing but the rounding.
    shape = HANSettings(embedding_width=8, word_units=4, sentence_units=4, word_dropout=0.0, sentence_dropout=0.0)
    HANRegressor.presets = {None: Preset(("han",), {"han": {"shape": shape, "is_recurrent": True}})}
    single_device_model = HANRegressor(**settings, learning_rate=0.01)
    distributed_model = HANRegressor(**settings, learning_rate=0.01)
    single_device_model.fit(train, "claims", validation_data=validation)
    with strategy.scope():
        distributed_model.fit(train, "claims", validation_data=validation)
    assert len(distributed_model.model_.component("han").head.kernel.value.values) == 2
    assert distributed_model.card_["best_epoch"] > 0, distributed_model.history_
    np.testing.assert_allclose(
        distributed_model.history_["claims_deviance"], single_device_model.history_["claims_deviance"], rtol=1e-3
    )
    np.testing.assert_allclose(
        distributed_model.predict(validation), single_device_model.predict(validation), rtol=1e-3
    )
    distributed_model.save(directory / "model.keras")
    np.testing.assert_allclose(
        load(directory / "model.keras").predict(validation), distributed_model.predict(validation), rtol=1e-5
    )
    distributed_model.export(directory / "served")

    backbone = str(save_tiny_backbone(directory / "backbone", claims["note"]))
    with strategy.scope():
        bert = RiskBERTRegressor(**settings, components=["bert"], backbone=backbone, fine_tune=True)
        bert.fit(train, "claims")
        keras_model = build_han(learn_vocabulary(train["note"]), word_units=4, sentence_units=4)
        keras_model.compile("adam", ExponentialFamilyLoss("poisson"))
    assert bert.history_["claims_deviance"].min() < bert.history_["claims_deviance"][0]
    inputs = {"text": train["note"].to_numpy(object)[:320]}
    y = train["claims"].to_numpy()[:320]
    losses = keras_model.fit(inputs, y, epochs=2, verbose=0).history["loss"]
    assert losses[1] < losses[0]
    half_deviance = mean_poisson_deviance(y, keras_model.predict(inputs)["lambda"][:, 0]) / 2
    np.testing.assert_allclose(keras_model.evaluate(inputs, y, verbose=0), half_deviance, rtol=1e-4)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        check_distributed_training(Path(temporary_directory))
