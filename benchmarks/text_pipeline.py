"""The default model with and without the text pipeline: cross-validated deviance, edits that add no risk, and speed."""

import argparse
import re
import string
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd

from benchmarks.accuracy_peers import PEERS, Problem
from benchmarks.common import TASKS, Task, compute_unit_deviances, measure_throughput, print_table
from textrisk_tf import TextRiskRegressor, load
from textrisk_tf.components.ngrams import learner
from textrisk_tf.layers.batch import TokenizerConfig

_VARIANTS = ("with", "without")
_PEER_NAMES = ("lightgbm", "tfidf_glm")
_RESAMPLE_COUNT = 2000
_EDITED_ROW_COUNT = 500
# A long text costs ten times as much to fit.
_ROW_SHARES = {"nmvccs": 0.4}


def add_typing_error(text: str, generator: np.random.Generator) -> str:
    """Delete, insert, replace or transpose a letter, anywhere in a random word of at least four letters."""
    words = list(re.finditer("[A-Za-z]{4,}", text))
    if not words:
        return text
    word = words[generator.integers(len(words))]
    index = int(generator.integers(word.start(), word.end() - 1))
    letter = generator.choice(list(string.ascii_uppercase if word[0].isupper() else string.ascii_lowercase))
    first, second = text[index : index + 2]
    replacement = [second, first + letter + second, letter + second, second + first][generator.integers(4)]
    return text[:index] + replacement + text[index + 2 :]


EDITS: dict[str, Callable[[str, np.random.Generator], str]] = {
    "copy": lambda text, _: f"{text}\n{text}",
    "typing error": add_typing_error,
    "negated sentence": lambda text, _: f"{text}\nNo fire, no injuries and no other damage.",
    "signature": lambda text, _: f"{text}\nKind regards,\nMaria Novak\n(555) 123-4567\nm.novak@example.com",
}


@contextmanager
def disable_pipeline() -> Iterator[None]:
    """Fit with the plain tokenizer, which has no bounds, and without subwords."""
    design_class = learner._JointDesign
    with ExitStack() as stack:
        stack.enter_context(mock.patch("textrisk_tf.dataset.loading.make_tokenizer", return_value=TokenizerConfig()))
        stack.enter_context(
            mock.patch.object(
                learner, "_JointDesign", lambda *args, **kwargs: design_class(*args, **kwargs | {"use_subwords": False})
            )
        )
        yield


def split_fold(name: str, fold_index: int, fold_count: int, max_rows: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return a sample of at most `max_rows` from the other folds of `train` and `valid`, and this fold's rows."""
    task = TASKS[name]
    frame = pd.concat([task.read_split("train"), task.read_split("valid")], ignore_index=True)
    keys = frame[task.settings.get("group", task.text)].astype(str).to_numpy(object)
    is_in_fold = pd.util.hash_array(keys) % fold_count == fold_index
    row_count = min(int(max_rows * _ROW_SHARES.get(name, 1)), int((~is_in_fold).sum()))
    return frame[~is_in_fold].sample(row_count, random_state=fold_index), frame[is_in_fold]


def get_model(task: Task, train: pd.DataFrame, variant: str, path: Path) -> TextRiskRegressor:
    """Load the model at `path`, or fit and save it."""
    if path.exists():
        return load(path)
    with disable_pipeline() if variant == "without" else ExitStack():
        model = TextRiskRegressor(**task.settings, verbose=False).fit(train, task.targets)
    model.save(path)
    return model


def measure_deviances(name: str, options: argparse.Namespace) -> dict[str, np.ndarray]:
    """Return for each target the held-out rows' deviances, `[variants, rows]`."""
    task = TASKS[name]
    fold_deviances = []
    for fold_index in options.folds:
        train, test = split_fold(name, fold_index, options.fold_count, options.max_rows)
        predictions = []
        for variant in _VARIANTS:
            path = options.directory / f"{name}-{fold_index}-{variant}.npy"
            if not path.exists():
                model = get_model(task, train, variant, path.with_suffix(".keras"))
                np.save(path, model.predict(test).reshape(len(test), -1))
            predictions.append(np.load(path))
        fold_deviances.append(
            [
                [compute_unit_deviances(task, test[target], means[:, index]) for means in predictions]
                for index, target in enumerate(task.targets)
            ]
        )
    return dict(zip(task.targets, np.concatenate(fold_deviances, axis=2), strict=True))


def report_accuracy(options: argparse.Namespace) -> None:
    table = {}
    resampled_ratios = []
    for name in options.tasks:
        for target, deviances in measure_deviances(name, options).items():
            row_count = deviances.shape[1]
            generator = np.random.default_rng(row_count)
            sums = [
                deviances[:, generator.integers(row_count, size=row_count)].sum(axis=1) for _ in range(_RESAMPLE_COUNT)
            ]
            resampled_ratios.append(np.divide(*np.transpose(sums)))
            means = deviances.mean(axis=1)
            table[target] = [*means, means[0] / means[1], *np.quantile(resampled_ratios[-1], [0.025, 0.975])]
    mean_ratios = np.exp(np.log(resampled_ratios).mean(axis=0))
    mean_ratio = np.exp(np.mean([np.log(row[2]) for row in table.values()]))
    table["geometric mean"] = [np.nan, np.nan, mean_ratio, *np.quantile(mean_ratios, [0.025, 0.975])]
    print_table("Held-out deviance", pd.DataFrame(table, [*_VARIANTS, "ratio", "low", "high"]).T)


def report_edits_and_speed(options: argparse.Namespace) -> None:
    movements = {}
    time_ratios = {}
    for name in options.tasks:
        task = TASKS[name]
        train, test = split_fold(name, options.folds[0], options.fold_count, options.max_rows)
        models = {
            variant: get_model(task, train, variant, options.directory / f"{name}-{options.folds[0]}-{variant}.keras")
            for variant in _VARIANTS
        }
        rates = measure_throughput({key: (partial(model.predict, test), len(test)) for key, model in models.items()})
        single_rates = measure_throughput(
            {key: (partial(model.predict, test[:1]), 1) for key, model in models.items()}, round_count=30
        )
        time_ratios[name] = {
            "rows a second": rates["median"]["with"],
            "time ratio": rates["median"]["without"] / rates["median"]["with"],
            "one row, ms": 1000 / single_rates["median"]["with"],
            "one row, time ratio": single_rates["median"]["without"] / single_rates["median"]["with"],
        }

        problem = Problem(task, task.targets[-1], train, test[_EDITED_ROW_COUNT:])
        if not problem.has_spaces:
            continue
        predictors = {key: partial(_predict_last_target, model) for key, model in models.items()}
        predictors |= {peer: PEERS[peer](problem) for peer in _PEER_NAMES}
        sample = test[:_EDITED_ROW_COUNT]
        baselines = {key: predict(sample) for key, predict in predictors.items()}
        for edit_name, edit in EDITS.items():
            generator = np.random.default_rng(0)
            edited = sample.assign(**{task.text: [edit(text, generator) for text in sample[task.text].fillna("")]})
            movements[edit_name, name] = {
                key: 100 * np.abs(np.log(predict(edited) / baselines[key])).mean()
                for key, predict in predictors.items()
            }
    table = pd.DataFrame(movements).T.sort_index()
    print_table("Mean absolute change in log prediction, in percent", table)
    print_table("The same, as means over the tasks", table.groupby(level=0).mean())
    print_table("Scoring with the pipeline, and its time over that without", pd.DataFrame(time_ratios).T)


def _predict_last_target(model: TextRiskRegressor, frame: pd.DataFrame) -> np.ndarray:
    return model.predict(frame).reshape(len(frame), -1)[:, -1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=["accuracy", "edits"])
    parser.add_argument("directory", type=Path, help="keeps each fit; a second run does only what is missing")
    parser.add_argument("--tasks", nargs="+", default=list(TASKS), choices=TASKS)
    parser.add_argument("--fold-count", type=int, default=3)
    parser.add_argument("--folds", nargs="+", type=int, default=[0, 1, 2], help="the indices of the folds to run")
    parser.add_argument("--max-rows", type=int, default=3000, help="the most training rows of a fit")
    options = parser.parse_args()
    options.directory.mkdir(parents=True, exist_ok=True)
    (report_accuracy if options.measure == "accuracy" else report_edits_and_speed)(options)


if __name__ == "__main__":
    main()
