"""Statistics as pure functions on numbers. docs/protocol.md gives the reasons for each choice."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.intp]

# NumPy keeps the stream of RandomState the same across versions, so figures can be recomputed.
SEED = 20261225
# The number of random draws in a bootstrap or a permutation test.
DRAWS = 10_000
# Each tail of a two-sided 95% interval.
TAIL = 0.025
