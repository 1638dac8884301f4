import math
from dataclasses import replace

import pytest

from foldwise.families.base import Problem
from foldwise.families.network import FAMILY
from foldwise.objectives.objective import Objective
from foldwise.table.target import Target

PROBLEM = Problem(Objective.of(Target.unnamed(2)), 30_000, 20, "standard", categories=4)


def candidates(problem):
    return FAMILY.portfolio(problem) + FAMILY.reserve(problem)


@pytest.mark.parametrize("effort", ["quick", "standard", "thorough"])
@pytest.mark.parametrize("allowance", [0, 0.3, math.inf])
def test_candidates_differ_and_could_be_a_users_grid(effort, allowance):
    proposed, allowed = candidates(replace(PROBLEM, effort=effort, allowance=allowance)), FAMILY.parameters("binary")
    assert len({frozenset(one.items()) for one in proposed}) == len(proposed)
    assert all(allowed[name].accepts(value) for one in proposed for name, value in one.items())


def test_candidates_shrink_to_the_allowance():
    tight = replace(PROBLEM, allowance=0.2)
    assert all(FAMILY.work(tight, one) <= 0.2 for one in FAMILY.portfolio(tight))
    for small, large in zip(candidates(tight), candidates(PROBLEM), strict=True):
        assert FAMILY.work(PROBLEM, small) < FAMILY.work(PROBLEM, large)


@pytest.mark.parametrize(("name", "value"), [("width", 64.0), ("depth", 0), ("dropout", 1), ("work", math.nan)])
def test_a_grid_is_checked(name, value):
    assert not FAMILY.parameters("regression")[name].accepts(value)
