"""What a client may send. Each request is one msgpack map, with its kind in `op`."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from grbf_wire.basics import MOST_FEATURES, MOST_ROWS, Count, Features, Label, Name, Time, UncheckedFeatures
from grbf_wire.settings import GivenSettings

AlertId = Annotated[str, Meta(max_length=300)]
Word = Annotated[str, Meta(max_length=64)]
Seconds = Annotated[float, Meta(ge=0, le=1e21)]
Action = Literal["end-warm-up", "mute", "unmute", "freeze", "unfreeze", "reanneal", "save", "rollback", "delete"]


class Envelope(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A request that names its `client` is numbered by `seq`, and applied once. Otherwise `seq` is only echoed."""

    v: int
    client: Word = ""
    seq: Annotated[int, Meta(ge=-(2**62), le=2**62)] = 0


class Request(Envelope, frozen=True, kw_only=True, tag_field="op", tag=str.lower, forbid_unknown_fields=True):
    token: Word = ""  # shows that the sender is the daemon's own user, and so an operator


class Publish(Request, frozen=True, gc=False):
    key: Name
    x: UncheckedFeatures
    label: Label | None = None
    ts: Time | None = None


class Batch(Request, frozen=True):
    key: Name
    features: Annotated[list[Name], Meta(min_length=1, max_length=MOST_FEATURES)]
    rows: bytes | Annotated[list[list[float | bool | None]], Meta(max_length=MOST_ROWS)]
    labels: Annotated[list[Label | None], Meta(max_length=MOST_ROWS)] | None = None
    ts: bytes | Annotated[list[Time], Meta(max_length=MOST_ROWS)] | None = None
    backfill: bool = False
    source: Word = ""  # names one reading of one file: rows that the key had from elsewhere are skipped


class Delivery(Struct, frozen=True, array_like=True, gc=False):
    """The readings of one message from a broker."""

    readings: list[tuple[Name, Name, float]]  # each a key, a feature and a value
    time: Time
    is_stamped: bool = True  # otherwise `time` is the arrival
    receipt: Annotated[bytes, Meta(max_length=16)] = b""  # the same each time that the message is delivered
    is_repeat: bool = False  # the broker may have delivered it before
    is_retained: bool = False  # an old value, which may complete samples but makes none
    is_queued: bool = False  # it may have waited at the broker


class Relay(Request, frozen=True):
    """Readings of single tags, which the daemon keeps on disk and assembles into samples."""

    source: Name
    holder: Word  # a relay is refused once another holder has claimed its source
    claim: bool = False
    is_new_session: bool = False  # at the broker, which will deliver none of the earlier messages again
    deliveries: Annotated[list[Delivery], Meta(max_length=MOST_ROWS)] = []
    interval: Annotated[float, Meta(ge=1e-3, le=1e21)] | None = None  # seconds between samples
    max_age: Seconds = 3600.0  # for which a value is held
    listened: Annotated[float, Meta(ge=0, le=10)] = 0.0  # seconds since the last, in which no reading was missed
    is_last: bool = False  # for a while: samples that have all their readings need wait no longer
    note: Annotated[bytes, Meta(max_length=1 << 16)] | None = None  # kept for the source's next holder


class Command(Request, frozen=True):
    """A request that changes something, and that only an operator may send."""


class Teach(Command, frozen=True):
    """Name an alert, samples `first` to `last`, or the times `since` to `until`."""

    label: Label | None = None
    normal: bool = False
    alert: AlertId | None = None
    key: Name | None = None
    first: Count | None = None
    last: Count | None = None
    since: Time | None = None
    until: Time | None = None
    also: Name | None = None


class Accept(Command, frozen=True):
    """Take the present behaviour as normal."""

    keys: Name
    feature: Name | None = None  # a name or a pattern; None for all


class Undo(Command, frozen=True):
    teaching: Count | None = None  # the latest, if None


class Acknowledge(Command, frozen=True):
    alert: AlertId


class Control(Command, frozen=True):
    action: Action
    keys: Name  # a key or a pattern
    span: Name | None = None  # for mute and freeze
    version: Count | None = None  # for rollback
    keep_faults: bool = False  # for reanneal


class Configure(Command, frozen=True):
    keys: Name
    settings: GivenSettings | None = None  # None drops what was set for this pattern


class Import(Command, frozen=True):
    key: Name
    model: bytes | None = None
    source: Name | None = None  # another key, in place of `model`
    upload: Word | None = None  # or the name of a finished upload


class Upload(Command, frozen=True):
    """A part of a model that is too large for one request."""

    name: Word
    start: Count  # the bytes before this part
    data: bytes


class Query(Request, frozen=True):
    """A request that changes nothing."""


class Sync(Query, frozen=True):
    """Asks how far a numbered client's requests have got."""

    of: Word
    after: Count = 0


class Predict(Query, frozen=True):
    key: Name
    x: Features


class GetStatus(Query, frozen=True, tag="status"):
    keys: Name = "*"
    limit: Annotated[int, Meta(ge=1, le=1000)] = 100
    skip: Count = 0


class GetLog(Query, frozen=True, tag="log"):
    """Alert events past the offset `after`, oldest first."""

    after: Count = 0


class GetAlerts(Query, frozen=True, tag="alerts"):
    """Each alert as it now stands, newest first."""

    keys: Name = "*"
    limit: Annotated[int, Meta(ge=1, le=1000)] = 100


class GetSettings(Query, frozen=True, tag="settings"):
    key: Name


class GetVersions(Query, frozen=True, tag="versions"):
    key: Name


class GetHistory(Query, frozen=True, tag="history"):
    """Stored samples around an alert, or a key's latest."""

    key: Name | None = None
    alert: AlertId | None = None


class Export(Query, frozen=True):
    key: Name


class GetSources(Query, frozen=True, tag="sources"):
    pass


AnyRequest = (
    Publish | Batch | Relay | Teach | Accept | Undo | Acknowledge | Control | Configure | Import | Upload
    | Sync | Predict | GetStatus | GetLog | GetAlerts | GetSettings | GetVersions | GetHistory | Export | GetSources
)  # fmt: skip
