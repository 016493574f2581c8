"""The command's time and peak memory on many rail narratives, start-up included."""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.common import TASKS, measure_command, print_table

_FIT_OPTIONS = (
    "--target",
    "derailed",
    "--text",
    "narrative",
    "--covariate",
    "speed",
    "--exposure",
    "cars",
    "--epochs",
    "1",
)
_CHUNK_ROWS = 50_000


def _write_table(path: Path, row_count: int) -> None:
    """Write resampled rows with new outcomes and half of another row's text, so that no row is a duplicate."""
    rail = TASKS["derailed"].read_split("train")
    generator = np.random.default_rng(0)
    means = rail.groupby("accident_type")["derailed"].transform("mean").to_numpy()
    words = [text.split() for text in rail["narrative"]]
    with path.open("w", encoding="utf-8", newline="") as file:
        for start in range(0, row_count, _CHUNK_ROWS):
            row_indices, donor_indices = generator.integers(len(rail), size=(2, min(_CHUNK_ROWS, row_count - start)))
            pairs = zip(row_indices, donor_indices, strict=True)
            texts = [
                " ".join(words[first][: len(words[first]) // 2] + words[second][len(words[second]) // 2 :])
                for first, second in pairs
            ]
            rail.iloc[row_indices].assign(narrative=texts, derailed=generator.poisson(means[row_indices])).to_csv(
                file, header=not start, index=False
            )


def main() -> None:
    results = {}
    with tempfile.TemporaryDirectory() as name:
        table, model, scores = (Path(name) / file for file in ("rows.csv", "model.keras", "scores.csv"))
        jobs = [("fit", 100_000, (table, *_FIT_OPTIONS, "--out", model))]
        jobs += [("score", row_count, (model, table, "--out", scores)) for row_count in (100_000, 1_000_000)]
        for command, row_count, arguments in jobs:
            _write_table(table, row_count)
            results[command, row_count] = measure_command(
                sys.executable, "-m", "textrisk_cli", command, *map(str, arguments)
            )
    print_table(
        "The default model; its network has one epoch",
        pd.DataFrame(results, ["seconds", "peak GB"]).T,
    )


if __name__ == "__main__":
    main()
