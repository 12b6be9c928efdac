"""A coarse copy of many rows, in 16-bit cells, for a first pass of an L1 search.

Such a pass is bound by the cache, and this halves its bytes and its instructions.
"""

import numpy as np

from grbf_stream._compiled.compiler import kernel, long_step, step
from grbf_stream._compiled.lanes import LANES, Lanes, below, clip, if_less, load, spread, store, total
from grbf_stream._compiled.manhattan import BLOCK, measure_block
from grbf_stream._compiled.state import State, axis, table
from grbf_stream.arrays import Floats, Shorts

STEPS, EDGE = 512.0, 16383.0  # to a standard deviation, and to either end of the grid: any gap fits 16 bits
STRETCH, SHIFT = 1.5, 4.0  # how far the spreads, and the means in spreads, may move before the grid is laid again
ALL_WEIGHT = 32767.0  # so that any weight fits 16 bits, and any distance 32


class Sketch(State):
    features: int = axis()
    pairs: int = axis()  # of features
    places: int = axis()
    blocks: int = axis()  # of places
    origin: Floats = table("features+")
    per_step: Floats = table("features+")
    cells: Shorts = table("blocks", "pairs", BLOCK, 2, dtype=np.int16)

    point: Shorts = table("features+", dtype=np.int16, scratch=True)
    weights: Shorts = table("features+", dtype=np.int16, scratch=True)
    distances: Floats = table("places", scratch=True)


@step
def _on_grid(sketch: Sketch, x: Floats, i: int) -> Lanes:
    return clip((load(x, i) - load(sketch.origin, i)) * load(sketch.per_step, i), -EDGE, EDGE)


@step
def put(sketch: Sketch, r: int, x: Floats) -> None:
    for i in range(0, x.size, LANES):
        store(_on_grid(sketch, x, i), sketch.point, i)
    block = sketch.cells[r // BLOCK]
    for j in range(sketch.features):
        block[j >> 1, r % BLOCK, j & 1] = sketch.point[j]


@step
def _put_rows(sketch: Sketch, rows: Floats) -> None:
    for r in range(rows.shape[0]):
        put(sketch, r, rows[r])


@kernel
def put_all(sketch: Sketch, rows: Floats) -> None:
    """Put `rows` on the grid as it lies."""
    _put_rows(sketch, rows)


@step
def fits(sketch: Sketch, middle: Floats, per_spread: Floats) -> bool:
    """Whether the grid still suits features with these means and spreads."""
    misfits = 0
    for i in range(0, middle.size, LANES):
        have, want = load(sketch.per_step, i), STEPS * load(per_spread, i)
        shift = abs(load(middle, i) - load(sketch.origin, i)) * load(per_spread, i)
        misfits |= below(STRETCH * have, want) | below(STRETCH * want, have) | below(SHIFT, shift)
    return misfits == 0


@long_step
def lay(sketch: Sketch, middle: Floats, per_spread: Floats, rows: Floats) -> None:
    """Lay the grid afresh, and put `rows` on it."""
    for i in range(0, middle.size, LANES):
        store(load(middle, i), sketch.origin, i)
        store(STEPS * load(per_spread, i), sketch.per_step, i)
    _put_rows(sketch, rows)


@step
def _step_lengths(sketch: Sketch, scales: Floats, i: int) -> Lanes:
    return if_less(0.0, load(sketch.per_step, i), load(scales, i) / load(sketch.per_step, i), 0.0)


@step
def measure(sketch: Sketch, x: Floats, scales: Floats, count: int) -> None:
    """Set the first `count` of `distances` in proportion to Σ_j scales[j] · |row[j] − x[j]|."""
    lengths = spread(0.0)
    for i in range(0, x.size, LANES):
        store(_on_grid(sketch, x, i), sketch.point, i)
        lengths += _step_lengths(sketch, scales, i)
    factor = ALL_WEIGHT / (total(lengths) + 1e-30)
    for i in range(0, x.size, LANES):
        store(clip(factor * _step_lengths(sketch, scales, i), 0.0, ALL_WEIGHT), sketch.weights, i)
    for block in range((count + BLOCK - 1) // BLOCK):
        measure_block(sketch.cells[block], sketch.point, sketch.weights, sketch.distances[block * BLOCK :])
