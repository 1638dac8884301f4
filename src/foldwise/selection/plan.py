"""The candidates to try: each family's portfolio, or the user's grid."""

import logging
import math
from collections.abc import Mapping, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from foldwise.errors import InputError
from foldwise.families import FAMILIES
from foldwise.families.base import Problem, Settings

Models = str | Sequence[str] | Mapping[str, Mapping[str, Any] | None] | None

MAX_GRID = 1_000

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Candidate:
    """One row of the leaderboard to be."""

    name: str
    family: str
    settings: Settings


@dataclass(frozen=True)
class Failure:
    """A candidate, or a whole family, that could not be ranked."""

    name: str
    reason: str

    @classmethod
    def of(cls, name: str, error: Exception) -> "Failure":
        """Any error but the one by which threads stop each other."""
        if isinstance(error, CancelledError):
            raise error
        logger.debug("%s failed", name, exc_info=error)
        cause = str(error).partition("\n")[0].rstrip(".")[:300]
        return cls(name, cause if isinstance(error, InputError) else f"{type(error).__name__}: {cause}")


@dataclass(frozen=True)
class Plan:
    candidates: list[Candidate]
    failed: list[Failure]


def make_plan(models: Models, problem: Problem) -> Plan:
    """The candidates, in the order of the families. The baseline always runs."""
    grids = {"baseline": None} | _grids(models, problem)
    plan = Plan([], [])
    for name in (name for name in FAMILIES if name in grids):
        grid = grids[name]
        group = _expand(name, grid, problem) if grid else []
        try:
            group = group or FAMILIES[name].portfolio(problem)
        except Exception as error:
            plan.failed.append(Failure.of(name, error))
        else:
            if not group and models is not None:
                plan.failed.append(Failure(name, "it proposes no candidate for this table; give it a grid"))
        for number, settings in enumerate(group, start=1):
            plan.candidates.append(Candidate(f"{name}_{number}" if len(group) > 1 else name, name, settings))
    return plan


def _grids(models: Models, problem: Problem) -> dict[str, Any]:
    suitable = [name for name, family in FAMILIES.items() if problem.task in family.tasks]
    asked = suitable if models is None else models if isinstance(models, list | tuple | Mapping) else [models]
    for name in asked or [models]:
        if name not in suitable:
            raise InputError(
                f"There is no family {name!r} for a {problem.task} task. Choose from {', '.join(suitable)}."
            )
    return {str(name): asked[str(name)] if isinstance(asked, Mapping) else None for name in asked}


def _expand(family: str, grid: Any, problem: Problem) -> list[Settings]:
    if not isinstance(grid, Mapping):
        raise InputError(f"The grid for {family} is {grid!r}. Give a mapping from each setting to its values.")
    parameters = FAMILIES[family].parameters(problem.task)
    axes = []
    for name, given in grid.items():
        if name not in parameters:
            cure = f"Choose from {', '.join(parameters)}" if parameters else "Give it no grid"
            raise InputError(f"The {family} family has no setting {name!r} for a {problem.task} task. {cure}.")
        listed = given if isinstance(given, list | tuple | range | np.ndarray) else [given]
        axes.append([value.item() if isinstance(value, np.generic) else value for value in listed])
        if wrong := [value for value in axes[-1] if not parameters[name].accepts(value)]:
            raise InputError(f"The grid for {family} has {name}={wrong[0]!r}. Give {parameters[name].expects}.")
    if not 0 < (size := math.prod(map(len, axes))) <= MAX_GRID:
        raise InputError(f"The grid for {family} has {size} candidates. Give between 1 and {MAX_GRID}.")
    return [dict(zip(grid, values, strict=True)) for values in product(*axes)]
