"""Names for the kinds of array, and helpers for rows. Importing them does not load numba."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]
Ints = NDArray[np.int64]
Places = NDArray[np.int32]
Shorts = NDArray[np.int16]


def means(rows: Doubles | Floats) -> Doubles:
    """Along the first axis, over the values that are present; NaN where none is."""
    present = np.isfinite(rows)
    with np.errstate(all="ignore"):
        return np.where(present, rows, 0.0).sum(axis=0) / present.sum(axis=0)


def spaced_runs(rows: Doubles, count: int, length: int) -> Doubles:
    """`count` runs of `length` consecutive rows, evenly spaced from the first row to the last."""
    starts = np.linspace(0, len(rows) - length, count).astype(int)
    return rows[(starts[:, None] + np.arange(length)).ravel()]


def oldest_first(ring: Doubles, seen: int) -> Doubles:
    """The rows of a `ring` buffer that has been given `seen` of them."""
    return np.roll(ring[:seen], -seen, axis=0)
