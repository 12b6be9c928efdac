"""What a state of the baseline is fitted to: rows in the order of time, each with its moving averages."""

from dataclasses import dataclass

import numpy as np

from grbf_stream.arrays import Doubles
from grbf_stream.mixture import growth, scaler
from grbf_stream.monitor import reservoir, residuals
from grbf_stream.monitor.reservoir import GAINS, Reservoir
from grbf_stream.monitor.residuals import Residuals

PLACES, MOST_PLACES = 448, 1792  # for up to 16 features, and for 64 or more; the largest part of a key


def places_for(features: int) -> int:
    return min(int(PLACES * growth.breadth(features)), MOST_PLACES)


def sample(rows: Doubles) -> Reservoir:
    """A bounded draw from `rows`, made as the warm-up's is."""
    state = Reservoir()
    state.resize(features=rows.shape[1], places=min(len(rows), places_for(rows.shape[1])))
    reservoir.take_all(state, np.require(rows, np.float64, ("C", "A", "W")))
    return state


@dataclass
class Examples:
    rows: Doubles  # (n, D), NaN where a value is missing
    averages: Doubles  # (scales, n, D)
    numbers: Doubles  # (n,), each row's place in its stream, from 1
    count: int  # the rows that these were drawn from

    @classmethod
    def of(cls, state: Reservoir, features: int) -> "Examples":
        """The draw in the user's units, widened to `features` columns."""
        order = np.argsort(state.numbers[: state.seen], kind="stable")
        origin, per_unit, status = (
            each[: state.features] for each in (state.scaler.origin, state.scaler.per_unit, state.scaler.status)
        )
        kept = np.full((1 + len(GAINS), len(order), features), np.nan)
        with np.errstate(over="ignore"):
            raw = origin + state.kept[order] / np.where(per_unit, per_unit, 1.0)
        kept[:, :, : state.features] = np.where(status == scaler.LIVE, raw, np.nan).swapaxes(0, 1)
        return cls(kept[0], kept[1:], state.numbers[order].astype(float), state.seen)

    def __len__(self) -> int:
        return len(self.rows)

    def where(self, chosen: np.ndarray) -> "Examples":
        return Examples(self.rows[chosen], self.averages[:, chosen], self.numbers[chosen], self.count)

    def standardised(self, view: Residuals) -> "Examples":
        raw = np.concatenate([self.rows[None], self.averages]).reshape(-1, self.rows.shape[1])
        out = np.empty((len(raw), view.features))
        residuals.apply_all(view, np.ascontiguousarray(raw), out)
        rows, *averages = np.clip(out, -1e9, 1e9).reshape(1 + len(GAINS), len(self), view.features)
        # A constant reads as a sign, and the sign of an average says nothing.
        return Examples(rows, np.where(view.unit > 0, averages, rows), self.numbers, self.count)

    def folds(self) -> np.ndarray:
        """Alternate stretches of time, so that one half can be judged by a fit to the other."""
        return np.arange(len(self)) * 8 // len(self) % 2 == 1


def filled(values: Doubles) -> Doubles:
    """`values` (n, D) with each column's gaps filled from its own values, which keeps its spread; or else with 0."""
    gaps = ~np.isfinite(values)
    if not gaps.any():
        return values
    values = values.copy()
    for j in np.flatnonzero(gaps.any(axis=0)):
        known, count = values[~gaps[:, j], j], gaps[:, j].sum()
        values[gaps[:, j], j] = known[np.linspace(0, len(known) - 1, count).round().astype(int)] if len(known) else 0.0
    return values
