"""The paper's central layer, as printed: Gaussian fields, a fixed number of neurons and a fixed rate.

Numbers in brackets are its equations. Rows are float32, padded with zeros to whole lanes.
"""

import math

import numpy as np

from grbf_stream._compiled import vectors
from grbf_stream._compiled.compiler import kernel, step
from grbf_stream._compiled.state import State, axis, table
from grbf_stream.arrays import Doubles, Floats, Ints
from grbf_stream.mixture import local_axes
from grbf_stream.mixture.local_axes import LocalAxes
from grbf_stream.rows.batch import UNLABELLED

# What a presented sample changes.
CENTRES, FIELDS, REVERSE, WEIGHTS, LOCAL_OUTPUT, DELTA_OUTPUT = 1, 2, 4, 8, 16, 32

LEAST_ACTIVATION = 1e-3  # a neuron less active than this is not updated
LOAD_GAIN = 0.02  # times the rate
NOISES = 251


class Layer(State):
    features: int = axis()
    neurons: int = axis()
    classes: int = axis()
    centres: Floats = table("neurons", "features+")  # c_r
    axes: LocalAxes
    is_multivariate: int
    variance: float  # σ², of Univar and as rule 45's target
    coupling: Doubles = table("classes", dtype=np.float64)  # μ, for each class's group
    rate: float  # η
    reverse_variance: float  # ρ²
    log_cutoff: float  # ln ε
    weight: Doubles = table("neurons", dtype=np.float64)  # P_r, within its group
    loads: Doubles = table("neurons", dtype=np.float64)  # ⟨a_r⟩
    outputs: Doubles = table("neurons", "classes", dtype=np.float64)  # f_r, which are also the reverse connections
    is_grouped: int
    starts: Ints = table("classes", dtype=np.int64)  # each class's neurons, if they are grouped
    ends: Ints = table("classes", dtype=np.int64)
    log_share: Doubles = table("neurons", dtype=np.float64)  # ln of the prior of the neuron's class, or 0
    noise: Floats = table(NOISES, "features+")
    presented: int

    log_scale: Doubles = table("neurons", dtype=np.float64, scratch=True)
    activations: Doubles = table("neurons", dtype=np.float64, scratch=True)  # a_r
    deviation: Floats = table("features+", scratch=True)
    answer: Doubles = table("classes", dtype=np.float64, scratch=True)


@step
def _prepare(layer: Layer, r: int) -> None:
    spread = (
        local_axes.log_scale(layer.axes, r)
        if layer.is_multivariate
        else -0.5 * layer.features * math.log(layer.variance)
    )
    layer.log_scale[r] = math.log(layer.weight[r] + 1e-300) + spread - 0.5 * layer.features * math.log(2 * math.pi)


@step
def _activate(layer: Layer, x: Floats, first: int, last: int, teacher: int) -> float:
    """a_r (7) among neurons `first` to `last` − 1, and ln A (6). A `teacher` adds the reverse fields (55, 56)."""
    a = layer.activations
    top = -math.inf
    is_everyone = last - first == layer.neurons
    for r in range(first, last):
        vectors.subtract(layer.deviation, x, layer.centres[r])
        if layer.is_multivariate:
            a[r] = layer.log_scale[r] - 0.5 * local_axes.squared_length(layer.axes, r, layer.deviation)
        else:
            a[r] = layer.log_scale[r] - 0.5 * vectors.dot(layer.deviation, layer.deviation) / layer.variance
        if is_everyone:
            a[r] += layer.log_share[r]
        if teacher != UNLABELLED:
            distance = 1.0 - 2.0 * layer.outputs[r, teacher]
            for k in range(layer.classes):
                distance += layer.outputs[r, k] ** 2
            a[r] -= 0.5 * distance / layer.reverse_variance
        top = max(top, a[r])
    whole = 0.0
    for r in range(first, last):
        a[r] = math.exp(a[r] - top) if a[r] > top - 40.0 else 0.0
        whole += a[r]
    log_activity = top + math.log(whole)
    for r in range(first, last):
        a[r] *= (log_activity >= layer.log_cutoff) / whole
    return log_activity


@step
def _respond(layer: Layer) -> None:
    """The output f̂(x) = Σ a_r f_r (1)."""
    for k in range(layer.classes):
        layer.answer[k] = 0.0
    for r in range(layer.neurons):
        if layer.activations[r]:
            for k in range(layer.classes):
                layer.answer[k] += layer.activations[r] * layer.outputs[r, k]


@step
def _update(layer: Layer, x: Floats, r: int, label: int, rules: int) -> None:
    rate = layer.rate * layer.activations[r]
    vectors.subtract(layer.deviation, x, layer.centres[r])
    if rules & FIELDS:  # (39) and (45)
        pull = layer.coupling[max(label, 0) * layer.is_grouped] / layer.loads[r]
        local_axes.adapt(layer.axes, r, layer.deviation, rate, pull, layer.variance)
        for i in range(layer.axes.rank):
            layer.axes.variances[r, i] = max(layer.axes.variances[r, i], 1e-4 * layer.variance)
        _prepare(layer, r)
    if rules & CENTRES:  # (33)
        vectors.add(layer.centres[r], rate, layer.deviation)
        vectors.add(layer.centres[r], rate * math.sqrt(layer.variance), layer.noise[(layer.presented + 7 * r) % NOISES])
    if label != UNLABELLED and rules & (REVERSE | LOCAL_OUTPUT | DELTA_OUTPUT):  # (57), (51) and (49)
        for k in range(layer.classes):
            expected = layer.answer[k] if rules & DELTA_OUTPUT else layer.outputs[r, k]
            layer.outputs[r, k] += rate * ((k == label) - expected)


@kernel
def present(layer: Layer, rows: Floats, labels: Ints, order: Ints, rules: int, log_activity: Doubles) -> None:
    """Learn `rows[order]` by `rules`, one at a time, and give each one's ln A from before it was learned."""
    for r in range(layer.neurons):
        _prepare(layer, r)
    for place in range(order.size):
        x, label = rows[order[place]], labels[order[place]]
        is_own = layer.is_grouped != 0 and label != UNLABELLED
        first, last = (layer.starts[label], layer.ends[label]) if is_own else (0, layer.neurons)
        log_activity[place] = _activate(layer, x, first, last, label if rules & REVERSE else UNLABELLED)
        if log_activity[place] < layer.log_cutoff:
            continue
        if rules & DELTA_OUTPUT:
            _respond(layer)
        layer.presented += 1
        for r in range(first, last):
            if is_own or not layer.is_grouped:
                layer.loads[r] += LOAD_GAIN * layer.rate * (layer.activations[r] + 1e-9 - layer.loads[r])
                if rules & WEIGHTS:
                    layer.weight[r] += layer.rate / (last - first) * (layer.activations[r] - layer.weight[r])
                    _prepare(layer, r)
            if layer.activations[r] > LEAST_ACTIVATION:
                _update(layer, x, r, label, rules)


@kernel
def respond(layer: Layer, rows: Floats, log_activity: Doubles, answers: Doubles, activations: Doubles) -> None:
    """Each row's ln A and output, and its activations if `activations` has columns."""
    for r in range(layer.neurons):
        _prepare(layer, r)
    for i in range(rows.shape[0]):
        log_activity[i] = _activate(layer, rows[i], 0, layer.neurons, UNLABELLED)
        _respond(layer)
        for k in range(layer.classes):
            answers[i, k] = layer.answer[k]
        for r in range(activations.shape[1]):
            activations[i, r] = layer.activations[r]
