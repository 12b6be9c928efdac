"""How surprising samples usually are. Surprise is −ln A(x), taken before x is learned."""

import math

from grbf_stream.kernels.compiler import step
from grbf_stream.kernels.lanes import LANES, if_less, load, numbered, spread, total
from grbf_stream.kernels.state import Floats, State, table

KEPT = 512
EDGE_SHARE = 0.1  # of samples lie beyond the edge
LEAST_SLOPE = 0.25
LASTING = 8192
REFIT = 32  # samples between fits


class Tail(State):
    """The median, the edge, and an exponential tail beyond the edge."""

    seen: int
    surprises: Floats = table(KEPT)
    middle: float
    edge: float
    ordinary: float  # the edge, or less: what the lower half implies, which a lasting fault does not move
    lasting_middle: float  # slow averages, so that a novelty means the same from one hour to the next
    lasting_edge: float
    slope: float  # the mean excess over the edge


@step
def _quantile(tail: Tail, share: float, low: float, high: float) -> float:
    count = min(tail.seen, KEPT)
    for _ in range(16):
        guess, below = 0.5 * (low + high), spread(0.0)
        for i in range(0, count, LANES):
            below += if_less(numbered(i), count, if_less(load(tail.surprises, i), guess, 1.0, 0.0), 0.0)
        low, high = (guess, high) if total(below) < share * count else (low, guess)
    return high


@step
def learn(tail: Tail, surprise: float) -> None:
    tail.surprises[tail.seen % KEPT] = surprise
    tail.seen += 1
    if tail.seen > REFIT and tail.seen % REFIT:
        return
    kept = tail.surprises[: min(tail.seen, KEPT)]
    low = high = 1.0 * kept[0]
    for value in kept:
        low, high = min(low, value), max(high, value)
    tail.middle = _quantile(tail, 0.5, low, high + 1e-3)
    tail.edge = _quantile(tail, 1.0 - EDGE_SHARE, low, high + 1e-3)
    lower_spread = tail.middle - _quantile(tail, EDGE_SHARE, low, high + 1e-3)
    tail.ordinary = min(tail.edge, tail.middle + 2.0 * lower_spread)
    gain = 1.0 if tail.seen <= REFIT else REFIT / min(tail.seen, LASTING)
    tail.lasting_middle += gain * (tail.middle - tail.lasting_middle)
    tail.lasting_edge += gain * (tail.edge - tail.lasting_edge)
    excess, most = 0.0, 8.0 * (tail.edge - tail.middle + LEAST_SLOPE)
    for value in kept:
        excess += min(max(value - tail.edge, 0.0), most)
    tail.slope = max(excess / (EDGE_SHARE * kept.size), LEAST_SLOPE)


@step
def beyond(edge: float, slope: float, share: float) -> float:
    """The surprise that only `share` of samples pass, where that is less than EDGE_SHARE."""
    return edge + slope * math.log(EDGE_SHARE / share)


@step
def novelty(surprise: float, middle: float, edge: float) -> float:
    """Map surprise into (0, 1): 0.1 at the median, 0.3 at the edge, and still rising however far out."""
    z = (surprise - middle) / (edge - middle + LEAST_SLOPE)
    z = 0.9 * z - 1.33
    return 0.5 + 0.5 * z / math.sqrt(1.0 + z * z)
