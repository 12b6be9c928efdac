"""The paper's three classifiers. `SequentialNetwork` describes the parameters that they share."""

import math
from typing import Literal

import numpy as np

from grbf_stream.arrays import Ints
from grbf_stream.classic.annealing import Annealer
from grbf_stream.classic.base import SequentialNetwork
from grbf_stream.classic.kernel import DELTA_OUTPUT, LOCAL_OUTPUT, Layer
from grbf_stream.errors import InputError


class BMLC(SequentialNetwork):
    """The Bayesian maximum-likelihood classifier (14 to 24): one mixture for each class, with m(j)/M ≈ P(j).

    Its parameters and attributes are those of `SequentialNetwork`.

    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True)
    >>> BMLC().fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.9
    True
    """

    def _organise(self, annealer: Annealer, labels: Ints) -> None:
        counts = np.bincount(labels)
        _group(annealer.layer, _apportion(np.ones(len(counts), np.int64), counts, annealer.layer.neurons), counts)
        annealer.start()


class CATC(SequentialNetwork):
    """The conventional classifier (29, 49 to 54): one pool of neurons for all classes, then output weights.

    `output_rule` is `"local"` (51), whose weights are class probabilities, or `"delta"` (49). The other
    parameters are those of `SequentialNetwork`.

    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> CATC(n_neurons=6).fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.8
    True
    """

    def __init__(
        self,
        n_neurons: int | None = None,
        *,
        output_rule: Literal["local", "delta"] = "local",
        rank: int | None = None,
        coupling: float | None = None,
        learn_weights: bool = False,
        cutoff: float = -math.inf,
        scale: bool = True,
        random_state: int | None = 0,
    ) -> None:
        shared = {"rank": rank, "coupling": coupling, "learn_weights": learn_weights, "cutoff": cutoff}
        super().__init__(n_neurons, scale=scale, random_state=random_state, **shared)  # type: ignore[arg-type]
        self.output_rule = output_rule

    def _least_neurons(self, classes: int) -> int:
        return 3 * classes  # the pool knows nothing of the classes, so it needs spare neurons to part them

    def _output_rule(self) -> int:
        if self.output_rule not in ("local", "delta"):
            raise InputError(f"output_rule must be 'local' or 'delta', not {self.output_rule!r}")
        return LOCAL_OUTPUT if self.output_rule == "local" else DELTA_OUTPUT

    def _organise(self, annealer: Annealer, labels: Ints) -> None:
        self._output_rule()
        annealer.layer.outputs[:] = np.bincount(labels) / len(labels)
        annealer.start()

    def _finish(self, annealer: Annealer) -> None:
        annealer.settle("outputs", self._output_rule(), 0.1)

    def _rules(self) -> int:
        return super()._rules() | self._output_rule()


class ExtendedGRBF(SequentialNetwork):
    """The network with reverse connections (55 to 68), which organizes itself into a BMLC as ρ falls.

    A label of None is the paper's y = 0: the sample is unlabelled, and trains whichever neurons it activates.
    `reverse_connections_` holds the f′_r as ρ-annealing left them. The parameters are those of `SequentialNetwork`.

    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True)
    >>> ExtendedGRBF().fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.9
    True
    """

    _takes_unlabelled = True

    def _organise(self, annealer: Annealer, labels: Ints) -> None:
        layer, counts = annealer.layer, np.bincount(labels[labels >= 0])
        annealer.start()
        annealer.bind()
        self.reverse_connections_ = layer.outputs.copy()
        sizes = np.bincount(layer.outputs.argmax(axis=1), minlength=len(counts))
        # A class too rare to draw a neuron is given one, from the class that has most to spare.
        for bare in np.flatnonzero(sizes == 0):
            sizes[np.where(sizes > 1, sizes / counts, 0).argmax()] -= 1
            sizes[bare] = 1
        # At ρ = 0 a label activates only its own class's neurons (67), which is what grouping them does.
        _group(layer, sizes, counts)
        annealer.start()


def _apportion(sizes: Ints, counts: Ints, neurons: int) -> Ints:
    while sizes.sum() < neurons:
        sizes[(counts / (sizes + 0.5)).argmax()] += 1
    return sizes


def _group(layer: Layer, sizes: Ints, counts: Ints) -> None:
    owners = np.repeat(np.arange(len(sizes)), sizes)
    layer.is_grouped = 1
    layer.ends[:] = np.cumsum(sizes)
    layer.starts[:] = layer.ends - sizes
    layer.outputs[:], layer.log_share[:] = np.eye(len(sizes))[owners], np.log(counts / counts.sum())[owners]
