"""Pooling: the answer is a weighted sum of the layers' votes, and the weights learn from the log loss."""

from grbf_stream.kernels import vectors, votes
from grbf_stream.kernels.arrays import Floats
from grbf_stream.kernels.compiler import step
from grbf_stream.kernels.lanes import LANES, load, maximum, store
from grbf_stream.kernels.state import State, axis, table

FIRST_UNCERTAINTY = 0.15
LASTING_UNCERTAINTY = 0.03  # the uncertainty drifts back to this, so that the weights never stop learning
KEEP = 0.999
LEAST_WEIGHT = -0.1


class Pool(State):
    layers: int = axis()
    classes: int = axis()
    weights: Floats = table(LANES)
    uncertainty: Floats = table("layers", LANES)  # the weights' covariance

    probabilities: Floats = table("classes+", scratch=True)
    work: Floats = table(2, LANES, scratch=True)


@step
def combine(pool: Pool, ballots: Floats, known: Floats) -> None:
    vectors.combine(pool.probabilities, pool.weights, ballots, False)
    votes.softmax(pool.probabilities, known)


@step
def learn(pool: Pool, ballots: Floats, label: int) -> None:
    """One online Newton step, after `combine` on the same votes."""
    slope, stride = pool.work[0], pool.work[1]
    for layer in range(pool.layers):
        slope[layer] = ballots[layer, label] - vectors.dot(pool.probabilities, ballots[layer])
    vectors.combine(stride, slope, pool.uncertainty, False)
    damping = 1.0 / (1.0 + vectors.dot(slope, stride))
    vectors.add_outer(pool.uncertainty, -damping, stride)
    vectors.assign_rows(pool.uncertainty, KEEP, pool.uncertainty)
    for layer in range(pool.layers):
        pool.uncertainty[layer, layer] += (1.0 - KEEP) * LASTING_UNCERTAINTY
    store(maximum(load(pool.weights, 0) + damping * load(stride, 0), LEAST_WEIGHT), pool.weights, 0)
