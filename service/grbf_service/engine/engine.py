"""The engine: one monitor for each key, and the alerts that they raise."""

from collections.abc import Collection
from concurrent.futures import Future

from grbf_service.config import SettingsBook
from grbf_service.engine import messages, operations
from grbf_service.engine.models import Models
from grbf_service.engine.monitor import Life, Monitor
from grbf_service.engine.scored import Scored
from grbf_service.errors import ServiceError
from grbf_stream.models import threads
from grbf_wire.basics import LONGEST_NAME
from grbf_wire.events import Alert

MOST_KEYS = 100_000
KEY_RULE = f"must have 1 to {LONGEST_NAME} characters, and no zero byte"

Begun = Future[tuple[list[Scored], list[Alert]]]


def is_key(text: str) -> bool:
    return 0 < len(text) <= LONGEST_NAME and "\0" not in text


class Engine:
    def __init__(self, book: SettingsBook, most_keys: int = MOST_KEYS) -> None:
        self.book, self.most_keys = book, most_keys
        self.monitors: dict[str, Monitor] = {}
        self.events: list[Alert] = []  # raised since the caller last took them

    @property
    def keys(self) -> Collection[str]:
        return self.monitors.keys()

    def find(self, key: str) -> Monitor | None:
        return self.monitors.get(key)

    def prepare(self, key: str) -> Monitor:
        """The key's monitor, made if it is new, with the settings that now hold for it."""
        monitor = self.find(key)
        if monitor is None:
            if not is_key(key):
                raise ServiceError(f"the key {key[:300]!r} {KEY_RULE}")
            if len(self.keys) >= self.most_keys:
                raise ServiceError(
                    f"there are {self.most_keys:,} keys, the limit: delete some or raise --max-keys", "limit"
                )
            self.apply(messages.Create(key, self.book.resolve(key)))
            monitor = self.monitors[key]
            self.book.count_keys(len(self.keys))
        if monitor.edition != self.book.edition:
            if (settings := self.book.resolve(key)) != monitor.models.settings:
                self.apply(messages.Configure(key, settings))
            monitor.edition = self.book.edition
        return monitor

    def begin(self, samples: messages.Samples) -> Begun:
        """Start on the samples in another thread. Their key must be left alone until `apply` has finished them."""
        monitor, events = self.monitors[samples.key], list[Alert]()
        return threads.start(lambda: (monitor.take(samples, events), events))

    def apply(self, message: messages.Message, begun: Begun | None = None) -> list[Scored]:
        """Apply a message to its key, which `prepare` has made ready. One that is refused changes nothing."""
        key = message.key
        if begun:
            scored, events = begun.result()
            self.events += events
            return scored
        if isinstance(message, messages.Samples):
            return self.monitors[key].take(message, self.events)
        if isinstance(message, messages.Create):
            self.monitors[key] = Monitor(key, Models(message.settings), Life())
        elif isinstance(message, messages.Delete):
            if monitor := self.monitors.pop(key, None):
                monitor.life.episodes.close_all(monitor.now(self.events))
        else:
            operations.apply(self.monitors[key], message, self.monitors[key].now(self.events))
        return []

    def take_events(self) -> list[Alert]:
        events, self.events = self.events, []
        return events
