"""Checks on each sensor alone, which need no baseline: is it stuck, is it missing, is it past a hard limit?

A *rest* is a run of equal values, and a *gap* is a run of missing ones. Each alerts when it lasts several times as
long as the longest healthy one. Those that end soon after that count as healthy too.
"""

import math

import numpy as np

from grbf_stream._compiled.compiler import long_step, step
from grbf_stream._compiled.lanes import (
    LANES,
    below,
    finite,
    first_lane,
    first_lanes,
    load,
    load_unpadded,
    select,
    store,
)
from grbf_stream._compiled.state import State, axis, table
from grbf_stream.arrays import Doubles, Floats

STUCK, MISSING, LIMIT = range(3)
KINDS = "stuck", "missing", "limit"
CLEAR, RAISED, STANDING, ACCEPTED = range(4)  # the last is like STANDING, but not listed

LEAST_REST = 13.0
LEAST_GAP = 60.0
LONGER = 1.7  # times the longest run, and more while few have been seen
FEW_RUNS = 17.0  # over the square root of the changes
FEW_CHANGES = 800.0  # the changes at which the least rest is still doubled
MOSTLY = 0.6  # a feature with this many repeats of its favourite for each other value is never stuck there
COARSE = 4.5  # times the share of its values that repeat, by which a feature's limit grows
RESTFUL = 4.0  # times that again, at a feature's favourite value, and for gaps
LIVELY = 0.2  # the share of its values that a lively feature may repeat
LEAST_CHANGES = 16.0  # before a feature can be stuck
SOON = 3.0  # times the limit
SUSPECT = 3.0  # repeats after which a lively feature's value is not believed
FURTHER = 2.0  # times as far past a hard limit, at which a reading is reported again
WITHIN = 10.0  # samples inside its hard limits that clear a feature


class Checks(State):
    features: int = axis()
    last: Doubles = table("features+", dtype=np.float64)
    changes: Doubles = table("features+", dtype=np.float64)  # and the first value
    repeats: Doubles = table("features+", dtype=np.float64)  # in healthy rests, but for those at the favourite value
    favourite: Doubles = table("features+", dtype=np.float64)  # the value of its longest rest
    at_favourite: Doubles = table("features+", dtype=np.float64)  # repeats
    longest: Doubles = table(3, "features+", dtype=np.float64)  # rest elsewhere, gap, and rest at the favourite
    lacked: Doubles = table("features+", dtype=np.float64)  # missing values in all
    runs: Doubles = table(3, "features+", dtype=np.float64)  # the rest, the gap, and samples until a limit clears
    status: Floats = table(3, "features+")
    raised_at: Doubles = table(2, "features+", dtype=np.float64)  # seconds
    passed: Doubles = table("features+", dtype=np.float64)  # the last reading that was reported as past a hard limit
    raised: int  # how many of `status` are RAISED
    standing: int
    # Whole rows that repeat come from a logger, so they are counted apart from the features' rests.
    row_rest: float
    longest_row_rest: float
    # Settings.
    bounds: Doubles = table(2, "features+", dtype=np.float64)  # the most and the least, or NaN
    is_exempt: Floats = table("features+")  # from being stuck or missing

    def recount(self) -> None:
        """After a change to `status`."""
        self.raised = int((self.status == RAISED).sum())
        self.standing = int((self.status == STANDING).sum())


@step
def _is_lively(checks: Checks, j: int) -> bool:
    is_favourite = checks.last[j] == checks.favourite[j] and checks.longest[2, j] > 0.0
    return checks.changes[j] >= LEAST_CHANGES and not is_favourite and checks.repeats[j] < LIVELY * checks.changes[j]


@long_step
def _rest_limit(checks: Checks, j: int, rate: float) -> float:
    changes, repeats = checks.changes[j], checks.repeats[j]
    is_favourite = checks.last[j] == checks.favourite[j]
    if changes < LEAST_CHANGES or (is_favourite and checks.at_favourite[j] > MOSTLY * (changes + repeats)):
        return math.inf
    least = LEAST_REST * (1.0 + FEW_CHANGES / changes)
    factor = LONGER + FEW_RUNS / math.sqrt(changes)
    if is_favourite:
        return max(RESTFUL * factor * checks.longest[2, j], least)
    by_chance = math.log(rate / checks.features) / math.log((repeats + 1.0) / (changes + repeats + 2.0))
    return max(
        max(factor * checks.longest[STUCK, j], by_chance) * (1.0 + COARSE * repeats / (changes + repeats)), least
    )


@step
def _gap_limit(checks: Checks, j: int) -> float:
    return max(RESTFUL * LONGER * checks.longest[MISSING, j], LEAST_GAP) if checks.changes[j] else math.inf


@step
def _set(checks: Checks, kind: int, j: int, status: int) -> int:
    """Returns the bit of the `kind`, if this is a change."""
    before = checks.status[kind, j]
    checks.status[kind, j] = status
    checks.raised += int(status == RAISED) - int(before == RAISED)
    checks.standing += int(status == STANDING) - int(before == STANDING)
    return int(before != status) << kind


@long_step
def _end_rest(checks: Checks, j: int, is_young: bool, rate: float) -> int:
    rest = checks.runs[STUCK, j]
    if (
        is_young
        or (rest < SOON * LEAST_REST and not checks.status[STUCK, j])
        or rest < SOON * _rest_limit(checks, j, rate)
    ):
        if checks.last[j] == checks.favourite[j]:
            checks.longest[2, j] = max(checks.longest[2, j], rest)
            checks.at_favourite[j] += rest
        elif rest > checks.longest[2, j]:
            checks.longest[STUCK, j] = max(checks.longest[STUCK, j], checks.longest[2, j])
            checks.repeats[j] += checks.at_favourite[j]
            checks.longest[2, j] = checks.at_favourite[j] = rest
            checks.favourite[j] = checks.last[j]
        else:
            checks.longest[STUCK, j] = max(checks.longest[STUCK, j], rest)
            checks.repeats[j] += rest
    checks.runs[STUCK, j] = 0.0
    return _set(checks, STUCK, j, CLEAR)


@step
def _end_gap(checks: Checks, j: int, is_young: bool) -> int:
    gap = checks.runs[MISSING, j]
    if checks.changes[j] and (is_young or gap < SOON * _gap_limit(checks, j)):
        checks.longest[MISSING, j] = max(checks.longest[MISSING, j], gap)
    checks.runs[MISSING, j] = 0.0
    return _set(checks, MISSING, j, CLEAR)


@step
def _judge_run(checks: Checks, kind: int, j: int, limit: float, seconds: float, lasting: tuple[float, float]) -> int:
    status = checks.status[kind, j]
    if checks.is_exempt[j]:
        return _set(checks, kind, j, CLEAR)
    if status == CLEAR and checks.runs[kind, j] >= limit:
        checks.raised_at[kind, j] = seconds
        return _set(checks, kind, j, RAISED)
    if status == RAISED and seconds - checks.raised_at[kind, j] >= lasting[0] and checks.runs[kind, j] >= lasting[1]:
        return _set(checks, kind, j, STANDING)
    return 0


@long_step
def _check(
    checks: Checks,
    j: int,
    value: float,
    is_young: bool,
    repeats: float,
    rate: float,
    seconds: float,
    lasting: tuple[float, float],
) -> int:
    if not abs(value) < math.inf:
        checks.lacked[j] += 1.0
        checks.runs[MISSING, j] += 1.0
        return 0 if is_young else _judge_run(checks, MISSING, j, _gap_limit(checks, j), seconds, lasting)
    changed = _end_gap(checks, j, is_young) if checks.runs[MISSING, j] else 0
    if value == checks.last[j] and checks.changes[j]:
        checks.runs[STUCK, j] += repeats
        if checks.runs[STUCK, j] >= LEAST_REST and not is_young:
            changed |= _judge_run(checks, STUCK, j, _rest_limit(checks, j, rate), seconds, lasting)
    elif checks.runs[STUCK, j]:
        changed |= _end_rest(checks, j, is_young, rate)
    if value > checks.bounds[0, j] or value < checks.bounds[1, j]:
        bound = checks.bounds[0 if value > checks.bounds[0, j] else 1, j]
        if not checks.runs[LIMIT, j] or not 0.0 < (value - bound) / (checks.passed[j] - bound) < FURTHER:
            checks.passed[j] = value
            changed |= 1 << LIMIT
        checks.runs[LIMIT, j] = WITHIN
    elif checks.runs[LIMIT, j]:
        checks.runs[LIMIT, j] -= 1.0
    return changed | _set(checks, LIMIT, j, RAISED if checks.runs[LIMIT, j] else CLEAR)


@step
def _count_repeats(checks: Checks, readings: Doubles, is_warm: bool) -> float:
    """What this row adds to the features' rests: nothing while the whole row repeats, unless that goes on too long."""
    moved = lively = 0
    for i in range(0, checks.features, LANES):
        moved |= below(0.0, abs(load_unpadded(readings, i) - load(checks.last, i)))
    for j in range(0 if moved else checks.features):
        lively += readings[j] == checks.last[j] and _is_lively(checks, j)
    limit = max(math.ceil(2.0 * checks.longest_row_rest), LEAST_REST)
    if lively > 1:
        checks.row_rest += 1.0
        return 0.0 if checks.row_rest < limit or not is_warm else limit if checks.row_rest == limit else 1.0
    if checks.row_rest < SOON * limit or not is_warm:
        checks.longest_row_rest = max(checks.longest_row_rest, checks.row_rest)
    if checks.row_rest:
        for j in range(checks.features):
            if checks.row_rest >= limit and is_warm and readings[j] != checks.last[j]:
                checks.runs[STUCK, j] = math.inf  # so that it is not learned
    checks.row_rest = 0.0
    return 1.0


@step
def follow(
    checks: Checks,
    readings: Doubles,
    row: Doubles,
    youth: Floats,
    is_warm: bool,
    rate: float,
    seconds: float,
    lasting: tuple[float, float],
) -> int:
    """Take the `readings`, and blank those in the conditioned `row` that are suspect.

    A run that has been raised for `lasting` seconds, and has that many samples, becomes a standing change.
    Returns a bit for each kind of check whose `status` has changed.
    """
    changed, repeats = 0, _count_repeats(checks, readings, is_warm)
    for i in range(0, checks.features, LANES):
        values, last = load_unpadded(readings, i), load(checks.last, i)
        moved = finite(values) & (below(0.0, abs(values - last)) | below(load(checks.changes, i), 1.0))
        running = below(0.0, load(checks.runs, STUCK, i) + load(checks.runs, MISSING, i) + load(checks.runs, LIMIT, i))
        outside = below(load(checks.bounds, 0, i), values) | below(values, load(checks.bounds, 1, i))
        pending = (~moved | running | outside) & first_lanes(checks.features - i)
        while pending:
            j = i + first_lane(pending)
            pending &= pending - 1
            changed |= _check(checks, j, readings[j], youth[j] > 0.0, repeats, rate, seconds, lasting)
            rest = checks.runs[STUCK, j] + checks.row_rest
            if checks.status[STUCK, j] or (
                rest >= SUSPECT and rest > checks.longest[STUCK, j] and _is_lively(checks, j)
            ):
                row[j] = math.nan
        store(select(moved, values, last), checks.last, i)
        store(load(checks.changes, i) + select(moved, 1.0, 0.0), checks.changes, i)
    return changed
