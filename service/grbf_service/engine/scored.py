"""Consecutive samples of one key, with what the models made of them."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from grbf_stream.arrays import Doubles
from grbf_stream.rows import batch
from grbf_stream.stream import Teaching
from grbf_wire.basics import Label
from grbf_wire.events import Results
from grbf_wire.replies import HISTORY_COLUMNS

SAMPLE, TIME, LOG_LIKELIHOOD, MOVING, THRESHOLD, LEVEL, PROGRESS, FEATURES = range(len(HISTORY_COLUMNS) + 1)

_KEPT_SCORES = [batch.LOG_LIKELIHOOD, batch.MOVING, batch.THRESHOLD, batch.LEVEL, batch.PROGRESS]


class Table(NamedTuple):
    """Samples as they are kept: HISTORY_COLUMNS, and then the features."""

    features: list[str]
    rows: Doubles

    @classmethod
    def of(cls, features: list[str], data: bytes) -> Table:
        return cls(features, np.frombuffer(data, "<f8").reshape(-1, FEATURES + len(features)))

    def where(self, column: int, low: float, high: float) -> Table:
        return Table(self.features, self.rows[(self.rows[:, column] >= low) & (self.rows[:, column] <= high)])


def table(first: int, features: list[str], rows: Doubles, times: Doubles, scores: Doubles) -> Table:
    numbers = np.arange(first, first + len(rows))
    return Table(features[: rows.shape[1]], np.column_stack([numbers, times, scores[:, _KEPT_SCORES], rows]))


def joined(tables: list[Table]) -> Table:
    """One after another, with NaN for the features that a table lacks."""
    places = {name: None for part in tables for name in part.features}
    columns = {name: FEATURES + j for j, name in enumerate(places)}
    rows, start = np.full((sum(len(part.rows) for part in tables), FEATURES + len(columns)), np.nan), 0
    for part in tables:
        rows[start : start + len(part.rows), [*range(FEATURES), *map(columns.__getitem__, part.features)]] = part.rows
        start += len(part.rows)
    return Table(list(columns), rows)


class Scored(NamedTuple):
    first: int  # the first sample's number
    features: list[str]  # may have grown past the rows' width since
    rows: Doubles
    times: Doubles
    scores: Doubles  # see `grbf_stream.rows.batch`
    probabilities: Doubles | None
    classes: list[Label]
    teachings: Mapping[int, Teaching]
    clock: Doubles  # what the key's clock made of the times: see `Clock.advance`

    def answers(self) -> tuple[list[Label | None], Doubles]:
        """Each sample's label and its probability: a taught state's where it is in one, or else the classifier's."""
        labels: list[Label | None] = [None] * len(self.rows)
        confidence = np.zeros(len(self.rows))
        if self.probabilities is not None:
            confidence, names = self.probabilities.max(axis=1), [*self.classes, None]
            labels = [names[k] for k in np.where(confidence > 0, self.probabilities.argmax(axis=1), -1).tolist()]
        for i in np.flatnonzero(self.scores[:, batch.TEACHING]).tolist() if self.teachings else ():
            teaching = self.teachings.get(int(self.scores[i, batch.TEACHING]))
            if teaching and teaching.label is not None:
                labels[i], confidence[i] = teaching.label, self.scores[i, batch.CONFIDENCE]
        return labels, confidence

    def results(self, key: str) -> Results:
        labels, confidence = self.answers()
        log_likelihood, novelty = (self.scores[:, column].tolist() for column in (batch.LOG_LIKELIHOOD, batch.NOVELTY))
        return Results(key, self.first, self.times.tolist(), labels, confidence.tolist(), log_likelihood, novelty)
