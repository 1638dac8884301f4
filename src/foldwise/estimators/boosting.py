"""Histogram gradient boosting, under scikit-learn's names."""

from collections.abc import Iterator
from numbers import Real
from typing import Any, ClassVar

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin

from foldwise.errors import InputError
from foldwise.estimators import targets
from foldwise.estimators.boosting_base import Boosting, Rows
from foldwise.estimators.boosting_options import CONSTRAINTS
from foldwise.models.trees.boosted import BoostingLoss
from foldwise.sklearn_private import Interval, StrOptions


class HistGradientBoostingClassifier(ClassifierMixin, Boosting):
    """Newton boosting on the log loss.

    The parameters up to `class_weight` are scikit-learn's. The others:

    - `l1_regularization` shrinks each leaf's gradient sum towards 0.
    - `min_gain` and `min_hessian`: the gain that a split must exceed, and the hessian that each child must hold.
    - `subsample`: the share of rows drawn for each round.
    - `random_thresholds`: try one random threshold of each column, as extra trees do.
    - `start_score`: the raw score before the first tree, by default the best constant.
    - `n_jobs`: threads, by default every allowed core. The model does not depend on it.
    - `device`: "cuda" fits and predicts on a GPU. It may be changed after fitting.
    """

    _parameter_constraints: ClassVar = {
        **CONSTRAINTS,
        "loss": [StrOptions({"log_loss"})],
        "class_weight": [dict, StrOptions({"balanced"}), None],
    }

    def __init__(
        self,
        loss: str = "log_loss",
        *,
        learning_rate: float = 0.1,
        max_iter: int = 100,
        max_leaf_nodes: int | None = 31,
        max_depth: int | None = None,
        min_samples_leaf: int = 20,
        l2_regularization: float = 0.0,
        max_features: float = 1.0,
        max_bins: int = 255,
        categorical_features: Any = "from_dtype",
        monotonic_cst: Any = None,
        interaction_cst: Any = None,
        warm_start: bool = False,
        early_stopping: bool | str = "auto",
        scoring: Any = "loss",
        validation_fraction: float | None = 0.1,
        n_iter_no_change: int = 10,
        tol: float = 1e-7,
        verbose: int = 0,
        random_state: Any = None,
        class_weight: Any = None,
        l1_regularization: float = 0.0,
        min_gain: float = 0.0,
        min_hessian: float = 1e-3,
        subsample: float = 1.0,
        random_thresholds: bool = False,
        start_score: Any = None,
        n_jobs: int | None = None,
        device: str = "cpu",
    ) -> None:
        self._keep(locals())

    def _rows(self, features: np.ndarray, y: Any, sample_weight: Any, *, learn: bool) -> Rows:
        labels = targets.read_labels(self, y, features)
        if learn:
            self.classes_, codes = targets.encode_labels(labels)
        else:
            codes = targets.known_labels(self.classes_, labels)
        weight = targets.read_weights(sample_weight, features)
        return Rows(
            features, codes, targets.with_class_weights(weight, self.class_weight, self.classes_, codes)
        ).weighed()

    def _loss(self, _: np.ndarray) -> BoostingLoss:
        return BoostingLoss(self.loss, max(2, len(self.classes_)))

    def _decision(self, raw: np.ndarray) -> np.ndarray:
        return raw[:, 0] if raw.shape[1] == 1 else raw

    def _probabilities(self, raw: np.ndarray) -> np.ndarray:
        return self._fitted_loss.prediction(raw) if len(self.classes_) > 1 else np.ones((len(raw), 1))

    def _labels(self, raw: np.ndarray) -> np.ndarray:
        return self.classes_.take(raw[:, 0] > 0 if raw.shape[1] == 1 else raw.argmax(axis=1), mode="clip")

    def decision_function(self, X: Any) -> np.ndarray:
        return self._decision(self._raw_for(X))

    def predict_proba(self, X: Any) -> np.ndarray:
        return self._probabilities(self._raw_for(X))

    def predict(self, X: Any) -> np.ndarray:
        return self._labels(self._raw_for(X))

    def staged_decision_function(self, X: Any) -> Iterator[np.ndarray]:
        return map(self._decision, self._staged_raw(X))

    def staged_predict_proba(self, X: Any) -> Iterator[np.ndarray]:
        return map(self._probabilities, self._staged_raw(X))

    def staged_predict(self, X: Any) -> Iterator[np.ndarray]:
        return map(self._labels, self._staged_raw(X))


class HistGradientBoostingRegressor(RegressorMixin, Boosting):
    """Newton boosting on the squared, absolute, quantile, Poisson or gamma loss.

    The parameters up to `random_state` are scikit-learn's; `HistGradientBoostingClassifier` describes the others.
    """

    _parameter_constraints: ClassVar = {
        **CONSTRAINTS,
        "loss": [StrOptions({"squared_error", "absolute_error", "quantile", "poisson", "gamma"})],
        "quantile": [Interval(Real, 0, 1, closed="both"), None],
    }

    def __init__(
        self,
        loss: str = "squared_error",
        *,
        quantile: float | None = None,
        learning_rate: float = 0.1,
        max_iter: int = 100,
        max_leaf_nodes: int | None = 31,
        max_depth: int | None = None,
        min_samples_leaf: int = 20,
        l2_regularization: float = 0.0,
        max_features: float = 1.0,
        max_bins: int = 255,
        categorical_features: Any = "from_dtype",
        monotonic_cst: Any = None,
        interaction_cst: Any = None,
        warm_start: bool = False,
        early_stopping: bool | str = "auto",
        scoring: Any = "loss",
        validation_fraction: float | None = 0.1,
        n_iter_no_change: int = 10,
        tol: float = 1e-7,
        verbose: int = 0,
        random_state: Any = None,
        l1_regularization: float = 0.0,
        min_gain: float = 0.0,
        min_hessian: float = 1e-3,
        subsample: float = 1.0,
        random_thresholds: bool = False,
        start_score: Any = None,
        n_jobs: int | None = None,
        device: str = "cpu",
    ) -> None:
        self._keep(locals())

    def _rows(self, features: np.ndarray, y: Any, sample_weight: Any, *, learn: bool) -> Rows:
        target = targets.read_target(self, y, features, numeric=True)
        return Rows(features, target, targets.read_weights(sample_weight, features)).weighed()

    def _loss(self, target: np.ndarray) -> BoostingLoss:
        if self.loss == "gamma" and target.min() <= 0:
            raise InputError("loss='gamma' requires strictly positive y.")
        if self.loss == "poisson" and not (target.min() >= 0 and target.any()):
            raise InputError("loss='poisson' requires non-negative y and sum(y) > 0.")
        if self.loss != "quantile":
            return BoostingLoss(self.loss)
        if self.quantile is None or not 0 < self.quantile < 1:
            raise InputError("loss='quantile' requires a quantile between 0 and 1.")
        return BoostingLoss(self.loss, quantile=float(self.quantile))

    def predict(self, X: Any) -> np.ndarray:
        raw = self._raw_for(X)
        return self._fitted_loss.prediction(raw)

    def staged_predict(self, X: Any) -> Iterator[np.ndarray]:
        return (self._fitted_loss.prediction(raw) for raw in self._staged_raw(X))
