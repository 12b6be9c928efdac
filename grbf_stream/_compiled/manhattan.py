"""Weighted L1 distances to a block of rows of 16-bit values."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from grbf_stream._compiled.lane_type import INT, constant, llvm, repeated

BLOCK = 64  # rows that are measured together


@intrinsic
def measure_block(typing: Any, cells: Any, point: Any, weights: Any, out: Any) -> Any:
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
