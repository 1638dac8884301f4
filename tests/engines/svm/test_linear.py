import numpy as np
import pytest
from scipy.sparse import csr_array

from foldwise.engines.svm import linear
from foldwise.engines.svm.design import design_of

LAYOUTS = {"float64": np.asarray, "float32": lambda rows: rows.astype(np.float32), "sparse": csr_array}


def draw(count, columns):
    random = np.random.default_rng([count, columns])
    rows = (random.normal(size=(count, columns)) * (random.random((count, columns)) < 0.6)).astype(np.float32)
    codes = (rows[:, 0] + random.normal(size=count) > 0).astype(np.uint8)
    return rows.astype(float), codes, random.uniform(0.1, 1, count) * (random.random(count) < 0.9)


def fit(rows, codes, costs, squared, threads=1):
    settings = linear.LinearSvmSettings(squared, 1e-6, 100_000, 0)
    return linear.fit(design_of(rows, 2.0, threads), codes, costs, np.ones(2), settings, threads)[0]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("squared", [True, False])
@pytest.mark.parametrize(("count", "columns"), [(9, 1), (200, 7), (200, 16), (200, 17), (40, 300), (700, 650)])
def test_the_duality_gap_closes(layout, squared, count, columns):
    rows, codes, costs = draw(count, columns)
    solution = fit(LAYOUTS[layout](rows), codes, costs, squared)
    full, vector = np.column_stack([rows, np.full(count, 2.0)]), np.append(solution.coef[:columns], solution.coef[-1])
    shortfalls, sizes = np.maximum(1 - (2.0 * codes - 1) * (full @ vector), 0), np.abs(solution.multipliers)
    objective = vector @ vector / 2 + costs @ shortfalls ** (1 + squared)
    penalty = np.sum(sizes[costs > 0] ** 2 / (4 * costs[costs > 0])) if squared else 0
    bound = sizes.sum() - np.sum((solution.multipliers @ full) ** 2) / 2 - penalty
    assert solution.converged
    assert squared or (sizes <= costs).all()
    assert objective == pytest.approx(bound, rel=1e-4)


@pytest.mark.parametrize("layout", ["float32", "sparse"])
def test_threads_change_no_bit(layout):
    rows, codes, costs = draw(30_000, 70)
    one, three = (fit(LAYOUTS[layout](rows), codes, costs, True, threads).coef for threads in (1, 3))
    np.testing.assert_array_equal(one, three)


def test_huge_dependent_columns_still_separate():
    rows, _, costs = draw(300, 2)
    rows = np.column_stack([rows, rows[:, 0], np.ones(300)]) * 1e9
    solution = fit(rows, (rows[:, 0] > 0).astype(np.uint8), costs + 1, True)
    assert solution.converged
    assert ((rows @ solution.coef[:4] + 2 * solution.coef[-1] > 0) == (rows[:, 0] > 0)).mean() > 0.99
