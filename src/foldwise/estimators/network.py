"""A small network for tables, which needs no scaling of its input or its target."""

from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin

from foldwise.engines.network import training
from foldwise.engines.network.settings import COUNTS, LIMITS, Settings
from foldwise.estimators import targets
from foldwise.estimators.base import Estimator
from foldwise.estimators.finite import read_finite
from foldwise.sklearn_private import Interval, _fit_context


def _constraint(name: str) -> list[Any]:
    interval = Interval(Integral if name in COUNTS else Real, *LIMITS[name], closed="both")
    return [interval, None] if getattr(Settings, name) is None else [interval]


class _NetworkEstimator(Estimator):
    _parameter_constraints: ClassVar = {name: _constraint(name) for name in LIMITS} | {
        "random_state": ["random_state"],
        "n_jobs": [Integral, None],
    }
    random_state: Any

    def __init__(
        self,
        *,
        width: int | None = Settings.width,
        depth: int = Settings.depth,
        members: int | None = Settings.members,
        work: float = Settings.work,
        learning_rate: float = Settings.learning_rate,
        penalty: float = Settings.penalty,
        dropout: float = Settings.dropout,
        sharpness: float = Settings.sharpness,
        knots: int = Settings.knots,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self._keep(locals())

    def _train(self, features: np.ndarray, y: np.ndarray, sample_weight: Any, classes: int) -> Self:
        # NumPy's narrow numbers would overflow in the plan's counts.
        values: dict[str, Any] = {name: np.asarray(getattr(self, name)).item() for name in LIMITS}
        weight, seed = targets.read_weights(sample_weight, features), targets.draw_seed(self.random_state)
        self.network_ = training.fit(features, y, weight, classes, Settings(**values), seed, self._threads)
        return self

    def _respond(self, X: Any) -> np.ndarray:
        features = read_finite(self, X, reset=False)
        return self.network_.predict(features, self._threads)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "network_")


class NetworkClassifier(ClassifierMixin, _NetworkEstimator):
    """The mean of a few small networks that learn a curve of each numeric column.

    `work` multiplies the time spent, and `penalty` the restraint, which follows the table's size and noise by itself.
    """

    @_fit_context(prefer_skip_nested_validation=True)
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        features = read_finite(self, X, reset=True)
        self.classes_, codes = targets.encode_labels(targets.read_labels(self, y, features))
        return self._train(features, codes, sample_weight, len(self.classes_))

    def predict_proba(self, X: Any) -> np.ndarray:
        return self._respond(X)

    def predict(self, X: Any) -> np.ndarray:
        winners = self._respond(X).argmax(axis=1)
        return self.classes_[winners]


class NetworkRegressor(RegressorMixin, _NetworkEstimator):
    """As `NetworkClassifier`, for squared error. Predictions stay within the range of the training targets."""

    @_fit_context(prefer_skip_nested_validation=True)
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        features = read_finite(self, X, reset=True)
        return self._train(features, targets.read_target(self, y, features, numeric=True), sample_weight, 0)

    def predict(self, X: Any) -> np.ndarray:
        return self._respond(X)
