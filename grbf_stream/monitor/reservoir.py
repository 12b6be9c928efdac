"""An even draw from a stream, each row with the moving averages that led up to it. Baselines are fitted to these."""

import math

import numpy as np

from grbf_stream._compiled.compiler import kernel, long_step, step
from grbf_stream._compiled.lanes import LANES, clip, if_less, load, load_unpadded, maximum, select, sqrt, store
from grbf_stream._compiled.state import State, axis, table
from grbf_stream.arrays import Doubles, Floats, Ints
from grbf_stream.density.landmarks import scramble
from grbf_stream.mixture import scaler
from grbf_stream.mixture.scaler import Scaler

GAINS = (0.1, 0.01)  # of the fast and the slow moving average
REACH = 4.0  # standard deviations at which a value is clipped before it is averaged
SETTLED = 32  # values before that clipping starts


class Reservoir(State):
    features: int = axis()
    places: int = axis()
    most: int  # the places that it may grow to
    seen: int
    scaler: Scaler
    averages: Doubles = table(len(GAINS), "features+", dtype=np.float64)
    kept: Floats = table("places", 1 + len(GAINS), "features")
    numbers: Ints = table("places", dtype=np.int64)


@step
def is_full(reservoir: Reservoir) -> bool:
    return reservoir.seen >= reservoir.places and reservoir.places < reservoir.most


@long_step
def take(reservoir: Reservoir, row: Doubles) -> None:
    sample = reservoir.scaler
    scaler.observe(sample, row)
    for k in range(sample.readmissions):
        j = sample.readmitted[k]
        for place in range(reservoir.places):
            for part in range(1 + len(GAINS)):
                reservoir.kept[place, part, j] = math.nan
        for scale in range(len(GAINS)):
            reservoir.averages[scale, j] = sample.mean[j]
    scaler.read(sample, row)
    for i in range(0, reservoir.features, LANES):
        mean, seen = load(sample.mean, i), load(sample.seen, i)
        reach = if_less(SETTLED, seen, REACH * sqrt(load(sample.peak_variance, i)), math.inf)
        values = clip(load(sample.tame, i), mean - reach, mean + reach)
        present = scaler.usable(sample, i, load_unpadded(row, i))
        for scale in range(len(GAINS)):
            average, gain = load(reservoir.averages, scale, i), select(present, maximum(1.0 / seen, GAINS[scale]), 0.0)
            store(average + gain * (values - average), reservoir.averages, scale, i)
    reservoir.seen += 1
    place = reservoir.seen - 1 if reservoir.seen <= reservoir.places else scramble(reservoir.seen) % reservoir.seen
    if place < reservoir.places:
        reservoir.numbers[place] = reservoir.seen
        for j in range(reservoir.features):
            reservoir.kept[place, 0, j] = sample.tame[j]
            for scale in range(len(GAINS)):
                reservoir.kept[place, 1 + scale, j] = reservoir.averages[scale, j]
        for k in range(sample.gaps):
            reservoir.kept[place, 0, sample.missing[k]] = math.nan


@kernel
def take_all(reservoir: Reservoir, rows: Doubles) -> None:
    for i in range(rows.shape[0]):
        take(reservoir, rows[i])
