"""The engine: one stream for each key, and the alerts that they raise."""

from collections.abc import Collection
from concurrent.futures import Future

from grbf_service.config import SettingsBook
from grbf_service.engine import messages, operations
from grbf_service.engine.scored import Scored
from grbf_service.engine.stream import Stream
from grbf_service.errors import ServiceError
from grbf_stream import threads
from grbf_wire.basics import LONGEST_NAME
from grbf_wire.events import Alert

MOST_KEYS = 100_000
KEY_RULE = f"must have 1 to {LONGEST_NAME} characters, and no zero byte"

Begun = Future[tuple[list[Scored], list[Alert]]]


def is_key(text: str) -> bool:
    return 0 < len(text) <= LONGEST_NAME and "\0" not in text


class Engine:
    def __init__(self, book: SettingsBook, most_keys: int = MOST_KEYS) -> None:
        self.book = book
        self.most_keys = most_keys
        self.streams: dict[str, Stream] = {}
        self.events: list[Alert] = []  # raised since the caller last took them

    @property
    def keys(self) -> Collection[str]:
        return self.streams.keys()

    def find(self, key: str) -> Stream | None:
        return self.streams.get(key)

    def prepare(self, key: str) -> Stream:
        """The key's stream, made if it is new, with the settings that now hold for it."""
        stream = self.find(key)
        if stream is None:
            if not is_key(key):
                raise ServiceError(f"the key {key[:300]!r} {KEY_RULE}")
            if len(self.keys) >= self.most_keys:
                raise ServiceError(
                    f"there are {self.most_keys:,} keys, the limit: delete some or raise --max-keys", "limit"
                )
            self.apply(messages.Create(key, self.book.resolve(key)))
            stream = self.streams[key]
            self.book.count_keys(len(self.keys))
        if stream.edition != self.book.edition:
            self._bring_up_to_date(stream)
        return stream

    def begin(self, samples: messages.Samples) -> Begun:
        """Start on the samples in another thread. Their key must be left alone until `apply` has finished them."""
        stream, events = self.streams[samples.key], list[Alert]()
        return threads.start(lambda: (stream.take(samples, events), events))

    def apply(self, message: messages.Message, begun: Begun | None = None) -> list[Scored]:
        """Apply a message to its key, which `prepare` has made ready. One that is refused changes nothing."""
        key = message.key
        if begun:
            scored, events = begun.result()
            self.events += events
            return scored
        if isinstance(message, messages.Samples):
            return self.streams[key].take(message, self.events)
        if isinstance(message, messages.Create):
            self.streams[key] = Stream.new(key, message.settings)
        elif isinstance(message, messages.Delete):
            self.streams.pop(key, None)
        else:
            operations.apply(self.streams[key], message, self.streams[key].now(self.events))
        return []

    def take_events(self) -> list[Alert]:
        events = self.events
        self.events = []
        return events

    def _bring_up_to_date(self, stream: Stream) -> None:
        if (settings := self.book.resolve(stream.key)) != stream.settings:
            self.apply(messages.Configure(stream.key, settings))
        stream.edition = self.book.edition
