"""Replies on their way out. Each peer gets its own in order, though some wait for a long read."""

from collections import Counter, deque
from concurrent.futures import Future

from grbf_service.server.dispatcher import Route, Unfinished, refusal
from grbf_service.server.sockets import QUEUE_DEPTH, Sockets
from grbf_service.store.readers import Readers
from grbf_wire.replies import Reply


class Replies:
    def __init__(self, sockets: Sockets, readers: Readers, rejections: Counter[str]) -> None:
        self._sockets = sockets
        self._readers = readers
        self._rejections = rejections
        self._queues: dict[bytes, deque[tuple[Route, Reply | Unfinished]]] = {}  # of the peers with a read under way
        self._reading: dict[bytes, Future[Reply]] = {}  # the first of each queue
        self._finished: deque[bytes] = deque()

    def send(self, route: Route, reply: Reply | Unfinished) -> None:
        """A peer with too many replies waiting loses the next, as it would by not reading them."""
        if (queue := self._queues.get(route[0])) is None:
            if isinstance(reply, Reply):
                self._sockets.reply(route, reply)
                return
            queue = self._queues[route[0]] = deque()
        if len(queue) < QUEUE_DEPTH:
            queue.append((route, reply))
            if len(queue) == 1:
                self._advance(route[0])

    def send_finished(self) -> None:
        while self._finished:
            peer = self._finished.popleft()
            route, unfinished = self._queues[peer].popleft()
            future = self._reading.pop(peer)
            reply = refusal(error, self._rejections) if (error := future.exception()) else future.result()
            reply.seq = unfinished.seq
            self._sockets.reply(route, reply)
            self._advance(peer)

    def _advance(self, peer: bytes) -> None:
        """Each peer has one read under way at most, so that none can crowd the others out."""
        queue = self._queues[peer]
        while queue:
            route, reply = queue[0]
            if isinstance(reply, Unfinished):
                self._reading[peer] = self._readers.start(reply.read)
                self._reading[peer].add_done_callback(lambda _: self._finish(peer))
                return
            self._sockets.reply(route, reply)
            queue.popleft()
        del self._queues[peer]

    def _finish(self, peer: bytes) -> None:
        self._finished.append(peer)
        self._sockets.wake()
