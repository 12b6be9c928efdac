"""The hidden layer: a small ReLU network on squashed, standardised inputs.

It is the one layer that learns boundaries, not densities, and wins where features are many or labels few.
"""

import math

from grbf_stream._compiled import vectors
from grbf_stream._compiled.compiler import step
from grbf_stream._compiled.lanes import LANES, copysign, if_less, load, log, maximum, sqrt, store
from grbf_stream._compiled.state import State, axis, table
from grbf_stream.arrays import Floats
from grbf_stream.classifier import votes
from grbf_stream.mixture.scaler import Scaler

UNITS = 32
INNER_RATE = 0.4
OUTER_RATE = 0.3
KEEP = 0.999  # of the squared gradients that scale the steps
DOUBT = 1e-3


class Hidden(State):
    features: int = axis()
    classes: int = axis()
    inner: Floats = table("features", UNITS)
    bias: Floats = table(UNITS)
    inner_squares: Floats = table(UNITS)
    outer: Floats = table("classes", UNITS)
    outer_squares: Floats = table("classes")

    inputs: Floats = table("features+", scratch=True)
    units: Floats = table(UNITS, scratch=True)
    blame: Floats = table(UNITS, scratch=True)
    probabilities: Floats = table("classes+", scratch=True)


@step
def vote(layer: Hidden, scaler: Scaler, middle: Floats, per_spread: Floats, known: Floats, out: Floats) -> None:
    for i in range(0, layer.inputs.size, LANES):
        z = (load(scaler.tame, i) - load(middle, i)) * load(per_spread, i)
        squashed = log(abs(z) + sqrt(z * z + 1.0))
        store(copysign(squashed, z), layer.inputs, i)
    for k in range(scaler.gaps):
        layer.inputs[scaler.missing[k]] = 0.0
    vectors.combine(layer.units, layer.inputs, layer.inner, False)
    scale = 1.0 / math.sqrt(max(layer.features, 1))
    for i in range(0, UNITS, LANES):
        store(maximum(scale * load(layer.units, i) + load(layer.bias, i), 0.0), layer.units, i)
    for k in range(layer.classes):
        layer.probabilities[k] = vectors.dot(layer.outer[k], layer.units)
    votes.softmax(layer.probabilities, known)
    votes.cast(out, layer.probabilities, DOUBT)


@step
def learn(layer: Hidden, label: int) -> None:
    """One AdaGrad step on the log loss of the last vote."""
    errors = layer.probabilities
    units = layer.units
    blame = layer.blame
    for i in range(0, errors.size, LANES):
        store(if_less(load(errors, i), 1e-6, 0.0, 0.0 - load(errors, i)), errors, i)
    errors[label] += 1.0
    vectors.combine(blame, errors, layer.outer, False)
    unit_power = vectors.dot(units, units) / UNITS
    input_power = (vectors.dot(layer.inputs, layer.inputs) + 1.0) / (layer.features + 1)
    for k in range(layer.classes):
        if errors[k]:
            layer.outer_squares[k] = KEEP * layer.outer_squares[k] + errors[k] * errors[k] * unit_power
            vectors.add(layer.outer[k], OUTER_RATE * errors[k] / math.sqrt(layer.outer_squares[k] + 1.0), units)
    for i in range(0, UNITS, LANES):
        slope = if_less(0.0, load(units, i), load(blame, i), 0.0)
        squares = KEEP * load(layer.inner_squares, i) + slope * slope * input_power + 1e-12
        store(squares, layer.inner_squares, i)
        store(INNER_RATE * slope / sqrt(squares + 0.01), blame, i)
    vectors.add(layer.bias, 1.0 / math.sqrt(max(layer.features, 1)), blame)
    for j in range(layer.features):
        vectors.add(layer.inner[j], 1.0 * layer.inputs[j], blame)
