"""Support vector machines, under scikit-learn's names."""

import warnings
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from numbers import Integral, Real
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import issparse
from scipy.special import log_expit, softmax
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.utils import Tags
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_array, check_is_fitted

from foldwise.annotations import MatrixLike
from foldwise.engines.svm import linear
from foldwise.engines.svm.design import design_of
from foldwise.engines.svm.dual import SmoOptions
from foldwise.engines.svm.fitting import FittedSvm, SvmSettings, fit_many
from foldwise.engines.svm.kernel_functions import AnyKernel, PairwiseKernel, resolve_gamma
from foldwise.engines.svm.platt import Splits, fit_pair_sigmoids, fit_sigmoid, held_out_scores
from foldwise.engines.svm.primal import LinearSolution
from foldwise.errors import InputError
from foldwise.estimators import targets
from foldwise.estimators.base import AMOUNT, POSITIVE, Estimator, Run
from foldwise.estimators.finite import for_comparing, in_layout, public_csr, read_finite
from foldwise.models.svm.kernel_function import KernelFunction
from foldwise.models.svm.predictor import CalibratedSVC
from foldwise.runtime.threads import spans
from foldwise.sklearn_private import (
    Interval,
    LinearClassifierMixin,
    SparseCoefMixin,
    StrOptions,
    _fit_context,
    _ovr_decision_function,
)

GAMMA = [StrOptions({"scale", "auto"}), AMOUNT]
CLASS_WEIGHT = [StrOptions({"balanced"}), dict, None]
_CALIBRATION_FOLDS = 5

type ClassWeight = Mapping[Hashable, float] | str | None
# An infinite C is a hard margin. On rows that cannot be separated it has no solution, so it is cut to this.
_LARGEST_C = 1e10
_CONSTRAINTS = {
    "C": [Interval(Real, 0, None, closed="right")],
    "kernel": [StrOptions({"linear", "poly", "rbf", "sigmoid", "precomputed"}), callable],
    "degree": [Interval(Integral, 0, None, closed="left")],
    "gamma": GAMMA,
    "coef0": [Interval(Real, None, None, closed="neither")],
    "shrinking": ["boolean"],
    "tol": [POSITIVE],
    "cache_size": [POSITIVE],
    "verbose": ["verbose"],
    "max_iter": [Interval(Integral, -1, None, closed="left")],
    "n_jobs": [Integral, None],
}
_SCORES_PER_BATCH = 4_000_000


def read_weights(sample_weight: ArrayLike | None, features: MatrixLike) -> np.ndarray:
    weights = targets.read_weights(sample_weight, features)
    return np.ones(features.shape[0]) if weights is None else weights


def weigh_classes(
    class_weight: ClassWeight, classes: np.ndarray, codes: np.ndarray, weights: np.ndarray | None = None
) -> np.ndarray:
    if class_weight is None:
        return np.ones(len(classes))
    with np.errstate(divide="ignore"):
        factors = compute_class_weight(class_weight, classes=classes, y=classes[codes], sample_weight=weights)
    if class_weight == "balanced":
        return np.where(np.isfinite(factors), factors, 0)
    if not (np.isfinite(factors) & (factors >= 0)).all():
        raise InputError("class_weight has a negative or infinite weight. Give finite weights of 0 or more.")
    return factors


def _require_two_classes(codes: np.ndarray, costs: np.ndarray) -> None:
    if (count := np.count_nonzero(np.bincount(codes, costs))) < 2:
        raise InputError(f"The number of classes has to be greater than one; got {count} class with any weight.")


def _calibration_splits(codes: np.ndarray, weights: np.ndarray, seed: int) -> Splits:
    """Stratified folds, which share out the rows that have weight evenly."""
    order, folds = np.random.default_rng(seed).permutation(len(codes)), np.empty(len(codes), int)
    folds[order[np.lexsort((codes[order], weights[order] > 0))]] = np.arange(len(codes)) % _CALIBRATION_FOLDS
    return [(np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)) for fold in np.unique(folds)]


def _offers_probabilities(estimator: BaseEstimator) -> bool:
    if estimator.probability == "deprecated" or not estimator.probability:
        raise AttributeError("predict_proba is not available when probability=False")
    return True


class BaseKernelSVM(Estimator):
    """What `SVC` and `SVR` share: reading rows for a kernel, grids of C, and the fitted attributes."""

    n_iter_: np.ndarray | int

    def _fit_path(
        self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None, models: Callable[[], list[Self]]
    ) -> list[Self]:
        """Read the rows, and then fit `models()`, which know what this one has read and differ only in C."""
        raise NotImplementedError

    @_fit_context(prefer_skip_nested_validation=True)
    def fit(self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the model, and return it.

        Args:
            X: The training rows: an array, a data frame or a sparse matrix of finite numbers.
            y: A label or a number for each row.
            sample_weight: A factor on each row's C, 0 or more.
        """
        return self._fit_path(X, y, sample_weight, lambda: [self])[0]

    def _shareable(self, only_predicts: bool) -> tuple[str, ...] | None:
        if self._is_precomputed:
            return None
        # Where a fit ends depends on where it starts if it is cut short, or if the kernel has several optima.
        return ("C",) if self.max_iter < 0 and self.C < _LARGEST_C and self.kernel != "sigmoid" else ()

    def _runs(
        self, candidates: Sequence[Self], X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None
    ) -> list[Run]:
        def fit(threads: int) -> list[Self]:
            reader = self._spare(threads)
            return reader._fit_path(
                X, y, sample_weight, lambda: [reader._with(C=one.C)._spare(threads) for one in candidates]
            )

        return [Run(range(len(candidates)), fit)]

    @property
    def _is_precomputed(self) -> bool:
        return self.kernel == "precomputed" or callable(self.kernel)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        return tags

    def _read(self, X: MatrixLike, *, reset: bool) -> MatrixLike:
        """The rows as the engine takes them. For a kernel of the user's, their values with the training rows."""
        if reset:
            self._training = X if callable(self.kernel) else None
        if callable(self.kernel):
            if not reset:
                check_is_fitted(self)
            matrix = check_array(self.kernel(X, self._training), accept_sparse="csr", dtype=np.float64)
        else:
            matrix = read_finite(self, X, reset=reset, keeps_sparse=True)
        if self._is_precomputed and matrix.shape[1] != (rows := (matrix.shape if reset else self.shape_fit_)[0]):
            raise InputError(
                f"The kernel matrix has shape {matrix.shape}. It needs {rows} columns: one a training row."
            )
        if not reset:
            return in_layout(matrix, issparse(self._expansion.vectors))
        self._was_sparse = issparse(matrix) and not self._is_precomputed
        return in_layout(matrix, False) if self._is_precomputed else for_comparing(matrix)

    def _kernel(self, features: MatrixLike) -> AnyKernel:
        if self._is_precomputed:
            return PairwiseKernel("precomputed")
        gamma = 1.0 if self.kernel == "linear" else resolve_gamma(self.gamma, features)
        kind = PairwiseKernel if self.kernel == "sigmoid" or issparse(features) else KernelFunction
        return kind(self.kernel, gamma, int(self.degree), float(self.coef0))

    def _public(self, matrix: MatrixLike) -> MatrixLike:
        """As in scikit-learn, fitted matrices are sparse if X was."""
        return public_csr(matrix) if self._was_sparse else matrix

    def _settings(self, kernel: AnyKernel, epsilon: float = 0.0) -> SvmSettings:
        steps = SmoOptions.max_steps if self.max_iter < 0 else int(self.max_iter)
        options = SmoOptions(float(self.tol), int(self.cache_size * 2**20), steps, bool(self.shrinking))
        return SvmSettings(kernel, float(self.C if np.inf > self.C else _LARGEST_C), epsilon, options)

    def _store(self, fit: FittedSvm, features: np.ndarray, sign: float) -> None:
        expansion = self._expansion = fit.expansion
        self._sign, self._gamma, self.shape_fit_ = sign, expansion.kernel.gamma, features.shape
        self.support_ = fit.support.astype(np.int32)
        self.support_vectors_ = np.empty((0, 0)) if self._is_precomputed else self._public(expansion.vectors)
        self.n_support_ = np.diff(expansion.starts).astype(np.int32)
        self.dual_coef_, self.intercept_ = self._public(sign * expansion.weights.T), sign * expansion.intercepts
        self.fit_status_ = int(not fit.converged)
        with np.errstate(divide="ignore"):
            self.margin_width_ = 2 / np.sqrt([max(solution.squared_norm, 0) for solution in fit.solutions])
        self.n_iter_ = steps = np.array([solution.steps for solution in fit.solutions])
        if self.verbose:
            print(f"{steps.sum()} steps, {len(self.support_)} support vectors")
        if not fit.converged:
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
    def coef_(self) -> MatrixLike:
        """The weights of the columns, for the linear kernel."""
        if self.kernel != "linear":
            raise AttributeError("coef_ is only available when using a linear kernel")
        check_is_fitted(self)
        coefficients = self._public(self._sign * self._expansion.coefficients)
        # This is a copy, so a change to it would be lost without a word.
        (coefficients.data if self._was_sparse else coefficients).flags.writeable = False
        return coefficients


class SVC(ClassifierMixin, BaseKernelSVM):
    """A kernel support vector classifier (C-SVC), one-vs-one for many classes.

    It solves LIBSVM's dual problem by SMO on working sets. It does not scale the columns, so put a scaler before it.

    Args:
        C: The cost of a row's error against the margin's width, above 0. Infinity, a hard margin, is solved as 1e10.
        kernel: `"linear"`, `"poly"`, `"rbf"`, `"sigmoid"`, `"precomputed"` (X holds each row's kernel values with the
            training rows), or a function of two tables that gives their kernel matrix.
        degree: The power of the `"poly"` kernel, 0 or more.
        gamma: The kernel's scale: a number that is not negative, `"scale"` for 1 / (columns · the variance of X), or
            `"auto"` for 1 / columns.
        coef0: The constant added inside the `"poly"` and `"sigmoid"` kernels.
        shrinking: Whether to set aside rows that have settled at a bound, which is usually quicker.
        tol: The KKT gap at which the solver stops, above 0.
        cache_size: The most megabytes of kernel values to keep, over all threads.
        verbose: Whether to print the number of steps and support vectors.
        max_iter: The most SMO steps for each problem, or -1 for no limit. Reaching it raises a `ConvergenceWarning`.
        probability: Whether to offer `predict_proba`, by Platt scaling on five more fits. scikit-learn's default,
            `"deprecated"`, means False.
        class_weight: A factor on each class's weights: a dict from label to factor, `"balanced"` for factors inverse
            to the classes' sizes, or None for 1.
        decision_function_shape: `"ovr"` for a column for each class, or `"ovo"` for one for each pair of classes.
        break_ties: Whether a tied vote goes to the class with the highest decision value, and not to the first.
        random_state: Seeds the folds of `probability`: an int, a `RandomState` or None.
        n_jobs: The number of threads; None or -1 uses every core. No result depends on it.

    Attributes:
        classes_: The class labels, sorted.
        class_weight_: Each class's factor on C.
        n_support_: The number of support vectors in each class.
        dual_coef_: The signed multipliers, (classes - 1, support vectors), in LIBSVM's layout.
        coef_: For the linear kernel, the read-only weights of the columns, (pairs, columns).
        intercept_: Each pair's intercept.
        margin_width_: Each pair's margin width, 2/‖w‖.
        n_iter_: Each pair's number of SMO steps.
        probA_: With `probability`, each pair's A in Platt's sigmoid 1 / (1 + exp(A·score + B)).
        probB_: With `probability`, each pair's B.
        support_: The training row of each support vector.
        support_vectors_: Those rows; sparse if X was, and empty for a precomputed or callable kernel.
        fit_status_: 0 if the solver converged, and otherwise 1.
        shape_fit_: The shape of the training matrix.
        n_features_in_: The number of columns of X.
        feature_names_in_: The column names of X, if it had names and all were strings.

    Examples:
        >>> from foldwise import SVC
        >>> model = SVC(kernel="linear", C=10).fit([[0], [1], [3], [4]], ["a", "a", "b", "b"])
        >>> model.predict([[1.5], [2.5]]).tolist()
        ['a', 'b']
        >>> model.support_.tolist(), model.margin_width_.round(2).tolist()
        ([1, 2], [2.0])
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
        kernel: str | Callable[..., np.ndarray] = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        probability: bool = False,
        tol: float = 1e-3,
        cache_size: float = 200,
        class_weight: ClassWeight = None,
        verbose: bool = False,
        max_iter: int = -1,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: int | np.random.RandomState | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self._keep(locals())

    def _fit_path(
        self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None, models: Callable[[], list[Self]]
    ) -> list[Self]:
        features = self._read(X, reset=True)
        self.classes_, codes = targets.read_classes(self, y, features)
        self.class_weight_, self._calibrated = weigh_classes(self.class_weight, self.classes_, codes), None
        weights, classes, kernel = read_weights(sample_weight, features), len(self.classes_), self._kernel(features)
        path, weighted = models(), weights * self.class_weight_[codes]
        _require_two_classes(codes, weighted)
        settings = [model._settings(kernel) for model in path]

        def score(own: SvmSettings, weights: np.ndarray, rows: np.ndarray) -> np.ndarray:
            (inner,) = fit_many(features, codes, weights, classes, [own], self._threads)
            return inner.expansion.predict(features[rows], self._threads)

        fits = fit_many(features, codes, weighted, classes, settings, self._threads)
        for model, own, fit in zip(path, settings, fits, strict=True):
            model._store(fit, features, -1.0 if classes == 2 else 1.0)
            if hasattr(model, "predict_proba"):
                splits = _calibration_splits(codes, weighted, targets.draw_seed(model.random_state))
                scores = held_out_scores(partial(score, own), weighted, splits, len(fit.solutions))
                sigmoids = fit_pair_sigmoids(scores, codes, weights * (weighted > 0), classes)
                model._calibrated = CalibratedSVC(fit.expansion, sigmoids, classes)
                model.probA_, model.probB_ = -sigmoids.T
        return path

    def _in_batches(self, X: MatrixLike, summarise: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Many classes have very many pairs, whose scores are not all held at once."""
        queries = self._read(X, reset=False)
        batches = spans(queries.shape[0], _SCORES_PER_BATCH // len(self.intercept_) + 1)
        return np.concatenate([summarise(self._scores(queries[first:last])) for first, last in batches])

    def _ovr_scores(self, scores: np.ndarray) -> np.ndarray:
        return _ovr_decision_function(scores < 0, -scores, len(self.classes_))

    def _ovo_votes(self, scores: np.ndarray) -> np.ndarray:
        votes, wins, done = np.zeros((len(self.classes_), len(scores)), int), (scores > 0).T, 0
        for first in range(len(votes) - 1):
            own, done = wins[done : done + len(votes) - 1 - first], done + len(votes) - 1 - first
            votes[first] += own.sum(axis=0)
            votes[first + 1 :] += ~own
        return votes.argmax(axis=0)

    def decision_function(self, X: MatrixLike) -> np.ndarray:
        """Decision values, shaped by `decision_function_shape`. Two classes get one, positive for the second.

        Args:
            X: The rows to score.
        """
        check_is_fitted(self)
        if len(self.classes_) == 2:
            return -self._scores(self._read(X, reset=False))[:, 0]
        return self._in_batches(X, self._ovr_scores if self.decision_function_shape == "ovr" else np.asarray)

    def predict(self, X: MatrixLike) -> np.ndarray:
        """The class that wins most pairs. A tie goes to the first, or with `break_ties` to the highest score.

        Args:
            X: The rows to predict.
        """
        check_is_fitted(self)
        if self.break_ties and self.decision_function_shape == "ovo":
            raise InputError("break_ties must be False when decision_function_shape is 'ovo'")
        if self.break_ties and len(self.classes_) > 2:
            return self.classes_[self.decision_function(X).argmax(axis=1)]
        return self.classes_[self._in_batches(X, self._ovo_votes)]

    @available_if(_offers_probabilities)
    def predict_proba(self, X: MatrixLike) -> np.ndarray:
        """Class probabilities, (rows, classes). Near a boundary they can disagree with `predict`.

        Args:
            X: The rows to predict.
        """
        queries = self._read(X, reset=False)
        if self._calibrated is None:
            raise NotFittedError("predict_proba is not available when fitted with probability=False")
        return self._calibrated.predict(queries, self._threads)

    @available_if(_offers_probabilities)
    def predict_log_proba(self, X: MatrixLike) -> np.ndarray:
        """The logarithm of `predict_proba`.

        Args:
            X: The rows to predict.
        """
        return np.log(self.predict_proba(X))


class SVR(RegressorMixin, BaseKernelSVM):
    """Kernel support vector regression with the ε-insensitive loss (ε-SVR).

    It solves LIBSVM's dual problem by SMO on working sets. It scales neither the columns nor the target.

    Args:
        C: The cost of a row's error against the margin's width, above 0. Infinity, a hard margin, is solved as 1e10.
        kernel: `"linear"`, `"poly"`, `"rbf"`, `"sigmoid"`, `"precomputed"` (X holds each row's kernel values with the
            training rows), or a function of two tables that gives their kernel matrix.
        degree: The power of the `"poly"` kernel, 0 or more.
        gamma: The kernel's scale: a number that is not negative, `"scale"` for 1 / (columns · the variance of X), or
            `"auto"` for 1 / columns.
        coef0: The constant added inside the `"poly"` and `"sigmoid"` kernels.
        shrinking: Whether to set aside rows that have settled at a bound, which is usually quicker.
        tol: The KKT gap at which the solver stops, above 0.
        cache_size: The most megabytes of kernel values to keep, over all threads.
        verbose: Whether to print the number of steps and support vectors.
        max_iter: The most SMO steps for each problem, or -1 for no limit. Reaching it raises a `ConvergenceWarning`.
        epsilon: The size of error that costs nothing, 0 or more, in the target's units.
        n_jobs: The number of threads; None or -1 uses every core. No result depends on it.

    Attributes:
        n_support_: The number of support vectors, in an array of one.
        dual_coef_: The signed multipliers, (1, support vectors).
        coef_: For the linear kernel, the read-only weights of the columns, (1, columns).
        intercept_: The intercept, in an array of one.
        margin_width_: 2/‖w‖, in an array of one.
        n_iter_: The number of SMO steps.
        support_: The training row of each support vector.
        support_vectors_: Those rows; sparse if X was, and empty for a precomputed or callable kernel.
        fit_status_: 0 if the solver converged, and otherwise 1.
        shape_fit_: The shape of the training matrix.
        n_features_in_: The number of columns of X.
        feature_names_in_: The column names of X, if it had names and all were strings.

    Examples:
        >>> from foldwise import SVR
        >>> model = SVR(kernel="linear", C=10, epsilon=0.4).fit([[0], [1], [2], [4]], [0, 2, 4, 8])
        >>> model.predict([[2], [3]]).round(1).tolist()
        [4.0, 5.8]
    """

    _parameter_constraints: ClassVar = {**_CONSTRAINTS, "epsilon": [AMOUNT]}

    def __init__(
        self,
        *,
        kernel: str | Callable[..., np.ndarray] = "rbf",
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

    def _fit_path(
        self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None, models: Callable[[], list[Self]]
    ) -> list[Self]:
        features = self._read(X, reset=True)
        target, weights = targets.read_target(self, y, features, numeric=True), read_weights(sample_weight, features)
        path, kernel = models(), self._kernel(features)
        settings = [model._settings(kernel, float(self.epsilon)) for model in path]
        for model, fit in zip(path, fit_many(features, target, weights, 0, settings, self._threads), strict=True):
            model._store(fit, features, 1.0)
            model.n_iter_ = fit.solutions[0].steps
        return path

    def predict(self, X: MatrixLike) -> np.ndarray:
        """The predicted value of each row.

        Args:
            X: The rows to predict.
        """
        return self._scores(self._read(X, reset=False))[:, 0]


class LinearSVC(LinearClassifierMixin, SparseCoefMixin, Estimator):
    """A linear support vector classifier, one-vs-rest for many classes.

    The objective is LIBLINEAR's. The squared hinge is solved by Newton's method, and the hinge by dual coordinate
    descent. Sparse X stays sparse. It does not scale the columns, so put a scaler before it.

    Args:
        penalty: `"l2"`, or `"l1"` for weights of exactly 0, which needs the squared hinge.
        loss: `"squared_hinge"` or `"hinge"`.
        dual: Accepted and ignored: the loss and the shape of X choose the solver.
        tol: The solver's stopping tolerance, above 0.
        C: The cost of the loss against the penalty, above 0.
        multi_class: Only `"ovr"`; `"crammer_singer"` is refused.
        fit_intercept: Whether to fit an intercept, as the penalised weight of a constant column.
        intercept_scaling: That column's value, above 0. A larger one penalises the intercept less.
        class_weight: A factor on each class's weights: a dict from label to factor, `"balanced"` for factors inverse
            to the classes' sizes, or None for 1.
        verbose: Whether to print the number of iterations and support vectors.
        random_state: Seeds the order of rows for the hinge, and the folds of `probability`: an int, a `RandomState`
            or None.
        max_iter: The most Newton steps or epochs for each class. Reaching it raises a `ConvergenceWarning`.
        probability: Whether to offer `predict_proba`, by Platt scaling on five more fits.
        n_jobs: The number of threads; None or -1 uses every core. No result depends on it.

    Attributes:
        classes_: The class labels, sorted.
        coef_: The weights of the columns, (classes, columns), with one row for two classes.
        intercept_: The intercept for each row of `coef_`, or 0.0 without `fit_intercept`.
        support_: The training rows whose multiplier is not 0 for some class.
        dual_coef_: Their signed multipliers, with a row for each row of `coef_`.
        margin_width_: 2/‖w‖ for each row of `coef_`.
        n_iter_: The most iterations that any class took.
        n_features_in_: The number of columns of X.
        feature_names_in_: The column names of X, if it had names and all were strings.

    Examples:
        >>> from foldwise import LinearSVC
        >>> model = LinearSVC().fit([[-2], [-1], [1], [2]], [0, 0, 1, 1])
        >>> model.predict([[-0.5], [3]]).tolist(), model.coef_.round(2).tolist()
        ([0, 1], [[0.8]])
    """

    _parameter_constraints: ClassVar = {
        "penalty": [StrOptions({"l1", "l2"})],
        "loss": [StrOptions({"hinge", "squared_hinge"})],
        "dual": ["boolean", StrOptions({"auto"})],
        "tol": [POSITIVE],
        "C": [POSITIVE],
        "multi_class": [StrOptions({"ovr"})],
        "fit_intercept": ["boolean"],
        "intercept_scaling": [POSITIVE],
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
        class_weight: ClassWeight = None,
        verbose: int = 0,
        random_state: int | np.random.RandomState | None = None,
        max_iter: int = 1000,
        probability: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self._keep(locals())

    @_fit_context(prefer_skip_nested_validation=True)
    def fit(self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the model, and return it.

        Args:
            X: The training rows: an array, a data frame or a sparse matrix of finite numbers.
            y: A label for each row.
            sample_weight: A factor on each row's C, 0 or more.
        """
        squared, is_l1 = self.loss == "squared_hinge", self.penalty == "l1"
        if is_l1 and not squared:
            raise InputError("penalty='l1' does not go with loss='hinge'. Use loss='squared_hinge'.")
        features = read_finite(self, X, reset=True, keeps_sparse=True)
        self.classes_, codes = targets.read_classes(self, y, features)
        weights, seed = read_weights(sample_weight, features), targets.draw_seed(self.random_state)
        _require_two_classes(codes, weights)
        factors = weigh_classes(self.class_weight, self.classes_, codes, weights)
        design = design_of(features, self.intercept_scaling * self.fit_intercept, self._threads)
        settings = linear.LinearSvmSettings(squared, float(self.tol), int(self.max_iter), seed, is_l1)

        def score(weights: np.ndarray, rows: np.ndarray) -> np.ndarray:
            solutions = linear.fit(design, codes, self.C * weights, factors, settings, self._threads)
            return np.column_stack([design.scores(solution.coef, self._threads)[rows] for solution in solutions])

        self._store(linear.fit(design, codes, self.C * weights, factors, settings, self._threads), design.bias)
        self._sigmoids = None
        if self.probability:
            scores = held_out_scores(score, weights, _calibration_splits(codes, weights, seed), len(self.coef_))
            kept = weights > 0
            columns = enumerate(scores[kept].T, start=len(self.classes_) == 2)
            self._sigmoids = np.array([fit_sigmoid(one, codes[kept] == code, weights[kept]) for code, one in columns])
        return self

    def _store(self, solutions: list[LinearSolution], bias: float) -> None:
        coefs = np.array([solution.coef for solution in solutions])
        multipliers = np.array([solution.multipliers for solution in solutions])
        self.coef_ = coefs[:, : self.n_features_in_].copy()
        self.intercept_ = bias * coefs[:, -1] if self.fit_intercept else 0.0
        self.support_ = np.flatnonzero(multipliers.any(axis=0))
        self.dual_coef_, self.n_iter_ = multipliers.take(self.support_, axis=1), max(one.steps for one in solutions)
        with np.errstate(divide="ignore"):
            self.margin_width_ = 2 / np.linalg.norm(self.coef_, axis=1)
        if self.verbose:
            print(f"{self.n_iter_} iterations, {len(self.support_)} support vectors")
        if not all(solution.converged for solution in solutions):
            warnings.warn(
                f"The solver did not converge in max_iter={self.max_iter} iterations. Scale the columns, or raise it.",
                ConvergenceWarning,
                stacklevel=4,
            )

    @available_if(_offers_probabilities)
    def predict_proba(self, X: MatrixLike) -> np.ndarray:
        """Class probabilities, (rows, classes): each class's Platt sigmoid, normalised.

        Args:
            X: The rows to predict.
        """
        scores = self.decision_function(X)
        if self._sigmoids is None:
            raise NotFittedError("predict_proba is not available when fitted with probability=False")
        logits = scores.reshape(len(scores), -1) * self._sigmoids[:, 0] + self._sigmoids[:, 1]
        return softmax(log_expit(np.hstack([-logits, logits]) if scores.ndim == 1 else logits), axis=1)

    def _shareable(self, only_predicts: bool) -> tuple[str, ...]:
        return ()

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coef_")
