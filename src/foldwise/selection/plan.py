"""What the search tries: families, with the user's grids, and guests."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from itertools import chain, count, product

import numpy as np

from foldwise.errors import InputError
from foldwise.families import BASELINE, FAMILIES
from foldwise.families.base import Family, Problem, Settings
from foldwise.families.guest import Guest
from foldwise.families.parameters import FLAG
from foldwise.fitted.leaderboard import ENSEMBLE
from foldwise.models.encoders import Encoder
from foldwise.models.predictor import Predictor

# The user's `models`: a family's name, a guest, a mapping from names to grids or guests, a list of those, or None.
type Models = object
type FittedCandidate = tuple[Encoder, Predictor]

MAX_GRID = 1_000
_NARROW_NUMBERS, VERY_WIDE_NUMBERS, _ROWS_PER_NUMBER = 100, 1_000, 20
GUEST = "guest"  # the family of every external estimator


@dataclass(frozen=True)
class Candidate:
    """One row of the leaderboard to be."""

    name: str
    family: str
    settings: Settings
    guest: Family | None = None

    @property
    def learner(self) -> Family:
        return self.guest or FAMILIES[self.family]

    @property
    def is_screened(self) -> bool:
        return bool(self.settings.get("screen"))

    def work(self, problem: Problem) -> float:
        return self.learner.work(problem.screened() if self.is_screened else problem, self.settings)


@dataclass(frozen=True)
class FamilySpec:
    """A family that was asked for, or a guest."""

    name: str
    learner: Family
    grid: list[Settings] | None = None  # the user's, in place of the family's own candidates
    is_screened: bool = False
    is_brief: bool = False  # whether it opens with only as many candidates as one fit gives

    @property
    def family(self) -> str:
        return GUEST if isinstance(self.learner, Guest) else self.name

    def portfolio(self, problem: Problem) -> list[Settings]:
        proposed = self.grid or self._proposed(self.learner.portfolio, problem)
        return proposed[:1] if self.is_brief and not self.learner.shares_work else proposed

    def reserve(self, problem: Problem) -> list[Settings]:
        return [] if self.grid else self._proposed(self.learner.reserve, problem)

    def _proposed(self, propose: Callable[[Problem], list[Settings]], problem: Problem) -> list[Settings]:
        if self.is_screened:
            return [settings | {"screen": True} for settings in propose(problem.screened())]
        return propose(problem)


@dataclass(frozen=True)
class Plan:
    specs: list[FamilySpec]  # in the order of the families, with guests last
    ensembles: bool
    is_named: bool  # whether the user chose the families


def make_plan(models: Models, problem: Problem) -> Plan:
    """The baseline always runs. The ensemble does by default, or if it is named."""
    requested = _requested(models, problem)
    ensembles = models is None or ENSEMBLE in requested
    if requested.pop(ENSEMBLE, None):
        raise InputError("The ensemble has no settings. Give it no grid.")
    is_named = bool(requested)
    requested = {BASELINE: None} | (
        requested or {name: None for name in FAMILIES if problem.task in FAMILIES[name].tasks}
    )
    specs = [
        FamilySpec(name, family, _expand(name, requested[name], problem) if requested[name] else None)
        for name, family in FAMILIES.items()
        if name in requested
    ]
    specs = [variant for spec in specs for variant in _variants(spec, problem, is_named)]
    guests = [FamilySpec(name, guest, [{}]) for name, guest in requested.items() if isinstance(guest, Guest)]
    return Plan(specs + guests, ensembles, is_named)


def _variants(spec: FamilySpec, problem: Problem, is_named: bool) -> list[FamilySpec]:
    """On a wide table a family enters twice: a screen removes noise, but also columns that only matter together."""
    if spec.grid or spec.name == BASELINE or not _is_wide(problem):
        return [spec]
    screened = replace(spec, is_screened=True)
    if problem.numbers <= VERY_WIDE_NUMBERS:
        return [spec, screened]
    tries_all = is_named or problem.effort in spec.learner.unscreened_at
    return [screened, replace(spec, is_brief=True)] if tries_all else [screened]


def _is_wide(problem: Problem) -> bool:
    return problem.numbers > max(_NARROW_NUMBERS, min(problem.rows / _ROWS_PER_NUMBER, VERY_WIDE_NUMBERS))


def _requested(models: Models, problem: Problem) -> dict[str, object]:
    """Each family's grid or None, and each guest, by name."""
    if models is None:
        return {}
    suitable = [*(name for name, family in FAMILIES.items() if problem.task in family.tasks), ENSEMBLE]
    listed = models if isinstance(models, list | tuple) and models else [models]
    requested: dict[str, object] = {}
    for item in listed:
        pairs = item.items() if isinstance(item, Mapping) and item else [(type(item).__name__, item)]
        for name, value in [(item, None)] if isinstance(item, str) else pairs:
            if hasattr(value, "fit"):
                guest = Guest(value)
                guest.check(problem.task)
                requested[_free_name(str(name), requested)] = guest
            elif name in suitable:
                if name in requested and (value is not None or requested[name] is not None):
                    raise InputError(f"The {name} family is named twice. Give it one grid.")
                requested[name] = value
            else:
                label = item if value is item else name
                choices = f"Choose from {', '.join(suitable)}, or give a scikit-learn estimator"
                raise InputError(f"There is no family {label!r:.60} for a {problem.task} task. {choices}.")
    return requested


def _free_name(name: str, taken: Mapping[str, object]) -> str:
    if re.fullmatch(f"({'|'.join(FAMILIES)}|{ENSEMBLE})(_[0-9]+)?", name):
        raise InputError(f"A guest cannot be called {name!r}, which is one of our names. Choose another.")
    return next(free for free in chain([name], (f"{name}_{number}" for number in count(2))) if free not in taken)


def _expand(family: str, grid: object, problem: Problem) -> list[Settings]:
    if not isinstance(grid, Mapping):
        raise InputError(f"The grid for {family} is {grid!r}. Give a mapping from each setting to its values.")
    own = FAMILIES[family].parameters(problem.task)
    parameters = own and own | {"screen": FLAG}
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
