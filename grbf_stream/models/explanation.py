"""Why the reference finds the stream odd: which features, what they read, and what was expected."""

from typing import NamedTuple

import numpy as np

from grbf_stream.kernels.reference import FAST, SLOW, SPIKE, SUSTAINED, Reference
from grbf_stream.kernels.state import Doubles

MOST_FEATURES = 6
RANGE = 3.0  # standard deviations to each side of what is expected
SECOND_CAUSE = 0.7  # of the threshold, which a further feature must account for to be named
PARTNER = 0.75  # of the first feature's share, at which another is as good an explanation


class Finding(NamedTuple):
    column: int
    value: float
    low: float
    high: float
    is_average: bool  # no one sample is odd, so these describe the moving average
    deviation: float  # in standard deviations of single samples


class Explanation(NamedTuple):
    findings: list[Finding]
    is_gradual: bool
    strength: float  # how many times the threshold


def explain(ref: Reference, state: int, covariance: Doubles, row: Doubles) -> Explanation:
    """Explain the sample just judged, and the averages that led to it, against the healthy `state`."""
    size = ref.features
    if not size:
        return Explanation([], False, 1.0)
    whiteners = ref.whiteners[state, :, :, :size].astype(float)
    precisions = whiteners @ whiteners.transpose(0, 2, 1)
    averages, middle = ref.averages[state, :, :size].astype(float), ref.middle[state, :size].astype(float)
    centre = ref.mixture.centres[ref.winner[state], :size].astype(float)
    z = np.clip(ref.z, -1e9, 1e9)
    scale = FAST if ref.levels[FAST] > 1.0 or ref.levels[FAST] > ref.levels[SLOW] else SLOW
    is_shift = state == ref.state and ref.levels[scale] > min(1.0, max(ref.levels[SPIKE], ref.levels[SUSTAINED]))
    is_shift &= ref.levels[SPIKE] < 2.0 or ref.levels[FAST] > 1.0
    if is_shift:
        single = _View(middle, z, np.linalg.inv(covariance))
        deciding, limit = _View(middle, middle + averages[scale], precisions[scale]), ref.limit[state, scale]
    else:
        within = ref.mixture.metric.covariance[:, :size].astype(float)
        single = deciding = _View(centre, z, np.linalg.inv(within + 1e-6 * np.diag(np.diag(within))))
        limit = ref.limit[state, FAST]
    causes, partners = deciding.culprits(SECOND_CAUSE * limit)
    findings = []
    for j in causes + partners:
        ignored = causes if j in causes else [j]
        expected, spread = single.expect(j, ignored)
        is_average = is_shift and not abs(z[j] - expected) > RANGE * spread
        shown = z[j]
        if is_average:
            shown, (expected, width) = deciding.values[j], deciding.expect(j, ignored)
        else:
            width = spread
        low, high, value = _in_units(ref, j, np.array([expected - RANGE * width, expected + RANGE * width, shown]))
        column = int(ref.standard.columns[j])
        if not ref.standard.unit[j]:
            is_average = False
        value = value if is_average else row[column]
        findings.append(Finding(column, float(value), float(low), float(high), is_average, (shown - expected) / spread))
    jump, whole = (np.linalg.norm(v @ whiteners[FAST]) for v in (averages[FAST] - averages[SLOW], averages[FAST]))
    is_gradual = is_shift and (scale == SLOW or jump < 0.4 * whole)
    return Explanation(findings, bool(is_gradual), float(max(ref.levels[FAST], ref.levels[SPIKE], 1.0)))


class _View:
    """Values beside a normal distribution. Missing values are marginalised."""

    def __init__(self, middle: Doubles, values: Doubles, precision: Doubles) -> None:
        self.middle, self.values, self.precision = middle, values, precision
        self.offsets = np.nan_to_num(values - middle)
        self.missing = np.flatnonzero(np.isnan(values)).tolist()

    def culprits(self, least: float) -> tuple[list[int], list[int]]:
        """Greedily, the features that account for the oddity; and those that would serve as well as the first."""
        precision, causes, partners = self.precision, list[int](), []
        for j in self.missing:
            precision = _without(precision, j)
        while len(causes) < MOST_FEATURES:
            diagonal = np.diag(precision)
            shares = np.abs(precision @ self.offsets) / np.sqrt(np.where(diagonal > 0, diagonal, np.inf))
            alone = np.abs(self.offsets) / np.sqrt(np.diag(np.linalg.inv(self.precision)))
            rivals = np.flatnonzero(shares >= PARTNER * shares.max())
            left = self.offsets @ precision @ self.offsets - len(shares)
            if not shares.max() or (causes and shares.max() < least and left < 2 * least**2):
                break
            # Of rivals that stand in for each other, one that is plainly out of its own range is to blame.
            j = int(rivals[alone[rivals].argmax()])
            if alone[j] < least:
                j = int(shares.argmax())
            precision = _without(precision, j)
            if not causes and alone[j] < 0.5 * shares[j]:
                partners = rivals[np.argsort(-shares[rivals])][:2].tolist()
            causes.append(j)
        return causes, [j for j in partners if j not in causes]

    def expect(self, j: int, ignored: list[int]) -> tuple[float, float]:
        """Feature j's mean and standard deviation, given the features that are not `ignored`."""
        precision = self.precision
        for other in sorted({*ignored, *self.missing} - {j}):
            precision = _without(precision, other)
        others = np.where(np.arange(len(self.offsets)) == j, 0.0, self.offsets)
        return self.middle[j] - precision[j] @ others / precision[j, j], precision[j, j] ** -0.5


def _without(precision: Doubles, j: int) -> Doubles:
    reduced = precision - np.outer(precision[j], precision[j]) / precision[j, j]
    reduced[j] = reduced[:, j] = 0.0
    return reduced


def _in_units(ref: Reference, j: int, z: Doubles) -> Doubles:
    view = ref.standard
    return view.origin[j] + view.context @ view.slopes[:, j] + z * view.unit[j]
