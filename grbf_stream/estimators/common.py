"""What both estimators have: River's samples as rows, and the density that scores their novelty."""

import math
from collections.abc import Iterator
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from river.utils import dataframe

from grbf_stream.arrays import Doubles
from grbf_stream.density.model import DensityModel
from grbf_stream.errors import InputError
from grbf_stream.estimators.single import Single, seconds
from grbf_stream.mixture.fields import Rule
from grbf_stream.rows import batch, clock
from grbf_stream.rows.batch import ASK
from grbf_stream.rows.categories import as_numbers
from grbf_stream.rows.columns import Columns
from grbf_stream.rows.lengths import Length


class DensityEstimator:
    __slots__ = ("__dict__", "_single")  # River copies and weighs whatever is in the dictionary

    def __init__(self, anneal: int | str = 200, rule: Rule = "auto") -> None:
        self.anneal = anneal
        self.rule = rule
        self._columns = Columns()
        self._categories: dict[Any, list[str]] = {}
        self._density = DensityModel.new(Length.parse(anneal), rule)
        self._clock = clock.Clock()
        self._single: Single | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._single = None

    def score_one(self, x: dict[Any, Any]) -> float:
        """How novel `x` is, from 0 to 1. Half of the normal samples score under 0.1, and nine in ten under 0.3."""
        return self._score(x, batch.NOVELTY)

    def log_likelihood_one(self, x: dict[Any, Any]) -> float:
        """ln A(x), with each feature measured in its own standard deviations."""
        return self._score(x, batch.LOG_LIKELIHOOD)

    def score_many(self, X: Any) -> Any:
        """`score_one` for each row of the data frame `X`, as a series."""
        frame = as_frame(X)
        scores = self._run_density(self._arrange(frame), ASK)
        return dataframe.to_native_series(scores[:, batch.NOVELTY], name="novelty", like=frame)

    @property
    def moving_log_likelihood(self) -> float:
        """The moving average of ln A(x) over the last few learned samples."""
        return self._density.state.moving

    def threshold(self, alpha: float) -> float:
        """ε(α): the log-likelihood that a share `alpha` of normal samples fall below."""
        return self._density.threshold(alpha)

    def _bind(self) -> Single:
        self._single = Single(self._density.state, self._clock)
        return self._single

    def _score(self, x: dict[Any, Any], column: int) -> float:
        single = self._single or self._bind()
        single.sample[:] = self._columns.pack_exact(x) or self._pack(x)
        single.score()
        return single.scores[column]

    def _pack(self, x: dict[Any, Any]) -> bytes:
        """The general way, for what `pack_exact` turns down."""
        return self._columns.pack(as_numbers(x, self._categories)[0])

    def _admit(self, x: dict[Any, Any]) -> bytes:
        """Like `_pack`, but new features get columns."""
        numbers, categories = as_numbers(x, self._categories)
        self._widen(self._columns.unknown(numbers))
        for feature, value in categories:
            self._categories.setdefault(feature, []).append(value)
        return self._columns.pack(numbers)

    def _widen(self, names: list[Any]) -> None:
        if names:
            self._columns.add(names)
            self._density.fit_to(len(self._columns))
            self._single = None

    def _load(self, x: dict[Any, Any], t: Any) -> Single:
        """Make `x` the single sample, ready to be learned."""
        time = math.nan if t is None else seconds(t)
        packed = self._columns.pack_exact(x) or self._admit(x)
        single = self._single or self._bind()
        single.sample[:] = single.packed = packed
        single.step[0] = single.tick(time) if math.isfinite(time) else 1.0
        return single

    def _arrange(self, frame: nw.DataFrame[Any]) -> Doubles:
        if _is_numeric(frame):
            return self._columns.arrange(frame.columns, dataframe.to_numpy(frame))
        rows = [np.frombuffer(self._pack(x)) for x in _samples(frame)]
        return np.reshape(rows, (len(frame), len(self._columns)))

    def _admit_many(self, frame: nw.DataFrame[Any]) -> Iterator[tuple[slice, Doubles]]:
        """Yield the frame in stretches, each with columns for the features seen up to its end."""
        if not _is_numeric(frame):
            for i, x in enumerate(_samples(frame)):
                yield slice(i, i + 1), np.frombuffer(bytearray(self._admit(x)))[None]
            return
        values = dataframe.to_numpy(frame)
        for stretch, names in self._columns.stretches(frame.columns, values):
            self._widen(names)
            yield stretch, self._columns.arrange(frame.columns, values[stretch])

    def _run_density(self, rows: Doubles, mode: int) -> Doubles:
        scores = np.empty((len(rows), batch.SCORES))
        self._density.run(rows, np.ones(len(rows)), np.full(len(rows), mode), scores)
        return scores


def as_frame(X: Any) -> nw.DataFrame[Any]:
    """A data frame of any library. An array's features are named 0, 1 and so on."""
    try:
        return dataframe.into_frame(pd.DataFrame(X) if isinstance(X, np.ndarray | list) else X)
    except (TypeError, ValueError) as error:
        raise InputError(f"X must be a data frame or a 2-D array: {error}") from None


def _is_numeric(frame: nw.DataFrame[Any]) -> bool:
    return all(kind.is_numeric() or kind == nw.Boolean for kind in frame.schema.values())


def _samples(frame: nw.DataFrame[Any]) -> Iterator[dict[Any, Any]]:
    columns = [frame.get_column(name).to_list() for name in frame.columns]
    return (dict(zip(frame.columns, row, strict=True)) for row in zip(*columns, strict=True))
