"""Kernel support vector machines, under scikit-learn's names."""

import warnings
from collections.abc import Callable, Sequence
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin, _fit_context
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import _ovr_decision_function
from sklearn.utils.validation import check_is_fitted

from foldwise.engines.svm import dual, machines
from foldwise.engines.svm.probability import Calibrated, fit_pair_sigmoids
from foldwise.engines.svm.similarity import Kernel, gamma_for
from foldwise.errors import InputError
from foldwise.estimators import targets
from foldwise.estimators.base import Estimator, Run
from foldwise.estimators.finite import read_finite

POSITIVE = [Interval(Real, 0, None, closed="neither")]
GAMMA = [StrOptions({"scale", "auto"}), Interval(Real, 0, None, closed="left")]
CLASS_WEIGHT = [StrOptions({"balanced"}), dict, None]
_CALIBRATION_FOLDS = 5
_SCORES_PER_BATCH = 4_000_000
# An infinite C is a hard margin. On rows that cannot be separated it has no solution, so it is cut to this.
_LARGEST_COST = 1e10
_CONSTRAINTS = {
    "C": [Interval(Real, 0, None, closed="right")],
    "kernel": [StrOptions({"linear", "poly", "rbf"})],
    "degree": [Interval(Integral, 0, None, closed="left")],
    "gamma": GAMMA,
    "coef0": [Interval(Real, None, None, closed="neither")],
    "shrinking": ["boolean"],
    "tol": POSITIVE,
    "cache_size": POSITIVE,
    "verbose": ["verbose"],
    "max_iter": [Interval(Integral, -1, None, closed="left")],
    "n_jobs": [Integral, None],
}


def read_weights(sample_weight: Any, features: Any) -> np.ndarray:
    weights = targets.read_weights(sample_weight, features)
    return np.ones(features.shape[0]) if weights is None else weights


def weigh_classes(class_weight: Any, classes: np.ndarray, codes: np.ndarray, weights: Any = None) -> np.ndarray:
    if class_weight is None:
        return np.ones(len(classes))
    with np.errstate(divide="ignore"):
        factors = compute_class_weight(class_weight, classes=classes, y=classes[codes], sample_weight=weights)
    if class_weight == "balanced":
        return np.where(np.isfinite(factors), factors, 0)
    if not (np.isfinite(factors) & (factors >= 0)).all():
        raise InputError("class_weight has a negative or infinite weight. Give finite weights of 0 or more.")
    return factors


def require_two_classes(codes: np.ndarray, costs: np.ndarray) -> None:
    if (count := np.count_nonzero(np.bincount(codes, costs))) < 2:
        raise InputError(f"The number of classes has to be greater than one; got {count} class with any weight.")


def held_out_scores(
    score: Callable[[np.ndarray], np.ndarray], codes: np.ndarray, weights: np.ndarray, outputs: int, seed: int
) -> np.ndarray:
    """Each row's scores from a fit without it; `score(is_held_out)` fits the rest and scores those rows."""
    order = np.random.default_rng(seed).permutation(len(codes))
    folds, scores = np.empty(len(codes), int), np.empty((len(codes), outputs))
    folds[order[np.lexsort((codes[order], weights[order] > 0))]] = np.arange(len(codes)) % _CALIBRATION_FOLDS
    for fold in range(min(_CALIBRATION_FOLDS, len(codes))):
        scores[folds == fold] = score(folds == fold)
    return scores


def offers_probabilities(estimator: Any) -> bool:
    if estimator.probability == "deprecated" or not estimator.probability:
        raise AttributeError("predict_proba is not available when probability=False")
    return True


class _KernelMachine(Estimator):
    def _fit(self, X: Any, y: Any, sample_weight: Any, start: machines.Machine | None) -> machines.Machine:
        raise NotImplementedError

    @_fit_context(prefer_skip_nested_validation=True)
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        self._fit(X, y, sample_weight, None)
        return self

    def _shareable(self, only_predicts: bool) -> tuple[str, ...]:
        # A fit that is cut short depends on where it starts.
        return ("C",) if self.max_iter < 0 and self.C < _LARGEST_COST else ()

    def _runs(self, candidates: Sequence[Self], X: Any, y: Any, sample_weight: Any) -> list[Run]:
        places = sorted(range(len(candidates)), key=lambda place: candidates[place].C)

        def fit(threads: int) -> list[Self]:
            models, machine = [candidates[place]._spare(threads) for place in places], None
            for model in models:
                machine = model._fit(X, y, sample_weight, machine)
            return models

        return [Run(places, fit)]

    def _kernel(self, features: np.ndarray) -> Kernel:
        gamma = 1.0 if self.kernel == "linear" else gamma_for(self.gamma, features)
        return Kernel(self.kernel, gamma, int(self.degree), float(self.coef0))

    def _costs(self, weights: np.ndarray) -> np.ndarray:
        return weights * float(self.C if np.inf > self.C else _LARGEST_COST)

    @property
    def _limits(self) -> dual.Limits:
        steps = dual.Limits.max_steps if self.max_iter < 0 else int(self.max_iter)
        return dual.Limits(float(self.tol), int(self.cache_size * 2**20), steps, bool(self.shrinking))

    def _keep_machine(self, machine: machines.Machine, features: np.ndarray, sign: float) -> None:
        expansion = self._expansion = machine.expansion
        self._sign, self._gamma, self.shape_fit_ = sign, expansion.kernel.gamma, features.shape
        self.support_, self.support_vectors_ = machine.support.astype(np.int32), expansion.vectors
        self.n_support_ = np.diff(expansion.starts).astype(np.int32)
        self.dual_coef_, self.intercept_ = sign * expansion.weights.T, sign * expansion.intercepts
        self.margin_width_, self.fit_status_ = machine.margins, int(not machine.converged)
        self.n_iter_: Any = np.array([solution.steps for solution in machine.solutions])
        if self.verbose:
            print(f"{self.n_iter_.sum()} steps, {len(self.support_)} support vectors")
        if not machine.converged:
            warnings.warn(
                f"The solver stopped before reaching tol={self.tol} (max_iter={self.max_iter}). "
                "Scale the columns, or raise max_iter or tol.",
                ConvergenceWarning,
                stacklevel=5,
            )

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_expansion")

    def _scores(self, queries: np.ndarray) -> np.ndarray:
        scores = self._expansion.predict(queries, self._threads)
        if not np.isfinite(scores).all():
            raise InputError("The kernel's values for X are too large to compute. Scale it as the training rows were.")
        return scores

    @property
    def coef_(self) -> np.ndarray:
        if self.kernel != "linear":
            raise AttributeError("coef_ is only available when using a linear kernel")
        check_is_fitted(self)
        coefficients = self._sign * self._expansion.coefficients
        # This is a copy, so a change to it would be lost without a word.
        coefficients.flags.writeable = False
        return coefficients


class SVC(ClassifierMixin, _KernelMachine):
    """A support vector classifier for each pair of classes, with a linear, polynomial or RBF kernel.

    The parameters are scikit-learn's, and `n_jobs`. `margin_width_` is 2/‖w‖ for each pair.
    """

    _parameter_constraints: ClassVar = {
        **_CONSTRAINTS,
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

    def _fit(self, X: Any, y: Any, sample_weight: Any, start: machines.Machine | None) -> machines.Machine:
        features = read_finite(self, X, reset=True)
        self.classes_, codes = targets.encode_labels(targets.read_labels(self, y, features))
        self.class_weight_ = weigh_classes(self.class_weight, self.classes_, codes)
        weights, classes, kernel = read_weights(sample_weight, features), len(self.classes_), self._kernel(features)
        costs = self._costs(weights * self.class_weight_[codes])
        require_two_classes(codes, costs)

        def fit_machine(costs: np.ndarray, start: machines.Machine | None = None) -> machines.Machine:
            return machines.classify(kernel, features, codes, costs, classes, self._limits, self._threads, start)

        def score(is_held_out: np.ndarray) -> np.ndarray:
            return fit_machine(costs * ~is_held_out).expansion.predict(features[is_held_out], self._threads)

        self._keep_machine(machine := fit_machine(costs, start), features, -1.0 if classes == 2 else 1.0)
        self._calibrated = None
        if hasattr(self, "predict_proba"):
            scores = held_out_scores(score, codes, costs, len(self.intercept_), targets.draw_seed(self.random_state))
            sigmoids = fit_pair_sigmoids(scores, codes, weights * (costs > 0), classes)
            self._calibrated = Calibrated(self._expansion, sigmoids, classes)
            self.probA_, self.probB_ = -sigmoids.T
        return machine

    def _in_batches(self, X: Any, summarise: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Many classes have very many pairs, whose scores are not all held at once."""
        queries = read_finite(self, X, reset=False)
        batches = np.array_split(
            queries, min(len(queries), len(queries) * len(self.intercept_) // _SCORES_PER_BATCH + 1)
        )
        return np.concatenate([summarise(self._scores(batch)) for batch in batches])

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
            return -self._scores(read_finite(self, X, reset=False))[:, 0]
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
        queries = read_finite(self, X, reset=False)
        if self._calibrated is None:
            raise NotFittedError("predict_proba is not available when fitted with probability=False")
        return self._calibrated.predict(queries, self._threads)

    @available_if(offers_probabilities)
    def predict_log_proba(self, X: Any) -> np.ndarray:
        return np.log(self.predict_proba(X))


class SVR(RegressorMixin, _KernelMachine):
    """Support vector regression with the ε-insensitive loss. The parameters are scikit-learn's, and `n_jobs`."""

    _parameter_constraints: ClassVar = {**_CONSTRAINTS, "epsilon": [Interval(Real, 0, None, closed="left")]}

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

    def _fit(self, X: Any, y: Any, sample_weight: Any, start: machines.Machine | None) -> machines.Machine:
        features = read_finite(self, X, reset=True)
        target = targets.read_target(self, y, features, numeric=True)
        costs, kernel = self._costs(read_weights(sample_weight, features)), self._kernel(features)
        epsilon = float(self.epsilon)
        machine = machines.regress(kernel, features, target, costs, epsilon, self._limits, self._threads, start)
        self._keep_machine(machine, features, 1.0)
        self.n_iter_ = int(self.n_iter_[0])
        return machine

    def predict(self, X: Any) -> np.ndarray:
        return self._scores(read_finite(self, X, reset=False))[:, 0]
