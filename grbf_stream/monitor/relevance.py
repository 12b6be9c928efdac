"""Which of a feature's deviations matter, by the user's settings."""

import numpy as np

from grbf_stream._compiled.compiler import kernel, long_step, step
from grbf_stream._compiled.lanes import LANES, below, load
from grbf_stream._compiled.state import State, axis, scratch, table
from grbf_stream.arrays import Doubles, Floats
from grbf_stream.monitor import baseline
from grbf_stream.monitor.baseline import Baseline
from grbf_stream.monitor.views import COUNT, GAINS, IS_CONDITIONAL, STEP, VALUE_NOW, VIEW_OF

FAR = 3.0  # standard deviations
ODD_CONTEXT = 0.35  # the level from which a context feature may have carried the related ones out of their ranges


class Relevance(State):
    """See `settings.FeatureSettings`."""

    features: int = axis()
    least_change: Doubles = table("features+", dtype=np.float64)
    harmless: Floats = table("features+")
    is_context: Floats = table("features+")

    is_context_odd: int = scratch()


@step
def follow(relevance: Relevance, normal: Baseline) -> None:
    relevance.is_context_odd = 0
    for i in range(0, relevance.features, LANES):
        is_odd = below(ODD_CONTEXT, load(normal.charts.highest, i))
        relevance.is_context_odd |= below(0.0, load(relevance.is_context, i)) & is_odd


@step
def is_far(relevance: Relevance, normal: Baseline) -> bool:
    """Whether a context feature of the sample just judged lies outside what has been learned."""
    far, charts = 0, normal.charts
    for i in range(0, relevance.features, LANES):
        distance = abs(load(normal.z, i) - load(charts.middle, VALUE_NOW, i))
        far |= below(0.0, load(relevance.is_context, i)) & below(FAR * load(charts.deviation, VALUE_NOW, i), distance)
    return far != 0


@step
def may_alert(relevance: Relevance, normal: Baseline, j: int) -> bool:
    return not relevance.is_context[j] and not (normal.is_warm and normal.youth[j])


@long_step
def level_on(relevance: Relevance, normal: Baseline, c: int, j: int, value: float) -> float:
    """The level on chart c of feature j, whose conditioned `value` is given; or 0 if it does not matter."""
    level = normal.charts.level[c, j]
    if relevance.is_context_odd and not IS_CONDITIONAL[c] and baseline.is_related(normal, j):
        return 0.0
    if not level or not (relevance.harmless[j] or relevance.least_change[j]):
        return level
    size = baseline.departure(normal, c, j) if normal.scaler.per_unit[j] else value - normal.scaler.origin[j]
    is_harmless = relevance.harmless[j] and (VIEW_OF[c] >= STEP or size * relevance.harmless[j] > 0.0)
    return 0.0 if is_harmless or abs(size) < relevance.least_change[j] else level


@kernel
def level_on_all(relevance: Relevance, normal: Baseline, row: Doubles, found: Doubles) -> None:
    """Put each chart's `level_on` for each feature in `found`, of shape (COUNT, D)."""
    for c in range(COUNT):
        for j in range(relevance.features):
            found[c, j] = level_on(relevance, normal, c, j, row[j])


@long_step
def levels(relevance: Relevance, normal: Baseline, j: int, value: float) -> tuple[float, float, float]:
    """The highest that matter: of all the charts, of the quick ones, and of those of single samples."""
    highest = quick = single = 0.0
    for c in range(COUNT):
        level = level_on(relevance, normal, c, j, value)
        highest = max(highest, level)
        quick = max(quick, level if GAINS[c] > 0.1 else 0.0)
        single = max(single, level if GAINS[c] == 1.0 else 0.0)
    return highest, quick, single
