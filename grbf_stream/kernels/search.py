"""Picking the nearest few of many, without branches."""

from grbf_stream.kernels.compiler import step
from grbf_stream.kernels.lanes import (
    LANES,
    Lanes,
    if_less,
    load,
    lowest,
    maximum,
    minimum,
    numbered,
    spread,
    tag,
    tag_of,
)
from grbf_stream.kernels.state import Floats, Ints

NEVER = 3e38
LAST_GROUP = 1 << 20


@step
def members(groups: Floats, i: int, count: int, first: int, last: int) -> Lanes:
    """For the sixteen items from i on: 1 where an item exists and its group is `first` to `last`, else 0."""
    inside = if_less(abs(load(groups, i) - 0.5 * (first + last)), 0.5 * (last - first + 1), 1.0, 0.0)
    return if_less(numbered(i), count, inside, 0.0)


@step
def nearest(distances: Floats, groups: Floats, count: int, first: int, last: int, out: Ints) -> int:
    """Fill `out` with the nearest of `count` items whose group is `first` to `last`; return how many it found.

    Each lane keeps its best three, so an item is missed only where four of the nearest share a lane.
    """
    best = second = third = spread(NEVER)
    for i in range(0, count, LANES):
        candidate = tag(minimum(load(distances, i), 1e38), numbered(i))
        candidate = if_less(0.0, members(groups, i, count, first, last), candidate, NEVER)
        best, candidate = minimum(best, candidate), maximum(best, candidate)
        second, candidate = minimum(second, candidate), maximum(second, candidate)
        third = minimum(third, candidate)
    for found in range(out.size):
        least = lowest(best)
        if least > 2e38:
            return found
        out[found] = tag_of(least)
        best, second, third = (
            if_less(least, best, best, second),
            if_less(least, best, second, third),
            if_less(least, best, third, NEVER),
        )
    return out.size
