"""An even draw from a stream, each row with the moving averages that led up to it. References are fitted to these."""

import math

import numpy as np

from grbf_stream.kernels import frame
from grbf_stream.kernels.arrays import Doubles, Floats, Ints
from grbf_stream.kernels.compiler import kernel, long_step, step
from grbf_stream.kernels.frame import Frame
from grbf_stream.kernels.landmarks import scramble
from grbf_stream.kernels.lanes import LANES, clip, if_less, load, load_unpadded, maximum, select, sqrt, store
from grbf_stream.kernels.state import State, axis, table

GAINS = (0.1, 0.01)  # of the fast and the slow moving average
REACH = 4.0  # standard deviations at which a value is clipped before it is averaged
SETTLED = 32  # values before that clipping starts


class Sampler(State):
    features: int = axis()
    places: int = axis()
    most: int  # the places that it may grow to
    seen: int
    frame: Frame
    averages: Doubles = table(len(GAINS), "features+", dtype=np.float64)
    kept: Floats = table("places", 1 + len(GAINS), "features")
    numbers: Ints = table("places", dtype=np.int64)


@step
def is_full(sampler: Sampler) -> bool:
    return sampler.seen >= sampler.places and sampler.places < sampler.most


@long_step
def take(sampler: Sampler, row: Doubles) -> None:
    sample = sampler.frame
    frame.observe(sample, row)
    for k in range(sample.readmissions):
        j = sample.readmitted[k]
        for place in range(sampler.places):
            for part in range(1 + len(GAINS)):
                sampler.kept[place, part, j] = math.nan
        for scale in range(len(GAINS)):
            sampler.averages[scale, j] = sample.mean[j]
    frame.read(sample, row)
    for i in range(0, sampler.features, LANES):
        mean, seen = load(sample.mean, i), load(sample.seen, i)
        reach = if_less(SETTLED, seen, REACH * sqrt(load(sample.peak_variance, i)), math.inf)
        values = clip(load(sample.tame, i), mean - reach, mean + reach)
        present = frame.usable(sample, i, load_unpadded(row, i))
        for scale in range(len(GAINS)):
            average, gain = load(sampler.averages, scale, i), select(present, maximum(1.0 / seen, GAINS[scale]), 0.0)
            store(average + gain * (values - average), sampler.averages, scale, i)
    sampler.seen += 1
    place = sampler.seen - 1 if sampler.seen <= sampler.places else scramble(sampler.seen) % sampler.seen
    if place < sampler.places:
        sampler.numbers[place] = sampler.seen
        for j in range(sampler.features):
            sampler.kept[place, 0, j] = sample.tame[j]
            for scale in range(len(GAINS)):
                sampler.kept[place, 1 + scale, j] = sampler.averages[scale, j]
        for k in range(sample.gaps):
            sampler.kept[place, 0, sample.missing[k]] = math.nan


@kernel
def take_all(sampler: Sampler, rows: Doubles) -> None:
    for i in range(rows.shape[0]):
        take(sampler, rows[i])
