"""The adapting density, on rows of numbered columns."""

import numpy as np

from grbf_stream.arrays import Doubles, Ints
from grbf_stream.density import kernel, tail
from grbf_stream.errors import InputError
from grbf_stream.mixture import fields
from grbf_stream.rows.lengths import Length

LEAST_BEYOND = 10  # remembered scores that must lie beyond a quantile for it to be read off directly


class DensityModel:
    """Owns the density's state, and makes room in it."""

    def __init__(self, state: kernel.Density, rule: str) -> None:
        self.state = state
        self.rule = rule

    @classmethod
    def new(cls, anneal: Length, rule: str) -> DensityModel:
        fields.check_rule(rule)
        state = kernel.Density()
        state.anneal.set(anneal)
        state.alpha = 1e-3
        return cls(state, rule)

    def fit_to(self, features: int) -> None:
        """Make room for this many features."""
        if features > (before := self.state.scaler.features):
            fields.widen(self.state.mixture, features, self.rule)
            self.state.resize(features=features)
            self.state.landmarks.scales[before:] = 1.0  # padding, until now

    def run(self, rows: Doubles, steps: Doubles, modes: Ints, scores: Doubles) -> None:
        """Put each row's scores in `scores`, and then learn it if its mode says so.

        `rows` has shape (n, features) and `scores` (n, `batch.SCORES`). Each row has its seconds in `steps`.
        """
        done = 0
        while (done := kernel.run(self.state, rows, steps, modes, scores, done)) < len(rows):
            self.make_room()

    def make_room(self) -> None:
        """For the row at which the kernel stopped."""
        self.state.resize(neurons=kernel.room_needed(self.state))

    def threshold(self, alpha: float) -> float:
        """ε(α): the ln A that a share `alpha` of normal samples fall below (69 to 74)."""
        if not 0.0 < alpha < 1.0:
            raise InputError(f"alpha must lie between 0 and 1, not {alpha}")
        usual = self.state.tail
        nlls = usual.nlls[: usual.seen]
        if not usual.seen:
            return -np.inf
        if alpha >= tail.EDGE_SHARE or alpha * len(nlls) >= LEAST_BEYOND:
            return -float(np.quantile(nlls, 1.0 - alpha))
        return -tail.beyond(usual.edge, usual.slope, alpha)
