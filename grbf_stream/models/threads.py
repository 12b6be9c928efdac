"""Running two models at once. Kernels release the GIL."""

import functools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

LEAST_ROWS = 128  # that repay waking a thread

First = TypeVar("First")
Second = TypeVar("Second")


@functools.cache
def _helpers(process: int) -> ThreadPoolExecutor:
    """One pool for each process, since threads do not survive a fork."""
    return ThreadPoolExecutor()


def side_by_side(rows: int, first: Callable[[], First], second: Callable[[], Second]) -> tuple[First, Second]:
    """Do two jobs that share no state. Both have ended when this returns or raises."""
    if rows < LEAST_ROWS:
        return first(), second()
    other = _helpers(os.getpid()).submit(second)
    try:
        return first(), other.result()
    finally:
        other.exception()
