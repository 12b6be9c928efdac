"""Stacking: the answer is a weighted sum of the layers' votes, and the weights learn from the log loss."""

from grbf_stream._compiled import vectors
from grbf_stream._compiled.compiler import step
from grbf_stream._compiled.lanes import LANES, load, maximum, store
from grbf_stream._compiled.state import State, axis, table
from grbf_stream.arrays import Floats
from grbf_stream.classifier import votes

FIRST_UNCERTAINTY = 0.15
LASTING_UNCERTAINTY = 0.03  # the uncertainty drifts back to this, so that the weights never stop learning
KEEP = 0.999
LEAST_WEIGHT = -0.1


class Stacking(State):
    layers: int = axis()
    classes: int = axis()
    weights: Floats = table(LANES)
    uncertainty: Floats = table("layers", LANES)  # the weights' covariance

    probabilities: Floats = table("classes+", scratch=True)
    work: Floats = table(2, LANES, scratch=True)


@step
def combine(stacking: Stacking, ballots: Floats, known: Floats) -> None:
    vectors.combine(stacking.probabilities, stacking.weights, ballots, False)
    votes.softmax(stacking.probabilities, known)


@step
def learn(stacking: Stacking, ballots: Floats, label: int) -> None:
    """One online Newton step, after `combine` on the same votes."""
    slope, stride = stacking.work[0], stacking.work[1]
    for layer in range(stacking.layers):
        slope[layer] = ballots[layer, label] - vectors.dot(stacking.probabilities, ballots[layer])
    vectors.combine(stride, slope, stacking.uncertainty, False)
    damping = 1.0 / (1.0 + vectors.dot(slope, stride))
    vectors.add_outer(stacking.uncertainty, -damping, stride)
    vectors.assign_rows(stacking.uncertainty, KEEP, stacking.uncertainty)
    for layer in range(stacking.layers):
        stacking.uncertainty[layer, layer] += (1.0 - KEEP) * LASTING_UNCERTAINTY
    store(maximum(load(stacking.weights, 0) + damping * load(stride, 0), LEAST_WEIGHT), stacking.weights, 0)
