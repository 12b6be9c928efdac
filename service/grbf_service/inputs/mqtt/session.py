"""Which of the broker's sessions a bridge carries on. The daemon keeps the notes, so the bridge needs no disk."""

import contextlib
import hashlib
import itertools

import msgspec

from grbf_service.inputs.mqtt import topics
from grbf_service.inputs.mqtt.options import BridgeOptions

_PREFIX = "mqtt/"


class Session(msgspec.Struct):
    broker: str
    client_id: str
    is_named: bool  # by the user
    filters: list[str]  # none before it has first been used
    offset: int  # of the last alert event that the broker has been given
    stale_filters: list[str] = []  # earlier ones, which the broker may still hold

    @property
    def source(self) -> str:
        """Its name at the daemon."""
        return f"{_PREFIX}{self.client_id}@{self.broker}"[:256]


def choose(options: BridgeOptions, notes: dict[str, bytes], log: str, latest: int) -> Session:
    """The session with the given id; or else the one that had any of the same topics; or else a new one.

    Two bridges to one daemon with a topic in common would have its readings learned twice, so the later one is taken
    for the successor. `log` and `latest` are the name and the last offset of the daemon's alert log.
    """
    known = []
    for name, note in notes.items():
        with contextlib.suppress(msgspec.DecodeError):
            known += [msgspec.msgpack.decode(note, type=Session)] if name.startswith(_PREFIX) else []
    for session in sorted(known, key=lambda session: set(session.filters) != set(options.topics)):
        pairs = itertools.product(session.filters, options.topics)
        is_alike = not (options.client_id or session.is_named) and any(itertools.starmap(topics.overlap, pairs))
        if session.broker == options.broker and (is_alike or session.client_id == options.client_id):
            return session
    # MQTT promises no more than 23 letters and digits.
    made_up = "grbf" + hashlib.blake2b(repr((log, sorted(options.topics))).encode(), digest_size=8).hexdigest()
    client_id = options.client_id or made_up
    # The same id under another address may be the same broker, which has had the alerts only so far.
    offset = max((session.offset for session in known if session.client_id == client_id), default=latest)
    return Session(options.broker, client_id, bool(options.client_id), [], offset)
