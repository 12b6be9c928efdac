"""A stream's clock, and the annealing schedule that runs on it."""

import math

from grbf_stream.kernels.compiler import step
from grbf_stream.kernels.state import State

COLDEST = 1e-3  # Univar ends where the added width has cooled to this share of a feature's variance
COUPLING_FALL = 25.0  # Multivar lowers μ by this factor
PATIENCE = 1000  # samples without a step in time, after which the stamps count as stuck


class Clock(State):
    """Counts samples, and event time as far as it can be believed."""

    samples: int
    seconds: float
    latest: float
    longest_gap: float
    pace: float  # the mean seconds a sample, when time last moved
    stalled: int
    oddities: int


class Span(State):
    """A length on a clock: samples, or seconds of event time."""

    length: float
    is_timed: int


@step
def tick(clock: Clock, time: float) -> None:
    """Count a sample. With no time (NaN) it counts as one second.

    A gap counts for at most twice the longest one before it, so that a wrong date or a long pause ends no
    stage early. Stamps that stay stuck count at the stream's mean rate, so that no stage stalls.
    """
    clock.samples += 1
    if not math.isfinite(time):
        clock.seconds += 1.0
        return
    if clock.longest_gap == 0.0:
        clock.latest, clock.longest_gap = time, 1.0
        return
    gap, believable = time - clock.latest, 2.0 * clock.longest_gap
    if gap < 0.0 or (gap > believable and clock.samples > 8) or clock.stalled == PATIENCE:
        clock.oddities += 1
    if gap > 0.0:
        clock.seconds += min(gap, believable)
        clock.longest_gap = max(clock.longest_gap, min(gap, 64.0 * clock.longest_gap))
        clock.latest, clock.stalled, clock.pace = time, 0, clock.seconds / clock.samples
        return
    clock.stalled += 1
    if -gap > believable:
        clock.latest = time
    if clock.stalled > PATIENCE:
        clock.seconds += clock.pace if clock.pace else 1.0


@step
def progress(clock: Clock, span: Span) -> float:
    """The share of `span` that has passed, from 0 to 1."""
    passed = clock.seconds if span.is_timed else clock.samples
    return 1.0 if passed >= span.length else passed / span.length


@step
def heat(annealed: float) -> float:
    """Univar, the first half: the variance added to Σ_f, as a share of each feature's own."""
    return COLDEST ** (2.0 * annealed) if annealed < 0.5 else 0.0


@step
def coupling(annealed: float, final: float) -> float:
    """Multivar, the second half: μ, the number of samples that tie a neuron's shape to Σ_f."""
    return final * COUPLING_FALL ** min(1.0, 2.0 * (1.0 - annealed))
