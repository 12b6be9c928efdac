"""The paper's annealing stages, each a series of steps at fixed σ, μ or ρ."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from grbf_stream.arrays import Doubles, Floats, Ints
from grbf_stream.classic import kernel as published
from grbf_stream.classic.kernel import CENTRES, FIELDS, REVERSE, Layer

COOLING = 0.88  # of σ, at each step
COLDEST = 3e-3  # of the first σ
PAST_PEAK = 4  # steps that the log-likelihood must fall for
MULTIVAR_STEPS = 14
FIRST_COUPLING = 10.0
PRIOR_SAMPLES = 4.0  # the default last μ ties each field to σ_f as this many samples would
PER_NEURON = 300  # samples presented to each neuron in a step
RATE, LAST_RATE = 0.03, 0.001
SETTLING_STEPS = 5
NOISE = 0.02  # of σ


class Step(NamedTuple):
    stage: str
    value: float  # of σ, μ or ρ
    log_likelihood: float  # the mean of ln A over the step
    by_class: Doubles


class Annealer:
    def __init__(
        self, layer: Layer, rows: Floats, labels: Ints, random: np.random.Generator, on_step: Callable[[Step], None]
    ) -> None:
        self.layer = layer
        self._rows = rows
        self._labels = labels
        self._random = random
        self._on_step = on_step
        self._draws = self._shuffles()
        self._count = max(min(PER_NEURON * layer.neurons, 20 * len(rows)), min(len(rows), 4000))

    def start(self) -> None:
        """All centres at their group's mean, and σ just above the largest standard deviation."""
        layer, data = self.layer, self._rows[:, : self.layer.features]
        groups = [(0, layer.neurons, data)]
        if layer.is_grouped:
            groups = [(layer.starts[k], layer.ends[k], data[self._labels == k]) for k in range(layer.classes)]
        widest = 1e-6
        for first, last, own in groups:
            centred = (own - own.mean(axis=0)).astype(float)
            variances, directions = np.linalg.eigh(centred.T @ centred / len(own))
            layer.centres[first:last, : layer.features] = own.mean(axis=0)
            layer.axes.directions[first:last, :, : layer.features] = directions.T[::-1][: layer.axes.rank]
            layer.weight[first:last] = layer.loads[first:last] = 1 / (last - first)
            widest = max(widest, variances[-1])
        layer.variance = 1.2 * widest if widest > 1e-6 else 1.0
        layer.rate = RATE
        layer.log_cutoff = -math.inf
        noise = self._random.normal(size=(published.NOISES, layer.features))
        layer.noise[:, : layer.features] = NOISE * (noise - noise.mean(axis=0))

    def bind(self) -> None:
        """ρ-annealing (4.2): the reverse connections settle on the classes, in proportion to their priors."""
        layer, known = self.layer, self._labels[self._labels >= 0]
        priors = np.bincount(known, minlength=layer.classes) / len(known)
        layer.outputs[:] = priors
        layer.variance *= 100.0  # while ρ falls, x must not yet tell the neurons apart
        for rho in np.geomspace(1.1 * math.sqrt(priors.max()), 0.3 * math.sqrt(priors.min()), 40):
            layer.reverse_variance = rho**2
            nudge = 0.01 * rho * self._random.normal(size=layer.outputs.shape)
            layer.outputs[:] += nudge - nudge.mean(axis=1, keepdims=True)
            self.step("rho", rho, CENTRES | REVERSE)
        layer.reverse_variance = 0.01
        self.step("rho", 0.1, CENTRES | REVERSE)

    def univar(self) -> None:
        """Lower σ until the moving log-likelihood has peaked, and go back to the peak: that is σ_f."""
        layer, first = self.layer, math.sqrt(self.layer.variance)

        def cool(sigma: float) -> float:
            layer.variance = sigma**2
            layer.centres[:, : layer.features] += self._random.normal(
                0, 0.05 * sigma, (layer.neurons, layer.features)
            ) / math.sqrt(layer.features)
            return self.step("univar", sigma, CENTRES)

        layer.variance = self._to_peak(first, cool) ** 2

    def multivar(self, last_coupling: float | None) -> None:
        """Rules 33, 39 and 45 together, as μ falls. Then the rate falls, so that they come to rest."""
        layer = self.layer
        layer.axes.variances[:] = layer.axes.rest[:] = layer.variance
        layer.is_multivariate = 1
        counts = (
            np.bincount(self._labels[self._labels >= 0], minlength=layer.classes)
            if layer.is_grouped
            else len(self._rows)
        )
        last = np.broadcast_to(PRIOR_SAMPLES / counts if last_coupling is None else last_coupling, layer.classes)
        layer.rate = RATE / 3
        for mu in np.geomspace(FIRST_COUPLING, max(last.min(), 1e-4), MULTIVAR_STEPS):
            layer.coupling[:] = np.maximum(mu, last)
            self.step("multivar", mu, CENTRES | FIELDS)
        layer.coupling[:] = last
        self.settle("settling", CENTRES | FIELDS)

    def remainder(self) -> None:
        """Multivar-σ_f: anneal the width of the fields' spherical rest to the log-likelihood's peak."""
        layer = self.layer

        def narrow(sigma: float) -> float:
            layer.axes.rest[:] = sigma**2
            return self.step("remainder", sigma, 0)

        if layer.axes.rank < layer.features:
            layer.axes.rest[:] = self._to_peak(math.sqrt(layer.variance), narrow, 0.1) ** 2
            self.step("remainder", math.sqrt(layer.axes.rest[0]), CENTRES | FIELDS, 2)

    def settle(self, stage: str, rules: int, first_rate: float = RATE / 4) -> None:
        for self.layer.rate in np.geomspace(first_rate, LAST_RATE, SETTLING_STEPS):
            self.step(stage, self.layer.rate, rules, 2)

    def step(self, stage: str, value: float, rules: int, length: int = 1) -> float:
        order = np.concatenate([next(self._draws) for _ in range(length)])
        seen = np.empty(len(order))
        labels = self._labels[order]
        classes = self.layer.classes
        published.present(self.layer, self._rows, self._labels, order, rules, seen)
        seen, labels = seen[len(order) // 4 :], labels[len(order) // 4 :]
        known = labels >= 0
        with np.errstate(invalid="ignore"):
            by_class = np.bincount(labels[known], seen[known], classes) / np.bincount(labels[known], minlength=classes)
        self._on_step(Step(stage, float(value), float(seen.mean()), by_class))
        return float(seen.mean())

    def _to_peak(self, sigma: float, visit: Callable[[float], float], coldest: float = COLDEST) -> float:
        best = (-math.inf, sigma, self.layer.centres.copy())
        falls = 0
        last = coldest * sigma
        while falls < PAST_PEAK and sigma > last:
            found = visit(sigma)
            best, falls = ((found, sigma, self.layer.centres.copy()), 0) if found > best[0] else (best, falls + 1)
            sigma *= COOLING
        self.layer.centres[:] = best[2]
        return best[1]

    def _shuffles(self) -> Iterator[Ints]:
        waiting = np.zeros(0, np.int64)
        while True:
            passes = -(-(self._count - len(waiting)) // len(self._rows))
            waiting = np.concatenate([waiting, *(self._random.permutation(len(self._rows)) for _ in range(passes))])
            yield waiting[: self._count]
            waiting = waiting[self._count :]
