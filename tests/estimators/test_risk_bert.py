import json
import shutil

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

from tests.support import save_tiny_backbone
from textrisk_tf import GLMRegressor, InputError, RiskBERTRegressor, TextRiskRegressor, embed, load
from textrisk_tf.data import simulate_from_pairs
from textrisk_tf.explain import token_attention
from textrisk_tf.layers.bert_encoder import BertEncoder, BertSettings
from textrisk_tf.report import plot_token_attention
from textrisk_tf.text.backbones import load_encoder


@pytest.mark.parametrize(
    ("kind", "pooling"), [("Bert", "mean"), ("Bert", "cls"), ("Bert", "pooler"), ("DistilBert", "mean")]
)
def test_vectors_match_keras_nlp_forward_pass(kind, pooling, claims, tmp_path):
    import keras_nlp

    backbone_directory = str(save_tiny_backbone(tmp_path, claims["note"], kind))
    encoder = load_encoder(backbone_directory, BertSettings(token_pooling=pooling, standardised=False))
    backbone = keras_nlp.models.Backbone.from_preset(backbone_directory)
    texts = ["The van overturned.", "A scuff on the door of the parked lorry, reported later."]
    vectors = encoder.encode_segments(tf.constant(texts)).values
    for vector, ids in zip(vectors, encoder.tokenizer(tf.constant(texts)).to_list(), strict=True):
        ids = np.array([[2, *ids, 3]])
        inputs = {"token_ids": ids, "padding_mask": np.ones_like(ids), "segment_ids": np.zeros_like(ids)}
        output = backbone({name: inputs[name] for name in backbone.input})
        states = output["sequence_output"][0] if kind == "Bert" else output[0]
        expected = (
            output["pooled_output"][0] if pooling == "pooler" else states[0] if pooling == "cls" else np.mean(states, 0)
        )
        # KerasNLP approximates BERT's GELU.
        np.testing.assert_allclose(vector, expected, atol=2e-3 if kind == "Bert" else 1e-5)


@pytest.mark.parametrize("segments", ["windows", "sentences"])
def test_long_text_is_segmented_without_truncation(tiny_backbone, claims, segments):
    encoder = load_encoder(tiny_backbone, BertSettings(segments, window=12))
    text = tf.constant([" ".join(claims["note"][:20])])
    ids = encoder.segment(text)
    assert ids.flat_values.numpy().tolist() == encoder.tokenizer(text).to_list()[0]
    assert max(ids.values.row_lengths()) <= 10


def test_invalid_backbone_is_rejected(tiny_backbone, tmp_path):
    shutil.copytree(tiny_backbone, tmp_path / "no_weights", ignore=shutil.ignore_patterns("*.h5"))
    (tmp_path / "gpt").mkdir()
    (tmp_path / "gpt" / "config.json").write_text(json.dumps({"model_type": "gpt2"}))
    for name, message in (
        ("bert_typo", "could not be loaded"),
        (tmp_path / "no_weights", "could not be loaded"),
        (tmp_path / "gpt", "is a gpt2"),
    ):
        with pytest.raises(InputError, match=message):
            load_encoder(str(name), BertSettings())


def test_frozen_fit_encodes_each_distinct_text_once(tiny_backbone, claims, monkeypatch):
    encoded_count = tf.Variable(0)
    encode_segments = BertEncoder.encode_segments

    def count_and_encode(self, text, training=False):
        encoded_count.assign_add(tf.size(text))
        return encode_segments(self, text, training)

    monkeypatch.setattr(BertEncoder, "encode_segments", count_and_encode)
    RiskBERTRegressor(text="note", backbone=tiny_backbone, epochs=3, verbose=False).fit(
        pd.concat([claims[:50]] * 4), "claims"
    )
    assert int(encoded_count) == 50


@pytest.mark.parametrize("mixed_precision", [False, True])
def test_fine_tuning_updates_only_top_layers_and_saves_backbone(
    tiny_backbone, claims, get_fitted_model, mixed_precision, tmp_path
):
    backbone_directory = shutil.copytree(tiny_backbone, tmp_path / "backbone")
    frame = claims[:300].assign(y=1 + 5 * claims["note"].str.contains("near the"))
    settings = {
        "trained_layers": 1,
        "backbone_rate": 1e-3,
        "epochs": 2,
        "mixed_precision": mixed_precision,
        "head": "linear",
        "components": ["bert"],
    }
    tuned = RiskBERTRegressor(
        text="note", backbone=str(backbone_directory), fine_tune=True, verbose=False, **settings
    ).fit(frame, "y")
    before, after = (
        model.model_.encoder_of("note", BertEncoder).transformer for model in (get_fitted_model("bert"), tuned)
    )
    unchanged = [
        np.array_equal(old.inner_kernel, new.inner_kernel) for old, new in zip(before.blocks, after.blocks, strict=True)
    ]
    assert unchanged == [True, False]
    assert tuned.history_.filter(like="overflowed").sum().tolist() == [0] * mixed_precision
    tuned.save(tmp_path / "tuned.keras")
    shutil.rmtree(backbone_directory)
    np.testing.assert_allclose(load(tmp_path / "tuned.keras").predict(frame), tuned.predict(frame), rtol=1e-6)
    tables = {
        name: token_attention(model, "The van overturned.", head=1)
        for name, model in (("frozen", get_fitted_model("bert")), ("tuned", tuned))
    }
    assert list(tables["tuned"].index) == ["[CLS]", "the", "van", "overturned", ".", "[SEP]"]
    np.testing.assert_allclose(tables["tuned"].sum(axis=1), 1, atol=1e-6)
    assert len(plot_token_attention(tables).axes) == 3


@pytest.mark.parametrize("fine_tune", [False, True])
def test_paper_preset_averages_cls_over_sentences(tiny_backbone, claims, fine_tune):
    model = RiskBERTRegressor(
        text="note", backbone=tiny_backbone, preset="paper", fine_tune=fine_tune, epochs=2, verbose=False
    )
    model.fit(claims[:200], "claims")
    assert model.history_["loss"].notna().tolist() == [False, True, True]
    encoder = model.model_.encoder_of("note")
    assert model.model_.component("bert").hidden.kernel.shape == (16, 16)
    np.testing.assert_allclose(
        model.attention(["One van. Two vans. Three."])["sentence_attention"][0], [1 / 3] * 3, rtol=1e-6
    )
    np.testing.assert_allclose(
        embed(["A van. A door."], encoder)[0], embed(["A van.", "A door."], encoder).mean(axis=0), atol=1e-5
    )


def test_paper_simulation_is_seeded_and_glm_recovers_its_slopes(claims):
    first = list(claims["note"][:50])
    second = list(claims["note"][50:100])
    phi = np.random.default_rng(0).normal(0, 0.2, (100, 8))
    frame, repeated_frame = (
        simulate_from_pairs(first + second, second + first, lambda texts: phi, rows=8000) for _ in range(2)
    )
    pd.testing.assert_frame_equal(frame, repeated_frame)
    assert frame["by_row"].value_counts().tolist() == [5600, 1600, 800]
    assert (frame["group"].nunique(), frame.groupby("text")["by_group"].nunique().max()) == (50, 1)
    assert frame["y"].sum() == pytest.approx(frame["best_rate"].sum(), rel=0.02)
    slopes = GLMRegressor(covariates=["x1", "x2"], verbose=False).fit(frame, "y").coefficients()["estimate"][1:]
    np.testing.assert_allclose(slopes, [0.2, 0.4], atol=0.02)


def test_history_keeps_the_epochs_of_both_networks(claims, tiny_backbone):
    settings = {"components": ["han", "bert"], "backbone": tiny_backbone, "epochs": 1, "verbose": False}
    history = TextRiskRegressor(text="note", **settings).fit(claims[:120], "claims").history_
    assert history.groupby("component")["epoch"].agg(list).to_dict() == {"bert": [0, 1], "han": [0, 1]}
