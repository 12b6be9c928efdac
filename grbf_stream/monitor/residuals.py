"""The baseline's view of a row: the watched features, less what the context explains, in their own spreads."""

import math

import numpy as np

from grbf_stream._compiled.compiler import kernel, step
from grbf_stream._compiled.state import State, axis, table
from grbf_stream.arrays import Doubles, Ints

ROUNDING = 1e-7  # a constant feature may differ by this share, as after a trip through float32


class Residuals(State):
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
def remember_context(residuals: Residuals, row: Doubles) -> float:
    """Returns the variance that the slopes' error adds this far out, as a share of a single sample's."""
    leverage = 0.0
    for k in range(residuals.contexts):
        if math.isfinite(row[residuals.context_columns[k]]):
            residuals.context[k] = row[residuals.context_columns[k]] - residuals.context_origin[k]
        leverage += min(abs(residuals.context[k] * residuals.context_weight[k]), 1e9) ** 2
    return leverage


@step
def apply(residuals: Residuals, row: Doubles, out: Doubles) -> None:
    for j in range(residuals.features):
        value = row[residuals.columns[j]]
        offset = value - residuals.origin[j]
        for k in range(residuals.contexts):
            context = row[residuals.context_columns[k]] - residuals.context_origin[k]
            offset -= residuals.slopes[k, j] * (context if math.isfinite(context) else residuals.context[k])
        if not math.isfinite(value):
            out[j] = math.nan
        elif residuals.unit[j]:
            out[j] = min(max(offset / residuals.unit[j], -1e300), 1e300)
        else:
            out[j] = math.copysign(1.0, offset) if abs(offset) > ROUNDING * abs(value) + 1e-12 else 0.0


@kernel
def apply_all(residuals: Residuals, rows: Doubles, out: Doubles) -> None:
    for i in range(rows.shape[0]):
        apply(residuals, rows[i], out[i])
