"""Compare the in-graph tokenizers with Hugging Face's."""

import json
import shutil

import pandas as pd
import pytest
import tensorflow as tf
from hypothesis import example, given
from hypothesis import strategies as st
from tokenizers import BertWordPieceTokenizer, Tokenizer

from tests.hub import EUROPEAN_TEXTS, download_hub_file
from textrisk_tf import InputError
from textrisk_tf.text.backbones.tokenizers import load_tokenizer

# For each model, the vocabulary files that predate tokenizer.json.
HUB_MODELS = {
    "sentence-transformers/all-MiniLM-L6-v2": ["vocab.txt"],
    "google-bert/bert-base-cased": ["vocab.txt"],
    "FacebookAI/roberta-base": ["vocab.json", "merges.txt"],
    "FacebookAI/xlm-roberta-base": ["sentencepiece.bpe.model"],
    "sentence-transformers/all-mpnet-base-v2": ["vocab.txt", "tokenizer_config.json"],
    "answerdotai/ModernBERT-base": [],
    "albert/albert-base-v2": [],
}
EDGE_CASE_TEXT = (
    "Héllo  İstanbul ΟΔΟΣ straße 車が衝突した 한국어 🚗💥👨‍👩‍👧 a\x00b\x1a\u200b\x85 “V2’s” we'll ½\u00a0x \n\n\t y  "
    + "z" * 101
)


def trace_tokenizer(tokenizer):
    function = tf.function(tokenizer.call, input_signature=[tf.TensorSpec([None], tf.string)], autograph=False)
    return lambda texts: function(tf.constant(texts, tf.string)).to_list()


def encode_reference(reference_tokenizer, texts):
    reference_tokenizer.no_truncation()
    reference_tokenizer.no_padding()
    return [encoding.ids for encoding in reference_tokenizer.encode_batch(texts, add_special_tokens=False)]


@pytest.fixture(scope="module", params=HUB_MODELS)
def model_name(request):
    return request.param


@pytest.fixture(scope="module")
def reference_tokenizer(model_name):
    return Tokenizer.from_file(download_hub_file(model_name, "tokenizer.json"))


@pytest.fixture(scope="module")
def tokenize(model_name, reference_tokenizer):
    return trace_tokenizer(load_tokenizer(f"hf://{model_name}"))


@given(text=st.text(st.characters(max_codepoint=0x17F) | st.sampled_from(list(EDGE_CASE_TEXT)), max_size=60))
@example(text=EDGE_CASE_TEXT)
@example(text="ｶﾞｽ ㈱①ＡＢ１２ e\u0301 ﬁ a▁b ▁c x///y 1000000 ......" + " ".join(EUROPEAN_TEXTS))
@example(text="``it'' |||EMAIL_ADDRESS|||[unused1] [unused12]x" + " " * 27 + "y \t  z")
def test_ids_match_on_edge_cases(tokenize, reference_tokenizer, text):
    assert tokenize([text, ""]) == encode_reference(reference_tokenizer, [text, ""])


def test_ids_match_on_real_text(tokenize, reference_tokenizer, data_directory):
    for dataset_name, column in (("nmvccs", "summary"), ("rail", "narrative"), ("japan_fatal", "text")):
        texts = pd.read_parquet(data_directory / dataset_name / "valid.parquet")[column].tolist()[:200]
        assert tokenize(texts) == encode_reference(reference_tokenizer, texts)


@pytest.mark.parametrize("model_name", [name for name, filenames in HUB_MODELS.items() if filenames], indirect=True)
def test_directory_without_tokenizer_json_gives_same_ids(model_name, reference_tokenizer, tmp_path):
    for filename in HUB_MODELS[model_name]:
        shutil.copy(download_hub_file(model_name, filename), tmp_path)
    tokenizer = load_tokenizer(tmp_path)
    assert [tokenizer.start_id, tokenizer.end_id] == reference_tokenizer.encode("").ids[:2]
    tokenize = trace_tokenizer(tokenizer)
    texts = [EDGE_CASE_TEXT, *EUROPEAN_TEXTS]
    assert tokenize(texts) == encode_reference(reference_tokenizer, texts)
    assert tokenize([]) == []


@pytest.fixture
def german_tokenizer():
    vocabulary = ["[UNK]", "[CLS]", "[SEP]", "tür", "tur"]
    return BertWordPieceTokenizer({token: token_id for token_id, token in enumerate(vocabulary)}, strip_accents=False)


def test_uncased_tokenizer_can_keep_accents(german_tokenizer, tmp_path):
    german_tokenizer.save(str(tmp_path / "tokenizer.json"))
    assert (
        trace_tokenizer(load_tokenizer(tmp_path))(["TÜR Tur"])
        == encode_reference(german_tokenizer, ["TÜR Tur"])
        == [[3, 4]]
    )


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"added_tokens": [{"content": "subro", "special": False}]}, "words added"),
        ({"pre_tokenizer": {"type": "Digits"}}, "is a WordPiece after BertNormalizer, Digits"),
    ],
)
def test_unsupported_tokenizer_raises(german_tokenizer, overrides, message, tmp_path):
    (tmp_path / "tokenizer.json").write_text(json.dumps(json.loads(german_tokenizer.to_str()) | overrides))
    with pytest.raises(InputError, match=message):
        load_tokenizer(tmp_path)
