"""The fine layer: small neurons born on single samples, under an L1 distance with learned relevances.

It wins where features are discrete, skewed or irrelevant.
"""

import math

import numpy as np

from grbf_stream.kernels import search, vectors, votes
from grbf_stream.kernels.compiler import step
from grbf_stream.kernels.frame import Frame
from grbf_stream.kernels.lanes import LANES, exp, if_less, load, log, maximum, numbered, spread, sqrt, store, total
from grbf_stream.kernels.state import Floats, Ints, State, axis, scratch, table

MOST_EXEMPLARS = 2048
FALL_OFF = 8.0  # a neighbour's say falls with this power of its distance
RELEVANCE_RATE = 0.4
RELEVANCE_KEEP = 0.999
RELEVANCE_START = 1e-2
LEAST_LOG_RELEVANCE = -5.0
DOUBT = 1e-3
WELL_PREDICTED = 0.9
NEAREST = 1e-3  # per feature: added to every distance, so that an exact match does not silence the rest


class Exemplars(State):
    features: int = axis()
    places: int = axis()
    born: int
    rows: Floats = table("places", "features+")
    beacons: Floats = table("places/", "features", LANES)
    label: Floats = table("places+")
    log_relevance: Floats = table("features+")
    squared_gradient: Floats = table("features+")

    scales: Floats = table("features+", scratch=True)
    gradient: Floats = table("features+", scratch=True)
    distances: Floats = table("places+", scratch=True)
    listed: int = scratch()
    neighbours: Ints = table(LANES, dtype=np.int64, scratch=True)
    reach: Floats = table(LANES, scratch=True)
    say: Floats = table(LANES, scratch=True)


@step
def count(layer: Exemplars) -> int:
    return min(layer.born, MOST_EXEMPLARS)


@step
def vote(layer: Exemplars, frame: Frame, per_spread: Floats, out: Floats) -> None:
    x, scales = frame.tame, layer.scales
    for i in range(0, x.size, LANES):
        store(exp(load(layer.log_relevance, i)) * load(per_spread, i), scales, i)
    for k in range(frame.gaps):
        scales[frame.missing[k]] = 0.0
    for block in range((count(layer) + LANES - 1) // LANES):
        sums = spread(NEAREST * layer.features + 1e-9)
        for j in range(layer.features):
            sums += scales[j] * abs(load(layer.beacons, block, j, 0) - x[j])
        store(sums, layer.distances, block * LANES)
    layer.listed = search.nearest(layer.distances, layer.label, count(layer), 0, search.LAST_GROUP, layer.neighbours)
    store(1.0, layer.reach, 0)
    for i in range(layer.listed):
        layer.reach[i] = layer.distances[layer.neighbours[i]]
    say = if_less(numbered(0), layer.listed, exp(-FALL_OFF * log(load(layer.reach, 0) / layer.reach[0])), 0.0)
    store(say * (1.0 / (total(say) + 1e-30)), layer.say, 0)
    vectors.clear(out)
    for i in range(layer.listed):
        out[int(layer.label[layer.neighbours[i]])] += layer.say[i]
    votes.cast(out, out, DOUBT)


@step
def agreement(layer: Exemplars, label: int) -> float:
    """The share of the last vote that went to `label`."""
    share = 0.0
    for i in range(layer.listed):
        share += layer.say[i] * (layer.label[layer.neighbours[i]] == label)
    return share


@step
def weigh_features(layer: Exemplars, x: Floats, label: int) -> None:
    """One AdaGrad step on the log loss of the last vote."""
    right = agreement(layer, label)
    if not 0.0 < right < 0.999:
        return
    gradient = layer.gradient
    vectors.clear(gradient)
    for n in range(layer.listed):
        r = layer.neighbours[n]
        blame = layer.say[n] * (right - (layer.label[r] == label)) / (right + 0.1) * FALL_OFF / layer.reach[n]
        for i in range(0, x.size, LANES):
            store(load(gradient, i) + blame * abs(load(x, i) - load(layer.rows, r, i)), gradient, i)
    sums = spread(0.0)
    for i in range(0, x.size, LANES):
        slope = load(gradient, i) * load(layer.scales, i)
        squares = RELEVANCE_KEEP * load(layer.squared_gradient, i) + slope * slope + 1e-12
        log_relevance = load(layer.log_relevance, i) + RELEVANCE_RATE * slope / sqrt(squares + RELEVANCE_START)
        store(squares, layer.squared_gradient, i)
        store(log_relevance, layer.log_relevance, i)
        sums += if_less(numbered(i), layer.features, exp(log_relevance), 0.0)
    excess = math.log(total(sums) / layer.features)
    for i in range(0, x.size, LANES):
        log_relevance = load(layer.log_relevance, i) - excess
        floored = maximum(log_relevance, LEAST_LOG_RELEVANCE)
        store(if_less(numbered(i), layer.features, floored, 0.0), layer.log_relevance, i)


@step
def keep(layer: Exemplars, x: Floats, label: int) -> None:
    """Keep the sample, while there is room or if it was predicted badly. It takes the oldest one's place."""
    if layer.born >= MOST_EXEMPLARS and agreement(layer, label) >= WELL_PREDICTED:
        return
    r = layer.born % MOST_EXEMPLARS
    layer.born += 1
    layer.label[r] = label
    vectors.assign(layer.rows[r], 1.0, x)
    for j in range(layer.features):
        layer.beacons[r // LANES, j, r % LANES] = x[j]


@step
def forget(layer: Exemplars, j: int, mean: float) -> None:
    layer.log_relevance[j] = layer.squared_gradient[j] = 0.0
    for r in range(count(layer)):
        layer.rows[r, j] = layer.beacons[r // LANES, j, r % LANES] = mean
