"""A coarse copy of many rows, in 16-bit cells, for a first pass of an L1 search.

Such a pass is bound by the cache, and this halves its bytes and its instructions.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from grbf_stream.kernels.compiler import step
from grbf_stream.kernels.lane_type import constant, llvm, repeated
from grbf_stream.kernels.lanes import LANES, Lanes, below, clip, highest, if_less, load, maximum, spread, store, total
from grbf_stream.kernels.state import Floats, Places, State, axis, table

BLOCK = 128  # rows that are measured together
STEPS = 1024.0  # to a standard deviation, so the grid reaches 32 of them
STRETCH, SHIFT = 1.5, 4.0  # how far the spreads, and the means in spreads, may move before the grid is laid again
USUAL_SUM = 50_000.0  # of 65,535: what a typical row's distance may come to


class Sketch(State):
    features: int = axis()
    places: int = axis()
    blocks: int = axis()  # of places
    origin: Floats = table("features+")
    per_step: Floats = table("features+")
    cells: np.ndarray = table("blocks", "features", BLOCK, dtype=np.int16)

    point: Places = table("features+", dtype=np.int32, scratch=True)
    weights: Places = table("features+", dtype=np.int32, scratch=True)  # in 65,536ths
    distances: Floats = table("places", scratch=True)


@intrinsic
def _measure_block(typing: Any, cells: Any, point: Any, weights: Any, out: Any) -> Any:
    """out = Σ_j weights[j] · |cells[j] − point[j]|, in arithmetic that saturates."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        cells, point, weights, out = (
            context.make_array(kind)(context, builder, value)
            for kind, value in zip(signature.args, values, strict=True)
        )
        shorts, ints, floats = (ir.VectorType(item, BLOCK) for item in (ir.IntType(16), ir.IntType(32), ir.FloatType()))
        sums = cgutils.alloca_once_value(builder, ir.Constant(shorts, None))
        with cgutils.for_range(builder, builder.extract_value(cells.shape, 0)) as loop:
            row = builder.load(builder.gep(builder.bitcast(cells.data, shorts.as_pointer()), [loop.index]), align=2)
            value, weight = (
                repeated(
                    builder, builder.trunc(builder.load(builder.gep(each.data, [loop.index])), shorts.element), BLOCK
                )
                for each in (point, weights)
            )
            gaps = llvm(builder, "abs", shorts, llvm(builder, "ssub.sat", shorts, row, value), cgutils.false_bit)
            products = builder.mul(builder.zext(gaps, ints), builder.zext(weight, ints))
            weighted = builder.trunc(builder.lshr(products, constant(ints.element, [16] * BLOCK)), shorts)
            builder.store(llvm(builder, "uadd.sat", shorts, builder.load(sums), weighted), sums)
        builder.store(builder.uitofp(builder.load(sums), floats), builder.bitcast(out.data, floats.as_pointer()), 4)

    return types.none(cells, point, weights, out), emit


@step
def _on_grid(sketch: Sketch, x: Floats, i: int) -> Lanes:
    return clip((load(x, i) - load(sketch.origin, i)) * load(sketch.per_step, i), -32767.0, 32767.0)


@step
def put(sketch: Sketch, r: int, x: Floats) -> None:
    for i in range(0, x.size, LANES):
        store(_on_grid(sketch, x, i), sketch.point, i)
    block = sketch.cells[r // BLOCK]
    for j in range(sketch.features):
        block[j, r % BLOCK] = sketch.point[j]


@step
def fits(sketch: Sketch, middle: Floats, per_spread: Floats) -> bool:
    """Whether the grid still suits features with these means and spreads."""
    misfits = 0
    for i in range(0, middle.size, LANES):
        have, want = load(sketch.per_step, i), STEPS * load(per_spread, i)
        shift = abs(load(middle, i) - load(sketch.origin, i)) * load(per_spread, i)
        misfits |= below(STRETCH * have, want) | below(STRETCH * want, have) | below(SHIFT, shift)
    return misfits == 0


@step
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
    longest = usual = spread(0.0)
    for i in range(0, x.size, LANES):
        point, lengths = _on_grid(sketch, x, i), _step_lengths(sketch, scales, i)
        store(point, sketch.point, i)
        longest, usual = maximum(longest, lengths), usual + lengths * (abs(point) + STEPS)
    factor = 65535.0 / max(highest(longest), total(usual) / USUAL_SUM, 1e-30)
    for i in range(0, x.size, LANES):
        store(clip(factor * _step_lengths(sketch, scales, i), 0.0, 65535.0), sketch.weights, i)
    for block in range((count + BLOCK - 1) // BLOCK):
        _measure_block(sketch.cells[block], sketch.point, sketch.weights, sketch.distances[block * BLOCK :])
