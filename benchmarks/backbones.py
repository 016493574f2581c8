"""Backbones against sentence-transformers on PyTorch, in four languages; their speed, memory and deviance.

python -m benchmarks.backbones [hub] [saved] [speed] [deviance] [full-deviance] [memory] [japan] [--models NAME...]
"""

import argparse
import gettext
import resource
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import tensorflow as tf
import torch
import transformers
from sentence_transformers import SentenceTransformer
from sklearn.metrics import log_loss

from benchmarks.common import TASKS, Task, compute_unit_deviances, print_table
from textrisk_tf import RiskBERTRegressor, embed
from textrisk_tf.export import export_model
from textrisk_tf.layers import BertEncoder
from textrisk_tf.models import build_risk_bert
from textrisk_tf.text.backbones import load_encoder

_MINILM = "sentence-transformers/all-MiniLM-L6-v2"
_MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
_SMALL_BERT = "google/bert_uncased_L-2_H-128_A-2"
_MPNET = "sentence-transformers/all-mpnet-base-v2"
_MODERN_BERT = "answerdotai/ModernBERT-base"
_COMPARED_NAMES = (_MINILM, _MPNET, _MODERN_BERT)
_MODEL_NAMES = (
    _MINILM,
    _MULTILINGUAL,
    "FacebookAI/xlm-roberta-base",
    "intfloat/e5-small-v2",
    "google-bert/bert-base-uncased",
    _SMALL_BERT,
    "distilbert/distilbert-base-uncased",
    "FacebookAI/roberta-base",
    _MPNET,
    _MODERN_BERT,
    "albert/albert-base-v2",
)
_JAPAN = Task("japan_fatal", ["fall"], {"text": "text", "covariates": ["industry"], "family": "binomial"})
_TOKENIZED_COUNT = 3000
_EMBEDDED_COUNT = 12
_TIMED_COUNT = 24
_SAMPLE_SIZES = {"lgpif": {"train": 1000, "test": 500}, "neiss": {"train": 500, "test": 300}}


def read_translated_messages(language: str) -> list[str]:
    """Return sentences from the system's gettext catalogs, since none of the data sets is in German or French."""
    messages = set()
    for path in Path("/usr/share/locale", language, "LC_MESSAGES").glob("*.mo"):
        with path.open("rb") as file, suppress(UnicodeDecodeError):
            messages |= {text.strip() for text in gettext.GNUTranslations(file)._catalog.values() if len(text) > 60}
    return list(np.random.default_rng(0).permutation(np.array(sorted(messages), object)))


def measure_agreement(encoder: BertEncoder, reference: SentenceTransformer, texts: list[str]) -> dict[str, float]:
    """Compare token ids on all texts, and embeddings on those that sentence-transformers does not truncate."""
    encodings = reference.tokenizer(texts, add_special_tokens=False, split_special_tokens=True, verbose=False)
    expected_ids = encodings["input_ids"]
    actual_ids = encoder.tokenizer(tf.constant(texts)).to_list()
    max_text_tokens = encoder.window - encoder.added_token_count
    short_texts = [text for text, ids in zip(texts, expected_ids, strict=True) if len(ids) < max_text_tokens][
        :_EMBEDDED_COUNT
    ]
    return {
        "texts": len(texts),
        "with other ids": sum(actual != expected for actual, expected in zip(actual_ids, expected_ids, strict=True)),
        "largest difference": np.abs(
            embed(short_texts, encoder) - reference.encode(short_texts, normalize_embeddings=True)
        ).max(),
    }


def compare_hub_models(names: Sequence[str] = _MODEL_NAMES) -> None:
    languages = {
        "English": TASKS["damage"].read_texts("test")[:_TOKENIZED_COUNT],
        "German": read_translated_messages("de")[:_TOKENIZED_COUNT],
        "French": read_translated_messages("fr")[:_TOKENIZED_COUNT],
        "Japanese": [text for split in ("test", "valid", "train") for text in _JAPAN.read_texts(split)],
    }
    for name in names:
        model = build_risk_bert(f"hf://{name}", plain_text=False)
        with TemporaryDirectory() as directory:
            # An export checks itself against the Keras model.
            export_model(model, directory)
        prompts = {"prompts": {"query": "query: "}, "default_prompt_name": "query"} if "/e5-" in name else {}
        encoder = model.encoder_of("text", BertEncoder)
        reference = SentenceTransformer(name, device="cpu", **prompts)
        print_table(
            name,
            pd.DataFrame(
                {language: measure_agreement(encoder, reference, texts) for language, texts in languages.items()}
            ).T,
        )


def compare_saved_models() -> None:
    """Compare directories that the installed transformers and sentence-transformers write."""
    with TemporaryDirectory() as temporary_directory:
        directories = {}
        for label, name, model_class, dtype, options in (
            ("masked-language model", _SMALL_BERT, transformers.AutoModelForMaskedLM, torch.float32, {}),
            ("bfloat16 shards", _SMALL_BERT, transformers.AutoModel, torch.bfloat16, {"max_shard_size": "2MB"}),
            ("RoBERTa without prefix", "FacebookAI/roberta-base", transformers.AutoModel, torch.float32, {}),
        ):
            directories[label] = str(Path(temporary_directory, label))
            model_class.from_pretrained(name, dtype=dtype).save_pretrained(directories[label], **options)
            transformers.AutoTokenizer.from_pretrained(name).save_pretrained(directories[label])
        for name, pooling in (
            (_MINILM, "cls"),
            (_MULTILINGUAL, "max"),
            (directories["RoBERTa without prefix"], "mean"),
        ):
            model = SentenceTransformer(name, device="cpu", prompts={"claim": "claim: "}, default_prompt_name="claim")
            model[1].pooling_mode = pooling
            model.max_seq_length = 96
            directories[f"{pooling} pooling with a prompt"] = str(Path(temporary_directory, pooling))
            model.save(str(Path(temporary_directory, pooling)), create_model_card=False)
        results = {}
        for label, directory in directories.items():
            encoder = load_encoder(directory)
            reference = SentenceTransformer(directory, device="cpu").float()
            results[label] = measure_agreement(encoder, reference, TASKS["damage"].read_texts("test")[:500]) | {
                "window": encoder.window
            }
    print_table("Saved directories", pd.DataFrame(results).T)


def measure_speed(names: Sequence[str] = _COMPARED_NAMES) -> None:
    """Time `embed` in CPU seconds, after a call that traces the graph. Set TF_NUM_INTRAOP_THREADS=1 for one thread."""
    texts = list(dict.fromkeys(TASKS["damage"].read_texts("test")))[:_TIMED_COUNT]
    results = {}
    for name in names:
        encoder = load_encoder(f"hf://{name}")
        embed(["hail"], encoder)
        start = time.process_time()
        embed(texts, encoder)
        seconds = time.process_time() - start
        token_count = int(tf.size(encoder.segment(tf.constant(texts)).flat_values))
        results[name] = {"texts": len(texts) / seconds, "tokens": token_count / seconds}
    print_table("Rail narratives embedded per CPU second", pd.DataFrame(results).T)


def measure_deviance(names: Sequence[str] = _COMPARED_NAMES, is_sampled: bool = True) -> None:
    """Fit the default, frozen RiskBERT. Report each backbone's ratio to the first one, with a paired 95% interval."""
    for task_name, sample_sizes in _SAMPLE_SIZES.items():
        task = TASKS[task_name]
        (target,) = task.targets
        frames = {split: task.read_split(split) for split in ("train", "test")}
        if is_sampled:
            frames = {split: frames[split].sample(size, random_state=0) for split, size in sample_sizes.items()}
        train, test = frames.values()
        resamples = np.random.default_rng(0).integers(len(test), size=(2000, len(test)))
        null_deviances = compute_unit_deviances(task, test[target], np.full(len(test), train[target].mean()))
        results = {"null": {"deviance": null_deviances.mean()}}
        deviances = {}
        for name in names:
            model = RiskBERTRegressor(**task.settings, backbone=f"hf://{name}", verbose=False).fit(train, target)
            deviances[name] = compute_unit_deviances(task, test[target], model.predict(test))
            ratios = deviances[name][resamples].mean(axis=1) / deviances[names[0]][resamples].mean(axis=1)
            results[name] = {
                "deviance": deviances[name].mean(),
                "ratio": deviances[name].mean() / deviances[names[0]].mean(),
                "low": np.quantile(ratios, 0.025),
                "high": np.quantile(ratios, 0.975),
                "bert weight": model.components_.set_index("component")["weight"].get("bert", 0.0),
            }
        print_table(f"Mean test deviance on {task_name}", pd.DataFrame(results).T)


def measure_memory() -> None:
    """Report the process's peak memory before and after ModernBERT reads one text of 4,000 tokens. Run it alone."""
    encoder = load_encoder(f"hf://{_MODERN_BERT}", {"window": 8192})
    peak_gigabytes = {}
    for token_count in (1, 4000):
        embed([" ".join(["water"] * token_count)], encoder)
        peak_gigabytes[token_count] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print_table(f"Peak gigabytes by token count, with a window of {encoder.window}", pd.Series(peak_gigabytes))


def evaluate_japanese_model() -> None:
    train, valid, test = map(_JAPAN.read_split, ("train", "valid", "test"))
    model = RiskBERTRegressor(**_JAPAN.settings, backbone=f"hf://{_MULTILINGUAL}", components=["linear", "bert"])
    model.fit(train, "fall", validation_data=valid)
    rates = {"null": np.full(len(test), train["fall"].mean()), "frozen": model.predict(test)}
    print_table(
        "Mean test deviance", pd.Series({name: 2 * log_loss(test["fall"], rate) for name, rate in rates.items()})
    )


def main() -> None:
    model_benchmarks = {
        "hub": compare_hub_models,
        "speed": measure_speed,
        "deviance": measure_deviance,
        "full-deviance": partial(measure_deviance, is_sampled=False),
    }
    other_benchmarks = {"saved": compare_saved_models, "memory": measure_memory, "japan": evaluate_japanese_model}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmarks", nargs="*", choices=model_benchmarks | other_benchmarks)
    parser.add_argument("--models", nargs="+", help=f"the backbones for {', '.join(model_benchmarks)}")
    options = parser.parse_args()
    for name in options.benchmarks or ("hub", "saved", "speed", "deviance", "japan"):
        if name in model_benchmarks and options.models:
            model_benchmarks[name](options.models)
        else:
            (model_benchmarks | other_benchmarks)[name]()


if __name__ == "__main__":
    main()
