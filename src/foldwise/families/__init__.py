"""The families of models. Each is a module with a `FAMILY`."""

from importlib import import_module

from foldwise.families.base import Family

# Simplest first: between equal scores, the earlier family wins.
_NAMES = (
    "baseline",
    "linear",
    "bayes",
    "tree",
    "knn",
    "svm",
    "adaboost",
    "forest",
    "boosting",
    "network",
)

FAMILIES: dict[str, Family] = {name: import_module(f"{__name__}.{name}").FAMILY for name in _NAMES}
