"""Names for the kinds of array. Importing them does not load numba."""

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
