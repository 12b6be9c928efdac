"""One turn of the daemon, without sockets: requests go to the API, and after the commit, replies come out."""

import logging
import secrets
import time
from collections import Counter
from dataclasses import dataclass
from typing import Any, NamedTuple

from grbf_service.api.api import Api
from grbf_service.api.queries import LongRead
from grbf_service.errors import EXPECTED, ServiceError, StorageError, cause_of
from grbf_service.server import decoding
from grbf_service.server.waiting import Arrival, WaitingRoom
from grbf_wire import requests
from grbf_wire.replies import Ack, Done, Refusal, Reply
from grbf_wire.requests import Envelope

Route = tuple[bytes, ...]  # empty for a sender that takes no reply
Sender = tuple[Route, str, int]  # with the numbered client's name, if it is one, and the request's number
Waiter = tuple[Route, bool, int]  # with whether it is a numbered client, and the request's number

_SAMPLES = requests.Publish, requests.Batch, requests.Relay

_log = logging.getLogger(__name__)


class Peer(NamedTuple):
    name: str
    is_operator: bool
    token: str = ""  # which makes it one, for a request that carries it

    def may_operate(self, request: requests.Request) -> bool:
        return self.is_operator or bool(
            self.token and secrets.compare_digest(self.token.encode(), request.token.encode())
        )


@dataclass
class Unfinished:
    """A reply that needs a long read."""

    seq: int
    read: LongRead


class Dispatcher:
    def __init__(self, api: Api, rejections: Counter[str]) -> None:
        self.api = api
        self.rejections = rejections
        self.waiting = WaitingRoom(api)
        self.problem: StorageError | None = None  # while this is set, nothing is taken
        self._accounts = api.engine.deduplication
        self._replies: list[tuple[Route, Reply | Unfinished]] = []
        self._acks: dict[str, tuple[Route, Ack]] = {}  # one for each numbered client
        self._syncs: list[tuple[Route, str, requests.Sync]] = []
        self._current: tuple[Route, int | None] = (), None  # an unnumbered request, while it is being handled
        self.has_answer = False  # to a query, which someone is waiting for

    @property
    def unanswered(self) -> list[Waiter]:
        """Who is waiting on this turn."""
        numbered = [(route, True, 0) for route, _ in self._acks.values()]
        numbered += [
            (route, bool(request.client), request.seq) for route, _, request, _ in self.waiting.arrivals if route
        ]
        route, seq = self._current
        numbered += [] if seq is None else [(route, False, seq)]
        return numbered + [(route, False, reply.seq) for route, reply in self._replies]

    def receive(self, route: Route, peer: Peer, data: object, now: float) -> None:
        try:
            request = decoding.decode(data)
        except decoding.Undecodable as error:
            self.take(route, peer, error.envelope, now, error)
        else:
            self.take(route, peer, request, now, None, data)

    def take(
        self, route: Route, peer: Peer, request: Envelope, now: float, fault: Exception | None = None, data: Any = b""
    ) -> None:
        """`fault` is why the request is already known to be refused, and `data` what it was decoded from."""
        if not (self.waiting.is_open and self.waiting.admits(Arrival(route, peer, request, now), fault, len(data))):
            self._handle(route, peer, request, now, fault)

    def resume(self, deadline: float) -> int:
        """Take the requests that have waited, until the monotonic `deadline`. Returns how many."""
        count = 0
        for arrival, fault in self.waiting.ready() if self.waiting.is_open else ():
            self._handle(*arrival, fault)
            count += 1
            if time.monotonic() > deadline and not self.waiting.is_full:
                break
        return count

    def _handle(self, route: Route, peer: Peer, request: Envelope, now: float, fault: Exception | None) -> None:
        client = peer.name + request.client if request.client and route else ""
        self._current = route, request.seq if route and not client else None
        if isinstance(request, requests.Query):
            self._answer(route, peer, request)
        elif not client or self._is_next(route, client, request.seq):
            sender = route, client, request.seq
            outcome: Done | Refusal | None
            try:
                if fault or self.problem:
                    raise fault or ServiceError(str(self.problem), "storage")
                if isinstance(request, _SAMPLES):
                    outcome = self.api.take(request, now, sender)
                else:
                    assert isinstance(request, requests.Command)
                    outcome = self.api.carry_out(request, peer.name or "a client", peer.may_operate(request))
                    self.waiting.is_open |= self.api.is_fitting()
            except StorageError:
                raise
            except Exception as error:
                outcome = refusal(error, self.rejections)
            if outcome or not client:
                self._report(sender, outcome)
        self._current = route, None

    def finish(self) -> list[tuple[Route, Reply | Unfinished]]:
        """Apply what is waiting. The replies may be sent once the engine has committed."""
        ingest = self.api.ingest
        ingest.drain()
        for sender, error in ingest.failed:
            route, client, seq = sender
            self._replies = [(to, reply) for to, reply in self._replies if (to, reply) != (route, Ack(seq=seq))]
            self._report(sender, refusal(error, self.rejections))
        ingest.failed.clear()
        for client, (_, ack) in self._acks.items():
            account = self._accounts.account(client)
            ack.seq = account.seq
            ack.noted = account.noted
        # A sync is answered last and as of now, since a number that fell would mean that the state was replaced.
        for route, client, sync in self._syncs:
            account = self._accounts.account(client)
            outcomes = [outcome for outcome in account.outcomes if outcome.seq > sync.after]
            self._replies.append((route, Ack(outcomes, account.noted, sync=sync.seq, seq=account.seq)))
        return [*self._acks.values(), *self._replies]

    def clear(self) -> None:
        """Begin the next turn."""
        self._replies = []
        self._acks = {}
        self._syncs = []
        self.has_answer = False
        self.api.ingest.scored.clear()

    def _is_next(self, route: Route, client: str, seq: int) -> bool:
        if client not in self._acks or self._acks[client][0] != route:
            self._acks[client] = route, Ack()
        account = self._accounts.account(client)
        if self.problem:
            self._acks[client][1].problem = refusal(self.problem, self.rejections)
        elif seq == account.seq + 1:
            account.seq = seq
            self._accounts.changed.add(client)
            return True
        elif seq > account.seq:
            self._acks[client][1].gap = True
        return False

    def _answer(self, route: Route, peer: Peer, query: requests.Query) -> None:
        if isinstance(query, requests.Sync):
            self._syncs.append((route, peer.name + query.of, query))
            return
        try:
            answer = self.api.answer(query, peer.may_operate(query))
        except StorageError:
            raise
        except Exception as error:
            answer = refusal(error, self.rejections)
        reply = answer if isinstance(answer, Reply) else Unfinished(query.seq, answer)
        reply.seq = query.seq
        self.has_answer = True
        self._replies.append((route, reply))

    def _report(self, sender: Sender, outcome: Done | Refusal | None) -> None:
        route, client, seq = sender
        if outcome:
            outcome.seq = seq
        if outcome and client:
            self._accounts.account(client).note(outcome)
            self._acks[client][1].outcomes.append(outcome)
        elif route:
            self._replies.append((route, outcome or Ack(seq=seq)))


def refusal(error: BaseException, rejections: Counter[str]) -> Refusal:
    """The reply for an error, which is counted and perhaps logged."""
    if not isinstance(error, EXPECTED):
        _log.error("a request failed", exc_info=error)
        error = ServiceError(f"the request failed ({error!r}): please report this, with the daemon's log", "internal")
    cause = cause_of(error)
    rejections[cause] += 1
    if (count := rejections[cause]) & (count - 1) == 0:
        _log.warning("refused (%s, %d so far): %s", cause, count, error)
    return Refusal(cause, str(error))
