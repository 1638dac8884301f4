from dataclasses import replace

import numpy as np
import pytest

from foldwise import InputError
from foldwise.families import FAMILIES
from foldwise.families.base import Problem
from foldwise.objectives.objective import Objective
from foldwise.selection.plan import make_plan
from foldwise.table.target import Target

PROBLEM = Problem(Objective.of(Target.unnamed(2)), rows=1_000, columns=10, effort="standard")


def test_a_grid_is_every_combination_and_the_baseline_always_runs():
    plan = make_plan({"boosting": {"max_leaves": np.array([4, 8]), "l2": [0.0, 1.0], "rounds": 5}}, PROBLEM)
    baseline, boosting = plan.specs
    assert (baseline.name, len(boosting.grid), plan.ensembles) == ("baseline", 4, False)
    assert boosting.grid[1] == {"max_leaves": 4, "l2": 1.0, "rounds": 5}


def test_the_ensemble_alone_stands_for_every_family():
    assert make_plan("ensemble", PROBLEM) == make_plan(None, PROBLEM)


def test_more_effort_is_more_work():
    quick, standard, thorough = (
        sum(family.work(problem, one) for family in FAMILIES.values() for one in family.portfolio(problem))
        for problem in (replace(PROBLEM, effort=effort) for effort in ("quick", "standard", "thorough"))
    )
    assert quick < standard < thorough


@pytest.mark.parametrize(
    ("models", "cause"),
    [
        ("bosting", "no family 'bosting'"),
        ([], "no family"),
        ([object()], "no family"),
        ({"boosting": [4]}, "Give a mapping"),
        ({"boosting": {"leaves": [4]}}, "no setting 'leaves'"),
        ({"boosting": {"max_leaves": []}}, "0 candidates"),
        ({"boosting": {"max_leaves": [[4]]}}, "Give a whole number"),
        ({"boosting": {"max_leaves": ["four"]}}, "max_leaves"),
        ({"boosting": {"max_leaves": [4.5]}}, "max_leaves"),
        ({"boosting": {"learning_rate": [0]}}, "learning_rate"),
        ({"boosting": {"loss": ["absolute_error"]}}, "no setting 'loss' for a binary task"),
    ],
)
def test_a_wrong_plan_is_refused_before_any_fit(models, cause):
    with pytest.raises(InputError, match=cause):
        make_plan(models, PROBLEM)
