"""What the daemon publishes: alerts, and the results of samples.

A later daemon may add fields, and values of `kind`, `severity` and `event`. These types take them all.
"""

from collections.abc import Iterator

from msgspec import Struct

from grbf_wire.basics import Label

CHECKS = "stuck", "missing", "limit"  # the kinds that are about single sensors
KINDS = "novel", "known fault", "drift", *CHECKS, "silent"
SEVERITIES = "info", "warning", "critical"


class Finding(Struct, frozen=True):
    """A feature's part in an alert, in its own units."""

    feature: str
    value: float
    low: float | None = None  # the range that was expected; or for a hard limit, that is allowed
    high: float | None = None
    is_average: bool = False  # no one sample was odd, so the numbers describe the moving average
    measure: str = "value"  # or "rate", a counter's rise in a sample; or "spread", a standard deviation


class Match(Struct, frozen=True):
    """The known fault that the monitor recognised in an alert."""

    label: Label
    confidence: float
    teaching: int | None = None  # None for a label that came with samples


class StandingChange(Struct, frozen=True):
    """A feature whose alert was steady for so long that it closed."""

    feature: str
    kind: str  # these four are its alert's
    message: str
    alert: str
    group: str
    since: float | None  # when that opened
    sample: int  # at which it became a standing change


class Alert(Struct, frozen=True, kw_only=True, tag_field="type", tag="alert"):
    """An alert as it stands after one event."""

    id: str
    key: str
    event: str = "opened"  # or "changed", "acknowledged" or "closed"
    kind: str  # see KINDS
    severity: str  # see SEVERITIES
    message: str = ""
    is_open: bool = True
    opened_sample: int
    opened_time: float | None
    sample: int  # the key's latest sample at this event, and its time
    time: float | None
    findings: list[Finding] = []  # as of this event, the most to blame first
    first: str | None = None  # the feature that moved first
    is_gradual: bool = False
    label: Label | None = None  # its name: an operator's word on its group, or else that of its `match`
    confidence: float | None = None  # in that name, from 0.5 to 1
    match: Match | None = None
    nearest: Label | None = None  # the nearest known state
    group: str | None = None  # the first alert that looked like this one
    previous: str | None = None  # the last one that did, and when it opened
    previous_time: float | None = None
    keys: list[str] = []  # those that fell silent together
    provisional: bool = False
    muted: bool = False
    backfill: bool = False
    acknowledged: bool = False
    standing: bool = False  # it closed because it became a standing change
    offset: int = 0  # this event's place in the log, from 1

    @property
    def pages(self) -> bool:
        """Whether someone should be called about it."""
        return self.is_open and not (self.provisional or self.muted or self.backfill or self.acknowledged)


class Result(Struct, frozen=True):
    """What the daemon made of one sample, before it learned it."""

    key: str
    sample: int
    time: float
    label: Label | None
    confidence: float
    log_likelihood: float
    novelty: float


class Results(Struct, frozen=True, tag_field="type", tag="results"):
    """The results of consecutive samples, from number `first` on."""

    key: str
    first: int
    time: list[float]
    label: list[Label | None]
    confidence: list[float]
    log_likelihood: list[float]
    novelty: list[float]

    def each(self) -> Iterator[Result]:
        columns = zip(self.time, self.label, self.confidence, self.log_likelihood, self.novelty, strict=True)
        return (Result(self.key, sample, *values) for sample, values in enumerate(columns, self.first))
