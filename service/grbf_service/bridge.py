"""The MQTT bridge: readings in, alerts out. It is a client of both the broker and the daemon."""

import logging
import queue
import ssl
import threading
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

import msgspec
from paho.mqtt import client as mqtt
from paho.mqtt.enums import CallbackAPIVersion

from grbf_client import Alert, Client, Refused, Subscriber, Unavailable
from grbf_service import config, payloads
from grbf_service.assembler import Assembler, Sample, TagPattern
from grbf_service.errors import ServiceError
from grbf_service.files.options import ReadOptions

GRACE = 2.0  # seconds that a sample waits for its last readings
MOST_WAITING = 100_000  # messages; past this the bridge stops reading, and the broker holds them
CONNECT_WITHIN = 10.0

_log = logging.getLogger(__name__)


@dataclass
class BridgeOptions:
    broker: str
    topics: tuple[str, ...]
    alerts: str
    mqtt_user: str | None
    mqtt_password: str | None
    tls: bool
    ca_file: Path | None
    client_id: str


class Bridge:
    """A topic is a tag. A JSON object of several fields is a tag for each: `topic/field`."""

    def __init__(self, options: BridgeOptions, tagging: ReadOptions, to: dict[str, Any]) -> None:
        self._options, self._to = options, to
        self._pattern = TagPattern(tagging.tags or "{key}/{feature}", "stream", is_key_greedy=not tagging.tags)
        self._interval = config.seconds(tagging.interval) if tagging.interval else None
        self._assembler = Assembler(self._interval, config.seconds(tagging.max_age))
        self._inbox: queue.Queue[tuple[mqtt.MQTTMessage, float]] = queue.Queue(MOST_WAITING)
        self._heard: dict[str, tuple[float, float]] = {}  # each key's latest stamp, and when it arrived
        self._stopping, self._refusal = threading.Event(), ""
        self._complaints = 0

    def stop(self) -> None:
        self._stopping.set()

    def run(self) -> None:
        with Client(**self._to) as client, Subscriber(**self._to, after=None, results=False) as events:
            broker = self._connect()
            try:
                while not self._stopping.is_set():
                    self._send(client, self._take_readings())
                    while isinstance(alert := events.poll(0), Alert):
                        self._pass_on(broker, alert)
                self._send(client, self._take_readings() + self._assembler.finish())
            finally:
                broker.disconnect()
                broker.loop_stop()

    def _connect(self) -> mqtt.Client:
        options, is_secure = self._options, self._options.tls or bool(self._options.ca_file)
        broker = mqtt.Client(CallbackAPIVersion.VERSION2, options.client_id, clean_session=False)
        answered = threading.Event()

        def on_connect(client: mqtt.Client, data: Any, flags: Any, reason: Any, properties: Any) -> None:
            self._refusal = str(reason) if reason.is_failure else ""
            if not reason.is_failure:
                client.subscribe([(topic, 1) for topic in options.topics])
                _log.info("connected to the broker at %s", options.broker)
            answered.set()

        def on_disconnect(*_: Any) -> None:
            if not self._stopping.is_set():
                _log.warning("lost the broker; reconnecting")

        broker.on_connect = on_connect
        broker.on_disconnect = on_disconnect
        broker.on_message = lambda client, data, message: self._inbox.put((message, time.time()))
        broker.reconnect_delay_set(1, 5)
        broker.max_queued_messages_set(MOST_WAITING)
        broker.username_pw_set(options.mqtt_user, options.mqtt_password)
        try:
            if is_secure:
                broker.tls_set_context(ssl.create_default_context(cafile=options.ca_file))
            if bad := next((topic for topic in options.topics if not _is_filter(topic)), None):
                raise ValueError(f"{bad!r} is not a topic filter")
            place = urlsplit(f"//{options.broker}")
            broker.connect(place.hostname or "", place.port or (8883 if is_secure else 1883))
        except (OSError, ValueError) as error:
            raise ServiceError(f"cannot connect to the broker at {options.broker} ({error}): check the flags") from None
        broker.loop_start()
        if not answered.wait(CONNECT_WITHIN) or self._refusal:
            self._stopping.set()
            broker.loop_stop()
            why = self._refusal or "no answer"
            raise ServiceError(
                f"the broker did not let the bridge in ({why}): check --mqtt-user, its password and --tls"
            )
        return broker

    def _take_readings(self) -> list[Sample]:
        samples: list[Sample] = []
        try:
            for count in range(10_000):
                message, arrival = self._inbox.get(timeout=0 if count else 0.1)
                try:
                    samples += self._read(message, arrival)
                except (ServiceError, UnicodeError) as error:
                    self._complain(f"a message was dropped: {error}")
        except queue.Empty:
            # A key's clock runs on from its latest stamp, so old or skewed stamps make no samples of their own.
            now = time.time()
            for key, (stamp, arrival) in self._heard.items():
                samples += self._assembler.advance(key, stamp + now - arrival - GRACE)
        return samples

    def _read(self, message: mqtt.MQTTMessage, arrival: float) -> list[Sample]:
        topic = message.topic
        if self._options.alerts and topic.startswith(f"{self._options.alerts}/"):
            return []
        is_object = message.payload.lstrip()[:1] == b"{"
        fields = (
            payloads.decode(bytes(message.payload)) if is_object else {"value": message.payload[:100].strip(b'" \r\n')}
        )
        stamp = payloads.take_time(fields)
        if stamp is None:
            stamp = arrival if self._interval else float(int(arrival) + 1)
        is_good = str(fields.pop("quality", "good")).casefold() in ReadOptions.good
        readings = (
            {topic: fields["value"]} if "value" in fields else {f"{topic}/{name}": v for name, v in fields.items()}
        )
        samples = []
        for tag, value in readings.items():
            if found := self._pattern.split(tag):
                samples += self._assembler.add(*found, stamp, payloads.number(value if is_good else None))
                self._heard[found[0]] = stamp, arrival
            else:
                self._complain(f"the tag {tag!r} does not match --tags")
        return samples

    def _send(self, client: Client, samples: list[Sample]) -> None:
        for sample in samples:
            while (
                not self._try(client.publish, sample.key, sample.x, None, sample.time) and not self._stopping.is_set()
            ):
                pass
        if samples:
            self._try(client.flush)

    def _try(self, call: Any, *arguments: Any) -> bool:
        try:
            call(*arguments)
        except (Refused, Unavailable) as error:
            self._complain(str(error))
            return isinstance(error, Refused)
        return True

    def _pass_on(self, broker: mqtt.Client, alert: Alert) -> None:
        if self._options.alerts:
            # Quoting keeps a key's +, # and / from acting as parts of the topic.
            topic = f"{self._options.alerts}/{quote(alert.key, safe='')}"
            broker.publish(topic, msgspec.json.encode(msgspec.to_builtins(alert) | {"pages": alert.pages}), qos=1)

    def _complain(self, text: str) -> None:
        self._complaints += 1
        if self._complaints < 10 or self._complaints & (self._complaints - 1) == 0:
            _log.warning("%s (%d problems so far)", text, self._complaints)


def _is_filter(topic: str) -> bool:
    *inner, last = topic.split("/")
    return bool(topic) and all(part == "+" or not set(part) & set("+#") for part in [*inner, last.replace("#", "+")])
