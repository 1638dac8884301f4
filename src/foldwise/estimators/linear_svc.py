"""The linear support vector classifier, under scikit-learn's name."""

import warnings
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import log_expit, softmax
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.utils.metaestimators import available_if

from foldwise.engines.svm import linear
from foldwise.engines.svm.probability import fit_sigmoid
from foldwise.errors import InputError
from foldwise.estimators import targets
from foldwise.estimators.base import Estimator
from foldwise.estimators.finite import read_finite
from foldwise.estimators.svm_options import (
    CLASS_WEIGHT,
    POSITIVE,
    held_out_scores,
    offers_probabilities,
    read_weights,
    require_two_classes,
    weigh_classes,
)
from foldwise.sklearn_private import Interval, LinearClassifierMixin, SparseCoefMixin, StrOptions, _fit_context


class LinearSVC(LinearClassifierMixin, SparseCoefMixin, Estimator):
    """A linear support vector classifier for each class against the rest.

    The parameters up to `max_iter` are scikit-learn's. `probability` calibrates `predict_proba` by cross-validation.
    `support_` lists the rows with a multiplier, `dual_coef_` holds those, and `margin_width_` is 2/‖w‖.
    """

    _parameter_constraints: ClassVar = {
        "penalty": [StrOptions({"l1", "l2"})],
        "loss": [StrOptions({"hinge", "squared_hinge"})],
        "dual": ["boolean", StrOptions({"auto"})],
        "tol": POSITIVE,
        "C": POSITIVE,
        "multi_class": [StrOptions({"ovr"})],
        "fit_intercept": ["boolean"],
        "intercept_scaling": POSITIVE,
        "class_weight": CLASS_WEIGHT,
        "verbose": ["verbose"],
        "random_state": ["random_state"],
        "max_iter": [Interval(Integral, 0, None, closed="left")],
        "probability": ["boolean"],
        "n_jobs": [Integral, None],
    }

    def __init__(
        self,
        penalty: str = "l2",
        loss: str = "squared_hinge",
        *,
        dual: bool | str = "auto",
        tol: float = 1e-4,
        C: float = 1.0,
        multi_class: str = "ovr",
        fit_intercept: bool = True,
        intercept_scaling: float = 1,
        class_weight: Any = None,
        verbose: int = 0,
        random_state: Any = None,
        max_iter: int = 1000,
        probability: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self._keep(locals())

    @_fit_context(prefer_skip_nested_validation=True)
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        squared, selects = self.loss == "squared_hinge", self.penalty == "l1"
        if selects and not squared:
            raise InputError("penalty='l1' does not go with loss='hinge'. Use loss='squared_hinge'.")
        features = read_finite(self, X, reset=True, keeps_sparse=True)
        self.classes_, codes = targets.encode_labels(targets.read_labels(self, y, features))
        weights, seed = read_weights(sample_weight, features), targets.draw_seed(self.random_state)
        require_two_classes(codes, weights)
        factors = weigh_classes(self.class_weight, self.classes_, codes, weights)
        table = linear.table_of(features, self.intercept_scaling * self.fit_intercept, self._threads)
        settings = linear.Settings(squared, float(self.tol), int(self.max_iter), seed, selects)

        def score(is_held_out: np.ndarray) -> np.ndarray:
            lines = linear.fit(table, codes, self.C * weights * ~is_held_out, factors, settings, self._threads)
            return np.column_stack([table.scores(line.vector, self._threads)[is_held_out] for line in lines])

        self._keep_lines(linear.fit(table, codes, self.C * weights, factors, settings, self._threads), table.bias)
        self._sigmoids = None
        if self.probability:
            scores, kept = held_out_scores(score, codes, weights, len(self.coef_), seed), weights > 0
            columns = enumerate(scores[kept].T, start=len(self.classes_) == 2)
            self._sigmoids = np.array([fit_sigmoid(one, codes[kept] == code, weights[kept]) for code, one in columns])
        return self

    def _keep_lines(self, lines: list[Any], bias: float) -> None:
        vectors, multipliers = np.array([line.vector for line in lines]), np.array([line.multipliers for line in lines])
        self.coef_ = vectors[:, : self.n_features_in_].copy()
        self.intercept_ = bias * vectors[:, -1] if self.fit_intercept else 0.0
        self.support_ = np.flatnonzero(multipliers.any(axis=0))
        self.dual_coef_, self.n_iter_ = multipliers.take(self.support_, axis=1), max(line.steps for line in lines)
        with np.errstate(divide="ignore"):
            self.margin_width_ = 2 / np.linalg.norm(self.coef_, axis=1)
        if self.verbose:
            print(f"{self.n_iter_} iterations, {len(self.support_)} support vectors")
        if not all(line.converged for line in lines):
            warnings.warn(
                f"The solver did not converge in max_iter={self.max_iter} iterations. Scale the columns, or raise it.",
                ConvergenceWarning,
                stacklevel=4,
            )

    @available_if(offers_probabilities)
    def predict_proba(self, X: Any) -> np.ndarray:
        scores = self.decision_function(X)
        if self._sigmoids is None:
            raise NotFittedError("predict_proba is not available when fitted with probability=False")
        logits = scores.reshape(len(scores), -1) * self._sigmoids[:, 0] + self._sigmoids[:, 1]
        return softmax(log_expit(np.hstack([-logits, logits]) if scores.ndim == 1 else logits), axis=1)

    def _shareable(self, only_predicts: bool) -> tuple[str, ...]:
        return ()

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coef_")
