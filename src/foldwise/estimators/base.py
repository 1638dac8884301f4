"""What all the estimators share."""

import inspect
from functools import cache
from typing import Any

from sklearn.base import BaseEstimator
from sklearn.utils._param_validation import validate_parameter_constraints

from foldwise.runtime.threads import thread_count


@cache
def _defaults(kind: Any) -> dict[str, Any]:
    return {name: parameter.default for name, parameter in inspect.signature(kind).parameters.items()}


class Estimator(BaseEstimator):
    n_jobs: int | None

    def _keep(self, arguments: dict[str, Any]) -> None:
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
