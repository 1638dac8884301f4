"""What `SVC` and `SVR` share: reading rows for a kernel, paths of C, and the fitted attributes."""

import warnings
from collections.abc import Callable, Sequence
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from scipy.sparse import issparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_array, check_is_fitted

from foldwise.engines.svm import dual, machines
from foldwise.engines.svm.pairwise import Pairwise
from foldwise.errors import InputError
from foldwise.estimators.base import Estimator, Run
from foldwise.estimators.finite import for_comparing, in_layout, public_csr, read_finite
from foldwise.estimators.svm_options import (
    GAMMA,
    POSITIVE,
)
from foldwise.models.svm.similarity import KernelFunction, gamma_for
from foldwise.sklearn_private import Interval, StrOptions, _fit_context

# An infinite C is a hard margin. On rows that cannot be separated it has no solution, so it is cut to this.
_LARGEST_COST = 1e10
CONSTRAINTS = {
    "C": [Interval(Real, 0, None, closed="right")],
    "kernel": [StrOptions({"linear", "poly", "rbf", "sigmoid", "precomputed"}), callable],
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


class KernelMachine(Estimator):
    def _fit_path(self, X: Any, y: Any, sample_weight: Any, models: Callable[[], list[Self]]) -> list[Self]:
        """Read the rows, and then fit `models()`, which know what this one has read and differ only in a rising C."""
        raise NotImplementedError

    @_fit_context(prefer_skip_nested_validation=True)
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        return self._fit_path(X, y, sample_weight, lambda: [self])[0]

    def _shareable(self, only_predicts: bool) -> tuple[str, ...] | None:
        if self._is_given:
            return None
        # Where a fit ends depends on where it starts if it is cut short, or if the kernel has several optima.
        return ("C",) if self.max_iter < 0 and self.C < _LARGEST_COST and self.kernel != "sigmoid" else ()

    def _runs(self, candidates: Sequence[Self], X: Any, y: Any, sample_weight: Any) -> list[Run]:
        places = sorted(range(len(candidates)), key=lambda place: candidates[place].C)

        def fit(threads: int) -> list[Self]:
            reader = self._spare(threads)
            return reader._fit_path(
                X, y, sample_weight, lambda: [reader._with(C=candidates[place].C)._spare(threads) for place in places]
            )

        return [Run(places, fit)]

    @property
    def _is_given(self) -> bool:
        return self.kernel == "precomputed" or callable(self.kernel)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        return tags

    def _read(self, X: Any, *, reset: bool) -> Any:
        """The rows as the engine takes them. For a kernel of the user's, their values with the training rows."""
        if reset:
            self._training = X if callable(self.kernel) else None
        if callable(self.kernel):
            if not reset:
                check_is_fitted(self)
            matrix = check_array(self.kernel(X, self._training), accept_sparse="csr", dtype=np.float64)
        else:
            matrix = read_finite(self, X, reset=reset, keeps_sparse=True)
        if self._is_given and matrix.shape[1] != (rows := (matrix.shape if reset else self.shape_fit_)[0]):
            raise InputError(
                f"The kernel matrix has shape {matrix.shape}. It needs {rows} columns: one a training row."
            )
        if not reset:
            return in_layout(matrix, issparse(self._expansion.vectors))
        self._was_sparse = issparse(matrix) and not self._is_given
        return in_layout(matrix, False) if self._is_given else for_comparing(matrix)

    def _kernel(self, features: Any) -> KernelFunction | Pairwise:
        if self._is_given:
            return Pairwise("precomputed")
        gamma = 1.0 if self.kernel == "linear" else gamma_for(self.gamma, features)
        kind = Pairwise if self.kernel == "sigmoid" or issparse(features) else KernelFunction
        return kind(self.kernel, gamma, int(self.degree), float(self.coef0))

    def _public(self, matrix: Any) -> Any:
        """As in scikit-learn, fitted matrices are sparse if X was."""
        return public_csr(matrix) if self._was_sparse else matrix

    def _costs(self, weights: np.ndarray) -> np.ndarray:
        return weights * float(self.C if np.inf > self.C else _LARGEST_COST)

    @property
    def _limits(self) -> dual.Limits:
        steps = dual.Limits.max_steps if self.max_iter < 0 else int(self.max_iter)
        return dual.Limits(float(self.tol), int(self.cache_size * 2**20), steps, bool(self.shrinking))

    def _keep_machine(self, machine: machines.Machine, features: np.ndarray, sign: float) -> None:
        expansion = self._expansion = machine.expansion
        self._sign, self._gamma, self.shape_fit_ = sign, expansion.kernel.gamma, features.shape
        self.support_ = machine.support.astype(np.int32)
        self.support_vectors_ = np.empty((0, 0)) if self._is_given else self._public(expansion.vectors)
        self.n_support_ = np.diff(expansion.starts).astype(np.int32)
        self.dual_coef_, self.intercept_ = self._public(sign * expansion.weights.T), sign * expansion.intercepts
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
    def coef_(self) -> Any:
        if self.kernel != "linear":
            raise AttributeError("coef_ is only available when using a linear kernel")
        check_is_fitted(self)
        coefficients = self._public(self._sign * self._expansion.coefficients)
        # This is a copy, so a change to it would be lost without a word.
        (coefficients.data if self._was_sparse else coefficients).flags.writeable = False
        return coefficients
