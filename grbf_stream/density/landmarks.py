"""Landmarks: a few old samples, and how far a sample lies from the nearest of them, feature by feature.

The mixtures judge a sample by the correlations, and by what came just before it. Landmarks do neither, so
they see a sample that is merely far out, and a fault that has lasted for a while.
"""

import numpy as np

from grbf_stream._compiled.compiler import step
from grbf_stream._compiled.lanes import LANES, Lanes, if_less, load, log, minimum, spread, sqrt, store, total
from grbf_stream._compiled.search import NEVER
from grbf_stream._compiled.state import State, axis, table
from grbf_stream.arrays import Floats, Ints
from grbf_stream.mixture.scaler import Scaler, variances

DEPTH = 6  # each lane is a small sample of its own, too small to hold many anomalies
HORIZON = 4096  # samples that a landmark lasts, on average
RIPE = 0.5  # a landmark counts once it is this old, as a share of the stream or of the horizon
NEAREST = 0.01


class Landmarks(State):
    features: int = axis()
    offered: int
    places: Floats = table(DEPTH, "features", LANES)
    born: Ints = table(DEPTH * LANES, dtype=np.int64)
    ripe: Floats = table(DEPTH, LANES)
    scales: Floats = table("features+")


@step
def scramble(number: int) -> int:
    """A fixed, random-looking number below 2³¹, so that sampling repeats exactly."""
    number = (number * 0x45D9F3B + 0x2545F491) & 0x7FFFFFFF
    number = ((number ^ (number >> 15)) * 0x2C1B3C6D) & 0x7FFFFFFF
    number = ((number ^ (number >> 12)) * 0x297A2D39) & 0x7FFFFFFF
    return number ^ (number >> 15)


@step
def _gaps(marks: Landmarks, scaler: Scaler, block: int, j: int) -> Lanes:
    return marks.scales[j] * abs(load(marks.places, block, j, 0) - scaler.x[j])


@step
def _counted(marks: Landmarks, scaler: Scaler, block: int, sums: Lanes) -> Lanes:
    """A block's distances with a typical one for each missing value, or NEVER where a landmark is not ripe."""
    for k in range(scaler.gaps):
        sums += 0.5 - _gaps(marks, scaler, block, scaler.missing[k])
    return if_less(0.0, load(marks.ripe, block, 0), abs(sums), NEVER)


@step
def remoteness(marks: Landmarks, scaler: Scaler) -> float:
    """The mean logarithm of the distance to each lane's nearest landmark, in standard deviations a feature."""
    nearest = spread(NEVER)
    for block in range(0, DEPTH, 3):  # three sums at once keep the multipliers busy
        a = b = c = spread(0.0)
        for j in range(marks.features):
            a += _gaps(marks, scaler, block, j)
            b += _gaps(marks, scaler, block + 1, j)
            c += _gaps(marks, scaler, block + 2, j)
        nearest = minimum(nearest, _counted(marks, scaler, block, a))
        nearest = minimum(nearest, _counted(marks, scaler, block + 1, b))
        nearest = minimum(nearest, _counted(marks, scaler, block + 2, c))
    logs = if_less(nearest, NEVER, log(nearest * (1.0 / marks.features) + NEAREST), 0.0)
    return total(logs) / (total(if_less(nearest, NEVER, 1.0, 0.0)) + 1e-9)


@step
def offer(marks: Landmarks, scaler: Scaler) -> None:
    """Perhaps keep the sample, so that the landmarks stay an even draw from the stream."""
    marks.offered += 1
    span = min(marks.offered, HORIZON)
    place = marks.offered - 1 if span <= DEPTH * LANES else scramble(marks.offered) % span
    if place < DEPTH * LANES:
        marks.born[place] = marks.offered
        marks.ripe[place // LANES, place % LANES] = 0.0
        for j in range(marks.features):
            marks.places[place // LANES, j, place % LANES] = scaler.tame[j]
    if span < LANES or marks.offered % LANES == 0:
        for place in range(min(span, DEPTH * LANES)):
            marks.ripe[place // LANES, place % LANES] = marks.offered - marks.born[place] >= int(RIPE * span)
        for i in range(0, marks.features, LANES):
            store(1.0 / sqrt(variances(scaler, i)), marks.scales, i)


@step
def forget(marks: Landmarks, j: int, mean: float, variance: float) -> None:
    marks.scales[j] = variance**-0.5
    for place in range(DEPTH * LANES):
        marks.places[place // LANES, j, place % LANES] = mean
