"""The encoders that run through KerasNLP's own forward pass."""

import io
import json
import os
import shutil
import zipfile

import keras_nlp
import numpy as np
import pytest
import sentencepiece
import tensorflow as tf
from tokenizers import Tokenizer

from tests.hub import EUROPEAN_TEXTS
from tests.support import force_component_weights, keep_last_epoch, randomize_weights, run_python
from tests.tiny_checkpoints import save_modern_bert, save_mpnet
from textrisk_tf import InputError, RiskBERTRegressor, embed, load
from textrisk_tf.explain import token_attention
from textrisk_tf.export import SessionModel
from textrisk_tf.export.op_check import find_unservable_ops
from textrisk_tf.layers import BertEncoder
from textrisk_tf.layers.keras_nlp_transformer import ENCODER_CLASSES
from textrisk_tf.text.backbones import load_encoder
from textrisk_tf.text.backbones.tokenizers import load_tokenizer

TEXTS = ["hail", "Call |||PHONE|||     at the cafe\u0301", *EUROPEAN_TEXTS]
# The first value of each text's mean state at unit length, from transformers 5 on the same checkpoints.
TRANSFORMERS_VALUES = {
    save_mpnet: [0.26203, 0.279553, 0.297228, 0.327114],
    save_modern_bert: [0.227308, -0.501175, -0.709244, -0.473935],
}
DIMENSIONS = {"num_layers": 1, "hidden_dim": 8, "intermediate_dim": 12}
EXTRA_ARGUMENTS = {
    "AlbertBackbone": {"embedding_dim": 4, "num_layers": 3},
    "DebertaV3Backbone": {"bucket_size": 8},
    "ElectraBackbone": {"embedding_dim": 4},
    "MobileBertBackbone": {"embedding_dim": 4, "intra_bottleneck_dim": 4, "num_feedforward_networks": 1},
    "RoformerV2Backbone": {"head_size": 4},
}


def build_backbone(architecture):
    head_arguments = {} if architecture == "FNetBackbone" else {"num_heads": 2}
    arguments = DIMENSIONS | head_arguments | EXTRA_ARGUMENTS.get(architecture, {})
    backbone = getattr(keras_nlp.models, architecture)(300, **arguments)
    randomize_weights(backbone)
    return backbone


def compute_states(backbone, ids):
    token_ids = np.array([ids], "int32")
    inputs = {"token_ids": token_ids, "padding_mask": np.ones_like(token_ids), "segment_ids": np.zeros_like(token_ids)}
    outputs = backbone({name: inputs[name] for name in backbone.input})
    return (outputs["sequence_output"] if isinstance(outputs, dict) else outputs)[0].numpy()


@pytest.fixture(scope="module")
def word_tokenizer():
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "hail", "hit", "the", "roof"]
    return keras_nlp.models.ElectraTokenizer(words)


@pytest.fixture(scope="module")
def modern_bert(tmp_path_factory):
    return save_modern_bert(tmp_path_factory.mktemp("modern_bert"))


@pytest.mark.parametrize("save_checkpoint", TRANSFORMERS_VALUES)
def test_checkpoint_matches_transformers(save_checkpoint, tmp_path):
    vectors = embed(TEXTS, save_checkpoint(tmp_path))
    np.testing.assert_allclose(vectors[:, 0], TRANSFORMERS_VALUES[save_checkpoint], atol=1e-5)


# The other three are tested with their own tokenizers.
@pytest.mark.parametrize(
    "architecture", sorted(ENCODER_CLASSES.keys() - {"DebertaV3Backbone", "ModernBertBackbone", "MPNetBackbone"})
)
def test_padded_batch_matches_keras_nlp_on_each_text(architecture, word_tokenizer):
    backbone = build_backbone(architecture)
    encoder = load_encoder(backbone, {"standardised": False}, word_tokenizer)
    encode = tf.function(encoder, autograph=False).get_concrete_function(tf.TensorSpec([None], tf.string))
    assert find_unservable_ops(encode.graph.as_graph_def()) == []
    outputs = encode(tf.constant(["hail", "hail hit the roof", ""]))
    for row_index, ids in enumerate([[2, 5, 3], [2, 5, 6, 7, 8, 3]]):
        states = compute_states(backbone, ids)
        np.testing.assert_allclose(outputs["vector"][row_index], states.mean(axis=0), atol=1e-5)
        products = np.maximum(states[1:-1] @ states.mean(axis=0), 1e-30)
        np.testing.assert_allclose(outputs["word_attention"][row_index], products / products.sum(), atol=1e-5)


def test_training_one_shared_layer_trains_all_but_pooler(word_tokenizer):
    encoder = load_encoder(build_backbone("AlbertBackbone"), {"trained_layers": 1}, word_tokenizer)
    assert encoder.settings.trained_layers == 3
    assert [layer.name for layer in encoder.transformer.backbone.layers if not layer.trainable] == ["pooled_dense"]


def test_unpadded_backbone_has_gradients_and_accepts_empty_batch(word_tokenizer):
    encoder = load_encoder(build_backbone("FNetBackbone"), {"trained_layers": 1}, word_tokenizer)

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string)], autograph=False)
    def compute_gradient_norms(texts):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(encoder.encode_segments(texts, training=True).values[:, 0])
        variables = [variable.value for variable in encoder.transformer.trainable_variables]
        return tf.linalg.global_norm(tape.gradient(loss, variables))

    assert 0 < compute_gradient_norms(["hail", "hail hit the roof"]) < np.inf
    assert compute_gradient_norms([""]) == 0


def test_sentencepiece_preset_matches_keras_nlp(claims, tmp_path):
    proto = io.BytesIO()
    special_ids = {"pad_id": 0, "bos_id": 1, "eos_id": 2, "unk_id": 3}
    special_pieces = {"pad_piece": "[PAD]", "bos_piece": "[CLS]", "eos_piece": "[SEP]", "unk_piece": "[UNK]"}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(claims["note"]),
        model_writer=proto,
        vocab_size=100,
        minloglevel=2,
        **special_ids,
        **special_pieces,
    )
    backbone = build_backbone("DebertaV3Backbone")
    backbone.save_to_preset(str(tmp_path))
    keras_nlp.models.DebertaV3Tokenizer(proto.getvalue()).save_to_preset(str(tmp_path))
    texts = [*TEXTS[:2], "[SEP] the van"]
    subword_ids = sentencepiece.SentencePieceProcessor(model_proto=proto.getvalue()).encode(texts)
    expected = [compute_states(backbone, [1, *ids, 2]).mean(axis=0) for ids in subword_ids]
    np.testing.assert_allclose(embed(texts, tmp_path, standardised=False), expected, atol=1e-5)


def test_keras_nlp_byte_pair_tokenizer_keeps_added_tokens(modern_bert):
    tokenizer = load_tokenizer(keras_nlp.models.ModernBertTokenizer.from_preset(str(modern_bert)))
    text = "Call |||PHONE|||     at the cafe"
    ids = [tokenizer.start_id, *tokenizer(tf.constant([text])).to_list()[0], tokenizer.end_id]
    assert ids == Tokenizer.from_file(str(modern_bert / "tokenizer.json")).encode(text).ids


def test_long_window_is_capped_and_whole_text_is_read(modern_bert):
    encoder = load_encoder(modern_bert, {"window": 8192})
    segment_lengths = encoder.segment(tf.constant(["x" * 5000])).values.row_lengths().numpy()
    assert (encoder.window, len(segment_lengths), segment_lengths.sum()) == (2048, 3, 5000)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"model_type": "modernbert", "mlp_bias": True}, "mlp_bias=True"),
        ({"model_type": "mpnet", "hidden_act": "relu"}, "hidden_act='relu'"),
        ({"model_type": "mpnet", "auto_map": {"AutoModel": "custom.Model"}}, "auto_map="),
        ({"model_type": "mpnet"}, "no model.safetensors"),
    ],
)
def test_unsupported_checkpoint_raises(config, message, tmp_path):
    (tmp_path / "vocab.txt").write_text("[UNK]\n[CLS]\n[SEP]\n")
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(InputError, match=message):
        load_encoder(tmp_path)


def test_older_keras_nlp_names_required_release(modern_bert, monkeypatch):
    monkeypatch.delattr(keras_nlp.models, "ModernBertBackbone")
    with pytest.raises(InputError, match=r"needs keras-nlp 0\.33 or later"):
        load_encoder(modern_bert)


@pytest.mark.parametrize("setting", ["bfloat16", "mixed_precision"])
def test_reduced_precision_raises(setting, modern_bert, claims):
    estimator = RiskBERTRegressor(text="note", backbone=modern_bert, components=["bert"], **{setting: True})
    with pytest.raises(InputError, match=f"Omit {setting}"):
        estimator.fit(claims[:100], "claims")


@pytest.fixture(scope="module")
def tuned_model(modern_bert, claims, tmp_path_factory):
    backbone = shutil.copytree(modern_bert, tmp_path_factory.mktemp("tuned") / "backbone")
    settings = {"fine_tune": True, "trained_layers": 1, "backbone_rate": 1e-2, "epochs": 1, "batch_size": 32}
    # This preset has one training stage and no text pipeline, so it traces in half the time.
    model = RiskBERTRegressor(text="note", backbone=str(backbone), preset="paper", window=32, verbose=False, **settings)
    with force_component_weights(), keep_last_epoch():
        model.fit(claims[:120], "claims")
    shutil.rmtree(backbone)
    return model


@pytest.fixture(scope="module")
def model_path(tuned_model, tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "model.keras"
    tuned_model.save(path)
    return path


def test_fine_tuning_updates_only_top_layer(tuned_model, modern_bert):
    pretrained = load_encoder(modern_bert).transformer.backbone
    tuned = tuned_model.model_.encoder_of("note", BertEncoder).transformer.backbone
    changed_layers = [
        layer.name
        for layer in tuned.layers
        if layer.weights and not all(map(np.array_equal, layer.weights, pretrained.get_layer(layer.name).weights))
    ]
    assert changed_layers == ["transformer_layer_1"]


def test_export_matches_model(tuned_model, tmp_path):
    means = tuned_model.predict([*TEXTS, ""])
    assert len(set(means)) == len(means)
    with SessionModel(tuned_model.export(tmp_path)) as served:
        np.testing.assert_allclose(served.run({"note": [*TEXTS, ""]})["lambda"][:, 0], means, rtol=1e-5)


def test_token_attention_raises(tuned_model):
    with pytest.raises(InputError, match="ModernBertBackbone returns no token-to-token attention"):
        token_attention(tuned_model, "hail")


def test_saved_model_loads_offline_in_new_process(tuned_model, model_path):
    script = (
        "import json, sys, textrisk_tf; model = textrisk_tf.load(sys.argv[1]); "
        "print(json.dumps([model.fingerprint_, model.predict(sys.argv[2:]).tolist()]))"
    )
    result = run_python("-c", script, model_path, *TEXTS, env=os.environ | {"HF_HUB_OFFLINE": "1"})
    fingerprint, means = json.loads(result.stdout)
    assert fingerprint == tuned_model.fingerprint_
    np.testing.assert_allclose(means, tuned_model.predict(TEXTS), rtol=1e-5)


@pytest.mark.parametrize(
    ("original", "replacement", "message"),
    [
        ('"ModernBertBackbone"', '"GPT2Backbone"', "architecture must be one of"),
        ('"arguments": {', '"arguments": {"dtype": {"class_name": "Dense"}, ', "dtype must be a scalar"),
    ],
)
def test_model_file_cannot_name_other_classes(model_path, original, replacement, message, tmp_path):
    with zipfile.ZipFile(model_path) as source, zipfile.ZipFile(tmp_path / "edited.keras", "w") as target:
        for name in source.namelist():
            content = source.read(name)
            target.writestr(name, content.decode().replace(original, replacement) if name == "config.json" else content)
    with pytest.raises(InputError, match=message):
        load(tmp_path / "edited.keras")
