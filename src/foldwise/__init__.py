"""From a table to a tested model in seconds."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from foldwise.errors import InputError

if TYPE_CHECKING:
    from foldwise.estimators.boosting import HistGradientBoostingClassifier, HistGradientBoostingRegressor
    from foldwise.pipeline import Model, fit, load

__all__ = [
    "HistGradientBoostingClassifier",
    "HistGradientBoostingRegressor",
    "InputError",
    "Model",
    "fit",
    "load",
]

# Imported on first use, so that `foldwise --help` does not pay for Numba or scikit-learn.
_HOMES = {
    "pipeline": ("Model", "fit", "load"),
    "estimators.boosting": ("HistGradientBoostingClassifier", "HistGradientBoostingRegressor"),
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"foldwise.{module}"), name)
    raise AttributeError(f"module 'foldwise' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
