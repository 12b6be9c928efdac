"""Requests that wait while their key's teaching is fitted in the background, so that they hold up no other sender."""

from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple

from grbf_service.api.api import Api
from grbf_wire.requests import Envelope

MOST_BYTES = 64 << 20  # past this, requests are taken at once, and everyone waits for the fits
OVERHEAD = 1000  # bytes that a request counts for, beside its own


class Arrival(NamedTuple):
    route: tuple[bytes, ...]
    peer: Any
    request: Envelope
    now: float


class WaitingRoom:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._queues: dict[tuple[bytes, ...], deque[tuple[Arrival, Exception | None, int]]] = {}  # by sender
        self._bytes = 0
        self.is_open = False  # while there may be fits, or requests that wait

    @property
    def arrivals(self) -> list[Arrival]:
        return [arrival for queue in self._queues.values() for arrival, _, _ in queue]

    @property
    def is_full(self) -> bool:
        return self._bytes > MOST_BYTES

    def admits(self, arrival: Arrival, fault: Exception | None, size: int) -> bool:
        """Keep a request if its key is being fitted, or if its sender already has one here."""
        sender = arrival.route[:1]
        if sender not in self._queues and not self._api.must_wait(arrival.request):
            return False
        self._queues.setdefault(sender, deque()).append((arrival, fault, size + OVERHEAD))
        self._bytes += size + OVERHEAD
        return True

    def ready(self) -> Iterator[tuple[Arrival, Exception | None]]:
        """Take out the requests that need wait no longer. The caller may stop at any one."""
        for sender, queue in list(self._queues.items()):
            while queue and (self.is_full or not self._api.must_wait(queue[0][0].request)):
                arrival, fault, size = queue.popleft()
                self._bytes -= size
                if not queue:
                    del self._queues[sender]
                yield arrival, fault
        self.is_open = bool(self._queues) or self._api.is_fitting()
