"""Naive Bayes, under scikit-learn's names."""

import warnings
from collections.abc import Sequence
from numbers import Integral
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags

from foldwise.annotations import MatrixLike
from foldwise.engines.bayes.fitting import (
    Bernoulli,
    Categorical,
    Gaussian,
    Multinomial,
    NaiveBayesFit,
    Smoothing,
    fit_many,
    log_share,
)
from foldwise.engines.bayes.statistics import ClassLabels
from foldwise.errors import InputError
from foldwise.estimators import targets
from foldwise.estimators.base import AMOUNT, COUNT, Run
from foldwise.estimators.matrices import MatrixEstimator, read_matrix
from foldwise.models.bayes.blocks import BlockedRows, blocked_rows, flags
from foldwise.models.bayes.posterior import CHOICE, JOINT, LOG_PROBABILITY, PROBABILITY, posterior

_LEAST_ALPHA = 1e-10


def _read_priors(priors: ArrayLike, classes: int, name: str) -> np.ndarray:
    shares = np.array(priors, float)
    if shares.shape != (classes,):
        raise InputError(f"Number of priors must match number of classes: {name} needs {classes} values.")
    if not (np.isfinite(shares).all() and shares.min() >= 0 and shares.any()):
        raise InputError(f"Priors must be non-negative, and not all 0, but {name} is {priors!r}.")
    return shares


class _NaiveBayes(ClassifierMixin, MatrixEstimator):
    """A subclass gives the engine's `_distribution` and `_smoothing`, checks its `_priors`, and has `_keep_fit`."""

    _fitted: NaiveBayesFit

    def _read(
        self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None, classes: np.ndarray | None, resumes: bool
    ) -> tuple[BlockedRows, ClassLabels, np.ndarray]:
        features = read_matrix(self, X, reset=not resumes)
        y, weight = targets.read_target(self, y, features), targets.read_weights(sample_weight, features)
        classes, codes = targets.encode_labels(y) if classes is None else (classes, targets.known_labels(classes, y))
        return blocked_rows(features, self._threads), ClassLabels(codes, len(classes), weight), classes

    def _fit_many(self, models: Sequence[Self], table: BlockedRows, labels: ClassLabels, resumes: bool) -> None:
        """Fit `models` from one pass over the rows. An error leaves them as they were."""
        priors = [model._priors(labels.classes) for model in models]
        smoothings = [model._smoothing(table.columns) for model in models]
        earlier = self._fitted.statistics if resumes else None
        fits = fit_many(self._distribution(table.columns, resumes), table, labels, smoothings, self._threads, earlier)
        for model, fit, given in zip(models, fits, priors, strict=True):
            model._fitted = fit
            model._keep_fit(fit, given)

    def _fit(
        self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None, classes: np.ndarray | None, resumes: bool
    ) -> Self:
        if not resumes:
            self._forget("_fitted")
        table, labels, classes = self._read(X, y, sample_weight, classes, resumes)
        self._fit_many([self], table, labels, resumes)
        self.classes_ = classes
        return self

    def _shareable(self, only_predicts: bool) -> tuple[str, ...]:
        return "alpha", "force_alpha", "var_smoothing", "priors", "fit_prior", "class_prior"

    def _runs(
        self, candidates: Sequence[Self], X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None
    ) -> list[Run]:
        table, labels, self.classes_ = self._read(X, y, sample_weight, None, resumes=False)

        def fit(threads: int) -> list[Self]:
            models = [self._like(candidate, threads) for candidate in candidates]
            models[0]._fit_many(models, table, labels, resumes=False)
            return models

        return [Run(range(len(candidates)), fit)]

    def fit(self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the model, forgetting any earlier rows.

        Args:
            X: An array, a data frame or a sparse matrix of numbers, with a row for each sample.
            y: The class of each row.
            sample_weight: A weight from 0 up for each row.
        """
        self._validate_params()
        return self._fit(X, y, sample_weight, None, resumes=False)

    def partial_fit(
        self, X: MatrixLike, y: ArrayLike, classes: ArrayLike | None = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Add rows to those seen so far. Any batches give the model of one fit.

        Args:
            X: An array, a data frame or a sparse matrix of numbers, with a row for each sample.
            y: The class of each row.
            classes: Every class that any batch will hold. The first call needs it.
            sample_weight: A weight from 0 up for each row.
        """
        self._validate_params()
        resumes = self.__sklearn_is_fitted__()
        if classes is None and not resumes:
            raise InputError("classes must be passed on the first call to partial_fit.")
        known = self.classes_ if classes is None else targets.encode_labels(np.asarray(classes))[0]
        if resumes and not np.array_equal(known, self.classes_):
            raise InputError(f"classes={classes!r} is not the same as on the last call: {self.classes_.tolist()}.")
        return self._fit(X, y, sample_weight, known, resumes)

    def _posterior(self, X: MatrixLike, output: int) -> np.ndarray:
        table = blocked_rows(read_matrix(self, X, reset=False), threads := self._threads)
        return posterior(table, self._fitted.likelihood, self.class_log_prior_, output, threads)

    def predict(self, X: MatrixLike) -> np.ndarray:
        """The likeliest class of each row, and the first where classes tie.

        Args:
            X: Rows with the columns of the fit.
        """
        choices = self._posterior(X, CHOICE)
        return self.classes_.take(choices)

    def predict_proba(self, X: MatrixLike) -> np.ndarray:
        """The (rows, classes) probabilities, in the order of `classes_`.

        Args:
            X: Rows with the columns of the fit.
        """
        return self._posterior(X, PROBABILITY)

    def predict_log_proba(self, X: MatrixLike) -> np.ndarray:
        """The logarithms of `predict_proba`, which stay finite where it only underflows.

        Args:
            X: Rows with the columns of the fit.
        """
        return self._posterior(X, LOG_PROBABILITY)

    def predict_joint_log_proba(self, X: MatrixLike) -> np.ndarray:
        """The (rows, classes) log prior plus log likelihood, not normalised.

        Args:
            X: Rows with the columns of the fit.
        """
        return self._posterior(X, JOINT)

    def __sklearn_is_fitted__(self) -> bool:
        return "_fitted" in self.__dict__


class GaussianNB(_NaiveBayes):
    """Naive Bayes in which each column is normal within each class.

    Args:
        priors: A prior for each class, summing to 1. By default, the classes' shares of the weight.
        var_smoothing: The share of the largest column's variance that is added to every variance.
        n_jobs: The number of threads; by default, all the cores. It does not change the result.

    Attributes:
        classes_: The classes, sorted.
        class_count_: The total weight of each class.
        class_log_prior_: The log prior of each class.
        class_prior_: The prior of each class.
        theta_: The (classes, columns) means.
        var_: The (classes, columns) variances, with `epsilon_` added.
        epsilon_: What smoothing added to each variance.
        n_features_in_: The number of columns.
        feature_names_in_: The names of the columns, if X had names.

    Examples:
        >>> import foldwise as fw
        >>> X, y = [[0], [1], [2], [3], [4], [5]], ["no", "no", "no", "yes", "yes", "yes"]
        >>> model = fw.GaussianNB().fit(X, y)
        >>> model.theta_.tolist(), model.predict([[2], [3]]).tolist()
        ([[1.0], [4.0]], ['no', 'yes'])
    """

    _parameter_constraints: ClassVar = {
        "priors": ["array-like", None],
        "var_smoothing": [AMOUNT],
        "n_jobs": [Integral, None],
    }

    def __init__(
        self, *, priors: ArrayLike | None = None, var_smoothing: float = 1e-9, n_jobs: int | None = None
    ) -> None:
        self._keep(locals())

    def _distribution(self, columns: int, resumes: bool) -> Gaussian:
        return Gaussian()

    def _smoothing(self, columns: int) -> Smoothing:
        return self.var_smoothing

    def _priors(self, classes: int) -> np.ndarray | None:
        priors = None if self.priors is None else _read_priors(self.priors, classes, "priors")
        if priors is not None and not np.isclose(priors.sum(), 1):
            raise InputError(f"The sum of the priors should be 1, and is {priors.sum():g}.")
        return priors

    def _keep_fit(self, fit: NaiveBayesFit, priors: np.ndarray | None) -> None:
        self.class_count_, self.theta_ = fit.statistics.weights[:, 0], fit.statistics.means
        self.class_prior_ = self.class_count_ / self.class_count_.sum() if priors is None else priors
        self.var_, self.epsilon_ = fit.parameters, fit.epsilon

    @property
    def class_log_prior_(self) -> np.ndarray:
        """The logarithm of `class_prior_`."""
        return log_share(np.array(self.class_prior_, float), 1.0)


class _DiscreteNB(_NaiveBayes):
    _parameter_constraints: ClassVar = {
        "alpha": [AMOUNT, "array-like"],
        **{name: ["boolean"] for name in ("force_alpha", "fit_prior")},
        "class_prior": ["array-like", None],
        "n_jobs": [Integral, None],
    }

    def _smoothing(self, columns: int) -> Smoothing:
        alpha = np.asarray(self.alpha, float)
        if alpha.shape not in ((), (columns,)) or not (np.isfinite(alpha) & (alpha >= 0)).all():
            raise InputError(f"alpha must be a number from 0 up, or one for each of the {columns} columns.")
        if self.force_alpha or alpha.min() >= _LEAST_ALPHA:
            return alpha
        warnings.warn(f"alpha is raised to {_LEAST_ALPHA:.1e}. Use force_alpha=True to keep it.", stacklevel=5)
        return np.maximum(alpha, _LEAST_ALPHA)

    def _priors(self, classes: int) -> np.ndarray | None:
        return None if self.class_prior is None else _read_priors(self.class_prior, classes, "class_prior")

    def _keep_fit(self, fit: NaiveBayesFit, priors: np.ndarray | None) -> None:
        self.class_count_ = fit.statistics.weights
        counts = self.class_count_ if self.fit_prior else np.ones(len(self.class_count_))
        self.class_log_prior_ = log_share(counts / counts.sum() if priors is None else priors, 1.0)
        self._keep_counts(fit)

    def _keep_counts(self, fit: NaiveBayesFit) -> None:
        self.__dict__.update(feature_count_=fit.statistics.sums, feature_log_prob_=fit.parameters)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.poor_score = True
        tags.input_tags.positive_only = not isinstance(self, BernoulliNB)
        tags.input_tags.categorical = isinstance(self, CategoricalNB)
        return tags


class MultinomialNB(_DiscreteNB):
    """Naive Bayes for counts, such as those of words. Values must not be negative.

    Args:
        alpha: The count that is added to each column in each class, from 0 up, or one for each column.
        force_alpha: If false, an `alpha` below 1e-10 is raised to that, with a warning.
        fit_prior: Whether the priors are the classes' shares of the weight, or else equal.
        class_prior: A prior for each class, in place of either.
        n_jobs: The number of threads; by default, all the cores. It does not change the result.

    Attributes:
        classes_: The classes, sorted.
        class_count_: The total weight of each class.
        class_log_prior_: The log prior of each class.
        feature_count_: The (classes, columns) weighted sums.
        feature_log_prob_: The (classes, columns) smoothed log shares of each class's total.
        n_features_in_: The number of columns.
        feature_names_in_: The names of the columns, if X had names.

    Examples:
        >>> import foldwise as fw
        >>> X, y = [[3, 0], [2, 1], [0, 2], [0, 3]], ["ham", "ham", "spam", "spam"]
        >>> model = fw.MultinomialNB().fit(X, y)
        >>> model.feature_count_.tolist(), model.predict([[0, 5]]).tolist()
        ([[5.0, 1.0], [0.0, 5.0]], ['spam'])
    """

    def __init__(
        self,
        *,
        alpha: ArrayLike = 1.0,
        force_alpha: bool = True,
        fit_prior: bool = True,
        class_prior: ArrayLike | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self._keep(locals())

    def _distribution(self, columns: int, resumes: bool) -> Multinomial:
        return Multinomial()


class BernoulliNB(_DiscreteNB):
    """Naive Bayes for flags, in which a flag that is not set is evidence too.

    Args:
        alpha: The count that is added to both states of each flag in each class, from 0 up, or one for each column.
        force_alpha: If false, an `alpha` below 1e-10 is raised to that, with a warning.
        binarize: A value above this sets its flag. With None, the values are the flags, from 0 to 1.
        fit_prior: Whether the priors are the classes' shares of the weight, or else equal.
        class_prior: A prior for each class, in place of either.
        n_jobs: The number of threads; by default, all the cores. It does not change the result.

    Attributes:
        classes_: The classes, sorted.
        class_count_: The total weight of each class.
        class_log_prior_: The log prior of each class.
        feature_count_: The (classes, columns) weights of the rows that set each flag.
        feature_log_prob_: The (classes, columns) smoothed log probabilities that a flag is set.
        n_features_in_: The number of columns.
        feature_names_in_: The names of the columns, if X had names.

    Examples:
        >>> import foldwise as fw
        >>> X, y = [[3, 0], [2, 1], [0, 2], [0, 3]], ["ham", "ham", "spam", "spam"]
        >>> fw.BernoulliNB().fit(X, y).predict_proba([[1, 0]]).round(2).tolist()
        [[0.86, 0.14]]
    """

    _parameter_constraints: ClassVar = _DiscreteNB._parameter_constraints | {"binarize": [AMOUNT, None]}

    def __init__(
        self,
        *,
        alpha: ArrayLike = 1.0,
        force_alpha: bool = True,
        binarize: float | None = 0.0,
        fit_prior: bool = True,
        class_prior: ArrayLike | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self._keep(locals())

    def _distribution(self, columns: int, resumes: bool) -> Bernoulli:
        return Bernoulli(flags(self.binarize))


class CategoricalNB(_DiscreteNB):
    """Naive Bayes for columns of category numbers, from 0.

    Args:
        alpha: The count that is added to each category in each class, from 0 up.
        force_alpha: If false, an `alpha` below 1e-10 is raised to that, with a warning.
        fit_prior: Whether the priors are the classes' shares of the weight, or else equal.
        class_prior: A prior for each class, in place of either.
        min_categories: The least number of categories, or one for each column. It makes room for those not yet seen.
        n_jobs: The number of threads; by default, all the cores. It does not change the result.

    Attributes:
        classes_: The classes, sorted.
        class_count_: The total weight of each class.
        class_log_prior_: The log prior of each class.
        n_categories_: The number of categories in each column.
        category_count_: For each column, the (classes, categories) weights.
        feature_log_prob_: For each column, the (classes, categories) smoothed log probabilities.
        n_features_in_: The number of columns.
        feature_names_in_: The names of the columns, if X had names.

    Examples:
        >>> import foldwise as fw
        >>> X, y = [[3, 0], [2, 1], [0, 2], [0, 3]], ["ham", "ham", "spam", "spam"]
        >>> model = fw.CategoricalNB().fit(X, y)
        >>> model.n_categories_.tolist(), model.predict([[0, 2]]).tolist()
        ([4, 4], ['spam'])
    """

    _parameter_constraints: ClassVar = _DiscreteNB._parameter_constraints | {
        "alpha": [AMOUNT],
        "min_categories": [COUNT, "array-like", None],
    }

    def __init__(
        self,
        *,
        alpha: float = 1.0,
        force_alpha: bool = True,
        fit_prior: bool = True,
        class_prior: ArrayLike | None = None,
        min_categories: ArrayLike | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self._keep(locals())

    def _distribution(self, columns: int, resumes: bool) -> Categorical:
        least = np.asarray(1 if self.min_categories is None else self.min_categories)
        if least.dtype.kind != "i" or least.shape not in ((), (columns,)):
            raise InputError(f"min_categories must be a whole number, or one for each of the {columns} columns.")
        return Categorical(np.maximum(least, self.n_categories_) if resumes else least)

    def _keep_counts(self, fit: NaiveBayesFit) -> None:
        self.n_categories_: np.ndarray = np.diff(fit.statistics.edges)

    def _by_column(self, table: np.ndarray) -> list[np.ndarray]:
        return np.split(table, self.n_categories_.cumsum()[:-1], axis=1)

    @property
    def category_count_(self) -> list[np.ndarray]:
        """For each column, the (classes, categories) weights."""
        return self._by_column(self._fitted.statistics.sums)

    @property
    def feature_log_prob_(self) -> list[np.ndarray]:
        """For each column, the (classes, categories) log probabilities."""
        return self._by_column(self._fitted.parameters)
