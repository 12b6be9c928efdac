"""Running several models at once. Kernels release the GIL."""

import functools
import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

LEAST_ROWS = 128  # that repay waking a thread
CORES = os.cpu_count() or 1

First = TypeVar("First")
Second = TypeVar("Second")


@functools.cache
def _pool(purpose: str, process: int) -> ThreadPoolExecutor:
    """Threads do not survive a fork. Each purpose has its own, so that no job waits for a place that it holds."""
    return ThreadPoolExecutor(CORES)


def start(job: Callable[[], First]) -> Future[First]:
    """Run a job on the next free core."""
    return _pool("start", os.getpid()).submit(job)


def side_by_side(rows: int, first: Callable[[], First], second: Callable[[], Second]) -> tuple[First, Second]:
    """Do two jobs that share no state. Both have ended when this returns or raises."""
    if rows < LEAST_ROWS:
        return first(), second()
    try:
        other = _pool("side", os.getpid()).submit(second)
    except RuntimeError:  # pools close when the main thread ends, though the caller's may go on
        return first(), second()
    try:
        return first(), other.result()
    finally:
        other.exception()
