"""The usual spread of the negative log-likelihood (NLL), which is −ln A(x), taken before x is learned."""

import math

from grbf_stream._compiled.compiler import step
from grbf_stream._compiled.lanes import (
    LANES,
    Lanes,
    below,
    clip,
    highest,
    if_less,
    lane,
    leading,
    load,
    lowest,
    maximum,
    minimum,
    numbered,
    select,
    spread,
    total,
)
from grbf_stream._compiled.state import State, table
from grbf_stream.arrays import Floats

KEPT = 512
EDGE_SHARE = 0.1  # of samples lie beyond the edge
LEAST_SLOPE = 0.25
LASTING = 8192
REFIT = 32  # samples between fits


class Tail(State):
    """The median, the edge, and an exponential tail beyond the edge."""

    seen: int
    nlls: Floats = table(KEPT)
    middle: float
    edge: float
    ordinary: float  # the edge, or less: what the lower half implies, which a lasting fault does not move
    lasting_middle: float  # slow averages, so that a novelty means the same from one hour to the next
    lasting_edge: float
    slope: float  # the mean excess over the edge


@step
def _kept(tail: Tail, i: int, filler: float) -> Lanes:
    return leading(min(tail.seen, KEPT) - i, load(tail.nlls, i), filler)


@step
def _quantiles(tail: Tail) -> tuple[float, float, float]:
    """The two edges and the median, by three bisections in the first three lanes."""
    count = min(tail.seen, KEPT)
    low = spread(math.inf)
    high = spread(-math.inf)
    for i in range(0, count, LANES):
        low, high = minimum(low, _kept(tail, i, math.inf)), maximum(high, _kept(tail, i, -math.inf))
    low, high = spread(lowest(low)), spread(highest(high) + 1e-3)
    wanted = count * (EDGE_SHARE + (0.5 - EDGE_SHARE) * numbered(0))
    for _ in range(16):
        guess = 0.5 * (low + high)
        first = spread(0.0)
        second = spread(0.0)
        third = spread(0.0)
        for i in range(0, count, LANES):
            values = _kept(tail, i, math.inf)
            first += if_less(values, lane(0, guess), 1.0, 0.0)
            second += if_less(values, lane(1, guess), 1.0, 0.0)
            third += if_less(values, lane(2, guess), 1.0, 0.0)
        short = below(select(1, total(first), select(2, total(second), total(third))), wanted)
        low, high = select(short, guess, low), select(short, high, guess)
    return lane(0, high), lane(1, high), lane(2, high)


@step
def learn(tail: Tail, nll: float) -> None:
    tail.nlls[tail.seen % KEPT] = nll
    tail.seen += 1
    if tail.seen > REFIT and tail.seen % REFIT:
        return
    lower_edge, tail.middle, tail.edge = _quantiles(tail)
    tail.ordinary = min(tail.edge, tail.middle + 2.0 * (tail.middle - lower_edge))
    gain = 1.0 if tail.seen <= REFIT else REFIT / min(tail.seen, LASTING)
    tail.lasting_middle += gain * (tail.middle - tail.lasting_middle)
    tail.lasting_edge += gain * (tail.edge - tail.lasting_edge)
    count = min(tail.seen, KEPT)
    excess = spread(0.0)
    most = 8.0 * (tail.edge - tail.middle + LEAST_SLOPE)
    for i in range(0, count, LANES):
        excess += clip(_kept(tail, i, -math.inf) - tail.edge, 0.0, most)
    tail.slope = max(total(excess) / (EDGE_SHARE * count), LEAST_SLOPE)


@step
def beyond(edge: float, slope: float, share: float) -> float:
    """The NLL that only `share` of samples pass, where that is less than EDGE_SHARE."""
    return edge + slope * math.log(EDGE_SHARE / share)


@step
def novelty(nll: float, middle: float, edge: float) -> float:
    """Map an NLL into (0, 1): 0.1 at the median, 0.3 at the edge, and still rising however far out."""
    z = (nll - middle) / (edge - middle + LEAST_SLOPE)
    z = 0.9 * z - 1.33
    return 0.5 + 0.5 * z / math.sqrt(1.0 + z * z)
