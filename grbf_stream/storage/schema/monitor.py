"""What a monitor has seen and been taught. From these records alone, one that watches can be made again."""

from typing import Annotated

from msgspec import Meta, field

from grbf_stream.storage.arrays import F32, F64, I64
from grbf_stream.storage.schema.common import Age, Count, Label, Record
from grbf_stream.storage.schema.fit import Fit


class Evidence(Record):
    """An even draw of N healthy samples, in the user's units, with rates for counters. NaN is a missing value."""

    seen: Count  # the samples that it was drawn from
    rows: F64  # (N, D)
    stamps: F64  # (N,): seconds since 1970, or else in the right order
    # (3, D): the share of each feature's variance in its moving averages of gain 0.2, 0.03 and 0.008.
    persistence: F32


class Subject(Record):
    """`monitor.teaching` explains the fields of this and the next."""

    key: str = ""
    first: Count = 1
    last: Count = 0
    group: str | None = None
    given: Count = 0


class Teaching(Record):
    number: Annotated[int, Meta(ge=1, le=2**53)]
    label: Label | None
    is_fault: bool
    rows: F64
    samples: Count
    subject: Subject
    normal: F64 | None = None
    commissioned: F64 | None = None
    accepted: dict[Count, tuple[float, float]] = field(default_factory=dict)  # by column: the offset and the width
    seconds: float = 0.0


class Conditioning(Record):
    """Which features are counters. `monitor.conditioning` explains the fields. Each has shape (D,)."""

    last: F64
    since: F32
    rises: F32
    climb: F64
    streak: F32


class Checks(Record):
    """Rests, gaps and hard limits. `monitor.checks` explains the fields. Arrays have shape (D,) unless they say."""

    last: F64
    changes: F64
    repeats: F64
    favourite: F64
    at_favourite: F64
    longest: F64  # (3, D)
    lacked: F64
    runs: F64  # (3, D)
    status: I64  # (3, D): for stuck, missing and limit; 0 clear, 1 raised, 2 standing, 3 accepted
    raised_at: F64  # (2, D)
    passed: F64
    row_rest: float
    longest_row_rest: float


class Monitor(Record):
    age: Age
    seconds: float  # of all the samples that were followed
    stamp: float  # the last one's
    is_watching: bool
    is_alarmed: bool
    evidence: Evidence
    teachings: list[Teaching]  # oldest first
    labelled: list[F64]  # for each class, its latest rows (up to 64, D), oldest first
    labels_seen: I64  # (K,)
    conditioning: Conditioning
    checks: Checks
    fit: Fit | None = None  # a monitor that has none is fitted again as it is loaded
