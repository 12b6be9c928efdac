"""From a broker's messages to readings. A topic is a tag, and a JSON object has a tag for each field: `topic/field`."""

import functools
import hashlib
from collections.abc import Callable

from grbf_service.errors import ServiceError
from grbf_service.inputs import payloads
from grbf_service.inputs.files.options import ReadOptions
from grbf_service.inputs.mqtt import topics
from grbf_service.inputs.mqtt.broker import Message
from grbf_service.inputs.mqtt.options import BridgeOptions
from grbf_service.inputs.tag_pattern import TagPattern
from grbf_wire.basics import EARLIEST_TIME, LATEST_TIME, MOST_FEATURES
from grbf_wire.requests import Delivery

MOST_FIELDS = 8 * MOST_FEATURES  # in one message


class Decoder:
    def __init__(self, options: BridgeOptions, tags: str | None, complain: Callable[[str], None]) -> None:
        self._options = options
        self._complain = complain
        self._pattern = TagPattern(tags or "{key}/{feature}", "stream", is_key_greedy=not tags)
        self._is_wanted = functools.lru_cache(100_000)(self._matches)

    def delivery(self, message: Message, is_queued: bool) -> Delivery:
        """A message that gives no readings still gets a receipt, so that receipts keep step with packet numbers."""
        content = message.content
        topic = ""
        stamp = None
        readings: list[tuple[str, str, float]] = []
        try:
            topic = content.topic
            if self._is_wanted(topic) and content.payload:  # an empty one clears a retained value
                readings, stamp = self._decode(topic, bytes(content.payload))
        except (ServiceError, UnicodeError) as error:
            self._complain(f"a message on {topic!r} was dropped: {error}")
        identity = b"%d %s\0%s" % (content.mid, topic.encode(), content.payload)
        return Delivery(
            readings,
            time=message.arrival if stamp is None else stamp,
            is_stamped=stamp is not None,
            receipt=hashlib.blake2b(identity, digest_size=8).digest() if content.qos else b"",
            is_repeat=bool(content.dup),
            is_retained=bool(content.retain),
            is_queued=is_queued,
        )

    def _matches(self, topic: str) -> bool:
        """A lasting session may still bring what an earlier filter asked for."""
        if self._options.alerts and topic.startswith(f"{self._options.alerts}/"):
            return False
        if not (is_wanted := any(topics.overlap(topic, wanted) for wanted in self._options.topics)):
            self._complain(f"messages on {topic!r} are dropped: an earlier --topic asked for them, and none does now")
        return is_wanted

    def _decode(self, topic: str, payload: bytes) -> tuple[list[tuple[str, str, float]], float | None]:
        """Each reading's key, feature and value; and their time, if the payload has one."""
        fields = payloads.decode(payload) if payload.lstrip()[:1] == b"{" else {"value": payload[:100].strip(b'" \r\n')}
        stamp = payloads.take_time(fields)
        if stamp is not None and not EARLIEST_TIME <= stamp <= LATEST_TIME:
            raise ServiceError(f"{stamp:g} is not a time: send seconds or milliseconds since 1970")
        if len(fields) > MOST_FIELDS:
            raise ServiceError(f"it has more than {MOST_FIELDS:,} fields", "limit")
        is_good = str(fields.pop("quality", "good")).casefold() in ReadOptions.good
        tagged = {topic: fields["value"]} if "value" in fields else {f"{topic}/{name}": v for name, v in fields.items()}
        readings = []
        for tag, value in tagged.items():
            if (found := self._pattern.split(tag)) and all(found):
                readings.append((*found, payloads.number(value if is_good else None)))
            else:
                self._complain(f"the tag {tag!r} does not match --tags")
        return readings, stamp
