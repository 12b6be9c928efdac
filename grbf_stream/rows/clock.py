"""A stream's clock: from the stamps that a sensor gives, which may be wrong, to time that can be believed."""

import numpy as np

from grbf_stream._compiled.compiler import kernel, step
from grbf_stream._compiled.state import State
from grbf_stream.arrays import Doubles

LONGEST_PAUSE = 366 * 86400.0  # seconds; a stamp that jumps further comes from a wrong clock
PATIENCE = 1000  # samples without a step in time, after which the stamps count as stuck
PROBATION = 64  # samples before stamps of another year are trusted as dates

STEP, NOW, IS_TRUSTED = range(3)


class Clock(State):
    """Keeps two totals. Neither runs backwards, and neither is moved by stray stamps.

    `observed` is the time for which the stream was seen, and is what a warm-up counts: a gap adds at most twice
    the longest one before it. `now` starts at the first stamp, and is what ends a mute: it also counts the rest
    of a pause, once a second stamp has confirmed it.
    """

    samples: int
    observed: float
    now: float
    latest: float  # the stamp that the next is compared with
    longest_gap: float
    pace: float  # the mean seconds a sample, when time last moved
    stalled: int  # samples since then
    oddities: int  # stamps that ran backwards, jumped or stuck
    pause: float  # seconds that `now` gains if the next stamp follows the last
    probation: int  # samples still to pass before stamps are trusted again
    has_jumped: int  # the latest stamp was a jump
    # As things stood before the last jump, in case the stamps come back. The gap is 0 if there was none.
    former_latest: float
    former_gap: float
    former_observed: float

    def advance(self, stamps: Doubles) -> Doubles:
        """Move on by these samples.

        Parameters
        ----------
        stamps
            Shape (n,), in seconds since 1970.

        Returns
        -------
        Shape (3, n). Row `STEP` has the seconds that each sample adds to `observed`, and row `NOW` has `now` after
        it. Row `IS_TRUSTED` is 0 for a stamp that may be from a wrong year, and otherwise 1.
        """
        out = np.empty((3, len(stamps)))
        run(self, stamps, out)
        return out


@step
def _jump(clock: Clock, stamp: float) -> float:
    gap, believable = stamp - clock.latest, 2.0 * clock.longest_gap
    clock.oddities += gap < 0.0 or clock.samples > 8
    # How far the stamp lies from where the stamps before the last jump would have got to.
    astray = stamp - clock.former_latest - (clock.observed - clock.former_observed)
    if clock.former_gap and stamp >= clock.former_latest and abs(astray) < 0.5 * abs(gap):
        clock.latest, clock.longest_gap = stamp, clock.former_gap
        clock.former_gap = clock.pause = 0.0
        clock.probation = clock.has_jumped = 0
        return min(max(astray, 0.0), 2.0 * clock.longest_gap)
    if not clock.has_jumped:
        clock.former_latest = clock.latest
        clock.former_gap = clock.longest_gap
        clock.former_observed = clock.observed
    clock.latest = stamp
    clock.has_jumped = 1
    if abs(gap) > LONGEST_PAUSE:
        clock.probation = PROBATION
    if not 0.0 < gap <= LONGEST_PAUSE:
        clock.pause = 0.0
        return 0.0
    clock.now += clock.pause
    clock.pause = gap - believable
    clock.longest_gap = min(gap, 64.0 * clock.longest_gap)
    return believable


@step
def _seconds(clock: Clock, stamp: float) -> float:
    if clock.longest_gap == 0.0:
        clock.now = clock.latest = stamp
        clock.longest_gap = 1.0
        return 0.0
    gap = stamp - clock.latest
    if abs(gap) > 2.0 * clock.longest_gap:
        seconds = _jump(clock, stamp)
    elif gap > 0.0:
        seconds = gap
        clock.latest, clock.longest_gap = stamp, max(clock.longest_gap, gap)
        clock.now += clock.pause
        clock.pause = 0.0
        clock.has_jumped = 0
    else:
        seconds = 0.0
        clock.oddities += gap < 0.0 or clock.stalled == PATIENCE
    if seconds:
        clock.stalled = 0
        clock.pace = (clock.observed + seconds) / clock.samples
        return seconds
    clock.stalled += 1
    if clock.stalled <= PATIENCE:
        return 0.0
    return clock.pace if clock.pace else 1.0  # so that no stage stalls


@kernel
def run(clock: Clock, stamps: Doubles, out: Doubles) -> None:
    for i in range(stamps.size):
        clock.samples += 1
        clock.probation = max(clock.probation - 1, 0)
        seconds = _seconds(clock, stamps[i])
        clock.observed += seconds
        clock.now += seconds
        out[STEP, i] = seconds
        out[NOW, i] = clock.now
        out[IS_TRUSTED, i] = clock.probation == 0
