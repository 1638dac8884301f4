"""The one definition of distance.

Searches compare the *reduced* distance, Σ|gap|^power (the largest |gap| for an infinite power), added up in float64 in
column order with no fused operations. So every search method gives the same bits, and since rounding is monotonic,
the distance to a box never exceeds the distance to a row inside it.
"""

import numpy as np

from foldwise.annotations import Vector
from foldwise.runtime.elementary import exp, log
from foldwise.runtime.kernels import kernel
from foldwise.runtime.vectors import absolute, maximum, select

type Heaps = tuple[np.ndarray, np.ndarray]  # (queries, k): the reduced distances and rows of the nearest so far


@kernel(inline=True)
def extend(power: float, reduced: Vector, gap: Vector) -> Vector:
    """A reduced distance with one more column's gap."""
    if power == 2:
        return reduced + gap * gap
    size = absolute(gap)
    if power == 1:
        return reduced + size
    if power == np.inf:
        return maximum(reduced, size)
    return reduced + select(size > 0.0, exp(log(size) * power), 0.0)


def unit_rows(rows: np.ndarray, spare_column: bool) -> np.ndarray:
    """Rows of length 1, whose reduced Euclidean distance is twice their cosine distance.

    A row of zeros has no direction. It points along the spare column, at cosine distance 1 from every other row.
    """
    unit = np.zeros((len(rows), rows.shape[1] + spare_column))
    largest = np.abs(rows).max(axis=1, keepdims=True)
    np.divide(rows, largest, out=unit[:, : rows.shape[1]], where=largest > 0, dtype=np.float64)
    if spare_column:
        unit[:, -1] = largest[:, 0] == 0
    unit /= np.maximum(np.sqrt(np.einsum("ij,ij->i", unit, unit)), 1)[:, None]
    return unit
