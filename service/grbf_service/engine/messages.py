"""Everything that can change a key. These are what the journal holds, so their layout is a stored format.

Each is a list of its fields in order, so a field can be added only at the end, and with a default.
"""

from msgspec import Struct

from grbf_stream.rows.batch import LEARN
from grbf_wire.basics import Label
from grbf_wire.events import Alert
from grbf_wire.settings import Settings


class Message(Struct, array_like=True, tag=str.lower, gc=False):
    key: str


class Create(Message):
    settings: Settings


class Configure(Message):
    settings: Settings


class Samples(Message):
    features: list[str] | None  # None for the key's own, in its order
    rows: bytes  # little-endian doubles, like the times
    times: bytes | None  # with none, the samples count as one a second
    labels: list[Label | None] | None = None
    backfill: bool = False
    mode: int = LEARN


class Teach(Message):
    number: int
    label: Label | None
    is_fault: bool
    features: list[str]
    rows: bytes
    group: str | None = None  # of alerts, all of which take the label
    normal: list[float] | None = None  # from another key: its normal values, which the rows are moved from
    source: str | None = None  # that other key
    first: int = 1  # the numbers of the samples that the rows are from
    last: int = 0
    commissioned: list[float] | None = None  # the other key's values as it was commissioned


class Accept(Message):
    number: int
    features: list[str]


class Undo(Message):
    number: int


class Acknowledge(Message):
    alert: str


class EndWarmUp(Message):
    pass


class Span(Message):
    until: float
    is_on_clock: bool = False  # the key's. Otherwise `until` is a stamp, as in journals of format 1


class Mute(Span):
    pass


class Freeze(Span):
    pass


class Reanneal(Message):
    keep_faults: bool = False


class Restore(Message):
    model: bytes


class Resume(Message):
    alerts: list[Alert]  # those of the key that were published, and are open


class Delete(Message):
    pass


AnyMessage = (
    Create | Configure | Samples | Teach | Accept | Undo | Acknowledge | EndWarmUp | Mute | Freeze | Reanneal
    | Restore | Resume | Delete
)  # fmt: skip
