"""Receptive fields as the paper keeps them: a few directions with their widths, and a spherical rest (48)."""

import math

from grbf_stream._compiled import vectors
from grbf_stream._compiled.compiler import step
from grbf_stream._compiled.state import State, axis, table
from grbf_stream.arrays import Floats


class LocalAxes(State):
    neurons: int = axis()
    features: int = axis()
    rank: int = axis()  # D′, or 0 where this form is not in use
    directions: Floats = table("neurons", "rank", "features+")  # w_ir
    variances: Floats = table("neurons", "rank")  # σ²_ir
    rest: Floats = table("neurons")  # the variance in all other directions

    along: Floats = table("rank", scratch=True)


@step
def make_sphere(axes: LocalAxes, r: int, variance: float) -> None:
    axes.rest[r] = variance
    for i in range(axes.rank):
        vectors.clear(axes.directions[r, i])
        axes.directions[r, i, i] = 1.0
        axes.variances[r, i] = variance


@step
def log_scale(axes: LocalAxes, r: int) -> float:
    """−½ ln det Σ_r."""
    ratio = 1.0
    log_det = axes.features * math.log(axes.rest[r])
    for i in range(axes.rank):
        ratio *= axes.variances[r, i] / axes.rest[r]
        if not 1e-200 < ratio < 1e200:
            ratio, log_det = 1.0, log_det + math.log(ratio)
    return -0.5 * (log_det + math.log(ratio))


@step
def whiten(axes: LocalAxes, r: int, deviation: Floats, out: Floats) -> None:
    """out = Σ_r^(−½) · deviation, whose squared length is the form (48)."""
    inverse_rest = 1.0 / math.sqrt(axes.rest[r])
    vectors.assign(out, inverse_rest, deviation)
    for i in range(axes.rank):
        direction = axes.directions[r, i]
        extra = 1.0 / math.sqrt(axes.variances[r, i]) - inverse_rest
        vectors.add(out, extra * vectors.dot(direction, deviation), direction)


@step
def squared_length(axes: LocalAxes, r: int, deviation: Floats) -> float:
    """The form (48) alone, which takes half the work of `whiten`."""
    inverse_rest = 1.0 / axes.rest[r]
    form = inverse_rest * vectors.dot(deviation, deviation)
    for i in range(axes.rank):
        along = vectors.dot(axes.directions[r, i], deviation)
        form += along * along * (1.0 / axes.variances[r, i] - inverse_rest)
    return form


@step
def adapt(axes: LocalAxes, r: int, deviation: Floats, rate: float, pull: float, target: float) -> float:
    """Rules 39 and 45 with `rate` = η a_r, `pull` = μ / ⟨a_r⟩ and `target` = σ_f².

    Rule 45's pull is taken implicitly, which has the same resting point and is stable for any μ. Returns the
    squared length of the deviation outside the directions.
    """
    outside = 1.0 * vectors.dot(deviation, deviation)
    for i in range(axes.rank):
        axes.along[i] = vectors.dot(axes.directions[r, i], deviation)
    for i in range(axes.rank):
        along, variance = axes.along[i], axes.variances[r, i]
        outside -= along * along
        vectors.add(axes.directions[r, i], rate * along / variance, deviation)
        axes.variances[r, i] = (variance + rate * (along * along - variance + pull * target)) / (1 + rate * pull)
    vectors.orthonormalise(axes.directions[r], axes.directions[r, :0], axes.rank)
    return max(outside, 0.0)
