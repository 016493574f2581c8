"""Every step of every model, and scoring through every interface, from one row to many."""

import argparse
import contextlib
import io
import tempfile
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import keras
import numpy as np
import pandas as pd

from benchmarks.common import TASKS, measure_throughput, print_table
from textrisk_cli.commands import modeling
from textrisk_cli.parser import build_parser
from textrisk_tf import DataWarning, GLMRegressor, RiskBERTRegressor, TextRiskClassifier, TextRiskRegressor, load
from textrisk_tf.estimators import RiskEstimator
from textrisk_tf.explain import risk_predictors
from textrisk_tf.export import SessionModel
from textrisk_tf.models import risk_model

# With the n-grams in the model, a backbone fitted on so few rows would get weight 0 and be skipped.
_BERT = partial(RiskBERTRegressor, components=["bert"])
_MULTILINGUAL = "hf://sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
# The estimator, the number of training rows, and the batch sizes for short texts and for long texts.
_MODELS = {
    "auto": (TextRiskRegressor, 2000, (1, 1000, 20_000), (1, 1000)),
    "glm": (GLMRegressor, 2000, (1, 1000, 20_000), (1, 1000)),
    "classes": (TextRiskClassifier, 2000, (1, 1000, 20_000), (1, 200)),
    "bert": (_BERT, 300, (1, 50), (1, 5)),
    "multilingual": (partial(_BERT, backbone=_MULTILINGUAL), 300, (1, 50), (1, 5)),
}
_OUTLIER_WORDS = 50_000


def _time_call(function: Callable[[], Any]) -> float:
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def _build_scoring_functions(
    model: RiskEstimator, loaded: Any, served: SessionModel, frame: pd.DataFrame, directory: Path
) -> dict:
    """Return a function for each interface. Keras's `predict` and the default signature also compute attention."""
    frame.to_parquet(directory / "rows.parquet")
    options = build_parser().parse_args(
        ["score", "model", f"{directory}/rows.parquet", "--out", f"{directory}/out.parquet"]
    )
    inputs = {"narrative": frame["narrative"].to_numpy(object)}

    def run_command() -> None:
        with mock.patch.object(modeling, "load", lambda _: model), contextlib.redirect_stdout(io.StringIO()):
            modeling.run_score(options)

    def run_session(signature: str) -> None:
        for row_slice in model.model_.make_batch_slices(inputs, with_reasons=signature == "explain"):
            served.run({"narrative": inputs["narrative"][row_slice]}, signature)

    return {
        "estimator": lambda: model.predict(frame),
        "command": run_command,
        "Session": lambda: run_session("score"),
        "estimator, 5 reasons": lambda: model.reasons(frame),
        "Session, reasons": lambda: run_session("explain"),
        "estimator, attention": lambda: model.attention(frame),
        "Keras predict": lambda: loaded.predict(inputs, verbose=0),
        "Session, attention": lambda: run_session("serving_default"),
    }


def measure_model(kind: str, directory: Path) -> None:
    estimator, train_row_count, short_sizes, long_sizes = _MODELS[kind]
    target = "accident_type" if kind == "classes" else "derailed"
    rail = TASKS["derailed"].read_split("train")[["narrative", target]]
    long_texts = TASKS["nmvccs"].read_texts("train")
    model = estimator(text="narrative", verbose=False)
    model_path = directory / f"{kind}.keras"
    steps = {
        f"fit on {train_row_count:,} rows": lambda: model.fit(rail[:train_row_count], target),
        f"explain {train_row_count // 4} rows": lambda: risk_predictors(model, rail[-train_row_count // 4 :], terms=50),
        "save": lambda: model.save(model_path),
        "load and score one row": lambda: load(model_path).predict(rail[:1]),
        "export": lambda: model.export(directory / kind),
    }
    print_table(f"{kind}: seconds", pd.Series({step: _time_call(function) for step, function in steps.items()}))

    cases = {f"{size:,} short": np.resize(rail["narrative"].to_numpy(object), size) for size in short_sizes}
    cases |= {f"{size:,} long": np.resize(np.array(long_texts, object), size) for size in long_sizes}
    words = " ".join(long_texts[:200]).split()[: _OUTLIER_WORDS // (50 if isinstance(model, RiskBERTRegressor) else 1)]
    cases[f"one of {len(words):,} words"] = [" ".join(words)]
    cases[f"that among {short_sizes[1]:,} short"] = np.insert(
        rail["narrative"].to_numpy(object)[: short_sizes[1]], 25, " ".join(words)
    )
    milliseconds = {}
    max_min_ratios = []
    # "load and score one row" times the eager first call. These times are those of a model that has been traced.
    with SessionModel(directory / kind / "1") as served, mock.patch.object(risk_model, "_MAX_EAGER_BATCHES", 0):
        loaded = keras.models.load_model(model_path)
        for case, texts in cases.items():
            candidates = _build_scoring_functions(model, loaded, served, pd.DataFrame({"narrative": texts}), directory)
            if "among" in case:
                # The default signature pads every row's attention to the longest.
                del candidates["Session, attention"]
            is_large = len(texts) > 10_000
            table = measure_throughput(
                {name: (run, 1) for name, run in candidates.items()}, 1 if is_large else 3, warm_up=not is_large
            )
            milliseconds[case] = 1000 / table["median"]
            max_min_ratios += list(table["max"] / table["min"])
    print_table(f"{kind}: milliseconds to score", pd.DataFrame(milliseconds).T)
    print(
        f"The slowest round over the fastest: median {np.median(max_min_ratios):.2f}, at most {max(max_min_ratios):.2f}"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=list(_MODELS), choices=_MODELS)
    warnings.simplefilter("ignore", DataWarning)
    with tempfile.TemporaryDirectory() as name:
        for kind in parser.parse_args().models:
            measure_model(kind, Path(name))
