"""Time and peak memory of reading large tables."""

import argparse
import json
import subprocess
import sys
import tempfile
from itertools import product
from pathlib import Path

import pandas as pd

from benchmarks.common import print_table
from textrisk_tf.data import simulate_claims

_ROW_COUNTS = {"csv": 1_000_000, "tsv": 1_000_000, "jsonl": 1_000_000, "parquet": 1_000_000, "xlsx": 100_000}
_UNIQUE_ROW_COUNT = 50_000
# Each run has a separate process, which skips the packages' __init__ so that TensorFlow's memory is not counted.
_SCRIPT = """
import importlib, json, sys, time, types
checkout, function, path = sys.argv[1:]
for name in ("textrisk_tf", "textrisk_tf.data"):
    sys.modules[name] = types.ModuleType(name)
    sys.modules[name].__path__ = [f"{checkout}/{name.replace('.', '/')}"]
reader = importlib.import_module("textrisk_tf.data.table_reader")
wall_start = time.perf_counter()
cpu_start = time.process_time()
table = getattr(reader, function)(path, ["note", "speed"])
row_count = len(table) if function == "read_table" else sum(map(len, table))
seconds = time.perf_counter() - wall_start
cpu_seconds = time.process_time() - cpu_start
peak = next(int(line.split()[1]) for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(json.dumps({"rows": row_count, "seconds": seconds, "CPU seconds": cpu_seconds, "peak MB": peak / 1000}))
"""


def _write_table(claims: pd.DataFrame, path: Path) -> None:
    if path.suffix == ".xlsx":
        claims.to_excel(path, index=False)
    elif path.suffix == ".parquet":
        claims.to_parquet(path)
    elif path.suffix == ".jsonl":
        claims.to_json(path, orient="records", lines=True)
    else:
        claims.to_csv(path, sep="\t" if path.suffix == ".tsv" else ",", index=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--formats", nargs="+", default=list(_ROW_COUNTS), choices=list(_ROW_COUNTS))
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    checkout = Path(__file__).parents[2]
    unique_claims = simulate_claims(_UNIQUE_ROW_COUNT)
    runs = []
    with tempfile.TemporaryDirectory() as directory:
        for extension in options.formats:
            claims = pd.concat([unique_claims] * (_ROW_COUNTS[extension] // _UNIQUE_ROW_COUNT), ignore_index=True)
            path = Path(directory, f"claims.{extension}")
            _write_table(claims.assign(id=claims.index), path)
            for function, _ in product(("read_table", "iter_table"), range(options.rounds)):
                result = subprocess.check_output([sys.executable, "-c", _SCRIPT, checkout, function, path])
                runs.append({"format": extension, "function": function} | json.loads(result))
    print_table("Medians", pd.DataFrame(runs).groupby(["format", "function"], sort=False).median())


if __name__ == "__main__":
    main()
