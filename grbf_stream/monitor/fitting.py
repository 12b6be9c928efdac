"""Baselines for stored samples. They are learned as any baseline is, by running a monitor through its warm-up."""

import math
from typing import NamedTuple

import numpy as np

from grbf_stream.arrays import Doubles, Floats, means
from grbf_stream.monitor import conditioning, daily, kernel, naming, states
from grbf_stream.monitor.baseline import Baseline
from grbf_stream.monitor.charts import NOTHING
from grbf_stream.monitor.evidence import MOST_PLACES, WINDOW
from grbf_stream.monitor.kernel import MonitorState
from grbf_stream.monitor.views import CHARTS, DRIFT, FAST, FIRST, JITTER, SLOW, SLOWEST, STEP, VIEW_OF
from grbf_stream.rows import batch
from grbf_stream.rows.batch import LEARN, UNLABELLED

ENOUGH = 200  # samples that show a state's shape; fewer borrow that of the nearest healthy ones
DISTINCT = 0.3  # the mean log odds by which a state must stand out from the warm-up's


class TaughtState(NamedTuple):
    """What is fitted to a teaching, or to a class of labelled samples.

    Attributes
    ----------
    baseline
        None if the samples are too like the warm-up's to tell apart.
    handicap
        The log odds that a fault's baseline gets even on healthy samples.
    signatures
        A fault's, from `naming.signatures`.
    """

    baseline: Baseline | None
    handicap: float
    signatures: Floats


def fit(rows: Doubles, like: MonitorState, persistence: Floats) -> Baseline:
    """A baseline for the conditioned `rows`, with the pace of the monitor that it is `like`. It is not yet warm.

    Short runs of samples cannot show how far slow averages wander. `persistence` has, for each chart and feature,
    the least share of a single value's variance that is left in the average.
    """
    count, features = rows.shape
    monitor = MonitorState()
    monitor.widen(features, 0)
    monitor.false_alerts = 1.0
    monitor.warm_up.length = math.inf
    monitor.conditioning.rises[:] = conditioning.GAUGE
    monitor.blame.habits.set_aside = math.inf  # so that every sample is learned
    monitor.checks.changes[:] = -math.inf  # and no rest is suspect
    steps = np.full(count, kernel.interval(like))
    arguments = np.full(count, UNLABELLED), np.full(count, LEARN), np.empty((count, batch.SCORES))
    for _ in monitor.run(np.ascontiguousarray(rows), steps, np.cumsum(steps), *arguments):
        pass
    fitted = monitor.baseline
    charts = fitted.charts
    charts.variance[...] = np.maximum(charts.variance, persistence * charts.variance[FIRST[VIEW_OF]])
    fitted.horizon = max(fitted.horizon, like.baseline.horizon)
    fitted.due = 0
    return fitted


def fit_state(rows: Doubles, monitor: MonitorState, is_fault: bool, is_optional: bool = False) -> TaughtState:
    """The state that these consecutive, conditioned `rows` show. This changes nothing of the `monitor` that is kept.

    A fault, or a state that `is_optional`, gets a baseline only if it stands out from the warm-up's.
    """
    first = monitor.baseline
    with np.errstate(divide="ignore", invalid="ignore"):
        shares = np.nan_to_num(first.charts.variance / first.charts.variance[FIRST[VIEW_OF]], posinf=0.0)
    shares[VIEW_OF >= JITTER] = 0.0
    filled = np.vstack([_borrowed(rows, monitor), rows]) if len(rows) < ENOUGH else rows
    fitted = fit(filled, monitor, np.minimum(shares, 1.0))
    fitted.end_warm_up()
    handicap, signatures = 0.0, np.zeros((0, naming.PARTS, monitor.features), np.float32)
    if is_fault:
        signatures = naming.signatures(first, rows)
        healthy = log_odds(fitted, first, monitor.evidence.rows[: monitor.evidence.seen])
        handicap = max(float(np.quantile(healthy, 0.9)), 0.0) if len(healthy) else 0.0
    is_needed = not (is_fault or is_optional) or np.median(log_odds(fitted, first, rows)) > handicap + DISTINCT
    return TaughtState(fitted if is_needed else None, handicap, signatures)


def refit(monitor: MonitorState, rows: Doubles, persistence: Floats, is_warm: bool) -> None:
    """Give a `monitor` that has only its evidence a baseline for these `rows`, which need not be consecutive.

    `persistence`, of shape (3, D), is the share of each feature's variance in its FAST, SLOW and SLOWEST averages.
    What depends on the order of samples is learned afresh, from those to come.
    """
    features = monitor.features
    shares = np.zeros_like(monitor.baseline.charts.variance)
    for c, chart in enumerate(CHARTS):
        if chart.gain < 1.0 and chart.view < JITTER:
            shares[c, :features] = persistence[(FAST, SLOW, SLOWEST).index(chart.gain)]
    monitor.baseline.horizon = monitor.evidence.seen
    fitted = fit(rows, monitor, shares)
    fitted.profile.resize(slots=daily.SLOTS)
    fitted.past.moments[:] = fitted.past.weights[:] = 0.0
    charts = fitted.charts
    for table in (charts.count, charts.weight, charts.variance, charts.roughness):
        table[VIEW_OF >= STEP] = 0.0
    charts.limits[:, VIEW_OF >= STEP] = charts.limits[:, DRIFT] = 0.0
    charts.extremes[:, VIEW_OF >= STEP] = -NOTHING
    if is_warm:
        fitted.end_warm_up()
    monitor.attach("baseline", fitted)
    monitor.baselines[0] = fitted
    monitor.states.addresses[0] = fitted.address
    monitor.moving = -fitted.tail.middle


def log_odds(other: Baseline, first: Baseline, rows: Doubles) -> Doubles:
    """For each of the conditioned `rows`, that it comes from the `other` baseline and not from the `first`."""
    odds = np.empty(len(rows))
    states.compare_all(other, first, np.ascontiguousarray(rows), odds)
    return odds


def _borrowed(rows: Doubles, monitor: MonitorState) -> Doubles:
    """The healthy windows that lie nearest to the `rows`, moved onto them."""
    evidence = monitor.evidence
    windows = evidence.rows[: min(evidence.seen, MOST_PLACES) // WINDOW * WINDOW].reshape(-1, WINDOW, evidence.features)
    if not len(windows):
        return rows[:0]
    centre = means(rows)
    with np.errstate(all="ignore"):
        offsets = (means(windows.transpose(1, 0, 2)) - centre) / np.exp(
            monitor.baseline.log_spreads[: len(centre)].astype(float)
        )
        nearest = np.argsort(np.nansum(offsets**2, axis=1), kind="stable")[: ENOUGH // WINDOW]
    near = windows[np.sort(nearest)].reshape(-1, len(centre))
    return near + np.nan_to_num(centre - means(near))
