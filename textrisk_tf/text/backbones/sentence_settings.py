"""The pooling, length and prompt that a sentence-transformers model was trained with."""

import re
from typing import Any

from textrisk_tf.errors import InputError
from textrisk_tf.layers.subword_tokenizers import SubwordTokenizer
from textrisk_tf.text.backbones.repository import fetch_file, find_file, read_json

# The keys cover old and new configs. mean_sqrt_len_tokens equals the mean after L2 normalization.
_POOLING_MODES = {
    "cls": "cls",
    "cls_token": "cls",
    "mean": "mean",
    "mean_tokens": "mean",
    "mean_sqrt_len_tokens": "mean",
    "max": "max",
    "max_tokens": "max",
}
# The E5 models specify their prompt only in their model cards.
_E5_NAME_PATTERN = re.compile(r"(^|/)(multilingual-)?e5-(small|base|large)(-v2|-unsupervised)?(@.*|/)?$")
_POOLING_HINT = "To use its token states anyway, set token_pooling in Python."


def add_sentence_settings(name: str, overrides: dict[str, Any], tokenizer: SubwordTokenizer) -> dict[str, Any]:
    """Return the `BertSettings` fields of the model `name`, updated with `overrides`."""
    modules = {
        module["type"].rpartition(".")[2]: module["path"] for module in read_json(find_file(name, "modules.json"))
    }
    if not modules:
        return overrides
    model_config = read_json(find_file(name, "sentence_bert_config.json"))
    if model_config.get("do_lower_case") and not getattr(tokenizer, "lowercase", False):
        raise InputError("It lowercases the text before a cased tokenizer, which is not supported.")
    # Newer releases store the length in the tokenizer's config.
    window = model_config.get("max_seq_length")
    if not window:
        window = read_json(find_file(name, "tokenizer_config.json")).get("model_max_length")
    settings = {"prompt": _read_prompt(name)} | ({"window": int(window)} if window else {}) | overrides
    if "token_pooling" not in settings:
        settings["token_pooling"] = _read_pooling(name, modules, bool(settings["prompt"]))
    return settings


def _read_prompt(name: str) -> str:
    config = read_json(find_file(name, "config_sentence_transformers.json"))
    if default := config.get("default_prompt_name"):
        return config["prompts"][default]
    return "query: " if _E5_NAME_PATTERN.search(name) else ""


def _read_pooling(name: str, modules: dict[str, str], has_prompt: bool) -> str:
    if unsupported_modules := sorted(modules.keys() - {"Transformer", "Pooling", "Normalize"}):
        raise InputError(f"It has a {unsupported_modules[0]} module, which is not supported. {_POOLING_HINT}")
    if "Pooling" not in modules:
        return "mean"
    config = read_json(fetch_file(name, f"{modules['Pooling']}/config.json"))
    flags = [
        key.removeprefix("pooling_mode_")
        for key, is_set in config.items()
        if key.startswith("pooling_mode_") and is_set
    ]
    modes = config.get("pooling_mode") or flags
    mode = modes if isinstance(modes, str) else " and ".join(modes)
    if has_prompt and not config.get("include_prompt", True):
        mode += " without the prompt"
    if mode not in _POOLING_MODES:
        raise InputError(f"It pools by {mode}, which is not supported. {_POOLING_HINT}")
    return _POOLING_MODES[mode]
