"""Which features are at fault, from when their charts leave their limits until they have recovered.

A faulty feature also upsets what is expected of the others. So one is blamed at a time, and is then *isolated*:
the others are judged without it, and it is not learned. An open alert therefore never masks a new fault.
A feature whose deviation does not matter, or is that of a standing change, is *excused*: isolated, but not blamed.
"""

from grbf_stream._compiled.compiler import long_step, step
from grbf_stream._compiled.lanes import LANES, below, first_lane, first_lanes, load
from grbf_stream._compiled.state import State, axis, scratch, table
from grbf_stream.arrays import Doubles, Floats
from grbf_stream.monitor import charts, excursions, habits, recovery, relevance, standing
from grbf_stream.monitor.alarm import EASED, WORSE
from grbf_stream.monitor.baseline import Baseline
from grbf_stream.monitor.excursions import Excursions
from grbf_stream.monitor.habits import Habits
from grbf_stream.monitor.recovery import Recovery
from grbf_stream.monitor.relevance import Relevance
from grbf_stream.monitor.standing import Standing
from grbf_stream.monitor.views import COUNT, FIRST, IS_CONDITIONAL, JITTER, RELATION, VIEW_OF

CLEAR, EXCUSED, BLAMED = range(3)
STOOD = 4  # an event, beside those of `alarm`: the standing changes differ

SUSPECT = 0.79  # the level at which a feature may be the cause of another's
JUMP = 1.8  # the level of one sample that opens an alert,
LANDED = 6.0  # if after this many more
AWAY = 0.6  # the feature is still at this level
LINGERING = 30.0  # samples for which a feature can be blamed with no alert
AFTERMATH = 50.0  # samples. The end of a fault so long also releases the restless features that followed it out


class Blame(State):
    features: int = axis()
    status: Floats = table("features+")
    blamed: int  # how many features are
    watched: int  # how many are not CLEAR, or have a standing change
    isolated: Floats = table("features+")
    held: Floats = table("features+")  # its operating levels do not follow it
    relevance: Relevance
    excursions: Excursions
    recovery: Recovery
    habits: Habits
    standing: Standing

    is_named: int = scratch()  # the stream shows a known fault, from which nothing is learned
    level: float = scratch()  # the highest that matters
    is_confirmed: int = scratch()  # some blamed feature is
    revived: int = scratch()  # 1 + a constant that has begun to vary for good, or 0
    is_healthy: int = scratch()  # whether the sample can be learned


@long_step
def _guilt(normal: Baseline, j: int) -> float:
    """The sum, over feature j's charts of shifts, of their squared standard scores.

    Relations are scored in the mixture's own units. In those, a lone faulty sensor is always the furthest out.
    """
    found, chart = 0.0, normal.charts
    for c in range(COUNT):
        if chart.level[c, j] and VIEW_OF[c] < JITTER:
            unit = chart.deviation[FIRST[RELATION], j] if VIEW_OF[c] == RELATION else 1.0
            found += (unit * (chart.average[c, j] - chart.middle[c, j]) / chart.deviation[c, j]) ** 2
    return found


@long_step
def _level_alone(normal: Baseline, j: int) -> float:
    """Feature j's highest level on the charts that no other feature bears on."""
    level = 0.0
    for c in range(COUNT):
        level = max(level, 0.0 if IS_CONDITIONAL[c] else normal.charts.level[c, j])
    return level


@step
def _is_confirmed(blame: Blame, normal: Baseline, j: int) -> bool:
    """Whether a blamed feature is more than one sample that the others made look odd."""
    samples = blame.standing.count[j]
    has_jumped = blame.recovery.peak[j] > JUMP and samples >= LANDED and normal.charts.highest[j] > AWAY
    return blame.recovery.length[j] > 1.0 or _level_alone(normal, j) > SUSPECT or has_jumped or samples > LINGERING


@step
def _set_status(blame: Blame, j: int, status: int) -> None:
    blame.blamed += int(status == BLAMED) - int(blame.status[j] == BLAMED)
    blame.status[j] = status
    blame.isolated[j] = status != CLEAR
    blame.held[j] = status == BLAMED or (status == EXCUSED and not blame.standing.status[j])


@long_step
def _judge(blame: Blame, normal: Baseline, j: int, value: float, seconds: float) -> int:
    """Blame or excuse a feature that is past its limits."""
    highest, lasting = normal.charts.highest[j], blame.standing
    is_harmless = relevance.levels(blame.relevance, normal, j, value)[0] < min(highest, 1.0)
    is_excused = is_harmless or standing.excuses(lasting, blame.excursions, normal, j)
    if is_excused and blame.status[j] == EXCUSED:
        return 0
    _set_status(blame, j, EXCUSED if is_excused else BLAMED)
    recovery.begin(blame.recovery, j, highest)
    if not is_excused:
        if lasting.status[j]:
            excursions.begin(blame.excursions, normal, j, value, standing.change(lasting, j))
        excursions.report(blame.excursions, j)
        standing.begin(lasting, j, seconds)
    if not normal.is_warm:
        blame.isolated[j] = blame.held[j] = habits.is_set_aside(blame.habits, normal, j, 1.0)
    elif is_excused and (blame.relevance.is_context_odd or _is_wandering(blame, normal, j)):
        blame.isolated[j] = blame.held[j] = 0.0
    return 0 if is_excused else WORSE


@step
def _is_wandering(blame: Blame, normal: Baseline, j: int) -> bool:
    """A restless feature goes on being learned within its standing change."""
    return blame.standing.status[j] > 0 and not charts.is_steady(normal.charts, j)


@long_step
def _release(blame: Blame, normal: Baseline, j: int, is_aftermath: bool) -> None:
    length = blame.recovery.length[j]
    if not normal.is_warm:
        if blame.isolated[j]:
            charts.drop_peaks(normal.charts, j)
        if blame.isolated[j] and blame.blamed == 1:
            habits.count_set_aside(blame.habits, length)
    elif not blame.is_named and (
        habits.is_normal(blame.habits, normal, j, length, blame.recovery.peak[j])
        or is_aftermath
        or not blame.isolated[j]
    ):
        charts.admit_peaks(normal.charts, j)
    else:
        charts.drop_peaks(normal.charts, j)
    charts.settle(normal.charts, j)
    _set_status(blame, j, CLEAR)


@step
def _release_aftermath(blame: Blame, normal: Baseline, j: int) -> None:
    lengths = blame.recovery.length
    for k in range(blame.features if lengths[j] > AFTERMATH else 0):
        is_later = blame.standing.count[k] < blame.standing.count[j] and lengths[k] < lengths[j]
        if blame.status[k] == BLAMED and is_later and not charts.is_steady(normal.charts, k):
            _release(blame, normal, k, True)


@long_step
def _follow(blame: Blame, normal: Baseline, j: int, value: float, seconds: float, is_learning: bool) -> int:
    """Take a sample of a feature that is not clear, or has a standing change."""
    excursion, lasting = blame.excursions, blame.standing
    is_measured = excursions.follow(excursion, normal, j, value, standing.change(lasting, j))
    is_blamed = blame.status[j] == BLAMED
    if (
        lasting.status[j]
        and is_measured
        and standing.has_ended(lasting, excursion, normal, j, blame.status[j] != CLEAR)
    ):
        _set_status(blame, j, CLEAR)
        charts.overlook(normal.charts, j)
        blame.is_healthy = 0
        return STOOD | EASED if is_blamed else STOOD
    if blame.status[j] == CLEAR:
        return 0
    highest = float(normal.charts.highest[j])
    if blame.status[j] == EXCUSED and highest > 1.0 and _judge(blame, normal, j, value, seconds):
        return WORSE
    level, quick, single = relevance.levels(blame.relevance, normal, j, value)
    levels = (level, quick, single) if is_blamed else (highest, highest, 0.0)
    charts.hasten(normal.charts, j, blame.recovery.length[j])
    if value == value and recovery.has_recovered(blame.recovery, j, levels, excursion.is_gradual[j] > 0):
        if is_blamed:
            _release_aftermath(blame, normal, j)
        _release(blame, normal, j, False)
        return EASED if is_blamed else 0
    if not normal.is_warm and not habits.is_set_aside(blame.habits, normal, j, blame.recovery.length[j]):
        blame.isolated[j] = blame.held[j] = 0.0
    if not (is_blamed and is_measured):
        return 0
    if normal.is_warm and is_learning and standing.is_steady(lasting, excursion, normal, j, seconds):
        if standing.has_come_alive(lasting, normal, j):
            blame.revived = 1 + j
        standing.stand(lasting, excursion, normal, j)
        _set_status(blame, j, CLEAR)
        blame.is_healthy = 0
        return STOOD | EASED
    return WORSE if excursions.is_worse(excursion, normal, j) else 0


@step
def _is_suspect(blame: Blame, normal: Baseline, j: int, level: float) -> bool:
    return (
        blame.status[j] == CLEAR
        and normal.charts.highest[j] > level
        and relevance.may_alert(blame.relevance, normal, j)
    )


@long_step
def _accuse(blame: Blame, normal: Baseline, row: Doubles, seconds: float) -> int:
    """Judge the guiltiest of the clear features, if any is past its limits, and those that are odd by themselves."""
    chart, is_any_out = normal.charts, False
    for j in range(blame.features):
        is_any_out |= _is_suspect(blame, normal, j, 1.0)
    if not is_any_out:
        return 0
    guiltiest = events = 0
    most = -1.0
    for j in range(blame.features):
        if _is_suspect(blame, normal, j, SUSPECT):
            guilt = _guilt(normal, j)
            if guilt > most:
                guiltiest, most = j, guilt
    for j in range(blame.features):
        if _is_suspect(blame, normal, j, SUSPECT) and (j == guiltiest or _level_alone(normal, j) > 1.0):
            if not blame.standing.status[j]:
                excursions.begin(blame.excursions, normal, j, row[j], 0.0)
            events |= _judge(blame, normal, j, row[j], seconds)
    if blame.isolated[guiltiest]:
        blame.is_healthy = 0
        for j in range(blame.features):
            for c in range(COUNT if blame.status[j] == CLEAR else 0):
                chart.average[c, j] = chart.middle[c, j] if IS_CONDITIONAL[c] else chart.average[c, j]
    return events


@long_step
def update(blame: Blame, normal: Baseline, row: Doubles, seconds: float, is_learning: bool) -> int:
    """After the baseline has followed the conditioned `row`. Sets the scratch values, and returns events."""
    chart, events = normal.charts, 0
    blame.is_healthy = 1
    relevance.follow(blame.relevance, normal)
    for i in range(0, blame.features, LANES):
        pending = below(0.0, load(blame.status, i) + load(blame.standing.status, i)) & first_lanes(blame.features - i)
        while pending:
            j = i + first_lane(pending)
            pending &= pending - 1
            events |= _follow(blame, normal, j, row[j], seconds, is_learning)
    events |= _accuse(blame, normal, row, seconds)
    blame.level = 0.0
    blame.is_confirmed = blame.watched = 0
    for j in range(blame.features):
        blame.watched += blame.status[j] != CLEAR or blame.standing.status[j] != 0.0
        if blame.status[j] == BLAMED:
            blame.level = max(blame.level, chart.highest[j])
            blame.is_healthy &= not blame.isolated[j]
            blame.is_confirmed |= _is_confirmed(blame, normal, j)
        elif blame.isolated[j]:
            charts.overlook(chart, j)
        elif _is_suspect(blame, normal, j, 0.0):
            blame.level = max(blame.level, min(chart.highest[j], 1.0))
    return events


@long_step
def clear(blame: Blame, normal: Baseline, j: int) -> None:
    """Release the feature, and forget what led to its excursion."""
    if blame.status[j] != CLEAR:
        charts.drop_peaks(normal.charts, j)
    _set_status(blame, j, CLEAR)
    charts.settle(normal.charts, j)
