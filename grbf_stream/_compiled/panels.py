"""Symmetric matrices that are block diagonal, so that their cost grows with the features and not with their square.

Features fall into panels of PANEL. Row j of a matrix holds only the columns of its own panel.
"""

from grbf_stream._compiled.compiler import long_step, step
from grbf_stream._compiled.lanes import LANES, load, spread, store
from grbf_stream.arrays import Floats

PANEL = 64


@step
def multiply(out: Floats, matrix: Floats, v: Floats) -> None:
    """out = matrix · v"""
    for i in range(0, out.size, LANES):
        first = i & -PANEL
        rows = min(PANEL, matrix.shape[0] - first)
        even = odd = spread(0.0)
        for k in range(rows >> 1):
            j = first + 2 * k
            even += v[j] * load(matrix, j, i - first)
            odd += v[j + 1] * load(matrix, j + 1, i - first)
        if rows & 1:
            even += v[first + rows - 1] * load(matrix, first + rows - 1, i - first)
        store(even + odd, out, i)


@step
def add_row(out: Floats, factor: float, matrix: Floats, j: int) -> None:
    """out += factor · row j"""
    first = j & -PANEL
    for i in range(first, min(first + PANEL, out.size), LANES):
        store(load(out, i) + factor * load(matrix, j, i - first), out, i)


@long_step
def add_outer(matrix: Floats, factor: float, v: Floats) -> None:
    """matrix += factor · v vᵀ"""
    for i in range(0, v.size, LANES):
        first = i & -PANEL
        scaled = factor * load(v, i)
        for j in range(first, min(first + PANEL, matrix.shape[0])):
            store(load(matrix, j, i - first) + v[j] * scaled, matrix, j, i - first)


@step
def clear_cross(matrix: Floats, j: int, diagonal: float) -> None:
    """Zero row and column j, except where they cross."""
    first = j & -PANEL
    for k in range(first, min(first + PANEL, matrix.shape[0])):
        matrix[j, k - first] = matrix[k, j - first] = 0.0
    matrix[j, j - first] = diagonal


@long_step
def invert(matrix: Floats, pivots: Floats) -> None:
    """Invert a covariance in place, by Gauss-Jordan elimination. The product of the `pivots` is its determinant."""
    for k in range(matrix.shape[0]):
        pivots[k] = matrix[k, k % PANEL]
    for k in range(matrix.shape[0]):
        first = k & -PANEL
        pivots[k] = max(matrix[k, k - first], 1e-6 * pivots[k], 1e-30)
        matrix[k, k - first] = 1.0
        for i in range(0, matrix.shape[1], LANES):
            store(load(matrix, k, i) * (1.0 / pivots[k]), matrix, k, i)
        for j in range(first, min(first + PANEL, matrix.shape[0])):
            factor = matrix[j, k - first]
            if j != k and factor:
                for i in range(0, matrix.shape[1], LANES):
                    store(load(matrix, j, i) - factor * load(matrix, k, i), matrix, j, i)
                matrix[j, k - first] = -factor / pivots[k]
