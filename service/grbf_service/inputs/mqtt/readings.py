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
        self._options, self._complain = options, complain
        self._pattern = TagPattern(tags or "{key}/{feature}", "stream", is_key_greedy=not tags)
        self._is_wanted = functools.lru_cache(100_000)(self._matches)

    def delivery(self, message: Message, is_queued: bool) -> Delivery | None:
        """None for a message that gives no readings."""
        try:
            return self._decode(message, is_queued) if self._is_wanted(message.content.topic) else None
        except (ServiceError, UnicodeError) as error:
            self._complain(f"a message was dropped: {error}")
            return None

    def _matches(self, topic: str) -> bool:
        """A lasting session may still bring what an earlier filter asked for."""
        is_own_alert = self._options.alerts and topic.startswith(f"{self._options.alerts}/")
        return not is_own_alert and any(topics.overlap(topic, wanted) for wanted in self._options.topics)

    def _decode(self, message: Message, is_queued: bool) -> Delivery | None:
        content = message.content
        topic, payload = content.topic, bytes(content.payload)
        fields = payloads.decode(payload) if payload.lstrip()[:1] == b"{" else {"value": payload[:100].strip(b'" \r\n')}
        stamp = payloads.take_time(fields)
        if stamp is not None and not EARLIEST_TIME <= stamp <= LATEST_TIME:
            raise ServiceError(f"{stamp:g} on {topic!r} is not a time: send seconds or milliseconds since 1970")
        if len(fields) > MOST_FIELDS:
            raise ServiceError(f"{topic!r} has more than {MOST_FIELDS:,} fields", "limit")
        is_good = str(fields.pop("quality", "good")).casefold() in ReadOptions.good
        tagged = {topic: fields["value"]} if "value" in fields else {f"{topic}/{name}": v for name, v in fields.items()}
        readings = []
        for tag, value in tagged.items():
            if (found := self._pattern.split(tag)) and all(found):
                readings.append((*found, payloads.number(value if is_good else None)))
            else:
                self._complain(f"the tag {tag!r} does not match --tags")
        identity = b"%d %s\0%s" % (content.mid, topic.encode(), payload)
        return Delivery(
            readings,
            time=message.arrival if stamp is None else stamp,
            is_stamped=stamp is not None,
            receipt=hashlib.blake2b(identity, digest_size=8).digest() if content.qos else b"",
            is_repeat=bool(content.dup),
            is_retained=bool(content.retain),
            is_queued=is_queued,
        )
