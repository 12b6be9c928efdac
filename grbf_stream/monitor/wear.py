"""Each feature's whole life since its warm-up, as means of blocks of samples that grow with their age.

Level L keeps four or five blocks of 2^L samples, so the memory grows with the logarithm of the life.
"""

import numpy as np

from grbf_stream._compiled.compiler import long_step, step
from grbf_stream._compiled.lanes import LANES, below, finite, load, select, store
from grbf_stream._compiled.state import State, axis, table
from grbf_stream.arrays import Doubles, Floats
from grbf_stream.monitor.baseline import Baseline

KEPT = 6  # blocks at which a level passes its oldest two on to the next, as one. Block number i lies at i mod KEPT


class Wear(State):
    features: int = axis()
    levels: int = axis()
    seen: int  # samples
    sums: Floats = table("levels", KEPT, "features+")  # scaled as the baseline's values are
    counts: Floats = table("levels", KEPT, "features+")
    times: Doubles = table("levels", KEPT, dtype=np.float64)  # mean running seconds

    def make_room(self) -> None:
        self.resize(levels=self.levels + 4)

    def blocks(self) -> tuple[Doubles, Doubles, Doubles]:
        """Blocks that cover the life once, oldest first: their times (B,), and their sums and counts (B, D)."""
        levels, places = list[int](), list[int]()
        level, left = 0, self.seen
        while left:
            taken = left if left < KEPT else KEPT - 2 + left % 2
            levels += [level] * taken
            places += [(left - 1 - back) % KEPT for back in range(taken)]
            level, left = level + 1, (left - taken) // 2
        chosen = np.array(levels[::-1], int), np.array(places[::-1], int)
        sums, counts = (each[chosen][:, : self.features].astype(float) for each in (self.sums, self.counts))
        return self.times[chosen], sums, counts


@step
def needs_room(wear: Wear) -> bool:
    return (wear.seen + 1) >> wear.levels > 0


@long_step
def take(wear: Wear, first: Baseline, offsets: Doubles, seconds: float) -> None:
    """Take the sample that the `first` baseline has just judged, with its `offsets` put back."""
    number, place = wear.seen, wear.seen % KEPT
    wear.seen += 1
    wear.times[0, place] = seconds
    for i in range(0, wear.features, LANES):
        values = load(first.z, i) + load(offsets, i) * load(first.scaler.per_unit, i)
        counts = finite(values) & below(abs(values), 1e30) & ~below(0.0, load(first.youth, i))
        store(select(counts, values, 0.0), wear.sums, 0, place, i)
        store(select(counts, 1.0, 0.0), wear.counts, 0, place, i)
    level = 0
    while number & 1 and number >= KEPT - 1:
        oldest = number - (KEPT - 1)
        number = oldest >> 1
        older, newer, merged = oldest % KEPT, (oldest + 1) % KEPT, number % KEPT
        wear.times[level + 1, merged] = 0.5 * (wear.times[level, older] + wear.times[level, newer])
        for i in range(0, wear.features, LANES):
            store(load(wear.sums, level, older, i) + load(wear.sums, level, newer, i), wear.sums, level + 1, merged, i)
            count = load(wear.counts, level, older, i) + load(wear.counts, level, newer, i)
            store(count, wear.counts, level + 1, merged, i)
        level += 1


@step
def forget(wear: Wear, j: int) -> None:
    for level in range(wear.levels):
        for place in range(KEPT):
            wear.sums[level, place, j] = wear.counts[level, place, j] = 0.0
