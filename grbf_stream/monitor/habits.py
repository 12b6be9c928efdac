"""Which excursions, once they have ended by themselves, widen a feature's limits.

A brief one is the tail of what is normal. Those that keep coming, and take up much of the time, are a regime that
the warm-up missed. Any other was a fault, and leaves no trace.
"""

import math

import numpy as np

from grbf_stream._compiled.compiler import step
from grbf_stream._compiled.state import State, axis, table
from grbf_stream.arrays import Doubles, Floats
from grbf_stream.monitor import charts
from grbf_stream.monitor.baseline import Baseline

BRIEF = 11.0  # samples past its limits,
WILD = 9.0  # none of which reached this level
HABIT = 0.83  # earlier excursions that make a habit, for a restless feature
STEADY_HABIT = 6.0  # and for a steady one,
BURDEN = 0.01  # if they took this share of the time
OVERHEAD = 9.0  # samples that each counts for, beside its length
MEMORY = 5.0  # warm-ups, over which they fade
SET_ASIDE = 0.11  # of the warm-up so far, the longest excursion that it leaves out
MOST_SET_ASIDE = 4.0  # long ones, or one short one; after that they are taken for normal
SHORT = 20.0  # samples


class Habits(State):
    features: int = axis()
    count: Floats = table("features+")  # of excursions, fading
    burden: Floats = table("features+")  # their share of the time
    counted_at: Doubles = table("features+", dtype=np.float64)  # in learned samples
    set_aside: float  # excursions that the warm-up has left out


@step
def is_normal(habits: Habits, normal: Baseline, j: int, length: float, peak: float) -> bool:
    """Count an excursion that has ended, and say whether to learn from it."""
    memory = MEMORY * max(normal.horizon, 1)
    fade = math.exp(-abs(normal.learned - habits.counted_at[j]) / memory)
    is_often = fade * habits.count[j] >= (STEADY_HABIT if charts.is_steady(normal.charts, j) else HABIT)
    habits.count[j] = fade * habits.count[j] + 1.0
    habits.burden[j] = fade * habits.burden[j] + (length + OVERHEAD) / memory
    habits.counted_at[j] = normal.learned
    return (length <= BRIEF and peak < WILD) or (is_often and habits.burden[j] > BURDEN)


@step
def is_set_aside(habits: Habits, normal: Baseline, j: int, length: float) -> bool:
    """A warm-up learns all that it sees, but for the first few short excursions of steady features."""
    is_short = length <= max(SET_ASIDE * normal.learned, SHORT)
    return is_short and habits.set_aside < MOST_SET_ASIDE and charts.is_steady(normal.charts, j)


@step
def count_set_aside(habits: Habits, length: float) -> None:
    habits.set_aside += 1.0 if length > SHORT else MOST_SET_ASIDE
