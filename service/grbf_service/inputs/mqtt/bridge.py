"""The MQTT bridge: readings in, alerts out. It keeps nothing of its own.

A message is acknowledged to the broker once the daemon has its readings on disk, with a receipt by which a
redelivery is known. An alert counts as passed on once the broker has acknowledged it.
"""

import contextlib
import logging
import queue
import time
import uuid
from collections import deque
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from typing import Any
from urllib.parse import quote

import msgspec

from grbf_client import Refused, Unavailable
from grbf_client.channel import Channel
from grbf_service import config
from grbf_service.errors import ServiceError
from grbf_service.inputs.files.options import ReadOptions
from grbf_service.inputs.mqtt import session
from grbf_service.inputs.mqtt.broker import Broker, Message
from grbf_service.inputs.mqtt.options import BridgeOptions
from grbf_service.inputs.mqtt.readings import Decoder
from grbf_wire.events import Alert
from grbf_wire.requests import Delivery, GetLog, GetSources, Relay

MOST_READINGS = 8192  # in one request to the daemon, but for its last message's
PAUSE = 0.25  # seconds without a message, after which nothing is left queued; and between looks at the alerts
LONGEST_BACKLOG = 10.0  # seconds after a reconnection or a hold-up for which messages count as queued
FLOOD = 100  # messages at once, which show that more are queued behind them
PATIENCE = 2.0  # seconds that a stopping bridge waits for the daemon, or the broker


_log = logging.getLogger(__name__)


class Bridge:
    def __init__(self, options: BridgeOptions, tagging: ReadOptions, to: dict[str, Any]) -> None:
        self._options = options
        self._decoder = Decoder(options, tagging.tags, self._complain)
        self._timing: dict[str, Any] = {"max_age": config.seconds(tagging.max_age)}
        if tagging.interval:
            self._timing["interval"] = config.seconds(tagging.interval)
        self._daemon = Channel(to["address"], to["credentials"], to["timeout"] or PATIENCE)
        self._holder = uuid.uuid4().hex
        self._is_stopping = False
        self._complaints = 0
        self._taken: list[Message] = []  # from the inbox, and not yet on the daemon's disk
        self._passing: deque[tuple[int, int | None]] = deque()  # each alert's offset, and its message's number
        self._backlog_until = self._look_at = 0.0
        self._new_sessions = 0  # that the daemon has been told of

    def stop(self) -> None:
        self._is_stopping = True

    def run(self) -> None:
        with closing(self._daemon):
            try:
                self._claim()
            except Unavailable:  # stopped while it waited
                return
            with closing(Broker(self._options, self._session.client_id, self._session.stale_filters)) as self._broker:
                try:
                    self._relay_until_stopped()
                    self._wind_up()
                except Unavailable as error:
                    self._check_nothing_is_lost(error)

    def _claim(self, kept: session.Session | None = None) -> None:
        """Take over a session. `kept` is the one in use, if the daemon has come back with other state."""
        notes = self._patiently(self._daemon.ask, GetSources).notes
        log = self._patiently(self._daemon.ask, GetLog, 2**62)
        if kept:
            found = session.choose(replace(self._options, client_id=kept.client_id), notes, log.log, 0)
            found.is_named = kept.is_named
        else:
            found = session.choose(self._options, notes, log.log, log.latest)
        self._was_used = bool(found.filters)
        found.stale_filters = sorted({*found.filters, *found.stale_filters} - {*self._options.topics})
        found.filters = list(self._options.topics)
        self._session = found
        self._alert_log = log.log
        self._passing.clear()
        self._relay(claim=True, note=msgspec.msgpack.encode(found))

    def _relay_until_stopped(self) -> None:
        broker = self._broker
        connections = 0
        before = time.monotonic()
        while not self._is_stopping:
            if broker.failure:
                raise ServiceError(broker.failure)
            if broker.connections != connections or time.monotonic() - before > PATIENCE:
                connections = broker.connections
                self._backlog_until = time.monotonic() + LONGEST_BACKLOG
            deliveries = self._take(PAUSE)
            now = time.monotonic()
            is_listening = broker.is_connected and now > self._backlog_until
            listened = min(now - before, PATIENCE) if is_listening else 0.0
            self._hand_over(deliveries, listened=listened, is_last=not broker.is_connected)
            if not deliveries and broker.is_connected and broker.connections == connections:
                self._backlog_until = 0.0
            elif len(deliveries) >= 5 * FLOOD and not is_listening:
                self._backlog_until = now + LONGEST_BACKLOG
            before = now
            if now >= self._look_at:
                self._pass_on_alerts()

    def _wind_up(self) -> None:
        deadline = time.monotonic() + LONGEST_BACKLOG
        while time.monotonic() < deadline:  # a broker forgets what it has sent at QoS 0, read or not
            time.sleep(PAUSE if self._broker.inbox.qsize() < FLOOD else 0.0)
            deliveries = self._take(0.0)
            self._hand_over(deliveries)
            if sum(not delivery.receipt for delivery in deliveries) < FLOOD:
                break
        self._broker.stop_taking()
        while not self._broker.inbox.empty():
            self._hand_over(self._take(0.0))
        self._relay(is_last=True)
        deadline = time.monotonic() + PATIENCE
        while self._broker.is_connected and time.monotonic() < deadline and self._pass_on_alerts():
            time.sleep(0.01)

    def _check_nothing_is_lost(self, error: Unavailable) -> None:
        self._broker.stop_taking()
        left = [*self._taken, *list(self._broker.inbox.queue)]
        if lost := sum(not (message.content.qos or message.content.retain) for message in left):
            raise ServiceError(f"{error}, so {lost:,} messages are lost: they had QoS 0, which a broker does not keep")
        _log.info("stopped without the daemon; the broker keeps what was not acknowledged")

    def _take(self, seconds: float) -> list[Delivery]:
        """The messages that are waiting, or else the first to come within this time."""
        deliveries = []
        readings = 0
        is_queued = time.monotonic() < self._backlog_until
        with contextlib.suppress(queue.Empty):
            while readings < MOST_READINGS:
                self._taken.append(message := self._broker.inbox.get(timeout=0 if self._taken else seconds))
                delivery = self._decoder.delivery(message, is_queued)
                deliveries.append(delivery)
                readings += max(len(delivery.readings), 1)
        return deliveries

    def _hand_over(self, deliveries: list[Delivery], **more: Any) -> None:
        if is_new := self._broker.new_sessions != self._new_sessions:
            if self._was_used or self._new_sessions:
                _log.error("the broker has lost the bridge's session, and any messages in it: turn its persistence on")
            self._new_sessions = self._broker.new_sessions
        self._relay(deliveries=deliveries, is_new_session=is_new, **more)
        self._broker.acknowledge(self._taken)
        self._taken = []

    def _relay(self, **fields: Any) -> None:
        """Returns once the daemon has it on disk."""
        self._patiently(self._daemon.send, Relay, self._session.source, self._holder, **self._timing, **fields)
        try:
            self._patiently(self._daemon.flush)
        except Refused as error:
            if error.cause not in ("forbidden", "unknown") or fields.get("claim"):
                raise
            if self._patiently(self._daemon.ask, GetLog, 2**62).log == self._alert_log:
                raise ServiceError("another bridge has taken over this one's topics, or its --client-id") from None
            self._claim(self._session)
            self._relay(**fields | {"note": None})
        while self._daemon.problems:
            self._complain(self._daemon.problems.pop())

    def _pass_on_alerts(self) -> bool:
        """Note how far the broker has got, and give it the next page. Returns whether any are on their way."""
        state, passing = self._session, self._passing
        noted = state.offset, state.stale_filters
        if self._broker.is_subscribed:
            state.stale_filters = []
        while passing and self._broker.has_delivered(passing[0][1]):
            state.offset = passing.popleft()[0]
        page = self._patiently(self._daemon.ask, GetLog, 2**62 if passing else state.offset)
        if page.log != self._alert_log:  # a backup has been restored, whose offsets are its own
            self._claim(state)
            return True
        if self._broker.is_connected:
            passing.extend((alert.offset, self._publish(alert)) for alert in page.alerts)
        if noted != (state.offset, state.stale_filters):
            self._relay(note=msgspec.msgpack.encode(state))
        self._look_at = 0.0 if passing else time.monotonic() + PAUSE
        return bool(passing)

    def _publish(self, alert: Alert) -> int | None:
        if not self._options.alerts:
            return None
        # Quoting keeps a key's +, # and / from acting as parts of the topic.
        topic = f"{self._options.alerts}/{quote(alert.key, safe='')}"
        return self._broker.publish(topic, msgspec.json.encode(msgspec.to_builtins(alert) | {"pages": alert.pages}))

    def _patiently[Answer](self, call: Callable[..., Answer], *arguments: Any, **named: Any) -> Answer:
        """Wait for the daemon for as long as it takes, unless the bridge is stopping."""
        has_warned = False
        while True:
            try:
                return call(*arguments, **named)
            except Unavailable as error:
                if self._is_stopping:
                    raise
                if not has_warned:
                    _log.warning("%s; the broker holds the messages meanwhile, up to its limit", error)
                has_warned = True
                time.sleep(PAUSE)

    def _complain(self, text: str) -> None:
        self._complaints += 1
        if self._complaints < 10 or self._complaints & (self._complaints - 1) == 0:
            _log.warning("%s (%d problems so far)", text, self._complaints)
