"""Small dense linear algebra on rows that are padded with zeros to whole lanes."""

import math

from grbf_stream.kernels.compiler import step
from grbf_stream.kernels.lanes import LANES, if_less, load, numbered, spread, store, total
from grbf_stream.kernels.state import Floats


@step
def dot(a: Floats, b: Floats) -> float:
    products = spread(0.0)
    for i in range(0, a.size, LANES):
        products += load(a, i) * load(b, i)
    return total(products)


@step
def assign(out: Floats, factor: float, a: Floats) -> None:
    """out = factor · a"""
    for i in range(0, out.size, LANES):
        store(factor * load(a, i), out, i)


@step
def add(out: Floats, factor: float, a: Floats) -> None:
    """out += factor · a"""
    for i in range(0, out.size, LANES):
        store(load(out, i) + factor * load(a, i), out, i)


@step
def subtract(out: Floats, a: Floats, b: Floats) -> None:
    """out = a − b"""
    for i in range(0, out.size, LANES):
        store(load(a, i) - load(b, i), out, i)


@step
def clear(out: Floats) -> None:
    for i in range(0, out.size, LANES):
        store(0.0, out, i)


@step
def assign_rows(out: Floats, factor: float, a: Floats) -> None:
    """out = factor · a, for matrices."""
    for j in range(out.shape[0]):
        for i in range(0, out.shape[1], LANES):
            store(factor * load(a, j, i), out, j, i)


@step
def clear_cross(matrix: Floats, column: int, diagonal: float) -> None:
    """Zero one row and column of a square matrix, except where they cross."""
    for j in range(matrix.shape[0]):
        matrix[j, column] = matrix[column, j] = 0.0
    matrix[column, column] = diagonal


@step
def combine(out: Floats, weights: Floats, rows: Floats, triangular: bool) -> None:
    """out = Σ_j weights[j] · rows[j]. In a triangular matrix, row j is zero before column j."""
    for i in range(0, out.size, LANES):
        used = min(i + LANES, rows.shape[0]) if triangular else rows.shape[0]
        even = odd = spread(0.0)
        for j in range(used >> 1):
            even += weights[2 * j] * load(rows, 2 * j, i)
            odd += weights[2 * j + 1] * load(rows, 2 * j + 1, i)
        if used & 1:
            even += weights[used - 1] * load(rows, used - 1, i)
        store(even + odd, out, i)


@step
def add_outer(matrix: Floats, factor: float, v: Floats) -> None:
    """matrix += factor · v vᵀ"""
    for j in range(matrix.shape[0]):
        weight = spread(factor) * v[j]
        for i in range(0, v.size, LANES):
            store(load(matrix, j, i) + weight * load(v, i), matrix, j, i)


@step
def invert_root(matrix: Floats, work: Floats) -> float:
    """Turn a covariance Σ, in place, into the triangular U with Uᵀ Σ U = I, and return ln det U.

    This is Cholesky elimination and the inversion of its factor in one pass. `work` has two rows.
    """
    size, width = matrix.shape
    multipliers, pivots = work[0], work[1]
    clear(pivots)
    for k in range(size):
        pivots[k] = matrix[k, k]
    product, log_det = 1.0, 0.0
    for k in range(size):
        pivot = max(matrix[k, k], 1e-6 * pivots[k], 1e-30)
        pivots[k] = 1.0 / math.sqrt(pivot)
        product *= pivots[k]
        if not 1e-200 < product < 1e200:
            product, log_det = 1.0, log_det + math.log(product)
        for i in range(0, width, LANES):
            store(if_less(k, numbered(i), load(matrix, k, i) * (1.0 / pivot), 0.0), multipliers, i)
            store(if_less(abs(numbered(i - k)), 0.5, 1.0, 0.0), matrix, k, i)
        for j in range(size):
            entry = matrix[j, k]
            for i in range(k - k % LANES, width, LANES):
                store(load(matrix, j, i) - entry * load(multipliers, i), matrix, j, i)
    for j in range(size):
        for i in range(0, width, LANES):
            store(load(matrix, j, i) * load(pivots, i), matrix, j, i)
    return log_det + math.log(product)


@step
def orthonormalise(rows: Floats, twins: Floats, count: int) -> float:
    """Gram-Schmidt on the first `count` rows; returns the sum of the logarithms of their lengths.

    The same operations are applied to `twins`, unless it has no rows.
    """
    log_volume = 0.0
    for k in range(count):
        length = math.sqrt(dot(rows[k], rows[k]) + 1e-36)
        log_volume += math.log(length)
        assign(rows[k], 1.0 / length, rows[k])
        if twins.shape[0]:
            assign(twins[k], 1.0 / length, twins[k])
        for later in range(k + 1, count):
            overlap = -1.0 * dot(rows[later], rows[k])
            add(rows[later], overlap, rows[k])
            if twins.shape[0]:
                add(twins[later], overlap, twins[k])
    return log_volume
