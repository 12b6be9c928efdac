"""Wear: how far each feature is from its commissioned baseline, how fast it moves, and when it will reach a limit.

Values here are in each feature's standard deviations, from that baseline. Times are in the stream's running seconds.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from grbf_stream.arrays import Doubles, means
from grbf_stream.monitor import acceptance, kernel
from grbf_stream.monitor.curves import FEWEST_MOVED, Curves, Interval
from grbf_stream.monitor.kernel import MonitorState
from grbf_stream.monitor.teaching import Teaching
from grbf_stream.monitor.views import LEVEL_NOW

DEPARTED = 3.0  # standard errors at which a level has left the baseline
WILD = 8.0  # and at which a block that stands out from both its neighbours is a spike
SLIGHTEST = 0.5  # standard deviations that a feature must have moved, to have a trend
ENDING = 20  # samples of a taught fault, through which a line finds where it ended
TELLING = 1.5  # standard deviations from which a feature takes part in a failure
HEADING = 0.4  # the cosine between the present departure and a failure's, at which the stream is on its way there
BARS = 3.0, -2.0  # the log odds that a health index needs, which are lower as it is one test, in a known direction
DOUBT = 0.15  # of the way to a failure that has been seen once
FEWEST_FAILURES = 3  # from which their scatter says whether twins fail at one level, or after one change


class Forecast(NamedTuple):
    limit: Any  # "min", "max", or the label of a taught fault
    seconds: Interval


class Trend(NamedTuple):
    """One feature's wear, in its own units."""

    feature: Any
    baseline: float
    level: float
    distance: float  # from one to the other, in standard deviations
    since: float | None  # seconds ago that it left the baseline, if it has
    rate: float | None  # for each second; None where there is no trend
    limit: float | None
    forecast: Forecast | None


class Outlook(NamedTuple):
    trends: list[Trend]  # the furthest from its baseline first
    forecast: Forecast | None  # the soonest


class _Life(NamedTuple):
    """The S features that have one. `values` and `variances` have shape (B, S), and the rest (S,), but for `times`."""

    columns: list[int]
    baselines: Doubles
    units: Doubles
    times: Doubles
    values: Doubles
    variances: Doubles  # infinite where a block has no value


class _Failure(NamedTuple):
    forecast: Forecast
    levels: Doubles  # (S,): where it lies; 0 for the features that take no part


def outlook(monitor: MonitorState, teachings: Mapping[int, Teaching], names: Sequence[Any]) -> Outlook:
    """`teachings` are those in force."""
    with np.errstate(all="ignore"):
        life = _life(monitor, teachings) if monitor.wear.seen > FEWEST_MOVED else None
        if not life or not life.columns or not life.times[0] < life.times[-FEWEST_MOVED - 1] < 0:
            return Outlook([], None)
        curves = Curves(life.times, life.values, 1 / life.variances)
        failure = min(
            _failures(monitor, teachings, life, curves), key=lambda each: each.forecast.seconds.likeliest, default=None
        )
        since = _since(life, curves.levels)
    trends = []
    facts = (
        life.columns,
        life.baselines.tolist(),
        life.units.tolist(),
        curves.levels.tolist(),
        (curves.has_trend & (abs(curves.levels) > SLIGHTEST)).tolist(),
    )
    for s, (j, baseline, unit, distance, has_trend) in enumerate(zip(*facts, strict=True)):
        rate, limit, forecast = None, None, None
        if has_trend:
            rate = unit * curves.rates.item(s)
            if math.isfinite(bound := monitor.checks.bounds.item(int(rate < 0), j)):
                limit, forecast = (
                    bound,
                    Forecast("min" if rate < 0 else "max", curves.time_to(s, (bound - baseline) / unit, 0.0)),
                )
            is_heading = failure and (failure.levels[s] - distance) * rate > 0 < failure.levels[s] * rate
            if failure and is_heading and _soonest([forecast, failure.forecast]) is failure.forecast:
                limit, forecast = baseline + unit * failure.levels.item(s), failure.forecast
        level = baseline + unit * distance
        trends.append(Trend(names[j], baseline, level, distance, since[s], rate, limit, _soonest([forecast])))
    trends.sort(key=lambda trend: -abs(trend.distance))
    return Outlook(trends, _soonest([*(trend.forecast for trend in trends), failure.forecast if failure else None]))


def _soonest(forecasts: list[Forecast | None]) -> Forecast | None:
    finite = [each for each in forecasts if each and math.isfinite(each.seconds.likeliest)]
    return min(finite, key=lambda forecast: forecast.seconds.likeliest, default=None)


def _life(monitor: MonitorState, teachings: Mapping[int, Teaching]) -> _Life:
    """The warm-up is the first block. A feature that has been accepted begins its life again."""
    first, size = monitor.baseline, monitor.features
    charts, per_unit = first.charts, first.scaler.per_unit[:size]
    times, sums, counts = monitor.wear.blocks()
    spreads = charts.deviation[LEVEL_NOW, :size].astype(float)
    commissioned = first.commissioned()[:size]
    commissioned += acceptance.offsets(teachings.values(), size) * per_unit
    values = np.vstack([np.zeros(size), (sums / counts - commissioned) / spreads])
    counts = np.vstack([np.full(size, first.horizon), counts])
    times = np.append(times[0] - 0.5 * first.horizon * kernel.interval(monitor), times)
    for teaching in teachings.values():
        if teaching.accepted:
            counts[: np.searchsorted(times, teaching.seconds, "right") + 1, list(teaching.accepted)] = 0
    is_watched = (per_unit > 0) & (spreads > 0) & (monitor.conditioning.is_ignored[:size] == 0) & counts[1:].any(axis=0)
    variances = np.where(counts > 0, charts.restlessness[:size] ** 2 / counts, np.inf)[:, is_watched]
    values = np.where(counts > 0, values, 0.0)[:, is_watched]
    between = np.clip(values[1:-1], np.minimum(values[:-2], values[2:]), np.maximum(values[:-2], values[2:]))
    is_spike = (values[1:-1] - between) ** 2 > WILD**2 * (variances[:-2] + variances[1:-1] + variances[2:])
    values[1:-1][is_spike] = between[is_spike]
    baselines = first.scaler.origin[:size] + commissioned / per_unit
    columns = np.flatnonzero(is_watched).tolist()
    return _Life(
        columns, baselines[is_watched], (spreads / per_unit)[is_watched], times - monitor.seconds, values, variances
    )


def _since(life: _Life, levels: Doubles) -> list[float | None]:
    """Seconds since the last block that still lay at the baseline, for the features that have left it."""
    errors, towards = np.sqrt(life.variances), life.values * np.sign(levels)
    has_departed = (towards > DEPARTED * errors)[len(towards) // 4 :].any(axis=0) & (
        abs(levels) > DEPARTED * errors.min(axis=0)
    )
    was_there = (towards < errors) & (abs(levels) > 2 * DEPARTED * errors) | (np.arange(len(towards)) == 0)[:, None]
    last = len(towards) - 1 - was_there[::-1].argmax(axis=0)
    seconds = -0.5 * (life.times[last] + life.times[np.minimum(last + 1, len(towards) - 1)])
    return [each if has else None for each, has in zip(seconds.tolist(), has_departed.tolist(), strict=True)]


def _failures(
    monitor: MonitorState, teachings: Mapping[int, Teaching], life: _Life, curves: Curves
) -> Iterator[_Failure]:
    """For each taught fault that the stream is heading for, follow a health index: 0 at the baseline, 1 there."""
    by_label: dict[Any, list[Teaching]] = {}
    for teaching in teachings.values():
        if teaching.is_fault:
            by_label.setdefault(teaching.label, []).append(teaching)
    for label, taught in by_label.items():
        changes, levels = np.array([_failure(monitor, teachings, life, each) for each in taught]).swapaxes(0, 1)
        choices = [changes, levels] if len(taught) >= FEWEST_FAILURES else [changes]
        doubt, target, weights = min((_index(np.nan_to_num(each)) for each in choices), key=lambda index: index[0])
        departure = np.sqrt(np.where(target, weights / target, 1.0) @ curves.levels**2)
        if not weights @ curves.levels * np.sqrt(target @ weights) > HEADING * departure:
            continue
        variances = np.where(weights != 0, life.variances, 0.0) @ weights**2
        index = Curves(life.times, (life.values @ weights)[:, None], 1 / variances[:, None], True, *BARS)
        if index.has_trend[0] and index.rates[0] > 0 and (abs(curves.levels[target != 0]) > SLIGHTEST).any():
            yield _Failure(Forecast(label, index.time_to(0, 1.0, doubt)), target)


def _failure(monitor: MonitorState, teachings: Mapping[int, Teaching], life: _Life, fault: Teaching) -> Doubles:
    """Shape (2, S): where a fault ended, from its own machine's baseline, and from this one's."""
    (end, theirs), width = np.full((2, monitor.features), np.nan), fault.rows.shape[1]
    end[:width] = _end_of(fault.rows[-ENDING:])
    theirs[:width] = np.nan if fault.commissioned is None else fault.commissioned
    ours = life.baselines - acceptance.offsets(teachings.values(), monitor.features)[life.columns]
    theirs = np.where(np.isnan(theirs[life.columns]), ours, theirs[life.columns])
    return (end[life.columns] - [theirs, theirs if fault.normal is None else ours]) / life.units


def _index(failures: Doubles) -> tuple[float, Doubles, Doubles]:
    """From N `failures`, of shape (N, S): the index's standard deviation at the next, their mean, and its weights."""
    count, (target, weights) = len(failures), _direction(failures)
    left_out = [each @ _direction(np.delete(failures, n, axis=0))[1] for n, each in enumerate(failures)] * (count > 1)
    doubt = math.sqrt((sum((each - 1.0) ** 2 for each in left_out) + DOUBT**2) / max(count, 1.0))
    return doubt if math.isfinite(doubt) else DOUBT, target, weights


def _direction(failures: Doubles) -> tuple[Doubles, Doubles]:
    mean = failures.mean(axis=0) if len(failures) else np.zeros(failures.shape[1])
    target = np.where(abs(mean) > TELLING, mean, 0.0)
    weights = target / (1.0 + failures.var(axis=0)) if len(failures) else target
    return target, weights / (weights @ target)


def _end_of(rows: Doubles) -> Doubles:
    if len(rows) < ENDING // 2:
        return means(rows)
    half = len(rows) // 2
    earlier, later = means(rows[-2 * half : -half]), means(rows[-half:])
    return later + 0.5 * (later - earlier)
