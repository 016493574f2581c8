"""Time and peak memory of `textrisk notes` on ten million notes, in random order."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from benchmarks.common import measure_command, print_table
from textrisk_tf.data import simulate_claims

_NOTES_PER_CLAIM = 10
_CHUNK_ROWS = 100_000
_SECONDS_PER_DAY = 86_400


def _write_tables(directory: Path, note_count: int, extension: str) -> None:
    generator = np.random.default_rng(0)
    claim_count = note_count // _NOTES_PER_CLAIM
    keys = pa.array([f"C{number:09d}" for number in range(claim_count)])
    reported = np.datetime64("2015-01-01", "s") + _SECONDS_PER_DAY * generator.integers(3650, size=claim_count)
    texts = pa.array(simulate_claims(20_000)["note"])
    writer = pyarrow.csv.CSVWriter if extension == "csv" else pyarrow.parquet.ParquetWriter
    table = pa.table(
        {"claim": keys, "reported": reported.astype("M8[D]"), "paid": generator.gamma(2, 900, claim_count)}
    )
    with writer(directory / f"claims.{extension}", table.schema) as file:
        file.write_table(table)
    schema = pa.schema({"claim": pa.string(), "written": pa.timestamp("s"), "note": pa.string()})
    with writer(directory / f"notes.{extension}", schema) as file:
        for start in range(0, note_count, _CHUNK_ROWS):
            claim_indices = generator.integers(claim_count, size=_CHUNK_ROWS)
            written = reported[claim_indices] + generator.exponential(60 * _SECONDS_PER_DAY, _CHUNK_ROWS).astype(int)
            # A unique suffix prevents the deduplication of notes.
            numbers = pa.array(np.arange(start, start + _CHUNK_ROWS)).cast("string")
            words = pc.binary_join_element_wise(
                texts.take(generator.integers(len(texts), size=_CHUNK_ROWS)), numbers, " "
            )
            file.write_table(pa.table([keys.take(claim_indices), written, words], schema=schema))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--notes", type=int, default=10_000_000)
    parser.add_argument("--formats", nargs="+", default=["parquet", "csv"], choices=["parquet", "csv"])
    parser.add_argument(
        "--write", dest="output_directory", type=Path, metavar="DIR", help="only write the tables, to this directory"
    )
    options = parser.parse_args()
    runs = {}
    for extension in options.formats:
        if options.output_directory:
            _write_tables(options.output_directory, options.notes, extension)
            continue
        with tempfile.TemporaryDirectory() as directory:
            # A child's peak memory starts from its parent's, so another process makes the tables.
            write_arguments = f"-m benchmarks.speed.notes --notes {options.notes} --formats {extension} --write".split()
            subprocess.run([sys.executable, *write_arguments, directory], check=True)
            claims, notes, output_path = (f"{directory}/{name}.{extension}" for name in ("claims", "notes", "joined"))
            settings = "--key claim --text note --date written --start reported --age 7 30 365".split()
            seconds, peak = measure_command(
                sys.executable, "-m", "textrisk_cli", "notes", claims, notes, *settings, "--out", output_path
            )
            runs[extension] = {"notes' file, GB": Path(notes).stat().st_size / 1e9, "seconds": seconds, "peak GB": peak}
    if runs:
        print_table(f"{options.notes:,} notes at three ages", pd.DataFrame(runs).T)


if __name__ == "__main__":
    main()
