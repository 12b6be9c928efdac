"""The sequence layer: which state tends to follow which.

Machines stay in a state, or go round a cycle. The layer carries its belief through unlabelled samples.
"""

from grbf_stream._compiled import vectors
from grbf_stream._compiled.compiler import step
from grbf_stream._compiled.lanes import LANES, if_less, load, store
from grbf_stream._compiled.state import State, axis, scratch, table
from grbf_stream.arrays import Floats
from grbf_stream.classifier import votes

KEEP = 0.99
DOUBT = 1e-3
LEAST_BELIEF = 1e-3


class Sequence(State):
    classes: int = axis()
    belief: Floats = table("classes+")  # the previous sample's class
    follows: Floats = table("classes", "classes+")  # counts, from the row's class to the column's
    leaves: Floats = table("classes+")  # the rows' sums
    stays: float  # steps that kept their class, which give every row a prior of one count
    steps: float

    expected: Floats = table("classes+", scratch=True)
    floor: float = scratch()


@step
def _staying(layer: Sequence, count: int) -> float:
    return (layer.stays + 1.0 / count) / (layer.steps + 1.0)


@step
def vote(layer: Sequence, count: int, out: Floats) -> None:
    """Vote among the `count` known classes."""
    staying, unexplained = _staying(layer, count), 0.0
    vectors.clear(layer.expected)
    for k in range(layer.classes):
        if layer.belief[k] > LEAST_BELIEF:
            share = layer.belief[k] / (layer.leaves[k] + 1.0)
            vectors.add(layer.expected, share, layer.follows[k])
            layer.expected[k] += share * staying
            unexplained += share * (1.0 - staying)
    layer.floor = DOUBT + unexplained / count
    votes.cast(out, layer.expected, layer.floor)


@step
def learn(layer: Sequence, label: int, count: int) -> None:
    """After `vote`: count a step to `label` from each class, by the odds that it came before."""
    staying, stayed = _staying(layer, count), 0.0
    for k in range(layer.classes):
        if layer.belief[k] > LEAST_BELIEF:
            onward = layer.follows[k, label] + (1.0 - staying) / count + staying * (k == label)
            joint = layer.belief[k] * onward / (layer.leaves[k] + 1.0)
            share = min(1.0, joint / (layer.expected[label] + layer.floor))
            keep = 1.0 - share * (1.0 - KEEP)
            for i in range(0, layer.belief.size, LANES):
                counts = keep * load(layer.follows, k, i)
                store(if_less(counts, 1e-9, 0.0, counts), layer.follows, k, i)
            layer.follows[k, label] += share
            layer.leaves[k] = keep * layer.leaves[k] + share
            stayed += share * (k == label)
    layer.stays = KEEP * layer.stays + stayed
    layer.steps = KEEP * layer.steps + 1.0
    vectors.clear(layer.belief)
    layer.belief[label] = 1.0
