"""The settings that shape a baseline."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class FeatureSettings:
    """How much a feature's deviations matter.

    Parameters
    ----------
    least_change
        Deviations up to about this size, in the feature's own units, do not alert.
    harmless
        The sign of the deviations that never alert, or 0.
    is_context
        Whether the feature only explains the others, and never alerts.
    """

    least_change: float = 0.0
    harmless: int = 0
    is_context: bool = False


@dataclass
class Policy:
    false_alerts: float = 1.0  # a week
    rule: str = "auto"
    features: list[FeatureSettings] = field(default_factory=list)  # for each column
    classes: Sequence[Any] = ()
