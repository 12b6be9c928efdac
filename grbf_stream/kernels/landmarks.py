"""Landmarks: a few old samples, and how far a sample lies from the nearest of them, feature by feature.

The mixtures judge a sample by the correlations, and by what came just before it. Landmarks do neither, so
they see a sample that is merely far out, and a fault that has lasted for a while.
"""

import numpy as np

from grbf_stream.kernels.compiler import step
from grbf_stream.kernels.frame import Frame, variance_of
from grbf_stream.kernels.lanes import LANES, if_less, load, log, minimum, spread, total
from grbf_stream.kernels.search import NEVER
from grbf_stream.kernels.state import Floats, Ints, State, axis, table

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
    scales: Floats = table("features")


@step
def scramble(number: int) -> int:
    """A fixed, random-looking number below 2³¹, so that sampling repeats exactly."""
    number = (number * 0x45D9F3B + 0x2545F491) & 0x7FFFFFFF
    number = ((number ^ (number >> 15)) * 0x2C1B3C6D) & 0x7FFFFFFF
    number = ((number ^ (number >> 12)) * 0x297A2D39) & 0x7FFFFFFF
    return number ^ (number >> 15)


@step
def remoteness(marks: Landmarks, frame: Frame) -> float:
    """The mean logarithm of the distance to each lane's nearest landmark, in standard deviations a feature."""
    nearest = spread(NEVER)
    for block in range(DEPTH):
        sums = spread(0.0)
        for j in range(marks.features):
            sums += marks.scales[j] * abs(load(marks.places, block, j, 0) - frame.x[j])
        for k in range(frame.gaps):
            j = frame.missing[k]
            sums += 0.5 - marks.scales[j] * abs(load(marks.places, block, j, 0) - frame.x[j])
        nearest = minimum(nearest, if_less(0.0, load(marks.ripe, block, 0), abs(sums), NEVER))
    logs = if_less(nearest, NEVER, log(nearest * (1.0 / marks.features) + NEAREST), 0.0)
    return total(logs) / (total(if_less(nearest, NEVER, 1.0, 0.0)) + 1e-9)


@step
def offer(marks: Landmarks, frame: Frame) -> None:
    """Perhaps keep the sample, so that the landmarks stay an even draw from the stream."""
    marks.offered += 1
    span = min(marks.offered, HORIZON)
    place = marks.offered - 1 if span <= DEPTH * LANES else scramble(marks.offered) % span
    if place < DEPTH * LANES:
        marks.born[place], marks.ripe[place // LANES, place % LANES] = marks.offered, 0.0
        for j in range(marks.features):
            marks.places[place // LANES, j, place % LANES] = frame.tame[j]
    if span < LANES or marks.offered % LANES == 0:
        for place in range(min(span, DEPTH * LANES)):
            marks.ripe[place // LANES, place % LANES] = marks.offered - marks.born[place] >= int(RIPE * span)
        for j in range(marks.features):
            marks.scales[j] = variance_of(frame, j) ** -0.5


@step
def forget(marks: Landmarks, j: int, mean: float, variance: float) -> None:
    marks.scales[j] = variance**-0.5
    for place in range(DEPTH * LANES):
        marks.places[place // LANES, j, place % LANES] = mean
