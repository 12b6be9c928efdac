"""Each feature's next value from its own past, by least squares. What this leaves is the feature's *step*."""

import math

from grbf_stream._compiled.compiler import long_step, step
from grbf_stream._compiled.lanes import LANES, Lanes, finite, load, select, store
from grbf_stream._compiled.state import State, axis, table
from grbf_stream.arrays import Floats

TERMS = 4  # the last value, the last two changes, and the last value less a moving average
SMOOTHING = 0.2


class Autoregression(State):
    features: int = axis()
    past: Floats = table(TERMS, "features+")  # the terms for the next value; NaN after a break
    moments: Floats = table(TERMS, TERMS + 1, "features+")  # of the terms, with themselves and with the change
    weights: Floats = table(TERMS, "features+")

    work: Floats = table(TERMS, TERMS + 1, LANES, scratch=True)


@step
def residual(model: Autoregression, i: int, values: Lanes) -> Lanes:
    left = values - load(model.past, 0, i)
    for k in range(TERMS):
        left -= load(model.weights, k, i) * load(model.past, k, i)
    return left


@step
def remember(model: Autoregression, i: int, values: Lanes) -> None:
    """Move on by the `values` that are present."""
    last = load(model.past, 0, i)
    present = finite(values)
    change = select(finite(last), values - last, 0.0)
    lead = select(finite(last), (1.0 - SMOOTHING) * (load(model.past, 3, i) + change), 0.0)
    store(select(present, lead + 1e-20, load(model.past, 3, i)), model.past, 3, i)  # no slow, subnormal floats
    store(select(present, select(finite(last), load(model.past, 1, i), 0.0), load(model.past, 2, i)), model.past, 2, i)
    store(select(present, change, load(model.past, 1, i)), model.past, 1, i)
    store(select(present, values, last), model.past, 0, i)


@step
def interrupt(model: Autoregression) -> None:
    for i in range(0, model.features, LANES):
        store(math.nan, model.past, 0, i)


@long_step
def learn(model: Autoregression, values: Floats, weight: float) -> None:
    """Before `remember`."""
    for i in range(0, model.features, LANES):
        change = load(values, i) - load(model.past, 0, i)
        present = finite(change)
        for a in range(TERMS):
            term = weight * load(model.past, a, i)
            for b in range(TERMS + 1):
                other = load(model.past, b, i) if b < TERMS else change
                store(load(model.moments, a, b, i) + select(present, term * other, 0.0), model.moments, a, b, i)


@step
def forget(model: Autoregression, j: int) -> None:
    for a in range(TERMS):
        model.past[a, j] = model.weights[a, j] = 0.0
        for b in range(TERMS + 1):
            model.moments[a, b, j] = 0.0
    model.past[0, j] = math.nan


@long_step
def refresh(model: Autoregression, resolution: Floats, ridge: float, keep: float) -> None:
    """Solve the normal equations of sixteen features at once. Then keep only a share of the past."""
    work = model.work
    for i in range(0, model.features, LANES):
        for a in range(TERMS):
            for b in range(TERMS + 1):
                store(load(model.moments, a, b, i), work, a, b, 0)
                store(keep * load(model.moments, a, b, i), model.moments, a, b, i)
            least = load(resolution, i) * load(resolution, i) + 1e-20
            store((1.0 + ridge) * load(work, a, a, 0) + least, work, a, a, 0)
        for a in range(TERMS):
            for other in range(TERMS):
                factor = load(work, other, a, 0) / load(work, a, a, 0)
                for b in range(TERMS + 1 if other != a else 0):
                    store(load(work, other, b, 0) - factor * load(work, a, b, 0), work, other, b, 0)
        for a in range(TERMS):
            store(load(work, a, TERMS, 0) / load(work, a, a, 0), model.weights, a, i)
