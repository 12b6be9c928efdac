"""What a user can say about a feature."""

import math
from dataclasses import dataclass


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
    is_ignored
        Whether the monitor leaves it out altogether.
    least, most
        Hard limits, or NaN. A reading past one alerts, whatever has been learned.
    """

    least_change: float = 0.0
    harmless: int = 0
    is_context: bool = False
    is_ignored: bool = False
    least: float = math.nan
    most: float = math.nan
