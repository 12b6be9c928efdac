"""How a state's moving averages behave when all is well. All values are standardised."""

import itertools
import math
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from grbf_stream.arrays import Doubles
from grbf_stream.density import tail
from grbf_stream.monitor.examples import Examples, filled
from grbf_stream.monitor.reservoir import GAINS, REACH

LEAST_SHIFT = 0.1  # spreads of slack in every direction: with the threshold, no shift under about 0.7 alerts
SLOW_DRIFT, BRIEF_DRIFT, LEAST_BRIEF_DRIFT, MOST_DRIFT = 2.0, 5.0, 0.15, 8.0
BRIEF = 400  # samples
DISTRUST = 2.0  # a relation counts for nothing once it leaves 1 / DISTRUST of a feature's variance unexplained
PERSISTING = 0.4
SUSPECT = 0.06  # the share of the warm-up that may be set aside as faulty
RECURRING = 6  # an oddity that came back this many times is part of normal life
ENOUGH = 64  # rows from which a tail can be estimated


@dataclass
class ControlLimits:
    middle: Doubles  # (D,)
    covariance: Doubles  # (D, D), of single samples
    whiteners: Doubles  # (scales, D, D), of the moving averages
    usual: Doubles  # (scales,), their median whitened length
    limit: Doubles  # (scales,), the length that opens an alert
    reach: Doubles  # (2, D), where offsets from the middle are clipped


def fit(examples: Examples, slack: Doubles, room: Doubles, rate: float, prior: Doubles | None = None) -> ControlLimits:
    """`slack` (D,) and `room` (D, D) widen the averages; `rate` is false alerts a sample; `prior` steadies few rows."""
    rows = filled(examples.rows)
    middle, offsets = _offsets(examples)
    covariance = _covariance(rows, slack, prior)
    spreads = []
    usual = []
    limit = []
    extra = np.diag(slack**2) + room
    for gain, averages in zip(GAINS, offsets, strict=True):
        floor = _floor(gain, examples.count)
        spreads.append(_spread(averages, covariance, floor) + extra)
        seen = lengths(averages, spreads[-1])
        for fold in (examples.folds(), ~examples.folds()) if len(examples) >= ENOUGH else ():
            known = averages - averages[~fold].mean(axis=0)
            seen[fold] = lengths(known[fold], _spread(known[~fold], covariance, floor) + extra)
        usual.append(np.median(seen))
        limit.append(_limit(seen, max(len(middle), 1), rate))
        # A warm-up holds few independent values of the slow average, so it takes on what persists in the fast.
        extra = extra + PERSISTING * (_spread(averages, covariance, 2 * floor) - 2 * floor * covariance)
    deviation = np.sqrt(np.diag(covariance))
    reach = np.maximum(REACH * deviation, 2 * limit[0] * np.sqrt(np.diag(spreads[0])))
    whiteners = np.array([whitener(spread) for spread in spreads])
    return ControlLimits(middle, covariance, whiteners, np.array(usual), np.array(limit), np.array([-reach, reach]))


def borrow(examples: Examples, lender: ControlLimits, rate: float) -> ControlLimits:
    """`lender`'s shapes around these examples' middle, with limits that allow for their own scatter."""
    rows, z = filled(examples.rows), _z_score(rate)
    middle = rows.mean(axis=0)
    usual = lender.usual.copy()
    limit = lender.limit.copy()
    for scale, gain in enumerate(GAINS):
        floor = _floor(gain, examples.count)
        whitened = (rows - middle) @ lender.whiteners[scale] * math.sqrt(floor / max(len(rows) - 1, 1))
        widening = math.sqrt(floor / _floor(gain, math.inf))
        usual[scale] = max(widening * usual[scale], np.linalg.norm(whitened))
        limit[scale] = usual[scale] + max(
            widening * (limit[scale] - lender.usual[scale]), z * np.linalg.norm(whitened, 2)
        )
    reach = np.maximum(lender.reach[1], REACH * rows.std(axis=0))
    return ControlLimits(middle, lender.covariance, lender.whiteners, usual, limit, np.array([-reach, reach]))


def whitener(covariance: Doubles) -> Doubles:
    """The W for which v W has the Mahalanobis length of v."""
    return np.linalg.inv(np.linalg.cholesky(covariance)).T


def lengths(offsets: Doubles, covariance: Doubles) -> Doubles:
    return np.linalg.norm(offsets @ whitener(covariance), axis=-1)


def extrapolate(values: Doubles, rate: float, least_slope: float) -> float:
    """The value that a share `rate` would pass, on an exponential tail from the top tenth."""
    edge = np.quantile(values, 1 - tail.EDGE_SHARE)
    excess = np.clip(values - edge, 0.0, 8 * (edge - np.median(values) + least_slope))
    return tail.beyond(edge, max(excess.mean() / tail.EDGE_SHARE, least_slope), rate)


def drift_allowance(examples: Examples) -> Doubles:
    """How far the features may stray beyond what was seen, as a covariance.

    Real sensors wander. A feature earns room by moving as slowly as the whole warm-up ran, and in a brief warm-up
    by any persistence at all. The room is scaled to the spread within one level, so switching earns little.
    Features whose relation held from one half of the warm-up to the other may only stray together.
    """
    if len(examples) < ENOUGH:
        return np.zeros((examples.rows.shape[1],) * 2)
    rows, fast = filled(examples.rows), filled(examples.averages[0])
    variance = np.maximum(rows.var(axis=0), fast.var(axis=0)) + 1e-12
    quarters = np.array([part.mean(axis=0) for part in np.array_split(fast, 4)])
    slow = np.maximum(quarters.var(axis=0) / variance - 8 / examples.count, 0.0)
    persistent = np.maximum(fast.var(axis=0) / variance - GAINS[0] / (2 - GAINS[0]), 0.0)
    brevity = min((BRIEF / examples.count) ** 2, 1.5)
    room = SLOW_DRIFT * slow / (1.001 - slow) + brevity * (BRIEF_DRIFT * persistent + LEAST_BRIEF_DRIFT)
    ordered, third = np.sort(fast, axis=0), len(fast) // 3
    tightest = (ordered[third:] - ordered[:-third]).min(axis=0)  # 0.86 standard deviations, if it is normal
    one_level = np.minimum(tightest / (0.86 * fast.std(axis=0) + 1e-12), 1.0)
    reach = np.sqrt(variance) * one_level * np.minimum(room, MOST_DRIFT)
    return np.outer(reach, reach) * _lasting_correlation(rows)


def _lasting_correlation(rows: Doubles) -> Doubles:
    """The correlations, shrunk for each feature by how badly one half's regression on the others predicts the other."""
    spread, errors = np.sqrt(rows.var(axis=0) + 1e-12), []
    z, none = (rows - rows.mean(axis=0)) / spread, np.zeros(rows.shape[1])
    for known, other in itertools.permutations(np.array_split(z, 2)):
        precision = np.linalg.inv(_covariance(known, none, None))
        errors.append((((other - known.mean(axis=0)) @ precision / np.diag(precision)) ** 2).mean(axis=0))
    trust = np.sqrt(np.clip(1 - DISTRUST * np.max(errors, axis=0), 0, 1))
    correlation = z.T @ z / len(z) * np.outer(trust, trust)
    np.fill_diagonal(correlation, 1.0)
    return correlation


def without_faults(examples: Examples, slack: Doubles, rate: float) -> Examples:
    """Set aside a brief stretch that the rest of the warm-up would alert on, unless it kept coming back."""
    if len(examples) < ENOUGH:
        return examples
    fast, kept = filled(examples.averages[0]), np.ones(len(examples), bool)
    for _ in range(3):
        core = examples.where(kept)
        offsets = fast - fast[kept].mean(axis=0)
        spread = _spread(offsets[kept], _covariance(filled(core.rows), slack, None), GAINS[0] / 2)
        seen = lengths(offsets, spread + np.diag(slack**2))
        kept = seen <= np.quantile(seen, 1 - SUSPECT)
    is_odd = seen > _limit(seen[kept], max(fast.shape[1], 1), rate)
    episodes = 1 + np.count_nonzero(np.diff(examples.numbers[is_odd]) > examples.count / 20)
    if not is_odd.any() or episodes >= RECURRING:
        return examples
    # The averages lag a fault's start and outlast its end.
    since = examples.numbers[:, None] - examples.numbers[is_odd]
    is_near: np.ndarray = np.asarray(((since > -1 / GAINS[0]) & (since < 2 / GAINS[0])).any(axis=1))
    if is_near.mean() > 0.5:
        return examples
    healthy = examples.where(~is_near)
    is_trailed = ((since >= 0) & (since < 3 / GAINS[1]))[~is_near].any(axis=1)
    healthy.averages[1, is_trailed] = filled(healthy.averages[0]).mean(axis=0)
    return healthy


def _z_score(rate: float) -> float:
    """For one of the four signs that share the false alerts."""
    return -NormalDist().inv_cdf(rate / 4)


def _floor(gain: float, count: float) -> float:
    """A moving average's least variance, as a share of a single sample's, around the mean of `count` rows."""
    return gain / (2 - gain) + LEAST_SHIFT**2 + 2 / count


def _offsets(examples: Examples) -> tuple[Doubles, Doubles]:
    """The middle, and the averages' offsets from it, as if they had started there."""
    averages = np.array([filled(scale) for scale in examples.averages])
    middle = (averages[0] if len(examples) >= ENOUGH else filled(examples.rows)).mean(axis=0)
    started = 1 - (1 - np.array(GAINS)[:, None]) ** examples.numbers
    return middle, (averages - middle) * started[:, :, None]


def _covariance(rows: Doubles, slack: Doubles, prior: Doubles | None) -> Doubles:
    count, size = rows.shape
    centred = rows - rows.mean(axis=0)
    scatter = centred.T @ centred
    pull = size**2 / count
    if prior is None:
        prior = np.diag(np.diag(scatter) / count)
    else:
        pull += 2.0
    covariance = (scatter + pull * prior) / (count + pull)
    return covariance + np.diag(1e-6 * (1 + np.diag(covariance)) + np.minimum(slack, 0.1) ** 2)


def _spread(offsets: Doubles, covariance: Doubles, floor: float) -> Doubles:
    """The averages' covariance, in no direction less than `floor` times that of single samples."""
    root = np.linalg.cholesky(covariance)
    whitened = np.linalg.solve(root, offsets.T)
    variances, directions = np.linalg.eigh(whitened @ whitened.T / len(offsets))
    axes = root @ directions
    return axes * np.maximum(variances, floor) @ axes.T


def _limit(seen: Doubles, size: int, rate: float) -> float:
    """The larger of what a normal distribution implies and what the lengths' own tail does."""
    z = _z_score(rate)
    chi_square = size * (1 - 2 / (9 * size) + z * math.sqrt(2 / (9 * size))) ** 3
    if len(seen) < ENOUGH:
        return math.sqrt(chi_square)
    squares = np.median(seen) ** 2
    return max(
        math.sqrt(max(chi_square * (squares / size + 2 * squares / len(seen)), squares + (z + 1) ** 2)),
        extrapolate(seen, rate, 0.0),
    )
