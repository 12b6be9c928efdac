"""Small dense linear algebra on rows that are padded with zeros to whole lanes."""

import math

from grbf_stream._compiled.compiler import long_step, step
from grbf_stream._compiled.lanes import LANES, if_less, load, numbered, spread, store, total
from grbf_stream.arrays import Floats


@step
def dot(a: Floats, b: Floats) -> float:
    products = others = spread(0.0)
    for i in range(0, a.size, LANES):
        products, others = others, products + load(a, i) * load(b, i)  # two sums, so that neither waits
    return total(products + others)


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
    i = 0
    # Wide whiteners are read in long pieces, for the cache. Other sums keep one order however many classes come.
    while triangular and i + 4 * LANES <= out.size:
        a = b = c = d = spread(0.0)
        for j in range(min(i + 4 * LANES, rows.shape[0])):
            a += weights[j] * load(rows, j, i)
            b += weights[j] * load(rows, j, i + LANES)
            c += weights[j] * load(rows, j, i + 2 * LANES)
            d += weights[j] * load(rows, j, i + 3 * LANES)
        for sums in (a, b, c, d):
            store(sums, out, i)
            i += LANES
    while i < out.size:
        used = min(i + LANES, rows.shape[0]) if triangular else rows.shape[0]
        even = odd = spread(0.0)
        for j in range(used >> 1):
            even += weights[2 * j] * load(rows, 2 * j, i)
            odd += weights[2 * j + 1] * load(rows, 2 * j + 1, i)
        if used & 1:
            even += weights[used - 1] * load(rows, used - 1, i)
        store(even + odd, out, i)
        i += LANES


@step
def _add_product(matrix: Floats, factor: float, u: Floats, v: Floats, i: int) -> None:
    """matrix += factor · u vᵀ from column i on: in the upper triangle, and in some of the lower."""
    while i + 4 * LANES <= v.size:
        a, b = factor * load(v, i), factor * load(v, i + LANES)
        c, d = factor * load(v, i + 2 * LANES), factor * load(v, i + 3 * LANES)
        for j in range(min(i + 4 * LANES, matrix.shape[0])):
            weight = u[j]
            store(load(matrix, j, i) + weight * a, matrix, j, i)
            store(load(matrix, j, i + LANES) + weight * b, matrix, j, i + LANES)
            store(load(matrix, j, i + 2 * LANES) + weight * c, matrix, j, i + 2 * LANES)
            store(load(matrix, j, i + 3 * LANES) + weight * d, matrix, j, i + 3 * LANES)
        i += 4 * LANES
    while i < v.size:
        a = factor * load(v, i)
        for j in range(min(i + LANES, matrix.shape[0])):
            store(load(matrix, j, i) + u[j] * a, matrix, j, i)
        i += LANES


@step
def add_outer(matrix: Floats, factor: float, v: Floats) -> None:
    """matrix += factor · v vᵀ. Past sixteen rows, only the upper triangle is kept right."""
    _add_product(matrix, factor, v, v, 0)


@step
def mirror(matrix: Floats) -> None:
    """Fill in what `add_outer` leaves out."""
    for j in range(LANES, matrix.shape[0]):
        for i in range(j & -LANES):
            matrix[j, i] = matrix[i, j]


@long_step
def invert_root(matrix: Floats, work: Floats) -> float:
    """Turn the upper triangle of a covariance Σ, in place, into the triangular U with Uᵀ Σ U = I; return ln det U.

    This is Cholesky elimination and the inversion of its factor in one pass. `work` has three rows.
    """
    size, width = matrix.shape
    multipliers = work[0]
    pivots = work[1]
    entries = work[2]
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
            store(load(matrix, k, i), entries, i)
            store(if_less(k, numbered(i), load(matrix, k, i), 0.0), multipliers, i)
            store(if_less(abs(numbered(i - k)), 0.5, 1.0, 0.0), matrix, k, i)
        for j in range(k + 1):
            entries[j] = matrix[j, k]
        _add_product(matrix, -1.0 / pivot, entries, multipliers, k & -LANES)
    for j in range(size):
        for i in range(j & -LANES, width, LANES):
            store(load(matrix, j, i) * load(pivots, i), matrix, j, i)
    return log_det + math.log(product)


@long_step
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
