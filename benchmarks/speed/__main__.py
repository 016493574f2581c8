"""Run the speed benchmarks, each in a separate process to isolate its peak memory."""

import argparse
import sys

from benchmarks.common import measure_command

_BENCHMARK_NAMES = (
    "han",
    "glm",
    "fit",
    "many_classes",
    "bert",
    "client",
    "interfaces",
    "scale",
    "files",
    "notes",
    "monitor",
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", default=_BENCHMARK_NAMES, choices=_BENCHMARK_NAMES)
    for name in parser.parse_args().parts:
        seconds, gigabytes = measure_command(sys.executable, "-m", f"benchmarks.speed.{name}")
        print(f"\n{name}: {seconds:.0f} s, peak {gigabytes:.1f} GB with any peers", flush=True)


main()
