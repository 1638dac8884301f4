import numpy as np
import pytest

from foldwise.features.bundle import Bundle
from foldwise.features.crosses import CrossAxis, Formula, Statistic, cells_of

RANDOM = np.random.default_rng(0)
FIRST, SECOND = CrossAxis(0, -1.0, 0.5, 4), CrossAxis(2, 0.0, 1.0, 2)
CROSSES = [
    Formula("ratio", 0, 1),
    Statistic((FIRST, SECOND), np.array([0, 4, 7, 14]), RANDOM.normal(size=(4, 3))),
    Formula("product", 1, 2),
    Statistic((SECOND,), np.array([0, 2]), RANDOM.normal(size=(2, 1))),
    Formula("ratio", 2, 0),
    Statistic((SECOND, FIRST), np.array([0, 1, 13]), RANDOM.normal(size=(3, 2))),
    Formula("difference", 2, 1),
]


def steps(axis, columns):
    numbers = np.floor((columns[axis.column] - axis.origin) / axis.step)
    found = np.where((numbers >= 0) & (numbers < axis.size), numbers, axis.size).astype(np.int64)
    np.testing.assert_array_equal(axis.steps(columns), found)
    return found


@np.errstate(all="ignore")
def one_by_one(cross, columns):
    if isinstance(cross, Formula):
        function = {"difference": np.subtract, "product": np.multiply, "ratio": np.divide}[cross.operation]
        values = function(columns[cross.left], columns[cross.right])
        return np.where(np.isfinite(values), values, np.nan)
    cells = cells_of(cross.axes, [steps(axis, columns) for axis in cross.axes])
    places = np.minimum(np.searchsorted(cross.cells, cells), len(cross.cells) - 1)
    return cross.effects[places].T * (cross.cells[places] == cells)


@pytest.mark.parametrize("crosses", [CROSSES, CROSSES[::2], CROSSES[1::2], []])
def test_a_bundle_equals_its_crosses_one_at_a_time(crosses):
    columns = np.random.default_rng(1).choice([*np.arange(-1.5, 2.5, 0.25), np.nan, np.inf, -1e308], (3, 2000))
    expected = np.vstack([columns, *(one_by_one(cross, columns) for cross in crosses)])
    np.testing.assert_array_equal(Bundle(crosses).after(columns), expected)
