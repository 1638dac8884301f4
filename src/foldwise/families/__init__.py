"""The families of models. Each is a module with a `FAMILY`, and a line here."""

from importlib import import_module

from foldwise.families.base import Family, Problem
from foldwise.families.guest import Guest

BASELINE = "baseline"

_NAMES = (
    "adaboost",
    BASELINE,
    "bayes",
    "boosting",
    "forest",
    "knn",
    "linear",
    "network",
    "svm",
    "tree",
)

_LISTED: dict[str, Family] = {name: import_module(f"{__name__}.{name}").FAMILY for name in _NAMES}
FAMILIES = dict(sorted(_LISTED.items(), key=lambda item: item[1].complexity))  # simplest first


def family_of(name: str) -> Family:
    """The facts of a member's or a leaderboard row's family. A guest and the ensemble get the defaults."""
    return FAMILIES.get(name) or Guest(None)


def reference_work(problem: Problem) -> float:
    """The `work` of a typical leading candidate, by which a budget is planned."""
    return FAMILIES["boosting"].work(problem, {"learning_rate": 0.12, "min_leaf_rows": 5})
