"""Picking the nearest few of many, without branches.

A distance is *tagged* with its item's number, in its last 12 bits, so that the number travels through a sort.
Positive floats order as their bits do, and are compared as integers, which is quicker.
"""

from typing import Any

from llvmlite import ir

from grbf_stream._compiled.compiler import step
from grbf_stream._compiled.lane_type import INT, constant, define, folded, llvm, repeated, swapped
from grbf_stream._compiled.lanes import (
    LANES,
    Lanes,
    below,
    first_lane,
    if_less,
    lane,
    leading,
    load,
    minimum,
    spread,
    store,
)
from grbf_stream.arrays import Floats, Places

NEVER = 3e38
LAST_GROUP = 1 << 20
FEW = 3  # so many are picked one by one, and more by a sort

_TAG = 0xFFF
_INTS = ir.VectorType(INT, LANES)

Leaders = tuple[Lanes, Lanes, Lanes]  # each lane's best three
Span = tuple[int, int]  # the first group and the last


def _on_bits(builder: Any, name: str, a: Any, b: Any) -> Any:
    return builder.bitcast(llvm(builder, name, _INTS, builder.bitcast(a, _INTS), builder.bitcast(b, _INTS)), a.type)


def _smaller(builder: Any, a: Any, b: Any) -> Any:
    return _on_bits(builder, "smin", a, b)


def _tag(builder: Any, start: Any, a: Any) -> Any:
    numbers = builder.or_(repeated(builder, start), constant(INT, range(LANES)))
    return builder.bitcast(builder.or_(builder.and_(builder.bitcast(a, _INTS), constant(INT, ~_TAG)), numbers), a.type)


def _tags(builder: Any, a: Any) -> Any:
    return builder.sitofp(builder.and_(builder.bitcast(a, _INTS), constant(INT, _TAG)), a.type)


def _network(builder: Any, a: Any, patterns: tuple[int, ...]) -> Any:
    """For each pattern, lane k meets lane k XOR pattern, and the lower lane takes the lower value."""
    for pattern in patterns:
        low, high = (_on_bits(builder, name, a, swapped(builder, a, pattern)) for name in ("smin", "smax"))
        a = builder.shuffle_vector(low, high, constant(INT, (k + LANES * (k > k ^ pattern) for k in range(LANES))))
    return a


def _merge(builder: Any, a: Any, b: Any) -> Any:
    return _network(builder, _smaller(builder, a, swapped(builder, b, LANES - 1)), (8, 4, 2, 1))


_least = define("_least", lambda builder, a: folded(builder, a, _smaller))  # in every lane
_lower = define("_lower", _smaller)
_higher = define("_higher", lambda builder, a, b: _on_bits(builder, "smax", a, b))
_tagged = define("_tagged", _tag, whole=1)
_tags_of = define("_tags_of", _tags)
_sorted = define("_sorted", lambda builder, a: _network(builder, a, (1, 3, 1, 7, 2, 1, 15, 4, 2, 1)))  # bitonic
_merged = define("_merged", _merge)  # the lowest sixteen of two sorted vectors, sorted


@step
def _offer(leaders: Leaders, candidates: Lanes) -> Leaders:
    best, second, third = leaders
    loser = _higher(best, candidates)
    return _lower(best, candidates), _lower(second, loser), _lower(third, _higher(second, loser))


@step
def _list(leaders: Leaders, length: int, out: Places) -> int:
    best, second, third = leaders
    if length > FEW:
        ranked = _merged(_merged(_sorted(best), _sorted(second)), _sorted(third))
        store(_tags_of(ranked), out, 0)
        return min(length, first_lane(~below(ranked, 2e38)))
    for place in range(length):
        least = _least(best)
        if lane(0, least) > 2e38:
            return place
        out[place] = lane(0, _tags_of(least))
        best, second = if_less(least, best, best, second), if_less(least, best, second, third)
    return length


@step
def if_member(groups: Floats, i: int, count: int, span: Span, then: Lanes, otherwise: Lanes) -> Lanes:
    """`then` for those of the sixteen items from i on that exist, and whose group lies in `span`."""
    first, last = span
    inside = if_less(abs(load(groups, i) - 0.5 * (first + last)), 0.5 * (last - first + 1), then, otherwise)
    return leading(count - i, inside, otherwise)


@step
def nearest(distances: Floats, count: int, out: Places) -> int:
    """List in `out` the sixteen nearest of `count` items, in order; return how many there are.

    Each lane keeps its best three, so an item is missed only where four of the nearest share a lane.
    """
    leaders, whole = (spread(NEVER), spread(NEVER), spread(NEVER)), count & -LANES
    for i in range(0, whole, LANES):
        leaders = _offer(leaders, _tagged(i, load(distances, i)))
    if whole < count:
        leaders = _offer(leaders, leading(count - whole, _tagged(whole, load(distances, whole)), NEVER))
    return _list(leaders, LANES, out)


@step
def nearest_among(distances: Floats, groups: Floats, count: int, span: Span, length: int, out: Places) -> int:
    """The `length` nearest of the items whose group lies in `span`. Distances may be infinite or NaN."""
    leaders = spread(NEVER), spread(NEVER), spread(NEVER)
    for i in range(0, count, LANES):
        candidates = _tagged(i, minimum(load(distances, i), 1e38))
        leaders = _offer(leaders, if_member(groups, i, count, span, candidates, NEVER))
    return _list(leaders, length, out)
