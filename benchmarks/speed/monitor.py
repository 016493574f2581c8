"""Time and peak memory of `textrisk monitor` on a million rows, with outcomes by month and a previous model."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.common import measure_command
from textrisk_tf import GLMRegressor, TextRiskRegressor
from textrisk_tf.data import simulate_claims, write_table

_CHUNK_ROWS = 50_000


def _write_inputs(directory: Path, row_count: int) -> None:
    settings = {"text": "note", "covariates": ["speed", "region"], "exposure": "years", "verbose": False}
    for name, estimator in (("model", TextRiskRegressor), ("previous", GLMRegressor)):
        estimator(**settings).fit(simulate_claims(5000), "claims").save(directory / f"{name}.keras")
    days = pd.date_range("2024-01-01", "2025-12-31").date
    chunks = (
        simulate_claims(_CHUNK_ROWS, seed).assign(reported=np.random.default_rng(seed).choice(days, _CHUNK_ROWS))
        for seed in range(1, row_count // _CHUNK_ROWS + 1)
    )
    write_table(chunks, directory / "new.csv")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument(
        "--write", type=Path, metavar="DIR", help="only write the models and the table, to this directory"
    )
    options = parser.parse_args()
    if options.write:
        _write_inputs(options.write, options.rows)
        return
    with tempfile.TemporaryDirectory() as directory:
        # A child's peak memory starts from its parent's, so another process does the fitting.
        subprocess.run(
            [sys.executable, "-m", __spec__.name, "--rows", str(options.rows), "--write", directory], check=True
        )
        arguments = f"{directory}/model.keras", f"{directory}/new.csv", "--against", f"{directory}/previous.keras"
        seconds, peak = measure_command(
            sys.executable, "-m", "textrisk_cli", "monitor", *arguments, "--time", "reported"
        )
    print(f"\n{options.rows:,} rows of CSV: {seconds:.0f} s, peak {peak:.2f} GB")


if __name__ == "__main__":
    main()
