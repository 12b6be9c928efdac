"""Planned change: a feature's present behaviour becomes an offset, and perhaps wider limits, beside its baseline.

The baseline itself is left alone, which is why this can be undone, and why taught faults are still recognised.
"""

import math
from collections.abc import Iterable

import numpy as np

from grbf_stream.monitor import baseline, blame, checks, excursions, kernel, standing
from grbf_stream.monitor.baseline import Baseline
from grbf_stream.monitor.kernel import MonitorState
from grbf_stream.monitor.teaching import Acceptance, Teaching
from grbf_stream.monitor.views import DRIFT, FIRST, SLOW, VALUE

NOISY = 0.8  # of the range that an accepted feature showed is allowed to each side of it
SLIGHT = 0.5  # the level from which a feature that is not blamed has moved
UNCHANGED = Acceptance(0.0, 0.0)


def of_present(monitor: MonitorState, j: int) -> Acceptance:
    """What would make feature j's present behaviour normal."""
    normal, lasting = monitor.present_baseline(), monitor.blame.standing
    before = float(lasting.accepted[j])
    if monitor.blame.status[j] == blame.BLAMED:
        shift, extent = _of_excursion(monitor, normal, j)
    elif lasting.status[j]:
        shift = standing.change(lasting, j)
        far_side = lasting.band[0, 0, j] - shift if shift >= 0 else shift - lasting.band[1, 0, j]
        extent = 2.0 * max(far_side, 0.0) / (1.0 + 2.0 * standing.WIDER)
    else:
        return Acceptance(before + _slight_shift(normal, j), float(lasting.accepted_width[j]))
    usual, slight = (excursions.limit(monitor.blame.excursions, normal, k, j) for k in (0, 2))
    is_shifted = abs(shift) > standing.GONE * slight and math.isfinite(shift)
    width = NOISY * extent / usual if usual > 0 and math.isfinite(extent) else 0.0
    if is_shifted:
        return Acceptance(before + float(shift), float(width) if width > 1.0 else 0.0)
    return Acceptance(before, max(float(width), 1.0))


def latest(teachings: Iterable[Teaching]) -> dict[int, Acceptance]:
    """What these teachings, oldest first, come to for each column."""
    return {j: each for teaching in teachings for j, each in teaching.accepted.items()}


def offsets(teachings: Iterable[Teaching], features: int) -> np.ndarray:
    accepted = latest(teachings)
    return np.array([accepted.get(j, UNCHANGED).offset for j in range(features)])


def apply(monitor: MonitorState, accepted: dict[int, Acceptance], fresh: set[int]) -> None:
    """Bring the running state into line with what is `accepted`. The `fresh` columns were so since the last sample."""
    lasting, status = monitor.blame.standing, monitor.checks.status[: checks.LIMIT]
    applied = np.flatnonzero(
        (lasting.accepted != 0) | (lasting.accepted_width != 0) | (status == checks.ACCEPTED).any(0)
    )
    for j in sorted({*applied.tolist(), *accepted}):
        offset, lasting.accepted_width[j] = accepted.get(j, UNCHANGED)
        if j in fresh:
            kernel.restart_from(monitor, j, offset)
            status[status[:, j] > checks.CLEAR, j] = checks.ACCEPTED
        elif offset != lasting.accepted[j]:
            lasting.offset[j] += offset - lasting.accepted[j]
            lasting.accepted[j] = offset
        if j not in accepted:
            status[status[:, j] == checks.ACCEPTED, j] = checks.CLEAR
    monitor.checks.recount()


def _of_excursion(monitor: MonitorState, normal: Baseline, j: int) -> tuple[float, float]:
    """A blamed feature's shift, and the range of its single samples."""
    lasting, excursion = monitor.blame.standing, monitor.blame.excursions
    if not lasting.count[j]:
        return excursion.shifts[0, j], 0.0
    mean, recent = lasting.means[0, j], excursion.shifts[2, j]
    has_moved = lasting.count[j] >= 3.0 / SLOW and abs(mean - recent) > excursions.limit(excursion, normal, 2, j)
    return recent if has_moved else mean, lasting.seen[0, 0, j] - lasting.seen[1, 0, j]


def _slight_shift(normal: Baseline, j: int) -> float:
    charts, slow = normal.charts, FIRST[VALUE] + 2
    shift = float(charts.average[slow, j] - charts.middle[DRIFT, j])
    has_moved = abs(shift) > SLIGHT * charts.limits[0, DRIFT, j] > 0
    return shift * baseline.unit(normal, VALUE, j) if has_moved else 0.0
