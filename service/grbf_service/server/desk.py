"""One turn of the daemon, without sockets: requests in, and after the commit, replies out."""

import logging
from collections import Counter
from typing import NamedTuple

from grbf_service.errors import EXPECTED, ServiceError, StorageError, cause_of
from grbf_service.server import commands, decoding, queries
from grbf_service.server.intake import APART, Intake, Route, Sender
from grbf_service.store.durable import DurableEngine
from grbf_wire import requests
from grbf_wire.replies import Ack, Done, Refusal, Reply
from grbf_wire.requests import Envelope

MOST_LISTED = 1000  # keys in a command's outcome

Waiter = tuple[Route, bool, int]  # with whether it is a numbered client, and the request's number

_log = logging.getLogger(__name__)


class Peer(NamedTuple):
    name: str
    is_operator: bool


class Desk:
    def __init__(self, engine: DurableEngine, rejections: Counter[str]) -> None:
        self.engine, self.intake, self.rejections = engine, Intake(engine), rejections
        self.problem: StorageError | None = None  # while this is set, nothing is taken
        self._replies: list[tuple[Route, Reply]] = []
        self._acks: dict[str, tuple[Route, Ack]] = {}  # one for each numbered client
        self._syncs: list[tuple[Route, str, requests.Sync]] = []
        self._arrival = 0.0
        self._current: tuple[Route, int | None] = (), None  # an unnumbered request, while it is being handled
        self.has_answer = False  # to a query, which someone is waiting for

    @property
    def unanswered(self) -> list[Waiter]:
        """Who is waiting on this turn."""
        numbered = [(route, True, 0) for route, _ in self._acks.values()]
        route, seq = self._current
        numbered += [] if seq is None else [(route, False, seq)]
        return numbered + [(route, False, reply.seq) for route, reply in self._replies]

    def receive(self, route: Route, peer: Peer, data: object, now: float) -> None:
        try:
            request = decoding.decode(data)
        except decoding.Undecodable as error:
            self.take(route, peer, error.envelope, now, error)
        else:
            self.take(route, peer, request, now)

    def take(self, route: Route, peer: Peer, request: Envelope, now: float, fault: Exception | None = None) -> None:
        """`fault` is why the request is already known to be refused."""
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
                outcome = self._change(peer, request, now, sender)
            except StorageError:
                raise
            except Exception as error:
                outcome = self._refusal(error)
            if outcome or not client:
                self._report(sender, outcome)
        self._current = route, None

    def finish(self) -> list[tuple[Route, Reply]]:
        """Apply what is waiting. The replies may be sent once the engine has committed."""
        self.intake.drain()
        for sender, error in self.intake.failed:
            route, client, seq = sender
            self._replies = [(to, reply) for to, reply in self._replies if (to, reply) != (route, Ack(seq=seq))]
            self._report(sender, self._refusal(error))
        self.intake.failed.clear()
        for client, (_, ack) in self._acks.items():
            account = self.engine.ledger.account(client)
            ack.seq, ack.noted = account.seq, account.noted
        # A sync is answered last and as of now, since a number that fell would mean that the state was replaced.
        for route, client, sync in self._syncs:
            account = self.engine.ledger.account(client)
            outcomes = [outcome for outcome in account.outcomes if outcome.seq > sync.after]
            self._replies.append((route, Ack(outcomes, account.noted, sync=sync.seq, seq=account.seq)))
        return [*self._acks.values(), *self._replies]

    def clear(self) -> None:
        """Begin the next turn."""
        self._replies, self._acks, self._syncs, self.has_answer = [], {}, [], False
        self.intake.scored.clear()

    def _is_next(self, route: Route, client: str, seq: int) -> bool:
        if client not in self._acks or self._acks[client][0] != route:
            self._acks[client] = route, Ack()
        ledger = self.engine.ledger
        account = ledger.account(client)
        if self.problem:
            self._acks[client][1].problem = self._refusal(self.problem)
        elif seq == account.seq + 1:
            account.seq = seq
            ledger.changed.add(client)
            return True
        elif seq > account.seq:
            self._acks[client][1].gap = True
        return False

    def _change(self, peer: Peer, request: Envelope, now: float, sender: Sender) -> Done | None:
        arrival = self._arrival = now if now > self._arrival or now < self._arrival - 1.0 else self._arrival + APART
        if isinstance(request, requests.Publish):
            self.intake.publish(request, arrival, sender)
        elif isinstance(request, requests.Batch):
            self._arrival += APART * self.intake.batch(request, arrival, sender)
        else:
            assert isinstance(request, requests.Command)
            _require_operator(peer)
            self.intake.drain()
            done = commands.carry_out(self.engine, request)
            _log.info("%s carried out %s on %d keys", peer.name or "a client", _kind(request), len(done.keys))
            return Done(done.keys[:MOST_LISTED], done.teaching, done.samples)
        return None

    def _answer(self, route: Route, peer: Peer, query: requests.Query) -> None:
        if isinstance(query, requests.Sync):
            self._syncs.append((route, peer.name + query.of, query))
            return
        self.intake.drain()
        try:
            if isinstance(query, requests.Export | requests.GetHistory):
                _require_operator(peer)
            self.engine.log_events()
            reply = queries.answer(self.engine, query)
        except StorageError:
            raise
        except Exception as error:
            reply = self._refusal(error)
        reply.seq, self.has_answer = query.seq, True
        self._replies.append((route, reply))

    def _report(self, sender: Sender, outcome: Done | Refusal | None) -> None:
        route, client, seq = sender
        if outcome:
            outcome.seq = seq
        if outcome and client:
            self.engine.ledger.account(client).note(outcome)
            self._acks[client][1].outcomes.append(outcome)
        elif route:
            self._replies.append((route, outcome or Ack(seq=seq)))

    def _refusal(self, error: Exception) -> Refusal:
        if not isinstance(error, EXPECTED):
            _log.error("a request failed", exc_info=error)
            error = ServiceError(
                f"the request failed ({error!r}): please report this, with the daemon's log", "internal"
            )
        cause = cause_of(error)
        self.rejections[cause] += 1
        if (count := self.rejections[cause]) & (count - 1) == 0:
            _log.warning("refused (%s, %d so far): %s", cause, count, error)
        return Refusal(cause, str(error))


def _kind(request: requests.Command) -> str:
    return getattr(request, "action", type(request).__name__.lower())


def _require_operator(peer: Peer) -> None:
    if not peer.is_operator:
        raise ServiceError("this needs an operator's credentials: make them with `grbf keygen --operator`", "forbidden")
