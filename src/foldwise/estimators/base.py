"""What all the estimators share."""

import inspect
from collections.abc import Callable, Sequence
from copy import deepcopy
from functools import cache
from numbers import Integral, Real
from typing import Any, NamedTuple, Self

from numpy.random import RandomState
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils import Tags

from foldwise.annotations import MatrixLike
from foldwise.runtime.threads import thread_count
from foldwise.sklearn_private import Interval, validate_parameter_constraints

# Ranges that many parameters have.
COUNT = Interval(Integral, 1, None, closed="left")
AMOUNT = Interval(Real, 0, None, closed="left")
POSITIVE = Interval(Real, 0, None, closed="neither")
SHARE = Interval(Real, 0, 1, closed="both")


@cache
def _defaults(kind: type) -> dict[str, object]:
    return {name: parameter.default for name, parameter in inspect.signature(kind).parameters.items()}


class Run(NamedTuple):
    """Some candidates of a grid that are fitted in one piece of work."""

    indices: Sequence[int]  # among the candidates
    fit: Callable[[int], Sequence[BaseEstimator]]  # from a thread count to a fitted model for each index


class Estimator(BaseEstimator):
    n_jobs: int | None
    # From this many cells, the time is spent in kernels, and fits gain by running side by side.
    _parallel_from_cells = 0

    @classmethod
    @cache
    def _get_param_names(cls) -> list[str]:
        """Reading the signature anew would be most of the time that a clone takes."""
        return super()._get_param_names()

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _keep(self, arguments: dict[str, object]) -> None:
        """Store a constructor's `locals()`, which scikit-learn wants unchanged and under their own names."""
        for name, value in arguments.items():
            if name not in ("self", "__class__"):
                setattr(self, name, value)

    def _validate_params(self) -> None:
        """Only those that were changed: checking them all takes longer than a small fit."""
        kind: type = type(self)
        defaults = _defaults(kind)
        changed = {name: value for name, value in vars(self).items() if defaults.get(name, value) is not value}
        validate_parameter_constraints(self._parameter_constraints, changed, kind.__name__)

    @property
    def _threads(self) -> int:
        return thread_count(self.n_jobs)

    def _with(self, **parameters: object) -> Self:
        """A shallow copy, with whatever has been learnt."""
        twin = object.__new__(type(self))
        twin.__dict__.update(vars(self) | parameters)
        return twin

    def _learnt(self, *names: str) -> dict[str, Any]:
        """Those of these attributes that are set."""
        return {name: self.__dict__[name] for name in names if name in self.__dict__}

    def _forget(self, *names: str) -> None:
        for name in names:
            self.__dict__.pop(name, None)

    def _spare(self, threads: int) -> Self:
        """A quick clone of an unfitted estimator. A fit changes no parameter but a generator."""
        twin = self._with(n_jobs=threads)
        if isinstance(getattr(self, "random_state", None), RandomState):
            twin.random_state = deepcopy(self.random_state)
        return twin

    def _like(self, candidate: "Estimator", threads: int) -> Self:
        """What this one has read of the rows, under a candidate's parameters."""
        return self._with(**vars(candidate) | {"n_jobs": threads})

    def _shareable(self, only_predicts: bool) -> tuple[str, ...] | None:
        """The parameters in which the candidates of `_runs` may differ; None for a grid to treat this as foreign.

        With `only_predicts`, nothing will be asked of the fitted models but predictions.
        """
        return None

    def _runs(
        self, candidates: Sequence[Self], X: MatrixLike, y: MatrixLike, sample_weight: ArrayLike | None
    ) -> list[Run]:
        """Do what all these unfitted candidates have in common, and divide the rest. `self` is a spare copy of one."""
        raise NotImplementedError
