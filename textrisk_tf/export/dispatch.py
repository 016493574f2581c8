"""Batching, retries and concurrency control for requests to a server that may be slow or unavailable."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait

import numpy as np

from textrisk_tf.export.transports import ServingError, ServingTimeoutError

_INITIAL_BACKOFF_SECONDS = 0.25
_MAX_BACKOFF_SECONDS = 8.0
# After a timeout, batches larger than this fraction of the failed one are halved before they are sent.
_TIMEOUT_SIZE_FRACTION = 0.75


def call_with_retries[Response](call: Callable[[], Response], retries: int) -> Response:
    """Return `call()`, repeating it up to `retries` times after a transient ServingError."""
    failure_count = 0
    while True:
        try:
            return call()
        except ServingError as error:
            _wait_or_raise(error, failure_count, retries)
            failure_count += 1


def _wait_or_raise(error: ServingError, failure_count: int, retries: int) -> None:
    if not error.passing or failure_count >= retries:
        raise error
    time.sleep(min(_INITIAL_BACKOFF_SECONDS * 2**failure_count, _MAX_BACKOFF_SECONDS))


def iter_sized_batches(row_sizes: np.ndarray, max_size: int, max_rows: int) -> Iterator[slice]:
    """Yield consecutive row slices whose total size is at most `max_size`, unless they have a single row."""
    start = 0
    while start < len(row_sizes):
        cumulative_sizes = np.cumsum(row_sizes[start : start + max_rows])
        row_count = max(int(np.searchsorted(cumulative_sizes, max_size, "right")), 1)
        yield slice(start, start + row_count)
        start += row_count


def send_batches[Response](
    send: Callable[[slice], Response], batches: Iterable[slice], row_sizes: np.ndarray, concurrency: int, retries: int
) -> list[Response]:
    """Send batches concurrently, splitting those that time out.

    Args:
        send: Sends the rows of one slice, and returns the response.
        batches: The row slices.
        row_sizes: The size of each row.
        concurrency: The maximum number of concurrent requests.
        retries: The maximum number of consecutive failures to retry.

    Returns:
        The responses in row order.
    """
    pending = deque(batches)
    running: dict[Future[Response], slice] = {}
    responses = {}
    failure_count = 0
    max_size = np.inf
    with ThreadPoolExecutor(concurrency) as pool:
        while pending or running:
            while pending and len(running) < concurrency:
                batch = pending.popleft()
                if len(row_sizes[batch]) > 1 and row_sizes[batch].sum() > max_size:
                    middle = (batch.start + batch.stop) // 2
                    pending.extendleft([slice(middle, batch.stop), slice(batch.start, middle)])
                else:
                    running[pool.submit(send, batch)] = batch
            future = wait(running, return_when=FIRST_COMPLETED).done.pop()
            batch = running.pop(future)
            try:
                responses[batch.start] = future.result()
                failure_count = 0
            except ServingError as error:
                pending.appendleft(batch)
                if isinstance(error, ServingTimeoutError) and len(row_sizes[batch]) > 1:
                    max_size = min(max_size, _TIMEOUT_SIZE_FRACTION * row_sizes[batch].sum())
                elif error.passing and running:
                    # This client's other requests may be what overloads the server.
                    concurrency = len(running)
                else:
                    _wait_or_raise(error, failure_count, retries)
                    failure_count += 1
    return [responses[start] for start in sorted(responses)]
