"""What an operator has taught."""

from typing import Any, NamedTuple

from grbf_stream.monitor.reservoir import Reservoir


class Teaching(NamedTuple):
    """The one record of a teaching. The baseline's states and the names of alerts are derived from these.

    Attributes
    ----------
    label
        The state's name, or None for one that is just normal.
    is_fault
        Whether the state alerts.
    reservoir
        The samples that showed it.
    group
        The id of the group of alerts that it names, if it was taught from an alert.
    """

    label: Any
    is_fault: bool
    reservoir: Reservoir
    group: str | None = None

    @property
    def samples(self) -> int:
        """How many samples it was taught from."""
        return self.reservoir.seen
