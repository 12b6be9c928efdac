"""The protocol's version, limits and plain types."""

from fnmatch import fnmatchcase
from typing import Annotated

from msgspec import Meta

VERSION = 1
DEFAULT_PORT = 5570
DEFAULT_ADDRESS = f"tcp://127.0.0.1:{DEFAULT_PORT}"
EVENTS_OFFSET, HTTP_OFFSET = 1, 2  # from the request port

LONGEST_NAME = 256  # characters in a key, label or feature name
MOST_FEATURES = 1024
MOST_ROWS = 100_000  # in one batch
LARGEST_MESSAGE = 16 << 20  # bytes
LARGEST_FRAME = 128 << 20  # an import may pass LARGEST_MESSAGE; past this the socket drops the connection
LARGEST_MODEL = (4 << 30) - 1  # in all the parts of an upload
EARLIEST_TIME, LATEST_TIME = -1e10, 2.5e11  # seconds since 1970; up to the year 9900, so milliseconds are refused

Name = Annotated[str, Meta(min_length=1, max_length=LONGEST_NAME)]
Label = Name | Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)] | bool
Time = Annotated[float, Meta(ge=EARLIEST_TIME, le=LATEST_TIME)]
Count = Annotated[int, Meta(ge=0, le=2**62)]
Features = Annotated[dict[Name, float | bool | None], Meta(max_length=MOST_FEATURES)]
# Checking names doubles the time to decode, so the daemon checks a published one only when it is new to the key.
UncheckedFeatures = Annotated[dict[str, float | bool | None], Meta(max_length=MOST_FEATURES)]


def matches(name: str, pattern: str) -> bool:
    """Patterns are a shell's: `*`, `?` and `[abc]`. A name always matches itself."""
    return name == pattern or fnmatchcase(name, pattern)


def topic(kind: str, key: str) -> bytes:
    """A zero byte ends the topic, so that a subscription to `pump1` does not match `pump10`."""
    return f"{kind}/{key}\0".encode()
