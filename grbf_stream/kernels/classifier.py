"""The classifier: the class mixtures, the layers beside them, and their pool."""

import math

from grbf_stream.kernels import (
    exemplars,
    frame,
    growth,
    hidden,
    metric,
    mixture,
    pool,
    recent,
    schedule,
    sequence,
    vectors,
    votes,
)
from grbf_stream.kernels.arrays import Doubles, Floats, Ints
from grbf_stream.kernels.batch import LEARN, UNLABELLED
from grbf_stream.kernels.compiler import kernel, long_step, step
from grbf_stream.kernels.exemplars import MOST_EXEMPLARS, Exemplars
from grbf_stream.kernels.frame import Frame
from grbf_stream.kernels.growth import ROOM, Plan
from grbf_stream.kernels.hidden import Hidden
from grbf_stream.kernels.lanes import LANES, if_less, load, log, sqrt, store
from grbf_stream.kernels.mixture import Mixture
from grbf_stream.kernels.pool import Pool
from grbf_stream.kernels.recent import Recent
from grbf_stream.kernels.schedule import Clock, Span
from grbf_stream.kernels.search import LAST_GROUP
from grbf_stream.kernels.sequence import Sequence
from grbf_stream.kernels.state import State, axis, scratch, table

SLOW, FAST, FINE, HIDDEN, SEQUENCE, LAST_LABEL, LATELY = range(7)
FIRST_WEIGHTS = (0.4, 0.1, 0.4, 0.2, 0.05, 0.05, 0.05)

SHORTLIST = 12
MOST_NEURONS = 256
MEMORY = 90.0
DOUBT = 1e-3
LATELY_GAIN = 0.25
SURE = 0.85  # the hidden layer learns the pool's answer to an unlabelled sample when it is this likely
UNLABELLED_WEIGHT = 0.1  # in Σ_f


class Classifier(State):
    features: int = axis()
    classes: int = axis()
    layers: int = axis()
    clock: Clock
    anneal: Span
    frame: Frame
    slow: Mixture
    fast: Recent
    fine: Exemplars
    hidden: Hidden
    sequence: Sequence
    last_label: Sequence  # the same from one label to the next, whatever came between
    lately: Floats = table("classes+")  # the moving average of the slow layer's log probabilities
    pool: Pool
    known: Floats = table("classes+")  # each class's samples, up to 2²⁴
    known_count: int
    middle: Floats = table("features+")
    per_spread: Floats = table("features+")

    ballots: Floats = table("layers", "classes+", scratch=True)
    has_voted: int = scratch()  # the next row is the one just scored, so its votes stand
    is_late: int = scratch()  # the next row was scored some time ago, with the votes in `earlier`
    earlier: Floats = table("layers", "classes+", scratch=True)


@long_step
def _vote(model: Classifier, row: Doubles) -> None:
    sample, slow, ballots = model.frame, model.slow, model.ballots
    frame.read(sample, row)
    mixture.survey(slow, sample, sample.tame)
    if not model.known_count:
        return
    mixture.shortlist(slow, sample, sample.tame, 0, LAST_GROUP, SHORTLIST)
    mixture.activate(slow, mixture.log_fields(slow, sample.gaps) + log(load(slow.weights, 0)))
    votes.tally(ballots[SLOW], slow.groups, slow.activations, slow.listed)
    votes.cast(ballots[SLOW], ballots[SLOW], DOUBT)
    recent.vote(model.fast, sample, model.known, ballots[FAST])
    exemplars.vote(model.fine, sample, model.per_spread, ballots[FINE])
    hidden.vote(model.hidden, sample, model.middle, model.per_spread, model.known, ballots[HIDDEN])
    sequence.vote(model.sequence, model.known_count, ballots[SEQUENCE])
    sequence.vote(model.last_label, model.known_count, ballots[LAST_LABEL])
    vectors.assign(ballots[LATELY], 1.0, model.lately)
    pool.combine(model.pool, ballots, model.known)


@long_step
def _refresh(model: Classifier) -> None:
    growth.refresh(model.slow, model.frame, schedule.progress(model.clock, model.anneal))
    recent.refresh(model.fast, model.frame, model.known)


@step
def _observe(model: Classifier, row: Doubles) -> None:
    sample = model.frame
    frame.observe(sample, row)
    for i in range(0, model.features, LANES):
        store(load(sample.mean, i), model.middle, i)
        per_spread = 1.0 / sqrt(frame.variances(sample, i))
        store(if_less(0.0, load(sample.peak_variance, i), per_spread, 0.0), model.per_spread, i)
    for k in range(sample.readmissions):
        j = sample.readmitted[k]
        mean, variance = sample.mean[j], frame.variance_of(sample, j)
        growth.forget(model.slow, j, mean, variance)
        recent.forget(model.fast, j, mean, variance, model.known)
        exemplars.forget(model.fine, j, mean)
    exemplars.follow(model.fine, model.middle, model.per_spread)
    if sample.readmissions:
        _refresh(model)
        _vote(model, row)


@step
def _learn_unlabelled(model: Classifier) -> None:
    slow, answer = model.slow, model.pool.probabilities
    vectors.assign(model.sequence.belief, 1.0, answer)
    if not model.frame.gaps:
        vectors.subtract(slow.deviation, model.frame.tame, slow.centres[mixture.strongest(slow)])
        metric.learn(slow.metric, UNLABELLED_WEIGHT, slow.deviation)
    label = votes.likeliest(answer, model.classes)
    if answer[label] > SURE:
        hidden.learn(model.hidden, label)


@step
def _learn_labelled(model: Classifier, label: int) -> None:
    sample = model.frame
    if model.known[label]:
        ballots = model.earlier if model.is_late else model.ballots
        if model.is_late:
            pool.combine(model.pool, ballots, model.known)
        pool.learn(model.pool, ballots, label)
        exemplars.weigh_features(model.fine, sample.tame, label)
        hidden.learn(model.hidden, label)
    else:
        model.known_count += 1
        model.slow.refresh_due, model.lately[label] = 0, math.log(DOUBT)
    model.known[label] += 1.0
    growth.learn(model.slow, sample, label, Plan(0, LAST_GROUP, MOST_NEURONS, MEMORY, True))
    growth.age(model.slow)
    recent.learn(model.fast, sample, label, 1.0 * model.known[label])
    exemplars.keep(model.fine, sample.tame, label)
    sequence.learn(model.sequence, label, model.known_count)
    sequence.learn(model.last_label, label, model.known_count)
    if growth.is_due(model.slow):
        _refresh(model)


@kernel
def run(model: Classifier, rows: Doubles, times: Doubles, labels: Ints, modes: Ints, out: Doubles, start: int) -> int:
    """Put each row's class probabilities in `out`, then learn it. Returns the first row that found no room."""
    for i in range(start, rows.shape[0]):
        if modes[i] == LEARN and labels[i] != UNLABELLED:
            is_full = model.fine.places < MOST_EXEMPLARS and model.fine.born == model.fine.places
            if is_full or model.slow.count + ROOM > model.slow.neurons:
                return i
        if model.slow.is_stale:
            _refresh(model)
        if not model.has_voted:
            _vote(model, rows[i])
        whole = 1e-300
        for k in range(out.shape[1]):
            whole += model.pool.probabilities[k]
        for k in range(out.shape[1]):
            out[i, k] = model.pool.probabilities[k] / whole
        if modes[i] == LEARN:
            schedule.tick(model.clock, times[i])
            _observe(model, rows[i])
            vectors.assign(model.lately, 1.0 - LATELY_GAIN, model.lately)
            vectors.add(model.lately, LATELY_GAIN, model.ballots[SLOW])
            if labels[i] != UNLABELLED:
                _learn_labelled(model, labels[i])
            elif model.known_count:
                _learn_unlabelled(model)
        model.has_voted = model.is_late = 0
    return rows.shape[0]
