"""What ten times the keys, rows or classes cost, and how much of the core's arithmetic the kernel uses."""

from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

import tables
import workloads
from grbf_service import compiling
from grbf_service.config import SettingsBook
from grbf_service.engine.engine import Engine
from grbf_service.engine.messages import Samples
from grbf_stream.classifier import hidden, neighbours
from grbf_stream.classifier import kernel as classifier
from grbf_stream.rows.batch import ASK

BASE = {"keys": 1, "rows": 50_000, "classes": 6, "features": 16}


def run(folder):
    compiling.warm_up()
    growths = [_growth("rows"), _growth("classes"), _growth("keys", keys=1000, rows=200)]
    tables.show(["ten times the", "time", "the models' memory"], growths)
    peak = _peak()
    tables.show(
        ["features", f"share of the core's {peak / 1e9:.0f} GFLOP/s"], [_share(size, peak) for size in (16, 64)]
    )


def _learn(keys, rows, classes, features):
    """An engine that has learned a labelled stream for each key, and the seconds that it took."""
    values, names, labels = workloads.stream(rows, features, classes)
    engine, data = Engine(SettingsBook()), values.tobytes()

    def work():
        for key in map(str, range(keys)):
            engine.prepare(key)
            engine.apply(Samples(key, names, data, None, labels))

    return engine, tables.seconds(work)


def _growth(what, **changes):
    small, costs = BASE | changes, []
    for sizes in (small, small | {what: 10 * small[what]}):
        engine, seconds = _learn(**sizes)
        costs.append([seconds, sum(stream.model.nbytes for stream in engine.streams.values())])
    return [f"{what}, from {small[what]:,}", *(f"× {growth:.1f}" for growth in np.divide(costs[1], costs[0]))]


def _peak():
    """Float32 operations a second in a large matrix product, on one core."""
    matrix = np.ones((2048, 2048), np.float32)
    with threadpool_limits(1):
        return 2 * 2048**3 / tables.median_seconds(lambda: matrix @ matrix)


def _share(features, peak):
    """The operations that scoring one sample needs in its inner loops, against the time that all of it takes."""
    model = _learn(**BASE | {"features": features})[0].streams["0"].model
    state, rows = model._classifier.state, workloads.stream(20_000, features, BASE["classes"])[0]
    whitening = (2 + classifier.SHORTLIST) * features * (features + 1)
    distances = 3 * features * (state.mixture.count + state.classes)
    sketch = 4 * features * neighbours.count(state.neighbours) / 2  # twice as many of its 16-bit values fit a register
    operations = whitening + distances + sketch + 2 * hidden.UNITS * (features + state.classes)
    modes, answers = np.full(len(rows), ASK), np.empty((len(rows), state.classes))
    work = partial(model._classifier.run, rows, np.zeros(len(rows)), np.zeros_like(modes), modes, answers)
    return [features, f"{operations * len(rows) / tables.median_seconds(work) / peak:.0%}"]
