"""Which of a key's baselines the stream is in, by a CUSUM of each one's log odds against the present one."""

import math

import numpy as np

from grbf_stream._compiled.compiler import kernel, long_step, step
from grbf_stream._compiled.lanes import LANES, finite, load, select, spread, total
from grbf_stream._compiled.state import State, axis, scratch, table
from grbf_stream._compiled.state_type import sibling
from grbf_stream.arrays import Doubles, Ints
from grbf_stream.monitor import autoregression, baseline, charts
from grbf_stream.monitor.baseline import Baseline

SWITCH = 5.0  # the log odds at which the stream has moved to another healthy state
TO_FAULT = 20.0  # and to a taught fault, which adds to them by at most a quarter of this for each sample
REPLACED = 1e6  # the handicap of a state whose teaching a later one has replaced
FITS = 4.0  # standard deviations by which a sample's squared distance from a fault's state may pass its mean
CONSTANT = 3.0  # the log odds that a feature gives to a state in which it is constant, if it varies in the other


class States(State):
    """State 0 is the warm-up's. The others were taught."""

    states: int = axis()
    present: int  # a healthy state
    suspected: int  # a faulty state, or 0
    addresses: Ints = table("states", dtype=np.int64)  # of their baselines
    teaching: Ints = table("states", dtype=np.int64)  # the number that each was taught under, or 0
    is_fault: Ints = table("states", dtype=np.int64)
    handicap: Doubles = table("states", dtype=np.float64)  # the log odds that a fault gets even on healthy samples
    cusum: Doubles = table("states", dtype=np.float64)

    likeliest: int = scratch()  # for this sample alone
    odds: Doubles = table("states", dtype=np.float64, scratch=True)  # in logarithms, against state 0


@step
def log_odds(other: Baseline, first: Baseline) -> float:
    """For the sample that both have just judged."""
    wider = spread(0.0)
    for i in range(0, first.features, LANES):
        theirs, ours = load(other.log_spreads, i), load(first.log_spreads, i)
        difference = select(
            finite(ours), select(finite(theirs), theirs - ours, -CONSTANT), select(finite(theirs), CONSTANT, 0.0)
        )
        wider += select(finite(load(other.z, i)) & finite(load(first.z, i)), difference, 0.0)
    return other.log_likelihood - first.log_likelihood - total(wider)


@kernel
def compare_all(other: Baseline, first: Baseline, rows: Doubles, odds: Doubles) -> None:
    for n in range(rows.shape[0]):
        baseline.judge(other, rows[n])
        baseline.judge(first, rows[n])
        odds[n] = log_odds(other, first)


@long_step
def judge(states: States, first: Baseline, row: Doubles) -> None:
    """After `first` has judged the row. This changes nothing that is kept."""
    states.likeliest = 0
    for s in range(1, states.states):
        other = sibling(first, states.addresses[s])
        baseline.judge(other, row)
        states.odds[s] = -REPLACED if states.handicap[s] == REPLACED else log_odds(other, first) - states.handicap[s]
        if states.odds[s] > states.odds[states.likeliest]:
            states.likeliest = s


@long_step
def follow(states: States, first: Baseline) -> bool:
    """Weigh the sample just judged. Returns whether the stream has moved to another healthy state."""
    best, suspected = states.present, 0
    for s in range(states.states):
        odds = states.odds[s] - states.odds[states.present]
        if states.is_fault[s]:
            states.cusum[s] = min(max(states.cusum[s] + min(odds, 0.25 * TO_FAULT), 0.0), 2.0 * TO_FAULT)
            if states.cusum[s] > (0.0 if s == states.suspected else TO_FAULT):
                suspected = s if not suspected or states.odds[s] > states.odds[suspected] else suspected
        else:
            states.cusum[s] = max(states.cusum[s] + odds, 0.0)
            best = s if states.cusum[s] > max(SWITCH, states.cusum[best]) else best
    states.suspected = suspected
    if best == states.present:
        return False
    states.present = best
    for s in range(states.states):
        states.cusum[s] *= states.is_fault[s]
    entered = sibling(first, states.addresses[best])
    autoregression.interrupt(entered.past)
    for j in range(entered.features):
        charts.settle(entered.charts, j)
    return True


@step
def is_shown(states: States, first: Baseline, s: int) -> bool:
    """Whether the sample just judged is enough by itself to show state s. For a fault it must also lie within it."""
    is_within = sibling(first, states.addresses[s]).regimes.square < 1.0 + FITS * math.sqrt(2.0 / first.features)
    return states.odds[s] > SWITCH and (is_within or not states.is_fault[s])


@step
def confidence(states: States, s: int) -> float:
    return 1.0 / (1.0 + math.exp(-max(states.odds[s], 0.0)))
