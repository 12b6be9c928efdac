"""The baseline: known states, and how far the stream has strayed from the one that it is in.

State 0 is the warm-up; the others were taught. Each has a group of neurons, whose ln A finds spikes, and control
limits for the fast and slow moving averages, which find shifts and drift. Each sign is given as a level: 0 is
typical and 1 is the alert threshold. NLL is the negative log-likelihood, −ln A.
"""

import math

import numpy as np

from grbf_stream._compiled import vectors
from grbf_stream._compiled.compiler import kernel, long_step, step
from grbf_stream._compiled.lanes import LANES, clip, load, store
from grbf_stream._compiled.state import State, axis, scratch, table
from grbf_stream.arrays import Doubles, Floats, Ints
from grbf_stream.density.kernel import MOVING_GAIN
from grbf_stream.mixture import growth, mixture, scaler
from grbf_stream.mixture.growth import Plan
from grbf_stream.mixture.mixture import Mixture
from grbf_stream.mixture.scaler import Scaler
from grbf_stream.monitor import residuals
from grbf_stream.monitor.alarm import CALM
from grbf_stream.monitor.reservoir import GAINS
from grbf_stream.monitor.residuals import Residuals

FAST, SLOW, SPIKE, SUSTAINED, SIGNS = range(5)

SHORTLIST = 3
SUSTAINED_SHARE = 0.7  # of a spike's threshold, for the moving average of the NLL
TO_HEALTHY = 6.0  # log odds at which the stream has moved to a healthy state
CONTESTED = 2.0  # log odds for another state that keep a sample out of the present state's averages
RECOVERED = 20.0  # twice the log odds that a shift has ended, at which the slow average forgets it
HARMLESS = 0.5  # spreads beyond which a value on its harmless side is left out


class Baseline(State):
    features: int = axis()
    states: int = axis()
    shapes: int = axis()
    residuals: Residuals
    scaler: Scaler
    mixture: Mixture
    weight: Doubles = table("states", dtype=np.float64)  # of each state's neurons
    typical: Doubles = table("states", dtype=np.float64)  # the median NLL
    is_fault: Ints = table("states", dtype=np.int64)
    teaching: Ints = table("states", dtype=np.int64)  # the number that each state was taught under, or 0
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
    nll: Doubles = table("states", dtype=np.float64, scratch=True)
    winner: Ints = table("states", dtype=np.int64, scratch=True)  # each state's most active neuron
    excess: float = scratch()  # the least NLL above the typical, over the healthy states
    likeliest: int = scratch()  # of the states that explain the sample, or -1
    work: Floats = table(2, "features+", scratch=True)


@long_step
def _nll(baseline: Baseline, state: int) -> float:
    mixture.shortlist(baseline.mixture, baseline.scaler, baseline.scaler.x, state, state, SHORTLIST)
    product, exponent = mixture.activate_each(
        baseline.mixture, mixture.log_answers(baseline.mixture, baseline.scaler.gaps), state, state
    )
    return math.log(baseline.weight[state] / product) - exponent


@long_step
def _survey(baseline: Baseline, z: Doubles) -> None:
    scaler.read(baseline.scaler, z)
    mixture.survey(baseline.mixture, baseline.scaler, baseline.scaler.x)


@step
def judge(baseline: Baseline, row: Doubles) -> None:
    """Score `row` under every state. This changes nothing that is kept."""
    residuals.apply(baseline.residuals, row, baseline.z)
    for j in range(baseline.features):
        if baseline.residuals.harmless[j] * (baseline.z[j] - baseline.middle[baseline.state, j]) > HARMLESS:
            baseline.z[j] = math.nan
    _survey(baseline, baseline.z)
    baseline.excess = math.inf
    baseline.likeliest = -1
    for state in range(baseline.states):
        baseline.nll[state] = _nll(baseline, state)
        baseline.winner[state] = mixture.strongest(baseline.mixture)
        excess = baseline.nll[state] - baseline.typical[state]
        if not baseline.is_fault[state] or state == baseline.state:
            baseline.excess = min(baseline.excess, excess)
        if excess < baseline.spike and (
            baseline.likeliest < 0 or baseline.nll[state] < baseline.nll[baseline.likeliest]
        ):
            baseline.likeliest = state


@step
def _enter(baseline: Baseline, state: int) -> None:
    if max(baseline.levels[FAST], baseline.levels[SLOW]) > CALM:
        for scale in range(len(GAINS)):
            vectors.clear(baseline.averages[baseline.state, scale])
    baseline.state = state
    baseline.levels[FAST] = 0.0
    baseline.levels[SLOW] = 0.0
    for other in range(baseline.states):
        baseline.evidence[other] = 0.0


@step
def _weigh_states(baseline: Baseline) -> None:
    """A CUSUM for each other state. Only samples that a state explains count for it."""
    best = baseline.state
    for state in range(baseline.states):
        odds = baseline.nll[baseline.state] - baseline.nll[state]
        if baseline.nll[state] - baseline.typical[state] > SUSTAINED_SHARE * baseline.spike:
            odds = min(odds, -1.0)
        baseline.evidence[state] = max(0.0, baseline.evidence[state] + odds)
        needed = baseline.to_fault if baseline.is_fault[state] else TO_HEALTHY
        if baseline.evidence[state] > max(needed, baseline.evidence[best]):
            best = state
    if best != baseline.state:
        _enter(baseline, best)


@long_step
def _length(baseline: Baseline, state: int, scale: int, offset: Floats) -> float:
    vectors.combine(baseline.work[1], offset, baseline.whiteners[baseline.shape[state], scale], True)
    return math.sqrt(vectors.dot(baseline.work[1], baseline.work[1]))


@step
def _level(baseline: Baseline, state: int, scale: int, length: float) -> float:
    usual = baseline.usual[state, scale]
    return (length - usual) / (baseline.limit[state, scale] - usual)


@step
def _moved_level(baseline: Baseline, state: int, scale: int) -> float:
    """The level that the present state's average would have in another. It leaves that average in `work`."""
    vectors.subtract(baseline.work[0], baseline.middle[baseline.state], baseline.middle[state])
    vectors.add(baseline.work[0], 1.0, baseline.averages[baseline.state, scale])
    return _level(baseline, state, scale, _length(baseline, state, scale, baseline.work[0]))


@step
def _hand_over(baseline: Baseline) -> None:
    """Before a shift alerts, look for a healthy state that covers it: a broad one is seldom the likeliest."""
    for state in range(baseline.states):
        is_plausible = baseline.nll[state] - baseline.typical[state] < SUSTAINED_SHARE * baseline.spike
        if (
            state != baseline.state
            and is_plausible
            and not baseline.is_fault[state]
            and _moved_level(baseline, state, FAST) < CALM
        ):
            vectors.assign(baseline.averages[state, FAST], 1.0, baseline.work[0])
            _enter(baseline, state)
            return


@step
def _average(baseline: Baseline, leverage: float) -> None:
    state = baseline.state
    x = baseline.scaler.x
    averages = baseline.averages[baseline.state]
    if baseline.scaler.gaps:
        mixture.compare(baseline.mixture, baseline.scaler, x, baseline.winner[state])
        for k in range(baseline.scaler.gaps):
            j = baseline.scaler.missing[k]
            x[j] = baseline.mixture.centres[baseline.winner[state], j] + baseline.mixture.deviation[j]
    for i in range(0, x.size, LANES):
        offset = load(x, i) - load(baseline.middle, state, i)
        offset = clip(offset, load(baseline.reach, state, 0, i), load(baseline.reach, state, 1, i))
        for scale in range(len(GAINS)):
            average = load(averages, scale, i)
            trusted = offset * (1.0 / math.sqrt(1.0 + leverage / GAINS[scale]))
            # The 1e-20 keeps a constant feature's average off the slow, subnormal floats.
            store(average + GAINS[scale] * (trusted - average) + 1e-20, averages, scale, i)
    fast = _length(baseline, state, FAST, averages[FAST])
    if baseline.levels[SLOW] > CALM:
        vectors.subtract(baseline.work[0], averages[FAST], averages[SLOW])
        odds = _length(baseline, state, FAST, baseline.work[0]) ** 2 - fast * fast
        if odds > RECOVERED and _level(baseline, state, FAST, fast) < 1.0:
            vectors.clear(averages[SLOW])
    baseline.levels[FAST] = _level(baseline, state, FAST, fast)
    baseline.levels[SLOW] = _level(baseline, state, SLOW, _length(baseline, state, SLOW, averages[SLOW]))
    if max(baseline.levels[FAST], baseline.levels[SLOW]) > 1.0:
        _hand_over(baseline)


@step
def follow(baseline: Baseline, row: Doubles) -> float:
    """After `judge`: move on by that sample, and return the highest level."""
    leverage = residuals.remember_context(baseline.residuals, row)
    if baseline.states > 1:
        _weigh_states(baseline)
    baseline.moving += MOVING_GAIN * (min(baseline.excess, 2.0 * baseline.spike) - baseline.moving)
    baseline.levels[SPIKE] = baseline.excess / baseline.spike
    baseline.levels[SUSTAINED] = baseline.moving / (SUSTAINED_SHARE * baseline.spike)
    if baseline.likeliest < 0 or baseline.nll[baseline.state] - baseline.nll[baseline.likeliest] < CONTESTED:
        _average(baseline, leverage)
    # One odd sample opens an episode only past the spike's threshold, and keeps none open.
    spike = baseline.levels[SPIKE] if baseline.levels[SPIKE] > 1.0 else 0.0
    return max(baseline.levels[FAST], baseline.levels[SLOW], baseline.levels[SUSTAINED], spike)


@step
def has_moved(baseline: Baseline) -> bool:
    """Whether the fast average has moved since the last look by as much as would open an alert."""
    vectors.subtract(baseline.work[0], baseline.averages[baseline.state, FAST], baseline.reviewed)
    return _length(baseline, baseline.state, FAST, baseline.work[0]) > baseline.limit[baseline.state, FAST]


@kernel
def grow(baseline: Baseline, rows: Doubles, state: int, cap: int, held_out: Doubles, nlls: Doubles) -> None:
    """Give `state` neurons for the standardised `rows`; then score the `held_out` ones under it."""
    neurons = baseline.mixture
    neurons.refresh_due = 0
    plan = Plan(state, state, cap, math.inf, state == 0)
    for i in range(rows.shape[0]):
        # Only the warm-up shapes Σ_f, so that a teaching changes no other state.
        if state == 0 and (growth.is_due(neurons) or i == rows.shape[0] - 1):
            growth.refresh(neurons, baseline.scaler, 1.0)
        _survey(baseline, rows[i])
        vectors.assign(baseline.scaler.tame, 1.0, baseline.scaler.x)
        growth.learn(neurons, baseline.scaler, state, plan)
        neurons.learned += 1
    baseline.weight[state] = mixture.census(neurons, state, state)[1]
    for i in range(held_out.shape[0]):
        _survey(baseline, held_out[i])
        nlls[i] = _nll(baseline, state)
