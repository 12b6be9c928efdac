"""The records that a stream's models share."""

from typing import Annotated

from msgspec import Meta, Struct, field

from grbf_stream.storage.arrays import F64, I64

Count = Annotated[int, Meta(ge=0, le=2**53)]
Name = Annotated[str, Meta(min_length=1, max_length=256)]
Label = Name | Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)] | bool


class Record(Struct, kw_only=True, gc=False):
    pass


class Jump(Record):
    """Stamps that a clock does not believe yet. `rows.clock.Jump` explains the fields."""

    stamps: Count = 0
    is_pause: bool = False
    latest: float = 0.0
    longest_gap: float = 0.0
    observed: float = 0.0
    passed: float = 0.0


class Clock(Record):
    """A stream's time, in seconds. `rows.clock.Clock` explains the fields."""

    samples: Count = 0
    observed: float = 0.0
    now: float = 0.0
    latest: float = 0.0
    longest_gap: float = 0.0
    pace: float = 0.0
    stalled: Count = 0
    oddities: Count = 0
    doubted: Count = 0
    jump: Jump = field(default_factory=Jump)
    setback: float = 0.0


class Age(Record):
    """How much has been learned."""

    samples: Count
    seconds: float


class Span(Record):
    length: float  # seconds if it is timed, and otherwise samples
    is_timed: bool


class Scaler(Record):
    """A scaled value is (value − origin) · per_unit. Each array has shape (D,)."""

    started: bool  # it has seen a value
    status: I64  # 0 for a feature that was never seen, 1 for one on probation, 2 for one in use
    origin: F64
    per_unit: F64  # 0 until the feature has changed
    seen: F64  # the values that the mean and variance stand for
    mean: F64  # scaled, like the variances
    variance: F64
    peak_variance: F64
    changes: I64  # how many of `early` are filled
    early: F64  # (D, 16): the first distinct values, in the user's units
