"""The classifier, on rows of numbered columns."""

import numpy as np

from grbf_stream._compiled.manhattan import BLOCK
from grbf_stream.arrays import Doubles, Ints
from grbf_stream.classifier import hidden, kernel, stacking
from grbf_stream.classifier.neighbours import MOST_EXEMPLARS
from grbf_stream.mixture import fields
from grbf_stream.mixture.growth import ROOM
from grbf_stream.rows.lengths import Length


class ClassifierModel:
    """Owns the classifier's state, and makes room in it."""

    def __init__(self, state: kernel.Classifier, rule: str) -> None:
        self.state = state
        self.rule = rule

    @classmethod
    def new(cls, anneal: Length, rule: str) -> ClassifierModel:
        fields.check_rule(rule)
        state, layers = kernel.Classifier(), len(kernel.FIRST_WEIGHTS)
        state.anneal.set(anneal)
        state.resize(layers=layers)
        state.stacking.weights[:layers] = kernel.FIRST_WEIGHTS
        np.fill_diagonal(state.stacking.uncertainty, stacking.FIRST_UNCERTAINTY)
        state.hidden.bias[:] = 0.5 * _first_weights(0)[0]
        return cls(state, rule)

    @property
    def neurons(self) -> int:
        return self.state.mixture.count

    def fit_to(self, features: int, classes: int) -> None:
        """Make room for this many features and classes."""
        state, before = self.state, self.state.features
        if features > before:
            fields.widen(state.mixture, features, self.rule)
            state.resize(features=features, pairs=(features + 1) // 2)
            state.neighbours.squared_gradient[before:] = 0.0  # padding, until now
            state.hidden.inner[before:] = _first_weights(features)[1 + before :]
        if classes > state.classes:
            state.resize(classes=classes)

    def run(self, rows: Doubles, steps: Doubles, labels: Ints, modes: Ints, out: Doubles) -> None:
        """Put each row's class probabilities in `out`, and then learn it if its mode says so.

        `rows` has shape (n, features) and `out` (n, classes). Each row has its seconds in `steps`, and its class's
        number in `labels`.
        """
        done = 0
        while (done := kernel.run(self.state, rows, steps, labels, modes, out, done)) < len(rows):
            self.make_room()

    def make_room(self) -> None:
        """For the row at which the kernel stopped."""
        state = self.state
        if state.mixture.count + ROOM > state.mixture.neurons:
            state.resize(
                neurons=min(state.mixture.neurons + max(16, state.mixture.neurons // 2), state.mixture.count + 64)
            )
        if state.neighbours.born == state.neighbours.places:
            blocks = min(2 * state.neighbours.sketch.blocks or 1, MOST_EXEMPLARS // BLOCK)
            state.resize(places=blocks * BLOCK, blocks=blocks)
        state.has_voted = 0


def _first_weights(features: int) -> Doubles:
    """A row for the hidden layer's bias, and one for each feature."""
    # RandomState's stream is frozen, so a journal replays to the same model under any NumPy.
    return np.random.RandomState(0).normal(size=(1 + features, hidden.UNITS))
