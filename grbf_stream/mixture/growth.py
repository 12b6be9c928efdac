"""How a mixture learns: the per-sample rules, and the birth, splitting and retirement of neurons."""

import math
from typing import NamedTuple

from grbf_stream._compiled import vectors
from grbf_stream._compiled.compiler import long_step, step
from grbf_stream._compiled.lanes import LANES, below, last_lane, load, store
from grbf_stream.arrays import Floats
from grbf_stream.mixture import annealing, local_axes, metric, moments
from grbf_stream.mixture.mixture import (
    Mixture,
    activate_each,
    census,
    compare,
    if_of,
    log_fields,
    narrow,
    shortlist,
    student_constant,
)
from grbf_stream.mixture.scaler import Scaler, variance_of

SPLIT_MASS = 30.0  # samples that a neuron carries before it splits, for up to 16 features
FINAL_COUPLING = 3.0  # μ after annealing, for up to 16 features
ACTIVITY_HORIZON = 2000.0
IDLE = 0.2  # at the cap, a neuron this much less active than a loaded one gives up its place
STALE = 0.2  # a field is rebuilt once this share of its mass is new
SHARPNESS = 2.0  # activations are raised to this power for learning
LEARNERS = 3  # neurons that may share a sample
LEAST_SHARE = 0.1
METRIC_KEEP = 0.9  # of Σ_f's past, at each refresh
LONGEST_REFRESH = 2000  # samples between refreshes, for up to 16 features
RULE_PULL = 5.0  # rule 45 needs this much more μ than the moment form, as its directions chase the noise
ROOM = 4  # neurons that one learned sample can add


class Plan(NamedTuple):
    """How a group may grow."""

    first: int  # groups `first` to `last` share the cap
    last: int
    cap: int
    memory: float  # the most mass that a neuron keeps, for up to 16 features: its gain's floor
    shapes_metric: bool  # whether the group's deviations make Σ_f


@step
def breadth(features: int) -> float:
    """How many times more samples a shape needs than with 16 features."""
    return max(1.0, features / 16)


@long_step
def _rebuild(mixture: Mixture, r: int) -> None:
    mass = 1.0 * mixture.mass[r]
    if mixture.axes.rank:
        mixture.log_scale[r] = mixture.metric.log_scale + local_axes.log_scale(mixture.axes, r)
    else:
        mixture.log_scale[r] = moments.refactor(mixture.moments, r, mass, mixture.coupling, mixture.metric)
    metric.set_beacon(mixture.metric, mixture.beacons, r, mixture.centres[r])


@step
def is_due(mixture: Mixture) -> bool:
    return mixture.learned >= mixture.refresh_due


@long_step
def refresh(mixture: Mixture, scaler: Scaler, annealed: float) -> None:
    """Rebuild Σ_f and every field for the schedule's present point. Refreshes grow rarer with age."""
    size = mixture.features
    interval = min(max(1, mixture.learned // 5), int(LONGEST_REFRESH * breadth(size)))
    mixture.refresh_due = mixture.learned + interval
    mixture.is_stale = 0
    mixture.coupling = annealing.coupling(annealed, FINAL_COUPLING * breadth(size))
    metric.refresh(mixture.metric, scaler, annealing.heat(annealed), METRIC_KEEP)
    constant = student_constant(size)
    for j in range(size):
        constant += 0.5 * math.log(variance_of(scaler, j))
    mixture.log_constant = constant
    for r in range(mixture.count):
        _rebuild(mixture, r)


@long_step
def forget(mixture: Mixture, j: int, mean: float, variance: float) -> None:
    """Give every neuron the same, wide view of feature j. A refresh must follow."""
    metric.forget(mixture.metric, j, variance)
    for r in range(mixture.count):
        mixture.centres[r, j] = mean
        if mixture.moments.rows:
            vectors.clear_cross(mixture.moments.scatter[r], j, mixture.mass[r] * variance)


@long_step
def _give_birth(mixture: Mixture, x: Floats, group: int) -> None:
    r = mixture.count
    mixture.count += 1
    vectors.assign(mixture.centres[r], 1.0, x)
    vectors.assign_rows(mixture.moments.scatter[r], 0.0, mixture.moments.scatter[r])
    local_axes.make_sphere(mixture.axes, r, 1.0)
    mixture.group[r] = group
    mixture.mass[r] = 1.0
    mixture.activity[r] = 1.0
    mixture.unfactored[r] = 0.0
    _rebuild(mixture, r)


@step
def _vacancy(mixture: Mixture, loaded: int, plan: Plan) -> int:
    """A place for the other half of a loaded neuron: a new one, an idle neuron's, or -1 (load balance, 36)."""
    first, last = plan.first, plan.last
    if census(mixture, first, last)[0] < plan.cap:
        mixture.count += 1
        return mixture.count - 1
    idlest, least = -1, IDLE * mixture.activity[loaded]
    for r in range(mixture.count):
        group = int(mixture.group[r])
        if mixture.activity[r] < least and first <= group <= last and census(mixture, group, group)[0] > 1:
            idlest, least = r, mixture.activity[r]
    return idlest


@step
def _split(mixture: Mixture, r: int, twin: int) -> None:
    """Share neuron r with `twin`, one on each side of its main axis."""
    offset, axes = mixture.deviation, mixture.axes
    if axes.rank:
        dual = mixture.whitened
        for j in range(mixture.features):
            dual[j] = vectors.dot(mixture.metric.whitener[j], axes.directions[r, 0])
        vectors.combine(offset, dual, mixture.metric.covariance, False)
        vectors.assign(offset, moments.HALF_MEAN * math.sqrt(axes.variances[r, 0]), offset)
        axes.variances[r, 0] *= 1.0 - moments.HALF_MEAN**2
    else:
        moments.halve(mixture.moments, r, 1.0 * mixture.mass[r], mixture.metric, offset)
    vectors.assign_rows(mixture.moments.scatter[twin], 1.0, mixture.moments.scatter[r])
    vectors.assign_rows(axes.directions[twin], 1.0, axes.directions[r])
    for i in range(axes.rank):
        axes.variances[twin, i] = axes.variances[r, i]
    axes.rest[twin], mixture.group[twin], mixture.unfactored[twin] = axes.rest[r], mixture.group[r], 0.0
    mixture.mass[r] = mixture.mass[twin] = mixture.mass[r] / 2
    mixture.activity[r] = mixture.activity[twin] = mixture.activity[r] / 2
    vectors.subtract(mixture.centres[twin], mixture.centres[r], offset)
    vectors.add(mixture.centres[r], 1.0, offset)
    _rebuild(mixture, twin)


@step
def _move(mixture: Mixture, scaler: Scaler, r: int, share: float, shapes_metric: bool) -> None:
    """Rule 33 with gain a_r / n_r, and the field's own rule, for the sample's `deviation` from neuron r."""
    deviation, axes = mixture.deviation, mixture.axes
    mixture.mass[r] += share
    mixture.unfactored[r] += share
    mixture.activity[r] += share
    gain = share / mixture.mass[r]
    weight = share * (1.0 - gain)
    vectors.add(mixture.centres[r], gain, deviation)
    if shapes_metric:
        metric.learn(mixture.metric, weight, deviation)
        for k in range(scaler.gaps):
            vectors.add_outer(mixture.metric.scatter, weight, mixture.unknown[k])
    if axes.rank:
        metric.deviation(mixture.metric, mixture.beacons, r, mixture.shared)
        rate = weight / (mixture.mass[r] + mixture.coupling)
        pull = mixture.coupling / mixture.mass[r] * RULE_PULL
        outside = local_axes.adapt(axes, r, mixture.shared, rate, pull, 1.0) + scaler.gaps * axes.rest[r]
        if mixture.features > axes.rank:
            change = outside / (mixture.features - axes.rank) - axes.rest[r]
            axes.rest[r] = (axes.rest[r] + rate * (change + pull)) / (1.0 + rate * pull)
        mixture.log_scale[r] = mixture.metric.log_scale + local_axes.log_scale(axes, r)
    else:
        vectors.add_outer(mixture.moments.scatter[r], weight, deviation)
        for k in range(scaler.gaps):
            vectors.add_outer(mixture.moments.scatter[r], weight, mixture.unknown[k])
    metric.move_beacon(mixture.metric, mixture.beacons, r, gain)


@long_step
def _tend(mixture: Mixture, r: int, plan: Plan) -> None:
    """Rebuild a neuron that has taken much new mass, after splitting it if it is loaded."""
    if mixture.mass[r] >= SPLIT_MASS * breadth(mixture.features):
        twin = _vacancy(mixture, r, plan)
        if twin >= 0:
            _split(mixture, r, twin)
    kept = min(1.0, plan.memory * breadth(mixture.features) / mixture.mass[r])
    vectors.assign_rows(mixture.moments.scatter[r], kept, mixture.moments.scatter[r])
    mixture.mass[r] *= kept
    mixture.unfactored[r] = 0.0
    _rebuild(mixture, r)


@step
def share_out(mixture: Mixture, scaler: Scaler, first: int, last: int) -> None:
    """Set the `activations` to how the shortlisted neurons of each group share the sample."""
    activate_each(mixture, SHARPNESS * log_fields(mixture, scaler.gaps), first, last)


@step
def adapt(mixture: Mixture, scaler: Scaler, group: int, plan: Plan) -> None:
    """Move the group's neurons on the shortlist by their `activations`; if it has none, give it one.

    The sample's missing values are left filled in with what its nearest neuron expects.
    """
    x, shares = scaler.tame, if_of(mixture, group, load(mixture.activations, 0), 0.0)
    places = below(LEAST_SHARE, shares)
    if not below(0.0, shares):
        _give_birth(mixture, x, group)
    while places:
        i = last_lane(places)
        r, places = mixture.shortlist[i], places ^ (1 << i)
        if scaler.gaps:
            compare(mixture, scaler, x, r)
            for k in range(scaler.gaps):
                j = scaler.missing[k]
                x[j] = mixture.centres[r, j] + mixture.deviation[j]
            metric.locate(mixture.metric, scaler, x)
        else:
            vectors.subtract(mixture.deviation, x, mixture.centres[r])
        _move(mixture, scaler, r, 1.0 * mixture.activations[i], plan.shapes_metric)
        if mixture.unfactored[r] > STALE * mixture.mass[r]:
            _tend(mixture, r, plan)


@step
def learn(mixture: Mixture, scaler: Scaler, group: int, plan: Plan) -> None:
    """Learn the surveyed sample in `group`. A shortlist that was made since the survey saves work."""
    if not narrow(mixture, group, LEARNERS):
        shortlist(mixture, scaler, scaler.tame, group, group, LEARNERS)
    share_out(mixture, scaler, group, group)
    adapt(mixture, scaler, group, plan)


@step
def age(mixture: Mixture) -> None:
    """Count a learned sample, and let the neurons' activity fade."""
    mixture.learned += 1
    for i in range(0, mixture.count, LANES):
        store(load(mixture.activity, i) * (1.0 - 1.0 / ACTIVITY_HORIZON) + 1e-12, mixture.activity, i)
