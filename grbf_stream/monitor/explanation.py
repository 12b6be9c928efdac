"""Why the baseline finds the stream odd: which features, what they read, and what was expected."""

from typing import NamedTuple

import numpy as np

from grbf_stream.arrays import Doubles, Ints
from grbf_stream.mixture import scaler
from grbf_stream.monitor.baseline import FAST, SLOW, SPIKE, SUSTAINED, Baseline
from grbf_stream.monitor.reservoir import Reservoir

MOST_FEATURES = 6
RANGE = 3.0  # standard deviations to each side of what is expected
PLAIN = 4.0  # standard deviations past which one reading tells the story better than the average
SECOND_CAUSE = 0.7  # of the threshold, which a further feature must account for to be named
GRADUAL = 0.3  # of the fast average's offset, which the slow one has followed if the change is a drift
PARTNER = 0.85  # of the first feature's share, at which another is as good an explanation


class Finding(NamedTuple):
    column: int
    value: float
    low: float
    high: float
    is_average: bool  # no one sample is odd, so these describe the moving average
    deviation: float  # in standard deviations of single samples; 0 for a feature that is in line again
    is_gradual: bool = False


class Explanation(NamedTuple):
    findings: list[Finding]
    strength: float  # how many times the threshold


def explain(baseline: Baseline, state: int, covariance: Doubles, row: Doubles, named: list[int]) -> Explanation:
    """Explain the sample just judged, and the averages that led to it, against the healthy `state`.

    `named` are the columns that an open alert already blames. Another joins them only if it would alert alone.
    """
    size = baseline.features
    levels = baseline.levels
    view = baseline.residuals
    if not size:
        return Explanation([], 1.0)
    whiteners = baseline.whiteners[baseline.shape[state], :, :, :size].astype(float)
    averages, middle = baseline.averages[state, :, :size].astype(float), baseline.middle[state, :size].astype(float)
    z = np.clip(baseline.z, -1e9, 1e9)
    present = np.where(np.isnan(z), np.nan, middle)  # the averages hold only guesses for a missing feature
    scale = FAST if levels[FAST] > 1.0 or levels[FAST] > levels[SLOW] else SLOW
    is_shift = state == baseline.state and levels[scale] > min(1.0, max(levels[SPIKE], levels[SUSTAINED], 0.0))
    is_shift &= levels[SPIKE] < 2.0 or levels[FAST] > 1.0
    if is_shift:
        single = _View(middle, z, _inverse(covariance))
        deciding = _View(middle, present + averages[scale], whiteners[scale] @ whiteners[scale].T)
    else:
        single = deciding = _View(middle, z, _inverse(covariance))
        if single.offsets @ single.given([]) @ single.offsets < size + PLAIN**2:
            # The sample lies between the known levels, so only its nearest neuron can say what is odd.
            within = baseline.mixture.metric.covariance[:, :size].astype(float)
            single = deciding = _View(
                baseline.mixture.centres[baseline.winner[state], :size].astype(float), z, _inverse(within)
            )
    origin = view.origin + view.context @ view.slopes
    limit, known = (
        baseline.limit[state, scale if is_shift else FAST],
        np.flatnonzero(np.isin(view.columns, named)).tolist(),
    )
    if is_shift and known and scale == FAST and levels[SLOW] > 1.0:
        slow = _View(middle, present + averages[SLOW], whiteners[SLOW] @ whiteners[SLOW].T)
        if deciding.culprits(limit, known)[0] == known:
            deciding, limit = slow, baseline.limit[state, SLOW]
    findings = _findings(single, deciding, limit, known, view.columns, origin, view.unit, row)
    if is_shift:
        fast = _View(middle, present + averages[FAST], whiteners[FAST] @ whiteners[FAST].T)
        places = np.searchsorted(view.columns, [finding.column for finding in findings]).tolist()
        for k, j in enumerate(places):
            precision = fast.given([other for other in places if other != j] if findings[k].deviation else [])
            followed = precision[j] @ averages[SLOW] / (precision[j] @ averages[FAST] or 1.0)
            findings[k] = findings[k]._replace(is_gradual=bool(followed > GRADUAL))
    return Explanation(findings, float(max(levels[FAST], levels[SPIKE], 1.0)))


def explain_provisionally(reservoir: Reservoir, row: Doubles) -> Explanation:
    """With no baseline yet: the sample against the recent average, and the usual scatter around that."""
    seen = reservoir.scaler
    columns = np.flatnonzero((seen.status == scaler.LIVE) & (seen.per_unit > 0))
    if not len(columns) or reservoir.seen < 2:
        return Explanation([], 1.0)
    kept = reservoir.kept[: reservoir.seen][:, :, columns].astype(float)
    scatter = np.nan_to_num(kept[:, 0] - kept[:, 1 + FAST])
    covariance = scatter.T @ scatter / len(scatter) + 1e-4 * np.diag(seen.peak_variance[columns])
    origin, unit = seen.origin[columns], 1.0 / seen.per_unit[columns]
    with np.errstate(over="ignore"):
        z = np.clip(np.where(np.isfinite(row[columns]), row[columns] - origin, np.nan) / unit, -1e18, 1e18)
    view = _View(
        reservoir.averages[FAST, columns], z, _inverse(covariance + np.diag(np.diag(covariance)) * len(z) / len(kept))
    )
    return Explanation(_findings(view, view, 7.0, [], columns, origin, unit, row), 1.0)


def _findings(
    single: "_View",
    deciding: "_View",
    limit: float,
    known: list[int],
    columns: Ints,
    origin: Doubles,
    unit: Doubles,
    row: Doubles,
) -> list[Finding]:
    causes, partners = deciding.culprits(limit, known)
    findings = []
    for j in causes + partners:
        if j in single.missing:
            continue
        ignored = causes if j in causes else [j]
        expected, spread = single.expect(j, ignored)
        value, width = single.values[j], spread
        is_average = deciding is not single and not abs(value - expected) > PLAIN * spread
        if is_average:
            value, (expected, width) = deciding.values[j], deciding.expect(j, ignored)
        low, high, average = origin[j] + unit[j] * np.array([expected - RANGE * width, expected + RANGE * width, value])
        is_average = bool(is_average and unit[j])
        reading = average if is_average else row[columns[j]]
        middle, deciding_width = deciding.expect(j, ignored)
        is_astray = j not in known or abs(deciding.values[j] - middle) > SECOND_CAUSE * limit * deciding_width
        deviation = 1.0 if partners else float((deciding.values[j] - middle) / spread) * is_astray
        findings.append(Finding(int(columns[j]), float(reading), float(low), float(high), is_average, deviation))
    return findings


def _inverse(covariance: Doubles) -> Doubles:
    spreads = np.sqrt(np.diag(covariance))
    return np.linalg.inv(covariance / np.outer(spreads, spreads) + 1e-6 * np.eye(len(spreads))) / np.outer(
        spreads, spreads
    )


class _View:
    """Values beside a normal distribution. Missing values are marginalised."""

    def __init__(self, middle: Doubles, values: Doubles, precision: Doubles) -> None:
        self.middle = middle
        self.values = values
        self.precision = precision
        self.offsets = np.nan_to_num(values - middle)
        self.missing = np.flatnonzero(np.isnan(values)).tolist()

    def given(self, ignored: list[int]) -> Doubles:
        """The precision of the features that are neither missing nor `ignored`."""
        precision = self.precision
        for j in sorted({*ignored, *self.missing}):
            precision = _without(precision, j)
        return precision

    def culprits(self, limit: float, known: list[int]) -> tuple[list[int], list[int]]:
        """Greedily, the features that account for the oddity; and one that would serve as well as the first."""
        precision = self.given(known)
        causes = list(known)
        partners = []
        alone, least = np.abs(self.offsets) / np.sqrt(np.diag(_inverse(self.precision))), SECOND_CAUSE * limit
        for _ in range(MOST_FEATURES):
            diagonal = np.diag(precision)
            shares = np.abs(precision @ self.offsets) / np.sqrt(np.where(diagonal > 0, diagonal, np.inf))
            is_explained = self.offsets @ precision @ self.offsets < limit**2
            is_slight = shares.max() < least if causes == known else is_explained and shares.max() < least
            if not shares.max() or (causes and is_slight) or (causes and causes == known and is_explained):
                break
            # Of rivals that stand in for each other, one that is plainly out of its own range is to blame.
            rivals = np.flatnonzero(shares >= PARTNER * shares.max())
            j = int(rivals[alone[rivals].argmax()])
            if alone[j] < least:
                j = int(shares.argmax())
            if not causes and alone[j] < 0.5 * shares[j]:
                partners = [other for other in rivals.tolist() if self._correlation(j, other) > PARTNER][:3]
            precision = _without(precision, j)
            causes.append(j)
        return causes, [j for j in partners if j not in causes]

    def expect(self, j: int, ignored: list[int]) -> tuple[float, float]:
        """Feature j's mean and standard deviation, given the features that are not `ignored`."""
        precision = self.given([other for other in ignored if other != j])
        others = np.where(np.arange(len(self.offsets)) == j, 0.0, self.offsets)
        return self.middle[j] - precision[j] @ others / precision[j, j], precision[j, j] ** -0.5

    def _correlation(self, j: int, other: int) -> float:
        return abs(self.precision[j, other]) / np.sqrt(self.precision[j, j] * self.precision[other, other])


def _without(precision: Doubles, j: int) -> Doubles:
    reduced = precision - np.outer(precision[j], precision[j]) / precision[j, j]
    reduced[j] = reduced[:, j] = 0.0
    return reduced
