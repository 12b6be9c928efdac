"""Names for the kinds of array. Importing them does not load numba."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]
Ints = NDArray[np.int64]
Places = NDArray[np.int32]
Shorts = NDArray[np.int16]
