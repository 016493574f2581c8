"""The default model's scoring on each task, through each interface, against LightGBM with its vectorizer.

On NMVCCS it also runs against the PyTorch HAN with spaCy.
"""

import argparse
import tempfile
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd

from benchmarks.accuracy_peers import Problem, fit_lightgbm
from benchmarks.common import TASKS, measure_throughput, print_table
from benchmarks.speed.han_peers import SpacyTokenizer, TorchHAN
from textrisk_tf import DataWarning, load
from textrisk_tf.batching import to_flat_array
from textrisk_tf.export import SessionModel
from textrisk_tf.models import learn_vocabulary, risk_model
from textrisk_tf.schema.table_parser import parse_table

_ROW_COUNT = 5000


def _measure_task(name: str, directory: Path) -> pd.Series:
    task = TASKS[name]
    model = load(directory / f"{name}-auto-0.keras")
    schema = model.schema_
    train = task.read_split("train")
    valid = task.read_split("valid")
    frame = train[:_ROW_COUNT]
    peer = fit_lightgbm(Problem(task, task.targets[0], train, valid))
    columns = {
        key: to_flat_array(values, schema.input_dtypes[key]) for key, values in parse_table(frame, schema).items()
    }
    requests = [
        {schema.signature_names[key]: values[row_slice] for key, values in columns.items()}
        for row_slice in model.model_.make_batch_slices(columns)
    ]
    with tempfile.TemporaryDirectory() as export_directory, SessionModel(model.export(export_directory)) as served:
        candidates = {
            "LightGBM": lambda: peer(frame),
            "estimator": lambda: model.predict(frame),
            "Session": lambda: [served.run(request, "score") for request in requests],
        }
        if name == "nmvccs":
            texts = frame[task.text].tolist()
            vocabulary = learn_vocabulary(texts, min_sources=1, cased=True)
            tokenize = SpacyTokenizer(vocabulary)
            network = TorchHAN(len(vocabulary), len(task.targets))
            candidates["PyTorch HAN with spaCy"] = lambda: network.score(tokenize(texts))
        # A model scores its first batches eagerly, so these times would otherwise include its tracing.
        with mock.patch.object(risk_model, "_MAX_EAGER_BATCHES", 0):
            rates = measure_throughput({label: (run, len(frame)) for label, run in candidates.items()}, round_count=3)
    print_table(name, rates)
    return rates["median"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="has the models that `accuracy` fitted")
    parser.add_argument("--tasks", nargs="+", default=list(TASKS), choices=TASKS)
    options = parser.parse_args()
    warnings.simplefilter("ignore", DataWarning)
    table = pd.DataFrame({name: _measure_task(name, options.directory) for name in options.tasks}).T
    table["estimator over LightGBM"] = table["estimator"] / table["LightGBM"]
    print_table("Rows per second from raw text. LightGBM predicts only a task's first target", table)
    print(f"Geometric mean: {np.exp(np.log(table['estimator over LightGBM']).mean()):.2f}")


if __name__ == "__main__":
    main()
