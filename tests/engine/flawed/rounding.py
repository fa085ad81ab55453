"""bfloat16 arithmetic as a GPU's matrix units do it: add in float32, and round each result."""

import numpy as np

SPLITTER = np.float32(2**16 + 1)


def rounded(values):
    """Round float32 values to the nearest bfloat16, in place, and return them.

    This is Veltkamp's splitting. It agrees with a cast there and back, and takes half the time.
    """
    scaled = values * SPLITTER
    np.subtract(scaled, values, out=values)
    return np.subtract(scaled, values, out=values)


def times(rows, matrix):
    """A rounded product. The BLAS adds in an order that depends on the number of rows."""
    count = len(rows)
    if count % 4 == 3:
        # The BLAS takes rows four at a time, and three left over cost more than a fourth.
        rows = np.concatenate([rows, rows[:1]])
    return rounded((rows @ matrix)[:count])
