"""A model's age, and the annealing schedule that runs on it."""

from grbf_stream._compiled.compiler import step
from grbf_stream._compiled.state import State
from grbf_stream.rows.lengths import Length

COLDEST = 1e-3  # Univar ends where the added width has cooled to this share of a feature's variance
COUPLING_FALL = 25.0  # Multivar lowers μ by this factor


class Age(State):
    """How much of its stream a model has learned."""

    samples: int
    seconds: float


class Span(State):
    """A length of stream: samples, or seconds."""

    length: float
    is_timed: int

    def set(self, length: Length) -> None:
        self.length = length.amount
        self.is_timed = int(length.is_timed)


@step
def count(age: Age, seconds: float) -> None:
    """Count a learned sample, with the seconds that the stream's clock gave it."""
    age.samples += 1
    age.seconds += seconds


@step
def progress(age: Age, span: Span) -> float:
    """The share of `span` that has passed, from 0 to 1."""
    passed = age.seconds if span.is_timed else age.samples
    return 1.0 if passed >= span.length else passed / span.length


@step
def heat(annealed: float) -> float:
    """Univar, the first half: the variance added to Σ_f, as a share of each feature's own."""
    return COLDEST ** (2.0 * annealed) if annealed < 0.5 else 0.0


@step
def coupling(annealed: float, final: float) -> float:
    """Multivar, the second half: μ, the number of samples that tie a neuron's shape to Σ_f."""
    return final * COUPLING_FALL ** min(1.0, 2.0 * (1.0 - annealed))
