"""Exactly-once delivery: numbered requests wait in a bounded buffer until the daemon has them on disk."""

import logging
import time
import uuid
from collections import deque
from collections.abc import Callable
from typing import Any

import msgspec
import zmq

from grbf_client import sockets, tokens
from grbf_client.errors import Refused, Unavailable
from grbf_wire.basics import LARGEST_MESSAGE, VERSION
from grbf_wire.replies import Ack, AnyReply, Done, Refusal, Reply
from grbf_wire.requests import Query, Request, Sync

FIRST_TIMEOUT, TIMEOUT = 10.0, 30.0  # seconds without an answer: from a daemon never reached, and from one that was
MOST_WAITING, MOST_WAITING_BYTES = 100_000, 32 << 20
PROBE_AFTER = 0.5  # seconds without progress, after which the client asks what was lost
LOOK_AFTER = 0.002  # seconds between looks at the replies while publishing

_NOBLOCK = int(zmq.NOBLOCK)
_log = logging.getLogger("grbf_client")


def _plain(value: Any) -> Any:
    """NumPy's scalars and arrays, and other mappings and sequences, as the built-in ones."""
    if hasattr(value, "tolist"):
        return value.tolist()
    if hasattr(value, "keys"):
        return dict(value)
    raise TypeError(f"a {type(value).__name__} cannot be sent")


class Channel:
    def __init__(self, address: str, credentials: sockets.CredentialsPath, timeout: float | None) -> None:
        self._address = address
        self._timeout = timeout
        self._credentials = credentials
        self._socket = self._connect()
        self._encode = msgspec.msgpack.Encoder(enc_hook=_plain).encode
        self._decode = msgspec.msgpack.Decoder(AnyReply).decode
        self._waiting: deque[bytes] = deque()
        self._waiting_bytes = self._queries = self._probes = self._probe = self._probe_covers = 0
        self._name = uuid.uuid4().hex[:16]
        self._acked = 0
        self._noted = 0
        self._done: Done | None = None
        self._refusal: Refusal | None = None  # the first since the last flush
        self._warned_of: Refusal | None = None
        self._refusals = 0
        self.skipped = 0  # rows that their keys already held
        self.problems: list[str] = []  # with relayed readings, since the caller last cleared it
        self._answer: Reply | None = None
        self._problem: Refusal | None = None
        self._was_reached = self._has_warned = False
        self._looked = self._progressed = self._probed = time.monotonic()

    def close(self) -> None:
        self._socket.close()

    def send(self, kind: Callable[..., Request], *fields: Any, **named: Any) -> int:
        """Queue a numbered request, and return its number. If this raises, the request was not queued."""
        now = time.monotonic()
        if now - self._looked > LOOK_AFTER or not self._has_room():
            self._catch_up()
        if not self._waiting:
            self._progressed = now
        seq = self._acked + len(self._waiting) + 1
        frame = self._frame(kind(*fields, v=VERSION, client=self._name, seq=seq, **named))
        self._waiting.append(frame)
        self._waiting_bytes += len(frame)
        self._send(frame)
        return seq

    def flush(self) -> None:
        """Wait until everything is acknowledged; then raise for whatever was refused."""
        self._wait(lambda: not self._waiting)
        self.raise_refusals()

    def command(self, kind: Callable[..., Request], *fields: Any, **named: Any) -> Done:
        """Send an operator's command after all that was sent before it, and return its outcome."""

        def attempt(token: str) -> Done:
            self.send(kind, *fields, **named, token=token)
            self.flush()
            assert self._done
            return self._done

        self.flush()
        return self._as_operator(attempt)

    def ask_as_operator(self, kind: Callable[..., Query], *fields: Any) -> Any:
        return self._as_operator(lambda token: self.ask(kind, *fields, token=token))

    def ask(self, kind: Callable[..., Query], *fields: Any, **named: Any) -> Any:
        """The answer to a query, which sees all that was sent before it."""
        self._wait(lambda: not self._waiting)
        self._queries -= 1
        frame = self._frame(kind(*fields, v=VERSION, seq=self._queries, **named))
        self._answer = None
        self._send(frame)
        self._wait(lambda: self._answer is not None, frame)
        if isinstance(self._answer, Refusal):
            raise Refused(self._answer.message, self._answer.cause)
        return self._answer

    def raise_refusals(self) -> None:
        if refusal := self._refusal:
            more = f" ({self._refusals - 1} more requests were refused)" if self._refusals > 1 else ""
            self._refusal = None
            self._refusals = 0
            raise Refused(refusal.message + more, refusal.cause)

    def _as_operator(self, attempt: Callable[[str], Any]) -> Any:
        """A daemon makes a new token at each start, which may have come while the request waited."""
        token = tokens.read(self._address)
        while True:
            try:
                return attempt(token)
            except Refused as error:
                used, token = token, tokens.read(self._address)
                if error.cause != "forbidden" or token == used:
                    raise

    def _connect(self) -> zmq.Socket[bytes]:
        socket = sockets.connect(zmq.DEALER, self._address, self._credentials)
        socket.rcvtimeo = 100
        return socket

    def _reconnect(self) -> None:
        self._socket.close()
        self._socket = self._connect()

    def _send(self, frame: bytes) -> bool:
        """After a failed login ZeroMQ never connects again. The frame is then lost, until a probe finds that out."""
        try:
            self._socket.send(frame, _NOBLOCK)
        except zmq.Again:
            return False
        return True

    def _frame(self, request: Request) -> bytes:
        try:
            frame = self._encode(request)
        except (TypeError, ValueError, OverflowError, RecursionError) as error:
            raise Refused(f"cannot send the request: {error}") from None
        if len(frame) > LARGEST_MESSAGE:
            raise Refused(f"the request takes {len(frame):,} bytes, and the limit is {LARGEST_MESSAGE:,}", "limit")
        return frame

    def _has_room(self) -> bool:
        return len(self._waiting) < MOST_WAITING and self._waiting_bytes < MOST_WAITING_BYTES

    def _patience(self) -> float:
        return self._timeout or (TIMEOUT if self._was_reached else FIRST_TIMEOUT)

    def _catch_up(self) -> None:
        self._receive(may_wait=False)
        self._wait(self._has_room)
        now = self._looked = time.monotonic()
        if self._refusal and self._refusal is not self._warned_of:
            _log.warning("a request was refused, and the next flush will say so: %s", self._refusal.message)
            self._warned_of = self._refusal
        if self._waiting and min(now - self._progressed, now - self._probed) > PROBE_AFTER:
            self._send_probe(now)
            if now - self._progressed > self._patience():
                if not self._was_reached:
                    raise self._silence()
                if not self._has_warned:
                    _log.warning("%s; samples are kept until it does", self._silence())
                    self._has_warned = True

    def _wait(self, is_over: Callable[[], bool], query: bytes | None = None) -> None:
        started = asked = time.monotonic()
        if self._problem:
            self._receive(may_wait=False)  # what is queued may tell of a problem that has passed
            self._problem = None
        while not is_over():
            self._receive(may_wait=True)
            now = time.monotonic()
            if self._problem:
                raise Unavailable(self._problem.message)
            quiet = now - max(started, self._progressed)
            if quiet > self._patience():
                raise self._silence()
            if quiet > PROBE_AFTER and now - self._probed > PROBE_AFTER:
                self._send_probe(now)
            if query and self._probe == 0 and self._probed > asked and not is_over():
                self._send(query)  # a later probe was answered, so the query was lost
                asked = now

    def _silence(self) -> Unavailable:
        hint = "" if self._was_reached else ": start it with `grbf serve`, or check the address and credentials"
        return Unavailable(f"no daemon answers at {self._address}{hint}")

    def _send_probe(self, now: float) -> None:
        """Probes repeat one number until any is answered, since a busy daemon may take longer than the interval."""
        if not self._probe:
            self._probes += 1
            self._probe, self._probe_covers = self._probes, self._acked + len(self._waiting)
        elif now - self._probed < PROBE_AFTER:
            return
        self._probed = now
        probe = self._encode(Sync(self._name, self._acked, v=VERSION, seq=self._probe))
        if not self._send(probe):
            self._reconnect()
            self._send(probe)

    def _receive(self, may_wait: bool) -> None:
        try:
            while True:
                reply = self._decode(self._socket.recv(0 if may_wait else _NOBLOCK))
                self._was_reached = True
                if isinstance(reply, Ack):
                    self._take_ack(reply)
                elif reply.seq == self._queries:
                    self._answer = reply
                if may_wait:
                    return
        except zmq.Again:
            return

    def _take_ack(self, ack: Ack) -> None:
        if ack.problem:
            self._problem = ack.problem
            return
        if ack.sync and ack.sync != self._probe:
            return
        if ack.sync and ack.seq < self._acked:
            self._renumber()
            return
        if not ack.sync and (ack.gap or ack.noted != self._noted + len(ack.outcomes)):
            self._send_probe(time.monotonic())
            return
        self._noted = ack.noted
        for outcome in ack.outcomes:
            if isinstance(outcome, Done):
                self._done = outcome
                if outcome.seq > self._acked:
                    self.skipped += outcome.skipped
                    self.problems += outcome.problems
            elif outcome.seq > self._acked:
                self._refusal = min(self._refusal or outcome, outcome, key=lambda refusal: refusal.seq)
                self._refusals += 1
        while self._acked < ack.seq and self._waiting:
            self._waiting_bytes -= len(self._waiting.popleft())
            self._acked += 1
            self._progressed = time.monotonic()
            self._has_warned = False
        if ack.sync:
            self._probe = 0
            # Requests arrive in order, so those sent before the probe and still not taken were lost.
            if self._acked < self._probe_covers:
                for frame in self._waiting:
                    self._send(frame)

    def _renumber(self) -> None:
        """The daemon has another state folder now, and never heard of this client."""
        self._reconnect()  # so that no answer to the old name is taken for one to the new
        self._name = uuid.uuid4().hex[:16]
        self._acked = 0
        self._noted = 0
        self._probe = 0
        for place, frame in enumerate(list(self._waiting)):
            renumbered = msgspec.msgpack.decode(frame) | {"client": self._name, "seq": place + 1}
            self._waiting[place] = self._encode(renumbered)
            self._send(self._waiting[place])
        self._waiting_bytes = sum(map(len, self._waiting))
