"""The classifier: the class mixtures, the voters beside them, and their stacking."""

import math

from grbf_stream._compiled import vectors
from grbf_stream._compiled.compiler import kernel, long_step, step
from grbf_stream._compiled.lanes import LANES, if_less, load, log, sqrt, store
from grbf_stream._compiled.search import LAST_GROUP
from grbf_stream._compiled.state import State, axis, scratch, table
from grbf_stream.arrays import Doubles, Floats, Ints
from grbf_stream.classifier import centroid, hidden, neighbours, sequence, stacking, votes
from grbf_stream.classifier.centroid import Centroid
from grbf_stream.classifier.hidden import Hidden
from grbf_stream.classifier.neighbours import MOST_EXEMPLARS, Neighbours
from grbf_stream.classifier.sequence import Sequence
from grbf_stream.classifier.stacking import Stacking
from grbf_stream.mixture import annealing, growth, metric, mixture, scaler
from grbf_stream.mixture.annealing import Age, Span
from grbf_stream.mixture.growth import ROOM, Plan
from grbf_stream.mixture.mixture import Mixture
from grbf_stream.mixture.scaler import Scaler
from grbf_stream.rows.batch import LEARN, UNLABELLED

MIXTURE, CENTROID, NEIGHBOURS, HIDDEN, SEQUENCE, LAST_LABEL, SMOOTHED = range(7)
FIRST_WEIGHTS = (0.4, 0.1, 0.4, 0.2, 0.05, 0.05, 0.05)

SHORTLIST = 12
MOST_NEURONS = 256
MEMORY = 90.0
DOUBT = 1e-3
SMOOTHING = 0.25
SURE = 0.85  # the hidden layer learns the stacked answer to an unlabelled sample when it is this likely
UNLABELLED_WEIGHT = 0.1  # in Σ_f


class Classifier(State):
    features: int = axis()
    classes: int = axis()
    layers: int = axis()
    age: Age
    anneal: Span
    scaler: Scaler
    mixture: Mixture
    centroid: Centroid
    neighbours: Neighbours
    hidden: Hidden
    sequence: Sequence
    last_label: Sequence  # the same from one label to the next, whatever came between
    smoothed: Floats = table("classes+")  # the moving average of the mixture's log probabilities
    stacking: Stacking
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
    sample = model.scaler
    neurons = model.mixture
    ballots = model.ballots
    scaler.read(sample, row)
    mixture.survey(neurons, sample, sample.tame)
    if not model.known_count:
        return
    mixture.shortlist(neurons, sample, sample.tame, 0, LAST_GROUP, SHORTLIST)
    mixture.activate(neurons, mixture.log_fields(neurons, sample.gaps) + log(load(neurons.weights, 0)))
    votes.tally(ballots[MIXTURE], neurons.groups, neurons.activations, neurons.listed)
    votes.cast(ballots[MIXTURE], ballots[MIXTURE], DOUBT)
    centroid.vote(model.centroid, sample, model.known, ballots[CENTROID])
    neighbours.vote(model.neighbours, sample, model.per_spread, ballots[NEIGHBOURS])
    hidden.vote(model.hidden, sample, model.middle, model.per_spread, model.known, ballots[HIDDEN])
    sequence.vote(model.sequence, model.known_count, ballots[SEQUENCE])
    sequence.vote(model.last_label, model.known_count, ballots[LAST_LABEL])
    vectors.assign(ballots[SMOOTHED], 1.0, model.smoothed)
    stacking.combine(model.stacking, ballots, model.known)


@long_step
def _refresh(model: Classifier) -> None:
    growth.refresh(model.mixture, model.scaler, annealing.progress(model.age, model.anneal))
    centroid.refresh(model.centroid, model.scaler, model.known)


@step
def _observe(model: Classifier, row: Doubles) -> None:
    sample = model.scaler
    scaler.observe(sample, row)
    for i in range(0, model.features, LANES):
        store(load(sample.mean, i), model.middle, i)
        per_spread = 1.0 / sqrt(scaler.variances(sample, i))
        store(if_less(0.0, load(sample.peak_variance, i), per_spread, 0.0), model.per_spread, i)
    for k in range(sample.readmissions):
        j = sample.readmitted[k]
        mean, variance = sample.mean[j], scaler.variance_of(sample, j)
        growth.forget(model.mixture, j, mean, variance)
        centroid.forget(model.centroid, j, mean, variance, model.known)
        neighbours.forget(model.neighbours, j, mean)
    neighbours.follow(model.neighbours, model.middle, model.per_spread)
    if sample.readmissions:
        _refresh(model)
        _vote(model, row)


@step
def _learn_unlabelled(model: Classifier) -> None:
    neurons, answer = model.mixture, model.stacking.probabilities
    vectors.assign(model.sequence.belief, 1.0, answer)
    if not model.scaler.gaps:
        vectors.subtract(neurons.deviation, model.scaler.tame, neurons.centres[mixture.strongest(neurons)])
        metric.learn(neurons.metric, UNLABELLED_WEIGHT, neurons.deviation)
    label = votes.likeliest(answer, model.classes)
    if answer[label] > SURE:
        hidden.learn(model.hidden, label)


@step
def _learn_labelled(model: Classifier, label: int) -> None:
    sample = model.scaler
    if model.known[label]:
        ballots = model.earlier if model.is_late else model.ballots
        if model.is_late:
            stacking.combine(model.stacking, ballots, model.known)
        stacking.learn(model.stacking, ballots, label)
        neighbours.weigh_features(model.neighbours, sample.tame, label)
        hidden.learn(model.hidden, label)
    else:
        model.known_count += 1
        model.mixture.refresh_due = 0
        model.smoothed[label] = math.log(DOUBT)
    model.known[label] += 1.0
    growth.learn(model.mixture, sample, label, Plan(0, LAST_GROUP, MOST_NEURONS, MEMORY, True))
    growth.age(model.mixture)
    centroid.learn(model.centroid, sample, label, 1.0 * model.known[label])
    neighbours.keep(model.neighbours, sample.tame, label)
    sequence.learn(model.sequence, label, model.known_count)
    sequence.learn(model.last_label, label, model.known_count)
    if growth.is_due(model.mixture):
        _refresh(model)


@kernel
def run(model: Classifier, rows: Doubles, steps: Doubles, labels: Ints, modes: Ints, out: Doubles, start: int) -> int:
    """Put each row's class probabilities in `out`, then learn it. Returns the first row that found no room."""
    for i in range(start, rows.shape[0]):
        if modes[i] == LEARN and labels[i] != UNLABELLED:
            is_full = model.neighbours.places < MOST_EXEMPLARS and model.neighbours.born == model.neighbours.places
            if is_full or model.mixture.count + ROOM > model.mixture.neurons:
                return i
        if model.mixture.is_stale:
            _refresh(model)
        if not model.has_voted:
            _vote(model, rows[i])
        whole = 1e-300
        for k in range(out.shape[1]):
            whole += model.stacking.probabilities[k]
        for k in range(out.shape[1]):
            out[i, k] = model.stacking.probabilities[k] / whole
        if modes[i] == LEARN:
            annealing.count(model.age, steps[i])
            _observe(model, rows[i])
            vectors.assign(model.smoothed, 1.0 - SMOOTHING, model.smoothed)
            vectors.add(model.smoothed, SMOOTHING, model.ballots[MIXTURE])
            if labels[i] != UNLABELLED:
                _learn_labelled(model, labels[i])
            elif model.known_count:
                _learn_unlabelled(model)
        model.has_voted = model.is_late = 0
    return rows.shape[0]
