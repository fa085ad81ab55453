"""Pure functions on numbers. docs/protocol.md gives the reasons for each choice."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.intp]

# NumPy keeps the stream of RandomState the same across versions, so figures can be recomputed.
SEED = 20261225
DRAWS = 10_000
TAIL = 0.025
