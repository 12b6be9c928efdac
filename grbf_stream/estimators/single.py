"""One sample at a time: buffers that are filled again for each, with the kernels bound to them."""

import math
from typing import Any

import numpy as np

from grbf_stream.errors import InputError
from grbf_stream.kernels import batch, classifier, density
from grbf_stream.kernels.batch import ASK, LEARN, UNLABELLED
from grbf_stream.kernels.compiler import bind


class Single:
    """`score` and `learn` run the density on the packed `sample`. They return 0 if it first needs room."""

    def __init__(self, state: density.Density) -> None:
        self.row, self.times = np.zeros((1, state.frame.features)), np.array([math.nan])
        scores = np.zeros((1, batch.SCORES))
        self.sample = self.row[0].view(np.uint8).data
        self.packed = b""  # the sample that is being learned
        self.time: Any = self.times.data
        self.scores: Any = scores[0].data
        self.score, self.learn = (
            bind(density.run, state, self.row, self.times, np.array([mode]), scores, 0) for mode in (ASK, LEARN)
        )


class SingleVote:
    """The same for the classifier, on the same sample. It lasts until the classifier gains a feature or a class."""

    def __init__(self, state: classifier.Classifier, single: Single) -> None:
        labels, answers = np.array([UNLABELLED]), np.zeros((1, state.classes))
        self.sample, self.label, self.answer, self.ballots = single.sample, labels.data, answers[0].data, state.ballots
        self.asked: bytes | None = None  # the sample that the ballots are on, until its label comes
        self.vote, self.learn = (
            bind(classifier.run, state, single.row, single.times, labels, np.array([mode]), out, 0)
            for mode, out in ((ASK, answers), (LEARN, np.zeros((1, 0))))
        )


def seconds(t: Any) -> float:
    try:
        return t.timestamp() if hasattr(t, "timestamp") else float(t)
    except (TypeError, ValueError):
        raise InputError(f"t must be seconds or a datetime, not {t!r}") from None
