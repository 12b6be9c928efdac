"""What a turn has to say, held back until its commit is on disk."""

import logging
import time
from concurrent.futures import Future
from dataclasses import dataclass

from grbf_service.errors import StorageError
from grbf_service.server.dispatcher import Dispatcher, Route, Unfinished, Waiter
from grbf_service.server.metrics import Tally
from grbf_service.server.replying import Replies
from grbf_service.server.sockets import Sockets
from grbf_wire.events import Alert, Results
from grbf_wire.replies import Ack, Refusal, Reply

_LOGGED = ("id", "key", "event", "kind", "severity", "pages")

_log = logging.getLogger(__name__)


@dataclass
class Turn:
    started: float
    requests: int
    replies: list[tuple[Route, Reply | Unfinished]]
    alerts: list[Alert]
    results: list[Results]
    samples: int
    waiters: list[Waiter]
    commit: Future[None] | None = None  # if it runs in the background


class Outbox:
    def __init__(self, sockets: Sockets, replies: Replies, tally: Tally) -> None:
        self._sockets = sockets
        self._replies = replies
        self._tally = tally
        self.turn: Turn | None = None

    def hold(
        self,
        dispatcher: Dispatcher,
        started: float,
        requests: int,
        replies: list[tuple[Route, Reply | Unfinished]],
        alerts: list[Alert],
    ) -> Turn:
        """Take over the dispatcher's turn, and clear it for the next."""
        scored = dispatcher.api.ingest.scored
        results = [part.results(key) for key, part in scored if self._sockets.wants_results(key)]
        samples = sum([len(part.rows) for _, part in scored])
        self.turn = Turn(started, requests, replies, alerts, results, samples, dispatcher.unanswered)
        dispatcher.clear()
        return self.turn

    def deliver(self) -> None:
        """Send what is held, once any commit in the background has succeeded."""
        if not (turn := self.turn):
            return
        if turn.commit:
            turn.commit.result()
        self.turn = None
        for route, reply in turn.replies:
            self._replies.send(route, reply)
        for results in turn.results:
            self._sockets.publish(results)
        for alert in turn.alerts:
            self._sockets.publish(alert)
            fields = {name: getattr(alert, name) for name in _LOGGED}
            _log.info(
                "alert %s %s (%s): %s", alert.id, alert.event, alert.kind, alert.message, extra={"fields": fields}
            )
        self._tally.samples += turn.samples
        if turn.requests:
            self._tally.time_requests(turn.requests, time.monotonic() - turn.started)

    def refuse(self, error: StorageError, waiters: list[Waiter]) -> None:
        """Tell `waiters` of the error; and the held turn's too, unless that reached the disk before it."""
        if self.turn and self.turn.commit and not self.turn.commit.exception():
            self.deliver()
        if self.turn:
            waiters = self.turn.waiters + waiters
            self.turn = None
        self._tally.rejections["storage"] += len(waiters)
        for route, is_numbered, seq in waiters:
            refusal = Refusal("storage", str(error), seq=seq)
            self._replies.send(route, Ack(problem=refusal) if is_numbered else refusal)
