"""Sensors that have stopped changing for much longer than they ever did."""

import math

import numpy as np

from grbf_stream._compiled.compiler import step
from grbf_stream._compiled.lanes import LANES, Lanes, below, finite, load, load_unpadded, maximum, select, store, total
from grbf_stream._compiled.state import State, axis, table
from grbf_stream.arrays import Doubles, Floats


class Flatline(State):
    features: int = axis()
    stuck: int  # how many features are
    last: Doubles = table("features+", dtype=np.float64)
    rest: Doubles = table("features+", dtype=np.float64)  # repeats of the last value
    longest: Doubles = table("features+", dtype=np.float64)
    repeats: Doubles = table("features+", dtype=np.float64)
    values: Doubles = table("features+", dtype=np.float64)
    limit: Doubles = table("features+", dtype=np.float64)  # the rest at which a feature is stuck; 0 for never
    is_stuck: Floats = table("features+")


@step
def _rest(flatline: Flatline, i: int, values: Lanes, comparable: int) -> int:
    """Count the rests on by `values`, and return the mask of those that repeat."""
    last = load(flatline.last, i)
    rest = load(flatline.rest, i)
    present = finite(values)
    repeated = comparable & present & ~below(0.0, abs(values - last))
    store(select(repeated, rest + 1.0, select(present, 0.0, rest)), flatline.rest, i)
    store(select(present, values, last), flatline.last, i)
    return repeated


@step
def learn(flatline: Flatline, row: Doubles) -> None:
    for i in range(0, flatline.features, LANES):
        values = load_unpadded(row, i)
        repeated = _rest(flatline, i, values, below(0.0, load(flatline.values, i)))
        store(maximum(load(flatline.longest, i), load(flatline.rest, i)), flatline.longest, i)
        store(load(flatline.repeats, i) + select(repeated, 1.0, 0.0), flatline.repeats, i)
        store(load(flatline.values, i) + select(finite(values), 1.0, 0.0), flatline.values, i)


@step
def follow(flatline: Flatline, row: Doubles, out: Doubles) -> bool:
    """Copy `row` to the padded `out`, with stuck features missing. Returns whether any has stuck or come free."""
    has_changed = False
    for i in range(0, flatline.features, LANES):
        values = load_unpadded(row, i)
        limit = load(flatline.limit, i)
        before = load(flatline.is_stuck, i)
        _rest(flatline, i, values, -1)
        stuck = below(0.0, limit) & ~below(load(flatline.rest, i), limit)
        now = select(finite(values), select(stuck, 1.0, 0.0), before)
        if below(0.0, abs(now - before)):
            flatline.stuck += int(total(now - before))
            store(now, flatline.is_stuck, i)
            has_changed = True
        store(select(below(0.0, now), math.nan, values), out, i)
    return has_changed
