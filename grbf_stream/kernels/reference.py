"""The frozen reference: known states, and how far the stream has strayed from the one that it is in.

State 0 is the warm-up; the others were taught. Each has a group of neurons, whose ln A finds spikes, and a
profile of the fast and slow moving averages, which find shifts and drift. Each sign is given as a level: 0 is
typical and 1 is the alert threshold.
"""

import math

import numpy as np

from grbf_stream.kernels import frame, growth, mixture, standard, vectors
from grbf_stream.kernels.alarm import CALM
from grbf_stream.kernels.arrays import Doubles, Floats, Ints
from grbf_stream.kernels.compiler import kernel, long_step, step
from grbf_stream.kernels.density import MOVING_GAIN
from grbf_stream.kernels.frame import Frame
from grbf_stream.kernels.growth import Plan
from grbf_stream.kernels.lanes import LANES, clip, load, store
from grbf_stream.kernels.mixture import Mixture
from grbf_stream.kernels.sampler import GAINS
from grbf_stream.kernels.standard import Standard
from grbf_stream.kernels.state import State, axis, scratch, table

FAST, SLOW, SPIKE, SUSTAINED, SIGNS = range(5)

SHORTLIST = 3
SUSTAINED_SHARE = 0.7  # of a spike's threshold, for the moving average of the surprise
TO_HEALTHY = 6.0  # log odds at which the stream has moved to a healthy state
CONTESTED = 2.0  # log odds for another state that keep a sample out of the present state's averages
RECOVERED = 20.0  # twice the log odds that a shift has ended, at which the slow average forgets it
HARMLESS = 0.5  # spreads beyond which a value on its harmless side is left out


class Reference(State):
    features: int = axis()
    states: int = axis()
    shapes: int = axis()
    standard: Standard
    frame: Frame
    mixture: Mixture
    weight: Doubles = table("states", dtype=np.float64)  # of each state's neurons
    typical: Doubles = table("states", dtype=np.float64)  # the median surprise
    is_fault: Ints = table("states", dtype=np.int64)
    lesson: Ints = table("states", dtype=np.int64)  # the number that each state was taught under, or 0
    edge: float  # how much more surprising than the median one sample in ten is
    spike: float  # the same, for the rate of false alerts
    to_fault: float  # log odds at which the stream has moved to a fault
    middle: Floats = table("states", "features+")
    reach: Floats = table("states", 2, "features+")  # the least and most that a sample may add to the averages
    shape: Ints = table("states", dtype=np.int64)  # each state's place in `whiteners`, which some may share
    whiteners: Floats = table("shapes", len(GAINS), "features", "features+")
    usual: Doubles = table("states", len(GAINS), dtype=np.float64)  # the averages' median whitened length
    limit: Doubles = table("states", len(GAINS), dtype=np.float64)

    state: int
    evidence: Doubles = table("states", dtype=np.float64)  # for having moved to each state
    averages: Floats = table("states", len(GAINS), "features+")  # of the offsets from the middle
    moving: float  # the moving average of `excess`
    levels: Doubles = table(SIGNS, dtype=np.float64)
    reviewed: Floats = table("features+")  # the fast average at the last look

    z: Doubles = table("features", dtype=np.float64, scratch=True)
    surprise: Doubles = table("states", dtype=np.float64, scratch=True)
    winner: Ints = table("states", dtype=np.int64, scratch=True)  # each state's most active neuron
    excess: float = scratch()  # the least surprise above the typical, over the healthy states
    likeliest: int = scratch()  # of the states that explain the sample, or -1
    work: Floats = table(2, "features+", scratch=True)


@long_step
def _surprise(ref: Reference, state: int) -> float:
    mixture.shortlist(ref.mixture, ref.frame, ref.frame.x, state, state, SHORTLIST)
    product, exponent = mixture.activate_each(
        ref.mixture, mixture.log_answers(ref.mixture, ref.frame.gaps), state, state
    )
    return math.log(ref.weight[state] / product) - exponent


@long_step
def _survey(ref: Reference, z: Doubles) -> None:
    frame.read(ref.frame, z)
    mixture.survey(ref.mixture, ref.frame, ref.frame.x)


@step
def judge(ref: Reference, row: Doubles) -> None:
    """Score `row` under every state. This changes nothing that is kept."""
    standard.apply(ref.standard, row, ref.z)
    for j in range(ref.features):
        if ref.standard.harmless[j] * (ref.z[j] - ref.middle[ref.state, j]) > HARMLESS:
            ref.z[j] = math.nan
    _survey(ref, ref.z)
    ref.excess, ref.likeliest = math.inf, -1
    for state in range(ref.states):
        ref.surprise[state] = _surprise(ref, state)
        ref.winner[state] = mixture.strongest(ref.mixture)
        excess = ref.surprise[state] - ref.typical[state]
        if not ref.is_fault[state] or state == ref.state:
            ref.excess = min(ref.excess, excess)
        if excess < ref.spike and (ref.likeliest < 0 or ref.surprise[state] < ref.surprise[ref.likeliest]):
            ref.likeliest = state


@step
def _enter(ref: Reference, state: int) -> None:
    if max(ref.levels[FAST], ref.levels[SLOW]) > CALM:
        for scale in range(len(GAINS)):
            vectors.clear(ref.averages[ref.state, scale])
    ref.state, ref.levels[FAST], ref.levels[SLOW] = state, 0.0, 0.0
    for other in range(ref.states):
        ref.evidence[other] = 0.0


@step
def _weigh_states(ref: Reference) -> None:
    """A CUSUM for each other state. Only samples that a state explains count for it."""
    best = ref.state
    for state in range(ref.states):
        odds = ref.surprise[ref.state] - ref.surprise[state]
        if ref.surprise[state] - ref.typical[state] > SUSTAINED_SHARE * ref.spike:
            odds = min(odds, -1.0)
        ref.evidence[state] = max(0.0, ref.evidence[state] + odds)
        needed = ref.to_fault if ref.is_fault[state] else TO_HEALTHY
        if ref.evidence[state] > max(needed, ref.evidence[best]):
            best = state
    if best != ref.state:
        _enter(ref, best)


@long_step
def _length(ref: Reference, state: int, scale: int, offset: Floats) -> float:
    vectors.combine(ref.work[1], offset, ref.whiteners[ref.shape[state], scale], True)
    return math.sqrt(vectors.dot(ref.work[1], ref.work[1]))


@step
def _level(ref: Reference, state: int, scale: int, length: float) -> float:
    usual = ref.usual[state, scale]
    return (length - usual) / (ref.limit[state, scale] - usual)


@step
def _moved_level(ref: Reference, state: int, scale: int) -> float:
    """The level that the present state's average would have in another. It leaves that average in `work`."""
    vectors.subtract(ref.work[0], ref.middle[ref.state], ref.middle[state])
    vectors.add(ref.work[0], 1.0, ref.averages[ref.state, scale])
    return _level(ref, state, scale, _length(ref, state, scale, ref.work[0]))


@step
def _hand_over(ref: Reference) -> None:
    """Before a shift alerts, look for a healthy state that covers it: a broad one is seldom the likeliest."""
    for state in range(ref.states):
        is_plausible = ref.surprise[state] - ref.typical[state] < SUSTAINED_SHARE * ref.spike
        if state != ref.state and is_plausible and not ref.is_fault[state] and _moved_level(ref, state, FAST) < CALM:
            vectors.assign(ref.averages[state, FAST], 1.0, ref.work[0])
            _enter(ref, state)
            return


@step
def _average(ref: Reference, leverage: float) -> None:
    state, x, averages = ref.state, ref.frame.x, ref.averages[ref.state]
    if ref.frame.gaps:
        mixture.compare(ref.mixture, ref.frame, x, ref.winner[state])
        for k in range(ref.frame.gaps):
            j = ref.frame.missing[k]
            x[j] = ref.mixture.centres[ref.winner[state], j] + ref.mixture.deviation[j]
    for i in range(0, x.size, LANES):
        offset = load(x, i) - load(ref.middle, state, i)
        offset = clip(offset, load(ref.reach, state, 0, i), load(ref.reach, state, 1, i))
        for scale in range(len(GAINS)):
            average = load(averages, scale, i)
            trusted = offset * (1.0 / math.sqrt(1.0 + leverage / GAINS[scale]))
            # The 1e-20 keeps a constant feature's average off the slow, subnormal floats.
            store(average + GAINS[scale] * (trusted - average) + 1e-20, averages, scale, i)
    fast = _length(ref, state, FAST, averages[FAST])
    if ref.levels[SLOW] > CALM:
        vectors.subtract(ref.work[0], averages[FAST], averages[SLOW])
        odds = _length(ref, state, FAST, ref.work[0]) ** 2 - fast * fast
        if odds > RECOVERED and _level(ref, state, FAST, fast) < 1.0:
            vectors.clear(averages[SLOW])
    ref.levels[FAST] = _level(ref, state, FAST, fast)
    ref.levels[SLOW] = _level(ref, state, SLOW, _length(ref, state, SLOW, averages[SLOW]))
    if max(ref.levels[FAST], ref.levels[SLOW]) > 1.0:
        _hand_over(ref)


@step
def follow(ref: Reference, row: Doubles) -> float:
    """After `judge`: move on by that sample, and return the highest level."""
    leverage = standard.remember_context(ref.standard, row)
    if ref.states > 1:
        _weigh_states(ref)
    ref.moving += MOVING_GAIN * (min(ref.excess, 2.0 * ref.spike) - ref.moving)
    ref.levels[SPIKE] = ref.excess / ref.spike
    ref.levels[SUSTAINED] = ref.moving / (SUSTAINED_SHARE * ref.spike)
    if ref.likeliest < 0 or ref.surprise[ref.state] - ref.surprise[ref.likeliest] < CONTESTED:
        _average(ref, leverage)
    # One odd sample opens an episode only past the spike's threshold, and keeps none open.
    spike = ref.levels[SPIKE] if ref.levels[SPIKE] > 1.0 else 0.0
    return max(ref.levels[FAST], ref.levels[SLOW], ref.levels[SUSTAINED], spike)


@step
def has_moved(ref: Reference) -> bool:
    """Whether the fast average has moved since the last look by as much as would open an alert."""
    vectors.subtract(ref.work[0], ref.averages[ref.state, FAST], ref.reviewed)
    return _length(ref, ref.state, FAST, ref.work[0]) > ref.limit[ref.state, FAST]


@kernel
def grow(ref: Reference, rows: Doubles, state: int, cap: int, held_out: Doubles, surprises: Doubles) -> None:
    """Give `state` neurons for the standardised `rows`; then score the `held_out` ones under it."""
    neurons = ref.mixture
    neurons.refresh_due, plan = 0, Plan(state, state, cap, math.inf, state == 0)
    for i in range(rows.shape[0]):
        # Only the warm-up shapes Σ_f, so that a lesson changes no other state.
        if state == 0 and (growth.is_due(neurons) or i == rows.shape[0] - 1):
            growth.refresh(neurons, ref.frame, 1.0)
        _survey(ref, rows[i])
        vectors.assign(ref.frame.tame, 1.0, ref.frame.x)
        growth.learn(neurons, ref.frame, state, plan)
        neurons.learned += 1
    ref.weight[state] = mixture.census(neurons, state, state)[1]
    for i in range(held_out.shape[0]):
        _survey(ref, held_out[i])
        surprises[i] = _surprise(ref, state)
