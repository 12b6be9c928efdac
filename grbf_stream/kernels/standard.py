"""The reference's view of a row: the watched features, less what the context explains, in their own spreads."""

import math

import numpy as np

from grbf_stream.kernels.arrays import Doubles, Ints
from grbf_stream.kernels.compiler import kernel, step
from grbf_stream.kernels.state import State, axis, table

ROUNDING = 1e-7  # a constant feature may differ by this share, as after a trip through float32


class Standard(State):
    features: int = axis()
    contexts: int = axis()
    columns: Ints = table("features", dtype=np.int64)
    origin: Doubles = table("features", dtype=np.float64)
    unit: Doubles = table("features", dtype=np.float64)  # 0 for a constant, which then reads as -1, 0 or 1
    harmless: Doubles = table("features", dtype=np.float64)  # the sign of the side that never alerts, or 0
    context_columns: Ints = table("contexts", dtype=np.int64)
    context_origin: Doubles = table("contexts", dtype=np.float64)
    context: Doubles = table("contexts", dtype=np.float64)  # the last known offsets from the origin
    context_weight: Doubles = table("contexts", dtype=np.float64)  # 1 / √(the scatter that the slopes came from)
    slopes: Doubles = table("contexts", "features", dtype=np.float64)


@step
def remember_context(standard: Standard, row: Doubles) -> float:
    """Returns the variance that the slopes' error adds this far out, as a share of a single sample's."""
    leverage = 0.0
    for k in range(standard.contexts):
        if math.isfinite(row[standard.context_columns[k]]):
            standard.context[k] = row[standard.context_columns[k]] - standard.context_origin[k]
        leverage += min(abs(standard.context[k] * standard.context_weight[k]), 1e9) ** 2
    return leverage


@step
def apply(standard: Standard, row: Doubles, out: Doubles) -> None:
    for j in range(standard.features):
        value = row[standard.columns[j]]
        offset = value - standard.origin[j]
        for k in range(standard.contexts):
            context = row[standard.context_columns[k]] - standard.context_origin[k]
            offset -= standard.slopes[k, j] * (context if math.isfinite(context) else standard.context[k])
        if not math.isfinite(value):
            out[j] = math.nan
        elif standard.unit[j]:
            out[j] = min(max(offset / standard.unit[j], -1e300), 1e300)
        else:
            out[j] = math.copysign(1.0, offset) if abs(offset) > ROUNDING * abs(value) + 1e-12 else 0.0


@kernel
def apply_all(standard: Standard, rows: Doubles, out: Doubles) -> None:
    for i in range(rows.shape[0]):
        apply(standard, rows[i], out[i])
