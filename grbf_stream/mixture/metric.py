"""Σ_f, the covariance that a layer's neurons share, and distances in the space that it whitens.

It stands for the paper's one width σ_f. Because it is learned, units and offsets drop out.
"""

from grbf_stream._compiled import vectors
from grbf_stream._compiled.compiler import long_step, step
from grbf_stream._compiled.lanes import LANES, load, maximum, select, spread, store
from grbf_stream._compiled.state import State, axis, table
from grbf_stream.arrays import Floats
from grbf_stream.mixture.scaler import Scaler, variance_of

DIAGONAL_PULL = 2.0  # samples per feature that pull the correlations towards zero
GLOBAL_FLOOR = 1e-4  # least width, as a share of the feature's whole variance
RIDGE = 1e-3


class Metric(State):
    features: int = axis()
    mass: float
    scatter: Floats = table("features", "features+")  # only its upper triangle is kept up
    covariance: Floats = table("features", "features+")
    whitener: Floats = table("features", "features+")
    log_scale: float

    z: Floats = table("features+", scratch=True)
    blind: Floats = table("features", "features+", scratch=True)
    work: Floats = table(3, "features+", scratch=True)


@step
def learn(metric: Metric, weight: float, deviation: Floats) -> None:
    """Take in a sample's deviation from its neuron's centre."""
    vectors.add_outer(metric.scatter, weight, deviation)
    metric.mass += weight


@long_step
def refresh(metric: Metric, scaler: Scaler, heat: float, keep: float) -> None:
    """Rebuild Σ_f, widened by `heat` times each feature's variance; then keep only a share of the past."""
    pull = DIAGONAL_PULL * metric.features
    vectors.assign_rows(metric.covariance, 1.0 / (metric.mass + pull), metric.scatter)
    vectors.mirror(metric.covariance)
    for j in range(metric.features):
        variance = variance_of(scaler, j)
        own = (metric.scatter[j, j] + variance) / (metric.mass + 1.0)
        metric.covariance[j, j] += own * (pull / (metric.mass + pull) + RIDGE) + (GLOBAL_FLOOR + heat) * variance
    vectors.assign_rows(metric.whitener, 1.0, metric.covariance)
    metric.log_scale = vectors.invert_root(metric.whitener, metric.work)
    vectors.assign_rows(metric.scatter, keep, metric.scatter)
    metric.mass *= keep


@step
def forget(metric: Metric, j: int, variance: float) -> None:
    vectors.clear_cross(metric.scatter, j, metric.mass * variance)


@step
def locate(metric: Metric, scaler: Scaler, x: Floats) -> None:
    """Whiten the sample into `z`, and find the directions along which its missing values leave it unknown."""
    vectors.combine(metric.z, x, metric.whitener, True)
    if scaler.gaps:
        for k in range(scaler.gaps):
            vectors.assign(metric.blind[k], 1.0, metric.whitener[scaler.missing[k]])
        vectors.orthonormalise(metric.blind, metric.blind[:0], scaler.gaps)


@step
def set_beacon(metric: Metric, beacons: Floats, r: int, centre: Floats) -> None:
    """Store a whitened copy of a centre. Beacons lie sixteen to a block, along the lanes."""
    whitened = metric.work[0]
    vectors.combine(whitened, centre, metric.whitener, True)
    for j in range(metric.features):
        beacons[r // LANES, j, r % LANES] = whitened[j]


@step
def deviation(metric: Metric, beacons: Floats, r: int, out: Floats) -> None:
    """out = the located sample − beacon r"""
    block = beacons[r // LANES]
    for j in range(metric.features):
        out[j] = metric.z[j] - block[j, r % LANES]


@step
def move_beacon(metric: Metric, beacons: Floats, r: int, gain: float) -> None:
    """Move a beacon this share of the way to the located sample."""
    block, gains = beacons[r // LANES], select(1 << (r % LANES), gain, 0.0)  # a masked store is slow on AVX2
    for j in range(metric.features):
        places = load(block, j, 0)
        store(places + gains * (metric.z[j] - places), block, j, 0)


@step
def measure(metric: Metric, gaps: int, beacons: Floats, count: int, out: Floats) -> None:
    """Squared distances from the located sample to the first `count` beacons, missing values marginalised."""
    z = metric.z
    for block in range((count + LANES - 1) // LANES):
        squares = others = spread(0.0)
        for j in range(metric.features):
            difference = load(beacons, block, j, 0) - z[j]
            squares, others = others, squares + difference * difference
        squares += others
        for k in range(gaps):
            along = spread(0.0)
            for j in range(metric.features):
                along += (load(beacons, block, j, 0) - z[j]) * metric.blind[k, j]
            squares -= along * along
        store(maximum(squares, 1e-20), out, block * LANES)
