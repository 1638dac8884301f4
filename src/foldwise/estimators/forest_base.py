"""What random forests and extra trees share: fitting, several outputs, out-of-bag scores, and their trees."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import BaseEstimator, RegressorMixin, clone, is_classifier
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import Tags
from sklearn.utils.validation import check_array, check_is_fitted

from foldwise.annotations import MatrixLike, SparseMatrix
from foldwise.engines.trees.cart.forest import as_votes, bootstrap_counts, out_of_bag
from foldwise.engines.trees.cart.grown import GrownTrees
from foldwise.engines.trees.cart.settings import CartData, TreeSettings
from foldwise.errors import InputError
from foldwise.estimators import targets, tree_base
from foldwise.estimators.base import COUNT, Run
from foldwise.estimators.tree import DecisionTreeClassifier, DecisionTreeRegressor
from foldwise.estimators.tree_base import TreeClassifier, TreeCollection
from foldwise.models.trees.forest import AveragedTrees
from foldwise.sklearn_private import Interval, RealNotInt, StrOptions

_CONSTRAINTS = {
    **tree_base.CONSTRAINTS,
    "n_estimators": [COUNT],
    "bootstrap": ["boolean"],
    "oob_score": ["boolean", callable],
    "verbose": ["verbose"],
    "warm_start": ["boolean"],
    "max_samples": [None, Interval(RealNotInt, 0, None, closed="neither"), COUNT],
}
_OUT_OF_BAG = (
    "_out_of_bag", "oob_score_", "oob_curve_", "oob_decision_function_", "oob_prediction_", "tree_correlation_"
)  # fmt: skip


class _Forest(TreeCollection):
    """The engine grows trees on one target, so each column of a wider y gets a forest of its own, in `forests_`."""

    _balances_weights = True
    _splitter = "best"
    # The rows, their weights and the size of the bootstrap, which all trees must share to have out-of-bag rows.
    _bootstrap: tuple[int, np.ndarray | None, int]
    forests_: list[Self]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        if tags.classifier_tags:
            tags.classifier_tags.multi_label = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return super().__sklearn_is_fitted__() or self._has_forests

    @property
    def _has_forests(self) -> bool:
        return "forests_" in self.__dict__

    def _class_weights(self, outputs: int) -> list[dict[object, float] | str | None]:
        given = getattr(self, "class_weight", None)
        if isinstance(given, list) and (len(given) != outputs or not all(isinstance(one, dict) for one in given)):
            raise InputError(f"class_weight, as a list, must hold a dict for each of y's {outputs} columns.")
        if isinstance(given, dict) and outputs > 1:
            raise InputError(f"y has {outputs} columns, so give class_weight as a list with a dict for each.")
        return given if isinstance(given, list) else [given] * outputs

    def _fit_each(self, X: MatrixLike, y: MatrixLike, sample_weight: ArrayLike | None) -> None:
        if sparse.issparse(y):
            raise InputError("y is sparse. Pass y.toarray().")
        columns = check_array(y, dtype=None, input_name="y").T
        earlier = self.__dict__.get("forests_") if self.warm_start else None
        # With one seed, the forests draw the same rows.
        options = self.get_params() | {"random_state": targets.draw_seed(self.random_state)}
        forests = earlier or [clone(self) for _ in columns]
        for forest, column, weights in zip(forests, columns, self._class_weights(len(columns)), strict=True):
            vars(forest).update(options, oob_score=bool(self.oob_score))
            if is_classifier(self):
                forest.class_weight = weights
            forest.fit(X, column, sample_weight)
        self._forget("_grown", "_predictor", "feature_names_in_")
        self.__dict__.update(forests[0]._learnt("n_features_in_", "feature_names_in_", "is_categorical_"))
        self.forests_, self.n_outputs_ = forests, len(forests)
        if is_classifier(self):
            for name in ("classes_", "n_classes_"):
                setattr(self, name, [getattr(forest, name) for forest in forests])

    @property
    def _trees(self) -> GrownTrees:
        if self._has_forests:
            raise AttributeError("With several outputs, each has its own trees. Ask the forests in forests_.")
        return super()._trees

    def _for_each(self, method: str, X: MatrixLike) -> list[np.ndarray]:
        return [getattr(forest._with(n_jobs=self.n_jobs), method)(X) for forest in self.forests_]

    @property
    def feature_importances_(self) -> np.ndarray:
        if not self._has_forests:
            return super().feature_importances_
        shares = np.sum([forest.feature_importances_ for forest in self.forests_], axis=0)
        return shares / (shares.sum() or 1.0)

    def fit(self, X: MatrixLike, y: MatrixLike, sample_weight: ArrayLike | None = None) -> Self:
        """Grow the trees, or with `warm_start` add to them.

        Args:
            X: An array, data frame or sparse matrix. It may hold missing values and categories.
            y: One label or number for each row, or a column of them for each output.
            sample_weight: A weight of 0 or more for each row. A bootstrap draws rows in proportion to it.
        """
        self._validate_params()
        outputs = targets.count_outputs(y)
        if self.warm_start and self.__sklearn_is_fitted__() and outputs != self.n_outputs_:
            raise InputError(f"A warm start needs y to keep its {self.n_outputs_} column(s), and it has {outputs}.")
        if outputs > 1:
            self._fit_each(X, y, sample_weight)
            self._forget("_estimators", *_OUT_OF_BAG)
            if self.oob_score:
                self._score_out_of_bag(np.asarray(y), self.forests_)
            return self
        self._forget("forests_")
        earlier = self._grown if self.warm_start and self.__sklearn_is_fitted__() else None
        if earlier is not None and self.n_estimators < len(earlier):
            raise InputError(f"n_estimators={self.n_estimators} must be at least {len(earlier)} when warm_start=True.")
        if earlier is not None and self.n_estimators == len(earlier):
            message = "A warm start adds no trees unless n_estimators is raised, so nothing is learnt."
            warnings.warn(message, stacklevel=2)
        return self._grow(self._read(X, y, sample_weight, reset=earlier is None), earlier)

    def _read(self, X: MatrixLike, y: MatrixLike, sample_weight: ArrayLike | None, *, reset: bool = True) -> CartData:
        if not self.bootstrap and (self.max_samples is not None or self.oob_score):
            raise InputError("max_samples and oob_score need bootstrap=True.")
        if self.warm_start and self._class_weights(1)[0] in ("balanced", "balanced_subsample"):
            message = "Each warm start balances its own rows. If they differ, give class_weight as a dict."
            warnings.warn(message, stacklevel=3)
        data = super()._read(X, y, sample_weight, reset=reset)
        bootstrap = len(data.y), data.weight, self._bootstrap_size(data)
        if reset:
            self._bootstrap, self._has_one_bootstrap = bootstrap, True
        same_weights = np.array_equal(np.asarray(self._bootstrap[1]), np.asarray(data.weight))
        self._has_one_bootstrap &= same_weights and bootstrap[::2] == self._bootstrap[::2]
        if self.oob_score and not self._has_one_bootstrap:
            raise InputError("oob_score needs the same rows, weights and max_samples in every warm start.")
        return data

    @property
    def _class_weight(self) -> dict[object, float] | str | None:
        """What applies to the whole table. Each bootstrap is balanced by the engine."""
        (given,) = self._class_weights(1)
        return (None if self.bootstrap else "balanced") if given == "balanced_subsample" else given

    def _settings(self, data: CartData) -> TreeSettings:
        count, size = int(self.n_estimators), self._bootstrap_size(data)
        balance = bool(size) and self._class_weights(1) == ["balanced_subsample"]
        tree = super()._settings(data)
        return replace(tree, method="forest", n_estimators=count, bootstrap_size=size, balance=balance)

    def _hold(self, grown: GrownTrees, data: CartData) -> Self:
        trees = as_votes(grown.trees) if getattr(self, "voting", "soft") == "hard" else grown.trees
        self._grown, self._predictor = grown, AveragedTrees(trees, float(len(grown)), is_classifier(self))
        self._forget("_estimators", *_OUT_OF_BAG)
        if self.oob_score:
            self._predict_out_of_bag(data)
        if self.verbose:
            print(f"Fit {len(grown)} trees ({len(grown.trees.nodes)} nodes)")
        return self

    def _shareable(self, only_predicts: bool) -> tuple[str, ...]:
        return *tree_base.GROWTH, "n_estimators", "voting"

    def _runs(
        self, candidates: Sequence[Self], X: MatrixLike, y: MatrixLike, sample_weight: ArrayLike | None
    ) -> list[Run]:
        def alone(index: int, threads: int) -> list[Self]:
            return [candidates[index]._spare(threads).fit(X, y, sample_weight)]

        if targets.count_outputs(y) > 1:
            return [Run([index], partial(alone, index)) for index in range(len(candidates))]
        return super()._runs(candidates, X, y, sample_weight)

    def _bootstrap_size(self, data: CartData) -> int:
        rows = len(data.y)
        if self.max_samples is None or isinstance(self.max_samples, Integral):
            return int(self.max_samples or rows) * bool(self.bootstrap)
        return max(1, int(self.max_samples * (rows if data.weight is None else data.weight.sum())))

    def _predict_out_of_bag(self, data: CartData) -> None:
        result = out_of_bag(self._predictor.trees, data, self._settings(data), self._threads)
        if unscored := np.isnan(result.predictions[:, 0]).sum():
            warnings.warn(f"{unscored} rows were drawn by every tree, so oob_score_ leaves them out.", stacklevel=5)
        self.oob_curve_, self.tree_correlation_, self._out_of_bag = result.curve, result.correlation, result.predictions
        self._score_out_of_bag(self.classes_[data.y] if data.classes else data.y, [self])

    def _score_out_of_bag(self, y: np.ndarray, forests: Sequence[Self]) -> None:
        """`forests` has one for each output."""

        def joined(outputs: list[np.ndarray]) -> np.ndarray:
            return outputs[0] if len(outputs) == 1 else np.stack(outputs, axis=-1)

        scored = ~np.isnan(sum(forest._out_of_bag[:, 0] for forest in forests))
        if is_classifier(self):
            predicted, score = joined([forest._argmax_labels(forest._out_of_bag) for forest in forests]), accuracy_score
        else:
            predicted, score = joined([forest._out_of_bag[:, 0] for forest in forests]), r2_score
            self.oob_prediction_ = predicted
        score = self.oob_score if callable(self.oob_score) else score
        self.oob_score_ = score(y[scored], predicted[scored]) if scored.any() else np.nan
        if is_classifier(self):
            self.oob_decision_function_ = joined([forest._out_of_bag for forest in forests])

    def relative_error(self, n_estimators: float | None = None) -> float:
        """The squared error of this many trees (by default, all) as a share of one tree's. Needs `oob_score`.

        Args:
            n_estimators: A number of trees, which may be `math.inf`.
        """
        trees = len(self)
        if not hasattr(self, "tree_correlation_"):
            raise InputError("The correlation between trees is measured out of bag. Fit with oob_score=True.")
        return self.tree_correlation_ + (1 - self.tree_correlation_) / (n_estimators or trees)

    @property
    def estimator(self) -> DecisionTreeClassifier | DecisionTreeRegressor:
        """An unfitted tree with this forest's limits."""
        kind = DecisionTreeClassifier if is_classifier(self) else DecisionTreeRegressor
        shared = {name: getattr(self, name) for name in ("criterion", *tree_base.CONSTRAINTS)}
        return kind(splitter=self._splitter, **shared)

    @property
    def estimator_(self) -> DecisionTreeClassifier | DecisionTreeRegressor:
        """`estimator`, once fitted."""
        check_is_fitted(self)
        return self.estimator

    def _members(self) -> list[BaseEstimator]:
        return self.estimator._members(self, numbers_classes=is_classifier(self))

    @property
    def estimators_samples_(self) -> list[np.ndarray]:
        """The rows that each tree drew, in ascending order."""
        trees = len(self)
        if not self._has_one_bootstrap:
            raise InputError("The trees were grown on different rows, weights or max_samples, in warm starts.")
        rows, weight, size = self._bootstrap
        counts = bootstrap_counts(rows, weight, self._seed, size, trees) if size else [1] * trees
        return [np.arange(rows, dtype=np.int32).repeat(one) for one in counts]

    def apply(self, X: MatrixLike) -> np.ndarray:
        """(rows, trees): the number of each row's leaf in each tree."""
        trees, features = self.estimators_, self._features(X)
        return np.column_stack([tree.tree_.leaves(features, self._threads) for tree in trees])

    def decision_path(self, X: MatrixLike) -> tuple[SparseMatrix, np.ndarray]:
        """The trees' decision paths side by side, and the column where each tree's starts."""
        paths = [tree.tree_.path_matrix(leaves) for tree, leaves in zip(self.estimators_, self.apply(X).T, strict=True)]
        return sparse.hstack(paths).tocsr(), self._grown.trees.roots.copy()


class ForestClassifier(TreeClassifier, _Forest):
    _parameter_constraints: ClassVar = {
        **_CONSTRAINTS,
        "criterion": tree_base.CLASS_CRITERIA,
        "class_weight": [dict, list, StrOptions({"balanced", "balanced_subsample"}), None],
        "voting": [StrOptions({"soft", "hard"})],
    }

    def predict(self, X: MatrixLike) -> np.ndarray:
        """The likeliest class; among equals, the first in `classes_`. Several outputs have a column each."""
        return np.column_stack(self._for_each("predict", X)) if self._has_forests else super().predict(X)

    def predict_proba(self, X: MatrixLike) -> MatrixLike:
        """(rows, classes): the mean of the trees' probabilities or votes. Several outputs give a list."""
        return self._for_each("predict_proba", X) if self._has_forests else super().predict_proba(X)

    def predict_log_proba(self, X: MatrixLike) -> MatrixLike:
        """The logarithm of `predict_proba`, which is -inf where that is 0."""
        return self._for_each("predict_log_proba", X) if self._has_forests else super().predict_log_proba(X)


class ForestRegressor(RegressorMixin, _Forest):
    _parameter_constraints: ClassVar = {**_CONSTRAINTS, "criterion": tree_base.NUMBER_CRITERIA}

    def predict(self, X: MatrixLike) -> np.ndarray:
        """The mean of the trees' predictions. Several outputs have a column each."""
        return np.column_stack(self._for_each("predict", X)) if self._has_forests else self._predict(X)
