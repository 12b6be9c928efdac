"""The novelty detector."""

from typing import Any

from river import base

from grbf_stream.estimators.common import DensityEstimator, as_frame
from grbf_stream.rows.batch import LEARN


class GRBFDetector(DensityEstimator, base.AnomalyDetector):
    """Scores how unlike the stream so far a sample is.

    It needs no scaler. Features may be numbers, booleans or text, and may come and go. It keeps adapting, so a
    lasting change becomes normal in time; the daemon's baseline is for streams where it must not.

    Parameters
    ----------
    anneal
        How long the annealing lasts: a count of samples, or a span such as `"2h"` of the times given as `t`.
    rule
        How fields learn: `"moments"`, `"published"` (rules 33, 39 and 45 with partial local PCA), or `"auto"`,
        which takes the moments up to 64 features.

    Examples
    --------
    >>> from river import datasets
    >>> from grbf_stream import GRBFDetector
    >>> detector, scores = GRBFDetector(), {0: [], 1: []}
    >>> for x, is_anomaly in datasets.Shuttle().take(3000):
    ...     scores[is_anomaly].append(detector.score_one(x))
    ...     detector.learn_one(x)
    >>> [round(sum(found) / len(found), 1) for found in scores.values()]
    [0.1, 0.4]
    """

    def learn_one(self, x: dict[Any, Any], t: Any = None) -> None:
        """Learn `x`, a map from features to values. `t` is its time, in seconds or as a datetime."""
        single = self._load(x, t)
        while not single.learn():
            self._density.make_room()

    def learn_many(self, X: Any) -> None:
        """`learn_one` for each row of the data frame `X`."""
        for _, rows in self._admit_many(as_frame(X)):
            self._run_density(rows, LEARN)
