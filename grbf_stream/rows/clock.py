"""A stream's clock: from the stamps that a sensor gives, which may be wrong, to time that can be believed."""

import numpy as np

from grbf_stream._compiled.compiler import kernel, step
from grbf_stream._compiled.state import State
from grbf_stream.arrays import Doubles

PROBATION = 9  # stamps in a row that must follow a jump before it is believed
USUAL = 16.0  # times the mean gap, past which a gap is a jump
LONGEST_PAUSE = 366 * 86400.0  # seconds; a stamp that jumps further comes from a wrong clock
PATIENCE = 1000  # samples without a step in time, after which the stamps count as stuck

STEP, NOW, IS_TRUSTED = range(3)


class Jump(State):
    """Stamps that have left the clock's, and what they will add to it if they go on."""

    stamps: int  # 0 if there are none
    is_pause: int  # they went ahead by less than LONGEST_PAUSE
    latest: float
    longest_gap: float
    observed: float
    passed: float


class Clock(State):
    """Keeps two totals. Neither runs backwards, and a jump moves neither until PROBATION stamps have followed it.

    `observed` is the time for which the stream was seen, and is what a warm-up counts: a gap adds at most twice
    the longest one before it. `now` starts at the first stamp, counts pauses in full, and is what ends a mute.
    """

    samples: int
    observed: float
    now: float
    latest: float  # the last stamp that was believed
    longest_gap: float
    pace: float  # the mean seconds a sample, when time last moved
    stalled: int  # samples since then
    doubted: int  # stamps since the last that was believed
    oddities: int  # stamps that ran backwards, jumped or stuck
    jump: Jump
    # Since the stamps last stepped back for good: how far they are behind where they were. Regaining that is no pause.
    setback: float

    def advance(self, stamps: Doubles) -> Doubles:
        """Move on by these samples.

        Parameters
        ----------
        stamps
            Shape (n,), in seconds since 1970.

        Returns
        -------
        Shape (3, n). Row `STEP` has the seconds that each sample adds to `observed`, and row `NOW` has `now` after
        it. Row `IS_TRUSTED` is 0 for a stamp of a jump that is not believed yet, and otherwise 1.
        """
        out = np.empty((3, len(stamps)))
        run(self, stamps, out)
        return out

    def forget_pause(self) -> None:
        """Keep any pause up to the latest stamp out of `now`, even if it is believed later."""
        self.jump.passed = 0.0


@step
def _follow(jump: Jump, stamp: float, gap: float) -> None:
    jump.stamps += 1
    jump.latest = stamp
    jump.passed += gap
    jump.observed += min(gap, 2.0 * jump.longest_gap)
    jump.longest_gap = max(jump.longest_gap, min(gap, 64.0 * jump.longest_gap))


@step
def _begin_jump(clock: Clock, stamp: float) -> None:
    jump, gap = clock.jump, stamp - clock.latest
    clock.oddities += gap < 0.0 or (gap > 2.0 * clock.longest_gap and clock.samples > 8)
    jump.is_pause = 0.0 < gap <= LONGEST_PAUSE
    jump.stamps = 0
    jump.observed = jump.passed = 0.0
    jump.longest_gap = clock.longest_gap
    regained = clock.setback if gap > 0.5 * clock.setback else 0.0
    _follow(jump, stamp, max(gap - regained, 0.0) if jump.is_pause else 0.0)


@step
def _believe_jump(clock: Clock) -> float:
    jump, gap = clock.jump, clock.jump.latest - clock.latest
    if -LONGEST_PAUSE <= gap < 0.0:
        clock.setback += jump.passed - gap
    elif gap > 0.5 * clock.setback:
        clock.setback = 0.0
    clock.latest = jump.latest
    clock.longest_gap = jump.longest_gap
    clock.now += jump.passed
    clock.doubted = jump.stamps = 0
    return jump.observed


@step
def _observe(clock: Clock, stamp: float) -> float:
    """Take a stamp, and return the seconds that it adds to `observed`."""
    jump, gap = clock.jump, stamp - clock.latest
    usual = min(2.0 * clock.longest_gap, max(USUAL * clock.pace, 2.0))
    onward = stamp - jump.latest
    is_following = jump.stamps > 0 and 0.0 <= onward <= LONGEST_PAUSE
    if -usual <= gap <= usual * (1 + clock.doubted) and not (is_following and jump.is_pause):
        clock.oddities += gap < 0.0 or (gap == 0.0 and clock.stalled == PATIENCE)
        seconds = max(gap, 0.0)
        clock.latest = max(clock.latest, stamp)
        clock.longest_gap = max(clock.longest_gap, seconds / (1 + clock.doubted))
        clock.now += seconds
        clock.doubted = jump.stamps = 0
        return seconds
    clock.doubted += 1
    if is_following and (jump.is_pause or gap < 0.0 or gap > LONGEST_PAUSE):
        _follow(jump, stamp, onward)
    else:
        _begin_jump(clock, stamp)
    # Strays may keep breaking into a pause's stamps, so in the end any that goes ahead is believed.
    if jump.stamps >= PROBATION or (jump.is_pause and clock.doubted >= 2 * PROBATION):
        return _believe_jump(clock)
    return 0.0


@kernel
def run(clock: Clock, stamps: Doubles, out: Doubles) -> None:
    for i in range(stamps.size):
        if clock.longest_gap == 0.0:
            clock.now = clock.latest = stamps[i]
            clock.longest_gap = 1.0
        clock.samples += 1
        seconds = _observe(clock, stamps[i])
        if seconds:
            clock.stalled = 0
            clock.pace = (clock.observed + seconds) / clock.samples
        else:
            clock.stalled += 1
            if clock.stalled > PATIENCE:  # so that no stage stalls
                seconds = clock.pace if clock.pace else 1.0
                clock.now += seconds
        clock.observed += seconds
        out[STEP, i] = seconds
        out[NOW, i] = clock.now
        out[IS_TRUSTED, i] = clock.doubted == 0
