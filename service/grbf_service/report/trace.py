"""A key's history at the resolution of a chart, in bounded memory."""

import numpy as np

from grbf_service.engine import scored
from grbf_service.engine.scored import Table

POINTS = 800  # a trace has between this many and twice as many, once it is long enough
MOST_FEATURES = 128


class Trace:
    """The least and the greatest value in each run of `stride` samples, so that no spike is lost."""

    def __init__(self, is_timed: bool) -> None:
        self.is_timed = is_timed
        self.stride = 1
        self.low = self.high = scored.joined([])
        self._runs = np.zeros(0, np.int64)
        self._count = 0

    def add(self, table: Table) -> None:
        table = Table(table.features[:MOST_FEATURES], table.rows[:, : scored.FEATURES + MOST_FEATURES])
        starts = np.append(self._runs, self._count + np.arange(len(table.rows)))
        self._count += len(table.rows)
        while self._count > 2 * POINTS * self.stride:
            self.stride *= 2
        firsts = np.flatnonzero(np.diff(starts // self.stride, prepend=-1))
        low, high = scored.joined([self.low, table]), scored.joined([self.high, table])
        self.low = Table(low.features, np.fmin.reduceat(low.rows, firsts))
        self.high = Table(high.features, np.fmax.reduceat(high.rows, firsts))
        self._runs = starts[firsts]
