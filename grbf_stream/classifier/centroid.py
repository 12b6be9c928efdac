"""The centroid voter: one quickly forgetting centre per class and one shared covariance. It follows drift."""

from grbf_stream._compiled import vectors
from grbf_stream._compiled.compiler import long_step, step
from grbf_stream._compiled.lanes import LANES, load, log, store
from grbf_stream._compiled.state import State, axis, table
from grbf_stream.arrays import Floats
from grbf_stream.classifier import votes
from grbf_stream.mixture import metric
from grbf_stream.mixture.metric import Metric
from grbf_stream.mixture.mixture import TAILS
from grbf_stream.mixture.scaler import Scaler

GAIN = 0.2
KEEP = 0.5
DOUBT = 1e-3


class Centroid(State):
    features: int = axis()
    classes: int = axis()
    metric: Metric
    centres: Floats = table("classes", "features+")
    beacons: Floats = table("classes/", "features", LANES)

    deviation: Floats = table("features+", scratch=True)


@step
def vote(layer: Centroid, scaler: Scaler, known: Floats, out: Floats) -> None:
    metric.locate(layer.metric, scaler, scaler.tame)
    metric.measure(layer.metric, scaler.gaps, layer.beacons, layer.classes, out)
    power = -0.5 * (TAILS + layer.features - scaler.gaps)
    for i in range(0, out.size, LANES):
        store(power * log(1.0 + load(out, i) * (1.0 / TAILS)), out, i)
    votes.softmax(out, known)
    votes.cast(out, out, DOUBT)


@step
def learn(layer: Centroid, scaler: Scaler, label: int, count: float) -> None:
    """After `vote`: move the centre of a class that has now been seen `count` times."""
    gain = max(1.0 / count, GAIN)
    vectors.subtract(layer.deviation, scaler.tame, layer.centres[label])
    vectors.add(layer.centres[label], gain, layer.deviation)
    if count > 1:
        metric.learn(layer.metric, 1.0, layer.deviation)
    if count > 1 and not scaler.gaps:
        metric.move_beacon(layer.metric, layer.beacons, label, gain)
    else:
        metric.set_beacon(layer.metric, layer.beacons, label, layer.centres[label])


@long_step
def refresh(layer: Centroid, scaler: Scaler, known: Floats) -> None:
    metric.refresh(layer.metric, scaler, 0.0, KEEP)
    for label in range(layer.classes):
        if known[label]:
            metric.set_beacon(layer.metric, layer.beacons, label, layer.centres[label])


@step
def forget(layer: Centroid, j: int, mean: float, variance: float, known: Floats) -> None:
    metric.forget(layer.metric, j, variance)
    for label in range(layer.classes):
        if known[label]:
            layer.centres[label, j] = mean
