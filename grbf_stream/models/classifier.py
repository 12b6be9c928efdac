"""The classifier, on rows of numbered columns."""

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np

from grbf_stream.errors import LimitError
from grbf_stream.kernels import classifier as kernel
from grbf_stream.kernels import hidden, pool
from grbf_stream.kernels.arrays import Doubles, Ints
from grbf_stream.kernels.batch import UNLABELLED
from grbf_stream.kernels.exemplars import MOST_EXEMPLARS
from grbf_stream.kernels.growth import ROOM
from grbf_stream.kernels.sketch import BLOCK
from grbf_stream.models import fields
from grbf_stream.models.lengths import Length

MOST_CLASSES = 1024


class Classes:
    """Labels, numbered in the order that they came."""

    def __init__(self, labels: Iterable[Hashable] = ()) -> None:
        self.labels: list[Any] = list(labels)
        self.index: dict[Any, int] = {label: k for k, label in enumerate(self.labels)} | {None: UNLABELLED}

    def __len__(self) -> int:
        return len(self.labels)

    def unknown(self, labels: Iterable[Hashable]) -> list[Any]:
        """The new ones among `labels`, if there is room for them."""
        new = [label for label in dict.fromkeys(labels) if label not in self.index]
        if len(self) + len(new) > MOST_CLASSES:
            raise LimitError(f"{len(self) + len(new)} classes are more than the limit of {MOST_CLASSES}")
        return new

    def numbers(self, labels: Iterable[Hashable]) -> Ints:
        return np.fromiter(map(self.index.__getitem__, labels), np.int64)

    def add(self, labels: Iterable[Hashable]) -> None:
        for label in labels:
            self.index[label] = len(self.labels)
            self.labels.append(label)


class ClassifierModel:
    def __init__(self, state: kernel.Classifier, rule: str) -> None:
        self.state, self.rule = state, rule

    @classmethod
    def new(cls, anneal: Length, rule: str) -> "ClassifierModel":
        fields.check_rule(rule)
        state, layers = kernel.Classifier(), len(kernel.FIRST_WEIGHTS)
        anneal.write(state.anneal)
        state.resize(layers=layers)
        state.pool.weights[:layers] = kernel.FIRST_WEIGHTS
        np.fill_diagonal(state.pool.uncertainty, pool.FIRST_UNCERTAINTY)
        state.hidden.bias[:] = 0.5 * _first_weights(0)[0]
        return cls(state, rule)

    def fit_to(self, features: int, classes: int) -> None:
        """Make room for this many features and classes."""
        state, before = self.state, self.state.features
        if features > before:
            fields.widen(state.slow, features, self.rule)
            state.resize(features=features, pairs=(features + 1) // 2)
            state.hidden.inner[before:] = _first_weights(features)[1 + before :]
        if classes > state.classes:
            state.resize(classes=classes)

    def run(self, rows: Doubles, times: Doubles, labels: Ints, modes: Ints, out: Doubles) -> None:
        """Put each row's class probabilities in `out`, and then learn it if its mode says so."""
        done = 0
        while (done := kernel.run(self.state, rows, times, labels, modes, out, done)) < len(rows):
            self.make_room()

    def make_room(self) -> None:
        """For the row at which the kernel stopped."""
        state = self.state
        if state.slow.count + ROOM > state.slow.neurons:
            state.resize(neurons=min(state.slow.neurons + max(16, state.slow.neurons // 2), state.slow.count + 64))
        if state.fine.born == state.fine.places:
            blocks = min(2 * state.fine.sketch.blocks or 1, MOST_EXEMPLARS // BLOCK)
            state.resize(places=blocks * BLOCK, blocks=blocks)
        state.has_voted = 0


def _first_weights(features: int) -> Doubles:
    """A row for the hidden layer's bias, and one for each feature."""
    # RandomState's stream is frozen, so a journal replays to the same model under any NumPy.
    return np.random.RandomState(0).normal(size=(1 + features, hidden.UNITS))
