"""From named features to numbered columns."""

import functools
import math
import operator
import struct
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from grbf_stream.arrays import Doubles
from grbf_stream.errors import InputError, LimitError

MOST_FEATURES = 1024


@functools.lru_cache(256, typed=True)
def _lookups(*names: Any) -> tuple[Mapping[Any, int], Any, Any]:
    """The keys of a fleet share these, which keeps them in the processor's cache."""
    values = operator.itemgetter(*names) if len(names) > 1 else None
    return {name: j for j, name in enumerate(names)}, struct.Struct(f"{len(names)}d").pack, values


def without_nones(x: Mapping[Any, float | None]) -> dict[Any, float]:
    """The sample `x`, with NaN for each None."""
    return {name: math.nan if value is None else value for name, value in x.items()}


class Columns:
    """A feature gets its column with its first finite value, so that batching changes nothing.

    Features that arrive together are sorted by name, so that their order changes nothing either.
    """

    def __init__(self, names: Sequence[Hashable] = ()) -> None:
        self.names: list[Any] = []
        self.add(names)

    def __len__(self) -> int:
        return len(self.names)

    def __reduce__(self) -> tuple[Any, ...]:
        return Columns, (self.names,)

    def add(self, names: Sequence[Hashable]) -> None:
        """Give the features with these `names` the next columns."""
        self.check_room(len(names))
        self.names += names
        self.index, self._pack, self._values = _lookups(*self.names)

    def check_room(self, more: int) -> None:
        """Raise `LimitError` if there is no room for this many `more` features."""
        if len(self) + more > MOST_FEATURES:
            raise LimitError(f"{len(self) + more} features are more than the limit of {MOST_FEATURES}")

    def pack_exact(self, x: Mapping[Any, Any]) -> bytes | None:
        """The row as packed doubles, if `x` holds just the known features, all as numbers. This is the fast path."""
        if self._values and len(x) == len(self.names):
            try:
                return self._pack(*self._values(x))
            except LookupError, TypeError, struct.error, OverflowError:
                pass
        return None

    def pack(self, x: Mapping[Any, float]) -> bytes:
        """The sample `x` as packed doubles, with NaN for absent features and without unknown ones."""
        return self._pack(*[x.get(name, math.nan) for name in self.names])

    def unknown(self, x: Mapping[Any, float]) -> list[Any]:
        """The features of `x` that are due a column, in the order that they get one."""
        return sorted((name for name in x if name not in self.index and math.isfinite(x[name])), key=repr)

    def arrange(self, names: Sequence[Hashable], values: Doubles) -> Doubles:
        """The rows of `values`, whose columns are `names`, in this order and without unknown features."""
        if names == self.names:
            return np.require(values, np.float64, ("C", "A", "W"))
        rows = np.full((len(values), len(self)), np.nan)
        known = [j for j, name in enumerate(names) if name in self.index]
        rows[:, [self.index[names[j]] for j in known]] = values[:, known]
        return rows

    def stretches(self, names: Sequence[Hashable], values: Doubles) -> Iterator[tuple[slice, list[Any]]]:
        """Cut `values`, whose columns are `names`, where features first appear.

        Yields each stretch of rows, and the names to add before it.
        """
        if len(set(names)) < len(names):
            raise InputError(f"the feature {next(n for n in names if names.count(n) > 1)!r} is named twice")
        arrivals: dict[int, list[Any]] = {0: []}
        for j, name in enumerate(names):
            if name not in self.index and (present := np.isfinite(values[:, j])).any():
                arrivals.setdefault(int(present.argmax()), []).append(name)
        self.check_room(sum(map(len, arrivals.values())))
        starts = sorted(arrivals)
        for start, stop in zip(starts, [*starts[1:], len(values)], strict=True):
            yield slice(start, stop), sorted(arrivals[start], key=repr)
