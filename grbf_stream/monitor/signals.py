"""What a monitor tells its owner. This, and the columns of `rows.batch`, is all that alerts are made from."""

from typing import Any, NamedTuple


class Deviation(NamedTuple):
    """A feature's part in an anomaly. `value`, `low` and `high` are in its own units."""

    feature: Any
    value: float
    low: float
    high: float
    is_average: bool = False  # no one sample is odd, so the numbers describe the moving average
    measure: str = "value"  # or "rate", a counter's rise in a sample; or "spread", a standard deviation
    size: float = 0.0  # in standard deviations of single samples, with its sign
    guilt: float = 0.0  # by which features are ranked; 0 for one that is only an alternative to a blamed one


class Recognition(NamedTuple):
    """The known fault that an anomaly shows."""

    label: Any
    confidence: float  # from 0.5 to 1
    teaching: int | None  # None for a class of the labelled samples


class Anomaly(NamedTuple):
    """The stream has become odd, or has been looked at again while it is."""

    deviations: list[Deviation]  # the most to blame first
    is_gradual: bool
    strength: float  # how many times the threshold
    recognition: Recognition | None
    nearest: Any  # the label of the nearest known state
    is_provisional: bool  # the warm-up has not ended
    is_worse: bool  # a feature has just been blamed, or has gone much further


class Recovery(NamedTuple):
    """The stream is no longer odd."""


class Standing(NamedTuple):
    """The features with standing changes differ. This comes before any `Recovery` that it causes."""

    features: list[Any]
    blamed: list[Any]  # those that alert now, whether or not they have one


class Checked(NamedTuple):
    """The features that fail one of the checks on single sensors differ."""

    kind: str  # "stuck", "missing" or "limit"
    raised: list[Deviation]  # each with its last reading; and for a limit, the range that is allowed
    standing: list[Deviation]


Signal = Anomaly | Recovery | Standing | Checked
