"""What all the estimators share."""

from typing import Any

from sklearn.base import BaseEstimator

from foldwise.runtime.threads import thread_count


class Estimator(BaseEstimator):
    n_jobs: int | None

    def _keep(self, arguments: dict[str, Any]) -> None:
        """Store a constructor's `locals()`, which scikit-learn wants unchanged and under their own names."""
        for name, value in arguments.items():
            if name not in ("self", "__class__"):
                setattr(self, name, value)

    @property
    def _threads(self) -> int:
        return thread_count(self.n_jobs)
