"""Which form a mixture's receptive fields take."""

from typing import Literal, get_args

import numpy as np

from grbf_stream.errors import InputError
from grbf_stream.mixture.mixture import Mixture

Rule = Literal["auto", "moments", "published"]

WIDE = 64  # with more features than this, `auto` takes the published rules: they measure better, and are smaller
RANK = 8  # D′


def check_rule(rule: str) -> None:
    if rule not in get_args(Rule):
        raise InputError(f"{rule!r} is not an update rule: choose from {', '.join(get_args(Rule))}")


def widen(mixture: Mixture, features: int, rule: str) -> None:
    """Give `mixture` this many features. If that changes the fields' form, they start again from Σ_f."""
    is_partial = rule == "published" or (rule == "auto" and features > WIDE)
    rank = min(features, RANK) if is_partial else 0
    is_reshaped = rank != mixture.axes.rank
    rows = 0 if rank else features
    mixture.resize(features=features, rows=rows, rank=rank)
    if is_reshaped:
        axes = mixture.axes
        axes.directions[:] = np.eye(*axes.directions.shape[1:])
        axes.variances[:] = axes.rest[:] = 1.0
    mixture.is_stale = 1
