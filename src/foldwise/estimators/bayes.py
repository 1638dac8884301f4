"""Naive Bayes, under scikit-learn's names."""

import warnings
from collections.abc import Callable, Sequence
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassifierMixin

from foldwise.engines.bayes import categories, likelihoods, posterior, reading
from foldwise.engines.bayes.blocks import Table, table_of
from foldwise.engines.bayes.tallies import Labels, Sums, spreads_of, sums_of
from foldwise.errors import InputError
from foldwise.estimators import targets
from foldwise.estimators.base import Run
from foldwise.estimators.matrices import MatrixEstimator, read_matrix
from foldwise.sklearn_private import Interval

_AMOUNT = Interval(Real, 0, None, closed="left")
_LEAST_ALPHA = 1e-10


def _read_priors(priors: Any, classes: int, name: str) -> np.ndarray:
    shares = np.array(priors, float)
    if shares.shape != (classes,):
        raise InputError(f"Number of priors must match number of classes: {name} needs {classes} values.")
    if not (np.isfinite(shares).all() and shares.min() >= 0 and shares.any()):
        raise InputError(f"Priors must be non-negative, and not all 0, but {name} is {priors!r}.")
    return shares


class _Bayes(ClassifierMixin, MatrixEstimator):
    _evidence: posterior.AnyEvidence
    _tally: Any
    class_log_prior_: np.ndarray

    def _learn(self, table: Table, labels: Labels, resumes: bool) -> None:
        """Tally the rows, and set every attribute. An error leaves the model as it was."""
        raise NotImplementedError

    def _read(
        self, X: Any, y: Any, sample_weight: Any, classes: np.ndarray | None, resumes: bool
    ) -> tuple[Table, Labels, np.ndarray]:
        features = read_matrix(self, X, reset=not resumes)
        y, weight = targets.read_labels(self, y, features), targets.read_weights(sample_weight, features)
        classes, codes = targets.encode_labels(y) if classes is None else (classes, targets.known_labels(classes, y))
        return table_of(features, self._threads), Labels(codes, len(classes), weight), classes

    def _fit(self, X: Any, y: Any, sample_weight: Any, classes: np.ndarray | None, resumes: bool) -> Self:
        if not resumes:
            self.__dict__.pop("_evidence", None)
        table, labels, classes = self._read(X, y, sample_weight, classes, resumes)
        self._learn(table, labels, resumes)
        self.classes_ = classes
        return self

    def _pass_over(self, count: Callable[..., Any], *arguments: Any) -> Any:
        """A count of the rows. While the candidates of a grid learn, the first one's serves them all."""
        counts = self.__dict__.get("_counts", {})
        if count not in counts:
            counts[count] = count(*arguments, self._threads)
        return counts[count]

    def _shareable(self, only_predicts: bool) -> tuple[str, ...]:
        return "alpha", "force_alpha", "var_smoothing", "priors", "fit_prior", "class_prior"

    def _runs(self, candidates: Sequence[Self], X: Any, y: Any, sample_weight: Any) -> list[Run]:
        table, labels, self.classes_ = self._read(X, y, sample_weight, None, resumes=False)
        self._counts: dict[Any, Any] = {}

        def fit(threads: int) -> list[Self]:
            models = [self._like(candidate, threads) for candidate in candidates]
            for model in models:
                model._learn(table, labels, resumes=False)
                del model._counts
            return models

        return [Run(range(len(candidates)), fit)]

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        self._validate_params()
        return self._fit(X, y, sample_weight, None, resumes=False)

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Add rows to those seen so far. The first call must list all the `classes`."""
        self._validate_params()
        resumes = self.__sklearn_is_fitted__()
        if classes is None and not resumes:
            raise InputError("classes must be passed on the first call to partial_fit.")
        known = self.classes_ if classes is None else targets.encode_labels(np.asarray(classes))[0]
        if resumes and not np.array_equal(known, self.classes_):
            raise InputError(f"classes={classes!r} is not the same as on the last call: {self.classes_.tolist()}.")
        return self._fit(X, y, sample_weight, known, resumes)

    def _conclude(self, X: Any, answer: int) -> np.ndarray:
        table = table_of(read_matrix(self, X, reset=False), threads := self._threads)
        return posterior.conclude(table, self._evidence, self.class_log_prior_, answer, threads)

    def predict(self, X: Any) -> np.ndarray:
        choices = self._conclude(X, posterior.CHOICE)
        return self.classes_.take(choices)

    def predict_proba(self, X: Any) -> np.ndarray:
        return self._conclude(X, posterior.PROBABILITY)

    def predict_log_proba(self, X: Any) -> np.ndarray:
        return self._conclude(X, posterior.LOG_PROBABILITY)

    def predict_joint_log_proba(self, X: Any) -> np.ndarray:
        return self._conclude(X, posterior.JOINT)

    def __sklearn_is_fitted__(self) -> bool:
        return "_evidence" in self.__dict__


class GaussianNB(_Bayes):
    """Each column is normal within each class. Every variance gains `var_smoothing` times the largest column's."""

    _parameter_constraints: ClassVar = {
        "priors": ["array-like", None],
        "var_smoothing": [_AMOUNT],
        "n_jobs": [Integral, None],
    }

    def __init__(self, *, priors: Any = None, var_smoothing: float = 1e-9, n_jobs: int | None = None) -> None:
        self._keep(locals())

    def _learn(self, table: Table, labels: Labels, resumes: bool) -> None:
        priors = None if self.priors is None else _read_priors(self.priors, labels.classes, "priors")
        if priors is not None and not np.isclose(priors.sum(), 1):
            raise InputError(f"The sum of the priors should be 1, and is {priors.sum():g}.")
        tally = self._pass_over(spreads_of, table, labels)
        self._tally = tally = self._tally.merge(tally) if resumes else tally
        self.class_count_, self.theta_ = tally.weights[:, 0], tally.means
        self.class_prior_ = self.class_count_ / self.class_count_.sum() if priors is None else priors
        self.epsilon_ = self.var_smoothing * tally.overall_variances().max()
        self.var_ = tally.variances + self.epsilon_
        self._evidence = likelihoods.normal_evidence(self.theta_, self.var_)

    @property
    def class_log_prior_(self) -> np.ndarray:  # type: ignore[override]
        return likelihoods.log_share(np.array(self.class_prior_, float), 1.0)


class _Discrete(_Bayes):
    _parameter_constraints: ClassVar = {
        "alpha": [_AMOUNT, "array-like"],
        **{name: ["boolean"] for name in ("force_alpha", "fit_prior")},
        "class_prior": ["array-like", None],
        "n_jobs": [Integral, None],
    }

    def _count(self, table: Table, labels: Labels, resumes: bool, alpha: Any) -> Sums:
        """Set the likelihoods, from these rows and any earlier ones, and give their tally."""
        raise NotImplementedError

    def _alpha(self, columns: int) -> np.ndarray:
        alpha = np.asarray(self.alpha, float)
        if alpha.shape not in ((), (columns,)) or not (np.isfinite(alpha) & (alpha >= 0)).all():
            raise InputError(f"alpha must be a number from 0 up, or one for each of the {columns} columns.")
        if self.force_alpha or alpha.min() >= _LEAST_ALPHA:
            return alpha
        warnings.warn(f"alpha is raised to {_LEAST_ALPHA:.1e}. Use force_alpha=True to keep it.", stacklevel=6)
        return np.maximum(alpha, _LEAST_ALPHA)

    def _learn(self, table: Table, labels: Labels, resumes: bool) -> None:
        given = None if self.class_prior is None else _read_priors(self.class_prior, labels.classes, "class_prior")
        self._tally = self._count(table, labels, resumes, self._alpha(table.columns))
        self.class_count_ = self._tally.weights
        counts = self.class_count_ if self.fit_prior else np.ones(labels.classes)
        self.class_log_prior_ = likelihoods.log_share(counts / counts.sum() if given is None else given, 1.0)

    def _sums(self, table: Table, labels: Labels, resumes: bool, cells: reading.Reading) -> Sums:
        tally = self._pass_over(sums_of, table, labels, cells)
        tally = self._tally.merge(tally) if resumes else tally
        self.feature_count_ = tally.sums
        return tally

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.poor_score = True
        tags.input_tags.positive_only = not isinstance(self, BernoulliNB)
        tags.input_tags.categorical = isinstance(self, CategoricalNB)
        return tags


class MultinomialNB(_Discrete):
    """A row is counts, such as of words. `alpha` is added to every class's count of every column."""

    def __init__(
        self,
        *,
        alpha: Any = 1.0,
        force_alpha: bool = True,
        fit_prior: bool = True,
        class_prior: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self._keep(locals())

    def _count(self, table: Table, labels: Labels, resumes: bool, alpha: Any) -> Sums:
        tally = self._sums(table, labels, resumes, reading.COUNTS)
        self.feature_log_prob_ = likelihoods.multinomial_logs(tally, alpha)
        self._evidence = likelihoods.multinomial_evidence(self.feature_log_prob_)
        return tally


class BernoulliNB(_Discrete):
    """A row is flags: whether each value exceeds `binarize`, or with None the values themselves, from 0 to 1."""

    _parameter_constraints: ClassVar = _Discrete._parameter_constraints | {"binarize": [_AMOUNT, None]}

    def __init__(
        self,
        *,
        alpha: Any = 1.0,
        force_alpha: bool = True,
        binarize: float | None = 0.0,
        fit_prior: bool = True,
        class_prior: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self._keep(locals())

    def _count(self, table: Table, labels: Labels, resumes: bool, alpha: Any) -> Sums:
        tally = self._sums(table, labels, resumes, flags := reading.flags(self.binarize))
        self.feature_log_prob_, absent = likelihoods.bernoulli_logs(tally, alpha)
        self._evidence = likelihoods.bernoulli_evidence(flags, self.feature_log_prob_, absent)
        return tally


class CategoricalNB(_Discrete):
    """Each column holds category numbers from 0. `min_categories` makes room for those not yet seen."""

    _parameter_constraints: ClassVar = _Discrete._parameter_constraints | {
        "alpha": [_AMOUNT],
        "min_categories": [Interval(Integral, 1, None, closed="left"), "array-like", None],
    }

    def __init__(
        self,
        *,
        alpha: float = 1.0,
        force_alpha: bool = True,
        fit_prior: bool = True,
        class_prior: Any = None,
        min_categories: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self._keep(locals())

    def _count(self, table: Table, labels: Labels, resumes: bool, alpha: Any) -> Sums:
        least = np.asarray(1 if self.min_categories is None else self.min_categories)
        if least.dtype.kind != "i" or least.shape not in ((), (table.columns,)):
            raise InputError(f"min_categories must be a whole number, or one for each of the {table.columns} columns.")
        counts = np.maximum(self._pass_over(categories.category_counts, table), least)
        counts = np.maximum(counts, self.n_categories_) if resumes else counts
        edges = categories.edges_of(counts, labels.classes)
        tally = self._pass_over(categories.count_categories, table, labels, edges)
        if resumes:
            added = self.n_categories_.cumsum().repeat(counts - self.n_categories_)
            tally = tally.merge(Sums(self._tally.weights, np.insert(self._tally.sums, added, 0, axis=1)))
        self.n_categories_: np.ndarray = counts
        self._evidence = categories.CategoryEvidence(likelihoods.category_logs(tally, edges, alpha), edges)
        return tally

    def _by_column(self, table: np.ndarray) -> list[np.ndarray]:
        return np.split(table, self.n_categories_.cumsum()[:-1], axis=1)

    @property
    def category_count_(self) -> list[np.ndarray]:
        return self._by_column(self._tally.sums)

    @property
    def feature_log_prob_(self) -> list[np.ndarray]:
        return self._by_column(self._evidence.logs)  # type: ignore[union-attr]
