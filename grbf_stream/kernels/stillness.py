"""Sensors that have stopped changing for much longer than they ever did."""

import math

import numpy as np

from grbf_stream.kernels.compiler import step
from grbf_stream.kernels.state import Doubles, Ints, State, axis, table


class Stillness(State):
    features: int = axis()
    stuck: int  # how many features are
    last: Doubles = table("features", dtype=np.float64)
    rest: Ints = table("features", dtype=np.int64)  # repeats of the last value
    longest: Ints = table("features", dtype=np.int64)
    repeats: Ints = table("features", dtype=np.int64)
    values: Ints = table("features", dtype=np.int64)
    limit: Ints = table("features", dtype=np.int64)  # the rest at which a feature is stuck; 0 for never
    is_stuck: Ints = table("features", dtype=np.int64)


@step
def learn(still: Stillness, row: Doubles) -> None:
    for j in range(still.features):
        if math.isfinite(row[j]):
            is_repeat = still.values[j] > 0 and row[j] == still.last[j]
            still.rest[j] = still.rest[j] + 1 if is_repeat else 0
            still.last[j], still.longest[j] = row[j], max(still.longest[j], still.rest[j])
            still.repeats[j] += is_repeat
            still.values[j] += 1


@step
def follow(still: Stillness, row: Doubles, out: Doubles) -> bool:
    """Copy `row` to `out` with stuck features missing. Returns whether any has stuck or come free."""
    has_changed = False
    for j in range(still.features):
        if math.isfinite(row[j]):
            still.rest[j] = still.rest[j] + 1 if row[j] == still.last[j] else 0
            still.last[j] = row[j]
            is_stuck = int(0 < still.limit[j] <= still.rest[j])
            if is_stuck != still.is_stuck[j]:
                still.stuck += is_stuck - still.is_stuck[j]
                still.is_stuck[j], has_changed = is_stuck, True
        out[j] = math.nan if still.is_stuck[j] else row[j]
    return has_changed
