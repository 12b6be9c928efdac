"""What a monitor has fitted, and where its stream stands against that. A later monitor may do without any of it.

Each record's fields are explained by the state of the same name in `monitor`. An array has shape (D,) unless it says.
C counts the charts of `monitor.views`, and P is D or 64, whichever is less.
"""

from typing import Annotated

from msgspec import Meta

from grbf_stream.storage.arrays import F32, F64, I64
from grbf_stream.storage.schema.common import Count, Record, Scaler


class Tail(Record):
    seen: Count
    nlls: F32  # the latest, up to 512. Number i lies at i mod 512
    middle: float
    edge: float
    ordinary: float
    lasting_middle: float
    lasting_edge: float
    slope: float


class Regimes(Record):
    count: Count  # M, or M − 1 while a neuron is about to split
    coupling: float
    mass: F32  # (M,)
    means: F32  # (M, D)
    scatter: F32  # (M, D, P)
    centres: F32  # (M, D)
    precision: F32  # (M, D, P)
    diagonal: F32  # (M, D)
    log_weight: F32  # (M,)


class Autoregression(Record):
    past: F32  # (4, D)
    moments: F32  # (4, 5, D)
    weights: F32  # (4, D)


class Profile(Record):
    slot: Annotated[int, Meta(ge=0, le=47)]
    count: F32  # (48, D), like the next two; or (0, D)
    mean: F32
    variance: F32
    errors: F32  # (2, D)
    pooled: F32
    expected: F32
    spread: F32


class Charts(Record):
    """An array has shape (C, D) unless it says."""

    average: F32
    gain: F32
    count: F32
    weight: F32
    middle: F32
    variance: F32
    roughness: F32
    extremes: F32  # (2, C, D)
    deviation: F32
    limits: F32  # (2, C, D)
    reach: F32
    restlessness: F32  # (D,)
    season: float
    sums: F32  # (4, C, D)
    peaks: F32  # (2, C, D)


class Baseline(Record):
    scaler: Scaler
    regimes: Regimes
    whole: Regimes
    steps: Regimes
    past: Autoregression
    profile: Profile
    charts: Charts
    tail: Tail
    learned: Count
    refreshed: Count
    due: Count
    horizon: Count
    is_warm: bool
    unsettled: Count
    young: Count
    log_constant: float
    log_spreads: F32
    youth: F32
    smallest: F32
    resolution: F32
    variances: F32
    last: F32
    operating: F32  # (3, D), like the next
    trusted: F32
    followed: F32
    relation_unit: F32


class TaughtState(Record):
    source: Annotated[int, Meta(ge=-1024, le=2**53)]  # a teaching's number, or −1 − a class's
    baseline: Baseline | None
    handicap: float
    signatures: F32  # (windows, parts, the features of the time)


class States(Record):
    """The warm-up's, and then the taught ones that have a baseline, by their sources."""

    present: Count
    suspected: Count
    cusum: F64


class Excursions(Record):
    measured_in: I64
    is_gradual: I64
    anchor: F32
    shifts: F64  # (3, D)
    reported: F64
    unreported: F32


class Recovery(Record):
    length: F32
    peak: F32
    strength: F32
    agitation: F32
    calm: F32


class Habits(Record):
    count: F32
    burden: F32
    counted_at: F64
    set_aside: float


class Standing(Record):
    status: I64
    listed: Count
    offset: F64
    accepted: F64
    accepted_width: F32
    band: F64  # (2, 3, D)
    back: F32
    began: F64
    stretch: F32
    count: F64
    means: F64  # (2, D)
    seen: F64  # (2, 3, D)


class Blame(Record):
    status: I64  # 0 clear, 1 excused, 2 blamed
    blamed: Count
    watched: Count
    isolated: I64
    held: I64
    excursions: Excursions
    recovery: Recovery
    habits: Habits
    standing: Standing


class Alarm(Record):
    age: Count
    reviewed: Annotated[int, Meta(ge=-64, le=2**53)]
    since: Annotated[int, Meta(ge=-64, le=2**53)]
    news: Annotated[int, Meta(ge=0, le=3)]
    told: Count
    pause: Count
    hold: Count
    recent: F64  # (up to 64, D)


class Wear(Record):
    seen: Count
    sums: F32  # (levels, 6, D), like the next
    counts: F32
    times: F64  # (levels, 6)


class Fit(Record):
    baseline: Baseline
    taught: list[TaughtState]
    states: States
    blame: Blame
    alarm: Alarm
    wear: Wear
    moving: float
    labels_due: I64  # (K,), like the next two
    is_late: I64
    is_trusted: I64
    has_new_labels: bool
    fit_pause: Count
    labelled_fault: Count
    named: Annotated[int, Meta(ge=-1024, le=2**53)]
    likeness: float
    confidence: float
    fresh: list[Count]  # the acceptances since the last sample
