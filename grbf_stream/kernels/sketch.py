"""A coarse copy of many rows, in 16-bit cells, for a first pass of an L1 search.

Such a pass is bound by the cache, and this halves its bytes and its instructions.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from grbf_stream.kernels.arrays import Floats, Shorts
from grbf_stream.kernels.compiler import long_step, step
from grbf_stream.kernels.lane_type import INT, constant, llvm, repeated
from grbf_stream.kernels.lanes import LANES, Lanes, below, clip, if_less, load, spread, store, total
from grbf_stream.kernels.state import State, axis, table

BLOCK = 64  # rows that are measured together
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


@intrinsic
def _measure_block(typing: Any, cells: Any, point: Any, weights: Any, out: Any) -> Any:
    """out = Σ_j weights[j] · |cells[j] − point[j]|. Processors multiply and add a pair in one instruction."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        kinds = zip(signature.args, values, strict=True)
        cells, point, weights, out = (context.make_array(kind)(context, builder, value) for kind, value in kinds)
        shorts, ints = ir.VectorType(ir.IntType(16), 2 * BLOCK), ir.VectorType(INT, BLOCK)
        wide, floats = ir.VectorType(INT, 2 * BLOCK), ir.VectorType(ir.FloatType(), BLOCK)
        sums = cgutils.alloca_once_value(builder, ir.Constant(ints, None))

        def item(array: Any, kind: Any, index: Any) -> Any:
            return builder.load(builder.gep(builder.bitcast(array.data, kind.as_pointer()), [index]), align=2)

        with cgutils.for_range(builder, builder.extract_value(cells.shape, 0)) as loop:
            value, weight = (
                builder.bitcast(repeated(builder, item(array, INT, loop.index), BLOCK), shorts)
                for array in (point, weights)
            )
            gaps = llvm(builder, "abs", shorts, builder.sub(value, item(cells, shorts, loop.index)), cgutils.false_bit)
            products = builder.mul(builder.sext(gaps, wide), builder.sext(weight, wide))
            halves = (builder.shuffle_vector(products, products, constant(INT, range(k, 2 * BLOCK, 2))) for k in (0, 1))
            builder.store(builder.add(builder.load(sums), builder.add(*halves)), sums)
        builder.store(builder.sitofp(builder.load(sums), floats), builder.bitcast(out.data, floats.as_pointer()), 4)

    return types.none(cells, point, weights, out), emit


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
    for r in range(rows.shape[0]):
        put(sketch, r, rows[r])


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
        _measure_block(sketch.cells[block], sketch.point, sketch.weights, sketch.distances[block * BLOCK :])
