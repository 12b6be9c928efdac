"""What a monitor tells its owner. This, and the columns of `rows.batch`, is all that alerts are made from."""

from typing import Any, NamedTuple


class Deviation(NamedTuple):
    """A feature's part in an anomaly. `value`, `low` and `high` are in its own units."""

    feature: Any
    value: float
    low: float
    high: float
    is_average: bool  # no one sample is odd, so the numbers describe the moving average
    size: float  # in standard deviations of single samples, with its sign


class Anomaly(NamedTuple):
    """The stream has become odd, or has been looked at again while it is."""

    deviations: list[Deviation]  # the most to blame first
    is_gradual: bool
    strength: float  # how many times the threshold
    fault: Any  # the label of the known fault that it shows, or None
    nearest: Any  # the label of the nearest known state
    is_provisional: bool  # the warm-up has not ended


class Recovery(NamedTuple):
    """The stream is no longer odd."""


class Flatlines(NamedTuple):
    """The set of stuck features has changed."""

    values: dict[Any, float]  # each feature that is stuck now, and what it reads


Signal = Anomaly | Recovery | Flatlines
