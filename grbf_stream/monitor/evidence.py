"""An even draw of short windows from all the healthy samples so far: what a baseline can be fitted to again."""

import math

import numpy as np

from grbf_stream._compiled.compiler import step
from grbf_stream._compiled.state import State, axis, table
from grbf_stream.arrays import Doubles
from grbf_stream.density.landmarks import scramble

WINDOW = 8  # consecutive samples
MOST_PLACES = 56 * WINDOW


class Evidence(State):
    features: int = axis()
    places: int = axis()
    seen: int  # samples
    rows: Doubles = table("places", "features", dtype=np.float64)  # conditioned
    stamps: Doubles = table("places", dtype=np.float64)

    def make_room(self) -> None:
        self.resize(places=min(4 * self.places + 2 * WINDOW, MOST_PLACES))


@step
def needs_room(evidence: Evidence) -> bool:
    return evidence.seen >= evidence.places and evidence.places < MOST_PLACES


@step
def take(evidence: Evidence, row: Doubles, stamp: float) -> None:
    """Reservoir sampling, by whole windows."""
    window = evidence.seen // WINDOW
    if evidence.seen >= evidence.places:
        window = scramble(window) % (window + 1)
    place = window * WINDOW + evidence.seen % WINDOW
    evidence.seen += 1
    if place < evidence.places:
        evidence.stamps[place] = stamp
        for j in range(evidence.features):
            evidence.rows[place, j] = row[j]


@step
def forget(evidence: Evidence, j: int) -> None:
    for place in range(evidence.places):
        evidence.rows[place, j] = math.nan
