"""`ServingClient` with 8 callers at once, against the tests' mock of TF-Serving on this machine.

The mock is written in Python and shares the cores with the callers, so the figures are not TF-Serving's.
"""

import multiprocessing
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.common import TASKS, print_table
from tests.export.mock_server import MockServer
from tests.export.protos import read_shipped_config
from textrisk_tf import TextRiskRegressor
from textrisk_tf.export import ServingClient

_CLIENT_COUNT = 8
_TRAIN_ROW_COUNT = 3000
# From the rows per call to the number of calls per client.
_CALL_COUNTS = {1: 125, 64: 25}


def _serve(directory: Path, parent: Connection) -> None:
    server = MockServer({"claims": directory}, read_shipped_config("batching").max_batch_size.value, {"stable": 1})
    parent.send(server.ports)
    parent.recv()
    server.stop()


@contextmanager
def _start_mock_server(directory: Path) -> Iterator[dict[str, int]]:
    """Yield the ports of a server that runs in a separate process, so that it does not share the clients' GIL."""
    context = multiprocessing.get_context("spawn")
    parent_connection, child_connection = context.Pipe()
    server = context.Process(target=_serve, args=(directory, child_connection), daemon=True)
    server.start()
    # With this end closed, waiting for a server that has failed raises an error.
    child_connection.close()
    yield parent_connection.recv()
    parent_connection.send("stop")
    server.join()


def _run_load_test(address: str, tables: list[pd.DataFrame]) -> dict[str, float]:
    """Run a closed-loop load test: each client sends its next table as soon as it has a response."""

    def time_requests(client: ServingClient, client_tables: list[pd.DataFrame]) -> list[float]:
        milliseconds = []
        for table in client_tables:
            start = time.perf_counter()
            client.predict_table(table)
            milliseconds.append(1000 * (time.perf_counter() - start))
        return milliseconds

    with ExitStack() as stack, ThreadPoolExecutor(_CLIENT_COUNT) as pool:
        clients = [stack.enter_context(ServingClient(address)) for _ in range(_CLIENT_COUNT)]
        for client in clients:
            client.predict_table(tables[0])
        start = time.perf_counter()
        timings = list(
            pool.map(time_requests, clients, [tables[index::_CLIENT_COUNT] for index in range(_CLIENT_COUNT)])
        )
        seconds = time.perf_counter() - start
    median, percentile_99 = np.quantile(timings, [0.5, 0.99])
    return {
        "rows per second": sum(map(len, tables)) / seconds,
        "median ms": median,
        "99th percentile ms": percentile_99,
    }


def main() -> None:
    task = TASKS["derailed"]
    frame = task.read_split("train")[:_TRAIN_ROW_COUNT]
    model = TextRiskRegressor(**task.settings, epochs=3, verbose=False).fit(frame, task.targets)
    frame = frame[[task.text, *task.covariates]]
    results = {}
    with tempfile.TemporaryDirectory() as name, _start_mock_server(model.export(name).parent) as ports:
        addresses = {
            "REST": f"http://127.0.0.1:{ports['http']}/v1/models/claims",
            "gRPC": f"grpc://127.0.0.1:{ports['grpc']}/claims",
        }
        for row_count, call_count in _CALL_COUNTS.items():
            tables = [frame.sample(row_count, random_state=seed) for seed in range(call_count * _CLIENT_COUNT)]
            results |= {
                (protocol, row_count): _run_load_test(address, tables) for protocol, address in addresses.items()
            }
    components = ", ".join(component.name for component, _ in model.model_.predictor.get_active_components())
    title = f"The default model ({components}) on rail narratives, with {_CLIENT_COUNT} callers"
    print_table(title, pd.DataFrame(results).T.rename_axis(["protocol", "rows a call"]))


if __name__ == "__main__":
    main()
