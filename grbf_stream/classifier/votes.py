"""Rows of one value per class, and the conversions between scores, probabilities and votes."""

from grbf_stream._compiled.compiler import step
from grbf_stream._compiled.lanes import LANES, exp, highest, if_less, load, log, maximum, numbered, spread, store, total
from grbf_stream.arrays import Floats


@step
def softmax(scores: Floats, known: Floats) -> None:
    """Turn log scores into probabilities, in place, over the classes whose `known` is above zero."""
    top = spread(-3e38)
    for i in range(0, scores.size, LANES):
        top = maximum(top, if_less(0.0, load(known, i), load(scores, i), -3e38))
    peak, sums = highest(top), spread(0.0)
    for i in range(0, scores.size, LANES):
        shares = if_less(0.0, load(known, i), exp(load(scores, i) - peak), 0.0)
        store(shares, scores, i)
        sums += shares
    whole = total(sums) + 1e-30
    for i in range(0, scores.size, LANES):
        store(load(scores, i) * (1.0 / whole), scores, i)


@step
def tally(out: Floats, classes: Floats, shares: Floats, count: int) -> None:
    """Sum the first `count` of `shares` by their `classes`."""
    for i in range(0, out.size, LANES):
        sums = spread(0.0)
        for n in range(count):
            sums += if_less(abs(numbered(i) - classes[n]), 0.5, shares[n], 0.0)
        store(sums, out, i)


@step
def cast(vote: Floats, probabilities: Floats, doubt: float) -> None:
    """A layer's vote: its log probabilities, with a floor so that no one layer can rule a class out."""
    for i in range(0, vote.size, LANES):
        store(log(load(probabilities, i) + doubt), vote, i)


@step
def likeliest(probabilities: Floats, classes: int) -> int:
    best = 0
    for k in range(1, classes):
        if probabilities[k] > probabilities[best]:
            best = k
    return best
