"""Names for faults. Samples show a taught fault if they pass two tests, neither of which heeds the fault's strength.

1. Each feature is off in the same proportions, in its level, its relation to the others, and how much those two
   change between samples; and where the fault always pushed a feature one way, it is off that way.
2. The features move together as they did: the principal axes of the departures span the same space.

A fault that began as a frozen sensor, such as a stuck valve's, goes on to have any effect. It is shown, if only just,
by the same sensor being frozen.

A *signature* holds what those need.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from grbf_stream.arrays import Doubles, Floats, means
from grbf_stream.monitor import baseline as baselines
from grbf_stream.monitor.alarm import RECENT
from grbf_stream.monitor.baseline import Baseline
from grbf_stream.monitor.views import FIRST, LEVEL, RELATION

# A signature's rows: four sizes; the directions of the first two, from −1 to 1; and two rows for each principal axis.
RANK = 4
SIZES, DIRECTIONS, AXES = slice(4), slice(4, 6), slice(6, None)
CHANGES = 2  # the size of the level's changes, which is −1 for a frozen feature
PARTS = 6 + 2 * RANK
NOISE = 7.0  # standard errors of a mean square that count for nothing
SMOOTHEST = 0.3  # of a feature's spread, the least that its usual change counts as
STILL = 0.25  # of its usual change, below which a feature has gone still
ONE_WAY = 0.85  # the direction from which a fault always pushes a feature one way
SHIFTED = 2.0  # standard deviations from which the levels must agree by themselves, as broken relations can look alike
WINDOWS = 12  # along a teaching, beside those at its start
ALIKE = 0.82  # the likeness, from 0 to 1, that earns a name
SURE = 0.9  # that at which the name lasts while the fault develops, for as long as it stays NEAR,
PLAIN = 0.96  # unless another fits better, or this well
NEAR = 0.6
HELD = 0.72  # that above which any other name lasts
LENIENCE = 0.05  # for the first test
SHARPNESS = 15.0  # of the confidence, in the likeness

_VIEWS = FIRST[[LEVEL, RELATION]]


class Match(NamedTuple):
    source: int  # the key of its signatures
    likeness: float  # the best that it has had in this alert
    confidence: float  # from 0.5 to 1; or 0 if the name is withheld


def signature(baseline: Baseline, rows: Doubles) -> Floats:
    """Shape (PARTS, D), for consecutive conditioned `rows`."""
    return _signature(baseline, _views_of(baseline, rows))


def signatures(baseline: Baseline, rows: Doubles) -> Floats:
    """Shape (windows, PARTS, D): how a fault looks as it begins, at each stage after that, and last as a whole."""
    views, count = _views_of(baseline, rows), len(rows)
    ends = {min(end, count) for end in (8, 24)} | set(np.linspace(min(RECENT, count), count, WINDOWS).astype(int))
    stages = [views[max(end - RECENT, 0) : end] for end in sorted(ends)]
    return np.array([_signature(baseline, each) for each in [*stages, views]])


def closest(seen: Floats, taught: Mapping[int, tuple[Any, Floats]], named: Match, suspected: int) -> Match:
    """The `taught` fault, each a label and its signatures, that comes nearest to the signature `seen`.

    `named` is the alert's match so far, and `suspected` a source for which there is other evidence. The confidence
    falls as the likeness nears the least that will do, and as a fault of another name comes nearly as close.
    """
    likenesses = {
        source: max(_likeness(seen, each), _frozen_likeness(seen, each)) for source, (_, each) in taught.items()
    }
    best = max(likenesses, key=lambda source: (likenesses[source], source))
    likeness = likenesses[best]
    is_held = likenesses.get(named.source, 0.0) > (NEAR if named.likeness >= SURE else HELD)
    is_better = likeness > (min(named.likeness, PLAIN) if named.likeness >= SURE else ALIKE)
    if is_held and (likeness <= named.likeness if best == named.source else not is_better):
        return named
    rival = max((likenesses[source] for source in taught if taught[source][0] != taught[best][0]), default=0.0)
    sureness = math.tanh(SHARPNESS * max(likeness - max(rival, ALIKE - LENIENCE), 0.0))
    is_named = is_held or likeness > (NEAR if best == suspected else ALIKE)
    return Match(best, likeness, 0.5 + 0.49 * sureness if is_named else 0.0)


def _views_of(baseline: Baseline, rows: Doubles) -> Doubles:
    """Shape (n, 2, D): the LEVEL and RELATION views of the conditioned `rows`. Nothing is learned."""
    views = np.empty((len(rows), 2, len(baseline.z)), np.float32)
    baselines.view_all(baseline, np.ascontiguousarray(rows), views)
    return views[:, :, : baseline.features].astype(float)


def _likeness(seen: Floats, taught: Floats) -> float:
    """The worse of the two tests, each against whichever stage of the fault suits it."""
    ours, theirs = seen[:, : taught.shape[2]].astype(float), taught.astype(float)
    sizes, directions = ours[SIZES].copy(), theirs[-1, DIRECTIONS]
    agreement = np.clip(1.5 * ours[DIRECTIONS] * np.sign(directions), -1.0, 1.0)
    sizes[:2] *= np.where(abs(directions) > ONE_WAY, agreement, 1.0)
    cosines, levels = _cosines(theirs[:, SIZES], sizes, seen[SIZES]), _cosines(theirs[:, :1], sizes[:1], seen[:1])
    is_shifted = np.minimum(np.linalg.norm(theirs[:, 0], axis=1), np.linalg.norm(sizes[0])) > SHIFTED
    cosine = float(np.where(is_shifted & (levels < NEAR), levels, cosines).max())
    if not ours[AXES].any() or cosine < NEAR - LENIENCE:
        return cosine
    overlaps = theirs[:, AXES].reshape(len(taught), RANK, -1) @ ours[AXES].reshape(RANK, -1).T
    return min(cosine + LENIENCE, float(np.linalg.svd(overlaps, compute_uv=False).sum(axis=1).max()))


def _cosines(stages: Doubles, sizes: Doubles, whole: Floats) -> Doubles:
    """Between each of the `stages` and the `sizes`, which are the part of the `whole` that can agree with them."""
    rows = stages.reshape(len(stages), -1)
    return rows @ sizes.ravel() / np.maximum(np.linalg.norm(rows, axis=1) * np.linalg.norm(whole.astype(float)), 1e-30)


def _frozen_likeness(seen: Floats, taught: Floats) -> float:
    is_frozen = taught[-1, CHANGES] == -1.0
    if not is_frozen.any() or not (seen[CHANGES, : len(is_frozen)][is_frozen] == -1.0).all():
        return 0.0
    earliest = taught[: WINDOWS // 2, SIZES] ** 2
    is_cause = (earliest[:, CHANGES, is_frozen].sum(axis=1) > ALIKE * earliest.sum(axis=(1, 2))).any()
    return ALIKE + 0.01 if is_cause else 0.0


def _axes(departures: Doubles) -> Doubles:
    """Shape (2 · RANK, D): the principal axes of (n, 2, D), each as long as its share of them."""
    rows = np.nan_to_num(departures, posinf=0.0, neginf=0.0).reshape(len(departures), -1)
    axes, is_off = np.zeros((RANK, rows.shape[1])), rows.any(axis=0)
    if is_off.any():
        _, lengths, directions = np.linalg.svd(rows[:: 1 + len(rows) // (4 * RECENT), is_off], full_matrices=False)
        axes[: len(lengths), is_off] = (lengths[:, None] * directions)[:RANK] / np.linalg.norm(lengths[:RANK])
    return axes.reshape(2 * RANK, -1)


def _signature(baseline: Baseline, views: Doubles) -> Floats:
    charts, size, count = baseline.charts, baseline.features, len(views)
    spread, slow_spread = charts.deviation[_VIEWS, :size], charts.deviation[_VIEWS + 2, :size]
    usual_change = np.sqrt(charts.roughness[_VIEWS, :size])
    with np.errstate(all="ignore"):
        scores = (views - charts.middle[_VIEWS, :size]) / spread
        error = np.minimum(np.sqrt(1 / count + 0.5 * (1 + RECENT / count) * (slow_spread / spread) ** 2), 1.0)
        squares = means(scores**2)
        changes = means(np.diff(views, axis=0) ** 2) / np.maximum(usual_change, SMOOTHEST * spread) ** 2
        agitation = np.sqrt(np.maximum(changes - 1 - 1.2 * NOISE / math.sqrt(count), 0.0))
        stillness = np.maximum(1 - np.sqrt(changes) / STILL, 0.0) * (usual_change > 2 * SMOOTHEST * spread)
        sizes = np.sqrt(np.maximum(squares - 1 - NOISE * error, 0.0)), agitation - stillness * (count >= RECENT // 4)
        directions = np.clip(means(scores * abs(scores)) / np.maximum(squares - 1, 1e-9), -1.0, 1.0)
        axes = _axes(scores * sizes[0] / np.sqrt(squares))
    return np.nan_to_num(np.vstack([*sizes, directions, axes]), posinf=0.0, neginf=0.0).astype(np.float32)
