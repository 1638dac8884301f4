import numpy as np
import pytest

from foldwise.models.encoders.crossed import ArithmeticCross, CrossAxis, PackedCrosses, TargetEncodedCross, cells_of

RANDOM = np.random.default_rng(0)
FIRST, SECOND = CrossAxis(0, -1.0, 0.5, 4), CrossAxis(2, 0.0, 1.0, 2)
CROSSES = [
    ArithmeticCross("ratio", 0, 1),
    TargetEncodedCross((FIRST, SECOND), np.array([0, 4, 7, 14]), RANDOM.normal(size=(4, 3))),
    ArithmeticCross("product", 1, 2),
    TargetEncodedCross((SECOND,), np.array([0, 2]), RANDOM.normal(size=(2, 1))),
    ArithmeticCross("ratio", 2, 0),
    TargetEncodedCross((SECOND, FIRST), np.array([0, 1, 13]), RANDOM.normal(size=(3, 2))),
    ArithmeticCross("difference", 2, 1),
]


def bins(axis, columns):
    numbers = np.floor((columns[axis.column] - axis.origin) / axis.step)
    found = np.where((numbers >= 0) & (numbers < axis.size), numbers, axis.size).astype(np.int64)
    np.testing.assert_array_equal(axis.bins(columns), found)
    return found


@np.errstate(all="ignore")
def one_by_one(cross, columns):
    if isinstance(cross, ArithmeticCross):
        function = {"difference": np.subtract, "product": np.multiply, "ratio": np.divide}[cross.operation]
        values = function(columns[cross.left], columns[cross.right])
        return np.where(np.isfinite(values), values, np.nan)
    cells = cells_of(cross.axes, [bins(axis, columns) for axis in cross.axes])
    indices = np.minimum(np.searchsorted(cross.cells, cells), len(cross.cells) - 1)
    return cross.means[indices].T * (cross.cells[indices] == cells)


@pytest.mark.parametrize("crosses", [CROSSES, CROSSES[::2], CROSSES[1::2], []])
def test_packed_crosses_equal_the_crosses_one_at_a_time(crosses):
    columns = np.random.default_rng(1).choice([*np.arange(-1.5, 2.5, 0.25), np.nan, np.inf, -1e308], (3, 2000))
    expected = np.vstack([columns, *(one_by_one(cross, columns) for cross in crosses)])
    np.testing.assert_array_equal(PackedCrosses(crosses).append_to(columns), expected)
