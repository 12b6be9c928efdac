"""Sensors that have stopped changing for much longer than they ever did."""

import math

import numpy as np

from grbf_stream.kernels.arrays import Doubles, Floats
from grbf_stream.kernels.compiler import step
from grbf_stream.kernels.lanes import LANES, Lanes, below, finite, load, load_unpadded, maximum, select, store, total
from grbf_stream.kernels.state import State, axis, table


class Stillness(State):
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
def _rest(still: Stillness, i: int, values: Lanes, comparable: int) -> int:
    """Count the rests on by `values`, and return the mask of those that repeat."""
    last, rest, present = load(still.last, i), load(still.rest, i), finite(values)
    repeated = comparable & present & ~below(0.0, abs(values - last))
    store(select(repeated, rest + 1.0, select(present, 0.0, rest)), still.rest, i)
    store(select(present, values, last), still.last, i)
    return repeated


@step
def learn(still: Stillness, row: Doubles) -> None:
    for i in range(0, still.features, LANES):
        values = load_unpadded(row, i)
        repeated = _rest(still, i, values, below(0.0, load(still.values, i)))
        store(maximum(load(still.longest, i), load(still.rest, i)), still.longest, i)
        store(load(still.repeats, i) + select(repeated, 1.0, 0.0), still.repeats, i)
        store(load(still.values, i) + select(finite(values), 1.0, 0.0), still.values, i)


@step
def follow(still: Stillness, row: Doubles, out: Doubles) -> bool:
    """Copy `row` to the padded `out`, with stuck features missing. Returns whether any has stuck or come free."""
    has_changed = False
    for i in range(0, still.features, LANES):
        values, limit, before = load_unpadded(row, i), load(still.limit, i), load(still.is_stuck, i)
        _rest(still, i, values, -1)
        stuck = below(0.0, limit) & ~below(load(still.rest, i), limit)
        now = select(finite(values), select(stuck, 1.0, 0.0), before)
        if below(0.0, abs(now - before)):
            still.stuck += int(total(now - before))
            store(now, still.is_stuck, i)
            has_changed = True
        store(select(below(0.0, now), math.nan, values), out, i)
    return has_changed
