"""Mixed precision and micro-batching in fine-tuning, tested on a CPU."""

import numpy as np
import pytest
import tensorflow as tf

from tests.support import run_command
from textrisk_tf import InputError, RiskBERTRegressor
from textrisk_tf.layers.bert_encoder import BertEncoder
from textrisk_tf.layers.transformer import Transformer
from textrisk_tf.text.backbones import load_encoder


@pytest.fixture(scope="module")
def fit_model(tiny_backbone, claims):
    """Return a function that runs two SGD steps on counts large enough to expose clipping and overflow float16."""
    frame = claims[:100].assign(y=1 + 3e9 * claims["note"].str.contains("near the"))
    settings = {
        "family": "poisson",
        "preset": "paper",
        "fine_tune": True,
        "epochs": 2,
        "learning_rate": 1e-11,
        "backbone_rate": 1e-11,
    }

    def fit(**overrides):
        model = RiskBERTRegressor(text="note", backbone=tiny_backbone, verbose=False, **settings, **overrides)
        # The validation rows repeat the training rows, so each step lowers their deviance.
        return model.fit(frame, "y", validation_data=frame.assign(note=frame["note"] + " ."))

    return fit


@pytest.fixture(scope="module")
def reference_model(fit_model):
    model = fit_model()
    assert model.history_["y_deviance"].diff().max() < -0.01
    return model


def assert_same_training(model, reference):
    changes = model.history_["y_deviance"].diff()[1:]
    expected_changes = reference.history_["y_deviance"].diff()[1:]
    np.testing.assert_allclose(changes, expected_changes, rtol=0.01)


def test_mixed_precision_neither_clips_nor_drops_steps_and_counts_overflows(fit_model, reference_model):
    model = fit_model(mixed_precision=True)
    # No gradient reaches the backbone while the head is zero.
    assert model.history_["overflowed_steps"].tolist() == [0, 0, 1]
    assert_same_training(model, reference_model)


def test_micro_batches_bound_the_tokens_and_match_the_full_batch_step(fit_model, reference_model, monkeypatch):
    max_token_count = tf.Variable(0)
    run = Transformer.run

    def record_token_count(self, ids, mask, dtype):
        max_token_count.assign(tf.maximum(max_token_count, tf.size(ids)))
        return run(self, ids, mask, dtype)

    monkeypatch.setattr(Transformer, "run", record_token_count)
    monkeypatch.setattr(BertEncoder, "micro_batch_tokens", 1024)
    model = fit_model()
    assert 0 < int(max_token_count) <= 1024
    assert_same_training(model, reference_model)


def test_a_text_over_the_budget_is_a_separate_micro_batch(tiny_backbone, monkeypatch):
    monkeypatch.setattr(BertEncoder, "micro_batch_tokens", 24)
    encoder = load_encoder(tiny_backbone, {"window": 12})
    texts = tf.constant(["van", "", "van", "van", "van " * 100, "van"])
    assert encoder.split_micro_batches(texts).numpy().tolist() == [0, 3, 4, 5, 6]
    assert encoder.split_micro_batches(texts[:0]).numpy().tolist() == [0]


def test_float32_products_are_not_rounded_to_tensor_float_32():
    assert not tf.config.experimental.tensor_float_32_execution_enabled()


@pytest.mark.parametrize(
    ("options", "expected_fine_tune", "expected_components"),
    [
        ("--fine-tune", True, None),
        ("--bfloat16", False, None),
        ("--fine-tune --component bert", True, ["bert"]),
        ("--fine-tune --component linear", True, ["linear", "bert"]),
    ],
)
def test_bert_options_imply_the_bert_component(options, expected_fine_tune, expected_components, tmp_path, monkeypatch):
    estimators = []

    def record_estimator(estimator, *args, **kwargs):
        estimators.append(estimator)
        raise InputError("Stopped before the download.")

    monkeypatch.setattr(RiskBERTRegressor, "fit", record_estimator)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "claims.csv").write_text("note,claims\nhail,1\nfire,2\n")
    run_command(*f"fit claims.csv --text note --target claims --out model.keras {options}".split())
    (estimator,) = estimators
    assert (estimator.fine_tune, estimator.components) == (expected_fine_tune, expected_components)
