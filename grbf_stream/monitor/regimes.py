"""A GRBF mixture used as a regression: each feature's expected value, given the others, in the likeliest regime.

Each neuron learns by rule 33, and keeps its field in moment form. Samples are judged by the fields as they stood
at the last refresh, so no residual comes from a fit that has seen its sample.
"""

import math

from grbf_stream._compiled import panels, vectors
from grbf_stream._compiled.compiler import long_step, step
from grbf_stream._compiled.lanes import (
    LANES,
    exp,
    finite,
    first_lane,
    first_lanes,
    highest,
    leading,
    load,
    log,
    select,
    spread,
    store,
    total,
)
from grbf_stream._compiled.panels import PANEL
from grbf_stream._compiled.state import State, axis, scratch, table
from grbf_stream.arrays import Floats
from grbf_stream.mixture import annealing
from grbf_stream.mixture.mixture import NO_ANSWER, TAILS
from grbf_stream.mixture.moments import HALF_MEAN

SPLIT_MASS = 8.0  # samples for each feature that a neuron carries before it splits
COUPLING = 1.0  # μ after annealing, in samples for each feature
RIDGE = 1e-4  # the least width of a field, as a share of each feature's variance
GRAIN = 0.084  # the same, as a share of the square of its resolution
SWEEPS = 6  # of Gauss-Seidel iteration, which moves missing values to their conditional means


class Regimes(State):
    features: int = axis()
    width: int = axis()  # of a panel
    neurons: int = axis()
    count: int
    coupling: float  # μ
    # What is being learned.
    mass: Floats = table("neurons+")
    means: Floats = table("neurons", "features+")
    scatter: Floats = table("neurons", "features", "width+")
    # The fields, as of the last refresh.
    centres: Floats = table("neurons", "features+")
    precision: Floats = table("neurons", "features", "width+")
    diagonal: Floats = table("neurons", "features+")  # of the precision
    log_weight: Floats = table("neurons+")  # ln P_r − ½ ln det Σ_r

    winner: int = scratch()
    square: float = scratch()  # the sample's squared Mahalanobis distance from the winner, for each value
    deviation: Floats = table("neurons", "features+", scratch=True)  # with missing values at their conditional means
    pull: Floats = table("neurons", "features+", scratch=True)  # the precision times the deviation
    squares: Floats = table(LANES, scratch=True)
    log_volumes: Floats = table(LANES, scratch=True)  # of the missing values
    work: Floats = table(2, "features+", scratch=True)


@step
def _absent(regimes: Regimes, x: Floats, i: int) -> int:
    return ~finite(load(x, i)) & first_lanes(regimes.features - i)


@long_step
def _fill(regimes: Regimes, r: int, x: Floats) -> None:
    log_volume = spread(0.0)
    for i in range(0, regimes.features, LANES):
        log_volume += select(_absent(regimes, x, i), log(load(regimes.diagonal, r, i) + 1e-30), 0.0)
    regimes.log_volumes[r] = 0.5 * total(log_volume)
    for _ in range(SWEEPS):
        gained = 0.0
        for i in range(0, regimes.features, LANES):
            absent = _absent(regimes, x, i)
            while absent:
                j = i + first_lane(absent)
                absent &= absent - 1
                if regimes.pull[r, j] and regimes.diagonal[r, j]:
                    move = -regimes.pull[r, j] / regimes.diagonal[r, j]
                    gained -= move * regimes.pull[r, j]
                    regimes.deviation[r, j] += move
                    panels.add_row(regimes.pull[r], move, regimes.precision[r], j)
        if gained < 0.01:
            return


@step
def _deviate(regimes: Regimes, r: int, x: Floats) -> None:
    is_whole = True
    for i in range(0, regimes.features, LANES):
        values = load(x, i)
        is_whole &= not _absent(regimes, x, i)
        store(select(finite(values), values - load(regimes.centres, r, i), 0.0), regimes.deviation, r, i)
    panels.multiply(regimes.pull[r], regimes.precision[r], regimes.deviation[r])
    if not is_whole:
        _fill(regimes, r, x)


@long_step
def judge_one(regimes: Regimes, x: Floats) -> None:
    """Like `judge`, for one neuron whose likelihood is not needed."""
    _deviate(regimes, 0, x)


@long_step
def judge(regimes: Regimes, x: Floats) -> float:
    """Find the likeliest neuron for `x`, in which NaN is missing, and return ln A(x) up to a constant.

    A missing value counts as a typical one, so that samples with and without gaps share one scale.
    """
    gaps = spread(0.0)
    for i in range(0, regimes.features, LANES):
        gaps += select(_absent(regimes, x, i), 1.0, 0.0)
    missing = total(gaps)
    store(0.0, regimes.log_volumes, 0)
    squares = spread(0.0)
    for r in range(regimes.count):
        _deviate(regimes, r, x)
        squares = select(1 << r, abs(vectors.dot(regimes.pull[r], regimes.deviation[r])), squares)
    tails = 0.5 * (TAILS + regimes.features) * log(1.0 + (squares + missing) * (1.0 / TAILS))
    answers = leading(regimes.count, load(regimes.log_weight, 0) - tails, NO_ANSWER)
    store(answers - load(regimes.log_volumes, 0), regimes.log_volumes, 0)
    store(squares, regimes.squares, 0)
    winner = 0
    for r in range(1, regimes.count):
        if regimes.log_volumes[r] > regimes.log_volumes[winner]:
            winner = r
    regimes.winner = winner
    regimes.square = regimes.squares[winner] / max(regimes.features - missing, 1.0)
    top = highest(answers)
    return top + math.log(total(exp(answers - top))) if regimes.count > 1 else top


@long_step
def learn(regimes: Regimes, x: Floats, weight: float) -> None:
    """Move the winner towards `x`, which was the last to be judged, and which stands for `weight` samples."""
    r = regimes.winner
    offset = regimes.work[0]
    regimes.mass[r] += weight
    gain = weight / regimes.mass[r]
    for i in range(0, regimes.features, LANES):
        store(load(regimes.centres, r, i) + load(regimes.deviation, r, i) - load(regimes.means, r, i), offset, i)
        absent = _absent(regimes, x, i)
        while absent:
            j = i + first_lane(absent)
            absent &= absent - 1
            if regimes.diagonal[r, j]:
                regimes.scatter[r, j, j % PANEL] += 0.9 * weight / regimes.diagonal[r, j]
    vectors.add(regimes.means[r], gain, offset)
    panels.add_outer(regimes.scatter[r], weight * (1.0 - gain), offset)


@long_step
def forget(regimes: Regimes, j: int, mean: float, variance: float) -> None:
    """Give every neuron the same, wide view of feature j."""
    for r in range(regimes.count):
        regimes.means[r, j] = regimes.centres[r, j] = mean
        regimes.diagonal[r, j] = 0.0
        panels.clear_cross(regimes.scatter[r], j, regimes.mass[r] * variance)
        panels.clear_cross(regimes.precision[r], j, 0.0)


@long_step
def merge(whole: Regimes, regimes: Regimes) -> None:
    """Give the one neuron of `whole` all that the `regimes` have learned."""
    whole.mass[0] = total(load(regimes.mass, 0))
    vectors.clear(whole.means[0])
    vectors.assign_rows(whole.scatter[0], 0.0, regimes.scatter[0])
    for r in range(regimes.count):
        vectors.add(whole.means[0], regimes.mass[r] / (whole.mass[0] + 1e-9), regimes.means[r])
    for r in range(regimes.count):
        vectors.subtract(whole.work[0], regimes.means[r], whole.means[0])
        panels.add_outer(whole.scatter[0], regimes.mass[r], whole.work[0])
        for j in range(regimes.features):
            vectors.add(whole.scatter[0, j], 1.0, regimes.scatter[r, j])


@step
def is_crowded(regimes: Regimes, r: int) -> bool:
    return regimes.mass[r] > SPLIT_MASS * (regimes.width + 4)


@step
def _split(regimes: Regimes, variances: Floats) -> None:
    """Cut the crowded neuron with the most scatter across its main axis, which power iteration finds."""
    loaded = -1
    widest = 0
    most = 0.0
    for r in range(regimes.count):
        scatter = longest = 0.0
        longest_at = 0
        for j in range(regimes.features):
            share = regimes.scatter[r, j, j % PANEL] / variances[j]
            scatter += share
            if share > longest:
                longest, longest_at = share, j
        if is_crowded(regimes, r) and scatter > most:
            loaded, widest, most = r, longest_at, scatter
    if loaded < 0:
        return
    dual, offset = regimes.work[0], regimes.work[1]
    vectors.clear(offset)
    offset[widest] = math.sqrt(variances[widest])
    for _ in range(8):
        for i in range(0, regimes.features, LANES):
            store(leading(regimes.features - i, load(offset, i) / load(variances, i), 0.0), dual, i)
        vectors.assign(dual, 1.0 / math.sqrt(vectors.dot(dual, offset)) / regimes.mass[loaded], dual)
        panels.multiply(offset, regimes.scatter[loaded], dual)
    vectors.assign(offset, HALF_MEAN / math.sqrt(vectors.dot(dual, offset) * regimes.mass[loaded]), offset)
    twin = regimes.count
    regimes.count += 1
    panels.add_outer(regimes.scatter[loaded], -regimes.mass[loaded], offset)
    regimes.mass[loaded] = regimes.mass[twin] = regimes.mass[loaded] / 2
    vectors.assign_rows(regimes.scatter[loaded], 0.5, regimes.scatter[loaded])
    vectors.assign_rows(regimes.scatter[twin], 1.0, regimes.scatter[loaded])
    vectors.subtract(regimes.means[twin], regimes.means[loaded], offset)
    vectors.add(regimes.means[loaded], 1.0, offset)


@long_step
def refresh(regimes: Regimes, variances: Floats, resolution: Floats, annealed: float, pull: float, keep: float) -> None:
    """Rebuild the fields: Σ_r = (S_r + μ Σ_f) / (n_r + μ). Then keep only a share of the past.

    `pull` is the samples for each feature that draw correlations towards zero.
    """
    if regimes.count < regimes.neurons:
        _split(regimes, variances)
    mass = total(load(regimes.mass, 0)) + 1.0
    shared = regimes.precision[regimes.count - 1]  # Σ_f, until the last neuron takes its place
    vectors.assign_rows(shared, 0.0, regimes.scatter[0])
    for r in range(regimes.count):
        for j in range(regimes.features):
            vectors.add(shared[j], 1.0 / mass, regimes.scatter[r, j])
    regimes.coupling = annealing.coupling(annealed, COUPLING * (regimes.width + 4))
    widening = annealing.heat(annealed) + RIDGE
    optimism = (1.0 + 1.5 * regimes.width / mass) ** 2  # by which a fit to so few samples understates residuals
    for r in range(regimes.count):
        field = regimes.precision[r]
        share = optimism / (regimes.mass[r] + regimes.coupling)
        for j in range(regimes.features):
            vectors.assign(field[j], share * regimes.coupling, shared[j])
            vectors.add(field[j], share, regimes.scatter[r, j])
            field[j, j % PANEL] *= 1.0 + pull * regimes.width / mass
            field[j, j % PANEL] += widening * variances[j] + GRAIN * resolution[j] ** 2
        panels.invert(field, regimes.work[0])
        log_determinant = 0.0
        for j in range(regimes.features):
            regimes.diagonal[r, j] = field[j, j % PANEL]
            log_determinant += math.log(regimes.work[0, j] / variances[j])
        regimes.log_weight[r] = math.log((regimes.mass[r] + 1.0) / mass) - 0.5 * log_determinant
        vectors.assign(regimes.centres[r], 1.0, regimes.means[r])
        if regimes.mass[r] > regimes.width + 4:
            regimes.mass[r] *= keep
            vectors.assign_rows(regimes.scatter[r], keep, regimes.scatter[r])
