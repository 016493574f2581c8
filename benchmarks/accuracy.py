"""The default model against the peers on ten targets: deviance, ratios with paired intervals, seeds and components."""

import argparse
import time
from collections.abc import Callable
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.accuracy_peers import PEERS, Predictor, Problem
from benchmarks.common import TASKS, Task, compute_unit_deviances, print_table
from textrisk_tf import RiskBERTRegressor, TextRiskRegressor, load

_SPLITS = ("valid", "test")
_RESAMPLE_COUNT = 2000
_ENSEMBLE_NAME = "glm+lightgbm"
# Fine-tuning needs a GPU to finish in reasonable time.
_DEFAULT_PEERS = [name for name in PEERS if name != "minilm_tuned"]
_MODELS = {"auto": TextRiskRegressor, "bert": RiskBERTRegressor}


def _fit_textrisk(task: Task, seed: int, path: Path, kind: str) -> Predictor:
    """Fit on `train` only, with internal cross-validation. Only the peers are tuned on `valid`."""
    model_path = path.with_suffix(".keras")
    if not model_path.exists():
        estimator = _MODELS[kind](**task.settings, seed=seed, verbose=False)
        start = time.process_time()
        estimator.fit(task.read_split("train"), task.targets)
        print(f"Fitted {path.stem} in {time.process_time() - start:.0f} processor seconds", flush=True)
        estimator.save(model_path)
    model = load(model_path)
    return lambda frame: model.predict(frame).reshape(len(frame), -1)


def _fit_peer(task: Task, name: str) -> Predictor:
    train = task.read_split("train")
    valid = task.read_split("valid")
    predictors = [PEERS[name](Problem(task, target, train, valid)) for target in task.targets]
    return lambda frame: np.column_stack([predict(frame) for predict in predictors])


def _get_or_compute_predictions(
    task: Task, path: Path, fit: Callable[..., Predictor], *arguments: object
) -> dict[str, np.ndarray]:
    """Return the predictions for each split, cached at `path`."""
    if not path.exists():
        predict = fit(task, *arguments)
        np.savez(path, **{split: predict(task.read_split(split)) for split in _SPLITS})
    return dict(np.load(path))


def _summarize_components(paths: list[Path]) -> pd.DataFrame:
    """Return each component's weight and its out-of-fold deviance ratio when removed, averaged over the seeds."""
    table = pd.concat([load(path.with_suffix(".keras")).components_ for path in paths])
    table["without"] = table["deviance_without"] / table["deviance"]
    return table.pivot_table(["weight", "without"], "target", "component", sort=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="caches each fit's results, which later runs reuse")
    parser.add_argument("--part", dest="split", default="test", choices=_SPLITS)
    parser.add_argument("--tasks", nargs="+", default=list(TASKS), choices=TASKS)
    parser.add_argument(
        "--peers", nargs="+", default=_DEFAULT_PEERS, choices=PEERS, help="in addition to the cached ones"
    )
    parser.add_argument("--model", default="auto", choices=_MODELS)
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    options.directory.mkdir(parents=True, exist_ok=True)
    table = {}
    draws = {}
    components = []
    for name in options.tasks:
        task = TASKS[name]
        frame = task.read_split(options.split)
        paths = [options.directory / f"{name}-{options.model}-{seed}.npz" for seed in range(options.seeds)]
        runs = [
            _get_or_compute_predictions(task, path, _fit_textrisk, seed, path, options.model)
            for seed, path in enumerate(paths)
        ]
        textrisk_predictions = [run[options.split] for run in runs]
        components.append(_summarize_components(paths))
        peers = {}
        for peer in PEERS:
            path = options.directory / f"{name}-{peer}.npz"
            if path.exists() or peer in options.peers:
                peers[peer] = _get_or_compute_predictions(task, path, _fit_peer, peer)[options.split]
        if {"tfidf_glm", "lightgbm"} <= peers.keys():
            peers[_ENSEMBLE_NAME] = (peers["tfidf_glm"] + peers["lightgbm"]) / 2
        # Targets that share rows share resamples.
        resamples = np.random.default_rng(len(frame)).integers(len(frame), size=(_RESAMPLE_COUNT, len(frame)))
        for target_index, target in enumerate(task.targets):
            peer_deviances = pd.DataFrame(
                {
                    peer: compute_unit_deviances(task, frame[target], means[:, target_index])
                    for peer, means in peers.items()
                }
            )
            seed_deviances = np.array(
                [compute_unit_deviances(task, frame[target], means[:, target_index]) for means in textrisk_predictions]
            )
            textrisk_deviances = seed_deviances.mean(axis=0)
            best_peer_deviances = peer_deviances[peer_deviances.mean().idxmin()].to_numpy()
            draws[target] = textrisk_deviances[resamples].mean(axis=1) / best_peer_deviances[resamples].mean(axis=1)
            agreements = [
                np.abs(np.log(first[:, target_index] / second[:, target_index])) < np.log(1.1)
                for first, second in combinations(textrisk_predictions, 2)
            ]
            table[target] = (
                peer_deviances.mean().to_dict()
                | {"ours": textrisk_deviances.mean()}
                | _summarize_ratio(textrisk_deviances.mean() / best_peer_deviances.mean(), draws[target])
            )
            table[target]["seeds within 10%"] = np.mean(agreements) if agreements else np.nan
            table[target]["worst over best seed"] = seed_deviances.mean(1).max() / seed_deviances.mean(1).min()
    results = pd.DataFrame(table).T
    for label, excluded_targets in (("geometric mean", []), ("without vehicles", ["vehicles"])):
        targets = [target for target in draws if target not in excluded_targets]
        ratios = np.exp(np.log([draws[target] for target in targets]).mean(axis=0))
        results.loc[label] = _summarize_ratio(np.exp(np.log(results["ratio"][targets]).mean()), ratios)
    print_table(f"Mean deviance on {options.split}, and ours over the best peer's with its 95% interval", results)
    print_table("Components", pd.concat(components))


def _summarize_ratio(ratio: float, draws: np.ndarray) -> dict[str, float]:
    return dict(zip(("ratio", "low", "high"), (ratio, *np.quantile(draws, [0.025, 0.975])), strict=True))


if __name__ == "__main__":
    main()
