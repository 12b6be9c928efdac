"""Fitting the baseline. It depends only on the warm-up's reservoir, the teachings and the settings."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from grbf_stream.arrays import Doubles
from grbf_stream.density import tail
from grbf_stream.mixture import fields, scaler
from grbf_stream.mixture.growth import ROOM
from grbf_stream.monitor import baseline as kernel
from grbf_stream.monitor import control_limits
from grbf_stream.monitor.baseline import Baseline
from grbf_stream.monitor.examples import Examples, filled
from grbf_stream.monitor.reservoir import Reservoir
from grbf_stream.monitor.residuals import Residuals
from grbf_stream.monitor.settings import FeatureSettings
from grbf_stream.monitor.teaching import Teaching

NEURONS, TAUGHT_NEURONS = 12, 4
MOST_NEURONS = 4000  # in all states together, since a search can number only so many
LEAST_VALUES = 64  # that a feature needs in the warm-up's reservoir to be watched, or a quarter of a small one
LEAST_SLOPE = 0.8
DISTINCT = 3.0  # log odds by which a class must beat the warm-up on its own rows, to be a state of its own
MOST_SHAPES = 6 << 20  # bytes; past this, teachings with fewer rows than features borrow the warm-up's shape

# Spreads given to single samples and to averages, for each unit of what a feature cannot or need not resolve.
BLUR = {"step": 0.5, "constant": 0.25, "least_change": 0.33}
SLACK = {"step": 0.14, "constant": 0.12, "least_change": 0.2}


class Fitted(NamedTuple):
    state: Baseline
    teachings: list[int]  # where each state after the first came from, counting the classes and then the teachings
    covariances: Doubles  # (shapes, D, D), of single samples


def fit(
    warm_up: Reservoir,
    classes: Sequence[Teaching],
    taught_states: Sequence[Teaching],
    settings: Sequence[FeatureSettings],
    rate: float,
    rule: str,
) -> Fitted:
    """`settings` has one entry for each column, and `rate` is the false alerts allowed for each sample.

    A healthy one of the `classes` is left out where the warm-up already covers it.
    """
    teachings = [*classes, *taught_states]
    cap = min(TAUGHT_NEURONS, (MOST_NEURONS - NEURONS) // max(len(teachings), 1))
    raw = Examples.of(warm_up, len(settings))
    view = _residuals(raw, settings)
    normal = raw.standardised(view)
    blur, slack = _resolution(normal, view, settings)
    normal = control_limits.without_faults(normal, slack, rate)
    drift_allowance = control_limits.drift_allowance(normal)
    widening = drift_allowance + np.diag(blur**2 + 1e-6 * np.diag(drift_allowance) + 1e-18)
    blur = np.linalg.cholesky(widening).T.astype(float)
    baseline = _empty(view.features, 1 + len(teachings), rule)
    baseline.attach("residuals", view)
    rows = _blurred(normal.rows, blur)
    unseen = np.empty(len(rows))
    for fold in (normal.folds(), ~normal.folds()):
        unseen[fold] = _grow(_empty(view.features, 1, rule), rows[~fold], 0, rows[fold])
    typical = float(np.median(unseen))
    optimism = typical - np.median(_grow(baseline, rows, 0, rows))
    baseline.typical[0], baseline.edge = typical, np.quantile(unseen, 1 - tail.EDGE_SHARE) - typical
    baseline.spike = control_limits.extrapolate(unseen, rate, LEAST_SLOPE) - typical
    baseline.to_fault = -math.log(rate)
    usual = control_limits.fit(normal, slack, drift_allowance, rate)
    limits = [usual]
    shapes = [usual]
    used = []
    is_crowded = len(teachings) * 3 * 4 * view.features**2 > MOST_SHAPES  # each has three float32 matrices
    for number, teaching in enumerate(teachings):
        taught, state = Examples.of(teaching.reservoir, len(settings)).standardised(view), len(limits)
        rows, neurons = _blurred(taught.rows, blur), baseline.mixture.count
        in_warm_up = _grow(baseline, rows[:0], 0, rows)
        own = _grow(baseline, rows, state, rows, cap)
        baseline.typical[state] = max(np.median(own) + optimism, typical)
        is_optional = number < len(classes) and not teaching.is_fault
        if is_optional and np.quantile(in_warm_up, 0.75) - baseline.typical[state] < DISTINCT:
            baseline.mixture.count = neurons
            continue
        baseline.is_fault[state] = teaching.is_fault
        if len(taught) < view.features and is_crowded:
            limits.append(control_limits.borrow(taught, usual, rate))
        else:
            own_slack = np.maximum(slack, np.minimum(np.sqrt(np.diag(control_limits.drift_allowance(taught))), 1.0))
            limits.append(control_limits.fit(taught, own_slack, drift_allowance, rate, usual.covariance))
            baseline.shape[state] = len(shapes)
            shapes.append(limits[-1])
        used.append(number)
    baseline.resize(states=len(limits), shapes=len(shapes), neurons=baseline.mixture.count, scatter_rows=0)
    for state, fitted in enumerate(limits):
        _write(baseline, state, fitted)
    baseline.whiteners[..., : baseline.features] = [fitted.whiteners for fitted in shapes]
    return Fitted(baseline, used, np.array([fitted.covariance for fitted in shapes]))


def _residuals(raw: Examples, settings: Sequence[FeatureSettings]) -> Residuals:
    is_known = np.isfinite(raw.rows).sum(axis=0) >= min(LEAST_VALUES, len(raw) / 4)
    is_context = np.array([setting.is_context for setting in settings])
    columns, contexts = np.flatnonzero(is_known & ~is_context), np.flatnonzero(is_known & is_context)
    rows = filled(raw.rows)
    origin = np.sort(rows, axis=0)[len(rows) // 2]
    offsets = rows - origin
    scale = np.abs(offsets).max(axis=0)
    offsets /= np.where(scale, scale, 1.0)
    view = Residuals()
    view.resize(features=len(columns), contexts=len(contexts))
    view.columns[:] = columns
    view.context_columns[:] = contexts
    view.origin[:], view.context_origin[:] = origin[columns], origin[contexts]
    offsets -= offsets.mean(axis=0)
    scatter = np.linalg.norm(offsets[:, contexts], axis=0) * scale[contexts]
    view.context_weight[:] = 1.0 / np.where(scatter, scatter, np.inf)
    slopes = np.linalg.lstsq(offsets[:, contexts], offsets[:, columns], rcond=1e-4)[0]
    view.slopes[:] = slopes * scale[columns] / np.where(scale, scale, 1.0)[contexts, None]
    unexplained = (offsets[:, columns] - offsets[:, contexts] @ slopes).std(axis=0)
    unit = np.maximum(unexplained, 1e-4 * offsets[:, columns].std(axis=0)) * scale[columns]
    view.unit[:] = np.where(unit, unit, [settings[j].least_change for j in columns.tolist()])
    view.harmless[:] = [settings[j].harmless for j in columns.tolist()]
    return view


def _resolution(normal: Examples, view: Residuals, settings: Sequence[FeatureSettings]) -> tuple[Doubles, Doubles]:
    gaps = np.diff(np.sort(normal.rows, axis=0), axis=0)
    step = np.where(gaps > 0, gaps, np.inf).min(axis=0, initial=np.inf)
    amounts = {
        "step": np.where(np.isfinite(step), step, 0.0),
        "constant": view.unit == 0,
        "least_change": np.array([settings[j].least_change for j in view.columns]) / np.where(view.unit, view.unit, 1),
    }
    blur, slack = (np.sqrt(sum((by[name] * amounts[name]) ** 2 for name in by)) for by in (BLUR, SLACK))
    return np.minimum(blur, 1e6), np.minimum(slack, 1e6)


def _blurred(rows: Doubles, blur: Doubles) -> Doubles:
    return rows + np.random.RandomState(0).normal(size=rows.shape) @ blur


def _empty(features: int, states: int, rule: str) -> Baseline:
    baseline = Baseline()
    fields.widen(baseline.mixture, features, rule)
    baseline.resize(features=features, states=states, neurons=NEURONS + (states - 1) * TAUGHT_NEURONS + ROOM)
    pass_through(baseline.scaler)
    return baseline


def pass_through(state: scaler.Scaler) -> None:
    """Set a scaler to leave values as they are, since a baseline's are standardised already."""
    size = state.features
    state.status[:size] = scaler.LIVE
    state.changes[:size] = scaler.PROBATION
    state.per_unit[:size] = state.variance[:size] = state.peak_variance[:size] = 1.0


def _grow(baseline: Baseline, rows: Doubles, state: int, held_out: Doubles, cap: int = NEURONS) -> Doubles:
    nlls = np.empty(len(held_out))
    shuffled = rows[np.random.RandomState(0).permutation(len(rows))]
    kernel.grow(baseline, shuffled, state, cap, np.ascontiguousarray(held_out), nlls)
    return nlls


def _write(baseline: Baseline, state: int, fitted: control_limits.ControlLimits) -> None:
    size = baseline.features
    baseline.middle[state, :size] = fitted.middle
    baseline.reach[state, :, :size] = fitted.reach
    baseline.usual[state] = fitted.usual
    baseline.limit[state] = fitted.limit
