"""Whether series are moving, and when they will reach a limit: Bayesian averaging over a family of curves.

Each curve is a + b·g(t), fitted by weighted least squares, with t = 0 now and below 0 in the past. The moving ones
are exponentials, and ramps that begin at some block. They compete with steps, and with a constant.
"""

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from grbf_stream.arrays import Doubles

TIME_CONSTANTS = np.geomspace(0.01, 5.0, 64)  # of the exponentials, as shares of the series' span
PACE = 0.12  # the share by which the pace to come may differ from any curve's, where nothing is known of the wear
PRIOR_BLOCKS = 3.0  # for which the stated noise counts, beside the residuals
EVIDENCE = 10.0  # the log odds that a trend needs against a constant,
AGAINST_STEP = 1.0  # and against a step
RAMP_ODDS = 0.01  # before any data, against an exponential, for wear that is known to end in failure
LEVELLING = 0.5  # otherwise the odds are even, and this is the chance that an exponential goes on at its present rate
FEWEST_MOVED = 4  # blocks after a ramp or a step begins
LATEST = 12  # blocks that overrule the curves, as after a fault that came and went,
MISFIT = 4.0  # if they are this many standard errors from them,
MISFIT_SHARE = 0.3  # and this share of their height
COVERAGE = 0.8

_ERRORS = np.array([NormalDist().inv_cdf((k + 0.5) / 15) for k in range(15)])


class Interval(NamedTuple):
    """Seconds from now, which hold the truth with the chance COVERAGE. They may be infinite."""

    earliest: float
    likeliest: float
    latest: float


class Curves:
    """The fits to S series of B blocks.

    Parameters
    ----------
    times
        Shape (B,), rising to 0 at most, with B above FEWEST_MOVED.
    values, weights
        Shape (B, S). A weight is the inverse of a value's variance, or 0.
    is_failing
        Whether the series are of wear that ends in failure, which speeds up.
    evidence, against_step
        The log odds that a trend needs.

    Attributes
    ----------
    has_trend, levels, rates
        Shape (S,): whether each series is moving; its fitted value now; and its change in a second.
    """

    def __init__(
        self,
        times: Doubles,
        values: Doubles,
        weights: Doubles,
        is_failing: bool = False,
        evidence: float = EVIDENCE,
        against_step: float = AGAINST_STEP,
    ) -> None:
        self._levelling, self._pace, ramp_odds = (0.0, 0.0, RAMP_ODDS) if is_failing else (LEVELLING, PACE, 1.0)
        span, starts = -times[0], times[:-FEWEST_MOVED, None]
        self._scales = np.concatenate([span * TIME_CONSTANTS, -starts[:, 0]])
        exponentials, moving = len(TIME_CONSTANTS), len(self._scales)
        shapes = np.vstack(
            [
                np.exp(times / self._scales[:exponentials, None]),
                np.maximum(1 - times / starts, 0),
                times > times[:-1, None],
            ]
        )
        total = weights.sum(axis=0) + 1e-300
        self._mean = (weights * values).sum(axis=0) / total
        centred = values - self._mean
        self._centres = shapes @ weights / total
        spreads = np.maximum(shapes**2 @ weights - total * self._centres**2, 1e-9 * total)
        self._slopes = shapes @ (weights * centred) / spreads
        scatter = (weights * centred**2).sum(axis=0) + PRIOR_BLOCKS
        freedom = np.count_nonzero(weights, axis=0) + PRIOR_BLOCKS - 2
        explained = self._slopes**2 * spreads
        left = np.maximum(scatter - explained, freedom)  # blocks that agree better than their noise are not independent
        self._mean_variances = left / freedom / total
        self._slope_variances = left / freedom / spreads
        gains = 0.5 * freedom * np.log1p(explained / left)
        priors = np.repeat(
            [1 / exponentials, ramp_odds / len(starts), 1 / len(times)], [exponentials, len(starts), len(times) - 1]
        )
        chances = priors[:, None] * np.exp(gains - gains.max(axis=0))
        chances /= chances.sum(axis=0)
        shares = chances[:moving].sum(axis=0)
        self.has_trend: NDArray[np.bool_] = (gains[:moving].max(axis=0) > evidence) & (
            shares > math.exp(against_step) * (1 - shares)
        )
        self._chances = chances[:moving] / (shares + 1e-300)
        slopes = np.where(gains.max(axis=0) > EVIDENCE, chances * self._slopes, 0.0)
        fitted = self._mean + (slopes * (1 - self._centres)).sum(axis=0)
        latest, lately = weights[-LATEST:], weights[-LATEST:].sum(axis=0) + 1e-300
        seen = (latest * values[-LATEST:]).sum(axis=0) / lately
        expected = self._mean + (slopes * (shapes[:, -LATEST:] @ latest / lately - self._centres)).sum(axis=0)
        is_unfit = abs(seen - expected) > MISFIT / np.sqrt(lately) + MISFIT_SHARE * abs(expected)
        self.has_trend &= ~is_unfit
        self.levels: Doubles = np.where(is_unfit, seen, fitted)
        self.rates: Doubles = (self._chances * self._slopes[:moving] / self._scales[:, None]).sum(axis=0)

    def time_to(self, series: int, limit: float, doubt: float) -> Interval:
        """When a series that has a trend will reach the `limit`, whose standard deviation is `doubt`."""
        moving, exponentials = len(self._scales), len(TIME_CONSTANTS)
        slopes, gap = self._slopes[:moving, series], limit - self._mean[series]
        with np.errstate(all="ignore"):
            variances = (
                doubt**2 + (self._mean_variances + (gap / self._slopes) ** 2 * self._slope_variances)[:moving, series]
            )
            needed = (self._centres[:moving, series] + gap / slopes)[:, None] + np.outer(
                np.sqrt(variances) / abs(slopes), _ERRORS
            )
            growth = np.maximum(np.nan_to_num(needed, nan=np.inf, posinf=np.inf), 1.0)
            curved = np.vstack([np.log(growth[:exponentials]), growth[exponentials:] - 1])
            seconds = self._scales[:, None] * np.array([curved, growth - 1]) * np.exp(self._pace * _ERRORS)
        seconds[:, slopes * self.rates[series] <= 0] = np.inf
        order = np.argsort(seconds, axis=None)
        chances = np.outer([1 - self._levelling, self._levelling], self._chances[:, series]).ravel()
        reached = np.cumsum(chances[order // len(_ERRORS)]) / len(_ERRORS)
        places = np.searchsorted(reached, [(1 - COVERAGE) / 2, 0.5, (1 + COVERAGE) / 2])
        return Interval(*seconds.ravel()[order[np.minimum(places, len(order) - 1)]].tolist())
