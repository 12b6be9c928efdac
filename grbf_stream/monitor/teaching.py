"""What an operator has taught, and which teachings a later one has replaced."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from grbf_stream.arrays import Doubles


class Subject(NamedTuple):
    """Which samples a teaching was about.

    Attributes
    ----------
    key
        The stream that they came from.
    first, last
        Their numbers there.
    group
        The id of the group of alerts that it names, if it was taught from an alert.
    given
        How many samples the stream that holds the teaching had taken when it was given.
    """

    key: str = ""
    first: int = 1
    last: int = 0
    group: str | None = None
    given: int = 0

    def covers(self, other: Subject) -> bool:
        """Whether this is about the same alerts as the `other`, or about most of its samples."""
        shared = min(self.last, other.last) - max(self.first, other.first) + 1
        is_most = self.key == other.key and 2 * shared > other.last - other.first + 1 > 0
        return is_most or (self.group is not None and self.group == other.group)


class Acceptance(NamedTuple):
    """How a feature's accepted behaviour differs from its baseline."""

    offset: float  # in its own units
    width: float  # times its limits, within which it no longer alerts; or 0


class Teaching(NamedTuple):
    """The one record of a teaching. Its state and the names of alerts are derived from these.

    Attributes
    ----------
    label
        The state's name, or None for one that is just normal.
    is_fault
        Whether the state alerts.
    rows
        Runs of the samples that showed it, conditioned: shape (n, the features of the time).
    samples
        How many it was taught from.
    subject
        Which those were.
    normal
        If they came from a twin, or from before a re-annealing: each feature's healthy mean there, or NaN.
    commissioned
        What the rows would have read when their machine was new, or NaN.
    accepted
        For a teaching that takes the present behaviour as normal, and has no rows: the columns that it covers.
    seconds
        The monitor's running time when it was given.
    """

    label: Any
    is_fault: bool
    rows: Doubles
    samples: int
    subject: Subject
    normal: Doubles | None = None
    commissioned: Doubles | None = None
    accepted: Mapping[int, Acceptance] = {}
    seconds: float = 0.0

    def contradicts(self, earlier: Teaching) -> bool:
        is_same = (self.label, self.is_fault) == (earlier.label, earlier.is_fault)
        return not is_same and self.subject.covers(earlier.subject)


def successors(teachings: Mapping[int, Teaching]) -> dict[int, int]:
    """For each of the `teachings`, oldest first, the number of the one in force in its place: often its own."""
    found: dict[int, int] = {}
    for number in reversed(list(teachings)):
        later = (found[each] for each in found if teachings[each].contradicts(teachings[number]))
        found[number] = next(later, number)
    return dict(reversed(found.items()))
