import numpy as np
import pytest

from foldwise.engines.conjugate_gradients import conjugate_gradients


def system(rows: int, columns: int) -> tuple[np.ndarray, np.ndarray]:
    """The normal equations of a design whose columns differ in scale."""
    rng = np.random.default_rng(0)
    design = rng.normal(size=(rows, columns)) * np.geomspace(1, 30, columns)
    return design.T @ design, design.T @ rng.normal(size=rows)


def test_a_preconditioner_gives_the_same_answer_in_fewer_steps():
    matrix, right = system(200, 30)
    plain = conjugate_gradients(matrix.dot, right, 500, 1e-12)
    jacobi = conjugate_gradients(matrix.dot, right, 500, 1e-12, lambda r: r / matrix.diagonal())
    for result in (plain, jacobi):
        assert result.converged
        np.testing.assert_allclose(result.solution, np.linalg.solve(matrix, right), atol=1e-10)
    assert jacobi.steps < plain.steps


@pytest.mark.filterwarnings("error")
def test_columns_are_solved_as_if_alone_and_zero_gives_zero():
    matrix, right = system(200, 30)
    columns = np.column_stack([right, np.zeros(30), right[::-1]])
    together = conjugate_gradients(matrix.dot, columns, 5)
    alone = [conjugate_gradients(matrix.dot, column, 5).solution for column in columns.T]
    np.testing.assert_allclose(together.solution.T, alone, rtol=1e-9)
    assert (together.steps, together.converged) == (5, False)
    assert not together.solution[:, 1].any()


def test_a_singular_system_can_keep_the_minimum_norm():
    matrix, right = system(10, 30)
    result = conjugate_gradients(matrix.dot, right, 500, 1e-12, lambda r: r / matrix.diagonal(), minimum_norm=True)
    np.testing.assert_allclose(result.solution, np.linalg.pinv(matrix, 1e-12) @ right, atol=1e-9)


def test_it_gives_up_early_when_the_steps_are_too_few():
    result = conjugate_gradients(system(200, 30)[0].dot, np.ones(30), 20, 1e-12, gives_up=True)
    assert (result.steps, result.converged) == (4, False)
