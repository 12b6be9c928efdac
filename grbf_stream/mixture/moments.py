"""Receptive fields in moment form: the point where rules 39 and 45 come to rest, kept directly.

Σ_r = (S_r + μ Σ_f) / (n_r + μ), with S_r the neuron's scatter and n_r its mass.
"""

import math

from grbf_stream._compiled import vectors
from grbf_stream._compiled.compiler import step
from grbf_stream._compiled.lanes import LANES, load, store
from grbf_stream._compiled.state import State, axis, table
from grbf_stream.arrays import Floats
from grbf_stream.mixture.metric import Metric

HALF_MEAN = math.sqrt(2 / math.pi)  # the mean of one half of a unit normal


class Moments(State):
    neurons: int = axis()
    features: int = axis()
    rows: int = axis()  # the number of features, or 0 where this form is not in use
    scatter: Floats = table("neurons", "rows", "features+")  # only their upper triangles are kept up
    whitener: Floats = table("neurons", "rows", "features+")


@step
def refactor(moments: Moments, r: int, mass: float, coupling: float, metric: Metric) -> float:
    """Rebuild neuron r's whitener from its scatter, and return the logarithm of its determinant."""
    matrix = moments.whitener[r]
    share = 1.0 / (mass + coupling)
    for j in range(moments.rows):
        for i in range(j & -LANES, matrix.shape[1], LANES):
            store(share * (load(moments.scatter, r, j, i) + coupling * load(metric.covariance, j, i)), matrix, j, i)
        matrix[j, j] *= 1.0001  # keeps duplicated features apart in float32
    return vectors.invert_root(matrix, metric.work)


@step
def halve(moments: Moments, r: int, mass: float, metric: Metric, offset: Floats) -> None:
    """Cut neuron r across its main axis: keep one half's scatter, and put that half's mean in `offset`.

    The axis is the one that is longest compared with Σ_f. The search starts from the vector in `offset`.
    """
    scatter = moments.scatter[r]
    whitened = metric.work[0]
    dual = metric.work[1]
    vectors.mirror(scatter)
    for _ in range(6):
        vectors.combine(whitened, offset, metric.whitener, True)
        length = math.sqrt(vectors.dot(whitened, whitened) + 1e-30)
        for j in range(moments.rows):
            dual[j] = vectors.dot(metric.whitener[j], whitened) / length
        vectors.combine(offset, dual, scatter, False)
    vectors.assign(offset, HALF_MEAN / math.sqrt(mass * max(vectors.dot(dual, offset), 1e-20)), offset)
    vectors.add_outer(scatter, -mass, offset)
    vectors.assign_rows(scatter, 0.5, scatter)
