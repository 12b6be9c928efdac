"""Running several models at once. Kernels release the GIL."""

import functools
import itertools
import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

LEAST_ROWS = 128  # that repay waking a thread
CORES = os.cpu_count() or 1


@functools.cache
def _pool(purpose: str, process: int) -> ThreadPoolExecutor:
    """Threads do not survive a fork. Each purpose has its own, so that no job waits for a place that it holds."""
    return ThreadPoolExecutor(1 if purpose == "queue" else CORES)


def _submit[First](purpose: str, job: Callable[[], First]) -> Future[First]:
    """The job runs once. A pool refuses it after the main thread ends, or queues it and fails to start a thread."""
    future, turns = Future[First](), itertools.count()

    def run() -> None:
        if next(turns) == 0:
            try:
                future.set_result(job())
            except BaseException as error:
                future.set_exception(error)

    try:
        _pool(purpose, os.getpid()).submit(run)
    except RuntimeError:
        run()
    return future


def start[First](job: Callable[[], First]) -> Future[First]:
    """Run a job on the next free core."""
    return _submit("start", job)


def queue[First](job: Callable[[], First]) -> Future[First]:
    """Run a job in the background, after all those that were queued before it."""
    return _submit("queue", job)


def side_by_side[First, Second](
    rows: int, first: Callable[[], First], second: Callable[[], Second]
) -> tuple[First, Second]:
    """The results of `first` and `second`, which share no state, and run at once if they have enough `rows`.

    Both have ended when this returns or raises.
    """
    if rows < LEAST_ROWS:
        return first(), second()
    other = _submit("side", second)
    try:
        return first(), other.result()
    finally:
        other.exception()
