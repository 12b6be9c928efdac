"""The bridge's connection to the broker: a lasting session, whose messages are acknowledged only on request."""

import contextlib
import logging
import queue
import ssl
import threading
import time
from collections.abc import Sequence
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from paho.mqtt import client as mqtt
from paho.mqtt.enums import CallbackAPIVersion

from grbf_service.errors import ServiceError
from grbf_service.inputs.mqtt.options import BridgeOptions

MOST_WAITING = 100_000  # messages; past this the broker holds them
CONNECT_WITHIN = 10.0  # seconds
KEEPALIVE = 10  # seconds, after twice which a broker that has stopped answering counts as lost

_log = logging.getLogger(__name__)


class Message(NamedTuple):
    content: mqtt.MQTTMessage
    arrival: float
    connection: int  # how many there had been by then


class Broker:
    def __init__(self, options: BridgeOptions, client_id: str, stale_filters: Sequence[str]) -> None:
        """Connect, and wait for the subscriptions. `stale_filters` are the session's earlier ones, to be dropped."""
        self._options = options
        self._client_id = client_id
        self._stale_filters = list(stale_filters)
        self.inbox: queue.Queue[Message] = queue.Queue(MOST_WAITING)
        self.connections = 0
        self.new_sessions = 0  # connections at which the broker had none
        self.is_connected = self.is_subscribed = False
        self.failure = ""  # why the bridge cannot go on
        self._is_closing = False
        self._delivered: dict[int, bool] = {}
        self._answered = threading.Event()
        self._acknowledging = threading.Lock()
        self._client = client = mqtt.Client(
            CallbackAPIVersion.VERSION2, client_id, clean_session=False, manual_ack=True
        )
        client.on_connect = self._on_connect
        client.on_subscribe = self._on_subscribe
        client.on_disconnect = self._on_disconnect
        client.on_message = self._on_message
        client.on_publish = lambda client, data, number, *_: self._delivered.update({number: True})
        client.reconnect_delay_set(1, 5)
        client.username_pw_set(options.mqtt_user, options.mqtt_password)
        self._connect()

    def stop_taking(self) -> None:
        """From now on, messages are left with the broker."""
        self._is_closing = True

    def close(self) -> None:
        self.stop_taking()
        self._client.disconnect()
        self._client.loop_stop()

    def acknowledge(self, messages: Sequence[Message]) -> None:
        """Those of an earlier connection come again, perhaps after their numbers have gone to others."""
        with self._acknowledging:
            for content, _, connection in messages:
                if connection == self.connections and self.is_connected:
                    self._client.ack(content.mid, content.qos)

    def publish(self, topic: str, payload: bytes) -> int:
        """Returns a number for `has_delivered`. The message is sent again after a reconnection."""
        return self._client.publish(topic, payload, qos=1).mid

    def has_delivered(self, number: int | None) -> bool:
        """Whether the broker has acknowledged that message, if there was one. This says so once."""
        return number is None or self._delivered.pop(number, False)

    def _connect(self) -> None:
        options, client = self._options, self._client
        is_secure = options.tls or bool(options.ca_file)
        try:
            if is_secure:
                client.tls_set_context(ssl.create_default_context(cafile=options.ca_file))
            place = urlsplit(f"//{options.broker}")
            client.connect(place.hostname or "", place.port or (8883 if is_secure else 1883), KEEPALIVE)
        except (OSError, ValueError) as error:
            raise ServiceError(f"cannot connect to the broker at {options.broker} ({error}): check the flags") from None
        client.loop_start()
        if not self._answered.wait(CONNECT_WITHIN):
            self._refuse_login("no answer")
        if self.failure:
            self.close()
            raise ServiceError(self.failure)

    def _refuse_login(self, why: object) -> None:
        self.failure = f"the broker did not let the bridge in ({why}): check --mqtt-user, its password and --tls"

    def _on_connect(self, client: mqtt.Client, data: Any, flags: Any, reason: Any, properties: Any) -> None:
        if not reason.is_failure:
            with self._acknowledging:
                self.new_sessions += not flags.session_present
                self.connections += 1
                self.is_connected = True
            if self._stale_filters:
                client.unsubscribe(self._stale_filters)
            client.subscribe([(topic, 1) for topic in self._options.topics])
        elif self.connections:
            _log.warning("the broker did not let the bridge back in (%s); still trying", reason)
        else:
            self._refuse_login(reason)
            self._answered.set()

    def _on_subscribe(self, client: mqtt.Client, data: Any, number: int, reasons: list[Any], properties: Any) -> None:
        refused = [topic for topic, reason in zip(self._options.topics, reasons, strict=False) if reason.is_failure]
        if refused:
            self.failure = f"the broker refused the subscription to {refused[0]!r}: check the rights of --mqtt-user"
        else:
            self.is_subscribed = True
            _log.info("connected to the broker at %s as %s", self._options.broker, self._client_id)
        self._answered.set()

    def _on_disconnect(self, *_: Any) -> None:
        with self._acknowledging:
            was_connected = self.is_connected
            self.is_connected = False
        if was_connected and not self._is_closing:
            _log.warning("lost the broker; reconnecting")

    def _on_message(self, client: mqtt.Client, data: Any, content: mqtt.MQTTMessage) -> None:
        message = Message(content, time.time(), self.connections)
        self._answered.set()  # a full inbox would keep the answer to the subscription waiting
        while not self._is_closing:
            with contextlib.suppress(queue.Full):
                self.inbox.put(message, timeout=0.1)
                return
