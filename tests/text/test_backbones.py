"""Loading of backbones from each supported filename layout."""

import json
import shutil

import keras
import ml_dtypes
import numpy as np
import pytest
import sentencepiece
from safetensors.numpy import load_file, save_file
from sklearn.base import clone
from tokenizers import BertWordPieceTokenizer, ByteLevelBPETokenizer

from tests.hub import EUROPEAN_TEXTS, download_hub_file
from tests.support import force_component_weights, randomize_weights, run_command
from textrisk_tf import InputError, RiskBERTRegressor, embed, load
from textrisk_tf.explain import explain_record, token_attention
from textrisk_tf.export import SessionModel
from textrisk_tf.text.backbones import load_encoder

# Grappler fuses the transformer's ops.
pytestmark = pytest.mark.usefixtures("grappler")

TEXTS = ["hail", *EUROPEAN_TEXTS, "足場から墜落した。"]
# The first value of each text's embedding in sentence-transformers 6.3, index unit length; for E5, after "query: ".
SENTENCE_TRANSFORMERS = {
    "sentence-transformers/all-MiniLM-L6-v2": (256, [-0.114935, -0.022745, -0.00745, 0.024263]),
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2": (128, [0.010184, 0.020834, -0.007988, 0.053031]),
    "intfloat/e5-small-v2": (512, [-0.093097, -0.048734, -0.067834, -0.047941]),
}
SMALL_BERT = "google/bert_uncased_L-2_H-128_A-2"


def write_json(directory, files):
    for name, content in files.items():
        (directory / name).parent.mkdir(exist_ok=True)
        (directory / name).write_text(json.dumps(content))
    return directory


def make_sentence_model_files(pooling, *extra_modules):
    modules = {"Transformer": "", "Pooling": "1_Pooling"} | dict.fromkeys(extra_modules, "")
    module_configs = [{"type": f"sentence_transformers.models.{kind}", "path": path} for kind, path in modules.items()]
    return {"modules.json": module_configs, "1_Pooling/config.json": pooling}


@pytest.mark.parametrize("name", SENTENCE_TRANSFORMERS)
def test_embeddings_match_sentence_transformers(name):
    download_hub_file(name, "config.json")
    encoder = load_encoder(f"hf://{name}")
    window, expected = SENTENCE_TRANSFORMERS[name]
    assert encoder.window == window
    np.testing.assert_allclose(embed(TEXTS, encoder)[:, 0], expected, atol=2e-6)


def test_bfloat16_has_small_error_and_is_saved(tiny_backbone, claims, tmp_path):
    notes = claims["note"][:40]
    max_difference = np.abs(embed(notes, tiny_backbone, bfloat16=True) - embed(notes, tiny_backbone)).max()
    assert 1e-6 < max_difference < 0.02
    claims[:200].to_csv(tmp_path / "claims.csv", index=False)
    options = ("--model", "bert", "--component", "bert", "--backbone", tiny_backbone, "--bfloat16", "--epochs", 2)
    columns = ("--target", "claims", "--text", "note")
    assert run_command("fit", tmp_path / "claims.csv", *columns, *options, "--out", tmp_path / "model.keras") == 0
    model = load(tmp_path / "model.keras")
    assert model.model_.component("bert").encoders[0].settings.bfloat16
    with SessionModel(model.export(tmp_path)) as served:
        np.testing.assert_allclose(served.run({"note": notes})["lambda"][:, 0], model.predict(notes), rtol=1e-3)


@pytest.fixture
def small_bert(tmp_path):
    """A checkpoint in the layout of transformers 5, with tokenizer.json and no vocab.txt."""
    for filename in ("config.json", "model.safetensors"):
        shutil.copyfile(download_hub_file(SMALL_BERT, filename), tmp_path / filename)
    BertWordPieceTokenizer(download_hub_file(SMALL_BERT, "vocab.txt")).save(str(tmp_path / "tokenizer.json"))
    return tmp_path


def test_sharded_bfloat16_checkpoint_loads_without_pooler(small_bert):
    tensors = load_file(small_bert / "model.safetensors")
    (small_bert / "model.safetensors").unlink()
    shards = {key: f"{index % 2}.safetensors" for index, key in enumerate(tensors) if "pooler" not in key}
    for shard in set(shards.values()):
        shard_tensors = {key: tensors[key].astype(ml_dtypes.bfloat16) for key in shards if shards[key] == shard}
        save_file(shard_tensors, small_bert / shard)
    write_json(small_bert, {"model.safetensors.index.json": {"weight_map": shards}})
    np.testing.assert_allclose(embed(TEXTS, small_bert), embed(TEXTS, f"hf://{SMALL_BERT}"), atol=3e-3)
    with pytest.raises(InputError, match="no pooler"):
        load_encoder(small_bert, {"token_pooling": "pooler"})


@pytest.mark.parametrize(
    ("pooling", "pool"),
    [
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, lambda states: states[0]),
        ({"pooling_mode": "max"}, lambda states: states.max(axis=0)),
    ],
)
def test_model_pooling_window_and_prompt_apply_unless_overridden(small_bert, pooling, pool):
    default_encoder = load_encoder(small_bert)
    prompts = {"prompts": {"claim": "claim: "}, "default_prompt_name": "claim"}
    config_files = {"sentence_bert_config.json": {"max_seq_length": 7}, "config_sentence_transformers.json": prompts}
    write_json(small_bert, make_sentence_model_files(pooling) | config_files)
    tokenizer = BertWordPieceTokenizer.from_file(download_hub_file(SMALL_BERT, "vocab.txt"))
    expected = []
    for window in ("claim: wind and rain", "claim: hit the roof"):
        ids = np.array([tokenizer.encode(window).ids])
        vector = pool(default_encoder.transformer.run(ids, ids >= 0)[0][0].numpy())
        expected.append(vector / np.linalg.norm(vector))
    actual = embed(["wind and rain hit the roof", "hail", ""], small_bert)
    np.testing.assert_allclose(actual[[0, 2]], [np.mean(expected, axis=0), np.zeros(128)], atol=1e-6)
    overridden_vectors = embed(TEXTS, small_bert, token_pooling="mean", window=256, prompt="")
    np.testing.assert_allclose(overridden_vectors, embed(TEXTS, default_encoder), atol=1e-6)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"config.json": {"model_type": "gpt2"}}, "is a gpt2"),
        ({"config.json": {"model_type": "bert", "hidden_act": "relu"}}, "hidden_act='relu'"),
        ({"config.json": {"class_name": "GPT2Backbone"}}, "is a GPT2Backbone"),
        ({"tokenizer_config.json": {"tokenizer_class": "BertJapaneseTokenizer"}}, "is a BertJapaneseTokenizer"),
        (make_sentence_model_files({"pooling_mode": "lasttoken"}), "pools by lasttoken"),
        (make_sentence_model_files({"pooling_mode": ["cls", "mean"]}), "pools by cls and mean"),
        (make_sentence_model_files({"pooling_mode": "mean"}, "Dense"), "has a Dense module"),
        ({}, "no model.safetensors"),
    ],
)
def test_unsupported_model_raises_before_loading_weights(files, message, tmp_path):
    (tmp_path / "vocab.txt").write_text("[UNK]\n[CLS]\n[SEP]\n")
    with pytest.raises(InputError, match=message):
        load_encoder(write_json(tmp_path, {"config.json": {"model_type": "bert"}} | files))


def to_hugging_face_tensors(backbone):
    """Convert KerasNLP's RoBERTa weights to those of a RobertaModel, with two unused positions and a token type."""
    token_type = np.linspace(-1, 1, backbone.hidden_dim, dtype="float32")[None]
    positions = np.pad(backbone.embeddings.position_embedding.weights[0].numpy() - token_type, [(2, 0), (0, 0)])
    tables = {"word": backbone.token_embedding.embeddings.numpy(), "position": positions, "token_type": token_type}
    tensors = {f"embeddings.{name}_embeddings.weight": table for name, table in tables.items()}
    (layer,) = backbone.transformer_layers
    attention = layer._self_attention_layer
    block = {f"attention.self.{name}": getattr(attention, f"{name}_dense") for name in ("query", "key", "value")} | {
        "attention.output.dense": attention.output_dense,
        "attention.output.LayerNorm": layer._self_attention_layer_norm,
        "intermediate.dense": layer._feedforward_intermediate_dense,
        "output.dense": layer._feedforward_output_dense,
        "output.LayerNorm": layer._feedforward_layer_norm,
    }
    sublayers = {f"encoder.layer.0.{name}": sublayer for name, sublayer in block.items()}
    for name, sublayer in (sublayers | {"embeddings.LayerNorm": backbone.embeddings_layer_norm}).items():
        weight, bias = sublayer.get_weights()
        tensors[f"{name}.weight"] = weight.reshape(-1, bias.size).T.squeeze().copy()
        tensors[f"{name}.bias"] = bias.ravel()
    return tensors


def compute_mean_state(backbone, ids):
    states = np.mean(backbone({"token_ids": np.array([ids]), "padding_mask": np.ones((1, len(ids)))})[0], axis=0)
    return states / np.linalg.norm(states)


@pytest.mark.parametrize("prefix", ["", "roberta."])
def test_roberta_checkpoint_matches_keras_nlp(prefix, tmp_path):
    import keras_nlp

    tokenizer = ByteLevelBPETokenizer()
    tokenizer.train_from_iterator(TEXTS * 2, 300, show_progress=False, special_tokens=["<s>", "<pad>", "</s>", "<unk>"])
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    backbone = keras_nlp.models.RobertaBackbone(300, 1, 2, 8, 12, max_sequence_length=128)
    randomize_weights(backbone)
    save_file(
        {prefix + key: value for key, value in to_hugging_face_tensors(backbone).items()},
        tmp_path / "model.safetensors",
    )
    config = {"model_type": "roberta", "num_hidden_layers": 1, "num_attention_heads": 2, "layer_norm_eps": 1e-5}
    write_json(tmp_path, {"config.json": config})
    expected = [compute_mean_state(backbone, [0, *tokenizer.encode(f"claim: {text}").ids, 2]) for text in TEXTS]
    np.testing.assert_allclose(embed(TEXTS, tmp_path, prompt="claim: "), expected, atol=1e-5)


@pytest.fixture(scope="module")
def xlm_roberta(claims, tmp_path_factory):
    """A `keras_nlp` backbone and its tokenizer."""
    import keras_nlp

    keras.utils.set_random_seed(0)
    prefix = tmp_path_factory.mktemp("sentencepiece") / "unigram"
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([*claims["note"], *TEXTS]), model_prefix=prefix, vocab_size=150, minloglevel=2
    )
    backbone = keras_nlp.models.XLMRobertaBackbone(152, 1, 2, 8, 12, max_sequence_length=128)
    randomize_weights(backbone)
    return backbone, keras_nlp.models.XLMRobertaTokenizer(f"{prefix}.model")


def test_keras_nlp_object_and_preset_match_keras_nlp(xlm_roberta, tmp_path):
    backbone, tokenizer = xlm_roberta
    subword_ids = sentencepiece.SentencePieceProcessor(model_proto=tokenizer.proto).encode(TEXTS)
    expected = [
        compute_mean_state(backbone, [0, *(token_id + 1 if token_id else 3 for token_id in ids), 2])
        for ids in subword_ids
    ]
    np.testing.assert_allclose(embed(TEXTS, backbone, tokenizer), expected, atol=1e-5)
    backbone.save_to_preset(str(tmp_path))
    tokenizer.save_to_preset(str(tmp_path))
    np.testing.assert_allclose(embed(TEXTS, tmp_path), expected, atol=1e-5)
    with pytest.raises(InputError, match="holds no tokenizer"):
        embed(TEXTS, backbone)


@force_component_weights()
def test_sentencepiece_model_with_prompt_fits_saves_exports_and_explains(xlm_roberta, claims, tmp_path):
    backbone, tokenizer = xlm_roberta
    settings = {"backbone": backbone, "tokenizer": tokenizer, "prompt": "the ", "epochs": 5, "verbose": False}
    # A target that is learnable from a backbone with random weights.
    signal = embed(claims["note"][:300], backbone, tokenizer=tokenizer)[:, 0]
    frame = claims[:300].assign(y=np.exp(signal / signal.std() - np.mean(signal / signal.std())))
    model = clone(RiskBERTRegressor(text="note", components=["bert"], **settings)).fit(frame, "y")
    means = model.predict(TEXTS)
    assert len(set(means)) == len(TEXTS)
    model.save(tmp_path / "model.keras")
    np.testing.assert_allclose(load(tmp_path / "model.keras").predict(TEXTS), means, rtol=1e-6)
    with SessionModel(model.export(tmp_path)) as served:
        np.testing.assert_allclose(served.run({"note": TEXTS})["lambda"][:, 0], means, rtol=1e-5)
    assert "".join(token_attention(model, "van").index) == "<s>▁the▁van</s>"
    words = explain_record(model, frame[:1].assign(note="☃ the van sunk")).words
    assert (words["word_attention"] > 0).tolist() == [True] * 3
