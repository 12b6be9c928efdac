"""One sample at a time: buffers that are filled again for each, with the kernels bound to them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from grbf_stream._compiled.compiler import bind
from grbf_stream.classifier import kernel as classifier
from grbf_stream.density import kernel as density
from grbf_stream.errors import InputError
from grbf_stream.rows import batch, clock
from grbf_stream.rows.batch import ASK, LEARN, UNLABELLED


class Single:
    """`score` and `learn` run the density on the packed `sample`. They return 0 if it first needs room."""

    def __init__(self, state: density.Density, own_clock: clock.Clock) -> None:
        self.row = np.zeros((1, state.scaler.features))
        self.steps = np.ones(1)
        scores = np.zeros((1, batch.SCORES))
        self.sample = self.row[0].view(np.uint8).data
        self.packed = b""  # the sample that is being learned
        self.step: Any = self.steps.data
        self._clock = own_clock
        self._stamps = np.zeros(1)
        self._times = np.zeros((3, 1))
        self._advance: Callable[[], None] | None = None
        self.scores: Any = scores[0].data
        self.score, self.learn = (
            bind(density.run, state, self.row, self.steps, np.array([mode]), scores, 0) for mode in (ASK, LEARN)
        )

    def tick(self, stamp: float) -> float:
        """Move the clock on, and return the seconds that the sample counts for."""
        self._advance = self._advance or bind(clock.run, self._clock, self._stamps, self._times)
        self._stamps[0] = stamp
        self._advance()
        return self._times.item(clock.STEP, 0)


class SingleVote:
    """The same for the classifier, on the same sample. It lasts until the classifier gains a feature or a class."""

    def __init__(self, state: classifier.Classifier, single: Single) -> None:
        labels, answers = np.array([UNLABELLED]), np.zeros((1, state.classes))
        self.sample = single.sample
        self.label = labels.data
        self.answer = answers[0].data
        self.ballots = state.ballots
        self.asked: bytes | None = None  # the sample that the ballots are on, until its label comes
        self.vote, self.learn = (
            bind(classifier.run, state, single.row, single.steps, labels, np.array([mode]), out, 0)
            for mode, out in ((ASK, answers), (LEARN, np.zeros((1, 0))))
        )


def seconds(t: Any) -> float:
    try:
        return t.timestamp() if hasattr(t, "timestamp") else float(t)
    except TypeError, ValueError:
        raise InputError(f"t must be seconds or a datetime, not {t!r}") from None
