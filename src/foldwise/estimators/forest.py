"""Random forests and extra trees, under scikit-learn's names."""

import warnings
from collections.abc import Sequence
from functools import cached_property, partial
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn.base import RegressorMixin, _fit_context, is_classifier
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils._param_validation import Interval, RealNotInt, StrOptions
from sklearn.utils.validation import check_is_fitted

from foldwise.engines.trees.cart.forest import AveragedTrees, as_votes, grow_forest, grow_forests
from foldwise.engines.trees.cart.grower import rank_columns, trims_exactly
from foldwise.engines.trees.cart.grown import GrownTrees
from foldwise.engines.trees.cart.out_of_bag import bootstrap_counts, out_of_bag
from foldwise.engines.trees.cart.settings import Training
from foldwise.errors import InputError
from foldwise.estimators import targets, tree_options
from foldwise.estimators.base import Run
from foldwise.estimators.tree import DecisionTreeClassifier, DecisionTreeRegressor
from foldwise.estimators.tree_base import TreeClassifier, TreeCollection

_CONSTRAINTS = {
    **tree_options.CONSTRAINTS,
    "n_estimators": [Interval(Integral, 1, None, closed="left")],
    "bootstrap": ["boolean"],
    "oob_score": ["boolean", callable],
    "verbose": ["verbose"],
    "warm_start": ["boolean"],
    "max_samples": [None, Interval(RealNotInt, 0, None, closed="neither"), Interval(Integral, 1, None, closed="left")],
}
# The forests of one growth are all in memory at once.
_MOST_TRIMS = 16
_OUT_OF_BAG = ("oob_score_", "oob_curve_", "oob_decision_function_", "oob_prediction_", "tree_correlation_")


class _Forest(TreeCollection):
    _splitter = "best"
    _seed: int
    # The rows, their weights and the draws of the bootstrap, which all trees must share to have out-of-bag rows.
    _bootstrap: tuple[int, Any, int]

    @_fit_context(prefer_skip_nested_validation=True)
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        earlier = self._grown if self.warm_start and self.__sklearn_is_fitted__() else None
        if earlier is not None and self.n_estimators < len(earlier):
            raise InputError(f"n_estimators={self.n_estimators} must be at least {len(earlier)} when warm_start=True.")
        if earlier is not None and self.n_estimators == len(earlier):
            warnings.warn(
                "A warm start adds no trees unless n_estimators is raised, so nothing is learnt.", stacklevel=3
            )
        training, options = self._read(X, y, sample_weight, is_first=earlier is None)
        settings, count = tree_options.settings_of(self, training, self._seed), int(self.n_estimators)
        return self._hold(grow_forest(training, settings, count, self._threads, earlier=earlier, **options), training)

    def _read(self, X: Any, y: Any, sample_weight: Any, *, is_first: bool) -> tuple[Training, dict[str, Any]]:
        """The rows, and how each tree draws from them."""
        if not self.bootstrap and (self.max_samples is not None or self.oob_score):
            raise InputError("max_samples and oob_score need bootstrap=True.")
        class_weight = getattr(self, "class_weight", None)
        balance = class_weight == "balanced_subsample"
        class_weight = (None if self.bootstrap else "balanced") if balance else class_weight
        training = self._training(X, y, sample_weight, class_weight, learn=is_first)
        self._note_bootstrap(training, is_first=is_first)
        self._seed = targets.draw_seed(self.random_state) if is_first else self._seed
        return training, {"draws": self._draws(training), "balance": balance and self.bootstrap}

    def _hold(self, grown: GrownTrees, training: Training) -> Self:
        trees = as_votes(grown.trees) if getattr(self, "voting", "soft") == "hard" else grown.trees
        self._grown, self._predictor = grown, AveragedTrees(trees, float(len(grown)), is_classifier(self))
        for name in ("estimators_", *_OUT_OF_BAG):
            self.__dict__.pop(name, None)
        if self.oob_score:
            self._score_out_of_bag(training, self._draws(training))
        if self.verbose:
            print(f"Fit {len(grown)} trees ({len(grown.trees.nodes)} nodes)")
        return self

    def _shareable(self, only_predicts: bool) -> tuple[str, ...]:
        return *tree_options.GROWTH, "n_estimators", "voting"

    def _runs(self, candidates: Sequence[Self], X: Any, y: Any, sample_weight: Any) -> list[Run]:
        training, options = self._read(X, y, sample_weight, is_first=True)
        ranked = rank_columns(training, self._splitter == "random", self._threads)
        settings = [tree_options.settings_of(candidate, training, self._seed) for candidate in candidates]
        counts, self._predicts_once = [int(candidate.n_estimators) for candidate in candidates], True

        def fit(places: list[int], threads: int) -> list[Self]:
            distinct = list(dict.fromkeys(settings[place] for place in places))
            forests = grow_forests(training, distinct, counts[places[0]], threads, ranked=ranked, **options)
            grown = [forests[distinct.index(settings[place])].first(counts[place]) for place in places]
            return [
                self._like(candidates[place], threads)._hold(trees, training)
                for place, trees in zip(places, grown, strict=True)
            ]

        nests = tree_options.nests(settings, counts, trims_exactly(training, **options), _MOST_TRIMS)
        return [Run(places, partial(fit, places)) for places in nests]

    def _draws(self, training: Training) -> int:
        rows = len(training.target)
        if self.max_samples is None or isinstance(self.max_samples, Integral):
            return int(self.max_samples or rows) * bool(self.bootstrap)
        return max(1, int(self.max_samples * (rows if training.weight is None else training.weight.sum())))

    def _note_bootstrap(self, training: Training, *, is_first: bool) -> None:
        bootstrap = len(training.target), training.weight, self._draws(training)
        if is_first:
            self._bootstrap, self._has_one_bootstrap = bootstrap, True
        same_sizes = bootstrap[::2] == self._bootstrap[::2]
        self._has_one_bootstrap &= same_sizes and np.array_equal(self._bootstrap[1], np.asarray(training.weight))
        if self.oob_score and not self._has_one_bootstrap:
            raise InputError("oob_score needs the same rows, weights and max_samples in every warm start.")

    def _score_out_of_bag(self, training: Training, draws: int) -> None:
        result = out_of_bag(self._predictor.trees, training, self._seed, draws, self._threads)
        judged = ~np.isnan(result.predictions[:, 0])
        if not judged.all():
            warnings.warn(
                f"{(~judged).sum()} rows were drawn by every tree, so oob_score_ leaves them out.", stacklevel=5
            )
        self.oob_curve_, self.tree_correlation_ = result.curve, result.correlation
        if training.classes:
            self.oob_decision_function_, score = result.predictions, accuracy_score
            truth, predicted = self.classes_[training.target], self.classes_[result.predictions.argmax(axis=1)]
        else:
            self.oob_prediction_, score = result.predictions[:, 0], r2_score
            truth, predicted = training.target, self.oob_prediction_
        score = self.oob_score if callable(self.oob_score) else score
        self.oob_score_ = score(truth[judged], predicted[judged]) if judged.any() else np.nan

    def relative_error(self, n_estimators: float | None = None) -> float:
        """The squared error of this many trees (by default, all) as a share of one tree's. Needs `oob_score`."""
        check_is_fitted(self)
        if not hasattr(self, "tree_correlation_"):
            raise InputError("The correlation between trees is measured out of bag. Fit with oob_score=True.")
        return self.tree_correlation_ + (1 - self.tree_correlation_) / (n_estimators or len(self.oob_curve_))

    @property
    def estimator_(self) -> DecisionTreeClassifier | DecisionTreeRegressor:
        check_is_fitted(self)
        kind = DecisionTreeClassifier if is_classifier(self) else DecisionTreeRegressor
        shared = {name: getattr(self, name) for name in ("criterion", *tree_options.CONSTRAINTS)}
        return kind(splitter=self._splitter, **shared)

    @cached_property
    def estimators_(self) -> list[Any]:
        """A copy of each tree as an estimator, made on first use."""
        return self.estimator_._members(self)

    @property
    def estimators_samples_(self) -> list[np.ndarray]:
        """The rows that each tree drew, in ascending order."""
        check_is_fitted(self)
        if not self._has_one_bootstrap:
            raise InputError("The trees were grown on different rows, weights or max_samples, in warm starts.")
        (rows, weight, draws), trees = self._bootstrap, len(self._grown)
        counts = bootstrap_counts(rows, weight, self._seed, draws, trees) if draws else [1] * trees
        return [np.arange(rows).repeat(one) for one in counts]

    def apply(self, X: Any) -> np.ndarray:
        """(rows, trees): the number of each row's leaf in each tree."""
        features = self._features(X)
        return np.column_stack([tree.tree_.leaves(features, self._threads) for tree in self.estimators_])

    def decision_path(self, X: Any) -> tuple[sparse.csr_matrix, np.ndarray]:
        """The trees' decision paths side by side, and the column where each tree's starts."""
        return sparse.hstack(
            [tree.decision_path(X) for tree in self.estimators_]
        ).tocsr(), self._grown.trees.roots.copy()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "estimators_"}


class _ForestClassifier(TreeClassifier, _Forest):
    _parameter_constraints: ClassVar = {
        **_CONSTRAINTS,
        "criterion": tree_options.CLASS_CRITERIA,
        "class_weight": [dict, StrOptions({"balanced", "balanced_subsample"}), None],
        "voting": [StrOptions({"soft", "hard"})],
    }


class _ForestRegressor(RegressorMixin, _Forest):
    _parameter_constraints: ClassVar = {**_CONSTRAINTS, "criterion": tree_options.NUMBER_CRITERIA}

    def predict(self, X: Any) -> np.ndarray:
        return self._response(X)


class RandomForestClassifier(_ForestClassifier):
    """Trees on bootstrap samples. `voting="hard"` counts votes, where "soft" averages probabilities."""

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        criterion: str = "gini",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = "sqrt",
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        bootstrap: bool = True,
        oob_score: Any = False,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
        warm_start: bool = False,
        class_weight: Any = None,
        ccp_alpha: float = 0.0,
        max_samples: float | None = None,
        monotonic_cst: None = None,
        categorical_features: Any = "from_dtype",
        voting: str = "soft",
    ) -> None:
        self._keep(locals())


class RandomForestRegressor(_ForestRegressor):
    """The mean of trees on bootstrap samples."""

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        criterion: str = "squared_error",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = 1.0,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        bootstrap: bool = True,
        oob_score: Any = False,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
        warm_start: bool = False,
        ccp_alpha: float = 0.0,
        max_samples: float | None = None,
        monotonic_cst: None = None,
        categorical_features: Any = "from_dtype",
    ) -> None:
        self._keep(locals())


class ExtraTreesClassifier(_ForestClassifier):
    """Trees with random thresholds. `voting="hard"` counts votes, where "soft" averages probabilities."""

    _splitter = "random"

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        criterion: str = "gini",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = "sqrt",
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        bootstrap: bool = False,
        oob_score: Any = False,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
        warm_start: bool = False,
        class_weight: Any = None,
        ccp_alpha: float = 0.0,
        max_samples: float | None = None,
        monotonic_cst: None = None,
        categorical_features: Any = "from_dtype",
        voting: str = "soft",
    ) -> None:
        self._keep(locals())


class ExtraTreesRegressor(_ForestRegressor):
    """The mean of trees with random thresholds."""

    _splitter = "random"

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        criterion: str = "squared_error",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = 1.0,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        bootstrap: bool = False,
        oob_score: Any = False,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
        warm_start: bool = False,
        ccp_alpha: float = 0.0,
        max_samples: float | None = None,
        monotonic_cst: None = None,
        categorical_features: Any = "from_dtype",
    ) -> None:
        self._keep(locals())
