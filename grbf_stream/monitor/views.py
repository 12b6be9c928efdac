"""The ways of looking at a feature, and the control charts that are kept of each. A new chart is one row here."""

from typing import NamedTuple

import numpy as np

# The first three are less their own slow moving average, so that they follow seasons.
LEVEL = 0  # the value
RELATION = 1  # the value less what the other features imply, in standard deviations
HOUR = 2  # the value less what the time of day implies, in standard deviations
FOLLOWED = 3
VALUE = 3  # the value as it is
STEP = 4  # the value less what its past and the other features' steps imply
JITTER = 5  # √|what its own past leaves|, whose average measures the spread from sample to sample
SWING = 6  # √|LEVEL|, whose average measures the whole spread
VIEWS = 7
ROOT_TO_SPREAD = 1.48  # a normal variable's standard deviation, over the square of the mean of √|x|

FAST, SLOW, SLOWEST = 0.2, 0.03, 0.008


class Chart(NamedTuple):
    """An exponentially weighted moving average of one view. Those of one view come in order, fastest first."""

    view: int
    gain: float
    margin: float  # by which its limits are widened


CHARTS = (
    Chart(LEVEL, 1.0, 1.25),
    Chart(LEVEL, FAST, 1.2),
    Chart(LEVEL, SLOW, 1.2),
    Chart(RELATION, 1.0, 1.2),
    Chart(RELATION, FAST, 1.1),
    Chart(RELATION, SLOW, 1.0),
    Chart(HOUR, 1.0, 1.5),
    Chart(HOUR, FAST, 1.8),
    Chart(HOUR, SLOW, 1.1),
    Chart(STEP, 1.0, 0.98),
    Chart(JITTER, FAST, 1.6),
    Chart(JITTER, SLOW, 1.6),
    Chart(SWING, SLOWEST, 1.1),
    Chart(VALUE, 1.0, 1.0),
    Chart(VALUE, FAST, 0.85),
    Chart(VALUE, SLOW, 0.85),
    Chart(VALUE, SLOWEST, 1.0),
)
COUNT = len(CHARTS)
VIEW_OF = np.array([chart.view for chart in CHARTS])
GAINS = np.array([chart.gain for chart in CHARTS], np.float32)
MARGINS = np.array([chart.margin for chart in CHARTS], np.float32)
IS_CONDITIONAL = np.isin(VIEW_OF, (RELATION, STEP))  # on the other features
FIRST = np.array([VIEW_OF.tolist().index(view) for view in range(VIEWS)])  # each view's fastest chart


def _place(view: int, gain: float) -> int:
    return [chart[:2] for chart in CHARTS].index((view, gain))


LEVEL_NOW, LEVEL_FAST, LEVEL_SLOW = (_place(LEVEL, gain) for gain in (1.0, FAST, SLOW))
VALUE_NOW = _place(VALUE, 1.0)
JITTER_SLOW = _place(JITTER, SLOW)
SWING_SLOWEST = _place(SWING, SLOWEST)
DRIFT = _place(VALUE, SLOWEST)  # its middle stays as the warm-up left it
