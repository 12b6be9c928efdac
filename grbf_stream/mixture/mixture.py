"""The central layer: groups of Student-t neurons, and their answer to a sample.

A group is a class, a level of the density or a taught state. Plain distances in the space that Σ_f whitens
pick a shortlist, and only that is evaluated in full.
"""

import math

import numpy as np

from grbf_stream._compiled import search, vectors
from grbf_stream._compiled.compiler import long_step, step
from grbf_stream._compiled.lanes import (
    LANES,
    Lanes,
    below,
    clip,
    exp,
    highest,
    leading,
    load,
    log,
    select,
    spread,
    store,
    total,
)
from grbf_stream._compiled.state import State, axis, scratch, table
from grbf_stream.arrays import Floats, Places
from grbf_stream.mixture import local_axes, metric
from grbf_stream.mixture.local_axes import LocalAxes
from grbf_stream.mixture.metric import Metric
from grbf_stream.mixture.moments import Moments
from grbf_stream.mixture.scaler import Scaler

TAILS = 4.0  # ν of the Student-t fields
LEAST_WEIGHT = 1e-3
NO_ANSWER = -1e30


class Mixture(State):
    features: int = axis()
    neurons: int = axis()
    count: int
    metric: Metric
    moments: Moments
    axes: LocalAxes  # in whitened space, where σ_f = 1
    centres: Floats = table("neurons", "features+")
    beacons: Floats = table("neurons/", "features", LANES)
    group: Floats = table("neurons+")
    mass: Floats = table("neurons+")  # n_r
    unfactored: Floats = table("neurons+")  # mass taken since the neuron was last rebuilt for its own sake
    activity: Floats = table("neurons+")  # recent ⟨a_r⟩, which serves as the weight P_r
    log_scale: Floats = table("neurons+")  # −½ ln det Σ_r
    coupling: float  # μ
    log_constant: float
    learned: int
    refresh_due: int
    is_stale: int  # set when the features change: nothing can be scored before a refresh

    distances: Floats = table("neurons+", scratch=True)
    listed: int = scratch()
    shortlist: Places = table(2 * LANES, dtype=np.int32, scratch=True)
    groups: Floats = table(LANES, scratch=True)
    squares: Floats = table(LANES, scratch=True)  # Mahalanobis, over the values that are present
    log_scales: Floats = table(LANES, scratch=True)
    log_volumes: Floats = table(LANES, scratch=True)  # of the missing values
    weights: Floats = table(LANES, scratch=True)
    activations: Floats = table(LANES, scratch=True)  # a_r
    deviation: Floats = table("features+", scratch=True)
    shared: Floats = table("features+", scratch=True)  # the deviation, whitened by Σ_f
    whitened: Floats = table("features+", scratch=True)  # and by Σ_r
    blind: Floats = table("features", "features+", scratch=True)
    unknown: Floats = table("features", "features+", scratch=True)


@step
def student_constant(size: int) -> float:
    """ln of the peak density of a unit Student-t field in `size` dimensions."""
    return math.lgamma(0.5 * (TAILS + size)) - math.lgamma(0.5 * TAILS) - 0.5 * size * math.log(TAILS * math.pi)


@step
def survey(mixture: Mixture, scaler: Scaler, x: Floats) -> None:
    """Measure the plain distance from `x`, a form of the scaler's sample, to every centre."""
    mixture.listed = 0
    metric.locate(mixture.metric, scaler, x)
    metric.measure(mixture.metric, scaler.gaps, mixture.beacons, mixture.count, mixture.distances)


@long_step
def _marginalise(mixture: Mixture, scaler: Scaler, r: int) -> float:
    """Move the missing values to their conditional means under neuron r; return ½ ln det of their precision.

    Afterwards the outer products of the rows of `unknown` sum to their conditional covariance.
    """
    for k in range(scaler.gaps):
        j = scaler.missing[k]
        vectors.clear(mixture.unknown[k])
        mixture.unknown[k, j] = 1.0
        if mixture.axes.rank:
            local_axes.whiten(mixture.axes, r, mixture.metric.whitener[j], mixture.blind[k])
        else:
            vectors.assign(mixture.blind[k], 1.0, mixture.moments.whitener[r, j])
    log_volume = vectors.orthonormalise(mixture.blind, mixture.unknown, scaler.gaps)
    for k in range(scaler.gaps):
        along = -1.0 * vectors.dot(mixture.blind[k], mixture.whitened)
        vectors.add(mixture.whitened, along, mixture.blind[k])
        vectors.add(mixture.deviation, along, mixture.unknown[k])
    return log_volume


@step
def compare(mixture: Mixture, scaler: Scaler, x: Floats, r: int) -> tuple[float, float]:
    """The squared length of x − c_r under Σ_r, and the missing values' log volume.

    If there are any, `deviation` is left at x − c_r, with those values as the neuron expects them.
    """
    whitened = mixture.whitened
    vectors.subtract(mixture.deviation, x, mixture.centres[r])
    if mixture.axes.rank:
        metric.deviation(mixture.metric, mixture.beacons, r, mixture.shared)
        if not scaler.gaps:
            return local_axes.squared_length(mixture.axes, r, mixture.shared), 0.0
        local_axes.whiten(mixture.axes, r, mixture.shared, whitened)
    else:
        vectors.combine(whitened, mixture.deviation, mixture.moments.whitener[r], True)
    log_volume = _marginalise(mixture, scaler, r) if scaler.gaps else 0.0
    return vectors.dot(whitened, whitened), log_volume


@step
def enlist(mixture: Mixture, first: int, last: int, length: int) -> None:
    """Add to the shortlist the `length` nearest neurons of groups `first` to `last`, after `survey`."""
    free = mixture.shortlist[mixture.listed :]
    mixture.listed += search.nearest_among(mixture.distances, mixture.group, mixture.count, (first, last), length, free)


@step
def evaluate(mixture: Mixture, scaler: Scaler, x: Floats) -> None:
    """Compare `x` with each neuron on the shortlist."""
    squares = log_volumes = log_scales = activity = groups = spread(0.0)
    for i in range(mixture.listed):
        r, place = mixture.shortlist[i], 1 << i
        square, log_volume = compare(mixture, scaler, x, r)
        squares, log_volumes = select(place, square, squares), select(place, log_volume, log_volumes)
        log_scales = select(place, mixture.log_scale[r], log_scales)
        activity = select(place, mixture.activity[r], activity)
        groups = select(place, mixture.group[r], groups)
    store(clip(squares, 0.0, 1e37), mixture.squares, 0)
    store(log_volumes, mixture.log_volumes, 0)
    store(log_scales, mixture.log_scales, 0)
    store(activity + LEAST_WEIGHT, mixture.weights, 0)
    store(groups, mixture.groups, 0)


@step
def shortlist(mixture: Mixture, scaler: Scaler, x: Floats, first: int, last: int, length: int) -> None:
    """Evaluate the `length` nearest neurons of groups `first` to `last`, after `survey`."""
    mixture.listed = 0
    enlist(mixture, first, last, length)
    evaluate(mixture, scaler, x)


@step
def if_of(mixture: Mixture, group: int, then: Lanes, otherwise: Lanes) -> Lanes:
    """`then` at the group's places on the shortlist."""
    return search.if_member(mixture.groups, 0, mixture.listed, (group, group), then, otherwise)


@step
def narrow(mixture: Mixture, group: int, length: int) -> bool:
    """Take all but the group's first `length` neurons out of their groups on the shortlist, if it has so many."""
    places = rest = below(0.0, if_of(mixture, group, spread(1.0), 0.0))
    for _ in range(length):
        if not rest:
            return False
        rest &= rest - 1
    store(select(places ^ rest, group, -1.0), mixture.groups, 0)
    return True


@step
def log_fields(mixture: Mixture, gaps: int) -> Lanes:
    """ln p(x|r) of the shortlist, for the values that are present, up to a constant."""
    tail = 0.5 * (TAILS + mixture.features - gaps) * log(1.0 + load(mixture.squares, 0) * (1.0 / TAILS))
    return leading(mixture.listed, load(mixture.log_scales, 0) - load(mixture.log_volumes, 0) - tail, NO_ANSWER)


@step
def log_answers(mixture: Mixture, gaps: int) -> Lanes:
    """The terms of ln A(x) (6) on the shortlist, in units of each feature's spread. Weights are not normalised.

    A missing value counts as a typical one, so that samples with and without gaps share one threshold.
    """
    tail = 0.5 * (TAILS + mixture.features) * log(1.0 + (load(mixture.squares, 0) + gaps) * (1.0 / TAILS))
    terms = log(load(mixture.weights, 0)) + load(mixture.log_scales, 0) + mixture.log_constant - tail
    return leading(mixture.listed, terms, NO_ANSWER)


@step
def activate(mixture: Mixture, logs: Lanes) -> None:
    """Set the `activations` (7) from the logarithms of the shortlist's answers."""
    answers = exp(logs - highest(logs))
    store(answers * (1.0 / total(answers)), mixture.activations, 0)


@step
def activate_each(mixture: Mixture, logs: Lanes, first: int, last: int) -> tuple[float, float]:
    """`activate` within each group from `first` to `last`.

    The product of the groups' summed answers is the first result times e to the second.
    """
    tops = spread(0.0)
    sums = spread(1.0)
    product = 1.0
    exponent = 0.0
    for group in range(first, last + 1):
        top = highest(if_of(mixture, group, logs, NO_ANSWER))
        tops, exponent = if_of(mixture, group, spread(top), tops), exponent + top
    answers = exp(logs - tops)
    for group in range(first, last + 1):
        whole = total(if_of(mixture, group, answers, 0.0))
        sums, product = if_of(mixture, group, spread(whole), sums), product * whole
    store(answers / sums, mixture.activations, 0)
    return product, exponent


@step
def strongest(mixture: Mixture) -> int:
    """The shortlist's most active neuron."""
    best = 0
    for i in range(1, mixture.listed):
        if mixture.activations[i] > mixture.activations[best]:
            best = i
    return mixture.shortlist[best]


@step
def census(mixture: Mixture, first: int, last: int) -> tuple[int, float]:
    """The number of neurons in groups `first` to `last`, and their summed weights."""
    count = weight = spread(0.0)
    for i in range(0, mixture.count, LANES):
        inside = search.if_member(mixture.group, i, mixture.count, (first, last), spread(1.0), 0.0)
        count, weight = count + inside, weight + inside * (load(mixture.activity, i) + LEAST_WEIGHT)
    return int(total(count)), 1.0 * total(weight)
