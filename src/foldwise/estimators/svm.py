"""Kernel support vector machines, under scikit-learn's names."""

from collections.abc import Callable
from functools import partial
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from foldwise.engines.svm import machines
from foldwise.engines.svm.probability import Calibrated, fit_pair_sigmoids
from foldwise.errors import InputError
from foldwise.estimators import targets
from foldwise.estimators.kernel_machine import CONSTRAINTS, KernelMachine
from foldwise.estimators.svm_options import (
    CLASS_WEIGHT,
    held_out_scores,
    offers_probabilities,
    read_weights,
    require_two_classes,
    weigh_classes,
)
from foldwise.runtime.threads import spans
from foldwise.sklearn_private import Interval, StrOptions, _ovr_decision_function

_SCORES_PER_BATCH = 4_000_000


class SVC(ClassifierMixin, KernelMachine):
    """A support vector classifier for each pair of classes, with any of scikit-learn's kernels.

    The parameters are scikit-learn's, and `n_jobs`. `margin_width_` is 2/‖w‖ for each pair.
    """

    _parameter_constraints: ClassVar = {
        **CONSTRAINTS,
        "probability": ["boolean", StrOptions({"deprecated"})],
        "class_weight": CLASS_WEIGHT,
        "decision_function_shape": [StrOptions({"ovr", "ovo"})],
        "break_ties": ["boolean"],
        "random_state": ["random_state"],
    }

    def __init__(
        self,
        *,
        C: float = 1.0,
        kernel: str = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        probability: bool = False,
        tol: float = 1e-3,
        cache_size: float = 200,
        class_weight: Any = None,
        verbose: bool = False,
        max_iter: int = -1,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self._keep(locals())

    def _fit_path(self, X: Any, y: Any, sample_weight: Any, models: Callable[[], list[Self]]) -> list[Self]:
        features = self._read(X, reset=True)
        self.classes_, codes = targets.encode_labels(targets.read_labels(self, y, features))
        self.class_weight_, self._calibrated = weigh_classes(self.class_weight, self.classes_, codes), None
        weights, classes, kernel = read_weights(sample_weight, features), len(self.classes_), self._kernel(features)
        path = models()
        costs = np.array([model._costs(weights * self.class_weight_[codes]) for model in path])
        require_two_classes(codes, costs[0])

        def fit_machines(costs: np.ndarray) -> list[machines.Machine]:
            return machines.classify_path(kernel, features, codes, costs, classes, self._limits, self._threads)

        def score(costs: np.ndarray, is_held_out: np.ndarray) -> np.ndarray:
            (machine,) = fit_machines((costs * ~is_held_out)[None])
            return machine.expansion.predict(features[np.flatnonzero(is_held_out)], self._threads)

        for model, machine, own in zip(path, fit_machines(costs), costs, strict=True):
            model._keep_machine(machine, features, -1.0 if classes == 2 else 1.0)
            if hasattr(model, "predict_proba"):
                seed = targets.draw_seed(model.random_state)
                scores = held_out_scores(partial(score, own), codes, own, len(machine.solutions), seed)
                sigmoids = fit_pair_sigmoids(scores, codes, weights * (own > 0), classes)
                model._calibrated = Calibrated(machine.expansion, sigmoids, classes)
                model.probA_, model.probB_ = -sigmoids.T
        return path

    def _in_batches(self, X: Any, summarise: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Many classes have very many pairs, whose scores are not all held at once."""
        queries = self._read(X, reset=False)
        batches = spans(queries.shape[0], _SCORES_PER_BATCH // len(self.intercept_) + 1)
        return np.concatenate([summarise(self._scores(queries[first:last])) for first, last in batches])

    def _standings(self, scores: np.ndarray) -> np.ndarray:
        return _ovr_decision_function(scores < 0, -scores, len(self.classes_))

    def _winners(self, scores: np.ndarray) -> np.ndarray:
        votes, wins, done = np.zeros((len(self.classes_), len(scores)), int), (scores > 0).T, 0
        for first in range(len(votes) - 1):
            own, done = wins[done : done + len(votes) - 1 - first], done + len(votes) - 1 - first
            votes[first] += own.sum(axis=0)
            votes[first + 1 :] += ~own
        return votes.argmax(axis=0)

    def decision_function(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        if len(self.classes_) == 2:
            return -self._scores(self._read(X, reset=False))[:, 0]
        return self._in_batches(X, self._standings if self.decision_function_shape == "ovr" else np.asarray)

    def predict(self, X: Any) -> np.ndarray:
        """The class that wins most pairs. A level vote goes to the first, or with `break_ties` to the surest."""
        check_is_fitted(self)
        if self.break_ties and self.decision_function_shape == "ovo":
            raise InputError("break_ties must be False when decision_function_shape is 'ovo'")
        if self.break_ties and len(self.classes_) > 2:
            return self.classes_[self.decision_function(X).argmax(axis=1)]
        return self.classes_[self._in_batches(X, self._winners)]

    @available_if(offers_probabilities)
    def predict_proba(self, X: Any) -> np.ndarray:
        queries = self._read(X, reset=False)
        if self._calibrated is None:
            raise NotFittedError("predict_proba is not available when fitted with probability=False")
        return self._calibrated.predict(queries, self._threads)

    @available_if(offers_probabilities)
    def predict_log_proba(self, X: Any) -> np.ndarray:
        return np.log(self.predict_proba(X))


class SVR(RegressorMixin, KernelMachine):
    """Support vector regression with the ε-insensitive loss. The parameters are scikit-learn's, and `n_jobs`."""

    _parameter_constraints: ClassVar = {**CONSTRAINTS, "epsilon": [Interval(Real, 0, None, closed="left")]}

    def __init__(
        self,
        *,
        kernel: str = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        C: float = 1.0,
        epsilon: float = 0.1,
        shrinking: bool = True,
        cache_size: float = 200,
        verbose: bool = False,
        max_iter: int = -1,
        n_jobs: int | None = None,
    ) -> None:
        self._keep(locals())

    def _fit_path(self, X: Any, y: Any, sample_weight: Any, models: Callable[[], list[Self]]) -> list[Self]:
        features = self._read(X, reset=True)
        target, weights = targets.read_target(self, y, features, numeric=True), read_weights(sample_weight, features)
        path, kernel, epsilon = models(), self._kernel(features), float(self.epsilon)
        costs = np.array([model._costs(weights) for model in path])
        found = machines.regress_path(kernel, features, target, costs, epsilon, self._limits, self._threads)
        for model, machine in zip(path, found, strict=True):
            model._keep_machine(machine, features, 1.0)
            model.n_iter_ = int(model.n_iter_[0])
        return path

    def predict(self, X: Any) -> np.ndarray:
        return self._scores(self._read(X, reset=False))[:, 0]
