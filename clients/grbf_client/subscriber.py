"""The subscriber: every alert, in order and once, and the results of samples as they pass."""

import contextlib
import logging
import time
from collections import deque
from collections.abc import Iterator
from typing import Self

import msgspec

from grbf_client import sockets
from grbf_client.channel import Channel
from grbf_client.errors import Unavailable
from grbf_wire.basics import DEFAULT_ADDRESS, matches, topic
from grbf_wire.events import Alert, Result, Results
from grbf_wire.requests import GetLog

LOOK_AFTER = 1.0  # seconds between looks at the log, for alerts that no later one has shown to be missing

_log = logging.getLogger("grbf_client")


class Subscriber:
    """Iterate over it for `Alert` and `Result` events.

    Alerts start past the log's offset `after`: 0 gives all that are stored, and None only new ones. None is lost,
    however slow the reader or often the daemon restarts. Results are best effort, and `results=False` leaves them
    out. `keys` is a key or a pattern. `address`, `credentials` and `timeout` are as for `Client`.
    """

    def __init__(
        self,
        address: str = DEFAULT_ADDRESS,
        *,
        keys: str = "*",
        after: int | None = 0,
        results: bool = True,
        credentials: sockets.CredentialsPath = None,
        timeout: float | None = None,
    ) -> None:
        self._keys = keys
        self._offset = after
        self._log = ""
        self._channel = Channel(address, credentials, timeout)
        topics = [b"alert/"]
        if results:
            topics.append(b"result/" if set(keys) & set("*?[") else topic("result", keys))
        self._events = sockets.Listener(address, credentials, topics)
        self._decode = msgspec.msgpack.Decoder(Alert | Results).decode
        self._ready: deque[Alert | Result] = deque()
        self._open: set[str] = set()  # a silent group's alert is followed to its end, even once our key is back
        self._look_at = 0.0
        if after is None:
            self._read_log()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Disconnect."""
        self._events.close()
        self._channel.close()

    def __iter__(self) -> Iterator[Alert | Result]:
        return self

    def __next__(self) -> Alert | Result:
        while (event := self.poll(3600)) is None:
            pass
        return event

    def poll(self, seconds: float) -> Alert | Result | None:
        """The next event, or None if there is none within this many `seconds`."""
        deadline = time.monotonic() + seconds
        while not self._ready:
            now = time.monotonic()
            if now >= self._look_at:
                self._read_log()
            elif self._events.socket.poll(int(1000 * max(0.0, min(deadline, self._look_at) - now)) + (now < deadline)):
                with contextlib.suppress(msgspec.ValidationError):  # a type of event that a later daemon has added
                    self._take(self._decode(self._events.socket.recv_multipart()[-1]))
            if not self._ready and now >= deadline:
                return None
        return self._ready.popleft()

    def _wants(self, *keys: str) -> bool:
        return any(matches(key, self._keys) for key in keys)

    def _take(self, event: Alert | Results) -> None:
        if isinstance(event, Results):
            if self._wants(event.key):
                self._ready.extend(event.each())
        elif event.offset > (self._offset or 0):
            # The log is the one source of alerts; the socket only says when to read it.
            self._look_at = 0.0

    def _read_log(self) -> None:
        try:
            page = self._channel.ask(GetLog, 2**62 if self._offset is None else self._offset)
        except Unavailable as error:
            if not self._log:
                raise
            _log.warning("%s; still trying", error)
            self._look_at = time.monotonic() + LOOK_AFTER
            return
        self._events.retry_login()
        is_another_log = self._log not in ("", page.log)
        self._log = page.log
        if is_another_log:
            self._offset = 0
            return
        for alert in page.alerts:
            if alert.id in self._open or self._wants(alert.key, *alert.keys):
                self._ready.append(alert)
                (self._open.add if alert.is_open else self._open.discard)(alert.id)
        self._offset = page.alerts[-1].offset if page.alerts else page.latest
        self._look_at = 0.0 if self._offset < page.latest else time.monotonic() + LOOK_AFTER
