"""When a feature that left its limits has recovered: on evidence that the fault has ended, not when averages drain."""

from grbf_stream._compiled.compiler import step
from grbf_stream._compiled.state import State, axis, table
from grbf_stream.arrays import Floats

CALM = 0.75  # a feature is calm below this level, or below half its peak if that is within its limits
GRADUAL_CALM = 0.5  # the same for one that crept out
PLAIN = 0.35  # the quick charts' strength at which they alone can show that a fault has ended,
ENDED = 0.43  # by falling to this share of it,
ENDED_LEVEL = 0.76  # and below this level
STRENGTH_RISE = 0.1  # the gains of that strength
STRENGTH_FALL = 0.014
AGITATED = 0.3  # the mean level of single samples above which no feature is calm
AGITATION_GAIN = 0.2
HOLD = 4.5  # calm samples in a row that make a recovery,
HOLD_SHARE = 0.13  # with this share of the excursion's length,
LONGEST_HOLD = 24.0  # up to this many


class Recovery(State):
    """Of each feature's present excursion."""

    features: int = axis()
    length: Floats = table("features+")  # samples past its limits
    peak: Floats = table("features+")  # level
    strength: Floats = table("features+")  # a moving average of the quick charts' level, which falls slowly
    agitation: Floats = table("features+")  # one of single samples' level
    calm: Floats = table("features+")  # samples in a row


@step
def begin(recovery: Recovery, j: int, level: float) -> None:
    recovery.strength[j] = recovery.agitation[j] = recovery.calm[j] = 0.0
    recovery.length[j] = 1.0
    recovery.peak[j] = level


@step
def has_recovered(recovery: Recovery, j: int, levels: tuple[float, float, float], is_gradual: bool) -> bool:
    """Take a sample's `levels`, as `relevance.levels` gives them."""
    level, quick, single = levels
    recovery.peak[j] = max(recovery.peak[j], level)
    recovery.length[j] += level > 1.0
    gain = STRENGTH_RISE if quick > recovery.strength[j] else STRENGTH_FALL
    recovery.strength[j] += gain * (quick - recovery.strength[j])
    recovery.agitation[j] += AGITATION_GAIN * (min(single, 2.0) - recovery.agitation[j])
    ended = min(ENDED * recovery.strength[j], ENDED_LEVEL)
    has_ended = recovery.strength[j] > PLAIN and quick < ended
    is_low = level < min(1.0, max(GRADUAL_CALM if is_gradual else CALM, 0.5 * recovery.peak[j]))
    if (is_low or has_ended) and recovery.agitation[j] <= max(AGITATED, ended):
        recovery.calm[j] += 1.0
    else:
        recovery.calm[j] = 0.0
    return recovery.calm[j] >= min(HOLD + HOLD_SHARE * recovery.length[j], LONGEST_HOLD)
