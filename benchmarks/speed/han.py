"""The paper-sized HAN against PyTorch with spaCy, and against stock Keras, on NMVCCS reports."""

import tempfile
import time
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import torch
from sklearn.base import clone

from benchmarks.common import TASKS, build_trainer, build_training_dataset, measure_throughput, print_table
from benchmarks.speed.han_peers import SpacyTokenizer, TorchHAN, build_keras_han, pad_documents
from textrisk_tf import HANRegressor
from textrisk_tf.components.neural.text_sources import TokenizedTexts
from textrisk_tf.estimators.presets import PAPER_HAN_TRAINING_CONFIG
from textrisk_tf.export import SessionModel
from textrisk_tf.models import learn_vocabulary

_ROW_COUNT = 1000
_TRAINED_COUNT = 200
_KERAS_COUNT = 32
_EPOCHS = 5


def main() -> None:
    task = TASKS["nmvccs"]
    frame = task.read_split("train")[:_ROW_COUNT]
    texts = frame["summary"].to_numpy(object)
    y = frame[task.targets].to_numpy("float32", copy=True)
    vocabulary = learn_vocabulary(texts, min_sources=1, cased=True)
    with tempfile.TemporaryDirectory() as name:
        # Speed does not depend on the vectors' values.
        vectors = pd.DataFrame(np.random.default_rng(0).normal(size=(len(vocabulary), 300)).round(2), vocabulary)
        lines = [f"{word} {' '.join(map(str, values))}" for word, *values in vectors.itertuples() if " " not in word]
        glove_path = Path(name) / "vectors.txt"
        glove_path.write_text("\n".join(lines), "utf-8")
        estimator = HANRegressor(
            text="summary", preset="paper", splitter="graph", embeddings=str(glove_path), epochs=1, verbose=False
        )
        estimator.fit(frame, task.targets).save(Path(name) / "han.keras")
        loaded = keras.models.load_model(Path(name) / "han.keras")
        served = SessionModel(estimator.export(name))
        full_estimator = clone(estimator).set_params(epochs=_EPOCHS)
        tokenize = SpacyTokenizer(vocabulary)
        train_count = _ROW_COUNT * 9 // 10

        def fit_torch() -> None:
            network = TorchHAN(len(vocabulary), 3)
            documents = tokenize(texts)
            optimizer = torch.optim.Adam(network.parameters(), fused=True)
            for _ in range(_EPOCHS):
                network.train_on(documents[:train_count], y[:train_count], optimizer)
                network.score(documents[train_count:])

        fits = {"ours": (lambda: full_estimator.fit(frame, task.targets), 1), "PyTorch with spaCy": (fit_torch, 1)}
        print_table(
            f"A whole fit of {_EPOCHS} epochs from raw text, seconds",
            1 / measure_throughput(fits, 1, warm_up=False)["median"],
        )

    torch_model = TorchHAN(len(vocabulary), 3)
    keras_model = build_keras_han(len(vocabulary), 3)
    documents = tokenize(texts)
    adam = torch.optim.Adam(torch_model.parameters(), fused=True)
    keras_ids = pad_documents(documents[:_KERAS_COUNT])
    dataset = build_training_dataset(estimator, frame[:_TRAINED_COUNT], task.targets)
    network = estimator.model_.component("han")

    trainer = build_trainer(network, dataset, PAPER_HAN_TRAINING_CONFIG, TokenizedTexts(network, dataset))
    training = {
        "ours, from tokens": (lambda: trainer.run_epoch(1, np.ones(3), 1.0), _TRAINED_COUNT),
        "PyTorch, from ids": (lambda: torch_model.train_on(documents[:_TRAINED_COUNT], y, adam), _TRAINED_COUNT),
        "stock Keras, from ids": (
            lambda: keras_model.fit(keras_ids, y[:_KERAS_COUNT], batch_size=8, verbose=0),
            _KERAS_COUNT,
        ),
    }
    print_table("Training in batches of 8, documents per second", measure_throughput(training, round_count=7))

    def run_session(signature: str) -> list[object]:
        return [served.run({"summary": texts[start : start + 128]}, signature) for start in range(0, _ROW_COUNT, 128)]

    scoring = {
        "estimator": (lambda: estimator.predict(frame), _ROW_COUNT),
        "Keras predict, with attention": (lambda: loaded.predict({"summary": texts}, verbose=0), _ROW_COUNT),
        "Session, score": (lambda: run_session("score"), _ROW_COUNT),
        "Session, with attention": (lambda: run_session("serving_default"), _ROW_COUNT),
        "PyTorch with spaCy": (lambda: torch_model.score(tokenize(texts)), _ROW_COUNT),
        "stock Keras with spaCy": (
            lambda: (tokenize(texts[:_KERAS_COUNT]), keras_model.predict(keras_ids, verbose=0)),
            _KERAS_COUNT,
        ),
    }
    print_table("Scoring from raw text, documents per second", measure_throughput(scoring, round_count=7))

    one_document = {
        "Session, score": lambda row_slice: served.run({"summary": texts[row_slice]}, "score"),
        "PyTorch with spaCy": lambda row_slice: torch_model.score(tokenize(texts[row_slice])),
    }
    milliseconds: dict[str, list[float]] = {name: [] for name in one_document}
    for block_start in range(0, _ROW_COUNT, 50):
        for name, function in one_document.items():
            for index in range(block_start, block_start + 50):
                start = time.perf_counter()
                function(slice(index, index + 1))
                milliseconds[name].append(1000 * (time.perf_counter() - start))
    print_table("One document, milliseconds", pd.DataFrame(milliseconds).quantile([0.5, 0.99]).T)


if __name__ == "__main__":
    main()
