"""What the daemon answers. Each reply is one msgpack map, with its kind in `type` and the request's `seq`."""

from typing import Literal

from msgspec import Struct

from grbf_wire.basics import Label
from grbf_wire.events import Alert, StandingChange
from grbf_wire.settings import Settings

Cause = Literal["malformed", "version", "invalid", "limit", "unknown", "forbidden", "storage", "damaged", "internal"]
STAGES = "annealing", "learning", "watching"


class Reply(Struct, kw_only=True, tag_field="type", tag=str.lower):
    seq: int = 0


class Refusal(Reply, tag="error"):
    cause: str  # a `Cause`, or one that a later daemon has added
    message: str


class Done(Reply):
    """A command's outcome."""

    keys: list[str]
    teaching: int | None = None
    samples: int | None = None  # that a teaching was made from
    skipped: int = 0  # rows of a batch that the key already held
    problems: list[str] = []  # why relayed readings were not taken


class Ack(Reply):
    """The request is on disk. For a numbered client, so is every one up to `seq`."""

    outcomes: list[Done | Refusal] = []  # of the numbered requests that had more to say
    noted: int = 0  # how many such outcomes the client has had in all, so that it can tell if one went astray
    gap: bool = False  # a later request came before the next one due, and was dropped
    problem: Refusal | None = None  # why nothing can be taken just now
    sync: int = 0  # the `seq` of the `sync` request that this answers


class Prediction(Reply):
    label: Label | None
    probabilities: dict[Label, float]
    log_likelihood: float  # NaN, like `novelty`, for a key that has taken no sample
    novelty: float


class Teaching(Struct, frozen=True):
    number: int
    label: Label | None
    is_fault: bool
    samples: int
    accepted: list[str] = []  # the features whose behaviour it took as normal
    replaces: list[int] = []  # earlier teachings, which hold again if it is undone


class Forecast(Struct, frozen=True):
    """The seconds of running, from the latest sample, until a limit is reached: an 80% interval, and its median."""

    limit: Label  # "min", "max", or the name of a taught fault
    earliest: float
    likeliest: float
    latest: float | None  # None if it may be never


class Wear(Struct, frozen=True, omit_defaults=True):
    """A feature against its commissioned baseline, in its own units."""

    feature: str
    baseline: float
    level: float
    distance: float  # from one to the other, in standard deviations
    since: float | None = None  # about when it left the baseline, if it has
    rate: float | None = None  # for each day; None where there is no trend
    limit: float | None = None  # that it is heading for
    forecast: Forecast | None = None


class Status(Struct, kw_only=True):
    key: str
    samples: int
    time: float | None  # of the latest sample
    stage: str  # see STAGES
    progress: float  # of the warm-up, from 0 to 1
    sigma: float  # the width that annealing still adds, in standard deviations
    mu: float  # the coupling of the fields to their shared shape
    neurons: int
    features: list[str]
    unwatched: list[str]  # features that are ignored, or still in a warm-up of their own
    missing: dict[str, int]
    classes: dict[Label, int]
    accuracy: float | None  # over the last 1,000 labelled samples
    log_likelihood: float  # its moving average
    threshold: float
    level: float  # 0 is typical, and above 1 an alert opens
    odd_times: int  # stamps that ran backwards, jumped or stuck
    is_running: bool
    is_muted: bool
    is_frozen: bool
    teachings: list[Teaching]  # those in force
    standing: list[StandingChange] = []
    wear: list[Wear] = []  # the furthest from its baseline first
    forecast: Forecast | None = None  # the soonest
    unmatched: list[str] = []  # features that the settings name, and the key lacks
    alerts: list[Alert] = []  # those that are open


class Statuses(Reply):
    keys: list[Status]
    total: int


class Alerts(Reply):
    alerts: list[Alert]
    latest: int  # the log's last offset
    log: str  # names the log: offsets of different logs have nothing to do with each other


class KeySettings(Reply, tag="settings"):
    settings: Settings


class Version(Struct, frozen=True):
    number: int
    saved: float
    reason: str
    samples: int


class Versions(Reply):
    versions: list[Version]


class History(Reply):
    """Stored samples. `rows` is little-endian doubles: see HISTORY_COLUMNS, then one for each feature."""

    key: str
    features: list[str]
    rows: bytes
    alerts: list[Alert]


HISTORY_COLUMNS = ("sample", "time", "log_likelihood", "moving", "threshold", "level", "progress")


class Model(Reply):
    model: bytes


class Sources(Reply):
    notes: dict[str, bytes]  # what each relay last noted, by its name


AnyReply = Ack | Refusal | Done | Prediction | Statuses | Alerts | KeySettings | Versions | History | Model | Sources
