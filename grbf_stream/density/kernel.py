"""The adapting density: the same mixture at several resolutions, with the least likely samples held apart.

A fine mixture sees more, but absorbs the anomalies that it is fed. The coarse levels do not. Its ln A(x) is the
mean of the levels', lowered by the sample's remoteness from the landmarks.
"""

import math

from grbf_stream._compiled.compiler import kernel, long_step, step
from grbf_stream._compiled.state import State
from grbf_stream.arrays import Doubles, Floats, Ints
from grbf_stream.density import landmarks, tail
from grbf_stream.density.landmarks import Landmarks
from grbf_stream.density.tail import Tail
from grbf_stream.mixture import annealing, growth, mixture, scaler
from grbf_stream.mixture.annealing import Age, Span
from grbf_stream.mixture.growth import Plan
from grbf_stream.mixture.mixture import TAILS, Mixture
from grbf_stream.mixture.scaler import Scaler
from grbf_stream.rows.batch import ASK, LEARN, LOG_LIKELIHOOD, MOVING, NOVELTY, THRESHOLD

CAPS = (1, 8, 24)  # neurons on each level
LANDMARK_SAY = 0.8  # at 1, remoteness would count as the same distance does in a field's tail
MEMORY = 4000.0  # samples that each level remembers
TRUSTING = 32  # samples before any is held apart
MOVING_GAIN = 0.2


class Density(State):
    age: Age
    anneal: Span
    scaler: Scaler
    mixture: Mixture
    landmarks: Landmarks
    tail: Tail
    moving: float  # the moving average of ln A
    alpha: float  # the share of normal samples that may fall below the threshold


@long_step
def _compare(levels: Mixture, sample: Scaler, x: Floats) -> None:
    """Put every level's nearest neurons on one shortlist, which serves for scoring and for learning."""
    mixture.survey(levels, sample, x)
    for level in range(len(CAPS)):
        mixture.enlist(levels, level, level, growth.LEARNERS)
    mixture.evaluate(levels, sample, x)


@step
def _log_activity(model: Density, row: Doubles) -> float:
    sample, levels = model.scaler, model.mixture
    scaler.read(sample, row)
    _compare(levels, sample, sample.x)
    if not levels.count:
        return 0.0
    product, exponent = mixture.activate_each(levels, mixture.log_answers(levels, sample.gaps), 0, len(CAPS) - 1)
    for level in range(len(CAPS)):
        product /= mixture.census(levels, level, level)[1]
    remoteness = landmarks.remoteness(model.landmarks, sample)
    return (exponent + math.log(product)) / len(CAPS) - LANDMARK_SAY * (TAILS + sample.features) * remoteness


@long_step
def _refresh(model: Density) -> None:
    growth.refresh(model.mixture, model.scaler, annealing.progress(model.age, model.anneal))


@step
def _learn(model: Density, row: Doubles, nll: float) -> None:
    sample, levels = model.scaler, model.mixture
    is_held_apart = model.tail.seen >= TRUSTING and nll > model.tail.ordinary
    if levels.count:
        tail.learn(model.tail, nll)
    scaler.observe(sample, row)
    for k in range(sample.readmissions):
        j = sample.readmitted[k]
        mean, variance = sample.mean[j], scaler.variance_of(sample, j)
        growth.forget(levels, j, mean, variance)
        landmarks.forget(model.landmarks, j, mean, variance)
    if sample.readmissions:
        _refresh(model)
        scaler.read(sample, row)
    if not is_held_apart:
        if sample.readmissions or scaler.is_clipped(sample):
            _compare(levels, sample, sample.tame)
        landmarks.offer(model.landmarks, sample)
        growth.share_out(levels, sample, 0, len(CAPS) - 1)
        for level in range(len(CAPS)):
            cap = CAPS[level]
            growth.adapt(levels, sample, level, Plan(level, level, cap, MEMORY / cap, level == len(CAPS) - 1))
    growth.age(levels)
    if growth.is_due(levels):
        _refresh(model)


@step
def room_needed(model: Density) -> int:
    """A neuron on each level, until there may be enough samples for one to split."""
    is_young = model.mixture.learned + 2 < growth.SPLIT_MASS and model.mixture.count <= len(CAPS)
    return len(CAPS) if is_young else sum(CAPS)


@kernel
def run(model: Density, rows: Doubles, steps: Doubles, modes: Ints, scores: Doubles, start: int) -> int:
    """Put each row's scores in `scores`, then learn it. Returns the first row that found no room."""
    usual = model.tail
    for i in range(start, rows.shape[0]):
        if modes[i] == LEARN and model.mixture.neurons < room_needed(model):
            return i
        if model.mixture.is_stale:
            _refresh(model)
        log_activity = _log_activity(model, rows[i])
        threshold = -tail.beyond(usual.edge, usual.slope, model.alpha)
        if modes[i] != ASK:
            floored = max(log_activity, 2.0 * threshold + usual.middle) if usual.seen > TRUSTING else log_activity
            model.moving += (MOVING_GAIN if usual.seen > 1 else 1.0) * (floored - model.moving)
        scores[i, LOG_LIKELIHOOD] = log_activity
        scores[i, MOVING] = model.moving
        novelty = tail.novelty(-log_activity, usual.lasting_middle, usual.lasting_edge)
        scores[i, NOVELTY] = novelty if usual.seen else 0.0
        scores[i, THRESHOLD] = threshold
        if modes[i] == LEARN:
            annealing.count(model.age, steps[i])
            if scaler.has_values(rows[i]):
                _learn(model, rows[i], -log_activity)
    return rows.shape[0]
