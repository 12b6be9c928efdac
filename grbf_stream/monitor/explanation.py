"""Why a feature is blamed: what it reads, and the range that was expected, in the user's units."""

import numpy as np

from grbf_stream.arrays import Doubles
from grbf_stream.monitor import baseline as baselines
from grbf_stream.monitor import recovery, relevance, rivals
from grbf_stream.monitor.baseline import Baseline
from grbf_stream.monitor.kernel import MonitorState
from grbf_stream.monitor.signals import Deviation
from grbf_stream.monitor.views import (
    CHARTS,
    FIRST,
    HOUR,
    JITTER,
    LEVEL,
    LEVEL_FAST,
    RELATION,
    ROOT_TO_SPREAD,
    VALUE,
    VIEW_OF,
)

RANGE = 3.0  # standard deviations to each side of what is expected
PLAIN = 4.0  # standard deviations past which one reading tells the story better than an average
CENTRED = 0.8  # of their spread, the most that the mean of samples may be off
FEWEST = 8  # samples that can show that
MOST_DOUBTED = 3  # blamed features whose rivals are sought
MOST_EXPLAINED = 32
SINGLE_CHARTS = [c for c, chart in enumerate(CHARTS) if chart.gain == 1.0]


def explain(monitor: MonitorState, normal: Baseline, columns: list[int]) -> list[Deviation]:
    """For the sample just followed: these blamed features, the guiltiest first, and any that may stand in for them.

    Each is given by its column.
    """
    guilt = {j: _guilt(monitor, normal, j) for j in columns}
    columns = sorted(columns, key=lambda j: -guilt[j])[:MOST_EXPLAINED]
    levels = np.empty((len(CHARTS), monitor.features))
    relevance.level_on_all(monitor.blame.relevance, normal, monitor.conditioning.row, levels)
    telling = {j: _telling_chart(monitor, normal, j, levels[:, j]) for j in columns}
    found = [_finding(monitor, normal, j, c)._replace(guilt=guilt[j]) for j, c in telling.items()]
    for j in columns[:MOST_DOUBTED]:
        for rival in _rivals(monitor, normal, j):
            names = [each.feature for each in found]
            if rival.column in names:
                continue
            other = _of_rival(monitor, normal, rival)
            if rival.is_likelier and not other.low <= other.value <= other.high:
                place = names.index(j)
                found[place], other = other._replace(guilt=guilt[j]), found[place]._replace(guilt=0.0)
            found.append(other)
    return found


def _guilt(monitor: MonitorState, normal: Baseline, j: int) -> float:
    """By how many of its usual spreads the feature is off, or else how far past its limits it is."""
    excursions = monitor.blame.excursions
    view = int(excursions.measured_in[j])
    spread = float(normal.charts.deviation[FIRST[view], j]) * baselines.unit(normal, view, j)
    return max(abs(excursions.shifts.item(1, j)) / spread if spread > 0 else 0.0, normal.charts.highest.item(j), 1e-3)


def _telling_chart(monitor: MonitorState, normal: Baseline, j: int, levels: Doubles) -> int:
    charts = normal.charts
    with np.errstate(divide="ignore", invalid="ignore"):
        scores = np.where(levels > 0, np.abs(charts.average[:, j] - charts.middle[:, j]) / charts.deviation[:, j], 0.0)
    shifts = (VIEW_OF <= VALUE) & (levels > recovery.CALM)
    views = [view for view in (HOUR, LEVEL, RELATION, VALUE) if shifts[view == VIEW_OF].any()]
    spreads = np.where((VIEW_OF >= JITTER) & ((levels > 1.0) | (scores > RANGE + PLAIN)), levels, 0.0)
    if spreads.any() and (not views or _is_centred(monitor, normal, j)):
        return int(spreads.argmax())
    if plain := [int(FIRST[view]) for view in views if scores[FIRST[view]] > PLAIN]:
        return plain[0]
    return int(np.where(shifts, levels, 0.0).argmax() if views else levels.argmax())


def _is_centred(monitor: MonitorState, normal: Baseline, j: int) -> bool:
    """Whether the feature's latest samples lie about its level, and not to one side of it."""
    values = monitor.alarm.rows()[-max(int(monitor.blame.recovery.length[j]), FEWEST) :, j]
    scaled = (values[np.isfinite(values)] - normal.scaler.origin[j]) * normal.scaler.per_unit[j]
    offsets = np.clip(scaled - normal.operating[LEVEL, j], -1e9, 1e9)
    return len(offsets) >= FEWEST and abs(offsets.mean()) < CENTRED * offsets.std()


def _finding(monitor: MonitorState, normal: Baseline, j: int, c: int) -> Deviation:
    charts, view = normal.charts, VIEW_OF[c]
    offset, value = float(monitor.blame.standing.offset[j]), float(monitor.conditioning.row[j])
    measure = _measure(monitor, j)
    origin, unit = float(normal.scaler.origin[j]) + offset, baselines.unit(normal, VALUE, j)
    average, middle, deviation = (float(table[c, j]) for table in (charts.average, charts.middle, charts.deviation))
    if not unit:
        reading = value + offset if np.isfinite(value) else origin
        return Deviation(j, reading, origin, origin, False, measure, float(charts.average[LEVEL_FAST, j]))
    if view >= JITTER:
        roots = np.array([average, max(middle - RANGE * deviation, 0.0), middle + RANGE * deviation])
        spread, low, high = (ROOT_TO_SPREAD * roots**2 * unit).tolist()
        return Deviation(j, spread, low, high, True, "spread", (average - middle) / deviation)
    is_average = CHARTS[c].gain < 1.0 or not np.isfinite(value)
    level = FIRST[VALUE] + c - FIRST[view]
    scaled = float(charts.average[level, j])
    expected = scaled - (average - middle) * baselines.unit(normal, view, j) / unit
    width = RANGE * deviation * baselines.unit(normal, view, j) / unit
    expected, low, high = _possible(normal, j, expected, width)
    size = (scaled - expected) / float(charts.deviation[FIRST[VALUE], j])
    reading = origin + unit * scaled if is_average else value + offset
    return Deviation(j, reading, origin + unit * low, origin + unit * high, is_average, measure, size)


def _rivals(monitor: MonitorState, normal: Baseline, j: int) -> list[rivals.Rival]:
    """A feature that is odd by itself has none."""
    if normal.charts.level[np.isin(VIEW_OF, (LEVEL, VALUE, HOUR)), j].max() > recovery.CALM:
        return []
    blame = monitor.blame
    rows = monitor.alarm.rows()[-min(max(int(blame.recovery.length[j]), 1), FEWEST) :]
    is_faulty = (blame.isolated > 0)[: monitor.features] | ~np.isfinite(monitor.conditioning.row[: monitor.features])
    return rivals.of(normal, rows, j, is_faulty, blame.relevance.is_context > 0)


def _of_rival(monitor: MonitorState, normal: Baseline, rival: rivals.Rival) -> Deviation:
    j, unit = rival.column, baselines.unit(normal, VALUE, rival.column)
    offset = float(monitor.blame.standing.offset[j])
    origin, value = float(normal.scaler.origin[j]) + offset, float(monitor.conditioning.row[j]) + offset
    spread = rival.spread * max(float(normal.charts.deviation[FIRST[RELATION], j]), 1.0)
    expected, low, high = (origin + unit * each for each in _possible(normal, j, rival.expected, RANGE * spread))
    size = (value - expected) / unit / float(normal.charts.deviation[FIRST[VALUE], j])
    return Deviation(j, value, low, high, False, _measure(monitor, j), size)


def _possible(normal: Baseline, j: int, expected: float, width: float) -> tuple[float, float, float]:
    """What is expected, and the ends of its range. A reading beyond all that were learned is not expected."""
    least, most = baselines.known_range(normal, j)
    if not least <= most:
        return expected, expected - width, expected + width
    expected = min(max(expected, least), most)
    return expected, max(expected - width, least), min(expected + width, most)


def _measure(monitor: MonitorState, j: int) -> str:
    return "rate" if monitor.conditioning.is_counter()[j] else "value"
