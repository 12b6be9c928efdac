"""The central layer: groups of Student-t neurons, and their answer to a sample.

A group is a class, a level of the density or a taught state. Plain distances in the space that Σ_f whitens
pick a shortlist, and only that is evaluated in full.
"""

import math

import numpy as np

from grbf_stream.kernels import local_axes, metric, search, vectors
from grbf_stream.kernels.compiler import step
from grbf_stream.kernels.frame import Frame
from grbf_stream.kernels.lanes import LANES, Lanes, exp, highest, if_less, load, log, numbered, spread, store, total
from grbf_stream.kernels.local_axes import LocalAxes
from grbf_stream.kernels.metric import Metric
from grbf_stream.kernels.moments import Moments
from grbf_stream.kernels.state import Floats, Ints, State, axis, scratch, table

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
    shortlist: Ints = table(LANES, dtype=np.int64, scratch=True)
    squares: Floats = table(LANES, scratch=True)  # Mahalanobis, over the values that are present
    log_scales: Floats = table(LANES, scratch=True)
    log_volumes: Floats = table(LANES, scratch=True)  # of the missing values
    weights: Floats = table(LANES, scratch=True)
    activations: Floats = table(LANES, scratch=True)  # a_r
    deviation: Floats = table("features+", scratch=True)
    whitened: Floats = table(2, "features+", scratch=True)
    blind: Floats = table("features", "features+", scratch=True)
    unknown: Floats = table("features", "features+", scratch=True)


@step
def survey(mixture: Mixture, frame: Frame, x: Floats) -> None:
    """Measure the plain distance from `x`, a form of the frame's sample, to every centre."""
    metric.locate(mixture.metric, frame, x)
    metric.measure(mixture.metric, frame.gaps, mixture.beacons, mixture.count, mixture.distances)


@step
def _marginalise(mixture: Mixture, frame: Frame, r: int) -> float:
    """Move the missing values to their conditional means under neuron r; return ½ ln det of their precision.

    Afterwards the outer products of the rows of `unknown` sum to their conditional covariance.
    """
    for k in range(frame.gaps):
        j = frame.missing[k]
        vectors.clear(mixture.unknown[k])
        mixture.unknown[k, j] = 1.0
        if mixture.axes.rank:
            local_axes.whiten(mixture.axes, r, mixture.metric.whitener[j], mixture.blind[k])
        else:
            vectors.assign(mixture.blind[k], 1.0, mixture.moments.whitener[r, j])
    log_volume = vectors.orthonormalise(mixture.blind, mixture.unknown, frame.gaps)
    for k in range(frame.gaps):
        along = -1.0 * vectors.dot(mixture.blind[k], mixture.whitened[0])
        vectors.add(mixture.whitened[0], along, mixture.blind[k])
        vectors.add(mixture.deviation, along, mixture.unknown[k])
    return log_volume


@step
def compare(mixture: Mixture, frame: Frame, x: Floats, r: int) -> tuple[float, float]:
    """Set `deviation` to x − c_r; return its squared length under Σ_r, and the missing values' log volume."""
    whitened = mixture.whitened[0]
    vectors.subtract(mixture.deviation, x, mixture.centres[r])
    if mixture.axes.rank:
        shared = mixture.whitened[1]
        for j in range(mixture.features):
            shared[j] = mixture.metric.z[j] - mixture.beacons[r // LANES, j, r % LANES]
        local_axes.whiten(mixture.axes, r, shared, whitened)
    else:
        vectors.combine(whitened, mixture.deviation, mixture.moments.whitener[r], mixture.features > LANES)
    log_volume = _marginalise(mixture, frame, r) if frame.gaps else 0.0
    return min(vectors.dot(whitened, whitened), 1e37), log_volume


@step
def shortlist(mixture: Mixture, frame: Frame, x: Floats, first: int, last: int, length: int) -> int:
    """Evaluate the `length` nearest neurons of groups `first` to `last`, after `survey`; return how many."""
    listed = search.nearest(mixture.distances, mixture.group, mixture.count, first, last, mixture.shortlist[:length])
    store(0.0, mixture.squares, 0)
    store(1.0, mixture.weights, 0)
    for i in range(listed):
        r = mixture.shortlist[i]
        mixture.squares[i], mixture.log_volumes[i] = compare(mixture, frame, x, r)
        mixture.log_scales[i], mixture.weights[i] = mixture.log_scale[r], mixture.activity[r] + LEAST_WEIGHT
    mixture.listed = listed
    return listed


@step
def log_fields(mixture: Mixture, gaps: int) -> Lanes:
    """ln p(x|r) of the shortlist, for the values that are present, up to a constant."""
    tail = 0.5 * (TAILS + mixture.features - gaps) * log(1.0 + load(mixture.squares, 0) * (1.0 / TAILS))
    fields = load(mixture.log_scales, 0) - load(mixture.log_volumes, 0) - tail
    return if_less(numbered(0), mixture.listed, fields, NO_ANSWER)


@step
def activate(mixture: Mixture, log_answers: Lanes) -> float:
    """Normalise the shortlist's answers into `activations` (7), and return the logarithm of their sum."""
    top = highest(log_answers)
    answers = exp(log_answers - top)
    whole = total(answers)
    store(answers * (1.0 / whole), mixture.activations, 0)
    return top + math.log(whole)


@step
def log_activity(mixture: Mixture, gaps: int, total_weight: float) -> float:
    """ln A(x) (6) over the shortlist, in units of each feature's spread; also sets `activations`.

    A missing value counts as a typical one, so that samples with and without gaps share one threshold.
    """
    tail = 0.5 * (TAILS + mixture.features) * log(1.0 + (load(mixture.squares, 0) + gaps) * (1.0 / TAILS))
    answers = log(load(mixture.weights, 0) * (1.0 / total_weight)) + load(mixture.log_scales, 0) - tail
    return activate(mixture, if_less(numbered(0), mixture.listed, answers, NO_ANSWER)) + mixture.log_constant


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
        inside = search.members(mixture.group, i, mixture.count, first, last)
        count += inside
        weight += inside * (load(mixture.activity, i) + LEAST_WEIGHT)
    return int(total(count)), 1.0 * total(weight)
