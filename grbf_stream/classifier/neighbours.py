"""The nearest-neighbours voter: kept samples (exemplars), under an L1 distance with learned relevances.

It wins where features are discrete, skewed or irrelevant.
"""

import math

import numpy as np

from grbf_stream._compiled import search, vectors
from grbf_stream._compiled.compiler import step
from grbf_stream._compiled.lanes import (
    LANES,
    Lanes,
    exp,
    if_less,
    leading,
    load,
    log,
    lowest,
    maximum,
    select,
    spread,
    sqrt,
    store,
    total,
)
from grbf_stream._compiled.state import State, axis, scratch, table
from grbf_stream.arrays import Floats, Places
from grbf_stream.classifier import sketch, votes
from grbf_stream.classifier.sketch import Sketch
from grbf_stream.mixture.scaler import Scaler

MOST_EXEMPLARS = 2048
FALL_OFF = 8.0  # a neighbour's say falls with this power of its distance
RELEVANCE_RATE = 0.4
RELEVANCE_KEEP = 0.999
RELEVANCE_START = 1e-2
LEAST_LOG_RELEVANCE = -5.0
DOUBT = 1e-3
WELL_PREDICTED = 0.9
NEAREST = 1e-3  # per feature: added to every distance, so that an exact match does not silence the rest


class Neighbours(State):
    features: int = axis()
    places: int = axis()
    born: int
    rows: Floats = table("places", "features+")
    sketch: Sketch  # of the rows, which picks the neighbours
    label: Floats = table("places+")
    log_relevance: Floats = table("features+")
    squared_gradient: Floats = table("features+")

    scales: Floats = table("features+", scratch=True)
    listed: int = scratch()
    neighbours: Places = table(LANES, dtype=np.int32, scratch=True)
    reach: Floats = table(LANES, scratch=True)
    names: Floats = table(LANES, scratch=True)  # the neighbours' labels
    say: Floats = table(LANES, scratch=True)
    blame: Floats = table(LANES, scratch=True)


@step
def count(layer: Neighbours) -> int:
    return min(layer.born, MOST_EXEMPLARS)


@step
def vote(layer: Neighbours, scaler: Scaler, per_spread: Floats, out: Floats) -> None:
    x, scales = scaler.tame, layer.scales
    for i in range(0, x.size, LANES):
        store(exp(load(layer.log_relevance, i)) * load(per_spread, i), scales, i)
    for k in range(scaler.gaps):
        scales[scaler.missing[k]] = 0.0
    sketch.measure(layer.sketch, x, scales, count(layer))
    layer.listed = search.nearest(layer.sketch.distances, count(layer), layer.neighbours)
    reach = names = spread(1e20)
    for n in range(layer.listed):
        r, sums = layer.neighbours[n], spread(0.0)
        for i in range(0, x.size, LANES):
            sums += load(scales, i) * abs(load(layer.rows, r, i) - load(x, i))
        reach, names = select(1 << n, total(sums), reach), select(1 << n, layer.label[r], names)
    reach += NEAREST * layer.features + 1e-9
    say = leading(layer.listed, exp(-FALL_OFF * log(reach / lowest(reach))), 0.0)
    store(reach, layer.reach, 0)
    store(names, layer.names, 0)
    store(say * (1.0 / (total(say) + 1e-30)), layer.say, 0)
    votes.tally(out, layer.names, layer.say, layer.listed)
    votes.cast(out, out, DOUBT)


@step
def _is_of(layer: Neighbours, label: int) -> Lanes:
    return if_less(abs(load(layer.names, 0) - label), 0.5, 1.0, 0.0)


@step
def agreement(layer: Neighbours, label: int) -> float:
    """The share of the last vote that went to `label`."""
    return total(load(layer.say, 0) * _is_of(layer, label))


@step
def weigh_features(layer: Neighbours, x: Floats, label: int) -> None:
    """One AdaGrad step on the log loss of the last vote."""
    right = agreement(layer, label)
    if not 0.0 < right < 0.999:
        return
    errors = right - _is_of(layer, label)
    store(load(layer.say, 0) * errors * (FALL_OFF / (right + 0.1)) / load(layer.reach, 0), layer.blame, 0)
    sums = spread(0.0)
    for i in range(0, x.size, LANES):
        slope = spread(0.0)
        for n in range(layer.listed):
            slope += layer.blame[n] * abs(load(x, i) - load(layer.rows, layer.neighbours[n], i))
        slope *= load(layer.scales, i)
        squares = RELEVANCE_KEEP * load(layer.squared_gradient, i) + slope * slope + 1e-12
        log_relevance = load(layer.log_relevance, i) + RELEVANCE_RATE * slope / sqrt(squares + RELEVANCE_START)
        store(squares, layer.squared_gradient, i)
        store(log_relevance, layer.log_relevance, i)
        sums += leading(layer.features - i, exp(log_relevance), 0.0)
    excess = math.log(total(sums) / layer.features)
    for i in range(0, x.size, LANES):
        log_relevance = load(layer.log_relevance, i) - excess
        floored = maximum(log_relevance, LEAST_LOG_RELEVANCE)
        store(leading(layer.features - i, floored, 0.0), layer.log_relevance, i)


@step
def keep(layer: Neighbours, x: Floats, label: int) -> None:
    """Keep the sample, while there is room or if it was predicted badly. It takes the oldest one's place."""
    if layer.born >= MOST_EXEMPLARS and agreement(layer, label) >= WELL_PREDICTED:
        return
    r = layer.born % MOST_EXEMPLARS
    layer.born += 1
    layer.label[r] = label
    vectors.assign(layer.rows[r], 1.0, x)
    sketch.put(layer.sketch, r, x)


@step
def follow(layer: Neighbours, middle: Floats, per_spread: Floats) -> None:
    """Keep the sketch fit for the features' present means and spreads."""
    if not sketch.fits(layer.sketch, middle, per_spread):
        sketch.lay(layer.sketch, middle, per_spread, layer.rows[: count(layer)])


@step
def forget(layer: Neighbours, j: int, mean: float) -> None:
    """`follow` must come next."""
    layer.log_relevance[j] = layer.squared_gradient[j] = layer.sketch.per_step[j] = 0.0
    for r in range(count(layer)):
        layer.rows[r, j] = mean
