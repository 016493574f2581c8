"""The classifier against its peers on three classification tasks: log loss, accuracy, calibration, time and memory."""

import argparse
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression

from benchmarks import accuracy_peers as peers
from benchmarks.accuracy_peers import Predictor, Problem
from benchmarks.common import Task, get_data_directory, measure_command, print_table
from textrisk_tf import load

TASKS = {
    "peril": Task("lgpif", ["peril"], {"text": "description"}),
    "nature": Task("osha_construction", ["nature"], {"text": "text"}),
    "accident_type": Task("japan_fatal", ["accident_type"], {"text": "text"}),
}
_UNKNOWN_CLASS_PROBABILITY = 1e-4


def _encode_labels(problem: Problem, frame: pd.DataFrame) -> np.ndarray:
    """Return each label's index among the sorted training labels, or -1."""
    return pd.Index(np.unique(problem.train[problem.target])).get_indexer(frame[problem.target])


def _compute_log_loss(codes: np.ndarray, probabilities: np.ndarray) -> float:
    return -np.log(np.where(codes < 0, _UNKNOWN_CLASS_PROBABILITY, probabilities[np.arange(len(codes)), codes])).mean()


def fit_logistic(problem: Problem) -> Predictor:
    train = problem.train
    valid = problem.valid
    transformer = peers.build_ridge_transformer(problem, peers.build_tfidf_vectorizer(problem))
    design = transformer.fit_transform(problem.get_features(train))
    validation_design = transformer.transform(problem.get_features(valid))
    models = [
        LogisticRegression(C=C, max_iter=500).fit(design, _encode_labels(problem, train)) for C in (1, 3, 10, 30, 100)
    ]
    best_model = min(
        models,
        key=lambda model: _compute_log_loss(_encode_labels(problem, valid), model.predict_proba(validation_design)),
    )
    return lambda frame: best_model.predict_proba(transformer.transform(problem.get_features(frame)))


def fit_lightgbm(problem: Problem) -> Predictor:
    from lightgbm import Dataset

    to_design = peers.fit_count_transformer(problem)
    frames = (problem.train, problem.valid[_encode_labels(problem, problem.valid) >= 0])
    objective = {"objective": "multiclass", "num_class": problem.train[problem.target].nunique()}
    trees = peers.train_lightgbm(
        objective, *(Dataset(to_design(frame), _encode_labels(problem, frame)) for frame in frames)
    )
    return lambda frame: trees.predict(to_design(frame))


def fit_catboost(problem: Problem) -> Predictor:
    from catboost import CatBoostClassifier

    frames = problem.train, problem.valid[_encode_labels(problem, problem.valid) >= 0]
    train, valid = (peers.build_catboost_pool(problem, frame, _encode_labels(problem, frame)) for frame in frames)
    # With its usual 2,000 words and 2,000 pairs, twenty classes take many times longer than ours.
    features = ["BoW:top_tokens_count=500", "NaiveBayes", "BM25"]
    trees = CatBoostClassifier(200, 0.2, depth=4, feature_calcers=features, **peers.CATBOOST_PARAMETERS).fit(
        train, eval_set=valid
    )
    return lambda frame: trees.predict_proba(peers.build_catboost_pool(problem, frame))


def _fit_textrisk(task: Task, path: Path, seed: int) -> dict[str, float]:
    """Fit with `textrisk fit`, and return its time and peak memory."""
    data_path = get_data_directory() / task.directory / "train.parquet"
    arguments = [
        "fit",
        data_path,
        "--target",
        *task.targets,
        "--text",
        task.text,
        "--family",
        "multinomial",
        "--seed",
        seed,
    ]
    seconds, gigabytes = measure_command(sys.executable, "-m", "textrisk_cli", *map(str, arguments), "--out", str(path))
    return {"seconds": seconds, "gigabytes": gigabytes}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="caches each fit's results, which later runs reuse")
    parser.add_argument("--part", dest="split", default="test", choices=["valid", "test"])
    parser.add_argument("--tasks", nargs="+", default=list(TASKS), choices=TASKS)
    parser.add_argument("--seeds", type=int, default=1)
    options = parser.parse_args()
    options.directory.mkdir(parents=True, exist_ok=True)
    fits = {"logistic": fit_logistic, "lightgbm": fit_lightgbm, "catboost": fit_catboost}
    records = []
    for name in options.tasks:
        task = TASKS[name]
        problem = Problem(task, name, task.read_split("train"), task.read_split("valid"))
        codes = _encode_labels(problem, task.read_split(options.split))
        for model_name, seed in [
            *((model_name, 0) for model_name in fits),
            *(("ours", seed) for seed in range(options.seeds)),
        ]:
            path = options.directory / f"{name}-{model_name}-{seed}.npz"
            if not path.exists():
                costs = _fit_textrisk(task, path.with_suffix(".keras"), seed) if model_name == "ours" else {}
                predict = (
                    load(path.with_suffix(".keras")).predict_proba
                    if model_name == "ours"
                    else fits[model_name](problem)
                )
                np.savez(path, **costs, **{split: predict(task.read_split(split)) for split in ("valid", "test")})
            cached = np.load(path)
            probabilities = cached[options.split]
            record = {"task": name, "model": model_name, "log loss": _compute_log_loss(codes, probabilities)}
            record |= {
                "accuracy": np.mean(probabilities.argmax(axis=1) == codes),
                "confidence": probabilities.max(axis=1).mean(),
            }
            records.append(record | {cost: float(cached[cost]) for cost in ("seconds", "gigabytes") if cost in cached})
    table = pd.DataFrame(records).groupby(["task", "model"], sort=False).mean()
    table["over logistic"] = table["log loss"] / table["log loss"].xs("logistic", level="model")
    print_table(f"On {options.split}; confidence is the mean probability of the likeliest class", table)
    print_table(
        "Geometric mean over logistic regression", np.exp(np.log(table["over logistic"]).groupby("model").mean())
    )


if __name__ == "__main__":
    main()
