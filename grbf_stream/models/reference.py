"""Fitting the frozen reference. It depends only on the warm-up's draw, the lessons and the settings."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from grbf_stream.kernels import frame, tail
from grbf_stream.kernels import reference as kernel
from grbf_stream.kernels.arrays import Doubles
from grbf_stream.kernels.growth import ROOM
from grbf_stream.kernels.reference import Reference
from grbf_stream.kernels.sampler import Sampler
from grbf_stream.kernels.standard import Standard
from grbf_stream.models import fields, profile
from grbf_stream.models.examples import Examples, filled

NEURONS, TAUGHT_NEURONS = 12, 4
LEAST_VALUES = 64  # that a feature needs in the warm-up's draw to be watched, or a quarter of a small one
LEAST_SLOPE = 0.8
DISTINCT = 3.0  # log odds by which a class must beat the warm-up on its own rows, to be a state of its own
MOST_SHAPES = 6 << 20  # bytes; where lessons would take more, those with fewer rows than features borrow the warm-up's

# Spreads given to single samples and to averages, for each unit of what a feature cannot or need not resolve.
BLUR = {"step": 0.5, "constant": 0.25, "least_change": 0.33}
SLACK = {"step": 0.14, "constant": 0.12, "least_change": 0.2}


@dataclass(frozen=True)
class Care:
    """How much a feature's deviations matter."""

    least_change: float = 0.0  # in its own units
    harmless: int = 0  # the sign of the deviations that never alert
    is_context: bool = False  # it explains the others, and never alerts


class Lesson(NamedTuple):
    name: Any
    is_fault: bool
    draw: Sampler
    is_optional: bool = False  # left out where the warm-up already covers it


class Fitted(NamedTuple):
    state: Reference
    lessons: list[int]  # which lesson each state after the first came from
    covariances: Doubles  # (shapes, D, D), of single samples


def fit(warm_up: Sampler, lessons: Sequence[Lesson], cares: Sequence[Care], rate: float, rule: str) -> Fitted:
    """`cares` has one entry for each column, and `rate` is the false alerts allowed for each sample."""
    raw = Examples.of(warm_up, len(cares))
    view = _standard(raw, cares)
    normal = raw.standardised(view)
    blur, slack = _resolution(normal, view, cares)
    normal = profile.without_faults(normal, slack, rate)
    wander = profile.wander(normal)
    blur = np.linalg.cholesky(wander + np.diag(blur**2 + 1e-6 * np.diag(wander) + 1e-18)).T.astype(float)
    ref = _empty(view.features, 1 + len(lessons), rule)
    ref.attach("standard", view)
    rows = _blurred(normal.rows, blur)
    unseen = np.empty(len(rows))
    for fold in (normal.folds(), ~normal.folds()):
        unseen[fold] = _grow(_empty(view.features, 1, rule), rows[~fold], 0, rows[fold])
    typical = float(np.median(unseen))
    optimism = typical - np.median(_grow(ref, rows, 0, rows))
    ref.typical[0], ref.edge = typical, np.quantile(unseen, 1 - tail.EDGE_SHARE) - typical
    ref.spike, ref.to_fault = profile.extrapolate(unseen, rate, LEAST_SLOPE) - typical, -math.log(rate)
    usual = profile.fit(normal, slack, wander, rate)
    profiles, shapes, used = [usual], [usual], []
    is_crowded = len(lessons) * 3 * 4 * view.features**2 > MOST_SHAPES  # each has three float32 matrices
    for number, lesson in enumerate(lessons):
        taught, state = Examples.of(lesson.draw, len(cares)).standardised(view), len(profiles)
        rows, neurons = _blurred(taught.rows, blur), ref.mixture.count
        in_warm_up = _grow(ref, rows[:0], 0, rows)
        own = _grow(ref, rows, state, rows)
        ref.typical[state] = max(np.median(own) + optimism, typical)
        if lesson.is_optional and np.quantile(in_warm_up, 0.75) - ref.typical[state] < DISTINCT:
            ref.mixture.count = neurons
            continue
        ref.is_fault[state] = lesson.is_fault
        if len(taught) < view.features and is_crowded:
            profiles.append(profile.borrow(taught, usual, rate))
        else:
            own_slack = np.maximum(slack, np.minimum(np.sqrt(np.diag(profile.wander(taught))), 1.0))
            profiles.append(profile.fit(taught, own_slack, wander, rate, usual.covariance))
            ref.shape[state] = len(shapes)
            shapes.append(profiles[-1])
        used.append(number)
    ref.resize(states=len(profiles), shapes=len(shapes), neurons=ref.mixture.count, scatter_rows=0)
    for state, fitted in enumerate(profiles):
        _write(ref, state, fitted)
    ref.whiteners[..., : ref.features] = [fitted.whiteners for fitted in shapes]
    return Fitted(ref, used, np.array([fitted.covariance for fitted in shapes]))


def _standard(raw: Examples, cares: Sequence[Care]) -> Standard:
    is_known = np.isfinite(raw.rows).sum(axis=0) >= min(LEAST_VALUES, len(raw) / 4)
    is_context = np.array([care.is_context for care in cares])
    columns, contexts = np.flatnonzero(is_known & ~is_context), np.flatnonzero(is_known & is_context)
    rows = filled(raw.rows)
    origin = np.sort(rows, axis=0)[len(rows) // 2]
    offsets = rows - origin
    scale = np.abs(offsets).max(axis=0)
    offsets /= np.where(scale, scale, 1.0)
    view = Standard()
    view.resize(features=len(columns), contexts=len(contexts))
    view.columns[:], view.context_columns[:] = columns, contexts
    view.origin[:], view.context_origin[:] = origin[columns], origin[contexts]
    offsets -= offsets.mean(axis=0)
    scatter = np.linalg.norm(offsets[:, contexts], axis=0) * scale[contexts]
    view.context_weight[:] = 1.0 / np.where(scatter, scatter, np.inf)
    slopes = np.linalg.lstsq(offsets[:, contexts], offsets[:, columns], rcond=1e-4)[0]
    view.slopes[:] = slopes * scale[columns] / np.where(scale, scale, 1.0)[contexts, None]
    unexplained = (offsets[:, columns] - offsets[:, contexts] @ slopes).std(axis=0)
    unit = np.maximum(unexplained, 1e-4 * offsets[:, columns].std(axis=0)) * scale[columns]
    view.unit[:] = np.where(unit, unit, [cares[j].least_change for j in columns.tolist()])
    view.harmless[:] = [cares[j].harmless for j in columns.tolist()]
    return view


def _resolution(normal: Examples, view: Standard, cares: Sequence[Care]) -> tuple[Doubles, Doubles]:
    gaps = np.diff(np.sort(normal.rows, axis=0), axis=0)
    step = np.where(gaps > 0, gaps, np.inf).min(axis=0, initial=np.inf)
    amounts = {
        "step": np.where(np.isfinite(step), step, 0.0),
        "constant": view.unit == 0,
        "least_change": np.array([cares[j].least_change for j in view.columns]) / np.where(view.unit, view.unit, 1),
    }
    blur, slack = (np.sqrt(sum((by[name] * amounts[name]) ** 2 for name in by)) for by in (BLUR, SLACK))
    return np.minimum(blur, 1e6), np.minimum(slack, 1e6)


def _blurred(rows: Doubles, blur: Doubles) -> Doubles:
    return rows + np.random.RandomState(0).normal(size=rows.shape) @ blur


def _empty(features: int, states: int, rule: str) -> Reference:
    ref = Reference()
    fields.widen(ref.mixture, features, rule)
    ref.resize(features=features, states=states, neurons=NEURONS + (states - 1) * TAUGHT_NEURONS + ROOM)
    sample = ref.frame
    sample.status[:features], sample.changes[:features] = frame.LIVE, frame.PROBATION
    sample.per_unit[:features] = sample.variance[:features] = sample.peak_variance[:features] = 1.0
    return ref


def _grow(ref: Reference, rows: Doubles, state: int, held_out: Doubles) -> Doubles:
    surprises = np.empty(len(held_out))
    shuffled = rows[np.random.RandomState(0).permutation(len(rows))]
    cap = TAUGHT_NEURONS if state else NEURONS
    kernel.grow(ref, shuffled, state, cap, np.ascontiguousarray(held_out), surprises)
    return surprises


def _write(ref: Reference, state: int, fitted: profile.Profile) -> None:
    size = ref.features
    ref.middle[state, :size], ref.reach[state, :, :size] = fitted.middle, fitted.reach
    ref.usual[state], ref.limit[state] = fitted.usual, fitted.limit
