"""Loading of a backbone's tokenizer from Hugging Face files, a KerasNLP preset or a KerasNLP object."""

import base64
from collections.abc import Collection, Sequence
from itertools import takewhile
from typing import Any

import keras
import sentencepiece
from google.protobuf.wrappers_pb2 import BytesValue

from textrisk_tf.errors import InputError
from textrisk_tf.layers.subword_tokenizers import NORMALIZERS, BytePairTokenizer, SubwordTokenizer, WordPieceTokenizer
from textrisk_tf.layers.unigram import UnigramTokenizer
from textrisk_tf.text.backbones.hub import pin_revision
from textrisk_tf.text.backbones.repository import fetch_file, find_file, locate_preset, read_json, read_lines

# The normalizers and pre-tokenizers that each kind of tokenizer reproduces.
_SUPPORTED_STEPS = {
    "WordPiece": {"BertNormalizer", "BertPreTokenizer"},
    "BPE": {"ByteLevel"},
    "Unigram": {"Precompiled", "Strip", "Replace", "WhitespaceSplit", "Metaspace"},
}
_TOKENIZER_CLASSES: dict[str, type[SubwordTokenizer]] = {
    "WordPiece": WordPieceTokenizer,
    "BPE": BytePairTokenizer,
    "Unigram": UnigramTokenizer,
}
# Hugging Face's tokenizers that can be read from the vocabulary files that predate tokenizer.json.
_VOCABULARY_FILE_CLASSES = (
    "BertTokenizer",
    "DistilBertTokenizer",
    "MobileBertTokenizer",
    "MPNetTokenizer",
    "RobertaTokenizer",
    "XLMRobertaTokenizer",
)
_KERAS_NLP_CLASSES = (
    *_VOCABULARY_FILE_CLASSES,
    "AlbertTokenizer",
    "DebertaV3Tokenizer",
    "ElectraTokenizer",
    "FNetTokenizer",
    "ModernBertTokenizer",
    "RoformerV2Tokenizer",
)
# Hugging Face normalizes a character together with its accents only up to this many bytes.
_MAX_CLUSTER_BYTES = 5


def load_tokenizer(source: Any) -> SubwordTokenizer:
    """Load the tokenizer of `source`, or raise `InputError` if its token ids cannot be reproduced."""
    if isinstance(source, keras.layers.Layer):
        return _from_keras_nlp(source)
    name = str(pin_revision(source))
    description = read_json(find_file(name, "tokenizer.json"))
    if "class_name" in description:
        import keras_nlp

        return _from_keras_nlp(keras_nlp.tokenizers.Tokenizer.from_preset(locate_preset(name, ["*.json", "assets/*"])))
    config = read_json(find_file(name, "tokenizer_config.json"))
    return _from_tokenizer_json(description, config) if description else _from_vocabulary_files(name, config)


def _require_support(is_supported: object, feature: str) -> None:
    if not is_supported:
        raise InputError(f"Its tokenizer {feature}, which is not supported.")


def _from_keras_nlp(tokenizer: Any) -> SubwordTokenizer:
    class_name = type(tokenizer).__name__
    _require_support(class_name in _KERAS_NLP_CLASSES, f"is a {class_name}")
    if class_name == "XLMRobertaTokenizer":
        return _from_xlm_roberta_proto(tokenizer.proto)
    if class_name == "RobertaTokenizer":
        return _build_byte_pair_tokenizer(tokenizer.vocabulary, tokenizer.merges)
    boundary_tokens = [tokenizer.cls_token, tokenizer.sep_token]
    if hasattr(tokenizer, "proto"):
        vocabulary, scores = _read_subwords(tokenizer.proto)
        special_tokens = _get_special_tokens("Unigram", vocabulary, boundary_tokens)
        return UnigramTokenizer(vocabulary, scores, _read_replacements(tokenizer.proto), special_tokens=special_tokens)
    special_tokens = _get_special_tokens(
        "BPE" if hasattr(tokenizer, "merges") else "WordPiece", tokenizer.vocabulary, boundary_tokens
    )
    if hasattr(tokenizer, "merges"):
        _require_support(not tokenizer.add_prefix_space, "adds a space before the text")
        added_tokens = sorted(set(tokenizer.unsplittable_tokens) - {*tokenizer.special_tokens, *special_tokens})
        return _build_byte_pair_tokenizer(
            tokenizer.vocabulary, tokenizer.merges, added_tokens=added_tokens, special_tokens=special_tokens
        )
    return WordPieceTokenizer(tokenizer.get_vocabulary(), tokenizer.lowercase, special_tokens=special_tokens)


def _get_special_tokens(kind: str, vocabulary: Collection[str], boundary_tokens: list[str]) -> list[str]:
    """Return the start, end and unknown tokens, or an empty list if they are the defaults for `kind`."""
    tokenizer_class = _TOKENIZER_CLASSES[kind]
    defaults = [tokenizer_class.start_token, tokenizer_class.end_token, tokenizer_class.unknown_token]
    unknown_tokens = [token for token in (defaults[2], "[UNK]", "<unk>") if token in vocabulary]
    _require_support(unknown_tokens, "has neither [UNK] nor <unk>")
    special_tokens = [*(boundary_tokens or defaults[:2]), unknown_tokens[0]]
    return [] if special_tokens == defaults else special_tokens


def _read_boundary_tokens(post_processor: dict[str, Any] | None) -> list[str]:
    """Return the tokens that `post_processor` puts before and after a text, or an empty list if it names none."""
    for step in _flatten_steps(post_processor):
        if "cls" in step:
            return [step["cls"][0], step["sep"][0]]
        tokens = [entry.get("SpecialToken", {}).get("id") for entry in step.get("single", [])]
        if any(tokens):
            _require_support(len(tokens) == 3 and tokens[1] is None, "does not put one token at each end of a text")
            return tokens[::2]
    return []


def _parse_normalizer(step: dict[str, Any]) -> str | list[str] | None:
    """Return `step` as an entry of `SubwordTokenizer.normalization`, or None if it is not one."""
    if step["type"] == "Replace" and "String" in step["pattern"] and step["content"] not in (" ", "▁"):
        return [step["pattern"]["String"], step["content"]]
    return step["type"] if step["type"] in NORMALIZERS else None


def _from_tokenizer_json(description: dict[str, Any], config: dict[str, Any]) -> SubwordTokenizer:
    model = description["model"]
    # Old files have no `type` field.
    if "merges" in model:
        kind = "BPE"
    elif "unk_id" in model:
        kind = "Unigram"
    else:
        kind = model.get("type", "WordPiece")
    normalizers = _flatten_steps(description["normalizer"])
    normalization = [] if kind == "WordPiece" else list(takewhile(bool, map(_parse_normalizer, normalizers)))
    remaining_steps = normalizers[len(normalization) :] + _flatten_steps(description["pre_tokenizer"])
    steps = {step["type"]: step for step in remaining_steps}
    _require_support(
        kind in _SUPPORTED_STEPS and steps.keys() <= _SUPPORTED_STEPS[kind], f"is a {kind} after {', '.join(steps)}"
    )
    added_tokens = [token for token in description["added_tokens"] if not token["special"]]
    _require_support(
        all(kind == "BPE" and _is_plain_token(token, normalization) for token in added_tokens),
        "has words added to its vocabulary",
    )
    added_ids = {token["content"]: token["id"] for token in description["added_tokens"]}
    boundary_tokens = _read_boundary_tokens(description.get("post_processor"))
    options = {
        "special_tokens": _get_special_tokens(kind, dict(model["vocab"]) | added_ids, boundary_tokens),
        "normalization": normalization,
    }
    if kind == "WordPiece":
        normalizer = steps["BertNormalizer"]
        defaults = {
            "do_lower_case": normalizer["lowercase"],
            "strip_accents": normalizer["strip_accents"],
            "tokenize_chinese_chars": normalizer["handle_chinese_chars"],
        }
        return _build_wordpiece_tokenizer(_list_tokens_by_id(model["vocab"]), defaults | config, **options)
    if kind == "BPE":
        _require_support(not (steps["ByteLevel"] | config)["add_prefix_space"], "adds a space before the text")
        ids = model["vocab"] | added_ids if added_tokens or options["special_tokens"] else model["vocab"]
        options["added_tokens"] = [token["content"] for token in added_tokens]
        return _build_byte_pair_tokenizer(ids, model["merges"], **options)
    _require_support(not model.get("byte_fallback"), "falls back on bytes")
    _require_support(steps["Metaspace"].get("prepend_scheme") != "never", "does not mark a text's first word")
    _require_support(steps.get("Replace", {}).get("content", " ") in (" ", "▁"), "replaces text")
    subwords, scores = zip(*model["vocab"], strict=True)
    character_map = base64.b64decode(steps.get("Precompiled", {}).get("precompiled_charsmap") or "")
    return UnigramTokenizer(
        subwords, scores, _read_replacements(_build_model_proto(character_map)) if character_map else {}, **options
    )


def _is_plain_token(token: dict[str, Any], normalization: list[Any]) -> bool:
    """Return whether an added token is matched as a plain substring of the normalized text."""
    has_boundary_rule = token["lstrip"] or token["rstrip"] or token["single_word"]
    return (token["normalized"] or not normalization) and not has_boundary_rule and "\n" not in token["content"]


def _flatten_steps(step: dict[str, Any] | None) -> list[dict[str, Any]]:
    if step and step["type"] == "Sequence":
        return step.get("normalizers") or step.get("pretokenizers") or step.get("processors") or []
    return [step] if step else []


def _from_vocabulary_files(name: str, config: dict[str, Any]) -> SubwordTokenizer:
    kind = config.get("tokenizer_class")
    _require_support(kind is None or kind.startswith(_VOCABULARY_FILE_CLASSES), f"is a {kind}")
    _require_support(not read_json(find_file(name, "added_tokens.json")), "has words added to its vocabulary")
    if vocabulary_path := find_file(name, "vocab.txt"):
        special_tokens = ["<s>", "</s>", "[UNK]"] if kind and kind.startswith("MPNet") else []
        return _build_wordpiece_tokenizer(read_lines(vocabulary_path), config, special_tokens=special_tokens)
    if merges_path := find_file(name, "merges.txt"):
        _require_support(not config.get("add_prefix_space"), "adds a space before the text")
        return _build_byte_pair_tokenizer(read_json(fetch_file(name, "vocab.json")), read_lines(merges_path))
    if proto_path := find_file(name, "sentencepiece.bpe.model"):
        return _from_xlm_roberta_proto(proto_path.read_bytes())
    raise InputError(f"'{name}' has no tokenizer files. Save the tokenizer there too, or give it as `tokenizer`.")


def _list_tokens_by_id(ids: dict[str, int]) -> list[str]:
    """Return the tokens in the order of their ids. An id that a duplicate token left unused gets a placeholder."""
    tokens = {token_id: token for token, token_id in ids.items()}
    return [tokens.get(token_id, f"[unused {token_id}]") for token_id in range(max(tokens) + 1)]


def _build_wordpiece_tokenizer(vocabulary: list[str], config: dict[str, Any], **options: Any) -> WordPieceTokenizer:
    _require_support(config.get("tokenize_chinese_chars", True), "keeps Chinese characters together")
    lowercase = config.get("do_lower_case", not {"The", "A"} & set(vocabulary))
    return WordPieceTokenizer(vocabulary, lowercase, config.get("strip_accents"), **options)


def _build_byte_pair_tokenizer(
    ids: dict[str, int], merges: Sequence[str | list[str]], **options: Any
) -> BytePairTokenizer:
    pairs = [merge if isinstance(merge, str) else " ".join(merge) for merge in merges]
    return BytePairTokenizer(
        _list_tokens_by_id(ids), [pair for pair in pairs if not pair.startswith("#version")], **options
    )


def _from_xlm_roberta_proto(proto: bytes) -> UnigramTokenizer:
    """Build XLM-RoBERTa's tokenizer, which replaces SentencePiece's first three tokens with four special tokens."""
    subwords, scores = _read_subwords(proto)
    vocabulary = ["<s>", "<pad>", "</s>", "<unk>", *subwords[3:]]
    return UnigramTokenizer(vocabulary, [0.0] * 4 + scores[3:], _read_replacements(proto))


def _read_subwords(proto: bytes) -> tuple[list[str], list[float]]:
    """Return the subwords of a SentencePiece unigram model, and their scores."""
    model = sentencepiece.SentencePieceProcessor(model_proto=proto)
    ids = list(range(len(model)))
    scores = model.get_score(ids)
    # A byte-pair model has ranks instead of log-probabilities.
    _require_support(any(score % 1 for score in scores), "is a SentencePiece model other than a unigram")
    return model.id_to_piece(ids), scores


def _read_replacements(proto: bytes) -> dict[str, str]:
    """Decompile the normalization rules of a SentencePiece model."""
    rules = sentencepiece.SentencePieceNormalizer(model_proto=proto).Decompile()
    return {source: target for source, target in rules if len(source.encode()) <= _MAX_CLUSTER_BYTES}


def _build_model_proto(character_map: bytes) -> bytes:
    """Serialize a SentencePiece `ModelProto` that has only the normalization rules `character_map`.

    The generated class cannot be imported with Colab's version of protobuf.
    """
    message = character_map
    # precompiled_charsmap, inside normalizer_spec.
    for field in (2, 3):
        # A `BytesValue` is its field's one-byte tag, then the length and the content.
        message = bytes([field << 3 | 2]) + BytesValue(value=message).SerializeToString()[1:]
    return message
