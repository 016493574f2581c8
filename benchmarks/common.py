"""The real data sets, and utilities for timing."""

import os
import subprocess
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from textrisk_tf.components.neural.network import Network
from textrisk_tf.components.neural.text_sources import TextSource
from textrisk_tf.components.neural.train_step import TrainStep
from textrisk_tf.components.neural.trainer import Trainer
from textrisk_tf.dataset.loading import load_dataset
from textrisk_tf.dataset.training_data import Dataset
from textrisk_tf.ensemble.hyperparameters import TrainingConfig
from textrisk_tf.estimators import RiskRegressor

_RAIL = {"text": "narrative", "covariates": ["speed", "tons", "accident_type", "track_type"]}
_STORMS = {"covariates": ["event_type", "state", "magnitude", "source"], "group": "episode"}
_BIRDS = {"covariates": ["birds_struck", "bird_size", "large_aircraft", "phase", "height_ft"]}
_NEISS = {"covariates": ["age", "sex", "body_part", "product"]}


def get_data_directory() -> Path:
    if "TEXTRISK_DATA" not in os.environ:
        raise SystemExit("Set TEXTRISK_DATA to the directory of data sets that docs/benchmarks.md describes.")
    return Path(os.environ["TEXTRISK_DATA"])


@dataclass(frozen=True)
class Task:
    directory: str
    targets: list[str]
    settings: dict[str, Any]

    @property
    def text(self) -> str:
        return self.settings["text"]

    @property
    def covariates(self) -> list[str]:
        return self.settings.get("covariates", [])

    @property
    def family(self) -> str:
        return self.settings.get("family", "poisson")

    @property
    def power(self) -> float:
        """The Tweedie power, for all but a binomial target."""
        return {"poisson": 1, "tweedie:1.5": 1.5, "gamma": 2}[self.family]

    def get_exposure(self, frame: pd.DataFrame) -> np.ndarray:
        return frame[self.settings["exposure"]].to_numpy(float) if "exposure" in self.settings else np.ones(len(frame))

    def read_split(self, split: str) -> pd.DataFrame:
        return pd.read_parquet(get_data_directory() / self.directory / f"{split}.parquet")

    def read_texts(self, split: str) -> list[str]:
        return self.read_split(split)[self.text].tolist()


TASKS = {
    "nmvccs": Task("nmvccs", ["vehicles", "people", "injured"], {"text": "summary"}),
    # The cars that derail are not proportional to the cars in the train, so every model also gets those as a covariate.
    "derailed": Task("rail", ["derailed"], _RAIL | {"exposure": "cars", "covariates": [*_RAIL["covariates"], "cars"]}),
    "damage": Task("rail", ["damage"], _RAIL | {"family": "gamma"}),
    "lgpif": Task("lgpif", ["capped_loss"], {"text": "description", "family": "gamma"}),
    "storms": Task("noaa_storms", ["capped_damage"], _STORMS | {"text": "text", "family": "tweedie:1.5"}),
    "birds": Task("bird_strikes", ["capped_cost"], _BIRDS | {"text": "text", "family": "tweedie:1.5"}),
    "neiss": Task("neiss", ["serious"], _NEISS | {"text": "text", "family": "binomial"}),
    "japan": Task("japan_fatal", ["fall"], {"text": "text", "covariates": ["industry"], "family": "binomial"}),
}


def shuffle_groups(task: Task, frame: pd.DataFrame, seed: int) -> pd.DataFrame:
    """Return the rows in a random order in which a group's rows arrive together."""
    group_ids = pd.factorize(frame[task.settings["group"]])[0] if "group" in task.settings else np.arange(len(frame))
    return frame.iloc[np.argsort(np.random.default_rng(seed).random(len(frame))[group_ids], kind="stable")]


def compute_unit_deviances(task: Task, observed: pd.Series, predicted: np.ndarray) -> np.ndarray:
    y = observed.to_numpy(float)
    if task.family == "binomial":
        return 2 * (special.kl_div(y, predicted) + special.kl_div(1 - y, 1 - predicted))
    if task.family == "tweedie:1.5":
        return 4 * (np.sqrt(y) - np.sqrt(predicted)) ** 2 / np.sqrt(predicted)
    return 2 * (special.kl_div(y, predicted) if task.family == "poisson" else y / predicted - 1 - np.log(y / predicted))


def measure_throughput(
    candidates: Mapping[str, tuple[Callable[[], Any], int]], round_count: int = 5, warm_up: bool = True
) -> pd.DataFrame:
    """Return the rows per second of each `(function, row_count)`, with interleaved calls and an optional warm-up."""
    timings: dict[str, list[float]] = {name: [] for name in candidates}
    for _ in range(round_count + warm_up):
        for name, (function, row_count) in candidates.items():
            start = time.perf_counter()
            function()
            timings[name].append(row_count / (time.perf_counter() - start))
    table = pd.DataFrame(timings)[-round_count:].agg(["median", "min", "max"]).T
    return table.assign(first_to_this_ratio=table["median"].iloc[0] / table["median"])


def build_training_dataset(estimator: RiskRegressor, frame: pd.DataFrame, targets: list[str]) -> Dataset:
    """Return a dataset in which all rows of `frame` are training rows, for timing the training loop."""
    preset = replace(estimator.presets[estimator.preset], use_spacy=False)
    return load_dataset(
        estimator, preset, frame, targets, validation_data=frame[:1].assign(**{estimator.text: "validation"})
    )


def build_trainer(network: Network, dataset: Dataset, config: TrainingConfig, text_source: TextSource) -> Trainer:
    return Trainer(TrainStep(network, dataset, config, np.zeros((1, *dataset.outcomes.y.shape)), text_source))


def measure_command(*command: str) -> tuple[float, float]:
    """Run `command`, and return its wall time in seconds and its peak memory in gigabytes."""
    start = time.perf_counter()
    with subprocess.Popen(command) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{' '.join(command)} failed.")
    return time.perf_counter() - start, usage.ru_maxrss / 1e6


def print_table(title: str, table: pd.DataFrame | pd.Series) -> None:
    print(f"\n{title}\n{table.to_string(float_format='{:.4g}'.format)}", flush=True)
