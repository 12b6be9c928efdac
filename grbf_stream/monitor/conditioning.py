"""From a sensor's readings to the values that are watched: a counter by its rate, and each less its offset."""

import math

import numpy as np
from numpy.typing import NDArray

from grbf_stream._compiled.compiler import long_step, step
from grbf_stream._compiled.lanes import LANES, below, finite, first_lane, load, load_unpadded, select, store
from grbf_stream._compiled.state import State, axis, scratch, table
from grbf_stream.arrays import Doubles, Floats, Ints

RISES = 4  # with no fall but resets, after which a feature is a counter
RESET = 0.5  # a fall is a reset if it undoes this share of the climb since the last one, and if it follows RISES rises
GAUGE = -1.0  # in place of the count of rises, for a feature that has fallen


class Conditioning(State):
    features: int = axis()
    last: Doubles = table("features+", dtype=np.float64)
    since: Floats = table("features+")  # samples since the last value; 0 if there is none to count from
    rises: Floats = table("features+")
    climb: Doubles = table("features+", dtype=np.float64)  # since the last reset
    streak: Floats = table("features+")  # rises since the last reset
    is_ignored: Floats = table("features+")

    row: Doubles = table("features+", dtype=np.float64, scratch=True)
    unchecked: Doubles = table("features+", dtype=np.float64, scratch=True)  # `row`, with any values that are suspect
    flips: int = scratch()  # features that have just become counters, or ceased to be
    flipped: Ints = table("features", dtype=np.int64, scratch=True)

    def is_counter(self) -> NDArray[np.bool_]:
        return self.rises >= RISES

    def of(self, rows: Doubles) -> Doubles:
        """Consecutive `rows` of readings, with rates in place of counters. This changes nothing."""
        rows, counters = np.where(np.isfinite(rows), rows, np.nan), self.is_counter()[: self.features]
        with np.errstate(over="ignore"):
            rates = np.diff(rows[:, counters], axis=0, prepend=np.nan)
        rows[:, counters] = np.where(rates < 0, np.nan, rates)
        return rows


@step
def apply(state: Conditioning, readings: Doubles, offsets: Doubles, is_break: bool) -> None:
    """Set `row`. A counter that falls has wrapped or been reset, and has no rate for that sample."""
    for i in range(0, state.features, LANES):
        values = load_unpadded(readings, i)
        counters = below(RISES - 0.5, load(state.rises, i))
        if counters:
            rates = (values - load(state.last, i)) / load(state.since, i)
            values = select(counters, select(-1 if is_break else below(rates, 0.0), math.nan, rates), values)
        values -= load(offsets, i)
        values = select(finite(values) & ~below(0.0, load(state.is_ignored, i)), values, math.nan)
        store(values, state.row, i)
        store(values, state.unchecked, i)


@long_step
def _classify(state: Conditioning, j: int, change: float) -> None:
    was_counter = state.rises[j] >= RISES
    if change > 0.0:
        state.rises[j] += 1.0
        state.streak[j] += 1.0
        state.climb[j] += change
    elif state.streak[j] >= RISES and -change > RESET * state.climb[j]:
        state.streak[j] = state.climb[j] = 0.0
    else:
        state.rises[j] = GAUGE
    if was_counter != (state.rises[j] >= RISES):
        state.flipped[state.flips] = j
        state.flips += 1


@step
def remember(state: Conditioning, readings: Doubles, youth: Floats) -> None:
    """Move on by these readings. Only a feature whose `youth` is above 0 can still prove to be a counter."""
    state.flips = 0
    for i in range(0, state.features, LANES):
        values, since = load_unpadded(readings, i), load(state.since, i)
        change, known = values - load(state.last, i), below(0.0, since)
        undecided = known & finite(change) & below(0.0, abs(change)) & below(GAUGE, load(state.rises, i))
        undecided &= below(0.0, load(youth, i)) | below(RISES - 0.5, load(state.rises, i))
        while undecided:
            j = i + first_lane(undecided)
            undecided &= undecided - 1
            _classify(state, j, readings[j] - state.last[j])
        store(select(finite(values), values, load(state.last, i)), state.last, i)
        store(select(finite(values), 1.0, select(known, since + 1.0, 0.0)), state.since, i)
