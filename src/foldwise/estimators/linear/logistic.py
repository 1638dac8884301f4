"""Logistic regression: single fits and paths."""

import warnings
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from scipy.sparse import csr_array
from scipy.special import log_expit, log_softmax
from sklearn.base import ClassifierMixin, clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.validation import check_is_fitted

from foldwise.engines.linear.design import design_of
from foldwise.engines.linear.inference import logistic_errors
from foldwise.engines.linear.logistic import Labelled, LogisticFit, LogisticPath, penalty_of
from foldwise.errors import InputError
from foldwise.estimators import targets
from foldwise.estimators.base import Run
from foldwise.estimators.linear.base import CONSTRAINTS, SHARE, Linear, read_strengths, weighed
from foldwise.models.linear import probabilities
from foldwise.sklearn_private import Interval, StrOptions

_AMPLE_ITERATIONS = 100
LOGISTIC_CONSTRAINTS = CONSTRAINTS | {
    "penalty": [StrOptions({"l1", "l2", "elasticnet", "deprecated"}), None],
    "dual": ["boolean"],
    "intercept_scaling": [Real],
    "class_weight": [dict, StrOptions({"balanced"}), None],
    "random_state": ["random_state"],
    "solver": [StrOptions({"auto", "lbfgs", "liblinear", "newton-cg", "newton-cholesky", "sag", "saga"})],
    "max_iter": [Interval(Integral, 0, None, closed="left")],
    "verbose": ["verbose"],
}


def _log_probabilities(scores: np.ndarray) -> np.ndarray:
    return log_expit(scores * [-1.0, 1.0]) if scores.shape[1] == 1 else log_softmax(scores, axis=1)


def choices_of(scores: np.ndarray) -> np.ndarray:
    return (scores[:, 0] > 0).view(np.uint8) if scores.shape[1] == 1 else scores.argmax(axis=1)


class Logistic(ClassifierMixin, Linear):
    def _read(self, X: Any, y: Any, sample_weight: Any) -> Labelled:
        if self.intercept_scaling != 1:
            raise InputError("intercept_scaling is not supported: the intercept is never penalised. Leave it at 1.")
        features = self._read_features(X)
        self.classes_, codes = targets.encode_labels(targets.read_labels(self, y, features))
        if len(self.classes_) < 2:
            raise InputError(f"y has only one class, {self.classes_[0]!r}. Give rows of at least 2 classes.")
        weight = targets.read_weights(sample_weight, features)
        return Labelled(design_of(features, self._threads), codes, len(self.classes_), weight, bool(self.fit_intercept))

    def _with_class_weights(self, problem: Labelled) -> Labelled:
        if self.class_weight is None:
            return problem
        codes, weight = problem.codes, problem.weight
        present = self.classes_[np.unique(codes)] if self.class_weight == "balanced" else self.classes_
        factors = compute_class_weight(self.class_weight, classes=present, y=self.classes_[codes], sample_weight=weight)
        factors = factors[np.searchsorted(present, self.classes_).clip(max=len(present) - 1)][codes]
        return problem._replace(weight=targets.read_weights(factors if weight is None else factors * weight, codes))

    def _l1_ratio(self, given: float | None) -> float:
        if self.penalty == "elasticnet" and given is None:
            raise InputError("penalty='elasticnet' needs an l1_ratio from 0 to 1.")
        return {"l1": 1.0, "l2": 0.0}.get(self.penalty, given or 0.0)

    def _keep_fit(self, fit: LogisticFit) -> None:
        self._fit, (self.coef_, self.intercept_, _, converged) = fit, fit.solution
        if fit.is_separable:
            warnings.warn(
                "The classes are separable, wholly or in part, so an unpenalised fit has no finite optimum and these "
                "coefficients are arbitrary. Give a finite C.",
                ConvergenceWarning,
                stacklevel=4,
            )
        self.separable_ = fit.is_separable
        self._warn_unless(converged or fit.is_separable)

    def decision_function(self, X: Any) -> np.ndarray:
        scores = self._scores(X)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict(self, X: Any) -> np.ndarray:
        choices = choices_of(self._scores(X))
        return self.classes_[choices]

    def predict_proba(self, X: Any) -> np.ndarray:
        return probabilities(self._scores(X))

    def predict_log_proba(self, X: Any) -> np.ndarray:
        return _log_probabilities(self._scores(X))

    def sparsify(self) -> Self:
        check_is_fitted(self)
        self.coef_ = csr_array(self.coef_)
        return self

    def densify(self) -> Self:
        check_is_fitted(self)
        self.coef_ = self._solution().coefficients
        return self

    @property
    def odds_ratios_(self) -> np.ndarray:
        """By how much one more unit of a column multiplies the odds of each later class against the first."""
        with np.errstate(over="ignore"):
            return np.exp(self._terms()[0][:, 1:])

    def _terms(self) -> tuple[np.ndarray, dict[str, Any]]:
        estimates = super()._terms()[0]
        return (estimates, {}) if len(estimates) == 1 else (estimates[1:] - estimates[0], {"class": self.classes_[1:]})

    def _uncertainty(self) -> tuple[np.ndarray, float] | None:
        errors = logistic_errors(self._fit, bool(self.fit_intercept))
        return None if errors is None else (errors, np.inf)

    def coefficient_table(self, level: float = 0.95) -> Any:
        """A Polars frame of the log odds and odds ratios of each later class against the first, in the units of X.

        An unpenalised fit adds standard errors, p-values and the intervals that have confidence `level`.
        """
        table = super().coefficient_table(level)
        names = {"coefficient": "odds_ratio", "lower": "odds_ratio_lower", "upper": "odds_ratio_upper"}
        return table.with_columns(table[log].exp().alias(name) for log, name in names.items() if log in table.columns)


class LogisticRegression(Logistic):
    """`C`·Σ log loss + `l1_ratio`·‖w‖₁ + (1 - `l1_ratio`)·‖w‖²/2, for two classes or many.

    `alpha` is 1 / `C`, as scikit-learn spells it from 1.10. `C=np.inf` is unpenalised;
    it warns, and sets `separable_`, if no finite optimum exists. Beyond scikit-learn's
    attributes there are `odds_ratios_` and `coefficient_table()`.
    """

    _parameter_constraints: ClassVar = LOGISTIC_CONSTRAINTS | {
        "alpha": [Interval(Real, 0, None, closed="left")],
        "C": [Interval(Real, 0, None, closed="right")],
        "l1_ratio": [SHARE, None],
        "warm_start": ["boolean"],
    }

    def __init__(
        self,
        penalty: str | None = "deprecated",
        *,
        alpha: float = 1.0,
        C: float = 1.0,
        l1_ratio: float | None = 0.0,
        dual: bool = False,
        tol: float = 1e-4,
        fit_intercept: bool = True,
        intercept_scaling: float = 1,
        class_weight: Any = None,
        random_state: Any = None,
        solver: str = "lbfgs",
        max_iter: int = 100,
        verbose: int = 0,
        warm_start: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self._keep(locals())

    @property
    def _parallel_from_cells(self) -> int:  # type: ignore[override]
        """A small L2 fit is one kernel, so it gains from threads sooner."""
        return super()._parallel_from_cells if self.l1_ratio or self.penalty == "l1" else 50_000

    def _shareable(self, only_predicts: bool) -> tuple[str, ...]:
        # A fit that is cut short, or may have no optimum, depends on where it starts.
        is_sure = self.max_iter >= _AMPLE_ITERATIONS and self.penalty and np.isfinite(self.C) and self.alpha > 0
        return ("C", "alpha") if is_sure and 1 in (self.C, self.alpha) else ()

    def _runs(self, candidates: Sequence[Self], X: Any, y: Any, sample_weight: Any) -> list[Run]:
        def fit(threads: int) -> list[Self]:
            fits = self._with(n_jobs=threads).fit_path(X, y, [candidate._C for candidate in candidates], sample_weight)
            for fitted, candidate in zip(fits, candidates, strict=True):
                fitted.C, fitted.alpha = candidate.C, candidate.alpha
            return fits

        return [Run(list(range(len(candidates))), fit)]

    @property
    def _C(self) -> float:
        if self.alpha == 1:
            return self.C
        if self.C != 1:
            raise InputError("Both alpha and C are set, and one is the inverse of the other. Give only one.")
        return 1 / self.alpha if self.alpha else np.inf

    def _path(self, X: Any, y: Any, sample_weight: Any) -> LogisticPath:
        start = self._solution() if self.warm_start and self.__sklearn_is_fitted__() else None
        problem = weighed(self._with_class_weights(weighed(self._read(X, y, sample_weight))))
        shape = 1 if problem.classes == 2 else problem.classes, self.n_features_in_
        start = start if start and start.coefficients.shape == shape else None
        return LogisticPath(problem, self.tol, self.max_iter, self._threads, start)

    def _fit_on(self, path: LogisticPath) -> Self:
        fit = path.fit(penalty_of(self._C if self.penalty else np.inf, self._l1_ratio(self.l1_ratio)))
        self.n_iter_ = np.array([fit.solution.iterations], np.int32)
        self._keep_fit(fit)
        if self.verbose:
            print(f"Fit C={self._C:.6g} in {fit.solution.iterations} iterations")
        return self

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        self._validate_params()
        return self._fit_on(self._path(X, y, sample_weight))

    def fit_path(self, X: Any, y: Any, Cs: Any, sample_weight: Any = None) -> list[Self]:
        """A fitted copy for each of `Cs`, each started from the one before."""
        self._validate_params()
        reader, Cs = clone(self).set_params(alpha=1.0), read_strengths(Cs, "Cs", allow_infinite=True)
        path, copies = reader._path(X, y, sample_weight), reader._copies("C", Cs.tolist())
        for place in np.argsort(Cs, kind="stable"):
            copies[place]._fit_on(path)
        return copies
